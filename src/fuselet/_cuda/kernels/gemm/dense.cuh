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

    void load(Stage<Tiles>& stage, Barrier& landed) {
#pragma unroll
      for (int i = 0; i < Tiles::ROW_BLOCKS; ++i) {
        const int row = top + i * BLOCK;
        tma_load(&stage.a[i], from.a, landed, A_TRANSPOSED ? row : k, A_TRANSPOSED ? k : row);
      }
#pragma unroll
      for (int i = 0; i < Tiles::COLUMN_BLOCKS; ++i) {
        const int column = left + i / HALVES * BLOCK + i % HALVES * from.half_columns;
        load_share<Tiles>(stage.b[i], from.b, landed, B_TRANSPOSED ? column : k,
                          (B_TRANSPOSED ? k : column) + first_shared_line<Tiles>());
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
