// A thread's share of one row of a tile of pairs, and the work that every kernel does on it.
//
// The tensor cores give a thread the columns 2t and 2t + 1 of every eight, where t is its place
// among four lanes. Tables are stored in that order, so a mask costs one load for a row of a tile.
#pragma once

#include "attention/repair.cuh"

namespace attention {

// The row is a key if BY_KEY, and else a query. Methods take `at(c)`, the thread's value number c.
// With tables, a tile starts at a multiple of its width.
template <class Options, int COLUMNS, bool BY_KEY> struct Strip {
  static constexpr int COUNT = COLUMNS / 4, RUNS = COLUMNS / 16;
  using Bias = typename Options::Bias;
  using Bits = Choose<(COUNT > 32), u64, u32>;
  static constexpr Bits ALL = ~Bits(0) >> (8 * sizeof(Bits) - COUNT);

  const Policy<Options> policy;
  const int row, first;
  Bits seen = ALL;
  u32 kept;
  Vector<Bias, 4> biases[RUNS];

  // Starts the loads, so it is best made before the products are waited for.
  Strip(const Policy<Options>& policy, int row, int first)
      : policy(policy), row(row), first(first) {
    const Tables& tables = policy.call.tables[BY_KEY];
    if constexpr (Options::has_mask) seen &= bits(tables.mask);
    if constexpr (Options::has_row_mask) seen &= bits(tables.row_mask);
    if constexpr (Options::has_keep) kept = bits(tables.keep);
    if constexpr (Options::has_bias) {
      const Bias* run = policy.template numbers<Bias>(tables.bias, row, first, threadIdx.x % 4);
#pragma unroll
      for (int i = 0; i < RUNS; ++i) biases[i] = load<4>(run + 128 * i);
    }
  }

  int column(int c) const { return first + threadIdx.x % 4 * 2 + (c / 2 * 8 + c % 2); }
  int query(int c) const { return BY_KEY ? column(c) : row; }
  int key(int c) const { return BY_KEY ? row : column(c); }
  float bias(int c) const { return Options::has_bias ? biases[c / 4].get(c % 4) : 0.0f; }
  float slope(float product, int c) const { return policy.slope(product, bias(c)); }

  bool keeps(int c) const {
    if constexpr (Options::has_keep) return kept >> c & 1;
    return policy.draws_keep(query(c), key(c));
  }

  // Turns products into scores. A tile `at_edge` is one for which `Policy::needs_mask` holds.
  template <class At> void make_scores(At at, bool at_edge) {
    if constexpr (Options::changes_scores) {
#pragma unroll
      for (int c = 0; c < COUNT; ++c) at(c) = policy.score(at(c), bias(c), query(c), key(c));
    }
    if (!at_edge && !((Options::has_mask || Options::has_row_mask) && ballot(seen != ALL))) return;
    seen &= in_reach();
#pragma unroll
    for (int c = 0; c < COUNT; ++c)
      if (!(seen >> c & 1)) at(c) = policy.hidden(at(c), bias(c));
    if constexpr (Options::has_fill) {
      const int keys = policy.call.keys;
      const Bits real = BY_KEY ? (row < keys ? ALL : 0) : before(keys);
      if (!ballot(real != ALL)) return;
#pragma unroll
      for (int c = 0; c < COUNT; ++c)
        if (!(real >> c & 1)) at(c) = -infinity();
    }
  }

  template <class At> void drop(At at) const {
    if constexpr (Options::drops) {
#pragma unroll
      for (int c = 0; c < COUNT; ++c)
        if (!keeps(c)) at(c) = 0.0f;
    }
  }

  // Turns scores into probabilities, given `lse2(c)`, the base-2 log-sum-exp of each one's query.
  template <class At, class Lse> void make_probabilities(At at, Lse lse2, bool has_peaks) const {
    if (Options::has_peak && has_peaks) {
#pragma unroll
      for (int c = 0; c < COUNT; ++c) at(c) = policy.from_peak(at(c), query(c), lse2(c));
    }
#pragma unroll
    for (int c = 0; c < COUNT; ++c) at(c) = policy.probability(at(c), lse2(c));
  }

  // Takes the gradients of scores back to the scaled products, and adds them to that of the bias.
  template <class At, class Slope> void pull_back(At at, Slope slope, bool adds_to_bias) const {
    auto apply_slopes = [&] {
#pragma unroll
      for (int c = 0; c < COUNT; ++c) at(c) *= slope(c);
    };
    auto stop_at_fill = [&] {
      if (!ballot(seen != ALL)) return;
#pragma unroll
      for (int c = 0; c < COUNT; ++c)
        if (!(seen >> c & 1)) at(c) = 0.0f;
    };
    if constexpr (Options::maps_bias) apply_slopes();
    if constexpr (Options::has_fill && !Options::fill_keeps_bias) stop_at_fill();
    if constexpr (Options::has_bias_gradient && BY_KEY) {
      const Table& table = policy.call.bias_gradient;
      float* run = policy.template numbers<float>(table, row, first, threadIdx.x % 4);
#pragma unroll
      for (int c = 0; c < COUNT; c += 4) {
        const float terms[4] = {at(c), at(c + 1), at(c + 2), at(c + 3)};
        if (adds_to_bias) atomic_combine<Sum>(run + 32 * c, terms);
      }
    }
    if constexpr (Options::has_map && !Options::maps_bias) apply_slopes();
    if constexpr (Options::fill_keeps_bias && !Options::fill_keeps_product) stop_at_fill();
  }

 private:
  u32 bits(const Table& table) const { return policy.bits(table, row, first, threadIdx.x % 4); }

  // The thread's columns that come before `end`.
  Bits before(int end) const {
    const int ahead = max(0, min(end - first, COLUMNS));
    const int count = ahead / 8 * 2 + max(0, min(ahead % 8 - int(threadIdx.x % 4) * 2, 2));
    return count == COUNT ? ALL : (Bits(1) << count) - 1;
  }

  // The pairs that windows, lengths and packing leave.
  Bits in_reach() const {
    if constexpr (BY_KEY && Options::has_spans) {
      Bits found = 0;
#pragma unroll
      for (int c = 0; c < COUNT; ++c) found |= Bits(policy.keys_of(column(c)).contains(row)) << c;
      return found;
    }
    constexpr bool STARTS = BY_KEY ? Options::has_right : Options::has_left || Options::has_spans;
    const Span span = BY_KEY ? policy.queries_of({row, row + 1}) : policy.keys_of(row);
    return before(span.end) & ~(STARTS ? before(span.first) : 0);
  }
};

}  // namespace attention
