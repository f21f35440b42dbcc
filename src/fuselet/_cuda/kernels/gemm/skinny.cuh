// What the generated kernel of a matmul with few rows calls. `gemm/skinny.py` has the layout.
//
// The matrix is the left operand of each MMA, so the rows need only fill tiles of eight.
#pragma once

#include "gemm/fragments.cuh"

namespace skinny {

// A lane's part of a warp's result: two rows of each of TILES tiles, by LINES columns.
template <class Matrix, class Rows, int TILES, int LINES> struct Sums {
  using Sum = Choose<sizeof(Matrix) == 1, i32, f32>;

  Sum values[TILES][2][LINES];

  // Add the products of one chunk of K. The rows' tiles lie 32 vectors apart.
  void add(const u32 (&matrix)[LINES][4], const u32* rows) {
#pragma unroll
    for (int tile = 0; tile < TILES; ++tile) {
      const auto b = load<4>(rows + 128 * tile);
      Sum(&even)[LINES] = values[tile][0], (&odd)[LINES] = values[tile][1];
#pragma unroll
      for (int j = 0; j < 4; j += 2)
#pragma unroll
        for (int i = 0; i < LINES; i += 2) {
          const u32 a[4] = {matrix[i][j], matrix[i + 1][j], matrix[i][j + 1], matrix[i + 1][j + 1]};
          hardware::mma<Matrix, Rows>(even[i], odd[i], even[i + 1], odd[i + 1], a, b.word(j),
                                      b.word(j + 1));
        }
    }
  }

  // Each of PARTS teams of THREADS has its own part of K. The first gets the totals.
  template <int PARTS, int THREADS> void gather(u32* shared) {
    const u32 part = threadIdx.x / THREADS % PARTS;
    Sum* own = reinterpret_cast<Sum*>(shared) + threadIdx.x % THREADS;
#pragma unroll
    for (int tile = 0; tile < (PARTS > 1 ? TILES : 0); ++tile) {
      Sum(&sums)[2][LINES] = values[tile];
      __syncthreads();
      if (part > 0) {
#pragma unroll
        for (int i = 0; i < 2 * LINES; ++i)
          own[((part - 1) * 2 * LINES + i) * THREADS] = sums[i % 2][i / 2];
      }
      __syncthreads();
#pragma unroll 1
      for (int other = 0; other < PARTS - 1 && part == 0; ++other) {
#pragma unroll
        for (int i = 0; i < 2 * LINES; ++i)
          sums[i % 2][i / 2] = op::add(sums[i % 2][i / 2], own[(other * 2 * LINES + i) * THREADS]);
      }
    }
  }

  // Store into [ROWS, COLUMNS] or its transpose, in vectors of WIDTH.
  template <u64 ROWS, u64 COLUMNS, bool TRANSPOSED, int WIDTH, class T>
  void write(T* out, u64 top, u64 left) const {
#pragma unroll
    for (int tile = 0; tile < TILES; ++tile)
#pragma unroll
      for (int i = 0; i < 2; i += TRANSPOSED ? WIDTH : 1)
#pragma unroll
        for (int j = 0; j < LINES; j += TRANSPOSED ? 1 : WIDTH) {
          Sum run[WIDTH];
#pragma unroll
          for (int w = 0; w < WIDTH; ++w)
            run[w] = values[tile][i + (TRANSPOSED ? w : 0)][j + (TRANSPOSED ? 0 : w)];
          const u64 row = top + 8 * tile + i, column = left + j;
          const u64 at = TRANSPOSED ? column * ROWS + row : row * COLUMNS + column;
          if (row < ROWS && column < COLUMNS) store(out + at, Vector<T, WIDTH>::of(run));
        }
  }
};

}  // namespace skinny
