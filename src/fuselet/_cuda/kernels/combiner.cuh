// Combines a scatter's updates on their way to memory, where atomics on one address would queue.
//
// A thread keeps a run of updates to one place in registers. When the place changes, the run goes
// to the block's bins in shared memory if they hold its row, and to memory otherwise. If the table
// has more rows than the bins, each bin goes to the first row that asks for it. A frequent row
// mostly asks early, and a rare one does no harm in memory.
#pragma once

// What the lanes of one vector have for a table. An update that is out of range does not count.
template <class T, class Offset, int LANES> struct Updates {
  bool counts[LANES];
  Offset offsets[LANES];
  T values[LANES];

  void set(u32 lane, bool is_inside, Offset offset, T value) {
    counts[lane] = is_inside, offsets[lane] = offset, values[lane] = value;
  }
};

// `Layout` has these members. A row has VECTORS vectors of WIDTH elements. The bins hold ROWS rows,
// or none, in COPIES copies among which the threads are dealt. They are TAGGED if rows compete.
template <class Op, class T, class Offset, class Layout> struct Combiner {
  static constexpr u32 WIDTH = Layout::WIDTH, VECTORS = Layout::VECTORS;
  static constexpr u32 ROWS = Layout::ROWS, COPIES = Layout::COPIES;
  // Each lane of the vectors has its own plane of bins, which keeps a warp off the same banks.
  static constexpr u32 PLANE = ROWS * COPIES * VECTORS;
  static constexpr Offset NOWHERE = ~Offset(0);
  using Bin = Choose<(sizeof(T) < 4), i32, T>;

  T* table;
  Bin* bins;
  u32* tags;
  Bin identity;
  Offset place = NOWHERE;  // In vectors.
  T run[WIDTH] = {};

  // A barrier must follow.
  Combiner(T* table, u8* shared, T identity)
      : table(table), bins(reinterpret_cast<Bin*>(shared)),
        tags(reinterpret_cast<u32*>(bins + WIDTH * PLANE)), identity(identity) {
    if constexpr (ROWS > 0) {
      for (u32 i = threadIdx.x; i < WIDTH * PLANE; i += blockDim.x) bins[i] = identity;
      for (u32 i = threadIdx.x; Layout::TAGGED && i < ROWS; i += blockDim.x) tags[i] = ~0u;
    }
  }

  template <int LANES> void add(const Updates<T, Offset, LANES>& updates) {
#pragma unroll
    for (u32 lane = 0; lane < LANES; lane += WIDTH) {
      if (!updates.counts[lane]) continue;
      const Offset next = updates.offsets[lane] / WIDTH;
      if (next != place) end_run();
#pragma unroll
      for (u32 i = 0; i < WIDTH; ++i) {
        const T value = updates.values[lane + i];
        run[i] = next == place ? Op::combine(run[i], value) : value;
      }
      place = next;
    }
  }

  bool has_bins(u32 row) const {
    if constexpr (Layout::TAGGED) {
      u32 tag = hardware::peek(tags + row % ROWS);
      if (tag == ~0u) tag = hardware::compare_and_swap(tags + row % ROWS, ~0u, row);
      return tag == row || tag == ~0u;
    }
    return true;
  }

  void end_run() const {
    if (place == NOWHERE) return;
    if constexpr (ROWS > 0) {
      if (const u32 row = place / VECTORS; has_bins(row)) {
        const u32 held = Layout::TAGGED ? row % ROWS : row, copy = threadIdx.x / VECTORS % COPIES;
        Bin* own = bins + (held * COPIES + copy) * VECTORS + place % VECTORS;
#pragma unroll
        for (u32 i = 0; i < WIDTH; ++i) combine_blindly<Op>(own + i * PLANE, run[i]);
        return;
      }
    }
    atomic_combine<Op>(table + place * WIDTH, run);
  }

  // A barrier must come before. Bins that got no update are skipped, such as those past the table.
  void empty_bins() const {
    for (u32 at = threadIdx.x; at < ROWS * VECTORS; at += blockDim.x) {
      const u32 row = at / VECTORS, column = at % VECTORS;
      T totals[WIDTH];
      bool counts = false;
#pragma unroll
      for (u32 i = 0; i < WIDTH; ++i) {
        const Bin* first = bins + i * PLANE + row * COPIES * VECTORS + column;
        Bin total = identity;
#pragma unroll 8
        for (u32 copy = 0; copy < COPIES; ++copy)
          total = Op::combine(total, first[(copy + row) % COPIES * VECTORS]);
        totals[i] = T(total);
        counts |= bits_of(total) != bits_of(identity);
      }
      const Offset start = (Layout::TAGGED ? tags[row] : row) * VECTORS + column;
      if (counts) atomic_combine<Op>(table + start * WIDTH, totals);
    }
  }
};
