// What Hopper's convolutions share. Images are channels-last, and a block's 64 lines are a box of
// pixels.
//
// A tap of the filter sees that box shifted, and TMA's zero fill is the padding. With a
// stride, each phase of the image (every second column from the first, say) has a map of its own.
#pragma once

#include "gemm/mainloop.cuh"

namespace gemm {

// Coordinates along two or three spatial axes, innermost first, and then along the batch.
template <int RANK> struct Pixel {
  int at[RANK + 1];

  Pixel operator+(Pixel other) const {
#pragma unroll
    for (int a = 0; a <= RANK; ++a) other.at[a] += at[a];
    return other;
  }

  // Calls `load` with the coordinates.
  template <class Load> void visit(Load load) const {
    if constexpr (RANK == 2) load(at[0], at[1], at[2]);
    else load(at[0], at[1], at[2], at[3]);
  }
};

// A batch of images, cut into boxes whose sides are powers of two.
template <int RANK> struct Boxes {
  u32 bits[RANK + 1], counts[RANK];

  Pixel<RANK> corner(u32 box) const {
    Pixel<RANK> pixel;
#pragma unroll
    for (int a = 0; a < RANK; box /= counts[a++]) pixel.at[a] = box % counts[a] << bits[a];
    pixel.at[RANK] = box << bits[RANK];
    return pixel;
  }

  // Where one of a box's 64 lines lies, from its corner.
  Pixel<RANK> offset(u32 line) const {
    Pixel<RANK> pixel;
#pragma unroll
    for (int a = 0; a < RANK; line >>= bits[a++]) pixel.at[a] = line & (1 << bits[a]) - 1;
    pixel.at[RANK] = line;
    return pixel;
  }

  // Moves to the corner of the next box.
  void advance(Pixel<RANK>& pixel) const {
#pragma unroll
    for (int a = 0; a < RANK; ++a) {
      if ((pixel.at[a] += 1 << bits[a]) < counts[a] << bits[a]) return;
      pixel.at[a] = 0;
    }
    pixel.at[RANK] += 1 << bits[RANK];
  }
};

// Images as a filter sees them. Its blocks are numbered by tap, then by channel.
template <int RANK, int PHASES, int MOST_TAPS> struct Windows {
  using Place = Pixel<RANK>;

  // In three dimensions, the filter's depth and height count as one axis.
  struct Tap {
    int phase, shift[RANK], filter_x, filter_y;
  };

  TensorMap phases[PHASES];
  Boxes<RANK> boxes;
  u32 channel_blocks, tap_count;
  Tap taps[MOST_TAPS];

  void prefetch() const {
#pragma unroll
    for (int phase = 0; phase < PHASES; ++phase) prefetch_map(phases[phase]);
  }

  void load(void* block, Barrier& landed, const Tap& tap, int channel, Place corner) const {
#pragma unroll
    for (int a = 0; a < RANK; ++a) corner.at[a] += tap.shift[a];
    const TensorMap& map = phases[PHASES > 1 ? tap.phase : 0];
    corner.visit([&](auto... at) { tma_load(block, map, landed, channel, at...); });
  }
};

}  // namespace gemm
