// The running softmax of the two rows that a thread holds of each tile of scores.
#pragma once

#include "attention/sm90/schedule.cuh"

namespace attention::sm90 {

template <class Options>
struct Softmax {
  // Weights are `weight(scaled score - shift)`. The shift follows the row's maximum only once that
  // is so many bits ahead, so that the output is seldom rescaled. Float16 holds 2^8 with ease.
  static constexpr float SLACK = 8.0f;
  static constexpr float LOWEST = -3.4028234e38f;

  float shift[2];
  float sum[2];  // This thread's share: four threads hold a row.

  explicit Softmax(float sink) {
    shift[0] = shift[1] = fmaxf(sink, LOWEST);
    sum[0] = sum[1] = sink > (Options::has_peak ? -infinity() : LOWEST) ? 0.25f : 0.0f;
  }

  // Turns scores into weights. Earlier weights must be multiplied by `correction`.
  template <int Count>
  void weigh(float (&scores)[Count], float scale, float (&correction)[2]) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float top = top_of(scores, row) * scale;
      // Added to a huge bias, the slack could round up to twice as much.
      const bool ahead = Options::has_peak ? in_base_2<Options>(top - shift[row]) > SLACK
                                           : top > shift[row] + SLACK;
      correction[row] = move_shift(row, ahead ? top : shift[row]);
    }
    exponentiate(scores, scale);
  }

  template <int Count>
  static float top_of(const float (&scores)[Count], int row) {
    const float* first = scores + 2 * row;
    float even = first[0], odd = first[1];
#pragma unroll
    for (int i = 4; i < Count; i += 4) even = fmaxf(even, first[i]), odd = fmaxf(odd, first[i + 1]);
    float top = fmaxf(even, odd);
    top = fmaxf(top, shuffle_xor(top, 1));
    return fmaxf(top, shuffle_xor(top, 2));
  }

  float move_shift(int row, float next) {
    const float correction = weight<Options>(shift[row] - next);
    shift[row] = next;
    sum[row] *= correction;
    return correction;
  }

  template <int Count>
  void exponentiate(float (&scores)[Count], float scale) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      scores[i] = weight<Options>(fmaf(scores[i], scale, -shift[i / 2 % 2]));
      sum[i / 2 % 2] += scores[i];
    }
  }

  float total(int row) const { return reduce_lanes<Sum, 4>(sum[row]); }
};

}  // namespace attention::sm90
