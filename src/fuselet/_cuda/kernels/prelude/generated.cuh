// What generated kernels call, mostly the last steps of their reductions.
#pragma once

template <class T, int N> inline void fill(T (&values)[N], T value) {
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = value;
}

template <int CHUNKS, int LANES> inline void divide_all(f32 (&totals)[CHUNKS][LANES], f32 by) {
#pragma unroll
  for (int i = 0; i < CHUNKS * LANES; ++i) {
    totals[i / LANES][i % LANES] = op::div_by_constant(totals[i / LANES][i % LANES], by);
  }
}

inline void clear_words(int* words, int count) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) words[index] = 0;
}

// A row's reduction takes two calls with a barrier between, so that several can share one barrier.
template <class Op, class T> inline void post_partial(T value, T* scratch) {
  value = reduce_lanes<Op, 32>(value);
  if (threadIdx.x % 32 == 0) scratch[threadIdx.x / 32] = value;
}

template <class Op, int THREADS, class T> inline T collect_partials(const T* scratch, T identity) {
  constexpr int WARPS = THREADS / 32;
  scratch += threadIdx.x / THREADS * WARPS;
  if constexpr (WARPS > 4) {
    constexpr int WIDTH = WARPS > 16 ? 32 : WARPS > 8 ? 16 : 8;
    u32 lane = threadIdx.x % WIDTH;
    return reduce_lanes<Op, WIDTH>(lane < WARPS ? scratch[lane] : identity);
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

// The greatest magnitude in words of two T. HALVES is 1 for their low halves, 2 for the high, or 3.
template <class T, u32 HALVES, class... Words>
inline f32 greatest_magnitude(u32 pair, Words... more) {
  ((pair = hardware::greater_magnitudes<T>(pair, more)), ...);
  const Vector<T, 2> both = {{{{pair}}}};
  f32 low = fabsf(both.get(0)), high = fabsf(both.get(1));
  return HALVES == 1 ? low : HALVES == 2 ? high : op::max(low, high);
}

// Two saturated FP4 codes, one in each half of a word. A code climbs 4 steps from 0 to 2, 2 more up
// to 4, and 1 up to 6. A step is the least subnormal f16, so the sum's bits are the rounded count.
inline u32 fp4_codes(f32 low, f32 high) {
  constexpr u32 EACH = 0x10001, HALF = 0x3800 * EACH;
  constexpr u32 MINUS_ONE = 0xbc00 * EACH, MINUS_TWO = 0xc000 * EACH;
  const u32 pair = hardware::to_sticky_f16_pair(low, high);
  u32 steps = hardware::fma_f16_pair(hardware::ramp_f16_pair(pair, HALF, 0), 4 * EACH, 0);
  steps = hardware::fma_f16_pair(hardware::ramp_f16_pair(pair, HALF, MINUS_ONE), 2 * EACH, steps);
  steps = hardware::fma_f16_pair(hardware::ramp_f16_pair(pair, HALF, MINUS_TWO), EACH, steps);
  return steps | (pair >> 12 & 8 * EACH);
}

// Values saturated to FP4 and packed two to a byte, the first in the low bits.
template <int N> inline Vector<u8, N / 2> packed_fp4(const f32 (&values)[N]) {
  static_assert(N % 8 == 0, "packed_fp4 fills whole words");
  Vector<u8, N / 2> vector;
#pragma unroll
  for (int i = 0; i < N; i += 8) {
    u32 word = 0;
#pragma unroll
    for (int k = 3; k >= 0; --k) word = word * 16 + fp4_codes(values[i + k], values[i + k + 4]);
    vector.chunks[i / 32].words[i / 8 % 4] = word;
  }
  return vector;
}

// Combine the columns of lanes that are MASK or a greater power of two apart, and store them. Two
// lanes that meet each keep half of their columns, which takes far fewer shuffles than both all.
template <class Op, int MASK, class T, int LANES>
inline void store_warp_columns(T* out, const T (&totals)[LANES], bool stores = true) {
  if constexpr (MASK >= 32) {
#pragma unroll
    for (int i = 0; i < LANES; ++i)
      if (stores) out[i] = totals[i];
  } else {
    constexpr int KEPT = LANES % 2 ? LANES : LANES / 2, SKIP = LANES - KEPT;
    const bool upper = threadIdx.x & MASK;
    T kept[KEPT];
#pragma unroll
    for (int i = 0; i < KEPT; ++i) {
      const T low = totals[i], high = totals[SKIP + i];
      kept[i] = Op::combine(upper ? high : low, shuffle_xor(upper ? low : high, MASK));
    }
    store_warp_columns<Op, 2 * MASK>(out + upper * SKIP, kept, stores && (SKIP || !upper));
  }
}

// The block is teams of ACROSS threads, and all have partial sums of the same columns. A thread has
// CHUNKS vectors of them, which are ACROSS vectors apart. Combine the teams in a fixed order, and
// store the first `count` columns.
template <class Op, int THREADS, int ACROSS, int CHUNKS, class Out, class T, int LANES>
inline void store_columns(Out* out, int count, T (*totals)[LANES], void* shared) {
  constexpr int COLUMNS = CHUNKS * ACROSS * LANES;
  // Teams that divide a warp meet by shuffles.
  constexpr int SPAN = 32 % ACROSS == 0 ? 32 : ACROSS;
  T* scratch = static_cast<T*>(shared);
  if constexpr (THREADS > ACROSS) __syncthreads();
#pragma unroll
  for (int chunk = 0; chunk < CHUNKS; ++chunk) {
    const int across = THREADS == ACROSS ? threadIdx.x : threadIdx.x % ACROSS;
    const int first = (chunk * ACROSS + across) * LANES;
    if constexpr (THREADS == ACROSS) {
#pragma unroll
      for (int i = 0; i < LANES; ++i)
        if (first < count) out[first + i] = narrow<Out>(totals[chunk][i]);
    } else {
      T* const own = scratch + threadIdx.x / SPAN * COLUMNS + first;
      store_warp_columns<Op, SPAN == ACROSS ? 32 : ACROSS>(own, totals[chunk]);
    }
  }
  if constexpr (THREADS > ACROSS) {
    __syncthreads();
#pragma unroll 1
    for (int column = threadIdx.x; column < min(count, COLUMNS); column += THREADS) {
      T total = scratch[column];
#pragma unroll
      for (int team = 1; team < THREADS / SPAN; ++team)
        total = Op::combine(total, scratch[team * COLUMNS + column]);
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

// Every block holds the same values, and each stores a share of them.
template <int COUNT, class T> inline void copy_as_grid(T* out, const T* values) {
  for (u32 i = blockIdx.x * blockDim.x + threadIdx.x; i < COUNT; i += gridDim.x * blockDim.x)
    out[i] = values[i];
}
