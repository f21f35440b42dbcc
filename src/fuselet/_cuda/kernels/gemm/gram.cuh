// The tiles of a symmetric product that reach its diagonal or lie above it.
#pragma once

#include "gemm/mainloop.cuh"

namespace gemm {

// Tasks run down each column as far as the diagonal.
struct UpperTiles {
  Schedule whole;
  u32 count;

  u32 size() const { return count; }
  u32 steps_of(Task) const { return whole.steps; }
  u32 steps_before(u32 turn, u32, u32, u32) const { return turn * whole.steps; }

  template <class Tiles> Task at(u32 index) const {
    constexpr u32 HEIGHT = Tiles::ROW_BLOCKS * Tiles::CLUSTER;
#pragma unroll 1
    for (u32 column = 0;; ++column) {
      const u32 rows = min(whole.rows, ((column + 1) * Tiles::COLUMN_BLOCKS + HEIGHT - 1) / HEIGHT);
      if (index < rows) return {index * Tiles::CLUSTER + cluster_rank<Tiles>(), column, 0, 0};
      index -= rows;
    }
  }
};

}  // namespace gemm
