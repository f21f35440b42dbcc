// A GEMM so small that latency is its whole cost. A block takes 16 rows of a few columns, and its
// warps split K. Fragments come straight from global memory, and all loads are issued at once.
//
// Which row, column or k a lane holds is ours to choose, as long as the operands agree. Giving
// each lane neighbours along every axis lets it load vectors whichever axis is contiguous.
#pragma once

#include "prelude/generated.cuh"
#include "hardware/mma.cuh"

namespace small_gemm {

constexpr int ROWS = 16, STEP = 16;

// An operand as `lines` (rows of a, columns of b) by K. Vectors of WIDTH elements are aligned.
template <class T, bool K_MAJOR, int WIDTH> struct Operand {
  const T* data;
  int lines, pitch, batch_pitch;

  // LINES neighbouring lines by four neighbouring k, as TF32. That holds 16-bit floats exactly.
  template <int LINES> void load_patch(u32 (&patch)[LINES][4], int line, int k, int depth) const {
    const T* matrix = data + blockIdx.z * batch_pitch;
#pragma unroll
    for (int i = 0; i < LINES; i += K_MAJOR ? 1 : WIDTH) {
#pragma unroll
      for (int j = 0; j < 4; j += K_MAJOR ? WIDTH : 1) {
        int offset = K_MAJOR ? (line + i) * pitch + k + j : (k + j) * pitch + line + i;
        bool inside = line + i < lines && k + j < depth;
        auto vector = inside ? load<WIDTH>(matrix + offset) : Vector<T, WIDTH>{};
#pragma unroll
        for (int w = 0; w < WIDTH; ++w)
          patch[i + (K_MAJOR ? 0 : w)][j + (K_MAJOR ? w : 0)] =
              hardware::to_tf32(vector.get(w));
      }
    }
  }
};

// The output that stores the result, plus a bias and a dense addend if it has them.
template <class T, bool BIAS, bool ADDEND> struct Result {
  T* data;
  const T *bias, *addend;
  int pitch, batch_pitch, rows, columns;
  struct Loaded {
    T bias, addend;
  };

  const T* addend_at(int row, int column) const {
    return addend + (blockIdx.z * rows + row) * columns + column;
  }

  void prefetch(int row, int column) const {
    if constexpr (ADDEND) prefetch_line(addend_at(row, column));
  }

  Loaded fetch(int row, int column) const {
    return {BIAS ? bias[column] : T{}, ADDEND ? *addend_at(row, column) : T{}};
  }

  void finish(int row, int column, f32 total, const Loaded& loaded) const {
    const f32 more = widen(loaded.bias) + widen(loaded.addend);
    data[blockIdx.z * batch_pitch + row * pitch + column] = narrow<T>(total + more);
  }
};

// The output that hands each result to an epilogue of `dense.py`, with one lane and no sums.
template <class T, class Epilogue> struct Finisher {
  using Loaded = typename Epilogue::Loaded;
  Epilogue epilogue;

  void prefetch(int, int) const {}
  Loaded fetch(int row, int column) const { return epilogue.fetch(row, column); }

  void finish(int row, int column, f32 total, const Loaded& loaded) const {
    f32 no_sums[1][1];
    epilogue.finish(row, column, Vector<T, 1>::of({total}), loaded, no_sums);
  }
};

// A block has 8 * TILES columns, and a warp takes STEPS steps along K at a time.
template <int TILES, int WARPS, int STEPS, class A, class B, class Output>
inline void multiply(const A& a, const B& b, const Output& out, int depth) {
  constexpr int COLUMNS = 8 * TILES;
  __shared__ f32 partials[WARPS][ROWS][COLUMNS + 1];
  const int warp = threadIdx.x / 32, group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
  const int top = blockIdx.y * ROWS, left = blockIdx.x * COLUMNS;

  if (int row = top + threadIdx.x; threadIdx.x < ROWS && row < a.lines) out.prefetch(row, left);
  wait_for_predecessor();

  // What the output loads is asked for first, and is not needed until the end.
  constexpr int TURNS = (ROWS * COLUMNS + 32 * WARPS - 1) / (32 * WARPS);
  auto each_result = [&](auto visit) {
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) {
      int at = turn * 32 * WARPS + threadIdx.x, row = at / COLUMNS, column = at % COLUMNS;
      if (row < ROWS && top + row < a.lines && left + column < b.lines) visit(turn, row, column);
    }
  };
  typename Output::Loaded loaded[TURNS] = {};
  each_result([&](int turn, int row, int column) {
    loaded[turn] = out.fetch(top + row, left + column);
  });

  f32 sums[TILES][4] = {};
  for (int first = warp * STEPS * STEP; first < depth; first += WARPS * STEPS * STEP) {
    u32 x[STEPS][2][4], y[STEPS][TILES][4];
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
      a.load_patch(x[step], top + 2 * group, first + step * STEP + 4 * member, depth);
      b.load_patch(y[step], left + TILES * group, first + step * STEP + 4 * member, depth);
    }
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
#pragma unroll
      for (int j = 0; j < 4; j += 2) {
        const u32 rows[4] = {x[step][0][j], x[step][1][j], x[step][0][j + 1], x[step][1][j + 1]};
#pragma unroll
        for (int tile = 0; tile < TILES; ++tile) {
          f32(&c)[4] = sums[tile];
          hardware::mma<f32>(c[0], c[1], c[2], c[3], rows, y[step][tile][j], y[step][tile][j + 1]);
        }
      }
    }
  }
#pragma unroll
  for (int tile = 0; tile < TILES; ++tile) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      partials[warp][2 * group + i / 2][TILES * (2 * member + i % 2) + tile] = sums[tile][i];
  }

  __syncthreads();
  each_result([&](int turn, int row, int column) {
    f32 total = 0;
#pragma unroll
    for (int other = 0; other < WARPS; ++other) total += partials[other][row][column];
    out.finish(top + row, left + column, total, loaded[turn]);
  });
}

}  // namespace small_gemm
