// A stable radix sort of long rows, a byte at a time from the least significant.
//
// One launch counts every digit of every row, and then one launch for each digit moves the keys. A
// block ranks a tile of keys, and looks back at what the earlier tiles of its row have counted
// (Adinets and Merrill, "Onesweep", 2022). Counts are integers, so timing cannot change the result.
#pragma once

#include "sort_sparse.cuh"

namespace sorting {

constexpr u32 RADIX = 256;

// A tile posts a status for each digit. It is zero at first, then one more than the tile's own
// count, and at last PLACED with the place in the row that follows the tile's keys of that digit.
constexpr u32 PLACED = 1u << 31;

template <class Job> inline u32 digit_of(Bits<Job> bits, u32 pass) {
  return hardware::byte_of(order_of<Job>(bits), pass);
}

// Visit the items i for which STEP * i is less than `left`. A full tile is spared the tests.
template <int ITEMS, int STEP, class Visit>
inline void each_item(bool full, int left, Visit visit) {
  if (full) {
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) visit(i);
  } else {
#pragma unroll
    for (int i = 0; i < ITEMS; ++i)
      if (STEP * i < left) visit(i);
  }
}

// Each of a row's `parts` blocks adds its counts to `totals`, which is [rows, PASSES, RADIX].
template <class Job, u32 PASSES, u32 THREADS>
inline void count_digits(const Bits<Job>* keys, u32* totals, const Exceptions& exceptions,
                         u32 length, u32 parts) {
  constexpr u32 BATCH = 8;
  __shared__ u32 counts[PASSES * RADIX];
  for (u32 i = threadIdx.x; i < PASSES * RADIX; i += THREADS) counts[i] = 0;
  __shared__ Sifter<Job> sifter;
  const u64 row = blockIdx.x / parts;
  keys += row * length;
  const Filler<Job> filler(keys, length);
  if (threadIdx.x == 0) sifter.clear(filler);
  __syncthreads();
  const u32 first = blockIdx.x % parts * BATCH * THREADS + threadIdx.x;
  for (u32 at = first; at < length; at += parts * BATCH * THREADS) {
    Bits<Job> batch[BATCH];
    const bool full = at + (BATCH - 1) * THREADS < length;
    const int left = length - at;
    each_item<BATCH, THREADS>(full, left, [&](int i) { batch[i] = (keys + at)[i * THREADS]; });
    each_item<BATCH, THREADS>(full, left, [&](int i) {
#pragma unroll
      for (u32 pass = 0; pass < PASSES; ++pass)
        hardware::atomic_add(&counts[pass * RADIX + digit_of<Job>(batch[i], pass)], 1u);
    });
    if (filler.exists)
      each_item<BATCH, THREADS>(full, left,
                                [&](int i) { sifter.add(filler, batch[i], at + i * THREADS); });
  }
  __syncthreads();
  sifter.flush(exceptions, row);
  for (u32 i = threadIdx.x; i < PASSES * RADIX; i += THREADS)
    if (counts[i]) hardware::atomic_add(totals + row * PASSES * RADIX + i, counts[i]);
}

struct Pass {
  const u32* totals;
  u32* tickets;  // Blocks take tiles in the order in which they start, so none waits for a later.
  u32* statuses;  // [rows, tiles, RADIX].
  u32* next_statuses;  // This pass clears them for the next.
  u32 number, passes, length, tiles;
};

// The sum of what the threads below this one bring. Only the first RADIX threads count.
inline u64 sum_below(u64 own) {
  __shared__ u64 warps[RADIX / 32];
  const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  u64 sum = own;
  if (threadIdx.x < RADIX) {
#pragma unroll
    for (u32 by = 1; by < 32; by *= 2) {
      const u64 earlier = shuffle_up(sum, by);
      if (lane >= by) sum += earlier;
    }
    if (lane == 31) warps[warp] = sum;
  }
  __syncthreads();
  if (threadIdx.x < RADIX)
    for (u32 other = 0; other < warp; ++other) sum += warps[other];
  return sum - own;
}

// Where a tile's keys of one digit start in the row. `status` is that digit's in the row's first
// tile, which is always PLACED. Several statuses are read at once, since each read waits for L2.
inline u32 look_back(const u32* status, u32 tile) {
  constexpr u32 WINDOW = 4;
  for (u32 place = 0;; tile -= WINDOW) {
    u32 seen[WINDOW];
#pragma unroll
    for (u32 i = 0; i < WINDOW; ++i)
      seen[i] = i < tile ? hardware::read_posted(status + (tile - 1 - i) * RADIX) : PLACED;
#pragma unroll
    for (u32 i = 0; i < WINDOW; ++i) {
      while (!seen[i]) seen[i] = hardware::read_posted(status + (tile - 1 - i) * RADIX);
      if (seen[i] & PLACED) return place + (seen[i] - PLACED);
      place += seen[i] - 1;
    }
  }
}

// Order the rows by one digit. A warp takes ITEMS runs of 32 keys, which follow each other.
// `whole` has the inputs and outputs of the whole sort.
template <class Job, u32 THREADS, u32 ITEMS>
inline void move_by_digit(const Arrays<Job>& arrays, const Pass& pass,
                          const Exceptions& exceptions, const Arrays<Job>& whole) {
  using Payload = typename Job::Payload;
  constexpr u32 WARPS = THREADS / 32, TILE = THREADS * ITEMS;
  // A warp's counts, and then its next slots in the tile.
  alignas(8) __shared__ u32 slots[WARPS][RADIX];
  __shared__ u32 shifts[RADIX];  // From a slot to its place in the row.
  __shared__ u32 ticket, is_uniform;
  Bits<Job>* const tile_keys = dynamic_shared<Bits<Job>>();
  Payload* const tile_payloads = reinterpret_cast<Payload*>(tile_keys + TILE);
  const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const u32 bin = threadIdx.x;  // The digit that this thread keeps the books of, if below RADIX.

  if (threadIdx.x == 0) ticket = atomicAdd(pass.tickets + pass.number, 1), is_uniform = false;
#pragma unroll
  for (u32 i = 0; i < RADIX; i += 32) slots[warp][i + lane] = 0;
  __syncthreads();
  const u64 number = ticket / pass.tiles;
  const u32 tile = ticket % pass.tiles, count = min(TILE, pass.length - tile * TILE);
  if (const u32 listed = exceptions.counts[number]; ballot(listed <= MOST_EXCEPTIONS)) {
    if (pass.number == 0)
      place_sparse<Job, THREADS, TILE>(whole.row(number * pass.length), pass.length,
                                       exceptions.positions + number * MOST_EXCEPTIONS, listed,
                                       tile * TILE, tile * TILE + count,
                                       reinterpret_cast<u8*>(slots));
    return;
  }
  const Arrays<Job> row = arrays.row(number * pass.length);
  const u32 first = tile * TILE + warp * 32 * ITEMS + lane;
  // A ballot shows the compiler that a warp branches as one, which halves the code.
  const bool has_keys = ballot(first < pass.length);
  const bool stores_keys = !Job::CARRIES || arrays.keys_out;
  auto each_own = [&](auto visit) {
    each_item<ITEMS, 32>(count == TILE, pass.length - first, visit);
  };
  u32* const status = pass.statuses + number * pass.tiles * RADIX + bin;

  Bits<Job> keys[ITEMS] = {};
  each_own([&](int i) { keys[i] = (row.keys + first)[32 * i]; });
  u32 total = 0;
  if (bin < RADIX) {
    total = pass.totals[(number * pass.passes + pass.number) * RADIX + bin];
    if (total == pass.length) is_uniform = true;
    pass.next_statuses[u64(ticket) * RADIX + bin] = 0;
  }
  // These are digits at first, and then slots. The last digit puts missing items behind all others.
  u32 places[ITEMS];
  fill(places, RADIX - 1);
  each_own([&](int i) {
    places[i] = digit_of<Job>(keys[i], pass.number);
    hardware::atomic_add(&slots[warp][places[i]], 1u);
  });
  __syncthreads();

  Payload payloads[ITEMS];
  auto load_payloads = [&] {
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) payloads[i] = first + 32 * i;
    if (row.payloads) each_own([&](int i) { payloads[i] = (row.payloads + first)[32 * i]; });
  };
  if (ballot(is_uniform)) {  // The whole row has one digit, as the high bytes of small integers do.
    if (Job::CARRIES) load_payloads();
    each_own([&](int i) {
      if (stores_keys) (row.keys_out + first)[32 * i] = keys[i];
      if (Job::CARRIES) (row.payloads_out + first)[32 * i] = payloads[i];
    });
    return;
  }

  // Post the tile's counts before ranking, so that later tiles need not wait for that.
  u32 own = 0;
  if (bin < RADIX) {
#pragma unroll
    for (u32 other = 0; other < WARPS; ++other) own += slots[other][bin];
    if (tile) hardware::post(status + tile * RADIX, own + 1);
  }
  const u64 below = sum_below(u64(total) << 32 | own);
  const u32 first_slot = below;
  u32 place = below >> 32;
  if (bin < RADIX) {
    if (!tile) hardware::post(status, PLACED | place + own);
#pragma unroll
    for (u32 other = 0, slot = first_slot; other < WARPS; ++other) {
      const u32 counted = slots[other][bin];
      slots[other][bin] = slot, slot += counted;
    }
  }
  __syncthreads();

  // Lanes with one digit take the warp's next slots for it in order, and the last one moves it on.
  if (has_keys) {
#pragma unroll
    for (u32 i = 0; i < ITEMS; ++i) {
      const u32 alike = hardware::lanes_with_byte(places[i]);
      u32& next = slots[warp][places[i]];
      places[i] = next + __popc(alike & (1u << lane) - 1);
      __syncwarp();
      if ((alike & ~1u << lane) == 0) next = places[i] + 1;
      __syncwarp();
      tile_keys[places[i]] = keys[i];
    }
    if (Job::CARRIES) load_payloads();
  }
  if (bin < RADIX) {
    if (tile) {
      place = look_back(status, tile);
      hardware::post(status + tile * RADIX, PLACED | place + own);
    }
    shifts[bin] = place - first_slot;
  }
  if (Job::CARRIES && has_keys) {
#pragma unroll
    for (u32 i = 0; i < ITEMS; ++i) tile_payloads[places[i]] = payloads[i];
  }
  __syncthreads();

  // The tile is in order, so neighbouring threads mostly store to neighbouring places.
  each_item<ITEMS, THREADS>(count == TILE, count - threadIdx.x, [&](int i) {
    const u32 slot = i * THREADS + threadIdx.x;
    const Bits<Job> key = tile_keys[slot];
    const u32 to = slot + shifts[digit_of<Job>(key, pass.number)];
    if (stores_keys) row.keys_out[to] = key;
    if (Job::CARRIES) row.payloads_out[to] = tile_payloads[slot];
  });
}

}  // namespace sorting
