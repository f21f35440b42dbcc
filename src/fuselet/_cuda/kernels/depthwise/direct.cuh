// Convolutions whose groups have few channels, as multiply-adds straight from global memory.
//
// A thread takes a vector of output channels and a tile of places along the two inner axes. The
// loops over those are unrolled, so it loads and widens each pixel once for all the taps and places
// that use it. Along the two outer axes, it takes one place and one tap at a time. A block's
// threads take neighbouring tiles, and so find the pixels that they share in L1.
#pragma once

#include "depthwise/axis.cuh"
#include "depthwise/output.cuh"

namespace depthwise {

// An inner axis. A tile's places lie GAP apart, so that dilated taps fall on the same pixels.
// The pixels under a tile lie JUMP apart, and are numbered as slots.
template <class A> struct Unrolled : A {
  static constexpr int GAP = A::SPREAD > 1 ? 1 : A::DILATION / gcd(A::DILATION, A::STRIDE);
  static constexpr int JUMP = A::SPREAD > 1 ? 1 : A::DILATION, PITCH = JUMP * A::SPREAD;
  static constexpr int HOP = GAP * A::STRIDE, TILES = ceiling(A::PLACES, GAP* A::TILE) * GAP;
  static constexpr int PHASE = (-A::BEFORE % A::SPREAD + A::SPREAD) % A::SPREAD;
  static constexpr int SLOTS =
      ((A::TILE - 1) * HOP + (A::TAPS - 1) * A::DILATION + PHASE) / PITCH + 1;
  static_assert(A::TILE * A::STRIDE % A::SPREAD == 0, "all tiles meet the gaps at the same taps");

  static constexpr int first_place(u32 tile) { return tile / GAP * GAP * A::TILE + tile % GAP; }

  static constexpr int first_pixel(u32 place) {
    return int(place * A::STRIDE / A::SPREAD) - (A::BEFORE + PHASE) / A::SPREAD;
  }

  // The slot that a tap sees from a place of the tile, or -1 in a gap.
  static constexpr int slot(int place, int tap) {
    const int position = place * HOP + tap * A::DILATION + PHASE;
    return position % PITCH ? -1 : position / PITCH;
  }

  // The tap that sees a slot from a place of the tile, or -1.
  static constexpr int tap(int place, int slot) {
    const int offset = slot * PITCH - place * HOP - PHASE;
    return offset < 0 || offset % A::DILATION || offset / A::DILATION >= A::TAPS
               ? -1
               : offset / A::DILATION;
  }

  // These two test nothing at run time for what lies inside in every tile.
  static bool has_pixel(int first, int slot) {
    constexpr int LEAST = first_pixel(0), MOST = first_pixel(first_place(TILES - 1));
    const int offset = slot * JUMP;
    return (LEAST + offset >= 0 && MOST + offset < A::LENGTH) ||
           u32(first_pixel(first) + offset) < A::LENGTH;
  }

  static bool has_place(int first, int place) {
    return first_place(TILES - 1) + place * GAP < A::PLACES || first + place * GAP < A::PLACES;
  }
};

// Load N neighbouring elements whose offset is a multiple of N, or zeros if they are not wanted.
template <int N, class T> inline void load_wide(f32 (&values)[N], const T* address, bool wanted) {
  constexpr int PIECE = gcd(N, 16 / sizeof(T));
#pragma unroll
  for (int start = 0; start < N; start += PIECE) {
    Vector<T, PIECE> piece{};
    if (wanted) piece = load<PIECE>(address + start);
#pragma unroll
    for (int i = 0; i < PIECE; ++i) values[start + i] = piece.get(i);
  }
}

template <class S> struct Direct {
  using T = typename S::Element;
  using Depth = typename S::Depth;
  using Rows = typename S::Rows;
  using Height = Unrolled<typename S::Height>;
  using Width = Unrolled<typename S::Width>;

  // A group has INPUTS and OUTPUTS channels, and a thread has LANES outputs. They are whole groups
  // or a part of one. In each turn, it takes CHUNK inputs of each group and one of the outer taps.
  static constexpr int LANES = S::LANES, CHUNK = S::CHUNK, CHANNELS = S::GROUPS * S::OUTPUTS;
  static constexpr int READ = ceiling(LANES, S::OUTPUTS) * CHUNK, CHUNKS = S::INPUTS / CHUNK;
  static constexpr int TURNS = Depth::TAPS * Rows::TAPS * CHUNKS;
  // A block is TEAMS teams, each of which has one tile and a slab of ACROSS vectors.
  static constexpr int ACROSS = S::ACROSS, TEAMS = S::TEAMS;
  static constexpr int SLABS = ceiling(CHANNELS / LANES, ACROSS);

  using Pixels = f32[Width::SLOTS][READ];

  struct Tile {
    int top, row, left, depth;
    u32 image;

    explicit Tile(u32 number)
        : top(Height::first_place(pop_digit<Height::TILES>(number))),
          row(pop_digit<Rows::PLACES>(number)),
          left(Width::first_place(pop_digit<Width::TILES>(number))),
          depth(pop_digit<Depth::PLACES>(number)),
          image(number) {}

    bool has(int i, int j) const { return Height::has_place(top, i) && Width::has_place(left, j); }

    // Where a place lies in the result, as a matrix of places by channels.
    u32 place() const {
      return image * (Depth::PLACES * Rows::PLACES * Height::PLACES * Width::PLACES) +
             depth * Depth::PLACE_STEP + row * Rows::PLACE_STEP + top * Height::PLACE_STEP +
             left * Width::PLACE_STEP;
    }

    static constexpr int offset(int i, int j) {
      return i * Height::GAP * Height::PLACE_STEP + j * Width::GAP * Width::PLACE_STEP;
    }
  };

  struct Turn {
    int input, row, depth;

    explicit Turn(u32 number)
        : input(pop_digit<CHUNKS>(number) * CHUNK),
          row(pop_digit<Rows::TAPS>(number)),
          depth(number) {}

    int in_filter() const {
      return depth * Depth::FILTER_STEP + row * Rows::FILTER_STEP + input * S::INPUT_STEP;
    }
  };

  // Where the weights of an inner tap and an input lie, from those of a turn.
  static constexpr int in_filter(int y, int x, int c) {
    return y * Height::FILTER_STEP + x * Width::FILTER_STEP + c * S::INPUT_STEP;
  }

  static u32 vector() { return blockIdx.x % SLABS * ACROSS + threadIdx.x % ACROSS; }
  static u32 team() { return threadIdx.x / ACROSS; }
  static bool has_channels() {
    return CHANNELS % (LANES * ACROSS) == 0 || vector() < CHANNELS / LANES;
  }
  static constexpr int input_of(int lane, int c) { return lane / S::OUTPUTS * CHUNK + c; }

  // Call `visit(pixels, i, tap)` for each row of pixels, and each row `i` of the tile that sees it.
  template <class Visit> static void sweep(const T* images, Tile tile, Turn turn, Visit visit) {
    const int depth = Depth::pixel(tile.depth * Depth::STRIDE + turn.depth * Depth::DILATION);
    const int row = Rows::pixel(tile.row * Rows::STRIDE + turn.row * Rows::DILATION);
    if (depth < 0 || row < 0) return;
    const int channel = vector() * LANES / S::OUTPUTS * S::INPUTS + turn.input;
    const T* corner = images + u64(tile.image) * S::IMAGE_STEP +
                      (depth * Depth::IMAGE_STEP + row * Rows::IMAGE_STEP + channel +
                       Height::first_pixel(tile.top) * Height::IMAGE_STEP +
                       Width::first_pixel(tile.left) * Width::IMAGE_STEP);
#pragma unroll
    for (int y = 0; y < Height::SLOTS; ++y) {
      const bool has_row = Height::has_pixel(tile.top, y);
      Pixels pixels;
#pragma unroll
      for (int x = 0; x < Width::SLOTS; ++x)
        load_wide(
            pixels[x],
            corner + (y * Height::JUMP * Height::IMAGE_STEP + x * Width::JUMP * Width::IMAGE_STEP),
            has_row && Width::has_pixel(tile.left, x));
#pragma unroll
      for (int i = 0; i < Height::TILE; ++i)
        if (const int tap = Height::tap(i, y); tap >= 0) visit(pixels, i, tap);
    }
  }

  using Results = f32[Height::TILE][Width::TILE][LANES];

  static void accumulate(Results& sums, const T* images, const T* filter, Tile tile) {
#pragma unroll 1
    for (u32 count = 0; count < TURNS; ++count) {
      const Turn turn(count);
      const T* own = filter + (turn.in_filter() + int(vector() * LANES));
      sweep(images, tile, turn, [&](const Pixels& pixels, int i, int y) {
#pragma unroll
        for (int n = 0; n < Width::TAPS * CHUNK; ++n) {
          const int x = n / CHUNK, c = n % CHUNK;
          f32 weights[LANES];
          load_wide(weights, own + in_filter(y, x, c), true);
#pragma unroll
          for (int j = 0; j < Width::TILE; ++j)
            if (const int slot = Width::slot(j, x); slot >= 0)
#pragma unroll
              for (int lane = 0; lane < LANES; ++lane)
                sums[i][j][lane] =
                    fmaf(pixels[slot][input_of(lane, c)], weights[lane], sums[i][j][lane]);
        }
      });
    }
  }

  // The epilogue's loads for a batch of places come before its stores, which they could not pass.
  template <class Out>
  static void finish(const Results& results, Tile tile, const Out& out, typename Out::Sums& sums) {
    constexpr int PLACES = Height::TILE * Width::TILE;
    constexpr int BATCH = ceiling(128, sizeof(typename Out::Loaded));
    const i64 corner = tile.place();
#pragma unroll
    for (int first = 0; first < PLACES; first += BATCH) {
      typename Out::Loaded loaded[BATCH < PLACES ? BATCH : PLACES];
#pragma unroll
      for (int n = first; n < first + BATCH && n < PLACES; ++n) {
        const int i = n / Width::TILE, j = n % Width::TILE;
        loaded[n - first] = out.fetch(corner + (tile.has(i, j) ? Tile::offset(i, j) : 0), vector());
      }
#pragma unroll
      for (int n = first; n < first + BATCH && n < PLACES; ++n)
        if (const int i = n / Width::TILE, j = n % Width::TILE; tile.has(i, j))
          out.finish(corner + Tile::offset(i, j), vector(), Out::Result::of(results[i][j]),
                     loaded[n - first], sums);
    }
  }

  template <class Out>
  static void convolve(const T* images, const T* filter, const Out& out, u32 tiles) {
    typename Out::Sums sums = {};
    if (const u32 number = blockIdx.x / SLABS * TEAMS + team(); number < tiles && has_channels()) {
      const Tile tile(number);
      Results results = {};
      accumulate(results, images, filter, tile);
      finish(results, tile, out, sums);
    }
    __shared__ __align__(16) f32 shared[TEAMS * ACROSS * LANES];
    out.template store_sums<ACROSS, TEAMS>(sums, shared);
  }

  // A block takes one turn and one slab, and every `parts`-th set of tiles. It stores the sums in
  // its own part of `partials`, which is [parts, taps, inputs, channels].
  static void filter_gradient(const T* images, const T* cotangent, f32* partials, u32 tiles) {
    constexpr int INNER_TAPS = Height::TAPS * Width::TAPS;
    const Turn turn(blockIdx.x / SLABS % TURNS);
    const u32 part = blockIdx.x / SLABS / TURNS, parts = gridDim.x / SLABS / TURNS;
    f32 sums[INNER_TAPS * CHUNK][LANES] = {};
#pragma unroll 1
    for (u32 number = part * TEAMS + team(); number < tiles && has_channels();
         number += parts * TEAMS) {
      const Tile tile(number);
      const T* corner = cotangent + u64(tile.place()) * CHANNELS + vector() * LANES;
      f32 given[Height::TILE][Width::TILE][LANES];
#pragma unroll
      for (int i = 0; i < Height::TILE; ++i)
#pragma unroll
        for (int j = 0; j < Width::TILE; ++j)
          load_wide(given[i][j], corner + Tile::offset(i, j) * CHANNELS, tile.has(i, j));
      sweep(images, tile, turn, [&](const Pixels& pixels, int i, int y) {
#pragma unroll
        for (int j = 0; j < Width::TILE; ++j) {
          // A place outside the result is left out, since zero times an infinite pixel is NaN.
          const bool is_inside = tile.has(i, j);
#pragma unroll
          for (int x = 0; x < Width::TAPS; ++x)
            if (const int slot = Width::slot(j, x); slot >= 0)
#pragma unroll
              for (int n = 0; n < CHUNK * LANES; ++n) {
                f32& sum = sums[(y * Width::TAPS + x) * CHUNK + n / LANES][n % LANES];
                const f32 more =
                    fmaf(pixels[slot][input_of(n % LANES, n / LANES)], given[i][j][n % LANES], sum);
                sum = is_inside ? more : sum;
              }
        }
      });
    }
    constexpr int BATCH = ceiling(16, LANES);
    __shared__ __align__(16) f32 shared[BATCH * TEAMS * ACROSS * LANES];
    const u32 first = blockIdx.x % SLABS * ACROSS * LANES;
    partials += u64(part) * TURNS * INNER_TAPS * CHUNK * CHANNELS + turn.in_filter() + first;
    store_totals<ACROSS, TEAMS, BATCH>(sums, shared, CHANNELS - first, [&](u32 row) {
      const int c = pop_digit<CHUNK>(row), x = pop_digit<Width::TAPS>(row);
      return partials + in_filter(row, x, c);
    });
  }
};

}  // namespace depthwise
