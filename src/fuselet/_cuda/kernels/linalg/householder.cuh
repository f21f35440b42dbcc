// The QR factorisation of small matrices, with LAPACK's reflectors and signs.
#pragma once

#include "linalg/team.cuh"

namespace linalg {

// Subtract `tau v v* x` from column j of `x`. `v` is `scale` times column k of `h`, below a 1.
// A group of lanes shares the work, and each lane keeps to its own rows.
template <class S, class H, class X, class T>
inline void reflect(H h, int k, T scale, T tau, X x, int j) {
  const int first = k + (threadIdx.x - k) % S::GROUP, end = j < X::COLUMNS ? H::ROWS : 0;
  auto v = [&](int i) { return i == k ? T(1) : h(i, k) * scale; };
  T along = 0;
  for (int i = first; i < end; i += S::GROUP) along = plus_product(along, conjugate(v(i)), x(i, j));
  along = -(tau * sum_lanes<S::GROUP>(along));
  for (int i = first; i < end; i += S::GROUP) x(i, j) = plus_product(x(i, j), v(i), along);
}

// Leaves R in the upper triangle, and the reflectors below it.
template <class S, class M, class T> inline void triangularize(M a, T* taus) {
  using Us = Team<S>;
  using R = Real<T>;
  for (int k = 0; k < S::RANK; ++k) {
    const int first = k + 1 + Us::lane() % Us::GROUP;
    R unit = size(a(k, k)), tail = 0;
    for (int i = first; i < M::ROWS; i += Us::GROUP) unit = op::max(unit, size(a(i, k)));
    unit = unit_of(reduce_lanes<Max, Us::GROUP>(unit));
    const R shrink = 1 / unit;
    for (int i = first; i < M::ROWS; i += Us::GROUP) tail += squared(a(i, k) * shrink);
    tail = sum_lanes<Us::GROUP>(tail);
    T diagonal = a(k, k), tau = 0, scale = 0;
    if (const T head = diagonal * shrink; tail != 0 || squared(imaginary(head)) != 0) {
      const R length = root(squared(head) + tail);
      const R end = i64(bits_of(f64(real(head)))) < 0 ? length : -length;
      diagonal = end * unit, tau = (T(end) - head) / end, scale = T(shrink) / (head - T(end));
    }
    for (int j = k + 1; j < M::COLUMNS; j += Us::GROUPS)
      reflect<S>(a, k, scale, conjugate(tau), a, j + Us::lane() / Us::GROUP);
    Us::sync();
    for (int i = k + Us::lane(); i < M::ROWS; i += Us::LANES)
      a(i, k) = i == k ? diagonal : a(i, k) * scale;
    if (Us::lane() == 0) taus[k] = tau;
  }
  Us::sync();
}

// The first columns of the product of the reflectors.
template <class S, class H, class Q, class T> inline void expand(H h, const T* taus, Q q) {
  using Us = Team<S>;
  Us::template each<Q::ROWS, Q::COLUMNS>([&](int i, int j) { q(i, j) = T(i == j); });
  for (int j = 0; j < Q::COLUMNS; j += Us::GROUPS)
    for (int k = min(S::RANK, j + Us::GROUPS) - 1; k >= 0; --k)
      reflect<S>(h, k, T(1), taus[k], q, j + Us::lane() / Us::GROUP);
  Us::sync();
}

// Q of so many columns, and R. With no BASIS, the reflectors under R, and their scales.
template <class S, int BASIS, class T>
inline void qr(Stack<T> given, Stack<T> first, Stack<T> second, int count) {
  using Us = Team<S>;
  using M = Matrix<T, S::ROWS, S::COLUMNS>;
  const M a{Us::memory()};
  const Matrix<T, 1, S::RANK> taus{a.end()};
  Us::template load<S::ROWS, S::COLUMNS>(a, given, count);
  __syncthreads();
  triangularize<S>(a, taus.data);
  if constexpr (BASIS) {
    const Matrix<T, S::ROWS, BASIS> q{taus.end()};
    expand<S>(a, taus.data, q);
    __syncthreads();
    Us::template store<S::ROWS, BASIS>(first, q, count);
    Us::template store<BASIS, S::COLUMNS>(second, a, count, [](M own, int i, int j) {
      return j < i ? T(0) : own(i, j);
    });
  } else {
    __syncthreads();
    Us::template store<S::ROWS, S::COLUMNS>(first, a, count);
    Us::template store<1, S::RANK>(second, taus, count);
  }
}

}  // namespace linalg
