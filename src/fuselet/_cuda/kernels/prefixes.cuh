// A prefix scan of tuples along the middle axis of [outer, length, inner], in one pass.
//
// A block scans one tile in shared memory. What came before it is found in a Fenwick tree: tile
// number n, counted from 1, posts the total of the last `n & -n` tiles. So a block waits for a
// logarithmic number of earlier ones, and the order of combination depends on the shape alone.
// Positions past the end repeat the last, which affects no result, so no identity is needed.
#pragma once

namespace prefixes {

// `Layout` has the array's OUTER, LENGTH and INNER, the flag REVERSE, and the type Offset. A tile
// is ACROSS columns by DOWN runs of RUN positions, and a thread has one run. RUN is odd, against
// bank conflicts. The tree has LEVELS levels. `Scan` is generated, and holds the pointers.
template <class Layout, class Scan> struct Block {
  using State = typename Scan::State;
  using Offset = typename Layout::Offset;
  static constexpr u32 ACROSS = Layout::ACROSS, DOWN = Layout::DOWN, RUN = Layout::RUN;
  static constexpr u32 THREADS = ACROSS * DOWN, WORDS = sizeof(State) / 4;
  static constexpr Offset LENGTH = Layout::LENGTH, INNER = Layout::INNER;
  static constexpr u32 GROUPS = (INNER + ACROSS - 1) / ACROSS, CHAINS = Layout::OUTER * GROUPS;

  struct Words { u32 words[WORDS]; };

  // Rows of ACROSS states in shared memory. Each word of a state has its own plane.
  template <u32 ROWS> struct Table {
    u32 words[WORDS][ROWS * ACROSS];

    State get(u32 row) const {
      Words found;
#pragma unroll
      for (u32 w = 0; w < WORDS; ++w) found.words[w] = words[w][row * ACROSS + across()];
      return bit_cast<State>(found);
    }

    void set(u32 row, State state) {
      const Words given = bit_cast<Words>(state);
#pragma unroll
      for (u32 w = 0; w < WORDS; ++w) words[w][row * ACROSS + across()] = given.words[w];
    }
  };

  // A total, which may be of nothing yet.
  struct Total {
    State state;
    bool exists;

    void append(State x) { state = exists ? Scan::combine(state, x) : x, exists = true; }
    void prepend(State x) { state = exists ? Scan::combine(x, state) : x, exists = true; }
  };

  const Scan& scan;
  u64* posts;  // They start as zeros.
  const u32 tile = blockIdx.x / CHAINS, chain = blockIdx.x % CHAINS, down = threadIdx.x / ACROSS;
  const Offset outer = chain / GROUPS, column = Offset(chain % GROUPS) * ACROSS + across();

  static u32 across() { return threadIdx.x % ACROSS; }
  Offset walked(u32 row) const { return Offset(tile) * (DOWN * RUN) + row; }
  static Offset placed(Offset at) { return Layout::REVERSE ? LENGTH - 1 - at : at; }

  u64* post(u32 number, u32 word) const {
    return posts + ((u64(number - 1) * CHAINS + chain) * WORDS + word) * ACROSS + across();
  }

  // Put the tiles from `stop + 1` to `number` before `total`. The threads wait side by side. Each
  // node has a row of `nodes` to itself, which is the count of its number's bits, less one.
  void look_back(u32 number, u32 stop, Total& total, Table<Layout::LEVELS>& nodes) const {
    const u32 first = hardware::count_ones(stop), count = hardware::count_ones(number) - first;
    for (u32 item = down; item < count * WORDS; item += DOWN) {
      u32 node = number;
      for (u32 skipped = 0; skipped < item / WORDS; ++skipped) node &= node - 1;
      nodes.words[item % WORDS][(first + count - 1 - item / WORDS) * ACROSS + across()] =
          hardware::await_post(post(node, item % WORDS), 1);
    }
    __syncthreads();
    for (u32 n = count; n-- > 0;) total.prepend(nodes.get(first + n));
  }

  // The total of all earlier tiles. A node is posted before anything but its parts is waited for.
  Total before(State own) const {
    __shared__ Table<Layout::LEVELS> nodes;
    const u32 number = tile + 1, stop = number & tile;
    Total total{own, false};
    look_back(tile, stop, total, nodes);
    if (down == 0) {
      const Words node = bit_cast<Words>(total.exists ? Scan::combine(total.state, own) : own);
#pragma unroll
      for (u32 w = 0; w < WORDS; ++w) hardware::post(post(number, w), u64(1) << 32 | node.words[w]);
    }
    look_back(stop, 0, total, nodes);
    return total;
  }

  void run() const {
    __shared__ Table<DOWN * RUN> states;
    __shared__ Table<DOWN> totals[2];
    State loaded[RUN];
#pragma unroll
    for (u32 r = 0; r < RUN; ++r) {
      const Offset at = min(walked(r * DOWN + down), LENGTH - 1);
      loaded[r] = scan.fetch(outer, placed(at), min(column, INNER - 1));
    }
#pragma unroll
    for (u32 r = 0; r < RUN; ++r) states.set(r * DOWN + down, loaded[r]);
    __syncthreads();

    State own = states.get(down * RUN);
#pragma unroll 2
    for (u32 r = 1; r < RUN; ++r) own = Scan::combine(own, states.get(down * RUN + r));
    u32 side = 0;
    for (u32 by = 1;; by *= 2, side ^= 1) {
      totals[side].set(down, own);
      __syncthreads();
      if (by >= DOWN) break;
      if (down >= by) own = Scan::combine(totals[side].get(down - by), own);
    }

    Total total{own, false};
    if constexpr (LENGTH > DOWN * RUN) total = before(totals[side].get(DOWN - 1));
    if (down > 0) total.append(totals[side].get(down - 1));
#pragma unroll 3
    for (u32 r = 0; r < RUN; ++r) {
      total.append(states.get(down * RUN + r));
      states.set(down * RUN + r, total.state);
    }
    __syncthreads();
#pragma unroll
    for (u32 r = 0; r < RUN; ++r) {
      if (const Offset at = walked(r * DOWN + down); at < LENGTH && column < INNER)
        scan.finish((outer * LENGTH + placed(at)) * INNER + column, states.get(r * DOWN + down));
    }
  }
};

}  // namespace prefixes
