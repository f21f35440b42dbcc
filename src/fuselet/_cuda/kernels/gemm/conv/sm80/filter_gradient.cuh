// The gradient of a filter on `mma.sync`: M runs over some taps and input channels, N over output
// channels, and K over pixels. A stage holds a box of the cotangent, and the patch that it sees.
// Each block sums a share of the boxes into one float32 part of the result.
#pragma once

#include "gemm/conv/sm80/patches.cuh"

namespace patches {

template <class Tiles> struct FilterGradient {
  using T = typename Tiles::Element;
  static constexpr int AXES = Tiles::AXES, ROWS = Tiles::ROWS, COLUMNS = Tiles::COLUMNS;
  static constexpr int WIDTH = 8 * COLUMNS * Tiles::WARPS_ACROSS, CHUNK = 16 / sizeof(T);
  static constexpr int STEP = 2 * CHUNK, PITCH = 16 * (WIDTH / CHUNK | 1);
  static constexpr bool IS_WIDE = is_same<T, f32>;

  Images<T, AXES, Tiles::RUNS> images;
  Buffers buffers;
  const T* cotangent;
  f32* parts;
  u64 part_size;
  u32 groups, lines, boxes, share;  // A box is padded to `lines`. A block takes `share` boxes.
  int taps[AXES], padding[AXES];

  struct Task {
    u32 group, left, part;
    int channel, tap[AXES];
  };

  u32* offsets(u8* box) const { return reinterpret_cast<u32*>(box + lines * PITCH); }

  Task own_task() const {
    Task task;
    const u32 depth = images.chunks.size * CHUNK;
    u32 rest = blockIdx.x;
    task.left = WIDTH * take(rest, u32(images.outputs + WIDTH - 1) / WIDTH);
    task.channel = depth * take(rest, (images.inputs + depth - 1) / depth);
#pragma unroll
    for (int a = AXES - 1; a > 0; --a) {
      const u32 together = images.axes[a].taps.size;
      task.tap[a] = together * take(rest, (taps[a] + together - 1) / together);
    }
    task.tap[0] = 0, task.group = take(rest, groups), task.part = rest;
    return task;
  }

  // A line outside the cotangent reads zeros in place of the patch too, which may hold a NaN.
  void load_box(u8* box, const Task& task, const int (&first)[AXES]) const {
    constexpr int CHUNKS = WIDTH / CHUNK, TEAM = CHUNKS % 8 == 0 ? 8 : CHUNKS % 4 == 0 ? 4 : 2;
    const u32 column = threadIdx.x % TEAM * CHUNK;
    const T* origin = cotangent + (task.group * images.outputs + task.left + column);
    in_batches<LOADERS / TEAM, 2>(threadIdx.x / TEAM, lines, [&](u32 line, bool is_due) {
      int at[AXES];
      const u32 offset = images.output(line, at);
      const T* from = origin;
      bool inside = at[0] < int(images.axes[0].box.size);
#pragma unroll
      for (int a = 0; a < AXES; ++a) {
        inside &= first[a] + at[a] < images.axes[a].out_size;
        from += i64(first[a] + at[a]) * images.axes[a].out_stride;
      }
      if (is_due && column == 0) offsets(box)[line] = inside ? offset : NOWHERE;
#pragma unroll
      for (int i = 0; i < WIDTH; i += TEAM * CHUNK)
        copy_async16_if(is_due, box + line * PITCH + (column + i) * sizeof(T), from + i,
                        inside && int(task.left + column + i) < images.outputs);
    });
  }

  // A fragment is 16 channels of a step's pixels, in quarters. Those of the images come with the
  // channels' halves first, and those of the cotangent with the pixels'. `ldmatrix` cannot
  // transpose float32, so there a lane reads two neighbouring channels of two pixels.
  template <bool OF_IMAGES> struct Fragment {
    static u32 pixel() { return IS_WIDE ? lane() % 4 * 2 : lane() % 8 + half(OF_IMAGES); }
    static u32 channel() { return IS_WIDE ? lane() / 4 * 2 : half(!OF_IMAGES); }
    static u32 half(bool is_outer) { return is_outer ? lane() / 16 * 8 : lane() & 8; }

    static void load(u32 (&words)[4], const u8* pixel, const u8* next_pixel) {
      if constexpr (IS_WIDE) {
        const auto first = hardware::read<8>(pixel), second = hardware::read<8>(next_pixel);
        words[0] = first.words[0], words[2 - OF_IMAGES] = first.words[1];
        words[1 + OF_IMAGES] = second.words[0], words[3] = second.words[1];
      } else {
        hardware::load_matrices_transposed(words, pixel);
      }
    }
  };

  void run() const {
    using A = Fragment<true>;
    using B = Fragment<false>;
    const Task task = own_task();
    const u32 top = warp() / Tiles::WARPS_ACROSS * 16 * ROWS;
    const u32 left = warp() % Tiles::WARPS_ACROSS * 8 * COLUMNS;

    int first[AXES];
    images.locate(task.part * share, first);
    auto load = [&](int stage) {
      int corner[AXES];
#pragma unroll
      for (int a = 0; a < AXES; ++a) {
        const Axis& axis = images.axes[a];
        corner[a] = first[a] * axis.step + task.tap[a] * axis.dilation - padding[a];
      }
      images.load(buffers.patch(stage), corner, task.group, task.channel);
      load_box(buffers.other(stage), task, first);
      images.advance(first);
    };

    Sums<T, ROWS, COLUMNS, IS_WIDE ? 1 : 2> sums;
    u32 channels[ROWS];
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
      int tap[AXES];
      u32 chunk, line = top + 16 * row + A::channel();
      channels[row] = images.slot(line / CHUNK, tap, chunk) + line % CHUNK * sizeof(T);
    }
    auto multiply = [&](int stage) {
      u8* const box = buffers.other(stage);
      const u8* own = box + B::pixel() * PITCH + (left + B::channel()) * sizeof(T);
      const u32* list = offsets(box) + A::pixel();
      sums.add_products(
          lines / STEP, [&](u32 step) { return ::load<1 + IS_WIDE>(list + STEP * step); },
          [&](u32 (&a)[4], int row, Vector<u32, 1 + IS_WIDE> pixels) {
            auto at = [&](int n) {
              return buffers.read(channels[row] + (pixels.get(n) + buffers.patch(stage)));
            };
            A::load(a, at(0), at(IS_WIDE));
          },
          [&](u32 (&b)[4], int pair, u32 step) {
            const u8* pixel = own + step * STEP * PITCH + 16 * pair * sizeof(T);
            B::load(b, pixel, pixel + PITCH);
          });
    };
    buffers.pipeline(min(share, boxes - task.part * share), load, multiply);
#pragma unroll
    for (int i = 0; i < 2 * ROWS; ++i) {
      const u32 line = IS_WIDE ? lane() / 4 * 2 + i % 2 : lane() / 4 + i % 2 * 8;
      store_line(sums.tiles[i / 2], i % 2 * 2, task, top + i / 2 * 16 + line, task.left + left);
    }
  }

  void store_line(const f32 (&tiles)[COLUMNS][4], int half, const Task& task, u32 line,
                  u32 left) const {
    int tap[AXES];
    u32 chunk;
    bool inside = images.slot(line / CHUNK, tap, chunk) != NOWHERE;
    const int input = task.channel + chunk * CHUNK + line % CHUNK;
    int offset = (input * groups + task.group) * images.outputs;
#pragma unroll
    for (int a = 1; a < AXES; ++a) {
      inside &= task.tap[a] + tap[a] < taps[a];
      offset += (task.tap[a] + tap[a]) * images.axes[a].filter_stride;
    }
    if (!inside || input >= images.inputs) return;
    f32* row = parts + task.part * part_size + offset;
#pragma unroll
    for (int n = 0; n < COLUMNS; n += 1 + IS_WIDE) {
      const f32 *a = tiles[n] + half, *b = tiles[n + IS_WIDE] + half;
      const int column = left + 8 * n + lane() % 4 * (IS_WIDE ? 4 : 2);
      if (column >= images.outputs) continue;
      if constexpr (IS_WIDE) store(row + column, Vector<f32, 4>::of({a[0], b[0], a[1], b[1]}));
      else store(row + column, Vector<f32, 2>::of({a[0], a[1]}));
    }
  }
};

}  // namespace patches
