// Hopper's TMA: one thread moves a box of a tensor between global and shared memory.
//
// Coordinates count elements, innermost axis first, and may lie outside the tensor: there a load
// gives zeros, which count among its bytes, and a store does nothing. Maps have four axes, or five
// for a load with five coordinates; a tensor with fewer has size 1 along the rest.
#pragma once

#include "hardware/barrier.cuh"

// The plan's `TensorMap`. A kernel takes it, or a struct of them, as `const __grid_constant__`.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

inline void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// The box's bytes count towards `landed`, on which someone announces them by `arrive_expecting`.
inline void tma_load(void* box, const TensorMap& map, Barrier& landed, int x, int y, int z = 0,
                     int w = 0) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(shared_offset(box)), "l"(&map),
      "r"(shared_offset(&landed)), "r"(x), "r"(y), "r"(z), "r"(w) : "memory");
}

inline void tma_load(void* box, const TensorMap& map, Barrier& landed, int x, int y, int z, int w,
                     int v) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(shared_offset(box)), "l"(&map),
      "r"(shared_offset(&landed)), "r"(x), "r"(y), "r"(z), "r"(w), "r"(v) : "memory");
}

// The same for a plain run of bytes. Both addresses and the count are multiples of 16.
inline void bulk_load(void* shared, const void* global, int bytes, Barrier& landed) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
      :: "r"(shared_offset(shared)), "l"(global), "r"(bytes), "r"(shared_offset(&landed))
      : "memory");
}

// The coordinates of a store or an addition are not negative.
inline void tma_store(const void* box, const TensorMap& map, int x, int y, int z = 0, int w = 0) {
  asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%1, {%2, %3, %4, %5}], [%0];"
               :: "r"(shared_offset(box)), "l"(&map), "r"(x), "r"(y), "r"(z), "r"(w) : "memory");
}

// Adds the box to the tensor, each element atomically.
inline void tma_add(const void* box, const TensorMap& map, int x, int y, int z = 0, int w = 0) {
  asm volatile(
      "cp.reduce.async.bulk.tensor.4d.global.shared::cta.add.bulk_group"
      " [%1, {%2, %3, %4, %5}], [%0];" ::"r"(shared_offset(box)), "l"(&map),
      "r"(x), "r"(y), "r"(z), "r"(w) : "memory");
}

// Closes a group of this thread's stores and additions.
inline void tma_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until all but the last `Pending` groups have read their shared memory.
template <int Pending = 0>
inline void tma_wait_until_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

// Waits until all but the last `Pending` groups have reached global memory.
template <int Pending = 0>
inline void tma_wait_until_written() {
  asm volatile("cp.async.bulk.wait_group %0;" ::"n"(Pending) : "memory");
}
