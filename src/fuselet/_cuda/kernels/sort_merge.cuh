// A stable merge sort of rows that fit in a block. Threads sort a few items in registers, and then
// sorted runs are merged in pairs through shared memory.
//
// Every thread produces the same number of items of a merge. It finds where its share begins in the
// two runs by bisection (Odeh et al., "Merge Path", 2012).
#pragma once

#include "sort_order.cuh"

namespace sorting {

// There are three kinds of item. The smallest that will do takes the fewest instructions.
// No item follows `last()`, which fills up a row and stays behind its equals.

// An ascending key that carries nothing.
template <class Job> struct Bare {
  using Key = typename Job::Key;
  Key key;

  static Bare of(Bits<Job> bits, u32) { return {bit_cast<Key>(bits)}; }
  static Bare last() { return of(greatest<Choose<is_float<Key>, Signed<sizeof(Key)>, Key>>, 0); }
  bool operator<(Bare other) const { return !(key >= other.key) && key == key; }
  Bits<Job> bits(const Bits<Job>*) const { return bits_of(key); }
};

// The order of a key of at most 16 bits, above its position.
template <class Job> struct Packed {
  u32 word;

  static Packed of(Bits<Job> bits, u32 position) { return {order_of<Job>(bits) << 16 | position}; }
  static Packed last() { return {~0u}; }
  bool operator<(Packed other) const { return word < other.word; }
  u32 position() const { return word & 0xffff; }
  Bits<Job> bits(const Bits<Job>* row) const { return row[position()]; }
};

template <class Job> struct alignas(2 * sizeof(Order<Job>)) Pair {
  Order<Job> order;
  u32 at;

  static Pair of(Bits<Job> bits, u32 position) { return {order_of<Job>(bits), position}; }
  static Pair last() { return {~Order<Job>(0), 0}; }
  bool operator<(Pair other) const { return order < other.order; }
  u32 position() const { return at; }
  Bits<Job> bits(const Bits<Job>* row) const { return row[at]; }
};

// The items from rank `skipped` on, in the merge of [begin, middle) with [middle, end).
template <class Item, u32 ITEMS>
inline void merge(const Item* tile, u32 begin, u32 middle, u32 end, u32 skipped,
                  Item (&items)[ITEMS]) {
  u32 low = begin + skipped - min(skipped, end - middle), high = min(begin + skipped, middle);
  const u32 diagonal = begin + middle + skipped;
  while (low < high) {
    const u32 probe = (low + high) / 2;
    if (tile[diagonal - 1 - probe] < tile[probe]) high = probe;
    else low = probe + 1;
  }
  // The item at `end` is read but never taken. The tile has room for one more at its own end.
  // The loop is bound by its instructions, so it counts in bytes.
  constexpr u32 SIZE = sizeof(Item);
  auto at = [=](u32 byte) { return *(const Item*)((const u8*)tile + byte); };
  u32 a = low * SIZE, b = (diagonal - low) * SIZE;
  Item left = at(a), right = at(b);
#pragma unroll
  for (u32 i = 0; i < ITEMS; ++i) {
    const bool from_right = (b < end * SIZE) & ((a >= middle * SIZE) | (right < left));
    items[i] = from_right ? right : left;
    if (from_right) right = at(b += SIZE);
    else left = at(a += SIZE);
  }
}

// Only neighbours are swapped, so equal keys keep their order.
template <class Item, u32 ITEMS> inline void sort_registers(Item (&items)[ITEMS]) {
#pragma unroll
  for (u32 round = 0; round < ITEMS; ++round) {
#pragma unroll
    for (u32 i = round % 2; i + 1 < ITEMS; i += 2) {
      const Item a = items[i], b = items[i + 1];
      items[i] = b < a ? b : a;
      items[i + 1] = b < a ? a : b;
    }
  }
}

// A `team` of threads sorts each row. ITEMS is odd, so that their shares start in different banks.
template <class Job, class Item, u32 ITEMS>
inline void merge_sort(const Arrays<Job>& arrays, u64 rows, u32 length, u32 team) {
  Item* const tile = dynamic_shared<Item>();
  Item* const share = tile + threadIdx.x * ITEMS;
  const u32 teams = blockDim.x / team, own_team = threadIdx.x / team, member = threadIdx.x % team;
  const u32 base = own_team * team * ITEMS;
  const u64 number = u64(blockIdx.x) * teams + own_team;
  const bool active = own_team < teams && number < rows;
  const Arrays<Job> row = arrays.row(number * length);

  if (active) {
    Bits<Job> keys[ITEMS];
#pragma unroll
    for (u32 i = 0; i < ITEMS; ++i) keys[i] = row.keys[min(i * team + member, length - 1)];
#pragma unroll
    for (u32 i = 0; i < ITEMS; ++i) {
      const u32 at = i * team + member;
      tile[base + at] = at < length ? Item::of(keys[i], at) : Item::last();
    }
  }
  __syncthreads();
  Item items[ITEMS];
#pragma unroll
  for (u32 i = 0; i < ITEMS; ++i) items[i] = share[i];
  sort_registers(items);
  for (u32 run = 1;; run *= 2) {  // It counts threads.
#pragma unroll
    for (u32 i = 0; i < ITEMS; ++i) share[i] = items[i];
    __syncthreads();
    if (run >= team) break;
    const u32 skipped = member & (2 * run - 1), begin = member - skipped;
    const u32 middle = begin + run, end = min(middle + run, team);
    auto start = [=](u32 thread) { return base + thread * ITEMS; };
    if (active && middle < end)
      merge(tile, start(begin), start(middle), start(end), skipped * ITEMS, items);
    __syncthreads();
  }
  if (!active) return;

  // A batch's loads come before its stores, which the compiler must assume to overlap them.
  constexpr u32 BATCH = (ITEMS + 2) / 3;
#pragma unroll 1
  for (u32 first = member; first < length; first += BATCH * team) {
    Bits<Job> keys[BATCH];
    typename Job::Payload payloads[BATCH];
#pragma unroll
    for (u32 i = 0; i < BATCH; ++i) {
      const Item item = tile[base + min(first + i * team, length - 1)];
      if (row.keys_out) keys[i] = item.bits(row.keys);
      if constexpr (Job::CARRIES) payloads[i] = row.payload(item.position());
    }
#pragma unroll
    for (u32 i = 0; i < BATCH; ++i) {
      const u32 at = first + i * team;
      if (at < length && row.keys_out) row.keys_out[at] = keys[i];
      if (at < length && Job::CARRIES) row.payloads_out[at] = payloads[i];
    }
  }
}

}  // namespace sorting
