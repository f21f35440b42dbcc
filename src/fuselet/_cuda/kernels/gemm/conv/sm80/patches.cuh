// What the `mma.sync` convolutions share. A tile of outputs is a box of pixels. All the pixels that
// some taps see from that box form a patch, which is copied to shared memory once. Each tap then
// reads the same patch at an offset of its own, so a 3 x 3 filter needs a sixth of im2col's loads.
//
// Along an axis, a patch is made of runs, in each of which neighbours lie one stride apart in the
// image. Neighbouring outputs thus read neighbouring places, which lie in different banks.
// Sizes are arguments, so that layers of any size and filter share a kernel.
#pragma once

#include "hardware/mma.cuh"
#include "prelude/vector.cuh"

namespace patches {

constexpr int LOADERS = 128;

inline u32 lane() { return threadIdx.x % 32; }
inline u32 warp() { return threadIdx.x / 32; }

// Removes the last digit of a number, in this base, and returns it.
inline u32 take(u32& number, u32 base) {
  const u32 digit = number % base;
  return number /= base, digit;
}

// The same by multiplication, for numbers whose product with the base is below 2^31.
struct Base {
  u32 size, inverse;
};

inline u32 take(u32& number, Base base) {
  const u32 rest = __umulhi(2 * number, base.inverse), digit = number - rest * base.size;
  return number = rest, digit;
}

// Calls `visit(item, item < end)` for several items at a time, with no branch between them, so that
// their chains of index arithmetic overlap.
template <int STEP, int BATCH, class Visit>
inline void in_batches(u32 first, u32 end, Visit visit) {
#pragma unroll 1
  for (u32 item = first; item < end; item += BATCH * STEP)
#pragma unroll
    for (int i = 0; i < BATCH; ++i) visit(item + i * STEP, item + i * STEP < end);
}

// A spatial axis, or the batch, which has one tap and comes first.
struct Axis {
  int image_size, image_stride, out_size, out_stride, filter_stride;
  int step, dilation;  // How far the image moves from one output, and from one tap, to the next.
  u32 tiles;
  Base box, taps;     // The outputs and the taps that share a patch.
  Base length, runs;  // The patch has `length` places, in so many runs.
  u32 run, shift;     // Taps take the runs in turn, and move on by `shift` with each round.
  u32 pitch;          // The bytes between its places.
};

// An offset that lies beyond shared memory. Reads are clamped to the zeros at its end.
constexpr u32 NOWHERE = 1 << 24;

inline u8* shared(u32 offset) { return dynamic_shared<u8>() + offset; }

// Two buffers for patches, two for the other operand, and 16 bytes of zeros.
struct Buffers {
  u32 patch_bytes, first_other, other_bytes, zeros;

  u32 patch(int stage) const { return stage % 2 * patch_bytes; }
  u8* other(int stage) const { return shared(first_other + stage % 2 * other_bytes); }
  const u8* read(u32 offset) const { return shared(min(offset, zeros)); }

  // Multiplies each stage while the next is copied. The first LOADERS threads do all the copying,
  // so that any others keep the tensor cores busy meanwhile.
  template <class Load, class Multiply>
  void pipeline(int stages, Load load, Multiply multiply) const {
    if (threadIdx.x < 4) reinterpret_cast<u32*>(shared(zeros))[threadIdx.x] = 0;
#pragma unroll 1
    for (int stage = 0; stage <= stages; ++stage) {
      wait_copies<0>();
      __syncthreads();
      if (stage < stages && threadIdx.x < LOADERS) load(stage);
      commit_copies();
      if (stage > 0) multiply(stage - 1);
    }
  }
};

// Unless the patches have several RUNS along some axis, their loads skip that arithmetic.
template <class T, int AXES, bool RUNS> struct Images {
  static constexpr int CHUNK = 16 / sizeof(T);

  const T* data;
  Axis axes[AXES];
  Base chunks;  // A patch holds so many vectors of each pixel's channels.
  u32 copies;
  int inputs, outputs;  // The channels of one group.

  // The first output of a box, given its number.
  void locate(u32 box, int (&first)[AXES]) const {
#pragma unroll
    for (int a = AXES - 1; a >= 0; --a)
      first[a] = axes[a].box.size * (a > 0 ? take(box, axes[a].tiles) : box);
  }

  // Moves on to the next box.
  void advance(int (&first)[AXES]) const {
    bool carries = true;
#pragma unroll
    for (int a = AXES - 1; a >= 0; --a) {
      const u32 side = axes[a].box.size;
      carries = carries && (first[a] += side) == side * axes[a].tiles;
      if (carries) first[a] = 0;
    }
  }

  // Starts to copy the patch whose first pixel is `corner`. Its padding becomes zeros.
  void load(u32 patch, const int (&corner)[AXES], u32 group, int channel) const {
    const T* first = data + (i64(corner[0]) * axes[0].image_stride + group * inputs + channel);
    in_batches<LOADERS, 4>(threadIdx.x, copies, [&](u32 rest, bool is_due) {
      const u32 chunk = take(rest, chunks);
      u32 place = patch + 16 * chunk + (RUNS ? 0 : rest * axes[AXES - 1].pitch);
      u32 offset = chunk * CHUNK;
      bool inside = int(offset) < inputs - channel;
#pragma unroll
      for (int a = AXES - 1; a > 0; --a) {
        const Axis& axis = axes[a];
        u32 along = take(rest, axis.length);
        const u32 run = RUNS ? take(along, axis.runs) : 0;  // This order follows the image's.
        const u32 at = corner[a] + along * axis.step + run * axis.dilation;
        inside &= at < u32(axis.image_size), offset += at * axis.image_stride;
        if constexpr (RUNS) place += (run * axis.run + along) * axis.pitch;
      }
      inside &= int(rest) < axes[0].image_size - corner[0];
      const T* from = first + (u64(rest) * u32(axes[0].image_stride) + offset);
      if constexpr (RUNS) place += rest * axes[0].pitch;
      copy_async16_if(is_due, shared(place), from, inside);
    });
  }

  // An output of the box: its coordinates there, and its offset in the patch.
  u32 output(u32 line, int (&at)[AXES]) const {
    u32 offset = 0;
#pragma unroll
    for (int a = AXES - 1; a >= 0; --a) {
      at[a] = a > 0 ? take(line, axes[a].box) : line;
      offset += at[a] * axes[a].pitch;
    }
    return offset;
  }

  // The same for a slot, which is a chunk of a tap. Slots past the last have `tap[0] > 0`.
  u32 slot(u32 number, int (&tap)[AXES], u32& chunk) const {
    u32 offset = 16 * (chunk = take(number, chunks));
#pragma unroll
    for (int a = AXES - 1; a > 0; --a) {
      u32 round = tap[a] = take(number, axes[a].taps);
      const u32 run = RUNS ? take(round, axes[a].runs) : 0;
      offset += (run * axes[a].run + round * axes[a].shift) * axes[a].pitch;
    }
    tap[0] = number;
    return number ? NOWHERE : offset;
  }
};

// A warp's sums, in tiles of 16 x 8.
template <class T, int ROWS, int COLUMNS, int UNROLLED> struct Sums {
  static constexpr int PAIRS = (COLUMNS + 1) / 2;

  f32 tiles[ROWS][COLUMNS][4] = {};

  // `left(words, row, where)` loads a tile's rows from `where = locate(step)`, and
  // `right(words, pair, step)` the columns of two tiles. Each load runs a step ahead of its use.
  template <class Locate, class Left, class Right>
  void add_products(u32 steps, Locate locate, Left left, Right right) {
    u32 a[ROWS][4], b[PAIRS][4];
    auto where = locate(0), next = locate(min(1u, steps - 1));
#pragma unroll
    for (int pair = 0; pair < PAIRS; ++pair) right(b[pair], pair, 0);
#pragma unroll
    for (int row = 0; row < ROWS; ++row) left(a[row], row, where);
#pragma unroll UNROLLED
    for (u32 step = 1; step <= steps; ++step) {
      u32 rows[4], columns[PAIRS][4];
      where = next, next = locate(min(step + 1, steps - 1));
#pragma unroll
      for (int pair = 0; pair < PAIRS; ++pair)
        round(columns[pair], b[pair]), right(b[pair], pair, min(step, steps - 1));
#pragma unroll
      for (int row = 0; row < ROWS; ++row) {
        round(rows, a[row]);
#pragma unroll
        for (int n = 0; n < COLUMNS; ++n) {
          f32(&c)[4] = tiles[row][n];
          const u32* column = columns[n / 2] + n % 2 * 2;
          hardware::mma<T>(c[0], c[1], c[2], c[3], rows, column[0], column[1]);
        }
        left(a[row], row, where);
      }
    }
  }

  // The tensor cores would only truncate float32.
  static void round(u32 (&rounded)[4], const u32 (&words)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      rounded[i] = is_same<T, f32> ? hardware::to_tf32_operand(bit_cast<f32>(words[i])) : words[i];
  }
};

}  // namespace patches
