// Convolutions whose groups have a few times 8 channels, on `mma.sync`.
//
// A block keeps a slab of groups, and goes through boxes of places. It copies the pixels under a
// box to shared memory once, while it works on the box before, and each tap reads them there. A
// warp multiplies within one group only, so no group's NaN can reach another.
#pragma once

#include "depthwise/axis.cuh"
#include "depthwise/output.cuh"
#include "hardware/mma.cuh"

namespace depthwise {

// The cells of a box of pixels in shared memory, each of which holds a slab's CHANNELS.
template <class T, class Depth, class Height, class Width, int CHANNELS, bool TRANSPOSED>
struct Cells {
  template <class A>
  static constexpr int side = (A::TILE - 1) * A::STRIDE + (A::TAPS - 1) * A::DILATION + 1;
  static constexpr int ROWS = side<Height>, COLUMNS = side<Width>;
  static constexpr int COUNT = side<Depth> * ROWS * COLUMNS;
  static constexpr int LANES = 16 / sizeof(T), VECTORS = CHANNELS / LANES;
  // Neighbouring cells lie an odd number of a warp's reads apart, and so in different banks.
  static constexpr int READ = TRANSPOSED ? 8 : LANES, PITCH = (CHANNELS / READ | 1) * READ;
  // Rows are padded, so that this also holds where the places pass on to the next row.
  static constexpr int ROW =
      COLUMNS * PITCH + ((Width::TILE - COLUMNS) * PITCH & (128 / sizeof(T) - 1));
  static constexpr int SIZE = COUNT / COLUMNS * ROW;

  static constexpr int offset(int z, int y, int x) { return (z * ROWS + y) * ROW + x * PITCH; }

  static int of_place(u32 place) {
    const int x = pop_digit<Width::TILE>(place), y = pop_digit<Height::TILE>(place);
    return offset(place * Depth::STRIDE, y * Height::STRIDE, x * Width::STRIDE);
  }

  static int of_tap(u32 tap) {
    const int x = pop_digit<Width::TAPS>(tap), y = pop_digit<Height::TAPS>(tap);
    return offset(tap * Depth::DILATION, y * Height::DILATION, x * Width::DILATION);
  }

  // Call `visit(offset, cell, channel)` for each vector that this thread moves, all of one channel.
  template <int THREADS, class Visit> static void each_vector(Visit visit) {
    constexpr int TEAMS = THREADS / VECTORS;
    const u32 channel = threadIdx.x % VECTORS * LANES;
    if (threadIdx.x >= TEAMS * VECTORS) return;
#pragma unroll 2
    for (u32 cell = threadIdx.x / VECTORS; cell < COUNT; cell += TEAMS)
      visit(cell * PITCH + cell / COLUMNS * (ROW - COLUMNS * PITCH) + channel, cell, channel);
  }

  // `image` points at the slab, which has so many `channels`. The padding and the gaps get zeros.
  template <int THREADS, class Box>
  static void fetch(T* cells, const T* image, Box box, u32 channels) {
    each_vector<THREADS>([&](u32 offset, u32 cell, u32 channel) {
      const int x = Width::pixel(box.x * Width::STRIDE + pop_digit<COLUMNS>(cell));
      const int y = Height::pixel(box.y * Height::STRIDE + pop_digit<ROWS>(cell));
      const int z = Depth::pixel(box.z * Depth::STRIDE + cell);
      const bool exists = (x | y | z) >= 0 && channel < channels;
      const u32 pixel = z * Depth::IMAGE_STEP + y * Height::IMAGE_STEP + x * Width::IMAGE_STEP;
      copy_async16(cells + offset, image + (exists ? pixel + channel : 0), exists);
    });
  }

  // The tensor cores would cut float32 off. A thread rounds the vectors that it fetched itself.
  template <int THREADS> static void round(T* cells) {
    if constexpr (is_same<T, f32>)
      each_vector<THREADS>([&](u32 offset, u32, u32) {
        auto vector = load<4>(cells + offset);
#pragma unroll
        for (int i = 0; i < 4; ++i) vector.chunks[0].words[i] = hardware::to_tf32(vector.get(i));
        store(cells + offset, vector);
      });
  }
};

template <class S> struct TensorCores {
  using T = typename S::Element;
  using Depth = typename S::Depth;
  using Height = typename S::Height;
  using Width = typename S::Width;

  // A group has INPUTS and OUTPUTS channels, and a slab has SLAB groups.
  static constexpr int INPUTS = S::INPUTS, OUTPUTS = S::OUTPUTS, SLAB = S::SLAB;
  static constexpr int THREADS = S::THREADS;
  static constexpr int SLABS = ceiling(S::GROUPS, SLAB), CHANNELS = S::GROUPS * OUTPUTS;
  static constexpr int TAPS = Depth::TAPS * Height::TAPS * Width::TAPS;
  static constexpr int PLACES = Depth::TILE * Height::TILE * Width::TILE;

  // An axis of the result, as that of an image under a filter of one tap.
  template <class A, int STEP>
  using Plain = Axis<1, 1, 1, 0, 1, A::PLACES, A::PLACES, A::TILE, STEP, 0, 0>;
  static constexpr int ROW = Width::PLACES * CHANNELS, PLANE = Height::PLACES * ROW;
  template <bool TRANSPOSED>
  using Pixels = Cells<T, Depth, Height, Width, SLAB * INPUTS, TRANSPOSED>;
  template <class U>
  using Results = Cells<U, Plain<Depth, PLANE>, Plain<Height, ROW>, Plain<Width, CHANNELS>,
                        SLAB * OUTPUTS, true>;

  struct Box {
    int x, y, z;
    u32 image;

    template <class A> static int start(u32& number) {
      return pop_digit<ceiling(A::PLACES, A::TILE)>(number) * A::TILE;
    }

    explicit Box(u32 number)
        : x(start<Width>(number)),
          y(start<Height>(number)),
          z(start<Depth>(number)),
          image(number) {}

    // Whether one of the box's places exists, and then its `row` in the result as a matrix.
    bool find(u32 place, u32& row) const {
      const u32 i = x + pop_digit<Width::TILE>(place), j = y + pop_digit<Height::TILE>(place);
      row = ((image * Depth::PLACES + z + place) * Height::PLACES + j) * Width::PLACES + i;
      return i < Width::PLACES && j < Height::PLACES && z + place < Depth::PLACES &&
             place < Depth::TILE;
    }
  };

  static u32 lane() { return threadIdx.x % 32; }
  static u32 warp() { return threadIdx.x / 32; }
  static u32 first_group() { return blockIdx.x % SLABS * SLAB; }
  static u32 groups() { return S::GROUPS % SLAB ? min(SLAB, S::GROUPS - first_group()) : SLAB; }

  template <class Staged> static void fetch_pixels(T* cells, const T* images, Box box) {
    const T* image = images + u64(box.image) * S::IMAGE_STEP + first_group() * INPUTS;
    Staged::template fetch<THREADS>(cells, image, box, groups() * INPUTS);
  }

  // Go through every `parts`-th box. `fetch` starts the copies to one of two stages, a box ahead.
  template <class Fetch, class Round, class Work>
  static void each_box(u32 boxes, Fetch fetch, Round round, Work work) {
    const int first = blockIdx.x / SLABS, parts = gridDim.x / SLABS;
#pragma unroll 1
    for (int number = first - parts, stage = 0; number < int(boxes); number += parts, stage ^= 1) {
      wait_copies<0>();
      if (number >= 0) round(stage);
      __syncthreads();
      if (number + parts < int(boxes)) fetch(Box(number + parts), stage ^ 1);
      commit_copies();
      if (number >= 0) work(Box(number), stage);
    }
  }

  // The places are M, and K runs over the taps and a group's inputs, in vectors of 16 bytes. A warp
  // keeps the weights of PANELS times 8 outputs in registers.
  template <class Out>
  static void convolve(const T* images, const T* filter, const Out& out, u32 boxes) {
    using Result = typename S::Result;
    using Made = Results<Result>;
    using Staged = Pixels<false>;
    constexpr int LANES = Staged::LANES, VECTORS = TAPS * INPUTS / LANES;
    constexpr int STEPS = ceiling(VECTORS, 2);
    constexpr int PANELS = S::PANELS, ACROSS = SLAB * OUTPUTS / 8 / PANELS;
    constexpr int DOWN = THREADS / 32 / ACROSS;
    T* const stages = dynamic_shared<T>();
    Result* const results = reinterpret_cast<Result*>(stages + 2 * Staged::SIZE);
    const u32 column = warp() % ACROSS * PANELS * 8, group = column / OUTPUTS;

    u32 weights[PANELS][2 * STEPS] = {};
    if (group < groups())
      load_weights(weights,
                   filter + int(first_group() * OUTPUTS + column + lane() / 4) * S::OUTPUT_STEP);

    const auto of_vector = [](int vector) {
      const int k = min(vector, VECTORS - 1) * LANES;
      return Staged::of_tap(k / INPUTS) + k % INPUTS;
    };
    const auto multiply = [&](const T* cells, u32 first) {
      const T* own =
          cells + Staged::of_place(min(first + lane() % 16, PLACES - 1u)) + group * INPUTS;
      f32 sums[PANELS][2][2] = {};
#pragma unroll
      for (int step = 0; step < STEPS; ++step) {
        const int near = of_vector(2 * step), far = of_vector(2 * step + 1);
        u32 a[4];
        hardware::load_matrices(a, own + int(lane() / 16) * (far - near) + near);
        if (2 * step + 1 == VECTORS) a[2] = a[3] = 0;
#pragma unroll
        for (int panel = 0; panel < PANELS; ++panel) {
          auto& c = sums[panel];
          const u32* b = weights[panel] + 2 * step;
          hardware::mma<T>(c[0][0], c[0][1], c[1][0], c[1][1], a, b[0], b[1]);
        }
      }
#pragma unroll
      for (int n = 0; n < 2 * PANELS; ++n)
        if (const u32 place = first + lane() / 4 + n % 2 * 8; PLACES % 16 == 0 || place < PLACES)
          store(results + place * Made::PITCH + column + n / 2 * 8 + lane() % 4 * 2,
                Vector<Result, 2>::of(sums[n / 2][n % 2]));
    };
    typename Out::Sums totals = {};
    each_box(
        boxes,
        [&](Box box, int stage) {
          fetch_pixels<Staged>(stages + stage * Staged::SIZE, images, box);
        },
        [&](int stage) { Staged::template round<THREADS>(stages + stage * Staged::SIZE); },
        [&](Box box, int stage) {
#pragma unroll 1
          for (u32 first = warp() / ACROSS * 16; first < PLACES; first += DOWN * 16)
            multiply(stages + stage * Staged::SIZE, first);
          __syncthreads();
          Made::template each_vector<THREADS>([&](u32 offset, u32 place, u32 channel) {
            const u32 vector = (first_group() * OUTPUTS + channel) / Made::LANES;
            if (u32 row; box.find(place, row) && channel < groups() * OUTPUTS)
              out.finish(row, vector, load<Made::LANES>(results + offset), out.fetch(row, vector),
                         totals);
          });
        });
    out.template store_sums<Made::VECTORS, THREADS / Made::VECTORS>(totals, dynamic_shared<f32>());
  }

  // A lane's words of B, from the column of its first panel.
  template <int PANELS, int WORDS>
  static void load_weights(u32 (&weights)[PANELS][WORDS], const T* column) {
    constexpr int PER_WORD = 4 / sizeof(T), PER_TAP = INPUTS / PER_WORD / 4;
    column += int(lane() % 4) * PER_WORD * S::INPUT_STEP;
#pragma unroll
    for (int word = 0; word < TAPS * PER_TAP; ++word) {
      u32 tap = word / PER_TAP;
      const int x = pop_digit<Width::TAPS>(tap), y = pop_digit<Height::TAPS>(tap);
      const int offset = int(tap) * Depth::FILTER_STEP + y * Height::FILTER_STEP +
                         x * Width::FILTER_STEP + word % PER_TAP * 4 * PER_WORD * S::INPUT_STEP;
#pragma unroll
      for (int panel = 0; panel < PANELS; ++panel) {
        const T* own = column + (offset + panel * 8 * S::OUTPUT_STEP);
        if constexpr (is_same<T, f32>)
          weights[panel][word] = hardware::to_tf32(*own);
        else
          weights[panel][word] = own[0].bits | u32(own[S::INPUT_STEP].bits) << 16;
      }
    }
  }

  // In the filter's gradient, K is the places. A fragment is two runs of 8 channels by DEEP places.
  // A lane addresses READS of its places in READS of its runs.
  static constexpr int DEEP = 32 / sizeof(T), READS = sizeof(T) / 2;
  static u32 own_place(int read) {
    return READS == 1 ? lane() / 16 * 8 + lane() % 8 : lane() % 4 + 4 * read;
  }
  static u32 own_run(int read) { return READS == 1 ? lane() / 8 % 2 : read; }

  // Where a place's pixel lies. One outside the result lies at `zeros`, with a `scale` of 0 for its
  // runs, since a zero cotangent times an infinite pixel would be NaN.
  struct Place {
    int offset, scale;
  };

  static void load_fragment(u32 (&words)[4], const Place (&places)[READS],
                            const int (&runs)[READS]) {
    const auto at = [&](int place, int run) {
      return dynamic_shared<T>() + (places[place].offset + places[place].scale * runs[run]);
    };
    if constexpr (READS == 1) {
      hardware::load_matrices_transposed(words, at(0, 0));
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) words[i] = bits_of(at(i / 2, i % 2)[lane() / 4]);
    }
  }

  // M runs over the taps and a group's inputs, and a group's warps share it out. A block stores its
  // sums in its own part of `partials`, which is [parts, taps, inputs, channels].
  static void filter_gradient(const T* images, const T* cotangent, f32* partials, u32 boxes) {
    using Staged = Pixels<true>;
    using Given = Results<T>;
    constexpr int RUNS = TAPS * INPUTS / 8, STRIPS = ceiling(RUNS, 2 * THREADS / 32 / SLAB);
    constexpr int PANELS = OUTPUTS / 8, PAIRS = ceiling(PANELS, 2),
                  STAGE = Staged::SIZE + Given::SIZE;
    constexpr int PADDED = ceiling(PLACES, DEEP) * DEEP, FIRST = 8;
    // Shared memory holds some zeros, the two stages, and for each stage its places' offsets.
    T *const zeros = dynamic_shared<T>(), *const stages = zeros + FIRST;
    const auto offsets = reinterpret_cast<int (*)[PADDED]>(stages + 2 * STAGE);
    if (threadIdx.x < FIRST) zeros[threadIdx.x] = T{};
    const u32 group = warp() % SLAB, first_run = warp() / SLAB * 2 * STRIPS;

    int runs[STRIPS][READS], panels[PAIRS][READS];
#pragma unroll
    for (int read = 0; read < READS; ++read) {
#pragma unroll
      for (int strip = 0; strip < STRIPS; ++strip) {
        const u32 m = 8 * min(first_run + 2 * strip + own_run(read), RUNS - 1u);
        runs[strip][read] = Staged::of_tap(m / INPUTS) + group * INPUTS + m % INPUTS;
      }
#pragma unroll
      for (int pair = 0; pair < PAIRS; ++pair)
        panels[pair][read] =
            Staged::SIZE + group * OUTPUTS + 8 * min(2 * pair + own_run(read), PANELS - 1u);
    }

    f32 sums[STRIPS][PANELS][2][2] = {};
    const auto multiply = [&](int stage, u32 first) {
      Place seen[READS], given[READS];
#pragma unroll
      for (int read = 0; read < READS; ++read) {
        const int place = first + own_place(read), offset = offsets[stage][place],
                  exists = offset > 0;
        seen[read] = {offset, exists};
        given[read] = {exists * (FIRST + stage * STAGE + place * Given::PITCH), exists};
      }
      u32 a[4], b[PAIRS][4];
#pragma unroll
      for (int pair = 0; pair < PAIRS; ++pair) load_fragment(b[pair], given, panels[pair]);
#pragma unroll
      for (int strip = 0; strip < STRIPS; ++strip) {
        load_fragment(a, seen, runs[strip]);
#pragma unroll
        for (int panel = 0; panel < PANELS; ++panel) {
          auto& c = sums[strip][panel];
          const u32* words = b[panel / 2] + panel % 2;
          hardware::mma<T>(c[0][0], c[0][1], c[1][0], c[1][1], a, words[0], words[2]);
        }
      }
    };
    each_box(
        boxes,
        [&](Box box, int stage) {
          const T* image =
              cotangent + u64(box.image) * Depth::PLACES * PLANE + first_group() * OUTPUTS;
          fetch_pixels<Staged>(stages + stage * STAGE, images, box);
          Given::template fetch<THREADS>(stages + stage * STAGE + Staged::SIZE, image, box,
                                         groups() * OUTPUTS);
          for (u32 place = threadIdx.x, row; place < PADDED; place += THREADS)
            offsets[stage][place] =
                box.find(place, row) ? FIRST + stage * STAGE + Staged::of_place(place) : 0;
        },
        [&](int stage) {
          Staged::template round<THREADS>(stages + stage * STAGE);
          Given::template round<THREADS>(stages + stage * STAGE + Staged::SIZE);
        },
        [&](Box, int stage) {
#pragma unroll(STRIPS* PANELS > 8 ? 1 : 2)
          for (u32 first = 0; first < PLACES; first += DEEP) multiply(stage, first);
        });

    if (group >= groups()) return;
    const u64 row = u64(blockIdx.x / SLABS) * 8 * RUNS + 8 * first_run + lane() / 4;
    f32* own = partials + row * CHANNELS + (first_group() + group) * OUTPUTS + lane() % 4 * 2;
#pragma unroll
    for (int run = 0; run < 2 * STRIPS; ++run)
#pragma unroll
      for (int panel = 0; panel < PANELS; ++panel)
        if (first_run + run < RUNS)
          store(own + 8 * run * CHANNELS + 8 * panel,
                Vector<f32, 2>::of(sums[run / 2][panel][run % 2]));
  }
};

}  // namespace depthwise
