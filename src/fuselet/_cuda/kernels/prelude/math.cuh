// Elementwise operations on widened values. Each is defined for every operand, as XLA defines it.
#pragma once

#include "hardware/basic.cuh"

// Errors near 1e-6 (5e-4 for tanh), with subnormals taken for zero: good enough for a result that
// is next rounded to a narrow float.
namespace approximate {

using hardware::rsqrt;
using hardware::sqrt;
using hardware::tanh;

inline f32 exp(f32 x) { return hardware::exp2(x * 1.44269504f); }
inline f32 log(f32 x) { return hardware::log2(x) * 0.693147181f; }
inline f32 div(f32 a, f32 b) { return a * hardware::reciprocal(b); }
inline f32 logistic(f32 x) { return hardware::reciprocal(1 + exp(-x)); }

// exp(-x^2) times a polynomial fitted for least relative error, so the tail keeps its accuracy.
inline f32 erfc(f32 x) {
  f32 t = hardware::reciprocal(fmaf(0.37f, fabsf(x), 1.0f));
  f32 series = fmaf(-0.142746243f, t, 0.436264245f);
  series = fmaf(series, t, -0.187176807f);
  series = fmaf(series, t, 0.317870706f);
  series = fmaf(series, t, 0.152501293f);
  series = fmaf(series, t, 0.214908652f);
  series = fmaf(series, t, 0.208378154f);
  f32 tail = series * t * exp(-x * x);
  return x < 0 ? 2 - tail : tail;
}

}  // namespace approximate

namespace op {

// Integers compute in an unsigned type that C++ does not promote, so that overflow wraps.
template <class T> using Wrapping = Choose<is_float<T>, T, Choose<sizeof(T) == 8, u64, u32>>;

template <class T> inline T add(T a, T b) { return T(Wrapping<T>(a) + Wrapping<T>(b)); }
template <class T> inline T sub(T a, T b) { return T(Wrapping<T>(a) - Wrapping<T>(b)); }
template <class T> inline T mul(T a, T b) { return T(Wrapping<T>(a) * Wrapping<T>(b)); }
template <class T> inline T neg(T x) { return T(-Wrapping<T>(x)); }

inline f32 add_square(f32 a, f32 b) { return fmaf(b, b, a); }

template <class T> inline T div(T a, T b) {
  if constexpr (is_float<T>) return a / b;
  else return b == 0 ? T(-1) : is_signed<T> && b == T(-1) ? neg(a) : T(a / b);
}

// `a / b` for a constant b, with no branch. One correction of the product with the reciprocal gives
// the same bits, unless |a| is below 1e-31, where the last may differ. A zero or an infinity needs
// no correction, and fails the comparison.
inline f32 div_by_constant(f32 a, f32 b) {
  const f32 reciprocal = 1 / b, rough = a * reciprocal, rest = fmaf(-rough, b, a);
  return fabsf(rest) < fabsf(a) ? fmaf(rest, reciprocal, rough) : rough;
}

template <class T> inline T rem(T a, T b) {
  return b == 0 ? a : is_signed<T> && b == T(-1) ? T(0) : T(a % b);
}

template <class T> inline T abs(T x) { return x > 0 ? x : neg(x); }
template <class T> inline T sign(T x) { return x > 0 ? T(1) : x == 0 || x != x ? x : T(-1); }

template <class T> inline T max(T a, T b) { return a > b || a != a ? a : b; }
template <class T> inline T min(T a, T b) { return a < b || a != a ? a : b; }
inline f32 max(f32 a, f32 b) { return hardware::max_or_nan(a, b); }
inline f32 min(f32 a, f32 b) { return hardware::min_or_nan(a, b); }

// A negative power of an integer truncates to 0, unless the base is 1 or -1.
template <class T> inline T pow(T base, T exponent) {
  if constexpr (is_signed<T>) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
  }
  T power = 1;
  for (auto rest = bits_of(exponent); rest; rest >>= 1, base = mul(base, base))
    if (rest & 1) power = mul(power, base);
  return power;
}

#define UNARY(name, function)                         \
  inline f32 name(f32 x) { return ::function##f(x); } \
  inline f64 name(f64 x) { return ::function(x); }
#define BINARY(name, function)                                  \
  inline f32 name(f32 a, f32 b) { return ::function##f(a, b); } \
  inline f64 name(f64 a, f64 b) { return ::function(a, b); }
UNARY(abs, fabs)
UNARY(exp, exp)
UNARY(exp2, exp2)
UNARY(expm1, expm1)
UNARY(log, log)
UNARY(log2, log2)
UNARY(log10, log10)
UNARY(log1p, log1p)
UNARY(sin, sin)
UNARY(cos, cos)
UNARY(tan, tan)
UNARY(asin, asin)
UNARY(acos, acos)
UNARY(atan, atan)
UNARY(sinh, sinh)
UNARY(cosh, cosh)
UNARY(asinh, asinh)
UNARY(acosh, acosh)
UNARY(atanh, atanh)
UNARY(erf, erf)
UNARY(erfc, erfc)
UNARY(erf_inv, erfinv)
UNARY(lgamma, lgamma)
UNARY(sqrt, sqrt)
UNARY(rsqrt, rsqrt)
UNARY(cbrt, cbrt)
UNARY(floor, floor)
UNARY(ceil, ceil)
UNARY(round_even, rint)
UNARY(round_away, round)
BINARY(rem, fmod)
BINARY(pow, pow)
BINARY(atan2, atan2)
BINARY(nextafter, nextafter)
BINARY(hypot, hypot)
BINARY(copysign, copysign)
#undef UNARY
#undef BINARY

template <class T> inline Complex<T> make_complex(T real, T imag) { return {real, imag}; }

template <class T> inline Complex<T> phasor(T angle) {
  T sine, cosine;
  if constexpr (is_same<T, f32>) ::sincosf(angle, &sine, &cosine);
  else ::sincos(angle, &sine, &cosine);
  return {cosine, sine};
}

// Written with exp(-|x|), which cannot overflow, so the left tail keeps its relative accuracy.
inline f32 logistic(f32 x) {
  f32 tail = exp(-abs(x));
  return approximate::div(x < 0 ? tail : 1, 1 + tail);
}

inline f64 logistic(f64 x) {
  f64 tail = exp(-abs(x));
  return (x < 0 ? tail : 1) / (1 + tail);
}

// 1 - 2 / (exp(2x) + 1) cancels near zero, where a fitted odd polynomial takes over.
inline f32 tanh(f32 x) {
  f32 size = abs(x), square = x * x;
  f32 far = fmaf(-2.0f, hardware::reciprocal(hardware::exp2(size * 2.88539008f) + 1), 1.0f);
  f32 series = fmaf(0.0164096951f, square, -0.0526550272f);
  series = fmaf(series, square, 0.133204139f);
  series = fmaf(series, square, -0.333329296f);
  f32 near = fmaf(series * square, size, size);
  return copysignf(size < 0.55f ? near : far, x);
}

inline f64 tanh(f64 x) { return ::tanh(x); }

template <class T> inline T bit_and(T a, T b) { return T(a & b); }
template <class T> inline T bit_or(T a, T b) { return T(a | b); }
template <class T> inline T bit_xor(T a, T b) { return T(a ^ b); }
template <class T> inline T bit_not(T x) { return T(~x); }
inline bool bit_not(bool x) { return !x; }

// Counts are read as unsigned, so a negative one shifts everything out.
template <class T> inline T shift_left(T x, T count) {
  return bits_of(count) < 8 * sizeof(T) ? T(Wrapping<T>(x) << count) : T(0);
}

template <class T> inline T shift_right_logical(T x, T count) {
  return bits_of(count) < 8 * sizeof(T) ? T(bits_of(x) >> count) : T(0);
}

template <class T> inline T shift_right_arithmetic(T x, T count) {
  return T(Signed<sizeof(T)>(x) >> min(bits_of(count), Unsigned<sizeof(T)>(8 * sizeof(T) - 1)));
}

template <class T> inline T population_count(T x) { return T(hardware::count_ones(bits_of(x))); }

template <class T> inline T clz(T x) {
  return T(hardware::count_leading_zeros(bits_of(x)) - (64 - 8 * sizeof(T)));
}

// Threefry-2x32 with 20 rounds. Word 0 is the low half of the key, the counter and the result.
inline u64 threefry(u64 key, u64 counter) {
  const u32 keys[3] = {u32(key), u32(key >> 32), u32(key) ^ u32(key >> 32) ^ 0x1bd11bda};
  const int rotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};
  u32 a = u32(counter) + keys[0], b = u32(counter >> 32) + keys[1];
#pragma unroll
  for (int round = 1; round <= 20; ++round) {
    int by = rotations[(round - 1) % 8];
    // Rotations and xors fill the integer pipe. The first sum is shared by neighbouring counters.
    a = round == 1 ? a + b : hardware::add_by_multiplier(a, b);
    b = (b << by | b >> (32 - by)) ^ a;
    if (round % 4 == 0) {
      a += keys[round / 4 % 3];
      b += keys[(round / 4 + 1) % 3] + round / 4;
    }
  }
  return u64(b) << 32 | a;
}

}  // namespace op
