// The epilogue that only stores a convolution's result. Its rows are the offsets of pixels.
#pragma once

#include "prelude/vector.cuh"

// Unless WHOLE, a pixel's channels need be neither aligned nor contiguous.
template <class T, bool WHOLE> struct StoreChannels {
  T* first;
  i64 channel_stride;
  u32 channels;

  struct Loaded {};
  Loaded fetch(i64, u32) const { return {}; }

  template <int N> void put(i64 pixel, u32 channel, Vector<T, N> values) const {
    if constexpr (WHOLE) return store(first + pixel + channel, values);
#pragma unroll
    for (int i = 0; i < N; ++i)
      if (channel + i < channels) first[pixel + (channel + i) * channel_stride] = values.stored(i);
  }

  template <int N>
  void finish(i64 pixel, u32 vector, Vector<T, N> values, Loaded, f32 (&)[1][N]) const {
    put(pixel, N * vector, values);
  }
};
