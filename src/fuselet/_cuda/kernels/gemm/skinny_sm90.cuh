// The same matmul on Hopper's `wgmma`, which reads the rows from shared memory once for four warps.
// From about 24 rows on, `mma.sync` and its loads of the rows take longer than the matrix's bytes.
#pragma once

#include "gemm/skinny.cuh"
#include "hardware/tile.cuh"

namespace skinny {

// A slab's rows for one step, with CHUNKS chunks of 32 elements of K.
template <class T, int TILES, int CHUNKS> struct Rows : SharedTile<T, 8 * TILES, 32 * CHUNKS> {
  // A lane stores its words of a piece, which is one tile of one chunk, where an MMA expects them.
  void put(u32 piece, const u32 (&words)[4]) {
    const u32 row = piece % TILES * 8 + threadIdx.x % 32 / 4;
    const u32 first = piece / TILES * 32 + threadIdx.x % 4 * 2;
#pragma unroll
    for (int j = 0; j < 4; ++j) *reinterpret_cast<u32*>(this->at(row, first + 8 * j)) = words[j];
  }
};

template <class T, class, int TILES, int LINES> struct AsyncSums : Sums<T, T, TILES, LINES> {
  // Start to add the products of one chunk of K.
  template <class Tile> void add(const u32 (&matrix)[LINES][4], const Tile& rows, int chunk) {
    u32 a[LINES][4];
#pragma unroll
    for (int i = 0; i < LINES; ++i) {
#pragma unroll
      for (int w = 0; w < 4; ++w) a[i][w] = matrix[i / 2 * 2 + w % 2][i % 2 * 2 + w / 2];
      pin(a[i]);
    }
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < LINES; ++i)
      wgmma<T>(this->values[i / 2], a[i], rows.rows()[2 * chunk + i % 2], true);
    wgmma_commit();
  }

  void wait() {
    wgmma_wait();
#pragma unroll
    for (int i = 0; i < LINES / 2; ++i) pin(this->values[i]);
  }
};

}  // namespace skinny
