// Hopper's tensor cores: a warpgroup starts `d[64, N] += a[64, K] @ b[K, N]` and carries on.
//
// K is 32 bytes of elements, and N a multiple of 16 up to 256. `b` lies in shared memory; `a` lies
// there too, or in four registers laid out as for `mma.sync`, each warp holding 16 rows. Of `d`, a
// thread holds N / 2 values: see `fragment_row` and `fragment_column` in tile.cuh.
//
// The order is: `wgmma_fence()`, MMAs, `wgmma_commit()`, other work, `wgmma_wait()`, then
// `pin` on each accumulator. Until the wait, their registers and shared memory must be left alone.
#pragma once

#include "hardware/barrier.cuh"

// Says where an operand lies in shared memory; `SharedTile` makes them. A transposed operand is
// contiguous along M or N instead of K, which only 16-bit elements allow.
template <bool Transposed>
struct MatrixDescriptor {
  u64 bits;
};

// Orders earlier accesses to registers before the MMAs that follow.
inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

inline void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until all but the last `Pending` committed groups are done.
template <int Pending = 0>
inline void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// The compiler believes that an MMA is done when it is issued. This emits nothing, but keeps
// arithmetic on these registers from moving across a neighbouring fence or wait.
template <int Count>
inline void pin(float (&values)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : "+f"(values[i])::"memory");
}

template <int Count>
inline void pin(u32 (&values)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : "+r"(values[i])::"memory");
}

// A warp stores a 16 x 16 block of 16-bit elements that it holds as a left operand. Each lane names
// the 16 bytes of row `lane % 16` that start at column `lane / 16 * 8`.
inline void store_fragment(void* row, const u32* a) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               :: "r"(shared_offset(row)), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]) : "memory");
}

namespace wgmma_text {

template <class T> struct Shape;
template <> struct Shape<bf16> { static constexpr char text[] = "k16.f32.bf16.bf16"; };
template <> struct Shape<f16> { static constexpr char text[] = "k16.f32.f16.f16"; };
template <> struct Shape<float> { static constexpr char text[] = "k8.f32.tf32.tf32"; };
template <> struct Shape<f8_e4m3fn> { static constexpr char text[] = "k32.f32.e4m3.e4m3"; };

// The instruction's last operands, which exist for 16-bit elements only.
template <int Bytes, bool Transposed> struct Order;
template <int Bytes> struct Order<Bytes, false> { static constexpr char text[] = " "; };
template <> struct Order<2, false> { static constexpr char text[] = ", 0"; };
template <> struct Order<2, true> { static constexpr char text[] = ", 1"; };

}  // namespace wgmma_text

// An instruction names each of its N / 2 accumulators, so the lists grow by eight operands at a
// time. The eight numbers after an instruction's accumulators are those of its inputs.
#define UP_TO_16(FIRST, F) FIRST(0, 1, 2, 3, 4, 5, 6, 7)
#define UP_TO_32(FIRST, F) UP_TO_16(FIRST, F) F(8, 9, 10, 11, 12, 13, 14, 15)
#define UP_TO_48(FIRST, F) UP_TO_32(FIRST, F) F(16, 17, 18, 19, 20, 21, 22, 23)
#define UP_TO_64(FIRST, F) UP_TO_48(FIRST, F) F(24, 25, 26, 27, 28, 29, 30, 31)
#define UP_TO_80(FIRST, F) UP_TO_64(FIRST, F) F(32, 33, 34, 35, 36, 37, 38, 39)
#define UP_TO_96(FIRST, F) UP_TO_80(FIRST, F) F(40, 41, 42, 43, 44, 45, 46, 47)
#define UP_TO_112(FIRST, F) UP_TO_96(FIRST, F) F(48, 49, 50, 51, 52, 53, 54, 55)
#define UP_TO_128(FIRST, F) UP_TO_112(FIRST, F) F(56, 57, 58, 59, 60, 61, 62, 63)
#define UP_TO_144(FIRST, F) UP_TO_128(FIRST, F) F(64, 65, 66, 67, 68, 69, 70, 71)
#define UP_TO_160(FIRST, F) UP_TO_144(FIRST, F) F(72, 73, 74, 75, 76, 77, 78, 79)
#define UP_TO_176(FIRST, F) UP_TO_160(FIRST, F) F(80, 81, 82, 83, 84, 85, 86, 87)
#define UP_TO_192(FIRST, F) UP_TO_176(FIRST, F) F(88, 89, 90, 91, 92, 93, 94, 95)
#define UP_TO_208(FIRST, F) UP_TO_192(FIRST, F) F(96, 97, 98, 99, 100, 101, 102, 103)
#define UP_TO_224(FIRST, F) UP_TO_208(FIRST, F) F(104, 105, 106, 107, 108, 109, 110, 111)
#define UP_TO_240(FIRST, F) UP_TO_224(FIRST, F) F(112, 113, 114, 115, 116, 117, 118, 119)
#define UP_TO_256(FIRST, F) UP_TO_240(FIRST, F) F(120, 121, 122, 123, 124, 125, 126, 127)

#define FIRST_NAMES(a, b, c, e, f, g, h, i) \
  "%" #a ", %" #b ", %" #c ", %" #e ", %" #f ", %" #g ", %" #h ", %" #i
#define NAMES(...) ", " FIRST_NAMES(__VA_ARGS__)
#define FIRST_VALUES(a, b, c, e, f, g, h, i) \
  "+f"(d[a]), "+f"(d[b]), "+f"(d[c]), "+f"(d[e]), "+f"(d[f]), "+f"(d[g]), "+f"(d[h]), "+f"(d[i])
#define VALUES(...) , FIRST_VALUES(__VA_ARGS__)
#define OPENING(N, SHAPE, ACCUMULATE)                   \
  "{ .reg .pred p; setp.ne.b32 p, %" #ACCUMULATE ", 0;" \
  "wgmma.mma_async.sync.aligned.m64n" #N "%" #SHAPE " {" UP_TO_##N(FIRST_NAMES, NAMES) "}, "

// `wgmma<T>(d, a, b, accumulate)`, where `a` is a descriptor or points at four registers.
#define WGMMA(N, SHAPE, ACCUMULATE, B, B_ORDER, A0, A1, A2, A3)                                   \
  template <class T, bool TransposedA, bool TransposedB>                                          \
  inline void wgmma(float (&d)[N / 2], MatrixDescriptor<TransposedA> a,                           \
                    MatrixDescriptor<TransposedB> b, bool accumulate) {                           \
    asm volatile(OPENING(N, SHAPE, ACCUMULATE) "%" #A0 ", %" #B ", p, 1, 1 %" #A1 " %" #B_ORDER   \
                 "; }" : UP_TO_##N(FIRST_VALUES, VALUES)                                          \
                 : "C"(wgmma_text::Shape<T>::text), "r"(int(accumulate)), "l"(b.bits),            \
                   "C"(wgmma_text::Order<sizeof(T), TransposedB>::text), "l"(a.bits),             \
                   "C"(wgmma_text::Order<sizeof(T), TransposedA>::text));                         \
  }                                                                                               \
  template <class T, bool TransposedB>                                                            \
  inline void wgmma(float (&d)[N / 2], const u32* a,                                              \
                    MatrixDescriptor<TransposedB> b, bool accumulate) {                           \
    asm volatile(OPENING(N, SHAPE, ACCUMULATE) "{%" #A0 ", %" #A1 ", %" #A2 ", %" #A3 "}, %" #B   \
                 ", p, 1, 1 %" #B_ORDER "; }" : UP_TO_##N(FIRST_VALUES, VALUES)                   \
                 : "C"(wgmma_text::Shape<T>::text), "r"(int(accumulate)), "l"(b.bits),            \
                   "C"(wgmma_text::Order<sizeof(T), TransposedB>::text), "r"(a[0]), "r"(a[1]),    \
                   "r"(a[2]), "r"(a[3]));                                                         \
  }

WGMMA(16, 8, 9, 10, 11, 12, 13, 14, 15)
WGMMA(32, 16, 17, 18, 19, 20, 21, 22, 23)
WGMMA(48, 24, 25, 26, 27, 28, 29, 30, 31)
WGMMA(64, 32, 33, 34, 35, 36, 37, 38, 39)
WGMMA(80, 40, 41, 42, 43, 44, 45, 46, 47)
WGMMA(96, 48, 49, 50, 51, 52, 53, 54, 55)
WGMMA(112, 56, 57, 58, 59, 60, 61, 62, 63)
WGMMA(128, 64, 65, 66, 67, 68, 69, 70, 71)
WGMMA(144, 72, 73, 74, 75, 76, 77, 78, 79)
WGMMA(160, 80, 81, 82, 83, 84, 85, 86, 87)
WGMMA(176, 88, 89, 90, 91, 92, 93, 94, 95)
WGMMA(192, 96, 97, 98, 99, 100, 101, 102, 103)
WGMMA(208, 104, 105, 106, 107, 108, 109, 110, 111)
WGMMA(224, 112, 113, 114, 115, 116, 117, 118, 119)
WGMMA(240, 120, 121, 122, 123, 124, 125, 126, 127)
WGMMA(256, 128, 129, 130, 131, 132, 133, 134, 135)

#undef WGMMA
#undef OPENING
#undef VALUES
#undef FIRST_VALUES
#undef NAMES
#undef FIRST_NAMES
