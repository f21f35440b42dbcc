// Making the words of an MMA's operands. T is bf16 or f16, and a word holds a pair of them.
#pragma once

#include "hardware/mma.cuh"

namespace fragments {

using hardware::permute_bytes;

// Element i of one vector in the low half of a word, and element j of another in the high half.
// A byte is the low one of its half.
template <class T, int M, int N>
inline u32 halves(const Vector<T, M>& low, int i, const Vector<T, N>& high, int j) {
  const int a = i * sizeof(T), b = j * sizeof(T), next = sizeof(T) == 2 ? 0x1010 : 0;
  const u32 choice = (a % 4 | (4 + b % 4) << 8) * 0x11 + next;
  return permute_bytes(low.word(a / 4), high.word(b / 4), choice);
}

inline u32 halves(u8 low, u8 high) { return low | high << 16; }

// The low bytes of the halves of two words, in order.
inline u32 quarters(u32 low, u32 high) { return permute_bytes(low, high, 0x6420); }

// The pair of twice +-2^EXPONENT.
template <class T, int EXPONENT, bool NEGATIVE = false>
constexpr u32 POWER =
    0x10001u * (NEGATIVE << 15 | (is_same<T, bf16> ? (127 + EXPONENT) << 7 : (15 + EXPONENT) << 10));
constexpr u32 MINUS_ZERO = 0x80008000;

template <class T> inline u32 fma(u32 a, u32 b, u32 c) {
  return is_same<T, bf16> ? hardware::fma_bf16_pair(a, b, c) : hardware::fma_f16_pair(a, b, c);
}

// Rounding once gives the same bits as computing in f32 and then rounding.
template <class T> inline u32 mul(u32 a, u32 b) { return fma<T>(a, b, MINUS_ZERO); }
template <class T> inline u32 add(u32 a, u32 b) { return fma<T>(a, POWER<T, 0>, b); }
template <class T> inline u32 sub(u32 a, u32 b) { return fma<T>(b, POWER<T, 0, true>, a); }

// Converts the low bytes of the halves. The code of a small float counts its least subnormal, so
// scaling converts a byte exactly, without the slow conversion unit.
template <class T, bool SIGNED> inline u32 from_bytes(u32 bytes) {
  const u32 counts = hardware::mask_and_flip(bytes, 0x00ff00ff, SIGNED * 0x00800080);
  constexpr int UP = is_same<T, bf16> ? 126 : 15, REST = is_same<T, bf16> ? 7 : 9;
  return mul<T>(fma<T>(counts, POWER<T, UP>, SIGNED * POWER<T, 7 - REST, true>), POWER<T, REST>);
}

// One multiplication puts the sign and the magnitude of two FP4 codes in their places.
template <class T> inline u32 from_fp4(u32 nibbles) {
  constexpr int SHIFT = is_same<T, bf16> ? 6 : 9;
  const u32 codes = nibbles & 0x000f000f;
  const u32 spread = is_same<T, bf16> ? codes * 0x1040 : codes << 12 | codes << SHIFT;
  return mul<T>(spread & 0x10001 * (0x8000 | 7 << SHIFT), POWER<T, is_same<T, bf16> ? 126 : 14>);
}

}  // namespace fragments
