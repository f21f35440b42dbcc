// Host twins of the instructions that the prelude rests on.
#pragma once

#include "prelude/types.cuh"

namespace hardware {

inline u32 to_bf16(f32 x) {
  u32 bits = bits_of(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline u32 to_bf16_pair(f32 low, f32 high) { return to_bf16(low) | to_bf16(high) << 16; }

inline u32 to_f16_pair(f32 low, f32 high) {
  return sim::encode(low, 5, 10, 0x7c00) | sim::encode(high, 5, 10, 0x7c00) << 16;
}

inline f32 from_f16(u16 bits) { return sim::decode_f16(bits); }

inline u32 to_e4m3_pair(f32 low, f32 high) {
  return sim::encode(low, 4, 3, 0x7e) | sim::encode(high, 4, 3, 0x7e) << 8;
}

inline u32 from_e4m3_pair(u32 word, bool upper) {
  const u16 codes = word >> 16 * upper;
  auto value = [](u32 code) {
    f32 x = from_f16((code & 0x80) << 8 | (code & 0x7f) << 7) * 256;
    return (code & 0x7f) == 0x7f ? bit_cast<f32>(0x7fc00000) : x;
  };
  return to_f16_pair(value(codes & 0xff), value(codes >> 8));
}

inline u32 to_e5m2_pair(f32 low, f32 high) {
  return sim::encode(low, 5, 2, 0x7b) | sim::encode(high, 5, 2, 0x7b) << 8;
}

inline f32 flushed(f32 x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }
inline f32 exp2(f32 x) { return flushed(exp2f(x)); }
inline f32 log2(f32 x) { return log2f(flushed(x)); }
inline f32 reciprocal(f32 x) { return flushed(1 / flushed(x)); }
inline f32 rsqrt(f32 x) { return rsqrtf(flushed(x)); }
inline f32 sqrt(f32 x) { return sqrtf(flushed(x)); }

// As coarse as the instruction, so that a use where accuracy matters fails here too.
inline f32 tanh(f32 x) {
  return x != x ? x : bit_cast<f32>((bits_of(tanhf(x)) + 0x800) & ~0xfffu);
}

inline f32 clamp_to_unit(f32 x) { return x > 1 ? 1 : x > 0 ? x : 0; }

inline u32 to_sticky_f16(f32 x) {
  if (x != x) return 0x7fff;
  u32 nearest = to_f16_pair(x, 0);
  return (nearest - (fabsf(from_f16(nearest)) > fabsf(x))) | ((bits_of(x) & 0xffff) != 0);
}

inline u32 to_sticky_f16_pair(f32 low, f32 high) {
  return to_sticky_f16(low) | to_sticky_f16(high) << 16;
}

inline f32 fma_f16(u16 a, u16 b, u16 c) { return fmaf(from_f16(a), from_f16(b), from_f16(c)); }

inline u32 fma_f16_pair(u32 a, u32 b, u32 c) {
  return to_f16_pair(fma_f16(a, b, c), fma_f16(a >> 16, b >> 16, c >> 16));
}

inline u32 ramp_f16_pair(u32 a, u32 b, u32 c) {
  a &= 0x7fff7fff;
  f32 low = fma_f16(a, b, c), high = fma_f16(a >> 16, b >> 16, c >> 16);
  return to_f16_pair(clamp_to_unit(low), clamp_to_unit(high));
}

inline f32 max_or_nan(f32 a, f32 b) { return a != a || b != b ? a + b : a > b ? a : b; }
inline f32 min_or_nan(f32 a, f32 b) { return a != a || b != b ? a + b : a < b ? a : b; }

inline f32 canonical(f32 x) { return x != x ? bit_cast<f32>(0x7fffffff) : x == 0 ? 0 : x; }

template <class T> inline u32 greater_magnitudes(u32 a, u32 b) {
  u32 signs = (a ^ b) & 0x80008000;
  return signs | max(a & 0x7fff, b & 0x7fff) | max(a & 0x7fff0000, b & 0x7fff0000);
}

// As on the GPU, low halves that are not zero would spoil the result.
template <class Operation> inline f32 on_bf16_pairs(f32 a, f32 b, Operation operation) {
  auto half = [&](int shift) {
    auto of = [&](f32 pair) { return bit_cast<f32>(bits_of(pair) >> shift << 16); };
    return operation(of(a), of(b));
  };
  return bit_cast<f32>(to_bf16_pair(half(0), half(16)));
}

inline f32 add_bf16(f32 a, f32 b) { return on_bf16_pairs(a, b, [](f32 x, f32 y) { return x + y; }); }
inline f32 sub_bf16(f32 a, f32 b) { return on_bf16_pairs(a, b, [](f32 x, f32 y) { return x - y; }); }
inline f32 mul_bf16(f32 a, f32 b) { return on_bf16_pairs(a, b, [](f32 x, f32 y) { return x * y; }); }

inline f32 masked(f32 x, bool keeps) { return keeps ? x : x * 0; }
inline u32 add_by_multiplier(u32 a, u32 b) { return a + b; }
template <class T> inline T opaque(T x) { return x; }

inline u32 permute_bytes(u32 low, u32 high, u32 choice) {
  u32 word = 0;
  for (int n = 0; n < 4; ++n)
    word |= u32(u8((u64(high) << 32 | low) >> 8 * (choice >> 4 * n & 7))) << 8 * n;
  return word;
}

inline int count_ones(u64 x) { return __builtin_popcountll(x); }
inline int count_leading_zeros(u64 x) { return x ? __builtin_clzll(x) : 64; }

inline u32 byte_of(u64 x, u32 n) { return x >> 8 * n & 0xff; }

inline u32 shuffle(u32 x, int lane, int width) {
  return sim::gather<sim::WARP>(x)[(threadIdx.x % 32 & -width) + (lane & (width - 1))];
}

inline u32 shuffle_xor(u32 x, int mask) { return shuffle(x, threadIdx.x ^ mask, 32); }

inline u32 shuffle_up(u32 x, int by, int width) {
  int lane = threadIdx.x % width;
  return shuffle(x, lane < by ? lane : lane - by, width);
}

inline u32 greatest_in_warp(u32 x) {
  const u32* all = sim::gather<sim::WARP>(x);
  for (int lane = 0; lane < 32; ++lane) x = max(x, all[lane]);
  return x;
}

inline u32 lanes_with_byte(u32 byte) {
  const u32* bytes = sim::gather<sim::WARP>(byte);
  u32 lanes = 0;
  for (int lane = 0; lane < 32; ++lane) lanes |= u32(bytes[lane] == byte) << lane;
  return lanes;
}

inline void post(u32* global, u32 word) { *global = word; }

// Zero means that nothing is posted yet. Only an earlier block or another thread can change that.
inline u32 read_posted(const u32* global) {
  if (!*global) sim::wait_until([=] { return *global != 0; }, "a word to be posted");
  return *global;
}

inline void post(u64* global, u64 tagged) { *global = tagged; }

inline u32 await_post(const u64* global, u32 tag) {
  sim::wait_until([=] { return *global >> 32 == tag; }, "another block's post");
  return u32(*global);
}

template <int BYTES> inline Chunk<BYTES> read(const void* address) {
  sim::check_aligned(address, BYTES);
  return *static_cast<const Chunk<BYTES>*>(address);
}

template <int BYTES> inline Chunk<BYTES> read_from_l2(const void* global) {
  return read<BYTES>(global);
}

template <int BYTES> inline void write(void* address, Chunk<BYTES> chunk) {
  sim::check_aligned(address, BYTES);
  *static_cast<Chunk<BYTES>*>(address) = chunk;
}

template <class T> inline void atomic_add(T* address, T x) { atomicAdd(address, x); }
template <class T> inline void atomic_max(T* address, T x) { *address = max(*address, x); }
template <class T> inline void atomic_min(T* address, T x) { *address = min(*address, x); }

template <int N> inline void atomic_add_vector(f32* global, const f32* x) {
  read<4 * N>(global);  // This checks the alignment.
  for (int i = 0; i < N; ++i) atomicAdd(global + i, x[i]);
}

template <class T> inline T peek(const T* address) { return *address; }

template <class T> inline T compare_and_swap(T* address, T expected, T desired) {
  return atomicExch(address, *address == expected ? desired : *address);
}

}  // namespace hardware

inline u32 ballot(bool vote) {
  const u8* votes = sim::gather<sim::WARP>(u8(vote));
  u32 bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= u32(votes[lane] == 1) << lane;
  return bits;
}

template <class T> inline T* dynamic_shared() { return static_cast<T*>(sim::dynamic_shared()); }

// Launches never overlap here.
inline void wait_for_predecessor() {}
inline void wait_for_predecessor_alone() {}
inline void start_successor() {}
inline void prefetch_line(const void*) {}

inline void copy_async16(void* shared, const void* global, bool valid = true) {
  sim::start_copy(shared, global, 16, valid ? 16 : 0);
}

inline void copy_async16_of_line(void* shared, const void* global) { copy_async16(shared, global); }

inline void copy_async16_if(bool condition, void* shared, const void* global, bool valid) {
  if (condition) copy_async16(shared, global, valid);
}

inline void commit_copies() { sim::commit_copies(); }
template <int PENDING> inline void wait_copies() { sim::wait_copies(PENDING); }
