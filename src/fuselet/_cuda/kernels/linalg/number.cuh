// Real and complex numbers behind one set of functions, and stacks of matrices in global memory.
#pragma once

namespace linalg {

// The prelude's complex numbers are storage only. This has the same layout, and arithmetic.
template <class R> struct alignas(2 * sizeof(R)) Number {
  R re, im;
  Number() = default;
  Number(R re, R im = 0) : re(re), im(im) {}
  friend Number operator-(Number a) { return {-a.re, -a.im}; }
  friend Number operator+(Number a, Number b) { return {a.re + b.re, a.im + b.im}; }
  friend Number operator-(Number a, Number b) { return {a.re - b.re, a.im - b.im}; }
  friend Number operator*(Number a, R b) { return {a.re * b, a.im * b}; }
  friend Number operator/(Number a, R b) { return {a.re / b, a.im / b}; }
  friend Number operator*(Number a, Number b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }
  // The divisor is scaled first, so that its square stays in range.
  friend Number operator/(Number a, Number b) {
    const R size = op::max(op::abs(b.re), op::abs(b.im)), re = b.re / size, im = b.im / size;
    return a * Number(re, -im) / (re * b.re + im * b.im);
  }
};

template <class T> struct Parts { using Type = T; };
template <class R> struct Parts<Number<R>> { using Type = R; };
template <class T> using Real = typename Parts<T>::Type;
template <class T> constexpr bool is_complex = !is_same<T, Real<T>>;
template <class R> constexpr R EPSILON = sizeof(R) == 4 ? 1.1920929e-7 : 2.220446049250313e-16;

inline f32 root(f32 x) { return sqrtf(x); }
inline f64 root(f64 x) { return sqrt(x); }
template <class R> inline R not_a_number() { return from_bits<R>(~0ull >> (65 - 8 * sizeof(R))); }

template <class R> inline R real(R x) { return x; }
template <class R> inline R real(Number<R> x) { return x.re; }
template <class R> inline R imaginary(R) { return 0; }
template <class R> inline R imaginary(Number<R> x) { return x.im; }
template <class R> inline R conjugate(R x) { return x; }
template <class R> inline Number<R> conjugate(Number<R> x) { return {x.re, -x.im}; }
template <class R> inline R squared(R x) { return x * x; }
template <class R> inline R squared(Number<R> x) { return x.re * x.re + x.im * x.im; }

// LAPACK's measure of a pivot, which needs no square root.
inline f32 size(f32 x) { return fabsf(x); }
inline f64 size(f64 x) { return fabs(x); }
template <class R> inline R size(Number<R> x) { return size(x.re) + size(x.im); }

template <class T> inline Real<T> magnitude(T x) {
  if constexpr (is_complex<T>) return root(squared(x));
  else return size(x);
}

// c + a * b.
inline f32 plus_product(f32 c, f32 a, f32 b) { return fmaf(a, b, c); }
inline f64 plus_product(f64 c, f64 a, f64 b) { return fma(a, b, c); }
template <class R> inline Number<R> plus_product(Number<R> c, Number<R> a, Number<R> b) {
  return {plus_product(plus_product(c.re, a.re, b.re), -a.im, b.im),
          plus_product(plus_product(c.im, a.re, b.im), a.im, b.re)};
}

// The greatest power of two up to a magnitude. It is 1 for zero, and infinite unless x is finite.
template <class R> inline R unit_of(R x) {
  const R unit = from_bits<R>(bits_of(x) & (sizeof(R) == 4 ? 0xffull << 23 : 0x7ffull << 52));
  return unit == 0 ? 1 : unit;
}

template <class T> inline T from_lane(T x, int lane, int width = 32) {
  if constexpr (is_complex<T>) return {shuffle(x.re, lane, width), shuffle(x.im, lane, width)};
  else return shuffle(x, lane, width);
}

template <int WIDTH, class T> inline T sum_lanes(T x) {
  if constexpr (is_complex<T>) return {sum_lanes<WIDTH>(x.re), sum_lanes<WIDTH>(x.im)};
  else return reduce_lanes<Sum, WIDTH>(x);
}

// Strides count elements, and may be zero or negative.
template <class T> struct Stack {
  T* data;
  i64 matrix_stride, row_stride, column_stride;
  T& operator()(i64 matrix, i64 row, i64 column = 0) const {
    return data[matrix * matrix_stride + row * row_stride + column * column_stride];
  }
};

}  // namespace linalg
