// A convolution on `mma.sync`: M runs over a box of pixels, N over output channels, and K over taps
// and input channels. A stage holds the patch of some taps and channels, and their weights. A block
// takes several boxes in turn. If one stage holds all the weights, they are copied only once.
#pragma once

#include "gemm/conv/sm80/patches.cuh"
#include "gemm/conv/store.cuh"

namespace patches {

// If the image is spread out, each class of outputs along an axis uses only some of the taps.
struct Phase {
  int taps, filter_offset, corner;
};

template <class Tiles, class Epilogue> struct Convolution {
  using T = typename Tiles::Element;
  static constexpr int AXES = Tiles::AXES, ROWS = Tiles::ROWS, COLUMNS = Tiles::COLUMNS;
  static constexpr int WIDTH = 8 * COLUMNS * Tiles::WARPS_ACROSS, CHUNK = 16 / sizeof(T);
  static constexpr int LANES = Tiles::LANES, SUMS = Tiles::SUMS;

  using Tile = Sums<T, ROWS, COLUMNS, 2>;

  Images<T, AXES, Tiles::RUNS> images;
  Buffers buffers;
  const T* filter;
  int output_stride;  // Between the filter's output channels. Its input channels are contiguous.
  u32 groups, boxes, share, periods[AXES];
  Base slots;  // One more than a stage has, so that zeros can fill the last step.
  Phase phases[AXES][Tiles::PHASES];
  Epilogue epilogue;
  f32* partial_sums[SUMS ? SUMS : 1];

  struct Task {
    u32 group, left, first_box, phase_number;
    int phase[AXES];
  };

  // Columns are dealt out so that each thread's sums are vectors of LANES neighbouring channels.
  static constexpr u32 channel_of(u32 column) {
    const u32 within = column % (4 * LANES);
    return column - within + within % 8 / 2 * LANES + within / 8 * 2 + within % 2;
  }

  u32 filter_pitch() const { return 16 * (slots.size | 1); }
  u32* offsets(u8* weights) const {
    return reinterpret_cast<u32*>(weights + WIDTH * filter_pitch());
  }

  const Phase& phase(const Task& task, int a) const {
    return phases[a][Tiles::PHASES > 1 ? task.phase[a] : 0];
  }

  Task own_task() const {
    Task task;
    u32 rest = blockIdx.x;
    task.left = WIDTH * take(rest, u32(images.outputs + WIDTH - 1) / WIDTH);
    task.group = take(rest, groups), task.phase_number = 0;
#pragma unroll
    for (int a = AXES - 1; a >= 0; --a) {
      task.phase[a] = Tiles::PHASES > 1 && a > 0 ? take(rest, periods[a]) : 0;
      task.phase_number = task.phase_number * periods[a] + task.phase[a];
    }
    task.first_box = rest * share;
    return task;
  }

  // Copies the weights of the taps from `first` on, and lists where each slot reads the patch.
  // The list ends with the number of steps.
  void load_weights(u8* weights, const Task& task, const int (&first)[AXES], int channel) const {
    const T* origin = filter + (task.group * images.outputs + task.left) * output_stride + channel;
    int counts[AXES];
    u32 count = images.chunks.size;
#pragma unroll
    for (int a = 1; a < AXES; ++a) {
      count *= counts[a] = min(int(images.axes[a].taps.size), phase(task, a).taps - first[a]);
      origin += phase(task, a).filter_offset + first[a] * images.axes[a].filter_stride;
    }
    if (threadIdx.x == 0) offsets(weights)[slots.size] = (count + 1) / 2;
#pragma unroll 1
    for (u32 item = threadIdx.x; item < slots.size * (WIDTH / 8); item += LOADERS) {
      u32 octet = item, chunk, place = 0;
      int tap[AXES], from = 0;
      const u32 offset = images.slot(take(octet, slots), tap, chunk);
      bool is_used = true;
#pragma unroll
      for (int a = 1; a < AXES; ++a) {
        is_used &= tap[a] < counts[a], place = place * counts[a] + tap[a];
        from += tap[a] * images.axes[a].filter_stride;
      }
      if (!is_used) continue;
      place = tap[0] ? count : place * images.chunks.size + chunk;
      if (octet == 0) offsets(weights)[place] = offset;
      const bool is_real = !tap[0] && int(chunk * CHUNK) < images.inputs - channel;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int output = channel_of(8 * octet) + channel_of(i);
        copy_async16(weights + (8 * octet + i) * filter_pitch() + 16 * place,
                     origin + int(from + chunk * CHUNK + output * output_stride),
                     is_real && output < images.outputs - int(task.left));
      }
    }
  }

  void run() const {
    const Task task = own_task();
    const u32 top = warp() / Tiles::WARPS_ACROSS * 16 * ROWS;
    const u32 left = warp() % Tiles::WARPS_ACROSS * 8 * COLUMNS;
    const int depth = images.chunks.size * CHUNK;
    int stages = (images.inputs + depth - 1) / depth;  // For each box.
#pragma unroll
    for (int a = 1; a < AXES; ++a) {
      u32 groups = max(phase(task, a).taps, 1) + images.axes[a].taps.size - 1;
      take(groups, images.axes[a].taps), stages *= groups;
    }

    int loading[AXES], tap[AXES] = {}, channel = 0;
    images.locate(task.first_box, loading);
    auto load = [&](int stage) {
      int corner[AXES];
#pragma unroll
      for (int a = 0; a < AXES; ++a) {
        const Axis& axis = images.axes[a];
        corner[a] = phase(task, a).corner + loading[a] * axis.step + tap[a] * axis.dilation;
      }
      images.load(buffers.patch(stage), corner, task.group, channel);
      if (stage == 0 || buffers.other_bytes) load_weights(buffers.other(stage), task, tap, channel);
      bool carries = (channel += depth) >= images.inputs;
      if (carries) channel = 0;
#pragma unroll
      for (int a = AXES - 1; a > 0; --a) {
        carries = carries && (tap[a] += images.axes[a].taps.size) >= phase(task, a).taps;
        if (carries) tap[a] = 0;
      }
      if (carries) images.advance(loading);
    };

    Tile sums;
    u32 pixels[ROWS], box = task.first_box;
    int at[AXES], remaining = stages;
#pragma unroll
    for (int row = 0; row < ROWS; ++row)
      pixels[row] = images.output(top + 16 * row + lane() % 16, at);
    auto multiply = [&](int stage) {
      u8* const weights = buffers.other(stage);
      const u32 line = left + lane() % 8 + (COLUMNS > 1 ? lane() / 16 * 8 : 0);
      const u8* own = weights + line * filter_pitch() + lane() / 8 % 2 * 16;
      const u32* list = offsets(weights);
      if (const u32 steps = list[slots.size])
        sums.add_products(
            steps, [&](u32 step) { return list[2 * step + lane() / 16]; },
            [&](u32 (&a)[4], int row, u32 slot) {
              hardware::load_matrices(a, buffers.read(pixels[row] + (slot + buffers.patch(stage))));
            },
            [&](u32 (&b)[4], int pair, u32 step) {
              hardware::load_matrices(b, own + 16 * pair * filter_pitch() + 32 * step);
            });
      if (--remaining) return;
      finish(sums, task, box++, top, left);
      sums = {}, remaining = stages;
    };
    buffers.pipeline(stages * min(share, boxes - box), load, multiply);
  }

  // Hands the sums to the epilogue. A pixel's row is its offset by the axes' `out_stride`.
  void finish(const Tile& sums, const Task& task, u32 box, u32 top, u32 left) const {
    i64 rows[2 * ROWS];
    bool inside[2 * ROWS];
    int first[AXES];
    images.locate(box, first);
#pragma unroll
    for (int i = 0; i < 2 * ROWS; ++i) {
      int at[AXES];
      images.output(top + 8 * i + lane() / 4, at);
      rows[i] = 0, inside[i] = at[0] < int(images.axes[0].box.size);
#pragma unroll
      for (int a = 0; a < AXES; ++a) {
        const int place = (first[a] + at[a]) * (Tiles::PHASES > 1 ? periods[a] : 1) + task.phase[a];
        inside[i] &= place < images.axes[a].out_size;
        rows[i] += i64(place) * images.axes[a].out_stride;
      }
    }
#pragma unroll
    for (int n = 0; n < COLUMNS; n += LANES / 2) {
      const u32 own = task.left + left + 8 * n + lane() % 4 * LANES;
      const u32 vector = (task.group * images.outputs + own) / LANES;
      const bool is_channel = int(own) < images.outputs;
      f32 totals[SUMS ? SUMS : 1][LANES] = {};
#pragma unroll
      for (int i = 0; i < 2 * ROWS; ++i) {
        f32 values[LANES];
#pragma unroll
        for (int k = 0; k < LANES; ++k) values[k] = sums.tiles[i / 2][n + k / 2][i % 2 * 2 + k % 2];
        if (inside[i] && is_channel)
          epilogue.finish(rows[i], vector, Vector<typename Tiles::Result, LANES>::of(values),
                          epilogue.fetch(rows[i], vector), totals);
      }
#pragma unroll
      for (int sum = 0; sum < SUMS; ++sum) {
#pragma unroll
        for (f32& total : totals[sum]) total = reduce_bits<Sum, 28>(total);
        const u64 part = (task.phase_number * boxes + box) * Tiles::WARPS_DOWN + top / (16 * ROWS);
        if (lane() < 4 && is_channel)
          store(partial_sums[sum] + part * groups * images.outputs + LANES * vector,
                Vector<f32, LANES>::of(totals[sum]));
      }
    }
  }
};

}  // namespace patches
