// A prefix scan along the middle axis of a dense [outer, length, inner] array.
//
// A team of threads walks along the axis a tile at a time, carrying the result so far. The order of
// combination depends on the shape alone, so results repeat exactly.
#pragma once

namespace scan {

constexpr u32 THREADS = 256;

struct Sizes {
  u64 outer, length, inner;
  u64 span;  // The axis is cut into parts of this length, each with teams of its own.
  u32 parts;
  u32 groups;  // Teams side by side, across the inner axis.
};

// The source of an array that is in memory. A generated one computes its vectors instead.
template <class T, int WIDTH> struct Stored {
  const T* in;
  Vector<T, WIDTH> operator()(u64 vector) const { return load<WIDTH>(in + vector * WIDTH); }
};

// Options has the functor `Op`, its `identity()`, `REVERSE`, whether a team `LOOPS` over more than
// one tile, and the shape of a tile:
//   ALONG, SIDE    a thread's vector, along the axis and across it. One of the two is 1.
//   ACROSS, LANES  a team's threads within one warp, across the axis and along it.
//   CHUNKS         the vectors of each thread, LANES apart.
//   WARPS          the warps of a team, which follow each other along the axis.
template <class Options, class T> struct Team {
  using W = Wide<T>;
  using Op = typename Options::Op;
  static constexpr u32 ALONG = Options::ALONG, SIDE = Options::SIDE, WIDTH = ALONG * SIDE;
  static constexpr u32 ACROSS = Options::ACROSS, LANES = Options::LANES;
  static constexpr u32 CHUNKS = Options::CHUNKS, WARPS = Options::WARPS;
  static constexpr u32 IN_WARP = ACROSS * LANES, SIZE = IN_WARP * WARPS;
  static constexpr u32 TILE = WARPS * CHUNKS * LANES * ALONG;

  const Sizes sizes;
  const u32 across = threadIdx.x % ACROSS, lane = threadIdx.x / ACROSS % LANES;
  const u32 warp = threadIdx.x / IN_WARP % WARPS;
  const u64 number = u64(blockIdx.x) * (THREADS / SIZE) + threadIdx.x / SIZE;
  const u64 column = (number % sizes.groups * ACROSS + across) * SIDE;
  const u64 slice = number / sizes.groups, outer = slice / sizes.parts, part = slice % sizes.parts;
  const bool active = outer < sizes.outer && column < sizes.inner;
  const u64 begin = part * sizes.span, end = active ? min(begin + sizes.span, sizes.length) : 0;

  // Positions count in the direction of the walk.
  u64 position(u64 tile, u32 chunk) const {
    return begin + tile + ((warp * CHUNKS + chunk) * LANES + lane) * ALONG;
  }

  u64 offset(u64 at) const {
    u64 row = outer * sizes.length + (Options::REVERSE ? sizes.length - ALONG - at : at);
    return ALONG > 1 ? row : row * sizes.inner + column;
  }

  // Where in a vector the walk's element `i` lies.
  static constexpr u32 element(u32 i) { return Options::REVERSE && ALONG > 1 ? ALONG - 1 - i : i; }

  // Past the end it reads the first vector, since a branch would keep the loads apart.
  template <class Source>
  void fetch(const Source& source, u64 tile, Vector<T, WIDTH> (&vectors)[CHUNKS]) const {
#pragma unroll
    for (u32 chunk = 0; chunk < CHUNKS; ++chunk) {
      u64 at = position(tile, chunk);
      vectors[chunk] = source(at < end ? offset(at) / WIDTH : 0);
    }
  }

  void unpack(u64 tile, const Vector<T, WIDTH> (&vectors)[CHUNKS],
              W (&values)[CHUNKS][WIDTH]) const {
#pragma unroll
    for (u32 chunk = 0; chunk < CHUNKS; ++chunk) {
      bool inside = position(tile, chunk) < end;
#pragma unroll
      for (u32 i = 0; i < WIDTH; ++i)
        values[chunk][i] = inside ? vectors[chunk].get(element(i)) : Options::identity();
    }
  }

  // Scan one vector of each lane, going on from the warp's `totals` and adding to them.
  void scan_lanes(W (&values)[WIDTH], W (&totals)[SIDE]) const {
#pragma unroll
    for (u32 i = 1; i < ALONG; ++i) values[i] = Op::combine(values[i - 1], values[i]);
#pragma unroll
    for (u32 side = 0; side < SIDE; ++side) {
      W running = values[side + ALONG - 1], before = totals[side];
#pragma unroll
      for (u32 by = 1; by < LANES; by *= 2) {
        W earlier = shuffle_up(running, by * ACROSS, IN_WARP);
        if (lane >= by) running = Op::combine(earlier, running);
      }
      running = Op::combine(before, running);
      if constexpr (ALONG > 1) {
        W earlier = shuffle_up(running, ACROSS, IN_WARP);
        if (lane > 0) before = earlier;
#pragma unroll
        for (u32 i = 0; i + 1 < ALONG; ++i) values[i] = Op::combine(before, values[i]);
      }
      values[side + ALONG - 1] = running;
      totals[side] = LANES > 1 ? shuffle(running, IN_WARP - ACROSS + across, IN_WARP) : running;
    }
  }

  // Replace the warp's `totals` by the totals of all that precedes it, and advance the carry.
  // Tiles alternate between two halves of the scratch, so each needs only one barrier.
  void combine_warps(W (&totals)[SIDE], W (&carry)[SIDE], u32 parity) const {
    __shared__ W scratch[2][THREADS / 32][SIDE][ACROSS];
    auto* posted = scratch[parity] + (threadIdx.x / 32 - warp);
    if constexpr (WARPS > 1) {
#pragma unroll
      for (u32 side = 0; side < SIDE; ++side)
        if (lane == 0) posted[warp][side][across] = totals[side];
      __syncthreads();
    }
#pragma unroll
    for (u32 side = 0; side < SIDE; ++side) {
      W total = WARPS > 1 ? posted[0][side][across] : totals[side];
      totals[side] = carry[side];
#pragma unroll
      for (u32 other = 1; other < WARPS; ++other) {
        if (other == warp) totals[side] = Op::combine(carry[side], total);
        total = Op::combine(total, posted[other][side][across]);
      }
      carry[side] = Op::combine(carry[side], total);
    }
  }

  // Combine the part into `carry`. It goes backwards, to leave the part's start in L2 for the scan.
  template <class Source> void reduce(const Source& source, W (&carry)[SIDE]) const {
    W own[WIDTH], totals[SIDE];
    fill(own, Options::identity());
    for (u64 tile = sizes.span; tile;) {
      Vector<T, WIDTH> vectors[CHUNKS];
      W values[CHUNKS][WIDTH];
      fetch(source, tile -= TILE, vectors);
      unpack(tile, vectors, values);
#pragma unroll
      for (u32 i = 0; i < CHUNKS * WIDTH; ++i)
        own[i % WIDTH] = Op::combine(own[i % WIDTH], values[i / WIDTH][i % WIDTH]);
    }
    fill(totals, Options::identity());
    scan_lanes(own, totals);
    combine_warps(totals, carry, 0);
  }

  // Scan the part, going on from `carry`.
  template <class Source> void walk(const Source& source, W (&carry)[SIDE], T* out) const {
    Vector<T, WIDTH> vectors[CHUNKS];
    fetch(source, 0, vectors);
    for (u64 tile = 0; tile < sizes.span; tile += TILE) {
      W values[CHUNKS][WIDTH], totals[SIDE];
      unpack(tile, vectors, values);
      if (Options::LOOPS) fetch(source, tile + TILE, vectors);
      fill(totals, Options::identity());
#pragma unroll
      for (u32 chunk = 0; chunk < CHUNKS; ++chunk) scan_lanes(values[chunk], totals);
      combine_warps(totals, carry, tile / TILE % 2);
#pragma unroll
      for (u32 chunk = 0; chunk < CHUNKS; ++chunk) {
        W results[WIDTH];
#pragma unroll
        for (u32 i = 0; i < WIDTH; ++i)
          results[element(i)] = Op::combine(totals[i % SIDE], values[chunk][i]);
        if (u64 at = position(tile, chunk); at < end)
          store(out + offset(at), Vector<T, WIDTH>::of(results));
      }
    }
  }
};

// Store the total of each part, as [outer, parts, inner] in the order of the walk.
template <class Options, class T, class Source>
inline void reduce_parts(const Source& source, Wide<T>* out, Sizes sizes) {
  const Team<Options, T> team{sizes};
  Wide<T> carry[Options::SIDE];
  fill(carry, Options::identity());
  team.reduce(source, carry);
  if (!team.active || team.lane || team.warp) return;
#pragma unroll
  for (u32 side = 0; side < Options::SIDE; ++side)
    out[team.slice * sizes.inner + team.column + side] = carry[side];
}

// `carries` holds the scan of the parts' results. It is not read if there is only one.
template <class Options, class T, class Source>
inline void scan_parts(const Source& source, T* out, const Wide<T>* carries, Sizes sizes) {
  const Team<Options, T> team{sizes};
  Wide<T> carry[Options::SIDE];
  fill(carry, Options::identity());
  if (team.active && team.part) {
#pragma unroll
    for (u32 side = 0; side < Options::SIDE; ++side)
      carry[side] = carries[(team.slice - 1) * sizes.inner + team.column + side];
  }
  team.walk(source, carry, out);
}

}  // namespace scan
