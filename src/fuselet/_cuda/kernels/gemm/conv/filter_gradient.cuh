// The gradient of a filter (wgrad) as an implicit GEMM: M runs over taps and input channels, N over
// output channels, and K over pixels.
#pragma once

#include "gemm/conv/images.cuh"

namespace gemm {

template <class Tiles, class Images> struct FilterGradient {
  static constexpr bool A_TRANSPOSED = true, B_TRANSPOSED = true;
  static constexpr int LOADER_REGISTERS = 40;

  Images images;
  TensorMap cotangent;

  void prefetch() const { images.prefetch(), prefetch_map(cotangent); }

  struct Loader {
    const FilterGradient& from;
    typename Images::Tap taps[Tiles::ROW_BLOCKS];
    int channels[Tiles::ROW_BLOCKS], left;
    typename Images::Place corner;

    Loader(const FilterGradient& from, Task task)
        : from(from),
          left(task.column * Tiles::COLUMN_BLOCKS * BLOCK),
          corner(from.images.boxes.corner(task.first_step)) {
      const Images& images = from.images;
#pragma unroll
      for (int i = 0; i < Tiles::ROW_BLOCKS; ++i) {
        const u32 block = task.row * Tiles::ROW_BLOCKS + i;
        taps[i] = images.taps[min(block / images.channel_blocks, images.tap_count - 1)];
        channels[i] = block % images.channel_blocks * BLOCK;
      }
    }

    void load(Stage<Tiles>& stage, Barrier& landed) {
#pragma unroll
      for (int i = 0; i < Tiles::ROW_BLOCKS; ++i)
        from.images.load(&stage.a[i], landed, taps[i], channels[i], corner);
      const auto share = corner + from.images.boxes.offset(first_shared_line<Tiles>());
#pragma unroll
      for (int i = 0; i < Tiles::COLUMN_BLOCKS; ++i)
        share.visit([&](auto... at) {
          load_share<Tiles>(stage.b[i], from.cotangent, landed, left + i * BLOCK, at...);
        });
      from.images.boxes.advance(corner);
    }
  };
};

// The epilogue that stores a dense filter [tap, input, output]. Each tap's rows fill whole blocks.
template <class T> struct StoreFilter {
  T* first;
  u32 channel_blocks, inputs, outputs;

  struct Loaded {};
  Loaded fetch(u32, u32) const { return {}; }

  void finish(u32 row, u32 vector, Vector<T, 8> values, const Loaded&, f32 (&)[1][8]) const {
    const u32 tap = row / BLOCK / channel_blocks, input = row - tap * channel_blocks * BLOCK;
    if (input < inputs) store(first + u64(tap * inputs + input) * outputs + 8 * vector, values);
  }
};

}  // namespace gemm
