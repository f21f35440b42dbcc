// What becomes of a kernel's results: an epilogue takes them, or they are summed over a block.
#pragma once

#include "gemm/conv/store.cuh"

namespace depthwise {

// A block is TEAMS teams of ACROSS threads, and all have sums for the same columns, LANES a thread.
// Add them up in a fixed order, and store the first `count` columns of each row at `start(row)`.
// BATCH rows at a time pass through `shared`, which holds that many vectors for each thread.
template <int ACROSS, int TEAMS, int BATCH, int ROWS, int LANES, class Start>
inline void store_totals(const f32 (&sums)[ROWS][LANES], f32* shared, u32 count, Start start) {
  constexpr int COLUMNS = ACROSS * LANES;
#pragma unroll 1
  for (int first = 0; first < ROWS; first += BATCH) {
    __syncthreads();
#pragma unroll
    for (int row = 0; row < ROWS; ++row)
      if (row / BATCH * BATCH == first && threadIdx.x < ACROSS * TEAMS)
        store(shared + row % BATCH * TEAMS * COLUMNS + threadIdx.x * LANES,
              Vector<f32, LANES>::of(sums[row]));
    __syncthreads();
#pragma unroll 1
    for (u32 n = threadIdx.x; n < min(BATCH, ROWS - first) * COLUMNS; n += blockDim.x) {
      const u32 row = n / COLUMNS, column = n % COLUMNS;
      f32 total = 0;
#pragma unroll 8
      for (int team = 0; team < TEAMS; ++team)
        total += shared[(row * TEAMS + team) * COLUMNS + column];
      if (column < count) start(first + row)[column] = total;
    }
  }
}

// An epilogue of `gemm/dense.py`, for vectors of LANES channels, and the arrays [parts, channels]
// for its column sums. Its rows are the places, times S::ROW_STEP.
template <class S, class Epilogue> struct Output {
  static constexpr int LANES = S::LANES, SLOTS = S::SUMS ? S::SUMS : 1;
  using Loaded = typename Epilogue::Loaded;
  using Result = Vector<typename S::Result, LANES>;
  using Sums = f32[SLOTS][LANES];

  Epilogue epilogue;
  f32* partial_sums[SLOTS];

  Loaded fetch(i64 place, u32 vector) const { return epilogue.fetch(place * S::ROW_STEP, vector); }

  void finish(i64 place, u32 vector, Result result, const Loaded& loaded, Sums& sums) const {
    epilogue.finish(place * S::ROW_STEP, vector, result, loaded, sums);
  }

  // The grid goes through the slabs, of ACROSS vectors each, once for each part.
  template <int ACROSS, int TEAMS> void store_sums(const Sums& sums, f32* shared) const {
    constexpr int CHANNELS = S::GROUPS * S::OUTPUTS, SLABS = (CHANNELS / LANES - 1) / ACROSS + 1;
    const u32 first = blockIdx.x % SLABS * ACROSS * LANES;
    const u64 offset = u64(blockIdx.x / SLABS) * CHANNELS + first;
    if constexpr (S::SUMS > 0)
      store_totals<ACROSS, TEAMS, 1>(sums, shared, CHANNELS - first,
                                     [&](int sum) { return partial_sums[sum] + offset; });
  }
};

}  // namespace depthwise
