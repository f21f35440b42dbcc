// The LU factorisation of a column-major matrix, a panel of WIDTH columns at a time.
//
// One block factors the panel in its registers. Then each block of a second kernel takes a few
// whole columns, swaps their rows, and eliminates them if they lie to the right of the panel.
#pragma once

#include "linalg/number.cuh"

namespace linalg {

struct Panel {
  int rows, columns, start;  // The matrix's sizes, and the panel's first row and column.
  int rank() const { return min(rows, columns); }
};

struct Candidate {
  u32 high, low, place;  // The bits of a magnitude, and the complement of its row.
};

// The greatest magnitude in the warp, and among equals the first.
template <class R> inline Candidate best_in_warp(Candidate own) {
  Candidate best{hardware::greatest_in_warp(own.high), 0, 0};
  if constexpr (sizeof(R) == 8) best.low = hardware::greatest_in_warp(own.high == best.high ? own.low : 0);
  best.place = hardware::greatest_in_warp(own.high == best.high && own.low == best.low ? own.place : 0);
  return best;
}

// Rows stay with their threads, and only their numbers are swapped. Each step rotates the columns
// by one, so the pivot's column is always the first register and the loop needs no unrolling.
// `moves` gets the row that ends at each of the first WIDTH places, and then where those rows end.
template <class S, class T> inline void factor_panel(T* a, int* pivots, int* moves, Panel panel) {
  using R = Real<T>;
  constexpr int WIDTH = S::WIDTH, HELD = S::HELD, THREADS = S::THREADS;
  alignas(16) __shared__ T pivot_row[WIDTH];
  __shared__ Candidate candidates[THREADS / 32];
  const int rows = panel.rows - panel.start, columns = min(WIDTH, panel.columns - panel.start);
  const int steps = min(rows, columns), thread = threadIdx.x;
  a += (i64(blockIdx.x) * panel.columns + panel.start) * panel.rows + panel.start;
  pivots += i64(blockIdx.x) * panel.rank() + panel.start;
  moves += i64(blockIdx.x) * 2 * WIDTH;
  T held[HELD][WIDTH];
  int places[HELD];
#pragma unroll
  for (int r = 0; r < HELD; ++r) {
    const int row = r * THREADS + thread;
    places[r] = row < rows ? row : -1;
#pragma unroll
    for (int j = 0; j < WIDTH; ++j)
      held[r][j] = row < rows && j < columns ? a[j * panel.rows + row] : T(0);
  }
#pragma unroll 1
  for (int k = 0; k < steps; ++k) {
    u64 most = 0;
    u32 first = 0;
#pragma unroll
    for (int r = 0; r < HELD; ++r) {
      const auto bits = bits_of(size(held[r][0]));
      const bool wins = bits > decltype(bits)(most) || (bits == most && ~u32(places[r]) > first);
      if (places[r] >= k && wins) most = bits, first = ~u32(places[r]);
    }
    const Candidate own{u32(most >> (8 * sizeof(R) - 32)), sizeof(R) == 8 ? u32(most) : 0, first};
    const Candidate best = best_in_warp<R>(own);
    if (thread % 32 == 0) candidates[thread / 32] = best;
    __syncthreads();
    const int chosen = ~best_in_warp<R>(candidates[thread % (THREADS / 32)]).place;
    if (int(~first) == chosen) {
      pivots[k] = panel.start + chosen;
#pragma unroll
      for (int r = 0; r < HELD; ++r)
        if (places[r] == chosen)
#pragma unroll
          for (int j = 0; j < WIDTH; ++j) pivot_row[j] = held[r][j];
    }
    __syncthreads();
    T upper[WIDTH];
#pragma unroll
    for (int j = 0; j < WIDTH; ++j) upper[j] = j < WIDTH - k ? pivot_row[j] : T(0);
    // The reciprocal of a subnormal pivot would overflow.
    const R lift = size(upper[0]) < R(1e-30) ? R(0x1p60) : R(1);
    const T inverse = size(upper[0]) == 0 ? T(1) : T(1) / (upper[0] * lift);
#pragma unroll
    for (int r = 0; r < HELD; ++r) {
      if (r * THREADS >= rows) break;
      places[r] = places[r] == chosen ? k : places[r] == k ? chosen : places[r];
      const T factor = places[r] > k ? held[r][0] * lift * inverse : T(0);
      const T last = places[r] > k ? factor : held[r][0];
#pragma unroll
      for (int j = 1; j < WIDTH; ++j) held[r][j - 1] = plus_product(held[r][j], -factor, upper[j]);
      held[r][WIDTH - 1] = last;
    }
  }
#pragma unroll
  for (int r = 0; r < HELD; ++r) {
    if (places[r] < 0) continue;
    if (places[r] < WIDTH) moves[places[r]] = r * THREADS + thread;
    if (r == 0 && thread < WIDTH) moves[WIDTH + thread] = places[r];
#pragma unroll
    for (int j = 0; j < WIDTH; ++j)
      if (const int column = (j + steps) % WIDTH; column < columns)
        a[column * panel.rows + places[r]] = held[r][j];
  }
}

template <class S, class T> inline void update_columns(T* a, const int* moves, Panel panel) {
  constexpr int WIDTH = S::WIDTH, THREADS = S::THREADS, OWNED = S::OWNED;
  alignas(16) __shared__ T upper[OWNED][WIDTH];
  const int rows = panel.rows - panel.start, steps = min(WIDTH, panel.rank() - panel.start);
  const int blocks = (panel.columns + OWNED - 1) / OWNED, matrix = blockIdx.x / blocks;
  const int first = blockIdx.x % blocks * OWNED, owned = min(OWNED, panel.columns - first);
  if (first >= panel.start && first < panel.start + WIDTH) return;
  a += i64(matrix) * panel.columns * panel.rows + panel.start;
  moves += i64(matrix) * 2 * WIDTH;
  const T* lower = a + i64(panel.start) * panel.rows;
  a += i64(first) * panel.rows;
  const int k = threadIdx.x % 32, warp = threadIdx.x / 32;
  const bool takes_part = k < steps && warp < owned, is_right = first > panel.start;
  T* column = a + warp * panel.rows;
  T factors[WIDTH];
#pragma unroll
  for (int j = 0; j < WIDTH; ++j)
    factors[j] = is_right && takes_part && j < k ? lower[j * panel.rows + k] : T(0);
  const int target = takes_part ? moves[WIDTH + k] : 0;
  const T displaced = takes_part ? column[k] : T(0);
  T value = takes_part ? column[moves[k]] : T(0);
  __syncwarp();
  if (target >= steps) column[target] = displaced;
#pragma unroll
  for (int j = 0; is_right && warp < OWNED && j < WIDTH - 1; ++j)
    if (const T known = from_lane(value, j); j < k) value = plus_product(value, -factors[j], known);
  if (takes_part) column[k] = value;
  if (!is_right) return;
  if (k < WIDTH && warp < OWNED) upper[warp][k] = value;
  for (int top = WIDTH; top < rows; top += THREADS) {
    __syncthreads();  // In the loop, it keeps the compiler from holding `upper` in registers.
    const int i = top + threadIdx.x;
    if (i >= rows) continue;
    T sums[OWNED];
#pragma unroll
    for (int j = 0; j < WIDTH; ++j) factors[j] = -lower[j * panel.rows + i];
#pragma unroll
    for (int c = 0; c < OWNED; ++c) sums[c] = c < owned ? a[c * panel.rows + i] : T(0);
#pragma unroll
    for (int c = 0; c < OWNED; ++c) {
#pragma unroll
      for (int j = 0; j < WIDTH; ++j) sums[c] = plus_product(sums[c], factors[j], upper[c][j]);
      if (c < owned) a[c * panel.rows + i] = sums[c];
    }
  }
}

}  // namespace linalg
