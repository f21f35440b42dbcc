// Host twins of Hopper's warpgroup MMAs, with descriptors decoded as the PTX manual defines
// them. An MMA reads shared memory and updates its accumulators only when it is waited for.
#pragma once

#include "prelude/convert.cuh"
#include "hardware/tma.cuh"

template <bool Transposed> struct MatrixDescriptor { u64 bits; };

namespace sim {

struct Fragment { u32 registers[4]; };

// One thread's share of an MMA.
struct Product {
  void (*run)(const Product&);
  float* d;
  int count, group;  // `group` counts the commits since it was started, from -1.
  bool accumulate, a_in_registers, a_transposed, b_transposed;
  u64 a, b;
  Fragment quad[4];  // The registers of the four lanes that hold this thread's rows of `a`.
};

__shared__ Queue<Product, 48> products[768];

inline auto& own_products() { return products[cluster_rank() * blockDim.x + threadIdx.x]; }

// The tensor cores ignore the low 13 bits of a float32.
template <class T> inline float operand_value(const void* address) {
  float value = widen(*static_cast<const T*>(address));
  return sizeof(T) == 4 ? bit_cast<float>(bits_of(value) & ~0x1fffu) : value;
}

// The K elements of one row of `a` or column of `b`.
template <class T> void read_line(float* line, u64 descriptor, bool transposed, u32 index) {
  constexpr u32 WIDTHS[] = {0, 128, 64, 32};
  const u32 width = WIDTHS[descriptor >> 62], start = (descriptor & 0x3fff) << 4;
  const u32 leading = (descriptor >> 16 & 0x3fff) << 4, stride = (descriptor >> 32 & 0x3fff) << 4;
  if (!width || descriptor & 0x3fffc000c000c000) fail("unsupported descriptor %llx", descriptor);
  const char* origin = static_cast<const char*>(shared_pointer(start)) - start;
  for (u32 k = 0, byte = index * sizeof(T); k < 32 / sizeof(T); ++k) {
    u32 offset = transposed ? byte / width * leading + byte % width + k / 8 * stride + k % 8 * width
                            : index / 8 * stride + index % 8 * width + k * sizeof(T);
    line[k] = operand_value<T>(origin + swizzled(start + offset, width));
  }
}

template <class T> void run_product(const Product& product) {
  constexpr int K = 32 / sizeof(T);
  const int lane = threadIdx.x % 32, row = threadIdx.x % 128 / 32 * 16 + lane / 4;
  float a[2][K], b[K];
  for (int half = 0; half < 2; ++half) {
    if (!product.a_in_registers)
      read_line<T>(a[half], product.a, product.a_transposed, row + 8 * half);
    else for (int k = 0, byte = 0; k < K; ++k, byte += sizeof(T)) {
      const u32& word = product.quad[byte % 16 / 4].registers[half + byte / 16 * 2];
      a[half][k] = operand_value<T>(reinterpret_cast<const char*>(&word) + byte % 4);
    }
  }
  for (int column = 0; column < product.count / 2; ++column) {
    read_line<T>(b, product.b, product.b_transposed, column / 2 * 8 + lane % 4 * 2 + column % 2);
    for (int half = 0; half < 2; ++half) {
      float& d = product.d[column / 2 * 4 + half * 2 + column % 2];
      float sum = product.accumulate ? d : 0;
      for (int k = 0; k < K; ++k) sum += a[half][k] * b[k];
      d = sum;
    }
  }
}

}  // namespace sim

template <class T, int Count, bool TransposedA, bool TransposedB>
inline void wgmma(float (&d)[Count], MatrixDescriptor<TransposedA> a,
                  MatrixDescriptor<TransposedB> b, bool accumulate) {
  static_assert(Count % 8 == 0 && Count <= 128 && (sizeof(T) == 2 || !(TransposedA | TransposedB)));
  sim::own_products().push() = {sim::run_product<T>, d, Count, -1, accumulate,
                                       false, TransposedA, TransposedB, a.bits, b.bits};
}

template <class T, int Count, bool TransposedB>
inline void wgmma(float (&d)[Count], const u32* a, MatrixDescriptor<TransposedB> b,
                  bool accumulate) {
  const sim::Fragment* lanes = sim::gather<sim::WARP>(sim::Fragment{{a[0], a[1], a[2], a[3]}});
  wgmma<T>(d, MatrixDescriptor<false>{}, b, accumulate);
  auto& queue = sim::own_products();
  sim::Product& product = queue.items[queue.last];
  product.a_in_registers = true;
  memcpy(product.quad, lanes + threadIdx.x % 32 / 4 * 4, sizeof product.quad);
}

inline void wgmma_fence() { sim::sync_warpgroup(); }

inline void wgmma_commit() {
  auto& queue = sim::own_products();
  for (int i = 0; i <= queue.last; ++i) ++queue.items[i].group;
}

template <int Pending = 0> inline void wgmma_wait() {
  sim::sync_warpgroup();
  sim::own_products().drain([](const sim::Product& product) {
    if (product.group >= Pending) product.run(product);
    return product.group >= Pending;
  });
  sim::sync_warp();
}

template <class T, int Count> inline void pin(T (&)[Count]) {}

inline void store_fragment(void* row, const u32* a) {
  sim::check_aligned(row, 16);
  sim::shared_address(row);
  u32* const* rows = sim::gather<sim::WARP>(static_cast<u32*>(row));
  const int lane = threadIdx.x % 32;
  for (int matrix = 0; matrix < 4; ++matrix) rows[8 * matrix + lane / 4][lane % 4] = a[matrix];
}
