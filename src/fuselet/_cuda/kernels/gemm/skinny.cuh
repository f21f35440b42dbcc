// What the generated kernel of a matmul with few rows calls. `gemm/skinny.py` has the layout.
//
// The matrix is the left operand of each MMA, so the rows need only fill tiles of eight.
#pragma once

#include "gemm/fragments.cuh"

namespace skinny {

// A lane's part of a warp's result: two rows of each of TILES tiles, by LINES columns.
template <class Matrix, class Rows, int TILES, int LINES> struct Sums {
  using Sum = Choose<sizeof(Matrix) == 1, i32, f32>;

  Sum values[LINES / 2][4 * TILES];  // In the order of an MMA's accumulators.

  Sum& at(int tile, int row, int line) { return values[line / 2][4 * tile + line % 2 * 2 + row]; }

  // Add the products of one chunk of K. The rows' tiles lie 32 vectors apart.
  void add(const u32 (&matrix)[LINES][4], const u32* rows) {
#pragma unroll
    for (int tile = 0; tile < TILES; ++tile) {
      const auto b = load<4>(rows + 128 * tile);
#pragma unroll
      for (int j = 0; j < 4; j += 2)
#pragma unroll
        for (int i = 0; i < LINES; i += 2) {
          const u32 a[4] = {matrix[i][j], matrix[i + 1][j], matrix[i][j + 1], matrix[i + 1][j + 1]};
          Sum* c = &at(tile, 0, i);
          hardware::mma<Matrix, Rows>(c[0], c[1], c[2], c[3], a, b.word(j), b.word(j + 1));
        }
    }
  }

  // Each of PARTS teams of THREADS has its own part of K. The first gets the totals, in rounds of
  // AT_ONCE tiles.
  template <int PARTS, int THREADS, int AT_ONCE> void gather(u32* shared) {
    constexpr int COUNT = AT_ONCE * 2 * LINES;
    const u32 part = threadIdx.x / THREADS % PARTS;
    Sum* own = reinterpret_cast<Sum*>(shared) + threadIdx.x % THREADS;
#pragma unroll
    for (int tile = 0; tile < (PARTS > 1 ? TILES : 0); tile += AT_ONCE) {
      auto sum = [&](int i) -> Sum& { return at(tile + i / (2 * LINES), i % 2, i / 2 % LINES); };
      __syncthreads();
      if (part > 0) {
#pragma unroll
        for (int i = 0; i < COUNT; ++i) own[((part - 1) * COUNT + i) * THREADS] = sum(i);
      }
      __syncthreads();
#pragma unroll 1
      for (int other = 0; other < PARTS - 1 && part == 0; ++other) {
#pragma unroll
        for (int i = 0; i < COUNT; ++i) sum(i) = op::add(sum(i), own[(other * COUNT + i) * THREADS]);
      }
    }
  }

  // Store into [ROWS, COLUMNS] or its transpose, in vectors of WIDTH.
  template <u64 ROWS, u64 COLUMNS, bool TRANSPOSED, int WIDTH, class T>
  void write(T* out, u64 top, u64 left) {
#pragma unroll
    for (int tile = 0; tile < TILES; ++tile)
#pragma unroll
      for (int i = 0; i < 2; i += TRANSPOSED ? WIDTH : 1)
#pragma unroll
        for (int j = 0; j < LINES; j += TRANSPOSED ? 1 : WIDTH) {
          Sum run[WIDTH];
#pragma unroll
          for (int w = 0; w < WIDTH; ++w)
            run[w] = at(tile, i + (TRANSPOSED ? w : 0), j + (TRANSPOSED ? 0 : w));
          const u64 row = top + 8 * tile + i, column = left + j;
          const u64 place = TRANSPOSED ? column * ROWS + row : row * COLUMNS + column;
          if (row < ROWS && column < COLUMNS) store(out + place, Vector<T, WIDTH>::of(run));
        }
  }
};

}  // namespace skinny
