// Shared memory in which each thread keeps the vectors that it has asked for ahead of their use.
// No thread reads another's, so `commit_copies` and `wait_copies` are all the order that it needs.
#pragma once

#include "prelude/vector.cuh"

// A load for which some threads swap the two halves of the vector. Neighbours that load 32 bytes
// each from shared memory then use all its banks at once, and so do those that load 16.
template <int N, class T> inline Vector<T, N> load_swapped(const T* address) {
  constexpr int WORDS = Vector<T, N>::BYTES / 8;
  const u32 swaps = (threadIdx.x / 4 ^ threadIdx.x / 8) % 2;
  Vector<T, N> vector{};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const auto part = load<N / 2>(address + (half ^ swaps) * (N / 2));
#pragma unroll
    for (int i = 0; i < WORDS; ++i) vector.lay(4 * (half * WORDS + i), part.word(i));
  }
  return vector;
}

template <int THREADS> struct Ring {
  u8* own;  // A thread's chunks of 16 bytes lie THREADS chunks apart.

  explicit Ring(u8* shared) : own(shared + 16 * threadIdx.x) {}

  Ring from(u32 chunk) const {
    Ring later = *this;
    later.own += chunk * (16 * THREADS);
    return later;
  }

  template <int N, class T> void fetch(const T* global) const {
#pragma unroll
    for (int i = 0; i < Vector<T, N>::CHUNKS; ++i)
      copy_async16_of_line(from(i).own, global + i * (16 / sizeof(T)));
  }

  template <int N, class T> void read(Vector<T, N>& vector) const {
#pragma unroll
    for (int i = 0; i < Vector<T, N>::CHUNKS; ++i)
      vector.chunks[i] = hardware::read<16>(from(i).own);
  }

  template <class T> void read_swapped(Vector<T, 16>& bytes) const {
    bytes = load_swapped<16>(reinterpret_cast<const T*>(own));
  }
};

// The block copies COUNT elements in vectors of WIDTH. A barrier must follow.
template <int COUNT, int WIDTH, int THREADS, class T>
inline T* copied_by_block(T* shared, const T* global) {
  constexpr int STEPS = (COUNT / WIDTH + THREADS - 1) / THREADS, HELD = STEPS < 4 ? STEPS : 4;
#pragma unroll 1
  for (u32 first = threadIdx.x * WIDTH; first < COUNT; first += HELD * THREADS * WIDTH) {
    Vector<T, WIDTH> held[HELD];
#pragma unroll
    for (int i = 0; i < HELD; ++i)
      held[i] = load<WIDTH>(global + min(first + i * THREADS * WIDTH, u32(COUNT - WIDTH)));
#pragma unroll
    for (int i = 0; i < HELD; ++i)
      if (const u32 at = first + i * THREADS * WIDTH; at < COUNT) store(shared + at, held[i]);
  }
  return shared;
}
