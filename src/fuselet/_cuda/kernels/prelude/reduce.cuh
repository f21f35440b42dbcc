// Exchanges and reductions between the threads of a warp, and of a block.
#pragma once

#include "prelude/math.cuh"

struct Sum { template <class T> static T combine(T a, T b) { return op::add(a, b); } };
struct Product { template <class T> static T combine(T a, T b) { return op::mul(a, b); } };
struct Max { template <class T> static T combine(T a, T b) { return op::max(a, b); } };
struct Min { template <class T> static T combine(T a, T b) { return op::min(a, b); } };

// The hardware exchanges 32 bits at a time.
template <class T, class Exchange> inline T exchange_words(T value, Exchange exchange) {
  auto bits = bits_of(value);
  u64 received = exchange(u32(bits));
  if constexpr (sizeof(T) == 8) received |= u64(exchange(u32(bits >> 32))) << 32;
  return from_bits<T>(received);
}

// The value of one lane, counted within this lane's aligned group of `width`.
template <class T> inline T shuffle(T value, int lane, int width = 32) {
  return exchange_words(value, [=](u32 word) { return hardware::shuffle(word, lane, width); });
}

// The value of the lane whose number differs from this one's in the bits of `mask`.
template <class T> inline T shuffle_xor(T value, int mask) {
  return exchange_words(value, [=](u32 word) { return hardware::shuffle_xor(word, mask); });
}

// The value of the lane `by` places below. The first lanes of a group keep their own.
template <class T> inline T shuffle_up(T value, int by, int width = 32) {
  return exchange_words(value, [=](u32 word) { return hardware::shuffle_up(word, by, width); });
}

// Reduce each aligned group of WIDTH lanes, and give all of them the result.
template <class Op, int WIDTH, class T> inline T reduce_lanes(T value) {
#pragma unroll
  for (int mask = WIDTH / 2; mask > 0; mask /= 2)
    value = Op::combine(value, shuffle_xor(value, mask));
  return value;
}

// The same for groups of THREADS. Those that span warps meet in `scratch`, shared memory with a
// slot for each warp of the block, which must not be written again before the next barrier.
template <class Op, int THREADS, class T> inline T reduce_threads(T value, T* scratch) {
  if constexpr (THREADS <= 32) {
    return reduce_lanes<Op, THREADS>(value);
  } else {
    constexpr int WARPS = THREADS / 32;
    u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    value = reduce_lanes<Op, 32>(value);
    if (lane == 0) scratch[warp] = value;
    __syncthreads();
    return reduce_lanes<Op, WARPS>(scratch[warp / WARPS * WARPS + lane % WARPS]);
  }
}
