// What convolutions share. Images are channels-last, and a block's 64 lines are a box of pixels.
//
// A tap of the filter sees that box shifted, and TMA's zero fill is the padding. With a
// stride, each phase of the image (every second column from the first, say) has a map of its own.
#pragma once

#include "gemm/mainloop.cuh"

namespace gemm {

struct Pixel {
  int x, y, image;

  Pixel operator+(Pixel other) const { return {x + other.x, y + other.y, image + other.image}; }
};

// A batch of images, cut into boxes whose sides are powers of two.
struct Boxes {
  u32 width_bits, height_bits, across, down;

  u32 image_bits() const { return 6 - width_bits - height_bits; }

  Pixel corner(u32 box) const {
    const u32 line = box / across, x = box % across << width_bits, y = line % down << height_bits;
    return {int(x), int(y), int(line / down << image_bits())};
  }

  // Where one of a box's 64 lines lies, from its corner.
  Pixel offset(u32 line) const {
    const u32 x = line & (1 << width_bits) - 1, y = line >> width_bits & (1 << height_bits) - 1;
    return {int(x), int(y), int(line >> width_bits + height_bits)};
  }

  // Moves to the corner of the next box.
  void advance(Pixel& at) const {
    if ((at.x += 1 << width_bits) < across << width_bits) return;
    at.x = 0;
    if ((at.y += 1 << height_bits) < down << height_bits) return;
    at.y = 0, at.image += 1 << image_bits();
  }
};

struct Tap {
  int phase, x, y, filter_x, filter_y;
};

// Images as a filter sees them. Its blocks are numbered by tap, then by channel.
template <int PHASES, int MOST_TAPS> struct Windows {
  TensorMap phases[PHASES];
  Boxes boxes;
  u32 channel_blocks, tap_count;
  Tap taps[MOST_TAPS];

  void prefetch() const {
#pragma unroll
    for (int phase = 0; phase < PHASES; ++phase) prefetch_map(phases[phase]);
  }

  void load(void* block, Barrier& landed, const Tap& tap, int channel, Pixel corner) const {
    tma_load(block, phases[PHASES > 1 ? tap.phase : 0], landed, channel, corner.x + tap.x,
             corner.y + tap.y, corner.image);
  }
};

}  // namespace gemm
