// A thread's share of a tile of pairs, and the work that every kernel does on it.
//
// The tensor cores give a thread every eighth row, and the columns 2t and 2t + 1 of every eight,
// where t is its place among four lanes. Tables are stored in that order, so a mask costs one load
// for each row, and a window becomes such a word of bits too.
#pragma once

#include "attention/repair.cuh"

namespace attention {

// Rows are keys if BY_KEY, and else queries. Methods take `at(r, c)`, the value in the thread's row
// r and column c. With tables, a tile starts at a multiple of its width.
template <class Options, int ROWS, int COLUMNS, bool BY_KEY> struct Pairs {
  static constexpr int HEIGHT = ROWS, WIDTH = COLUMNS / 4;
  using Bias = typename Options::Bias;
  using Bits = Choose<(WIDTH > 32), u64, u32>;
  static constexpr Bits ALL = ~Bits(0) >> (8 * sizeof(Bits) - WIDTH);
  static_assert(!Options::has_tables || 128 % COLUMNS == 0);

  const Policy<Options> policy;
  const int first_row, first_column;  // The thread's own first row, and the tile's first column.
  Bits seen[ROWS];
  u32 kept[ROWS];
  Vector<Bias, 4> biases[ROWS][COLUMNS / 16];

  // It starts the loads, so it is best made before the products are waited for.
  Pairs(const Policy<Options>& policy, int row, int column)
      : policy(policy), first_row(row), first_column(column) {
    const Tables& tables = policy.call.tables[BY_KEY];
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      seen[r] = ALL;
      if constexpr (Options::has_mask) seen[r] &= bits(tables.mask, r);
      if constexpr (Options::has_row_mask) seen[r] &= bits(tables.row_mask, r);
      if constexpr (Options::has_keep) kept[r] = bits(tables.keep, r);
      if constexpr (Options::has_bias) {
#pragma unroll
        for (int c = 0; c < WIDTH; c += 4)
          biases[r][c / 4] = load<4>(numbers<Bias>(tables.bias, r, c));
      }
    }
  }

  template <class Visit> static void each(Visit visit) {
#pragma unroll
    for (int c = 0; c < WIDTH; ++c) {
#pragma unroll
      for (int r = 0; r < ROWS; ++r) visit(r, c);
    }
  }

  int row(int r) const { return first_row + 8 * r; }
  int column(int c) const { return first_column + part() * 2 + (c / 2 * 8 + c % 2); }
  int query(int r, int c) const { return BY_KEY ? column(c) : row(r); }
  int key(int r, int c) const { return BY_KEY ? row(r) : column(c); }
  float bias(int r, int c) const { return Options::has_bias ? biases[r][c / 4].get(c % 4) : 0.0f; }
  float slope(float product, int r, int c) const { return policy.slope(product, bias(r, c)); }

  // Turns products into scores. A tile `at_edge` is one for which `Policy::needs_mask` holds.
  template <class At> void make_scores(At& at, bool at_edge) {
    if constexpr (Options::changes_scores)
      each([&](int r, int c) {
        at(r, c) = policy.score(at(r, c), bias(r, c), query(r, c), key(r, c));
      });
    if (!at_edge && !((Options::has_mask || Options::has_row_mask) && lacks_any(seen))) return;
#pragma unroll
    for (int r = 0; r < ROWS; ++r) seen[r] &= in_reach(r);
    replace(at, seen, [&](int r, int c) { return policy.hidden(at(r, c), bias(r, c)); });
    if constexpr (Options::has_fill) {
      Bits real[ROWS];
#pragma unroll
      for (int r = 0; r < ROWS; ++r)
        real[r] = BY_KEY ? (row(r) < policy.call.keys ? ALL : 0) : before(policy.call.keys);
      if (lacks_any(real)) replace(at, real, [](int, int) { return -infinity(); });
    }
  }

  template <class At> void drop(At& at) const {
    if constexpr (Options::has_keep) replace(at, kept, [](int, int) { return 0.0f; });
    if constexpr (Options::has_seeds)
      each([&](int r, int c) {
        if (!policy.draws_keep(query(r, c), key(r, c))) at(r, c) = 0.0f;
      });
  }

  // Turns scores into probabilities, given the base-2 log-sum-exp of each one's query.
  template <class At, class Lse> void make_probabilities(At& at, Lse lse2, bool has_peaks) const {
    if (Options::has_peak && has_peaks) {
      float own = 0;  // With queries as columns, the warp loads the peaks of 32 at a time.
      each([&](int r, int c) {
        if (BY_KEY && c % 8 + r == 0) own = policy.peak(first_column + 4 * c + threadIdx.x % 32);
        const int lane = (column(c) - first_column) % 32;
        const float peak = BY_KEY ? shuffle(own, lane) : policy.peak(row(r));
        at(r, c) = policy.from_peak(at(r, c), peak, lse2(r, c));
      });
    }
    if constexpr (Options::has_peak) __syncwarp();  // Or registers would hold every `lse2` at once.
    each([&](int r, int c) { at(r, c) = policy.probability(at(r, c), lse2(r, c)); });
  }

  // Takes the gradients of scores back to the scaled products, and adds them to that of the bias.
  template <class At, class Slope> void pull_back(At& at, Slope slope, bool adds_to_bias) const {
    auto apply_slopes = [&] { each([&](int r, int c) { at(r, c) *= slope(r, c); }); };
    auto stop_at_fill = [&] {
      if (lacks_any(seen)) replace(at, seen, [](int, int) { return 0.0f; });
    };
    if constexpr (Options::maps_bias) apply_slopes();
    if constexpr (Options::has_fill && !Options::fill_keeps_bias) stop_at_fill();
    if constexpr (Options::has_bias_gradient && BY_KEY)
      each([&](int r, int c) {
        if (c % 4 || !adds_to_bias) return;
        const float terms[4] = {at(r, c), at(r, c + 1), at(r, c + 2), at(r, c + 3)};
        atomic_combine<Sum>(numbers<float>(policy.call.bias_gradient, r, c), terms);
      });
    if constexpr (Options::has_map && !Options::maps_bias) apply_slopes();
    if constexpr (Options::fill_keeps_bias && !Options::fill_keeps_product) stop_at_fill();
  }

 private:
  static int part() { return threadIdx.x % 4; }

  u32 bits(const Table& table, int r) const {
    const u32 word = policy.word(table, row(r / 2 * 2), first_column, part())[r % 2 * 32];
    return word >> u32(first_column) % 128 / 4;
  }

  template <class T> T* numbers(const Table& table, int r, int c) const {
    T* first = policy.template numbers<T>(table, row(r / 2 * 2), first_column, part());
    return first + (r % 2 * 1024 + 32 * c);
  }

  static bool lacks_any(const Bits (&words)[ROWS]) {
    Bits common = ALL;
#pragma unroll
    for (Bits word : words) common &= word;
    return ballot(common != ALL);
  }

  // Replaces the values whose bits are not set.
  template <class At, class Word, class By>
  static void replace(At& at, const Word (&words)[ROWS], By by) {
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
#pragma unroll
      for (int c = 0; c < WIDTH; ++c)
        if (!(words[r] >> c & 1)) at(r, c) = by(r, c);
    }
  }

  // The thread's columns that come before `end`.
  Bits before(int end) const {
    const int ahead = max(0, min(end - first_column, COLUMNS));
    const int count = ahead / 8 * 2 + max(0, min(ahead % 8 - part() * 2, 2));
    return count == WIDTH ? ALL : (Bits(1) << count) - 1;
  }

  // The pairs of a row that windows, lengths and packing leave.
  Bits in_reach(int r) const {
    if constexpr (BY_KEY && Options::has_spans) {
      Bits found = 0;
#pragma unroll
      for (int c = 0; c < WIDTH; ++c)
        found |= Bits(policy.keys_of(column(c)).contains(row(r))) << c;
      return found;
    }
    constexpr bool STARTS = BY_KEY ? Options::has_right : Options::has_left || Options::has_spans;
    const Span span = BY_KEY ? policy.queries_of({row(r), row(r) + 1}) : policy.keys_of(row(r));
    return before(span.end) & ~(STARTS ? before(span.first) : 0);
  }
};

}  // namespace attention
