// The output that hands a tile to an epilogue, in vectors of eight neighbouring columns.
//
// The tile is rounded, which frees half of its registers, and then passes through shared memory one
// block at a time, so that eight lanes come to hold a 128-byte line. The loop over blocks is not
// unrolled, which keeps the epilogue's code short. What it loads is fetched one block ahead.
#pragma once

#include "hardware/transpose.cuh"
#include "gemm/mainloop.cuh"

namespace gemm {

// RAGGED says that the result may end within a warp's 16 rows. FP8 operands give a result of
// another type T, which is multiplied by their two scales. Their epilogue may give bytes that it
// TRANSPOSES.
template <class Tiles, class Epilogue, int HALVES, int SUMS, bool RAGGED, class Op = Sum,
          class T = typename Tiles::Element, bool TRANSPOSES = false>
struct EpilogueWriter {
  using Staging = SharedTile<T, BLOCK, BLOCK>;
  static constexpr bool SCALED = !is_same<T, typename Tiles::Element>;
  using Loaded = typename Epilogue::Loaded;
  static constexpr bool TRANSPOSED = Accumulators<Tiles>::TRANSPOSED;
  static constexpr int ROW_BLOCKS = Tiles::ROW_BLOCKS, PANELS = Tiles::COLUMN_BLOCKS / HALVES;
  static constexpr int BLOCKS = ROW_BLOCKS * PANELS, SLOTS = SUMS ? SUMS : 1;
  // A thread's vectors in a block lie so many rows apart. Neighbours make a word when transposed.
  static constexpr int ITEMS = 4, APART = TRANSPOSES ? 1 : 4;

  struct Shared {
    Staging staging[HALVES];
    f32 sums[SUMS ? SUMS * 4 * PANELS * BLOCK : 1];  // By sum, warp and column.
  };

  // Blocks are numbered down each panel of columns.
  using Rounded = u32[BLOCKS][HALVES][16];

  Epilogue epilogue;
  u32 rows, vectors;
  f32* partial_sums[SLOTS];
  const f32* scales[2];

  static u32 lane() { return threadIdx.x % 32; }
  static u32 warp() { return threadIdx.x / 32 % 4; }
  static u32 own_row() { return 16 * warp() + lane() / 8 * (ITEMS / APART); }

  static u32 row_of(Task task, u32 block) {
    return (task.row * ROW_BLOCKS + block % ROW_BLOCKS) * BLOCK + own_row();
  }

  static u32 vector_of(Task task, u32 block) {
    return (task.column * PANELS + block / ROW_BLOCKS) * 8 + lane() % 8;
  }

  void write(const Accumulators<Tiles>& tile, Task task, Shared& shared, int group) const {
    Rounded rounded;
    round(rounded, tile, SCALED ? *scales[0] * *scales[1] : 1);
    Loaded next[ITEMS];
    fetch(next, task, 0);
    stage(rounded[0], shared);
    f32 sums[SLOTS][8] = {};
#pragma unroll 1
    for (u32 block = 0; block < BLOCKS; ++block) {
      Vector<T, 8> products[ITEMS][HALVES];
      collect(products, shared, group);
      Loaded loaded[ITEMS];
#pragma unroll
      for (int item = 0; item < ITEMS; ++item) loaded[item] = next[item];
      if (block + 1 < BLOCKS) fetch(next, task, block + 1);
      stage_following(block, rounded, shared);
      finish(products, loaded, sums, row_of(task, block), vector_of(task, block));
      if constexpr (SUMS > 0)
        if (block % ROW_BLOCKS == ROW_BLOCKS - 1) sum_warp(sums, block / ROW_BLOCKS, shared);
    }
    if constexpr (SUMS > 0) sync_warpgroup(group), store_sums(task, shared);
  }

  static void round(Rounded& rounded, const Accumulators<Tiles>& tile, f32 scale) {
#pragma unroll
    for (int block = 0; block < BLOCKS; ++block)
#pragma unroll
      for (int half = 0; half < HALVES; ++half) {
        const f32* values = tile.block(block % ROW_BLOCKS, block / ROW_BLOCKS * HALVES + half);
#pragma unroll
        for (int i = 0; i < 16; ++i)
          rounded[block][half][i] = SCALED ? pack<T>(values[2 * i] * scale, values[2 * i + 1] * scale)
                                           : pack<T>(values[2 * i], values[2 * i + 1]);
        pin(rounded[block][half]);
      }
  }

  static void stage(const u32 (&block)[HALVES][16], Shared& shared) {
    const u32 row = lane() % 16, column = lane() / 16 * 8, own = 16 * warp();
#pragma unroll
    for (int half = 0; half < HALVES; ++half)
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        Staging& staging = shared.staging[half];
        const u32* fragment = block[half] + 4 * i;
        if (TRANSPOSED) store_fragment_transposed(staging.at(16 * i + row, own + column), fragment);
        else store_fragment(staging.at(own + row, 16 * i + column), fragment);
      }
  }

  // Registers can be indexed only by constants, and a loop here is turned into an index.
  template <int BLOCK_INDEX = 1>
  static void stage_following(u32 block, const Rounded& rounded, Shared& shared) {
    if constexpr (BLOCK_INDEX < BLOCKS) {
      if (block + 1 == BLOCK_INDEX) stage(rounded[BLOCK_INDEX], shared);
      stage_following<BLOCK_INDEX + 1>(block, rounded, shared);
    }
  }

  // Unless the tile is transposed, a warp reads only what it has staged itself.
  static void collect(Vector<T, 8> (&products)[ITEMS][HALVES], Shared& shared, int group) {
    const u32 column = lane() % 8 * 8;
    TRANSPOSED ? sync_warpgroup(group) : __syncwarp();
#pragma unroll
    for (int item = 0; item < ITEMS; ++item)
#pragma unroll
      for (int half = 0; half < HALVES; ++half)
        products[item][half] = load<8>(shared.staging[half].at(own_row() + APART * item, column));
    TRANSPOSED ? sync_warpgroup(group) : __syncwarp();
  }

  // Places outside the result are moved into it. Without branches, equal loads become one.
  void fetch(Loaded (&loaded)[ITEMS], Task task, u32 block) const {
    const u32 wanted = row_of(task, block), row = wanted < rows ? wanted : 0;
    const u32 vector = min(vector_of(task, block), vectors - 1);
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
      const u32 own = row + APART * item;
      loaded[item] = epilogue.fetch(RAGGED ? min(own, rows - 1) : own, vector);
    }
  }

  void finish(const Vector<T, 8> (&products)[ITEMS][HALVES], const Loaded (&loaded)[ITEMS],
              f32 (&sums)[SLOTS][8], u32 first_row, u32 vector) const {
    if (first_row >= rows || vector >= vectors) return;
    Vector<u8, 8> bytes[ITEMS];
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
      const u32 row = first_row + APART * item;
      const auto& product = products[item];
      if (RAGGED && row >= rows) return;
      auto run = [&] {
        const Loaded& own = loaded[item];
        if constexpr (HALVES == 1) return epilogue.finish(row, vector, product[0], own, sums);
        else return epilogue.finish(row, vector, product[0], product[1], own, sums);
      };
      if constexpr (TRANSPOSES) bytes[item] = run();
      else run();
    }
    if constexpr (TRANSPOSES) store_transposed(bytes, first_row, vector);
  }

  // A warp stores 16 bytes of each column. L2 joins them with those of the block's other warps.
  void store_transposed(const Vector<u8, 8> (&bytes)[ITEMS], u32 row, u32 vector) const {
    u8* const corner = static_cast<u8*>(epilogue.transposed()) + u64(8 * vector) * rows + row;
#pragma unroll
    for (int column = 0; column < 8; ++column) {
      Vector<u8, ITEMS> word{};
#pragma unroll
      for (int item = 0; item < ITEMS; ++item) word.lay(item, bytes[item].stored(column));
      store(corner + u64(column) * rows, word);
    }
  }

  // Lanes that are eight apart share a vector.
  static void sum_warp(f32 (&sums)[SLOTS][8], u32 panel, Shared& shared) {
    f32* const own = shared.sums + (warp() * PANELS + panel) * BLOCK + lane() % 8 * 8;
#pragma unroll
    for (int sum = 0; sum < SUMS; ++sum) {
      store_warp_columns<Op, 8>(own + 4 * sum * PANELS * BLOCK, sums[sum]);
      fill(sums[sum], 0.0f);
    }
  }

  // The warpgroup meets again, to await its turn, before it next writes to these sums.
  void store_sums(Task task, const Shared& shared) const {
    constexpr int WIDTH = PANELS * BLOCK;
    const u32 own = threadIdx.x % WARPGROUP * 2, column = task.column * WIDTH + own;
    if (own >= WIDTH || column >= 8 * vectors || task.row * ROW_BLOCKS * BLOCK >= rows) return;
#pragma unroll
    for (int sum = 0; sum < SUMS; ++sum) {
      f32 totals[2] = {};
#pragma unroll
      for (int i = 0; i < 8; ++i)
        totals[i % 2] =
            Op::combine(totals[i % 2], shared.sums[(4 * sum + i / 2) * WIDTH + own + i % 2]);
      store(partial_sums[sum] + u64(task.row) * 8 * vectors + column, Vector<f32, 2>::of(totals));
    }
  }
};

}  // namespace gemm
