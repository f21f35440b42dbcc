// Host twins of Hopper's TMA. A load leaves NaN bytes until its barrier is polled, and a
// store reads its box only when its thread waits for it.
#pragma once

#include "hardware/barrier.cuh"

using TensorMap = sim::TensorMap;

namespace sim {

__shared__ Queue<Transfer, 256> stores;

// The hardware folds an address's row number, its bits from 7 up, into its bits from 4 up.
inline u32 swizzled(u32 address, u32 width) {
  return width ? address ^ (address >> 3 & (width - 16)) : address;
}

// Call `visit(shared, global)` on each element of a box. Outside the tensor, `global` is null.
template <class Visit> void each_element(const Transfer& transfer, const Visit& visit) {
  const TensorMap& map = *static_cast<const TensorMap*>(transfer.global);
  const u32 start = shared_address(transfer.shared), size = map.strides[0];
  for (u32 element = 0; element < transfer.bytes / size; ++element) {
    char* global = map.base;
    for (u32 axis = 0, rest = element; axis < map.rank && global; rest /= map.box[axis++]) {
      i64 index = transfer.corner[axis] + i64(rest % map.box[axis]);
      global = u64(index) < map.sizes[axis] ? global + index * map.strides[axis] : nullptr;
    }
    const int offset = swizzled(start + element * size, map.swizzle) - start;
    visit(transfer.shared + offset, global, size);
  }
}

template <class... Rest>
inline Transfer box_transfer(void (*move)(const Transfer&), const void* box, const TensorMap& map,
                             const Barrier* barrier, int x, Rest... rest) {
  const u32 rank = sizeof...(rest) < 4 ? 4 : 5;
  if (map.rank != rank) fail("the tensor map has %u axes, not %u", map.rank, rank);
  if (x * map.strides[0] % 16) fail("a box starts at column %d, not at a multiple of 16 bytes", x);
  if (!barrier && (x | ... | int(rest)) < 0) fail("a stored box starts before its tensor");
  int bytes = map.strides[0] * map.box[0] * map.box[1] * map.box[2] * map.box[3] * map.box[4];
  check_aligned(box, 128);
  shared_address(static_cast<const char*>(box) + bytes);
  return {move, (char*)box, &map, {x, int(rest)...}, bytes, barrier, int(threadIdx.x), -1};
}

inline void start_load(const Transfer& load) {
  memset(load.shared, 0xff, load.bytes);
  loads.push() = load;
}

}  // namespace sim

inline void prefetch_map(const TensorMap&) {}

template <class... Coordinates>
inline void tma_load(void* box, const TensorMap& map, Barrier& landed, Coordinates... at) {
  auto move = [](const sim::Transfer& load) {
    sim::each_element(load, [&](char* shared, char* global, int size) {
      global ? memcpy(shared, global, size) : memset(shared, 0, size);
      if (static_cast<const TensorMap*>(load.global)->tf32)
        if (u32& bits = *reinterpret_cast<u32*>(shared); ~bits & 0x7f800000) bits += 0x1000;
    });
  };
  sim::start_load(sim::box_transfer(move, box, map, &landed, at...));
}

inline void bulk_load(void* shared, const void* global, int bytes, Barrier& landed) {
  sim::check_aligned(shared, 16), sim::check_aligned(global, 16);
  if (bytes % 16) sim::fail("a bulk load of %d bytes, not a multiple of 16", bytes);
  auto move = [](const sim::Transfer& load) { memcpy(load.shared, load.global, load.bytes); };
  sim::start_load({move, static_cast<char*>(shared), global, {}, bytes, &landed});
}

inline void tma_store(const void* box, const TensorMap& map, int x, int y, int z = 0, int w = 0) {
  auto move = [](const sim::Transfer& store) {
    sim::each_element(store, [](char* shared, char* global, int size) {
      if (global) memcpy(global, shared, size);
    });
  };
  sim::stores.push() = sim::box_transfer(move, box, map, nullptr, x, y, z, w);
}

inline void tma_add(const void* box, const TensorMap& map, int x, int y, int z = 0, int w = 0) {
  if (map.strides[0] != 4) sim::fail("the simulator adds boxes of float32 only");
  auto move = [](const sim::Transfer& store) {
    sim::each_element(store, [](char* shared, char* global, int) {
      if (global) *reinterpret_cast<float*>(global) += *reinterpret_cast<float*>(shared);
    });
  };
  sim::stores.push() = sim::box_transfer(move, box, map, nullptr, x, y, z, w);
}

// A store's `group` counts the commits since it was started, from -1.
inline void tma_commit() {
  for (int i = 0; i <= sim::stores.last; ++i)
    sim::stores.items[i].group += sim::stores.items[i].thread == int(threadIdx.x);
}

template <int Pending = 0> inline void tma_wait_until_written() {
  sim::wait_until([] { return true; }, "stores");
  sim::stores.drain([](const sim::Transfer& store) {
    bool due = store.thread == int(threadIdx.x) && store.group >= Pending;
    if (due) store.move(store);
    return due;
  });
}

template <int Pending = 0> inline void tma_wait_until_read() { tma_wait_until_written<Pending>(); }
