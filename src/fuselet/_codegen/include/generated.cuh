// What generated kernels call: the last steps of their reductions.
#pragma once

template <class T, int N> inline void fill(T (&values)[N], T value) {
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = value;
}

// A row's total takes two calls with a barrier between, so that several totals share one barrier.
template <class Op, class T> inline void post_total(T value, T* scratch) {
  value = reduce_lanes<Op, 32>(value);
  if (threadIdx.x % 32 == 0) scratch[threadIdx.x / 32] = value;
}

template <class Op, int THREADS, class T> inline T collect_total(const T* scratch, T identity) {
  constexpr int WARPS = THREADS / 32;
  scratch += threadIdx.x / THREADS * WARPS;
  if constexpr (WARPS > 4) {
    u32 lane = threadIdx.x % 32;
    return reduce_lanes<Op, 32>(lane < WARPS ? scratch[lane] : identity);
  } else {
    T total = scratch[0];
#pragma unroll
    for (int warp = 1; warp < WARPS; ++warp) total = Op::combine(total, scratch[warp]);
    return total;
  }
}

// Reduce over the lanes whose numbers differ only in the bits of MASK.
template <class Op, u32 MASK, class T> inline T reduce_bits(T value) {
#pragma unroll
  for (u32 bit = 1; bit < 32; bit *= 2)
    if (MASK & bit) value = Op::combine(value, shuffle_xor(value, bit));
  return value;
}

// The block is teams of ACROSS threads, and every team has totals of the same columns, LANES a
// thread. Combine the teams in a fixed order, and store the first `count` columns.
template <class Op, int THREADS, int ACROSS, class Out, class T, int LANES>
inline void store_totals(Out* out, int count, T (&totals)[LANES], void* shared) {
  if constexpr (THREADS == ACROSS) {
    if (int(threadIdx.x) * LANES < count) {
#pragma unroll
      for (int i = 0; i < LANES; ++i) out[threadIdx.x * LANES + i] = narrow<Out>(totals[i]);
    }
  } else {
    constexpr int SPAN = ACROSS < 32 ? 32 : ACROSS;  // Teams within a warp meet by shuffles.
    T* scratch = static_cast<T*>(shared);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < LANES; ++i) {
      T total = totals[i];
#pragma unroll
      for (int mask = ACROSS; mask < 32; mask *= 2)
        total = Op::combine(total, shuffle_xor(total, mask));
      u32 across = threadIdx.x % SPAN;
      if (across < ACROSS) scratch[(threadIdx.x / SPAN * ACROSS + across) * LANES + i] = total;
    }
    __syncthreads();
    for (int column = threadIdx.x; column < min(count, ACROSS * LANES); column += THREADS) {
      T total = scratch[column];
#pragma unroll
      for (int team = 1; team < THREADS / SPAN; ++team)
        total = Op::combine(total, scratch[team * ACROSS * LANES + column]);
      out[column] = narrow<Out>(total);
    }
  }
}

// Which of several arrays this block works on, given the first block of each.
template <int COUNT> inline u32 find_array(const u32 (&first_blocks)[COUNT]) {
  u32 found = 0;
#pragma unroll
  for (int step = COUNT / 2; step > 0; step /= 2)
    if (first_blocks[found + step] <= blockIdx.x) found += step;
  return found;
}
