// Split-K: each task stores a float32 partial result, and a second kernel adds them up.
#pragma once

#include "gemm/mainloop.cuh"

namespace gemm {

// An array [split, row, column] of whole tiles.
struct Partials {
  f32* first;
  u32 splits, rows, columns;

  f32* at(u32 split, u32 row, u32 column) const {
    return first + (u64(split) * rows + row) * columns + column;
  }

  // The sum of a vector over the splits, in a fixed order. Every eighth lane shares the vector.
  void add_up(f32 (&sums)[8], u32 row, u32 vector) const {
#pragma unroll 4
    for (u32 split = threadIdx.x % 32 / 8; split < splits; split += 4) {
      const auto part = load<8>(at(split, row, 8 * vector));
#pragma unroll
      for (int i = 0; i < 8; ++i) sums[i] += part.get(i);
    }
#pragma unroll
    for (int i = 0; i < 16; ++i)
      sums[i % 8] += bit_cast<f32>(hardware::shuffle_xor(bits_of(sums[i % 8]), 8 << i / 8));
  }

  // The second kernel. A warp gives 64 columns of one row to an epilogue that has no sums.
  template <class T, class Epilogue>
  void finish(const Epilogue& epilogue, u32 result_rows, u32 vectors) const {
    const u32 warp = (blockIdx.x * blockDim.x + threadIdx.x) / 32, panels = (vectors + 7) / 8;
    const u32 row = warp / panels, vector = warp % panels * 8 + threadIdx.x % 8;
    if (row >= result_rows) return;
    f32 sums[8] = {}, unused[1][8];
    add_up(sums, row, vector);
    if (threadIdx.x % 32 < 8 && vector < vectors)
      epilogue.finish(row, vector, Vector<T, 8>::of(sums), epilogue.fetch(row, vector), unused);
  }
};

// The output of the first kernel. Its stores fill whole sectors straight from the registers.
template <class Tiles> struct StorePartials {
  struct Shared {};

  Partials partials;

  void write(const Accumulators<Tiles>& tile, Task task, Shared&, int) const {
    using Tile = Accumulators<Tiles>;
    f32* corner = partials.at(task.split, task.row * Tiles::ROW_BLOCKS * BLOCK,
                              task.column * Tiles::COLUMN_BLOCKS * BLOCK);
#pragma unroll
    for (int i = 0; i < 32 * Tile::LENGTH; i += 2)
#pragma unroll
      for (int strip = 0; strip < Tile::STRIPS; ++strip) {
        const f32 pair[2] = {tile.strips[strip][i], tile.strips[strip][i + 1]};
        const u32 across = strip * BLOCK + fragment_row(i), along = fragment_column(i);
        if constexpr (Tile::TRANSPOSED) {
          f32* own = corner + along * partials.columns + across;
          own[0] = pair[0], own[partials.columns] = pair[1];
        } else {
          store(corner + across * partials.columns + along, Vector<f32, 2>::of(pair));
        }
      }
  }
};

}  // namespace gemm
