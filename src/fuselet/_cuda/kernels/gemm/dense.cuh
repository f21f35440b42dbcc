// The operands of a dense GEMM: two matrices, each contiguous along either axis.
#pragma once

#include "gemm/mainloop.cuh"

namespace gemm {

// With two HALVES, a tile's blocks come alternately from the left and the right half of `b`.
template <class Tiles, bool TRANSPOSED_A, bool TRANSPOSED_B, int HALVES> struct DenseOperands {
  static constexpr bool A_TRANSPOSED = TRANSPOSED_A, B_TRANSPOSED = TRANSPOSED_B;
  static constexpr int LOADER_REGISTERS = 24;

  TensorMap a, b;
  int half_columns;

  void prefetch() const { prefetch_map(a), prefetch_map(b); }

  struct Loader {
    const DenseOperands& from;
    int top, left, k;

    Loader(const DenseOperands& from, Task task)
        : from(from),
          top(task.row * Tiles::ROW_BLOCKS * BLOCK),
          left(task.column * (Tiles::COLUMN_BLOCKS / HALVES) * BLOCK),
          k(task.first_step * BLOCK_K<Tiles>) {}

    template <bool SHARED, bool TRANSPOSED>
    void load_block(Block<Tiles>& block, const TensorMap& map, Barrier& landed, int first) const {
      const int x = TRANSPOSED ? first : k, y = TRANSPOSED ? k : first;
      if constexpr (!SHARED) tma_load(&block, map, landed, x, y);
      else load_share<Tiles>(block, map, landed, x, y + first_shared_line<Tiles>());
    }

    void load(Stage<Tiles>& stage, Barrier& landed) {
#pragma unroll
      for (int i = 0; i < Tiles::ROW_BLOCKS; ++i)
        load_block<Tiles::SHARES_A, A_TRANSPOSED>(stage.a[i], from.a, landed, top + i * BLOCK);
#pragma unroll
      for (int i = 0; i < Tiles::COLUMN_BLOCKS; ++i) {
        const int column = left + i / HALVES * BLOCK + i % HALVES * from.half_columns;
        load_block<!Tiles::SHARES_A, B_TRANSPOSED>(stage.b[i], from.b, landed, column);
      }
      k += BLOCK_K<Tiles>;
    }
  };
};

// The epilogue that only stores the result.
template <class T> struct StoreMatrix {
  T* first;
  i64 pitch;

  struct Loaded {};
  Loaded fetch(u32, u32) const { return {}; }

  template <int N> void finish(u32 row, u32 vector, Vector<T, N> values, Loaded, f32 (&)[1][N]) const {
    store(first + row * pitch + N * vector, values);
  }
};

}  // namespace gemm
