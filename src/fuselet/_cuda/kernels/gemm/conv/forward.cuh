// A convolution as an implicit GEMM: M runs over pixels, N over output channels, and K over taps
// and input channels. The gradient of the images (dgrad) is such a convolution too.
#pragma once

#include "gemm/conv/images.cuh"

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
    Pixel corners[Tiles::ROW_BLOCKS];
    int left, tap_index = 0, channel = 0;

    Loader(const Convolution& from, Task task)
        : from(from), left(task.column * Tiles::COLUMN_BLOCKS * BLOCK) {
      Pixel corner = from.images.boxes.corner(task.row * Tiles::ROW_BLOCKS);
#pragma unroll
      for (int i = 0; i < Tiles::ROW_BLOCKS; ++i)
        corners[i] = corner, from.images.boxes.advance(corner);
    }

    void load(Stage<Tiles>& stage, Barrier& landed) {
      const Tap tap = from.images.taps[tap_index];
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

// The epilogue that stores each row at its pixel.
template <class T> struct StorePixels {
  T* first;
  i64 x_stride, y_stride, image_stride;
  Pixel end;
  Boxes boxes;

  struct Loaded {};
  Loaded fetch(u32, u32) const { return {}; }

  void finish(u32 row, u32 vector, Vector<T, 8> values, const Loaded&, f32 (&)[1][8]) const {
    put(boxes.corner(row / BLOCK) + boxes.offset(row % BLOCK), 8 * vector, values);
  }

  template <int N> void put(Pixel at, u32 channel, Vector<T, N> values) const {
    T* pixel = first + at.image * image_stride + at.y * y_stride + at.x * x_stride;
    if (at.x < end.x && at.y < end.y && at.image < end.image) store(pixel + channel, values);
  }
};

// The output for float32, whose stores fill whole sectors straight from the registers.
template <class Tiles> struct StoreSums {
  struct Shared {};

  StorePixels<f32> pixels;
  u32 channels;

  void write(const Accumulators<Tiles>& tile, Task task, Shared&, int) const {
    constexpr bool TRANSPOSED = Accumulators<Tiles>::TRANSPOSED;
    Pixel corner = pixels.boxes.corner(task.row * Tiles::ROW_BLOCKS);
#pragma unroll
    for (int row = 0; row < Tiles::ROW_BLOCKS; ++row, pixels.boxes.advance(corner))
#pragma unroll
      for (int i = 0; i < 32; i += TRANSPOSED ? 1 : 2)
#pragma unroll
        for (int column = 0; column < Tiles::COLUMN_BLOCKS; ++column) {
          const f32* sums = tile.block(row, column) + i;
          const u32 line = TRANSPOSED ? fragment_column(i) : fragment_row(i);
          const u32 channel = (task.column * Tiles::COLUMN_BLOCKS + column) * BLOCK +
                              (TRANSPOSED ? fragment_row(i) : fragment_column(i));
          const Pixel at = corner + pixels.boxes.offset(line);
          if (channel >= channels) continue;
          if constexpr (TRANSPOSED) pixels.put(at, channel, Vector<f32, 1>::of({sums[0]}));
          else pixels.put(at, channel, Vector<f32, 2>::of({sums[0], sums[1]}));
        }
  }
};

}  // namespace gemm
