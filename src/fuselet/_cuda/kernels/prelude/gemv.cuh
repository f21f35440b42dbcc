// What the kernels of thin products call, beside what all generated kernels do.
#pragma once

#include "hardware/uncached.cuh"

// As `load`, from global memory. Before `wait_for_predecessor`, the nearer cache may be stale.
template <int N, class T> inline Vector<T, N> load_from_l2(const T* address) {
  using V = Vector<T, N>;
  V vector;
#pragma unroll
  for (int i = 0; i < V::CHUNKS; ++i)
    vector.chunks[i] = hardware::read_from_l2<V::CHUNK_BYTES>(address + i * (N / V::CHUNKS));
  return vector;
}

// Every block holds the same values, and each stores a share of them.
template <int COUNT, class T> inline void copy_as_grid(T* out, const T* values) {
  for (u32 i = blockIdx.x * blockDim.x + threadIdx.x; i < COUNT; i += gridDim.x * blockDim.x)
    out[i] = values[i];
}
