// Element types, and the few facts about them that templates ask for.
#pragma once

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

// Narrow floats are storage only: arithmetic on them is carried out in f32.
struct f16 { u16 bits; };
struct bf16 { u16 bits; };
struct f8_e4m3fn { u8 bits; };
struct f8_e5m2 { u8 bits; };
struct f8_e4m3fnuz { u8 bits; };
struct f8_e5m2fnuz { u8 bits; };
struct f8_e8m0fnu { u8 bits; };
struct f4_e2m1fn { u8 bits; };

// Complex numbers are storage only too: generated code computes with their parts.
template <class T> struct alignas(2 * sizeof(T)) Complex { T real, imag; };
using c64 = Complex<f32>;
using c128 = Complex<f64>;

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <class T, class... Options> constexpr bool is_one_of = (is_same<T, Options> || ...);

template <class T> constexpr bool is_float = is_one_of<T, f32, f64>;
template <class T> constexpr bool is_signed = is_one_of<T, i8, i16, i32, i64>;
// These have no negative zero and no infinities, and 0x80 is their NaN.
template <class T> constexpr bool has_one_zero = is_one_of<T, f8_e4m3fnuz, f8_e5m2fnuz>;
template <class T>
constexpr bool is_narrow =
    is_one_of<T, f16, bf16, f8_e4m3fn, f8_e5m2, f8_e8m0fnu, f4_e2m1fn> || has_one_zero<T>;

template <bool CONDITION, class Yes, class No> struct Choice { using Type = Yes; };
template <class Yes, class No> struct Choice<false, Yes, No> { using Type = No; };
template <bool CONDITION, class Yes, class No>
using Choose = typename Choice<CONDITION, Yes, No>::Type;

// The type in which a T is held in registers.
template <class T> using Wide = Choose<is_narrow<T>, f32, T>;

template <int BYTES>
using Unsigned = Choose<BYTES == 1, u8, Choose<BYTES == 2, u16, Choose<BYTES == 4, u32, u64>>>;
template <int BYTES>
using Signed = Choose<BYTES == 1, i8, Choose<BYTES == 2, i16, Choose<BYTES == 4, i32, i64>>>;

// The range of an integer type.
template <class I> constexpr I greatest = I(~0ull >> (64 - 8 * sizeof(I) + is_signed<I>));
template <class I> constexpr I least = I(~greatest<I>);

template <class To, class From> inline To bit_cast(From x) {
  static_assert(sizeof(To) == sizeof(From), "bit_cast needs types of one size");
  union { From from; To to; } both = {x};
  return both.to;
}

template <class T> inline Unsigned<sizeof(T)> bits_of(T x) {
  return bit_cast<Unsigned<sizeof(T)>>(x);
}

// The T whose bit pattern is the low bits of `bits`.
template <class T, class Bits> inline T from_bits(Bits bits) {
  return bit_cast<T>(Unsigned<sizeof(T)>(bits));
}

// As much memory as one instruction moves: 1, 2, 4, 8 or 16 bytes.
template <int BYTES> struct alignas(BYTES) Chunk {
  Unsigned<(BYTES < 4 ? BYTES : 4)> words[(BYTES + 3) / 4];
};
