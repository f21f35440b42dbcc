// Runs of neighbouring elements, moved by the widest instructions and kept packed in registers.
#pragma once

#include "prelude/convert.cuh"

// Index one only by constants or unrolled loop counters, or it moves to local memory.
template <class T, int N> struct Vector {
  static constexpr int BYTES = N * sizeof(T);
  static constexpr int CHUNK_BYTES = BYTES < 16 ? BYTES : 16;
  static constexpr int CHUNKS = BYTES / CHUNK_BYTES;

  Chunk<CHUNK_BYTES> chunks[CHUNKS];

  Wide<T> get(int i) const {
    if constexpr (is_same<T, c128>) {
      return bit_cast<T>(chunks[i]);
    } else if constexpr (is_same<T, c64>) {
      return {bit_cast<f32>(word(2 * i)), bit_cast<f32>(word(2 * i + 1))};
    } else if constexpr (sizeof(T) == 8) {
      return bit_cast<T>(u64(word(2 * i + 1)) << 32 | word(2 * i));
    } else if constexpr (is_same<T, bf16>) {
      return bit_cast<f32>(i % 2 ? word(i / 2) & 0xffff0000 : word(i / 2) << 16);
#if __CUDA_ARCH__ >= 890
    } else if constexpr (is_same<T, f8_e4m3fn>) {
      u32 pair = hardware::from_e4m3_pair(word(i / 4), i / 2 % 2);
      return hardware::from_f16(pair >> i % 2 * 16);
#endif
    } else {
      return widen(stored(i));
    }
  }

  // An element of at most four bytes, as it is in memory.
  T stored(int i) const {
    int byte = i * sizeof(T);
    return from_bits<T>(word(byte / 4) >> byte % 4 * 8);
  }

  static Vector saturated(const f32 (&values)[N]) {
    Vector vector{};
#pragma unroll
    for (int i = 0; i < N; i += 2)
      vector.lay(i, pack_saturated<T>(values[i], N > 1 ? values[i + 1] : 0));
    return vector;
  }

  static Vector of(const Wide<T> (&values)[N]) {
    Vector vector{};
    if constexpr (is_narrow<T> && N > 1) {
#pragma unroll
      for (int i = 0; i < N; i += 2) vector.lay(i * sizeof(T), pack<T>(values[i], values[i + 1]));
    } else if constexpr (is_same<T, c128>) {
#pragma unroll
      for (int i = 0; i < N; ++i) vector.chunks[i] = bit_cast<Chunk<16>>(values[i]);
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        auto bits = bits_of(narrow<T>(values[i]));
        vector.lay(i * sizeof(T), u32(bits));
        if constexpr (sizeof(T) == 8) vector.lay(i * 8 + 4, u32(bits >> 32));
      }
    }
    return vector;
  }

  u32 word(int i) const { return chunks[i / 4].words[i % 4]; }

  // Put bits over the zeros that start at a byte.
  void lay(int byte, u32 bits) { chunks[byte / 16].words[byte / 4 % 4] |= bits << byte % 4 * 8; }
};

// An element of several vectors, as if they were one.
template <class T, int N, class... Rest>
inline Wide<T> element_among(int i, const Vector<T, N>& first, const Rest&... rest) {
  if constexpr (sizeof...(Rest) > 0) {
    if (i >= N) return element_among(i - N, rest...);
  }
  return first.get(i);
}

// The address, global or shared, must be aligned as the vector is. A load that comes before
// `wait_for_predecessor` must be FROM_L2, since L1 may hold stale lines until then.
template <int N, bool FROM_L2 = false, class T> inline Vector<T, N> load(const T* address) {
  using V = Vector<T, N>;
  V vector;
#pragma unroll
  for (int i = 0; i < V::CHUNKS; ++i) {
    const T* chunk = address + i * (N / V::CHUNKS);
    if constexpr (FROM_L2) vector.chunks[i] = hardware::read_from_l2<V::CHUNK_BYTES>(chunk);
    else vector.chunks[i] = hardware::read<V::CHUNK_BYTES>(chunk);
  }
  return vector;
}

template <class T, int N> inline void store(T* address, Vector<T, N> vector) {
  using V = Vector<T, N>;
#pragma unroll
  for (int i = 0; i < V::CHUNKS; ++i)
    hardware::write(address + i * (N / V::CHUNKS), vector.chunks[i]);
}
