// The warp-wide tensor core instructions of sm_80 and later. Every lane must take part.
#pragma once

#include "prelude/types.cuh"

namespace hardware {

// Load four matrices of 8 rows by 16 bytes from shared memory. Lane 8m + r gives the address of
// row r of matrix m, and lane 4r + w receives word w of row r of each.
inline void load_matrices(u32 (&words)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(u32(__cvta_generic_to_shared(row)))
               : "memory");
}

// The same, with each matrix of 16-bit elements transposed on the way.
inline void load_matrices_transposed(u32 (&words)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(u32(__cvta_generic_to_shared(row)))
               : "memory");
}

// The nearest TF32 number, with ties away from zero.
inline u32 to_tf32(f32 x) {
  u32 bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return bits;
}

// The same, only for an MMA to read. From sm_90, ties go to even, which takes a single instruction.
inline u32 to_tf32_operand(f32 x) {
#if __CUDA_ARCH__ >= 900
  u32 bits;
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return bits;
#else
  return to_tf32(x);
#endif
}

// (x & mask) ^ flipped. Left to itself, the assembler spends one instruction on each constant.
inline u32 mask_and_flip(u32 x, u32 mask, u32 flipped) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(x) : "r"(mask), "r"(flipped));
  return x;
}

// a * b + c for each half of pairs of bf16, rounded once. Subnormals count.
inline u32 fma_bf16_pair(u32 a, u32 b, u32 c) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// c[16, 8] += a[16, K] b[K, 8], where K elements of T fill 8 words, and f32 stands for TF32.
// Lane 4g + t holds c[g][2t], c[g][2t + 1] and the same of row g + 8; word t of rows g and g + 8 of
// a, then word t + 4 of both; and words t and t + 4 of column g of b.
template <class T, class = T>
inline void mma(f32& c0, f32& c1, f32& c2, f32& c3, const u32 (&a)[4], u32 b0, u32 b1) {
#define MMA(shape, type)                                                          \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "    \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"           \
      : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)                                    \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (is_same<T, bf16>) MMA("m16n8k16", "bf16");
  else if constexpr (is_same<T, f16>) MMA("m16n8k16", "f16");
  else MMA("m16n8k8", "tf32");
#undef MMA
}

// The same for bytes, each operand signed or unsigned. The sums wrap around.
template <class A, class B>
inline void mma(i32& c0, i32& c1, i32& c2, i32& c3, const u32 (&a)[4], u32 b0, u32 b1) {
#define MMA(types)                                                                \
  asm volatile("mma.sync.aligned.m16n8k32.row.col.s32." types ".s32 "             \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"           \
      : "+r"(c0), "+r"(c1), "+r"(c2), "+r"(c3)                                    \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (is_signed<A> && is_signed<B>) MMA("s8.s8");
  else if constexpr (is_signed<A>) MMA("s8.u8");
  else if constexpr (is_signed<B>) MMA("u8.s8");
  else MMA("u8.u8");
#undef MMA
}

}  // namespace hardware
