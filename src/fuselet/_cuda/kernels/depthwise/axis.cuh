// How a filter slides along one axis of an image. All of it is known at compile time.
//
// A place is an element of the result, and a tap is one of the filter. The places are cut into
// tiles. The steps are the distances, in elements, between neighbours in the image, in the filter
// or its gradient, and among the places.
#pragma once

#include "prelude/prelude.cuh"

namespace depthwise {

constexpr int gcd(int a, int b) { return b ? gcd(b, a % b) : a; }
constexpr int ceiling(int size, int piece) { return (size + piece - 1) / piece; }

template <int TAPS_, int STRIDE_, int DILATION_, int BEFORE_, int SPREAD_, int LENGTH_, int PLACES_,
          int TILE_, int IMAGE_STEP_, int FILTER_STEP_, int PLACE_STEP_>
struct Axis {
  static constexpr int TAPS = TAPS_, STRIDE = STRIDE_, DILATION = DILATION_, BEFORE = BEFORE_;
  static constexpr int SPREAD = SPREAD_, LENGTH = LENGTH_, PLACES = PLACES_, TILE = TILE_;
  static constexpr int IMAGE_STEP = IMAGE_STEP_, FILTER_STEP = FILTER_STEP_;
  static constexpr int PLACE_STEP = PLACE_STEP_;

  // The pixel at a position in the padded image. It is negative in the padding and in the gaps.
  static int pixel(int position) {
    const u32 spread = position - BEFORE;
    return spread % SPREAD == 0 && spread / SPREAD < LENGTH ? spread / SPREAD : -1;
  }
};

// Take the last digit off a number in a mixed radix.
template <int RADIX> inline int pop_digit(u32& number) {
  const u32 digit = number % RADIX;
  number /= RADIX;
  return digit;
}

}  // namespace depthwise
