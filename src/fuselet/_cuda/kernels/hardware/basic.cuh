// The instructions that the prelude rests on, one function each.
#pragma once

#include "prelude/types.cuh"

namespace hardware {

// Conversions round to nearest even, and put `low` in the low bits.
inline u32 to_bf16_pair(f32 low, f32 high) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

inline u32 to_f16_pair(f32 low, f32 high) {
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

inline f32 from_f16(u16 bits) {
  f32 x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

// Towards zero, and then to an odd last bit if any of the low 16 bits was set. Rounding that to a
// few bits gives what rounding the f32 would. NaN becomes positive.
inline u32 to_sticky_f16_pair(f32 low, f32 high) {
  u32 pair, dropped = __byte_perm(bits_of(low), bits_of(high), 0x5410);
  asm("cvt.rz.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
#if __CUDA_ARCH__ >= 900
  asm("min.u16x2 %0, %0, %1;" : "+r"(dropped) : "r"(0x10001));
  return pair | dropped;
#else
  return pair | min(dropped & 0xffff, 1u) | min(dropped >> 16, 1u) << 16;
#endif
}

// a * b + c for each half of pairs of f16. Subnormals count.
inline u32 fma_f16_pair(u32 a, u32 b, u32 c) {
  asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// Likewise |a| * b + c, clamped to [0, 1]. NaN gives 0.
inline u32 ramp_f16_pair(u32 a, u32 b, u32 c) {
  asm("abs.f16x2 %0, %0; fma.rn.sat.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// These two saturate, and need sm_89.
inline u32 to_e4m3_pair(f32 low, f32 high) {
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

inline u32 to_e5m2_pair(f32 low, f32 high) {
  u16 pair;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

// The two e4m3 codes in one half of a word as two f16, exactly. It needs sm_89.
inline u32 from_e4m3_pair(u32 word, bool upper) {
  u32 pair;
  u16 low, high;  // Unlike a shift, this takes no instruction.
  asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(word));
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(upper ? high : low));
  return pair;
}

// The special function unit. All but `tanh` take subnormal operands and results for zero.
#define APPROXIMATION(name, instruction)           \
  inline f32 name(f32 x) {                         \
    asm(instruction " %0, %0;" : "+f"(x));         \
    return x;                                      \
  }
APPROXIMATION(exp2, "ex2.approx.ftz.f32")
APPROXIMATION(log2, "lg2.approx.ftz.f32")
APPROXIMATION(reciprocal, "rcp.approx.ftz.f32")
APPROXIMATION(rsqrt, "rsqrt.approx.ftz.f32")
APPROXIMATION(sqrt, "sqrt.approx.ftz.f32")
APPROXIMATION(tanh, "tanh.approx.f32")
#undef APPROXIMATION

// Clamp to [0, 1]. NaN gives 0.
inline f32 clamp_to_unit(f32 x) { return __saturatef(x); }

inline f32 max_or_nan(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

inline f32 min_or_nan(f32 a, f32 b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// The same number, but with one bit pattern for both zeros, 0, and one for all NaNs, 0x7fffffff.
inline f32 canonical(f32 x) {
  asm("add.rn.f32 %0, %0, 0f00000000; max.NaN.f32 %0, %0, 0fff800000;" : "+f"(x));
  return x;
}

// For each half of two pairs of bf16 or f16, the greater magnitude or NaN, with either sign.
template <class T> inline u32 greater_magnitudes(u32 a, u32 b) {
#if __CUDA_ARCH__ >= 860
  if constexpr (is_same<T, bf16>) asm("max.NaN.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  else asm("max.NaN.xorsign.abs.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
#else
  return max(a & 0x7fff, b & 0x7fff) | max(a & 0x7fff0000, b & 0x7fff0000);
#endif
}

// An operation on two bf16, each held as an f32 whose low half is zero, with its result rounded to
// bf16. Hopper's instruction for pairs does both at once, and leaves the low half zero.
#if __CUDA_ARCH__ >= 900
#define IN_BF16(name, sign)                                                                  \
  inline f32 name##_bf16(f32 a, f32 b) {                                                     \
    u32 pair;                                                                                \
    asm(#name ".rn.bf16x2 %0, %1, %2;" : "=r"(pair) : "r"(bits_of(a)), "r"(bits_of(b)));     \
    return bit_cast<f32>(pair);                                                              \
  }
#else
#define IN_BF16(name, sign) \
  inline f32 name##_bf16(f32 a, f32 b) { return bit_cast<f32>(to_bf16_pair(0, a sign b)); }
#endif
IN_BF16(add, +)
IN_BF16(sub, -)
IN_BF16(mul, *)
#undef IN_BF16

// a + b, on the multipliers in place of the integer pipe. The compiler cannot see that this is 1.
static __constant__ u32 UNKNOWN_ONE = 1;
inline u32 add_by_multiplier(u32 a, u32 b) { return a + b * UNKNOWN_ONE; }

// An integer of up to 32 bits, whose origin the compiler cannot see. It costs no instruction.
template <class T> inline T opaque(T x) {
  u32 word = x;
  asm("" : "+r"(word));
  return T(word);
}

// x times 1 or 0, in one instruction of the multipliers and none of the integer pipe.
inline f32 masked(f32 x, bool keeps) {
  asm("{ .reg .pred p; setp.eq.u32 p, %1, 0; @p mul.rn.f32 %0, %0, 0f00000000; }"
      : "+f"(x) : "r"(u32(keeps)));
  return x;
}

// Nibble n of `choice` says which of the eight bytes of `low` and `high` becomes byte n.
inline u32 permute_bytes(u32 low, u32 high, u32 choice) { return __byte_perm(low, high, choice); }

inline int count_ones(u64 x) { return __popcll(x); }
inline int count_leading_zeros(u64 x) { return __clzll(x); }

inline u32 byte_of(u64 x, u32 n) { return u32(x >> 8 * n) & 0xff; }
inline u32 byte_of(u32 x, u32 n) { return __byte_perm(x, 0, 0x4440 | n); }

// Every lane of the warp that has not returned must take part in an exchange.
inline u32 shuffle(u32 x, int lane, int width) { return __shfl_sync(~0u, x, lane, width); }
inline u32 shuffle_xor(u32 x, int mask) { return __shfl_xor_sync(~0u, x, mask); }
inline u32 shuffle_up(u32 x, int by, int width) { return __shfl_up_sync(~0u, x, by, width); }

inline u32 greatest_in_warp(u32 x) { return __reduce_max_sync(~0u, x); }

// The mask of the lanes that bring the same byte. It takes the same time whatever they bring.
inline u32 lanes_with_byte(u32 byte) {
  auto agreeing = [=](u32 bit) {
    u32 lanes;
    asm volatile("{ .reg .pred set; setp.ne.u32 set, %1, 0; vote.sync.ballot.b32 %0, set, -1;"
                 "@!set not.b32 %0, %0; }" : "=r"(lanes) : "r"(byte & bit));
    return lanes;
  };
  u32 lanes = ~0u;
#pragma unroll
  for (u32 bit = 1; bit < 256; bit *= 4)
    asm("lop3.b32 %0, %0, %1, %2, 0x80;"  // One instruction for the AND of all three.
        : "+r"(lanes) : "r"(agreeing(bit)), "r"(agreeing(2 * bit)));
  return lanes;
}

// A word by which running blocks tell each other something. It orders no other access.
inline void post(u32* global, u32 word) {
  asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" ::"l"(global), "r"(word));
}

inline u32 read_posted(const u32* global) {
  u32 word;
  asm volatile("ld.relaxed.gpu.global.b32 %0, [%1];" : "=r"(word) : "l"(global));
  return word;
}

// The same with a tag in the high half, for which the reader waits.
inline void post(u64* global, u64 tagged) {
  asm volatile("st.relaxed.gpu.global.b64 [%0], %1;" ::"l"(global), "l"(tagged));
}

inline u32 await_post(const u64* global, u32 tag) {
  u64 tagged;
  do asm volatile("ld.relaxed.gpu.global.b64 %0, [%1];" : "=l"(tagged) : "l"(global));
  while (tagged >> 32 != tag);
  return u32(tagged);
}

template <int BYTES> inline Chunk<BYTES> read(const void* address) {
  return *static_cast<const Chunk<BYTES>*>(address);
}

// A load that bypasses L1, and that the compiler does not move. For 16 bytes, L2 fetches the rest
// of the line too, which neighbouring blocks of a GEMV are about to ask for.
template <int BYTES> inline Chunk<BYTES> read_from_l2(const void* global) {
  u32 a = 0, b = 0, c = 0, d = 0;
  if constexpr (BYTES == 16)
    asm volatile("ld.global.cg.L2::128B.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "l"(global));
  if constexpr (BYTES == 8)
    asm volatile("ld.global.cg.v2.b32 {%0, %1}, [%2];" : "=r"(a), "=r"(b) : "l"(global));
  if constexpr (BYTES == 4) asm volatile("ld.global.cg.b32 %0, [%1];" : "=r"(a) : "l"(global));
  if constexpr (BYTES == 2) asm volatile("ld.global.cg.u16 %0, [%1];" : "=r"(a) : "l"(global));
  if constexpr (BYTES == 1) asm volatile("ld.global.cg.u8 %0, [%1];" : "=r"(a) : "l"(global));
  Chunk<BYTES> chunk;
  chunk.words[0] = a;
  if constexpr (BYTES >= 8) chunk.words[1] = b;
  if constexpr (BYTES == 16) chunk.words[2] = c, chunk.words[3] = d;
  return chunk;
}

template <int BYTES> inline void write(void* address, Chunk<BYTES> chunk) {
  // Left to itself, NVRTC 13.0 splits some 16-byte stores to global memory into four words.
  if constexpr (BYTES == 16) {
    if (__isGlobal(address)) {
      asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(chunk.words[0]),
                   "r"(chunk.words[1]), "r"(chunk.words[2]), "r"(chunk.words[3]) : "memory");
      return;
    }
  }
  *static_cast<Chunk<BYTES>*>(address) = chunk;
}

template <class T> inline void atomic_add(T* address, T x) { atomicAdd(address, x); }
template <class T> inline void atomic_max(T* address, T x) { atomicMax(address, x); }
template <class T> inline void atomic_min(T* address, T x) { atomicMin(address, x); }

// Two or four neighbours in global memory at once. It needs sm_90.
template <int N> inline void atomic_add_vector(f32* global, const f32* x) {
  if constexpr (N == 2)
    asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(global), "f"(x[0]), "f"(x[1])
                 : "memory");
  else
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(global), "f"(x[0]),
                 "f"(x[1]), "f"(x[2]), "f"(x[3]) : "memory");
}

// A load of a word that other threads may be changing by atomics. It does not come from L1.
template <class T> inline T peek(const volatile T* address) { return *address; }

template <class T> inline T compare_and_swap(T* address, T expected, T desired) {
  return atomicCAS(address, expected, desired);
}

}  // namespace hardware

// Bit n of the result is lane n's vote.
inline u32 ballot(bool vote) { return __ballot_sync(~0u, vote); }

// The block's dynamic shared memory, aligned as swizzled tiles need it.
template <class T> inline T* dynamic_shared() {
  extern __shared__ __align__(1024) u8 dynamic_shared_bytes[];
  return reinterpret_cast<T*>(dynamic_shared_bytes);
}

// Dependent launch: wait until the previous kernel has ended and its writes can be seen.
// The next kernel may then start, and run as far as this call. Letting each start sooner lets a
// chain of waiting kernels pile up: an LSTM's step took 3.2 ms that way on an H200, and 2.5 so.
inline void wait_for_predecessor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Its two halves, for a kernel that lets the next one start later or sooner.
inline void wait_for_predecessor_alone() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

inline void start_successor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Ask for a line to be brought into L2. It is only a hint, so it may come before that wait.
inline void prefetch_line(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

// Start copying 16 aligned bytes. If not `valid`, nothing is read and zeros are written.
inline void copy_async16(void* shared, const void* global, bool valid = true) {
  u32 destination = __cvta_generic_to_shared(shared);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(destination), "l"(global),
               "r"(valid ? 16 : 0)
               : "memory");
}

// The same, and L2 fetches the rest of the line too.
inline void copy_async16_of_line(void* shared, const void* global) {
  u32 destination = __cvta_generic_to_shared(shared);
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(destination), "l"(global)
               : "memory");
}

// As `copy_async16`, or nothing at all. The compiler would branch around an `if`.
inline void copy_async16_if(bool condition, void* shared, const void* global, bool valid) {
  u32 destination = __cvta_generic_to_shared(shared);
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async.cg.shared.global [%0], [%1], 16, %2; }"
      :: "r"(destination), "l"(global), "r"(valid ? 16 : 0), "r"(int(condition)) : "memory");
}

// Close a group: the copies that this thread has started since the last one.
inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Wait until at most PENDING of this thread's groups are unfinished.
template <int PENDING> inline void wait_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}
