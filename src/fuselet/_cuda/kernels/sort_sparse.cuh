// Rows in which nearly all keys are one *filler*, such as logits after a top-k mask, need no passes.
//
// While the digits are counted, the positions of the other keys, the *exceptions*, go into a list.
// If they all fit, the first pass puts each key in its final place, and the others skip the row.
#pragma once

#include "sort_order.cuh"

namespace sorting {

constexpr u32 MOST_EXCEPTIONS = 512;

struct Exceptions {
  u32* counts;     // One for each row, from zero. It exceeds the most unless the row is sparse.
  u32* positions;  // [rows, MOST_EXCEPTIONS], in any order.
};

// What two of three keys of a row agree on, if any do.
template <class Job> struct Filler {
  Bits<Job> bits;
  bool exists;

  Filler(const Bits<Job>* row, u32 length) {
    const Bits<Job> a = row[length / 7], b = row[length / 2], c = row[length - length / 5 - 1];
    bits = a == b ? a : c, exists = a == b || a == c || b == c;
  }
};

// A block's share of a row's list. Barriers must separate its three steps.
template <class Job> struct Sifter {
  u32 count, start, positions[MOST_EXCEPTIONS];

  void clear(const Filler<Job>& filler) { count = filler.exists ? 0 : MOST_EXCEPTIONS + 1; }

  void add(const Filler<Job>& filler, Bits<Job> key, u32 position) {
    if (key == filler.bits || hardware::peek(&count) > MOST_EXCEPTIONS) return;
    // The other zero, or another NaN, would have to keep its place among the fillers.
    const bool ties = order_of<Job>(key) == order_of<Job>(filler.bits);
    const u32 slot = atomicAdd(&count, ties ? MOST_EXCEPTIONS + 1 : 1);
    if (slot < MOST_EXCEPTIONS) positions[slot] = position;
  }

  void flush(const Exceptions& all, u64 row) {
    const u32 own = min(count, MOST_EXCEPTIONS + 1);
    if (threadIdx.x == 0 && own) start = atomicAdd(all.counts + row, own);
    __syncthreads();
    if (threadIdx.x < own && start + own <= MOST_EXCEPTIONS)
      all.positions[row * MOST_EXCEPTIONS + start + threadIdx.x] = positions[threadIdx.x];
  }
};

// A block places the keys from `first` to `end`, which are at most TILE. `shared` has room for the
// exceptions' orders and positions.
template <class Job, u32 THREADS, u32 TILE>
inline void place_sparse(const Arrays<Job>& row, u32 length, const u32* list, u32 count, u32 first,
                         u32 end, u8* shared) {
  static_assert(THREADS >= MOST_EXCEPTIONS && TILE / 32 <= THREADS);
  Order<Job>* const orders = reinterpret_cast<Order<Job>*>(shared);
  u32* const positions = reinterpret_cast<u32*>(orders + MOST_EXCEPTIONS);
  // For each run of 32 keys: which are exceptions, and the place of its first filler.
  __shared__ u32 marks[TILE / 32], places[TILE / 32];
  const Filler<Job> filler(row.keys, length);
  const Order<Job> middle = order_of<Job>(filler.bits);
  auto put = [&](u32 place, Bits<Job> key, u32 position) {
    if (row.keys_out) row.keys_out[place] = key;
    if (Job::CARRIES) row.payloads_out[place] = row.payload(position);
  };
  const u32 own = threadIdx.x < count ? list[threadIdx.x] : 0;
  const Bits<Job> key = row.keys[own];
  const Order<Job> order = order_of<Job>(key);
  if (threadIdx.x < count) orders[threadIdx.x] = order, positions[threadIdx.x] = own;
  __syncthreads();
  if (threadIdx.x < TILE / 32) {
    const u32 start = first + 32 * threadIdx.x;
    u32 mark = 0, place = start;
    for (u32 i = 0; i < count; ++i) {
      place += u32(orders[i] < middle) - u32(positions[i] < start);
      if (positions[i] - start < 32) mark |= 1u << positions[i] - start;
    }
    marks[threadIdx.x] = mark, places[threadIdx.x] = place;
  }
  if (threadIdx.x < count && first <= own && own < end) {
    u32 place = order < middle ? 0 : length - count;
    for (u32 i = 0; i < count; ++i)
      place += orders[i] < order || (orders[i] == order && positions[i] < own);
    put(place, key, own);
  }
  __syncthreads();
  for (u32 at = threadIdx.x; first + at < end; at += THREADS) {
    const u32 fillers = ~marks[at / 32], bit = 1u << at % 32;
    if (fillers & bit) put(places[at / 32] + __popc(fillers & bit - 1), filler.bits, first + at);
  }
}

}  // namespace sorting
