// Eigenvalues and singular values of small square matrices, by Jacobi's rotations.
//
// A sweep pairs each column with every other, in rounds of disjoint pairs, like a tournament. An
// odd size is padded with zeros, which never rotate. Sweeps end when one of them rotates nothing.
#pragma once

#include "linalg/householder.cuh"

namespace linalg {

constexpr int MOST_SWEEPS = 60;  // About ten are needed.

struct Pair { int p, q; };

template <int EVEN> inline Pair paired(int round, int k) {
  constexpr int LAST = EVEN - 1;
  const int p = round + k, q = round - k;
  return {p >= LAST ? p - LAST : p, k == 0 ? LAST : q < 0 ? q + LAST : q};
}

// Holding 1 - cos in place of the cosine keeps small rotations from stretching the vectors.
template <class T> struct Rotation {
  T sine, versine, shift;  // The two diagonal elements move apart by twice `shift`.

  // The one that diagonalises [a c; c* b], or none if c is negligible. No element is far above 1.
  static Rotation of(Real<T> a, Real<T> b, T c, Real<T> tolerance) {
    using R = Real<T>;
    constexpr R LEAST = sizeof(R) == 4 ? 1e-18 : 1e-150;  // Its square is a normal number.
    const R off = magnitude(c), half = (b - a) / 2;
    if (!(off > LEAST && off * off > tolerance * tolerance * size(a * b))) return {0, 0, 0};
    const R tangent = (half < 0 ? -off : off) / (size(half) + root(half * half + off * off));
    const R cosine = 1 / root(1 + tangent * tangent), sine = tangent * cosine;
    return {c / off * sine, sine * sine / (1 + cosine), tangent * off};
  }

  bool turns() const { return size(sine) != 0; }
  Rotation of_rows() const { return {conjugate(sine), versine, shift}; }

  void apply(T& x, T& y) const {
    const T old_x = x, old_y = y;
    x = old_x - plus_product(old_x * real(versine), conjugate(sine), old_y);
    y = old_y - plus_product(old_y * real(versine), -sine, old_x);
  }
};

// Pad a matrix and scale it to near 1. One that is not finite is cleared, and its unit is NaN.
template <class S, class M> inline auto normalize(M a) {
  using Us = Team<S>;
  using T = typename S::T;
  using R = Real<T>;
  R most = 0;
  Us::template each<S::ROWS, S::ROWS>([&](int i, int j) { most = op::max(most, size(a(i, j))); });
  const R unit = unit_of(Us::greatest(most)), shrink = 1 / unit;
  Us::template each<M::ROWS, M::COLUMNS>([&](int i, int j) {
    a(i, j) = i < S::ROWS && j < S::ROWS && shrink != 0 ? a(i, j) * shrink : T(0);
  });
  return shrink != 0 ? unit : not_a_number<R>();
}

// The place of value j among N in rising order.
template <int N, class Value> inline int rank_of(int j, Value value) {
  int rank = 0;
  for (int i = 0; i < N; ++i) rank += value(i) < value(j) || (value(i) == value(j) && i < j);
  return rank;
}

template <class S, bool VECTORS, class T>
inline void eigh(Stack<T> given, Stack<Real<T>> values, Stack<T> vectors, int count) {
  using Us = Team<S>;
  constexpr int N = S::ROWS, EVEN = N + N % 2, PAIRS = EVEN / 2;
  using M = Matrix<T, EVEN, EVEN>;
  using Row = Matrix<T, 1, 3 * PAIRS>;
  const M a{Us::memory()};
  const Row spare{a.end()};
  const M v{spare.end()};
  Rotation<T>* rotations = reinterpret_cast<Rotation<T>*>(spare.data);
  Us::template load<N, N>(a, given, count);
  __syncthreads();
  Us::template each<N, N>([&](int i, int j) {
    if (j >= i) a(i, j) = j == i ? T(real(a(i, i))) : conjugate(a(j, i));
  });
  const auto unit = normalize<S>(a);
  if constexpr (VECTORS) Us::template each<N, EVEN>([&](int i, int j) { v(i, j) = T(i == j); });
  for (int sweep = 0; sweep < MOST_SWEEPS; ++sweep) {
    bool turned = false;
    for (int round = 0; round < EVEN - 1; ++round) {
      Us::template each<PAIRS, 1>([&](int k, int) {
        const auto [p, q] = paired<EVEN>(round, k);
        rotations[k] = Rotation<T>::of(real(a(p, p)), real(a(q, q)), a(p, q), EPSILON<Real<T>> / 2);
        turned |= rotations[k].turns();
      });
      // A lane turns a 2 x 2 block from both sides and mirrors it, or turns a row of the vectors.
      Us::template each<PAIRS / 2 + 1 + VECTORS * N, PAIRS>([&](int i, int k) {
        const auto [p, q] = paired<EVEN>(round, k);
        const Rotation<T> right = rotations[k];
        if (i > PAIRS / 2) return right.apply(v(i - PAIRS / 2 - 1, p), v(i - PAIRS / 2 - 1, q));
        if (i == 0) {
          a(p, p) = a(p, p) - right.shift, a(q, q) = a(q, q) + right.shift;
          if (right.turns()) a(p, q) = a(q, p) = 0;
          return;
        }
        if (2 * i == PAIRS && k >= i) return;
        const int other = k + i < PAIRS ? k + i : k + i - PAIRS;
        const auto [r, s] = paired<EVEN>(round, other);
        const Rotation<T> left = rotations[other].of_rows();
        T rp = a(r, p), rq = a(r, q), sp = a(s, p), sq = a(s, q);
        right.apply(rp, rq), right.apply(sp, sq), left.apply(rp, sp), left.apply(rq, sq);
        a(r, p) = rp, a(r, q) = rq, a(s, p) = sp, a(s, q) = sq;
        a(p, r) = conjugate(rp), a(q, r) = conjugate(rq);
        a(p, s) = conjugate(sp), a(q, s) = conjugate(sq);
      });
    }
    if (!Us::any(turned)) break;
  }
  auto rank = [&](int j) { return rank_of<N>(j, [&](int i) { return real(spare(0, i)); }); };
  Us::template each<N, 1>([&](int j, int) { spare(0, j) = a(j, j); });
  const i64 matrix = i64(blockIdx.x) * S::TEAMS + threadIdx.x / S::LANES;
  Us::template each<N, 1>([&](int j, int) {
    const int place = rank(j);
    if (matrix < count) values(matrix, 0, place) = real(spare(0, j)) * unit;
    for (int i = 0; i < VECTORS * N; ++i) a(i, place) = v(i, j) * (unit / unit);
  });
  __syncthreads();
  if constexpr (VECTORS) Us::template store<N, N>(vectors, a, count);
}

// Rotations make the columns orthogonal. Their QR factorisation then gives the left vectors, even
// where a column is zero.
template <class S, bool VECTORS, class T>
inline void svd(Stack<T> given, Stack<T> left, Stack<Real<T>> values, Stack<T> right, int count) {
  using Us = Team<S>;
  using R = Real<T>;
  constexpr int N = S::ROWS, EVEN = N + N % 2, PAIRS = EVEN / 2;
  using M = Matrix<T, N, EVEN>;
  using Square = Matrix<T, N, N>;
  const M a{Us::memory()};
  const Matrix<T, 1, N> spare{a.end()};
  const M v{spare.end()};
  const Square sorted{v.end()};
  const int member = Us::lane() % Us::GROUP, group = Us::lane() / Us::GROUP;
  Us::template load<N, N>(a, given, count);
  __syncthreads();
  const R unit = normalize<S>(a), tolerance = EPSILON<R> * root(R(N)) / 2;
  if constexpr (VECTORS) Us::template each<N, EVEN>([&](int i, int j) { v(i, j) = T(i == j); });
  for (int sweep = 0; sweep < MOST_SWEEPS; ++sweep) {
    bool turned = false;
    for (int round = 0; round < EVEN - 1; ++round) {
      for (int first = 0; first < PAIRS; first += Us::GROUPS) {
        const int k = first + group, end = k < PAIRS ? N : 0;
        const auto [p, q] = paired<EVEN>(round, k);
        R pp = 0, qq = 0;
        T pq = 0;
        for (int i = member; i < end; i += Us::GROUP) {
          pp += squared(a(i, p)), qq += squared(a(i, q));
          pq = plus_product(pq, conjugate(a(i, p)), a(i, q));
        }
        pp = sum_lanes<Us::GROUP>(pp), qq = sum_lanes<Us::GROUP>(qq);
        const auto rotation = Rotation<T>::of(pp, qq, sum_lanes<Us::GROUP>(pq), tolerance);
        if (!rotation.turns()) continue;
        turned = true;
        for (int i = member; i < N; i += Us::GROUP) {
          rotation.apply(a(i, p), a(i, q));
          if constexpr (VECTORS) rotation.apply(v(i, p), v(i, q));
        }
      }
      Us::sync();
    }
    if (!Us::any(turned)) break;
  }
  Us::template each<N, 1>([&](int j, int) {
    R most = 0, total = 0;
    for (int i = 0; i < N; ++i) most = op::max(most, size(a(i, j)));
    const R own_unit = unit_of(most), shrink = 1 / own_unit;
    for (int i = 0; i < N; ++i) total += squared(a(i, j) * shrink);
    spare(0, j) = root(total) * own_unit;
  });
  const i64 matrix = i64(blockIdx.x) * S::TEAMS + threadIdx.x / S::LANES;
  auto rank = [&](int j) { return rank_of<N>(j, [&](int i) { return -real(spare(0, i)); }); };
  Us::template each<N, 1>([&](int j, int) {
    const int place = rank(j);
    if (matrix < count) values(matrix, 0, place) = real(spare(0, j)) * unit;
    for (int i = 0; i < VECTORS * N; ++i) sorted(i, place) = a(i, j);
  });
  if constexpr (VECTORS) {
    Us::template each<N, 1>([&](int j, int) {
      const int place = rank(j);
      for (int i = 0; i < N; ++i) a(place, i) = conjugate(v(i, j)) * (unit / unit);
    });
    const Square u{v.data};
    triangularize<S>(sorted, spare.data);
    expand<S>(sorted, spare.data, u);
    // The left vectors keep the signs of their reflections, which are most often LAPACK's.
    Us::template each<N, N>([&](int i, int j) {
      u(i, j) = u(i, j) * (unit / unit);
      if (real(sorted(i, i)) < 0) a(i, j) = -a(i, j);
    });
    __syncthreads();
    Us::template store<N, N>(left, u, count);
    Us::template store<N, N>(right, a, count);
  }
}

}  // namespace linalg
