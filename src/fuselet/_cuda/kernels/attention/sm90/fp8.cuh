// What the forward pass does differently when its matmuls are in e4m3.
//
// The tensor cores read bytes only along the axis that they sum over, so values come transposed.
// A thread's accumulators are the columns 2t, 2t + 1, 2t + 8 and 2t + 9 of every 16, while its
// register of a left operand stands for 4t to 4t + 3. No weight changes threads: the values' keys
// are stored in the matching order, by `_as_the_kernel_reads` in `_cuda/rewrites/fp8.py`.
#pragma once

#include "attention/sm90/softmax.cuh"

namespace attention::sm90 {

// The shift is a whole number, so a weight rounds alike whichever tile holds its row's maximum.
// It keeps the greatest weight between 2^7 and 2^8, which leaves the most room for small ones.
template <class Options>
struct Fp8Softmax : Softmax<Options> {
  using Base = Softmax<Options>;
  using Base::shift, Base::sum;
  static constexpr float HEADROOM = 8.0f;  // `FP8_HEADROOM` in `_composite/attention/options.py`.
  static_assert(!Options::has_peak, "a peak keeps the scores in base e");

  explicit Fp8Softmax(float sink) : Base(ceilf(sink) - HEADROOM) {
    if constexpr (Options::has_sinks) sum[0] = sum[1] = 0.25f * hardware::exp2(sink - shift[0]);
  }

  template <int Count>
  void weigh(float (&scores)[Count], float scale, float (&correction)[2]) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float next = fmaxf(shift[row], ceilf(Base::top_of(scores, row) * scale) - HEADROOM);
      correction[row] = this->move_shift(row, next);
    }
    this->exponentiate(scores, scale);
  }
};

// Applies the scales of q and k, or returns them where they can join the exponent's factor.
template <class Options, int Count>
inline float decode_products(float (&products)[Count], const float* scales) {
  // A factor that underflowed to zero would make NaN of a hidden pair's -inf.
  const float unit = fmaxf(scales[0] * scales[1], 0x1p-100f);
  if constexpr (Options::changes_scores) {
#pragma unroll
    for (float& product : products) product *= unit;
  }
  return Options::changes_scores ? 1.0f : unit;
}

// In FP8 the tensor cores keep only about 14 bits of a sum, which would lose the small weights of a
// long row. So each tile is summed from zero, and the tiles are added up here.
template <int Count>
inline void add_tile(float (&output)[Count], const float (&tile)[Count],
                     const float (&correction)[2]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) output[i] = fmaf(output[i], correction[i / 2 % 2], tile[i]);
}

// Rounded to e4m3, accumulators become the left operand of an MMA over their reordered columns.
template <int Count>
inline void pack_fp8_fragment(u32 (&packed)[Count / 4], const float (&values)[Count]) {
#pragma unroll
  for (int i = 0; i < Count / 4; ++i) {
    const float* row = values + i / 2 * 8 + i % 2 * 2;
    packed[i] = pack_saturated<f8_e4m3fn>(row[0], row[1]) |
                pack_saturated<f8_e4m3fn>(row[4], row[5]) << 16;
  }
}

}  // namespace attention::sm90
