// Host twins of the warp-wide tensor core instructions, with the PTX manual's fragment layouts.
#pragma once

#include "prelude/convert.cuh"

namespace hardware {

inline void load_matrices(u32 (&words)[4], const void* row) {
  sim::check_aligned(row, 16);
  const void* const* rows = sim::gather<sim::WARP>(row);
  int lane = threadIdx.x % 32;
  for (int m = 0; m < 4; ++m) words[m] = static_cast<const u32*>(rows[8 * m + lane / 4])[lane % 4];
}

inline void load_matrices_transposed(u32 (&words)[4], const void* row) {
  sim::check_aligned(row, 16);
  const void* const* rows = sim::gather<sim::WARP>(row);
  int lane = threadIdx.x % 32;
  for (int m = 0; m < 4; ++m) {
    auto element = [&](int r) -> u32 { return static_cast<const u16*>(rows[8 * m + r])[lane / 4]; };
    words[m] = element(lane % 4 * 2) | element(lane % 4 * 2 + 1) << 16;
  }
}

inline u32 to_tf32(f32 x) { return x != x ? 0x7fffe000 : (bits_of(x) + 0x1000) & ~0x1fffu; }
inline u32 to_tf32_operand(f32 x) { return to_tf32(x); }

inline u32 mask_and_flip(u32 x, u32 mask, u32 flipped) { return (x & mask) ^ flipped; }

inline u32 fma_bf16_pair(u32 a, u32 b, u32 c) {
  auto half = [&](int shift) {
    auto value = [&](u32 pair) { return widen(from_bits<bf16>(pair >> shift)); };
    return fmaf(value(a), value(b), value(c));
  };
  return to_bf16_pair(half(0), half(16));
}

template <class A, class B = A, class Sum>
inline void mma(Sum& c0, Sum& c1, Sum& c2, Sum& c3, const u32 (&a)[4], u32 b0, u32 b1) {
  // Elements are numbered as in the manual: a0 to a7 and b0 to b3 if they have 16 bits.
  constexpr int PER_WORD = 4 / sizeof(A);
  struct Fragments { Choose<PER_WORD == 4, i16, f32> a[4 * PER_WORD], b[2 * PER_WORD]; } mine;
  auto bits = [](u32 word, int i) {
    return PER_WORD == 1 ? word & ~0x1fffu : word >> i % PER_WORD * (32 / PER_WORD);
  };
  for (int i = 0; i < 4 * PER_WORD; ++i) mine.a[i] = widen(from_bits<A>(bits(a[i / PER_WORD], i)));
  for (int i = 0; i < 2 * PER_WORD; ++i)
    mine.b[i] = widen(from_bits<B>(bits(i < PER_WORD ? b0 : b1, i)));
  const Fragments* lanes = sim::gather<sim::WARP>(mine);

  // Index k of the sum lies with thread k / PER_WORD % 4 of a group, in a later register if it is
  // in the second half. A row of `a` belongs to group `row % 8`, and a column of `b` to its own.
  auto updated = [&](Sum sum, int row, int column) {
    f64 total = sum;
    for (int k = 0; k < 8 * PER_WORD; ++k) {
      int thread = k / PER_WORD % 4, half = k / (4 * PER_WORD), within = k % PER_WORD;
      total += f64(lanes[row % 8 * 4 + thread].a[(2 * half + row / 8) * PER_WORD + within]) *
               lanes[column * 4 + thread].b[half * PER_WORD + within];
    }
    return Sum(Choose<PER_WORD == 4, i64, f64>(total));
  };
  int row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
  c0 = updated(c0, row, column), c1 = updated(c1, row, column + 1);
  c2 = updated(c2, row + 8, column), c3 = updated(c3, row + 8, column + 1);
}

}  // namespace hardware
