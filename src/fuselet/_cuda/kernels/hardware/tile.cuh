// A matrix in shared memory, laid out as both TMA and the tensor cores understand it.
//
// The columns are cut into panels of 128 bytes, and a panel holds all its rows one after another.
// Within a row, the 16-byte chunk c lies at c ^ (row % 8), so that a column of chunks spreads over
// all banks. The hardware swizzles addresses, not indices, so tiles start at multiples of 1024.
#pragma once

#include "prelude/vector.cuh"
#include "hardware/tma.cuh"
#include "hardware/wgmma.cuh"

// Where a thread's accumulator `index` lies among the 64 rows of its warpgroup.
inline int fragment_row(int index) {
  return threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4 + index / 2 % 2 * 8;
}

inline int fragment_column(int index) {
  return threadIdx.x % 4 * 2 + (index / 4 * 8 + index % 2);
}

// Part of a tile, as an operand of a chain of MMAs. Each step covers 32 bytes' worth of K.
template <bool Transposed, int PanelBytes>
struct TileOperand {
  u32 chunk;  // The address of its first element, in units of 16 bytes.

  MatrixDescriptor<Transposed> operator[](int step) const {
    // The leading offset leads to the next panel, and the stride to the next eight rows.
    constexpr u32 LEADING = Transposed ? PanelBytes / 16 : 1;
    constexpr u64 STRIDE = 1024 / 16, SWIZZLE_128 = 1;
    u32 bytes = Transposed ? step * 16 * 128 : step / 4 * PanelBytes + step % 4 * 32;
    return {SWIZZLE_128 << 62 | STRIDE << 32 | (chunk + (bytes / 16 + (LEADING << 16)))};
  }
};

// The left operand of a chain of MMAs, in registers.
struct RegisterOperand {
  const u32* registers;
  const u32* operator[](int step) const { return registers + 4 * step; }
};

template <class T, int Rows, int Columns>
struct alignas(1024) SharedTile {
  static constexpr int PANEL_COLUMNS = 128 / sizeof(T), CHUNK_COLUMNS = 16 / sizeof(T);
  static constexpr int PANELS = (Columns + PANEL_COLUMNS - 1) / PANEL_COLUMNS;
  static constexpr int BYTES = PANELS * Rows * 128;
  static_assert(Rows % 8 == 0, "the swizzle repeats every eight rows");

  T panels[PANELS][Rows][PANEL_COLUMNS];

  T* at(u32 row, u32 column) {
    return &panels[column / PANEL_COLUMNS][row][column % PANEL_COLUMNS ^ row % 8 * CHUNK_COLUMNS];
  }

  // Fills the tile with `BYTES` bytes, from a map whose box is (PANEL_COLUMNS, Rows, 1, 1).
  void load(const TensorMap& map, Barrier& landed, int column, int row, int z = 0, int w = 0) {
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      tma_load(panels[panel], map, landed, column + panel * PANEL_COLUMNS, row, z, w);
  }

  // To sum along the columns: the rows from `row`, a multiple of 8, on are M or N.
  TileOperand<false, Rows * 128> rows(int row = 0) const {
    return {first_chunk() + row * 8};
  }

  // To sum along the rows: the columns from the start of `panel` on are M or N.
  TileOperand<true, Rows * 128> columns(int panel = 0) const {
    return {first_chunk() + panel * Rows * 8};
  }

  // In a cluster, an address's high bits hold the block's rank.
  u32 first_chunk() const { return shared_offset(this) / 16 % (1 << 14); }
};

// Rounded to 16 bits, accumulators become the left operand of an MMA over their columns.
template <class T, int Count>
inline void pack_fragment(u32 (&packed)[Count / 2], const float (&values)[Count]) {
#pragma unroll
  for (int i = 0; i < Count / 2; ++i) packed[i] = pack<T>(values[2 * i], values[2 * i + 1]);
}

// A warp stores the first `rows` x `columns` of its 16 rows of accumulators, each row times its
// factor. They pass through `staging`, which is the warp's own, to leave in whole 128-byte lines.
template <class T, int Count>
inline void store_rows(T* first, i64 row_stride, int rows, int columns,
                       const float (&values)[Count], const float (&factors)[2],
                       SharedTile<T, 16, 64>& staging) {
  const int lane = threadIdx.x % 32, row = lane / 8, column = lane % 8 * 8;
  T* own = first + row * row_stride + column;
#pragma unroll
  for (int panel = 0; panel < (Count + 31) / 32; ++panel) {
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      const int index = 32 * panel + 8 * step;
      if (index >= Count) continue;
      u32 packed[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        packed[i] = pack<T>(values[index + 2 * i] * factors[i % 2],
                            values[index + 2 * i + 1] * factors[i % 2]);
      store_fragment(staging.at(lane % 16, 16 * step + lane / 16 * 8), packed);
    }
    __syncwarp();
    Chunk<16> chunks[4];
#pragma unroll
    for (int round = 0; round < 4; ++round)
      chunks[round] = hardware::read<16>(staging.at(4 * round + row, column));
    __syncwarp();
#pragma unroll
    for (int round = 0; round < 4; ++round)
      if (4 * round + row < rows && 64 * panel + column < columns)
        hardware::write(own + 4 * round * row_stride + 64 * panel, chunks[round]);
  }
}

// Starts `d = a @ b`, or adds that to `d`, over `Depth` elements of K, as one committed group.
template <class T, int Depth, int Count, class A, class B>
inline void start_product(float (&d)[Count], A a, B b, bool accumulate) {
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < Depth * (int)sizeof(T) / 32; ++step)
    wgmma<T>(d, a[step], b[step], accumulate || step > 0);
  wgmma_commit();
}
