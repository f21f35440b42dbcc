// A persistent, warp-specialised GEMM for Hopper, generic over its operands and its output.
//
// One thread has TMA load blocks of 64 x 64 elements into a ring of stages. Two warpgroups take the
// thread block's tiles alternately (ping-pong): while one runs its mainloop on the tensor cores,
// the other runs the epilogue of the tile that it has just finished.
//
// `Operands` has A_TRANSPOSED and B_TRANSPOSED (contiguous along M or N instead of K),
// `prefetch()`, and a `Loader(operands, task)` whose `load(stage, landed)` loads the next step.
// `Output` has a `Shared` for each warpgroup, and `write(accumulators, task, shared, group)`.
#pragma once

#include "hardware/cluster.cuh"
#include "hardware/pipeline.cuh"
#include "hardware/tile.cuh"

namespace gemm {

constexpr int BLOCK = 64;

// A block's rows are 128 bytes long, so in float32 a block covers only half as much of K.
template <class Tiles> constexpr int BLOCK_K = 128 / sizeof(typename Tiles::Element);
template <class Tiles> using Block = SharedTile<typename Tiles::Element, BLOCK, BLOCK_K<Tiles>>;

template <class Tiles> struct Stage {
  Block<Tiles> a[Tiles::ROW_BLOCKS], b[Tiles::COLUMN_BLOCKS];
};

// An instruction has 64 rows and up to 256 columns, and the wider it is, the less it reads from
// shared memory per multiply-add. So a tall tile is computed as its transpose.
template <class Tiles> struct Accumulators {
  static constexpr bool TRANSPOSED = Tiles::ROW_BLOCKS > Tiles::COLUMN_BLOCKS;
  static constexpr int STRIPS = TRANSPOSED ? Tiles::COLUMN_BLOCKS : Tiles::ROW_BLOCKS;
  static constexpr int LENGTH = TRANSPOSED ? Tiles::ROW_BLOCKS : Tiles::COLUMN_BLOCKS;

  f32 strips[STRIPS][32 * LENGTH];

  // This thread's 32 values of a block.
  const f32* block(int row, int column) const {
    return TRANSPOSED ? strips[column] + 32 * row : strips[row] + 32 * column;
  }

  void pin() {
#pragma unroll
    for (int strip = 0; strip < STRIPS; ++strip) ::pin(strips[strip]);
  }
};

// An output tile, and where along K its work starts.
struct Task {
  u32 row, column, split, first_step;
};

template <class Tiles> inline u32 cluster_rank() { return blockIdx.x % Tiles::CLUSTER; }

// The tile scheduler. Tasks run down a group of rows, and then move to the next column.
struct Schedule {
  u32 rows, columns, splits, group_rows, steps;

  u32 size() const { return rows * columns * splits; }
  u32 steps_of(Task) const { return steps; }

  // The steps of a thread block's earlier tasks. Other schedules need the rest of the arguments:
  // the task's index, the distance to the block's next one, and this sum two turns ago.
  u32 steps_before(u32 turn, u32, u32, u32) const { return turn * steps; }

  template <class Tiles> Task at(u32 index) const {
    const u32 split = index / (rows * columns), tile = index % (rows * columns);
    const u32 top = tile / (group_rows * columns) * group_rows;
    const u32 height = min(group_rows, rows - top);
    const u32 within = tile - top * columns, row = top + within % height;
    Task task = {row, within / height, split, split * steps};
    u32& along = Tiles::SHARES_A ? task.column : task.row;
    along = along * Tiles::CLUSTER + cluster_rank<Tiles>();
    return task;
  }
};

// Each thread block of a cluster loads its share of the lines of a common block, for all.
template <class Tiles> inline int first_shared_line() {
  return cluster_rank<Tiles>() * (BLOCK / Tiles::CLUSTER);
}

template <class Tiles, class... Coordinates>
inline void load_share(Block<Tiles>& block, const TensorMap& map, Barrier& landed,
                       Coordinates... at) {
  void* lines = block.panels[0][first_shared_line<Tiles>()];
  if constexpr (Tiles::CLUSTER == 1) tma_load(lines, map, landed, at...);
  else tma_multicast<Tiles::CLUSTER>(lines, map, landed, at...);
}

// Named barriers: one at which each warpgroup awaits its turn, and one for its own use.
constexpr int TURN_BARRIERS = 1, OWN_BARRIERS = 3;

inline void sync_warpgroup(int group) { named_barrier_sync(OWN_BARRIERS + group, WARPGROUP); }

template <class Tiles, class Operands, class Output, class Tasks> struct Mainloop {
  static constexpr int STAGES = Tiles::STAGES, CLUSTER = Tiles::CLUSTER;
  static constexpr int LOADER_REGISTERS = Operands::LOADER_REGISTERS;
  using Sums = Accumulators<Tiles>;

  struct Shared {
    Stage<Tiles> stages[STAGES];
    typename Output::Shared outputs[2];
    Pipeline<STAGES> ring;
  };

  const Operands& operands;
  const Output& output;
  const Tasks& schedule;
  Shared& shared = *dynamic_shared<Shared>();

  void run() const {
    static_assert(sizeof(Shared) <= Tiles::SHARED_BYTES);
    if (threadIdx.x == 0) shared.ring.initialize(1, 4 * CLUSTER), fence_async_shared();
    if (threadIdx.x == 32) operands.prefetch();
    if constexpr (CLUSTER > 1) sync_cluster();
    else __syncthreads();
    wait_for_predecessor();
    const int warp = warp_uniform(threadIdx.x / 32);
    if (warp < 4) {
      shrink_registers<LOADER_REGISTERS>();
      if (warp == 0 && elect_one()) load();
    } else {
      grow_registers<(504 - LOADER_REGISTERS) / 2>();
      compute(warp / 4 - 1);
    }
  }

  void load() const {
    Cursor<STAGES> at;
    for (u32 index = blockIdx.x / CLUSTER; index < schedule.size(); index += gridDim.x / CLUSTER) {
      const Task task = schedule.template at<Tiles>(index);
      typename Operands::Loader loader(operands, task);
      const u32 steps = schedule.steps_of(task);
#pragma unroll 1
      for (u32 step = 0; step < steps; ++step, at.advance()) {
        Barrier& landed = shared.ring.acquire(at);
        landed.arrive_expecting(sizeof(Stage<Tiles>));
        loader.load(shared.stages[at.stage], landed);
      }
    }
    // The rest of the cluster may still have to release stages here.
    if constexpr (CLUSTER > 1)
      for (int stage = 0; stage < STAGES; ++stage, at.advance()) shared.ring.acquire(at);
  }

  void compute(int group) const {
    const u32 stride = gridDim.x / CLUSTER;
    u32 before = 0;
    for (u32 turn = group, index; (index = blockIdx.x / CLUSTER + turn * stride) < schedule.size();
         turn += 2) {
      const Task task = schedule.template at<Tiles>(index);
      const u32 steps = schedule.steps_of(task);
      before = schedule.steps_before(turn, index, stride, before);
      Sums sums = {};
      sums.pin();
      // Turns also keep a warpgroup from mistaking an earlier lap of the ring for its own.
      if (turn > 0) named_barrier_sync(TURN_BARRIERS + group, 2 * WARPGROUP);
      const bool is_followed = index + stride < schedule.size();
      const int last_stage = multiply(sums, before, steps, group, is_followed);
      wgmma_wait<0>();
      sums.pin();
      release(last_stage);
      output.write(sums, task, shared.outputs[group], group);
    }
  }

  // Issues all the MMAs of a tile, and returns the stage that the last of them are still reading.
  int multiply(Sums& sums, u32 steps_before, u32 steps, int group, bool is_followed) const {
    Cursor<STAGES> at = {int(steps_before % STAGES), int(steps_before / STAGES % 2)};
    int previous = 0;
    u32 step = 0;
#pragma unroll 1
    do {
      shared.ring.wait(at);
      start_step(sums, shared.stages[at.stage]);
      if (is_followed && step + 1 == steps)
        named_barrier_arrive(TURN_BARRIERS + 1 - group, 2 * WARPGROUP);
      wgmma_wait<1>();
      if (step > 0) release(previous);
      previous = at.stage, at.advance();
    } while (++step < steps);
    return previous;
  }

  template <bool TRANSPOSED> static auto operand(const Block<Tiles>& first) {
    if constexpr (TRANSPOSED) return first.columns();
    else return first.rows();
  }

  static void start_step(Sums& sums, const Stage<Tiles>& stage) {
    const auto a = operand<Operands::A_TRANSPOSED>(stage.a[0]);
    const auto b = operand<Operands::B_TRANSPOSED>(stage.b[0]);
    if constexpr (Sums::TRANSPOSED) start_strips(sums, b, a);
    else start_strips(sums, a, b);
  }

  template <class Left, class Right> static void start_strips(Sums& sums, Left left, Right right) {
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < BLOCK / 16; ++k)
#pragma unroll
      for (int strip = 0; strip < Sums::STRIPS; ++strip) {
        const Left rows = {left.chunk + strip * Block<Tiles>::BYTES / 16};
        wgmma<typename Tiles::Element>(sums.strips[strip], rows[k], right[k], true);
      }
    wgmma_commit();
  }

  void release(int stage) const {
    const int lane = threadIdx.x % 32;
    if constexpr (CLUSTER == 1) arrive_as_warp(shared.ring.empty[stage]);
    else if (lane < CLUSTER) arrive_in_block(shared.ring.empty[stage], lane);
  }
};

}  // namespace gemm
