// How Hopper's attention kernels share out their work.
//
// There is one persistent block per SM, and it takes tile after tile from a counter, so that the
// loads for one tile overlap the end of the one before. The heads come in sections whose operands
// fit in the L2 cache, and within a section the tiles with the most work come first.
#pragma once

#include "hardware/pipeline.cuh"
#include "hardware/tile.cuh"
#include "attention/pairs.cuh"

namespace attention::sm90 {

// Tile `rank` of a head, where rank 0 has the most work under a causal mask.
struct Task {
  int batch, head, rank;
};

struct Schedule {
  int batches, heads, tiles;
  int section, last_section;  // In heads. The last is large enough to end all blocks together.

  bool has(int index) const { return index < batches * heads * tiles; }
  // The blocks claim once for each task, and `more` times besides.
  int claim(int more = 0) const { return draw_ticket(batches * heads * tiles + more); }

  // Where the batch shares a bias, its rows of one head come together and find that in the cache.
  template <class Options> Task task(u32 index) const {
    u32 first = batches * heads - last_section, width = last_section;
    if (index < first * tiles) {
      const u32 start = index / (section * tiles) * section;
      width = min(u32(section), first - start), first = start;
    }
    const u32 within = index - first * tiles, head = first + within % width;
    if constexpr (Options::shares_bias)
      return {int(head % batches), int(head / batches), int(within / width)};
    return {int(head / heads), int(head % heads), int(within / width)};
  }
};

// Where a thread's row r and column c lie among its accumulators.
constexpr int place_of(int r, int c) { return c / 2 * 4 + 2 * r + c % 2; }

struct Fragment {
  float* values;
  float& operator()(int r, int c) const { return values[place_of(r, c)]; }
};

constexpr int multiple_of_16(int size) { return (size + 15) / 16 * 16; }

template <int Count>
inline void clear(float (&values)[Count]) {
#pragma unroll
  for (float& value : values) value = 0.0f;
}

// Sets up a block's barriers. Then one thread of each of the first four warps runs `copy(warp)`,
// and the other warpgroups run `multiply(warpgroup)` with nearly all the registers.
template <int Warpgroups, class Shared, class Copy, class Multiply>
inline void run_roles(Shared& shared, Copy copy, Multiply multiply) {
  if (threadIdx.x == 0) {
    shared.initialize();
    fence_async_shared();
  }
  __syncthreads();
  wait_for_predecessor();
  const int warp = warp_uniform(threadIdx.x / 32);
  if (warp < 4) {
    shrink_registers<Warpgroups == 2 ? 40 : 32>();
    if (elect_one()) copy(warp);
  } else {
    grow_registers<Warpgroups == 2 ? 232 : 160>();
    multiply(warp / 4 - 1);
  }
}

}  // namespace attention::sm90
