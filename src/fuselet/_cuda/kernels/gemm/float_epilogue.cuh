// The output that hands a tile of float32 to an epilogue, in vectors of four neighbouring columns.
//
// Such a GEMM is bound by memory. So each warp passes its 16 rows of a strip through shared memory,
// and then loads and stores a whole row of 512 bytes with each instruction, several rows at a time.
#pragma once

#include "gemm/mainloop.cuh"

namespace gemm {

template <class Tiles, class Epilogue, int SUMS> struct FloatEpilogueWriter {
  using Loaded = typename Epilogue::Loaded;
  static constexpr int WIDTH = Tiles::COLUMN_BLOCKS * BLOCK, SLOTS = SUMS ? SUMS : 1;
  // The rows whose loads are in flight together take at most 64 registers.
  static constexpr int BYTES = sizeof(Loaded);
  static constexpr int ITEMS = BYTES <= 32 ? 8 : BYTES <= 64 ? 4 : BYTES <= 128 ? 2 : 1;
  static_assert(WIDTH == 4 * 32 && Tiles::ROW_BLOCKS == 2);

  struct Shared {
    alignas(16) f32 staging[4][16][WIDTH];  // By warp, row and column.
  };

  Epilogue epilogue;
  u32 rows, vectors;
  f32* partial_sums[SLOTS];

  static u32 lane() { return threadIdx.x % 32; }
  static u32 warp() { return threadIdx.x / 32 % 4; }

  // Neighbouring rows swap runs of eight columns, which puts them in different banks.
  static f32* staged(Shared& shared, u32 row, u32 column) {
    return &shared.staging[warp()][row][column ^ row % 4 * 8];
  }

  static void stage(const f32* strip, Shared& shared) {
#pragma unroll
    for (int i = 0; i < WIDTH / 2; i += 2)
      store(staged(shared, fragment_row(i) % 16, fragment_column(i)),
            Vector<f32, 2>::of({strip[i], strip[i + 1]}));
  }

  void write(const Accumulators<Tiles>& tile, Task task, Shared& shared, int group) const {
    const u32 vector = task.column * 32 + lane();
    f32 sums[SLOTS][4] = {};
    stage(tile.strips[0], shared);
#pragma unroll 1
    for (u32 first = 0; first < 32; first += ITEMS) {
      const u32 top = (task.row * 2 + first / 16) * BLOCK + 16 * warp() + first % 16;
      Loaded loaded[ITEMS];
#pragma unroll
      for (int item = 0; item < ITEMS; ++item)
        loaded[item] = epilogue.fetch(min(top + item, rows - 1), min(vector, vectors - 1));
      if (first == 16) __syncwarp(), stage(tile.strips[1], shared);
      __syncwarp();
#pragma unroll
      for (int item = 0; item < ITEMS; ++item) {
        const auto product = load<4>(staged(shared, first % 16 + item, 4 * lane()));
        if (top + item < rows && vector < vectors)
          epilogue.finish(top + item, vector, product, loaded[item], sums);
      }
    }
    __syncwarp();
    if constexpr (SUMS > 0) store_sums(sums, task, shared, group);
  }

  // The warpgroup meets again, to await its turn, before it next stages anything.
  void store_sums(const f32 (&sums)[SLOTS][4], Task task, Shared& shared, int group) const {
#pragma unroll
    for (int sum = 0; sum < SUMS; ++sum)
      store(&shared.staging[warp()][sum][4 * lane()], Vector<f32, 4>::of(sums[sum]));
    sync_warpgroup(group);
    const u32 own = threadIdx.x % WARPGROUP, column = task.column * WIDTH + own;
    if (column >= 4 * vectors) return;
#pragma unroll
    for (int sum = 0; sum < SUMS; ++sum) {
      f32 total = 0;
#pragma unroll
      for (int other = 0; other < 4; ++other) total += shared.staging[other][sum][own];
      partial_sums[sum][u64(task.row) * 4 * vectors + column] = total;
    }
  }
};

}  // namespace gemm
