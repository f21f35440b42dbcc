// The online softmax: scores arrive a tile at a time, and are applied to the values as they come.
#pragma once

#include "attention/sm80/tiles.cuh"

namespace attention::sm80 {

// What may be subtracted from an exponent: a row that has seen nothing would give inf - inf.
inline float finite_peak(float peak) { return peak == -infinity() ? 0.0f : peak; }

// A softmax denominator, `mass * weight(peak)`.
template <class Options> struct Denominator {
  float peak = -infinity(), mass = 0;

  // Make room for an exponent, and return the factor by which earlier weights shrink.
  float raise(float exponent) {
    float before = peak;
    peak = fmaxf(peak, exponent);
    float factor = weight<Options>(before - finite_peak(peak));
    mass *= factor;
    return factor;
  }

  // Add the sink, and return the factor that turns the weights so far into probabilities.
  float close(const Policy<Options>& policy) {
    float factor = policy.kept_scale();
    if constexpr (Options::has_sinks) {
      factor *= raise(policy.sink());
      mass += weight<Options>(policy.sink() - finite_peak(peak));
    }
    return mass == 0 ? policy.empty_factor() : factor / mass;
  }

  // The log-sum-exp to store. It lacks the peak if that is stored apart.
  float logarithm(const Policy<Options>& policy, int query) const {
    const float top = Options::has_peak ? policy.store_peak(query, finite_peak(peak)) : peak;
    return mass == 0 ? -infinity() : fmaf(top, Options::has_peak ? 1.0f : LN_2, logf(mass));
  }
};

template <class Options, int ROWS> struct RunningSoftmax {
  using Values = Tile<typename Options::Element, Options::value_size>;
  Sums<ROWS, Values::WIDTH> out;
  Denominator<Options> rows[ROWS / 8];  // Until `gather`, each holds this lane's share of the mass.

  // Turn scores into weights in place, and shrink the earlier sums to match.
  template <int KEYS> void weigh(Sums<ROWS, KEYS>& scores, float exponent_scale) {
#pragma unroll
    for (int r = 0; r < ROWS / 8; ++r) {
      float top = scores.values[r][0];
#pragma unroll
      for (float score : scores.values[r]) top = fmaxf(top, score);
      top = fmaxf(top, shuffle_xor(top, 1));
      top = fmaxf(top, shuffle_xor(top, 2));
      float factor = rows[r].raise(top * exponent_scale), peak = finite_peak(rows[r].peak);
#pragma unroll
      for (float& sum : out.values[r]) sum *= factor;
#pragma unroll
      for (float& score : scores.values[r]) {
        score = weight<Options>(fmaf(score, exponent_scale, -peak));
        rows[r].mass += score;
      }
    }
  }

  void gather() {
#pragma unroll
    for (auto& row : rows) row.mass = reduce_lanes<Sum, 4>(row.mass);
  }
};

}  // namespace attention::sm80
