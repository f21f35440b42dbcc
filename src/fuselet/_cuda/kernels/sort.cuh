// A stable merge sort. Threads sort a few items in registers, and then sorted runs are merged in
// pairs: within a block through shared memory, and between blocks by one launch per doubling.
//
// Every thread produces the same number of items of a merge. It finds where its share begins in the
// two runs by bisection (Odeh et al., "Merge Path", 2012).
#pragma once

namespace sorting {

constexpr u32 ITEMS = 8;  // Per thread.

template <class Key> struct alignas(2 * sizeof(Key)) Item {
  Key key;
  u32 position;
};

// A pass writes items, or only their positions if nothing more is wanted.
template <class Key> inline void put(Item<Key>* out, Item<Key> item) { *out = item; }
template <class Key> inline void put(i32* out, Item<Key> item) { *out = item.position; }

// Items in shared memory. A gap after each thread's share spreads the threads over the banks.
template <class Key> struct Tile {
  Item<Key>* slots;

  Item<Key>& operator[](u32 i) const { return slots[i + i / ITEMS]; }

  // Replace the contents, once every thread has done with the old ones.
  void publish(const Item<Key> (&items)[ITEMS]) const {
    __syncthreads();
#pragma unroll
    for (u32 i = 0; i < ITEMS; ++i) slots[threadIdx.x * (ITEMS + 1) + i] = items[i];
    __syncthreads();
  }

  // The items from rank `skipped` on, in the merge of [begin, middle) with [middle, end).
  void merge(u32 begin, u32 middle, u32 end, u32 skipped, Item<Key> (&items)[ITEMS]) const {
    const Tile& tile = *this;
    u32 low = skipped - min(skipped, end - middle), high = min(skipped, middle - begin);
    while (low < high) {
      u32 taken = (low + high) / 2;
      if (tile[begin + taken].key <= tile[middle + skipped - 1 - taken].key) low = taken + 1;
      else high = taken;
    }
    u32 a = begin + low, b = middle + skipped - low;
    Item<Key> left = tile[min(a, end - 1)], right = tile[min(b, end - 1)];
#pragma unroll
    for (u32 i = 0; i < ITEMS; ++i) {
      bool from_right = b < end && (a >= middle || right.key < left.key);
      items[i] = from_right ? right : left;
      a += !from_right, b += from_right;
      Item<Key> next = tile[min(from_right ? b : a, end - 1)];
      if (from_right) right = next;
      else left = next;
    }
  }
};

// Only neighbours are swapped, so equal keys keep their order.
template <class Key> inline void sort_registers(Item<Key> (&items)[ITEMS]) {
#pragma unroll
  for (u32 round = 0; round < ITEMS; ++round) {
#pragma unroll
    for (u32 i = round % 2; i + 1 < ITEMS; i += 2) {
      Item<Key> a = items[i], b = items[i + 1];
      items[i] = b.key < a.key ? b : a;
      items[i + 1] = b.key < a.key ? a : b;
    }
  }
}

// Each row is cut into `pieces`, and a team of threads sorts each piece. Pieces are filled up with
// the greatest key, which stays behind real keys of that value since the sort is stable.
template <class Key, class Out>
inline void sort_pieces(const Key* keys, Out* out, u32 rows, u32 length, u32 pieces, u32 team) {
  const Tile<Key> tile{dynamic_shared<Item<Key>>()};
  const u32 teams = blockDim.x / team, own_team = threadIdx.x / team, member = threadIdx.x % team;
  const u32 piece = blockIdx.x * teams + own_team, span = team * ITEMS, base = own_team * span;
  const bool active = own_team < teams && piece / pieces < rows;
  const u32 start = piece % pieces * span, count = active ? min(span, length - start) : 0;
  const u64 offset = u64(piece / pieces) * length + start;

  Item<Key> items[ITEMS];
#pragma unroll
  for (u32 i = 0; i < ITEMS; ++i) {
    u32 at = member * ITEMS + i;
    items[i] = {at < count ? keys[offset + at] : ~Key(0), start + at};
  }
  sort_registers(items);
  tile.publish(items);
  for (u32 run = ITEMS; run < span; run *= 2) {
    u32 skipped = member * ITEMS & (2 * run - 1), begin = member * ITEMS - skipped;
    u32 middle = min(begin + run, span), end = min(begin + 2 * run, span);
    if (active) tile.merge(base + begin, base + middle, base + end, skipped, items);
    tile.publish(items);
  }
  for (u32 at = member; at < count; at += team) put(out + offset + at, tile[base + at]);
}

// How many of the first `skipped` items of a merge come from the left. The lanes of a warp probe
// 32 places at once, since each round waits for global memory.
template <class Key>
inline u32 taken_from_left(const Item<Key>* left, u32 lefts, u32 rights, u32 skipped) {
  u32 low = skipped - min(skipped, rights), high = min(skipped, lefts);
  while (low < high) {
    u32 step = (high - low + 31) / 32, probe = low + (threadIdx.x % 32 + 1) * step - 1;
    bool taken = probe < high && left[probe].key <= left[lefts + skipped - 1 - probe].key;
    low += hardware::count_ones(ballot(taken)) * step;
    high = min(high, low + step - 1);
  }
  return low;
}

// Merge sorted runs of `run` items in pairs. A block produces one of a row's `pieces`.
template <u32 THREADS, class Key, class Out>
inline void merge_runs(const Item<Key>* in, Out* out, u32 length, u32 pieces, u32 run) {
  __shared__ Item<Key> slots[THREADS * (ITEMS + 1)];
  __shared__ u32 taken[2];
  const Tile<Key> tile{slots};
  const u32 start = blockIdx.x % pieces * THREADS * ITEMS, warp = threadIdx.x / 32;
  const u32 count = min(THREADS * ITEMS, length - start);
  const u32 skipped = start & (2 * run - 1), begin = start - skipped;
  const u32 lefts = min(run, length - begin), rights = min(run, length - begin - lefts);
  const u64 row = u64(blockIdx.x / pieces) * length;
  in += row + begin;

  if (warp < 2) {
    u32 found = taken_from_left(in, lefts, rights, skipped + warp * count);
    if (threadIdx.x % 32 == 0) taken[warp] = found;
  }
  __syncthreads();
  const u32 first_left = taken[0], first_right = lefts + skipped - first_left;
  const u32 middle = taken[1] - first_left;
  Item<Key> items[ITEMS];
#pragma unroll
  for (u32 i = 0; i < ITEMS; ++i) {
    u32 at = min(i * THREADS + threadIdx.x, count - 1);
    items[i] = in[at < middle ? first_left + at : first_right + at - middle];
  }
#pragma unroll
  for (u32 i = 0; i < ITEMS; ++i) tile[i * THREADS + threadIdx.x] = items[i];
  __syncthreads();
  tile.merge(0, middle, count, min(threadIdx.x * ITEMS, count), items);
  tile.publish(items);
  for (u32 at = threadIdx.x; at < count; at += THREADS) put(out + row + start + at, tile[at]);
}

}  // namespace sorting
