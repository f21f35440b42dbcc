// Forward substitution with one diagonal block of a triangular matrix, of up to ROWS rows.
//
// A warp keeps EACH right-hand sides in registers, with a row for each lane, so a step is one
// shuffle and no barrier. An upper triangle comes with its rows and columns reversed.
#pragma once

#include "linalg/number.cuh"

namespace linalg {

// `negated` gets -x, which a GEMM then adds to the later rows. That GEMM is real, so a complex -x
// takes two rows there, the second of which is multiplied by i.
template <class S, class T>
inline void substitute(Stack<T> a, Stack<T> b, Stack<T> x, Stack<T> negated, int rows, int sides) {
  constexpr int ROWS = S::ROWS, EACH = S::EACH, THREADS = S::THREADS, PARTS = ROWS / 32;
  constexpr int WIDTH = THREADS / 32 * EACH, PITCH = ROWS + 1;
  T* triangle = dynamic_shared<T>();  // It holds a(i, k) at k * PITCH + i.
  T* tile = triangle + ROWS * PITCH;
  const int tiles = (sides + WIDTH - 1) / WIDTH, lane = threadIdx.x % 32;
  const i64 matrix = blockIdx.x / tiles, first = blockIdx.x % tiles * WIDTH;
  const T* corner = &a(matrix, 0, 0);
  // All the loads start before the first is stored, so their latency is paid once.
  constexpr int SIDE_LOADS = ROWS * WIDTH / THREADS, LOADS = ROWS / (THREADS / 32) * PARTS;
  T of_sides[SIDE_LOADS], of_triangle[LOADS];
  auto each_load = [&](auto side, auto element) {
#pragma unroll
    for (int n = 0; n < SIDE_LOADS; ++n) {
      const u32 at = n * THREADS + threadIdx.x;
      side(of_sides[n], at / WIDTH, at % WIDTH);
    }
#pragma unroll
    for (int n = 0; n < LOADS; ++n) {
      const int line = n / PARTS * (THREADS / 32), part = n % PARTS;
      if (S::BY_ROWS ? part > line / 32 : part < line / 32) continue;
      const int across = line + threadIdx.x / 32, along = 32 * part + lane;
      element(of_triangle[n], S::BY_ROWS ? across : along, S::BY_ROWS ? along : across);
    }
  };
  each_load(
      [&](T& to, int i, int j) { to = i < rows && first + j < sides ? b(matrix, i, first + j) : 0; },
      [&](T& to, int i, int k) {
        to = k <= i && i < rows ? corner[i * a.row_stride + k * a.column_stride] : 0;
      });
  each_load([&](T value, int i, int j) { tile[j * PITCH + i] = value; },
            [&](T value, int i, int k) { triangle[k * PITCH + i] = value; });
  __syncthreads();
  T* own = tile + threadIdx.x / 32 * EACH * PITCH + lane;
  T rest[PARTS][EACH];
#pragma unroll
  for (int at = 0; at < PARTS * EACH; ++at)
    rest[at / EACH][at % EACH] = own[at % EACH * PITCH + at / EACH * 32];
#pragma unroll
  for (int part = 0; part < PARTS; ++part) {
    const T inverse = S::UNIT ? T(1) : T(1) / triangle[(32 * part + lane) * (PITCH + 1)];
    const int steps = min(32, rows - 32 * part);
#pragma unroll 4
    for (int k = 0; k < steps; ++k) {
      const T* column = triangle + (32 * part + k) * PITCH + lane;
#pragma unroll
      for (int j = 0; j < EACH; ++j) {
        const T known = -from_lane(S::UNIT ? rest[part][j] : rest[part][j] * inverse, k);
#pragma unroll
        for (int later = part; later < PARTS; ++later)
          if (later > part || lane > k)
            rest[later][j] = plus_product(rest[later][j], column[32 * later], known);
      }
    }
#pragma unroll
    for (int j = 0; j < EACH; ++j)
      own[j * PITCH + 32 * part] = S::UNIT ? rest[part][j] : rest[part][j] * inverse;
  }
  __syncthreads();
  for (int at = threadIdx.x; at < rows * WIDTH; at += THREADS) {
    const int i = at / WIDTH, j = at % WIDTH;
    if (first + j >= sides) continue;
    const T value = x(matrix, i, first + j) = tile[j * PITCH + i];
    if (!negated.data) continue;
    negated(matrix, i, first + j) = -value;
    if constexpr (is_complex<T>) negated(matrix, i, sides + first + j) = T(value.im, -value.re);
  }
}

}  // namespace linalg
