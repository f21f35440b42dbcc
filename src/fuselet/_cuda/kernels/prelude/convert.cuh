// Conversions between storage and registers. They agree with `astype` in ml_dtypes bit for bit,
// apart from the sign and payload of a NaN.
#pragma once

#include "hardware/basic.cuh"

namespace minifloat {

// The code of |x| in a format without a largest exponent, rounded to nearest even.
template <int MANTISSA, int BIAS> inline u32 encode(f32 x) {
  constexpr int DROPPED = 23 - MANTISSA;
  constexpr u32 LEAST_NORMAL = (128 - BIAS) << 23;
  // The last place of this number is the least subnormal, so adding to it does the rounding.
  constexpr u32 ANCHOR = LEAST_NORMAL + (DROPPED << 23);
  u32 bits = bits_of(x) & 0x7fffffff;
  u32 subnormal = bits_of(fabsf(x) + bit_cast<f32>(ANCHOR)) - ANCHOR;
  u32 nudged = bits + (1 << (DROPPED - 1)) - 1 + (bits >> DROPPED & 1);
  return bits < LEAST_NORMAL ? subnormal : (nudged >> DROPPED) - ((127 - BIAS) << MANTISSA);
}

// Laid into an f32, normal and subnormal codes are both off by the difference of the biases.
template <int MANTISSA, int BIAS> inline f32 decode(u32 sign, u32 magnitude) {
  return bit_cast<f32>(sign << 31 | magnitude << (23 - MANTISSA)) *
         bit_cast<f32>((254 - BIAS) << 23);
}

template <class T> inline u32 code(f32 x) {
  u32 bits = bits_of(x), sign = bits >> 31;
  if constexpr (is_same<T, f8_e4m3fn>) {
    return sign << 7 | min(encode<3, 7>(x), 0x7fu);
  } else if constexpr (is_same<T, f8_e5m2>) {
    return sign << 7 | (x != x ? 0x7e : min(encode<2, 15>(x), 0x7cu));
  } else if constexpr (has_one_zero<T>) {
    u32 magnitude = is_same<T, f8_e4m3fnuz> ? encode<3, 8>(x) : encode<2, 16>(x);
    return magnitude > 0x7f ? 0x80 : magnitude ? sign << 7 | magnitude : 0;
  } else if constexpr (is_same<T, f4_e2m1fn>) {
    return x != x ? 8 : sign << 3 | min(encode<1, 1>(x), 7u);
  } else {
    // Only an exponent: ties round up, and zero, negatives and overflow all become NaN.
    return !(x > 0) ? 0xff : bits <= 0x400000 ? 0 : (bits + 0x400000) >> 23;
  }
}

template <class T> inline u32 saturated_code(f32 x) {
  if constexpr (is_same<T, f4_e2m1fn>) {
    // The code is the least of three lines in |x|, each rounded once by adding 2^23. Unlike shifts
    // and masks, that runs on the multipliers, which have twice the rate.
    constexpr f32 WHOLE = 1 << 23;
    f32 eighth = hardware::clamp_to_unit(fabsf(x) * 0.125f);
    f32 top = hardware::clamp_to_unit(fmaf(fabsf(x), 0.5f, -2)) + (WHOLE + 6);
    f32 code = fminf(fminf(fmaf(eighth, 16, WHOLE), fmaf(eighth, 8, WHOLE + 2)), top);
    bool negative = i32(bits_of(x)) <= i32(0xff800000);  // With -0, and without NaN.
    return bits_of(negative ? code + 8 : code) & 15;
  } else {
    constexpr f32 LARGEST = is_same<T, f8_e4m3fn> ? 448 : 57344;
    return code<T>(x > LARGEST ? LARGEST : x < -LARGEST ? -LARGEST : x);
  }
}

}  // namespace minifloat

template <class T> inline Wide<T> widen(T x) {
  if constexpr (is_same<T, bf16>) {
    return bit_cast<f32>(u32(x.bits) << 16);
  } else if constexpr (is_same<T, f16>) {
    return hardware::from_f16(x.bits);
  } else if constexpr (is_same<T, f8_e5m2>) {
    return hardware::from_f16(x.bits << 8);
  } else if constexpr (is_same<T, f8_e4m3fn>) {
    u32 magnitude = x.bits & 0x7f;
    return magnitude == 0x7f ? bit_cast<f32>(0x7fc00000)
                             : minifloat::decode<3, 7>(x.bits >> 7, magnitude);
  } else if constexpr (has_one_zero<T>) {
    constexpr bool FINE = is_same<T, f8_e4m3fnuz>;
    if (x.bits == 0x80) return bit_cast<f32>(0x7fc00000);
    return minifloat::decode<FINE ? 3 : 2, FINE ? 8 : 16>(x.bits >> 7, x.bits & 0x7f);
  } else if constexpr (is_same<T, f4_e2m1fn>) {
    return minifloat::decode<1, 1>(x.bits >> 3, x.bits & 7);
  } else if constexpr (is_same<T, f8_e8m0fnu>) {
    // The top mantissa bit makes 2^-127 of the least code, and NaN of the greatest.
    return bit_cast<f32>(u32(x.bits) << 23 | (x.bits == 0 || x.bits == 0xff ? 0x400000 : 0));
  } else {
    return x;
  }
}

// Two values rounded to the narrow float T and laid side by side, `low` in the low bits.
template <class T> inline u32 pack(f32 low, f32 high) {
  if constexpr (is_same<T, bf16>) {
    return hardware::to_bf16_pair(low, high);
  } else if constexpr (is_same<T, f16>) {
    return hardware::to_f16_pair(low, high);
#if __CUDA_ARCH__ >= 890
    // The instructions saturate. The code after the largest is NaN in e4m3, and infinity in e5m2.
  } else if constexpr (is_same<T, f8_e4m3fn>) {
    return hardware::to_e4m3_pair(low, high) + (fabsf(low) > 464) + (fabsf(high) > 464) * 256;
  } else if constexpr (is_same<T, f8_e5m2>) {
    return hardware::to_e5m2_pair(low, high) + (fabsf(low) >= 61440) + (fabsf(high) >= 61440) * 256;
#endif
  } else {
    return minifloat::code<T>(low) | minifloat::code<T>(high) << 8;
  }
}

template <class T> inline T narrow(Wide<T> x) {
  if constexpr (is_narrow<T>) return from_bits<T>(pack<T>(x, 0));
  else return x;
}

// As `pack`, for FP8 and FP4, but past the largest value they stay there. In FP4, NaN gives 0.
template <class T> inline u32 pack_saturated(f32 low, f32 high) {
#if __CUDA_ARCH__ >= 890
  if constexpr (is_same<T, f8_e4m3fn>) return hardware::to_e4m3_pair(low, high);
  if constexpr (is_same<T, f8_e5m2>) return hardware::to_e5m2_pair(low, high);
#endif
  return minifloat::saturated_code<T>(low) | minifloat::saturated_code<T>(high) << 8;
}

template <class T> inline T saturate(f32 x) { return from_bits<T>(pack_saturated<T>(x, 0)); }

// The value of T nearest to x.
template <class T> inline Wide<T> rounded(Wide<T> x) {
  // A bf16 above sixteen zeros is already an f32.
  if constexpr (is_same<T, bf16>) return bit_cast<f32>(pack<bf16>(0, x));
  else return widen(narrow<T>(x));
}

// Truncate towards zero. Values out of range saturate, and NaN gives 0.
template <class I, class F> inline I to_integer(F x) {
  return x != x ? I(0) : x <= F(least<I>) ? least<I> : x >= F(greatest<I>) ? greatest<I> : I(x);
}
