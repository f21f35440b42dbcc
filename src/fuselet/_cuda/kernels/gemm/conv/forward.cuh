// A convolution as an implicit GEMM: M runs over pixels, N over output channels, and K over taps
// and input channels. The gradient of the images (dgrad) is such a convolution too.
#pragma once

#include "gemm/conv/images.cuh"
#include "gemm/conv/store.cuh"

namespace gemm {

// The filter is TRANSPOSED if its output channels are contiguous.
template <class Tiles, class Images, bool TRANSPOSED> struct Convolution {
  static constexpr bool A_TRANSPOSED = false, B_TRANSPOSED = TRANSPOSED;
  static constexpr int LOADER_REGISTERS = 40;

  Images images;
  TensorMap filter;

  void prefetch() const { images.prefetch(), prefetch_map(filter); }

  struct Loader {
    const Convolution& from;
    typename Images::Place corners[Tiles::ROW_BLOCKS];
    int left, tap_index = 0, channel = 0;

    Loader(const Convolution& from, Task task)
        : from(from), left(task.column * Tiles::COLUMN_BLOCKS * BLOCK) {
      auto corner = from.images.boxes.corner(task.row * Tiles::ROW_BLOCKS);
#pragma unroll
      for (int i = 0; i < Tiles::ROW_BLOCKS; ++i)
        corners[i] = corner, from.images.boxes.advance(corner);
    }

    void load(Stage<Tiles>& stage, Barrier& landed) {
      const auto tap = from.images.taps[tap_index];
#pragma unroll
      for (int i = 0; i < Tiles::ROW_BLOCKS; ++i)
        from.images.load(&stage.a[i], landed, tap, channel, corners[i]);
#pragma unroll
      for (int i = 0; i < Tiles::COLUMN_BLOCKS; ++i) {
        const int column = left + i * BLOCK;
        load_share<Tiles>(stage.b[i], from.filter, landed, TRANSPOSED ? column : channel,
                          (TRANSPOSED ? channel : column) + first_shared_line<Tiles>(),
                          tap.filter_x, tap.filter_y);
      }
      channel += BLOCK_K<Tiles>;
      if (channel == from.images.channel_blocks * BLOCK_K<Tiles>) channel = 0, ++tap_index;
    }
  };
};

// An epilogue for the lines of boxes, around one whose rows are the offsets of pixels.
template <int RANK, class Offset, class Inner> struct AtPixels {
  using Loaded = typename Inner::Loaded;

  Inner inner;
  Offset strides[RANK + 1];
  Pixel<RANK> end;
  Boxes<RANK> boxes;

  // A pixel's offset, and whether it lies in the result.
  bool locate(Pixel<RANK> pixel, Offset& offset) const {
    bool inside = true;
    offset = 0;
#pragma unroll
    for (int a = 0; a <= RANK; ++a)
      offset += pixel.at[a] * strides[a], inside &= pixel.at[a] < end.at[a];
    return inside;
  }

  bool locate(u32 row, Offset& offset) const {
    return locate(boxes.corner(row / BLOCK) + boxes.offset(row % BLOCK), offset);
  }

  Loaded fetch(u32 row, u32 vector) const {
    Offset offset;
    return inner.fetch(locate(row, offset) ? offset : 0, vector);
  }

  template <class Values, class Sums>
  void finish(u32 row, u32 vector, Values values, const Loaded& loaded, Sums& sums) const {
    if (Offset offset; locate(row, offset)) inner.finish(offset, vector, values, loaded, sums);
  }
};

// The output for float32, whose stores fill whole sectors straight from the registers. The loop
// over the rows of blocks is not unrolled, which keeps the code short. The rows move up instead.
template <class Tiles, class Pixels> struct StoreSums {
  static constexpr bool TRANSPOSED = Accumulators<Tiles>::TRANSPOSED;
  using Row = f32[Tiles::COLUMN_BLOCKS][32];
  struct Shared {};

  Pixels pixels;

  void write(const Accumulators<Tiles>& tile, Task task, Shared&, int) const {
    Row rows[Tiles::ROW_BLOCKS];
    each_sum<Tiles::ROW_BLOCKS>([&](int r, int c, int i) { rows[r][c][i] = tile.block(r, c)[i]; });
    auto corner = pixels.boxes.corner(task.row * Tiles::ROW_BLOCKS);
#pragma unroll 1
    for (int row = 0; row < Tiles::ROW_BLOCKS; ++row, pixels.boxes.advance(corner)) {
      // A thread's sums are pairs of neighbouring columns, in two rows. Either may be the pixels.
#pragma unroll
      for (int i = 0; i < 32; ++i) {
        if (TRANSPOSED ? i & 2 : i & ~2) continue;
        const u32 line = TRANSPOSED ? fragment_column(i) : fragment_row(i);
        if (i64 at; pixels.locate(corner + pixels.boxes.offset(line), at))
          store_pixel(rows[0], i, at, task.column * Tiles::COLUMN_BLOCKS * BLOCK);
      }
      each_sum<Tiles::ROW_BLOCKS - 1>(
          [&](int r, int c, int i) { rows[r][c][i] = rows[r + 1][c][i]; });
    }
  }

  void store_pixel(const Row& row, int first, i64 at, u32 left) const {
#pragma unroll
    for (int column = 0; column < Tiles::COLUMN_BLOCKS; ++column)
#pragma unroll
      for (int i = 0; i < (TRANSPOSED ? 4 : 32); i += TRANSPOSED ? 2 : 4) {
        const f32* sums = row[column] + first + i;
        const u32 channel =
            left + column * BLOCK + (TRANSPOSED ? fragment_row(i) : fragment_column(i));
        if (channel >= pixels.inner.channels) continue;
        if constexpr (TRANSPOSED) pixels.inner.put(at, channel, Vector<f32, 1>::of({sums[0]}));
        else pixels.inner.put(at, channel, Vector<f32, 2>::of({sums[0], sums[1]}));
      }
  }

  template <int ROWS, class Visit> static void each_sum(Visit visit) {
#pragma unroll
    for (int n = 0; n < ROWS * Tiles::COLUMN_BLOCKS * 32; ++n)
      visit(n / 32 / Tiles::COLUMN_BLOCKS, n / 32 % Tiles::COLUMN_BLOCKS, n % 32);
  }
};

}  // namespace gemm
