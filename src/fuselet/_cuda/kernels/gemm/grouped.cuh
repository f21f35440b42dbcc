// Grouped GEMMs, whose groups of rows have bounds that only the device knows.
//
// Rows times their group's matrix: each group starts a new tile. A first kernel lists the tiles.
// The gradient of the matrices: a group's rows are K, so tasks differ in length.
#pragma once

#include "gemm/conv/filter_gradient.cuh"
#include "gemm/mainloop.cuh"

namespace gemm {

struct alignas(8) Span {
  int first, end;
};

// The rows of one cluster's tile. Rows that are in no group have the group -1.
struct alignas(16) RowTile {
  Span rows;
  int group;
};

// Thread `tile` finds its tile among the runs of rows, which are gaps and groups in turn.
inline void list_tiles(RowTile* tiles, u32* count, const int* edges, int groups, int rows,
                       int height) {
  const int tile = blockIdx.x * blockDim.x + threadIdx.x;
  int before = 0, first = 0;
#pragma unroll 8
  for (int run = 0; run <= 2 * groups; ++run) {
    const int end = run < 2 * groups ? edges[run] : rows, own = tile - before;
    if (own >= 0 && own < (end - first + height - 1) / height)
      tiles[tile] = {{first + own * height, end}, run % 2 ? run / 2 : -1};
    before += (end - first + height - 1) / height, first = end;
  }
  if (tile == 0) *count = before;
}

// A schedule with as many rows of tiles as were listed.
struct ListedRows {
  Schedule most;
  const u32* count;

  u32 size() const { return *count * most.columns; }
  u32 steps_of(Task) const { return most.steps; }
  u32 steps_before(u32 turn, u32, u32, u32) const { return turn * most.steps; }

  template <class Tiles> Task at(u32 index) const {
    return Schedule{*count, most.columns, 1, most.group_rows, most.steps}.at<Tiles>(index);
  }
};

template <class Tiles, bool TRANSPOSED> struct GroupedAlongM {
  static constexpr bool A_TRANSPOSED = false, B_TRANSPOSED = TRANSPOSED;
  static constexpr int LOADER_REGISTERS = 40, HEIGHT = Tiles::ROW_BLOCKS * BLOCK;

  TensorMap a, b;
  const RowTile* tiles;

  void prefetch() const { prefetch_map(a), prefetch_map(b); }

  struct Loader {
    const GroupedAlongM& from;
    int top, group, left, k = 0;

    Loader(const GroupedAlongM& from, Task task)
        : from(from), left(task.column * Tiles::COLUMN_BLOCKS * BLOCK) {
      const RowTile tile = from.tiles[task.row / Tiles::CLUSTER];
      // In a gap both operands are read out of bounds, so that not even a NaN gets through.
      group = tile.group;
      top = group < 0 ? -HEIGHT : tile.rows.first + task.row % Tiles::CLUSTER * HEIGHT;
    }

    void load(Stage<Tiles>& stage, Barrier& landed) {
#pragma unroll
      for (int i = 0; i < Tiles::ROW_BLOCKS; ++i)
        tma_load(&stage.a[i], from.a, landed, k, top + i * BLOCK);
#pragma unroll
      for (int i = 0; i < Tiles::COLUMN_BLOCKS; ++i) {
        const int column = left + i * BLOCK;
        load_share<Tiles>(stage.b[i], from.b, landed, TRANSPOSED ? column : k,
                          (TRANSPOSED ? k : column) + first_shared_line<Tiles>(), group);
      }
      k += BLOCK;
    }
  };
};

// The epilogue that stores those rows of a tile that are its group's.
template <class Tiles> struct StoreRows {
  using T = typename Tiles::Element;
  static constexpr u32 HEIGHT = Tiles::CLUSTER * Tiles::ROW_BLOCKS * BLOCK;

  T* first;
  const RowTile* tiles;
  u32 columns;

  using Loaded = Span;
  Span fetch(u32 row, u32) const { return tiles[row / HEIGHT].rows; }

  void finish(u32 row, u32 vector, Vector<T, 8> values, const Span& rows, f32 (&)[1][8]) const {
    const int own = rows.first + row % HEIGHT;
    if (own < rows.end) store(first + u64(own) * columns + 8 * vector, values);
  }
};

// A schedule whose splits are groups, each with its own rows of the result and its own K.
struct ByGroup {
  Schedule tiles;
  const Span* spans;

  u32 size() const { return tiles.size(); }

  // An empty group takes one step, of zeros.
  u32 steps_in(u32 group) const {
    const Span span = spans[group];
    return max((span.end - span.first + BLOCK - 1) / BLOCK, 1);
  }

  u32 steps_of(Task task) const { return steps_in(task.split); }

  u32 steps_before(u32 turn, u32 index, u32 stride, u32 before_last) const {
    const u32 each = tiles.rows * tiles.columns;
    if (turn > 0) before_last += steps_in((index - stride) / each);
    if (turn > 1) before_last += steps_in((index - 2 * stride) / each);
    return before_last;
  }

  template <class Tiles> Task at(u32 index) const {
    Task task = tiles.at<Tiles>(index);
    task.row += task.split * tiles.rows * Tiles::CLUSTER;
    return task;
  }
};

// Both maps have the axes (column, line, row), where line i is the row i further on. Lines before 0
// are out of bounds, so a box that starts there holds zeros and then only so many rows.
template <class Tiles> struct GroupedAlongK {
  static constexpr bool A_TRANSPOSED = true, B_TRANSPOSED = true;
  static constexpr int LOADER_REGISTERS = 40;

  TensorMap a, b;
  const Span* spans;
  u32 blocks_per_group;

  void prefetch() const { prefetch_map(a), prefetch_map(b); }

  struct Loader {
    const GroupedAlongK& from;
    Span rest;
    int top, left;

    Loader(const GroupedAlongK& from, Task task)
        : from(from),
          rest(from.spans[task.split]),
          top((task.row * Tiles::ROW_BLOCKS - task.split * from.blocks_per_group) * BLOCK),
          left(task.column * Tiles::COLUMN_BLOCKS * BLOCK) {}

    void load(Stage<Tiles>& stage, Barrier& landed) {
      const int line = min(rest.end - rest.first - BLOCK, 0);
#pragma unroll
      for (int i = 0; i < Tiles::ROW_BLOCKS; ++i)
        tma_load(&stage.a[i], from.a, landed, top + i * BLOCK, line, rest.first);
#pragma unroll
      for (int i = 0; i < Tiles::COLUMN_BLOCKS; ++i)
        load_share<Tiles>(stage.b[i], from.b, landed, left + i * BLOCK,
                          line + first_shared_line<Tiles>(), rest.first);
      rest.first += BLOCK;
    }
  };
};

}  // namespace gemm
