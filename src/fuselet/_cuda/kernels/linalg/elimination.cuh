// Cholesky, LU and linear systems of small matrices.
//
// A step never writes the row and the column that it reads, so dividing those by their diagonal
// element waits until the results are stored. That saves a barrier in each step.
#pragma once

#include "linalg/team.cuh"

namespace linalg {

template <class S, class T> inline void cholesky(Stack<T> given, Stack<T> result, int count) {
  using Us = Team<S>;
  using R = Real<T>;
  constexpr int N = S::ROWS;
  using M = Matrix<T, N, N>;
  const M a{Us::memory()};
  Us::template load<N, N>(a, given, count);
  __syncthreads();
  bool is_definite = true;
  for (int k = 0; k < N; ++k) {
    const R diagonal = real(a(k, k));
    is_definite &= diagonal > 0;
    for (int i = k + 1 + Us::lane() / Us::ACROSS; i < N; i += Us::DOWN) {
      const T factor = -a(i, k) / diagonal;
      for (int j = k + 1 + Us::lane() % Us::ACROSS; j <= i; j += Us::ACROSS)
        a(i, j) = plus_product(a(i, j), factor, conjugate(a(j, k)));
    }
    Us::sync();
  }
  Us::template each<N, 1>([&](int k, int) {
    a(k, k) = is_definite ? root(real(a(k, k))) : not_a_number<R>();
  });
  __syncthreads();
  Us::template store<N, N>(result, a, count, [](M own, int i, int j) {
    return j > i ? T(0) : j == i ? own(i, i) : own(i, j) / real(own(j, j));
  });
}

template <class T> inline T nonzero(T pivot) { return size(pivot) == 0 ? T(1) : pivot; }

// Gaussian elimination with partial pivoting. Each warp finds the pivot for itself.
template <class S, int STEPS, class M, class Record> inline void eliminate(M a, Record record) {
  using Us = Team<S>;
  using T = typename S::T;
  for (int k = 0; k < STEPS; ++k) {
    Real<T> best = -1;
    int row = k;
    for (int i = k + Us::lane() % Us::IN_WARP; i < M::ROWS; i += Us::IN_WARP)
      if (size(a(i, k)) > best) best = size(a(i, k)), row = i;
    const bool has_best = best == reduce_lanes<Max, Us::IN_WARP>(best);
    row = reduce_lanes<Min, Us::IN_WARP>(has_best ? row : M::ROWS);
    record(k, row);
    Us::sync();
    Us::template each<1, M::COLUMNS>([&](int, int j) {
      const T moved = a(row, j);
      a(row, j) = a(k, j);
      a(k, j) = moved;
    });
    const T pivot = nonzero(a(k, k));
    for (int i = k + 1 + Us::lane() / Us::ACROSS; i < M::ROWS; i += Us::DOWN) {
      const T factor = -a(i, k) / pivot;
      for (int j = k + 1 + Us::lane() % Us::ACROSS; j < M::COLUMNS; j += Us::ACROSS)
        a(i, j) = plus_product(a(i, j), factor, a(k, j));
    }
    Us::sync();
  }
}

template <class S, class T>
inline void lu(Stack<T> given, Stack<T> both, Stack<int> pivots, int count) {
  using Us = Team<S>;
  using M = Matrix<T, S::ROWS, S::COLUMNS>;
  const M a{Us::memory()};
  const i64 matrix = i64(blockIdx.x) * S::TEAMS + threadIdx.x / S::LANES;
  Us::template load<S::ROWS, S::COLUMNS>(a, given, count);
  __syncthreads();
  eliminate<S, S::RANK>(a, [&](int k, int row) {
    if (Us::lane() == 0 && matrix < count) pivots(matrix, 0, k) = row;
  });
  __syncthreads();
  Us::template store<S::ROWS, S::COLUMNS>(both, a, count, [](M own, int i, int j) {
    return j >= i ? own(i, j) : own(i, j) / nonzero(own(j, j));
  });
}

// The right-hand sides stand beside the matrix. Unless it is TRIANGULAR, it is eliminated first.
template <class S, bool TRIANGULAR, bool UNIT, class T>
inline void solve(Stack<T> left, Stack<T> right, Stack<T> result, int count) {
  using Us = Team<S>;
  constexpr int N = S::ROWS, SIDES = S::COLUMNS - N;
  using M = Matrix<T, N, S::COLUMNS>;
  const M a{Us::memory()};
  Us::template load<N, N>(a, left, count);
  Us::template load<N, SIDES>(a, right, count, N);
  __syncthreads();
  if constexpr (!TRIANGULAR) eliminate<S, N - 1>(a, [](int, int) {});
  auto known = [](M own, int k, int j) { return UNIT ? own(k, N + j) : own(k, N + j) / own(k, k); };
  constexpr int ACROSS = S::BESIDE, DOWN = S::LANES / ACROSS;
  for (int k = N - 1; k > 0; --k) {
    for (int j = Us::lane() % ACROSS; j < SIDES; j += ACROSS) {
      const T x = -known(a, k, j);
      for (int i = Us::lane() / ACROSS; i < k; i += DOWN)
        a(i, N + j) = plus_product(a(i, N + j), a(i, k), x);
    }
    Us::sync();
  }
  __syncthreads();
  Us::template store<N, SIDES>(result, a, count, known);
}

// Each thread follows one position back through the swaps, to the row that ends there.
template <bool INVERTED>
inline void permutation(const int* pivots, int* order, i64 total, int swaps, int rows) {
  const i64 at = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (at >= total) return;
  pivots += at / rows * swaps;
  int row = at % rows;
#pragma unroll 16
  for (int step = 0; step < swaps; ++step) {
    const int k = INVERTED ? step : swaps - 1 - step, other = pivots[k];
    row = row == k ? other : row == other ? k : row;
  }
  order[at] = row;
}

}  // namespace linalg
