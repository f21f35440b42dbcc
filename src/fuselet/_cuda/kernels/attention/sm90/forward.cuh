// The forward pass of attention on Hopper.
//
// One thread loads tiles, and each of the other warpgroups owns 64 queries of the block's task. A
// step starts the scores of one tile of keys and the weighted values of the tile before, and does
// the softmax of the first while the tensor cores work on the second. That stream of steps runs on
// from one task into the next, so nothing drains between tasks and the loop exists only once. Its
// very first values and its very last scores are computed from stale memory, and are thrown away.
#pragma once

#include "attention/sm90/fp8.cuh"

namespace attention::sm90 {

struct ForwardMaps {
  TensorMap q, k, v;
};

// `Tiles` has: warpgroups, keys (per tile), stages and query_stages.
// `T` is what the tensor cores multiply: the output's type, or e4m3.
template <class Options, class Tiles, class T = typename Options::Element>
struct Forward {
  static constexpr bool FP8 = sizeof(T) == 1;
  using Out = typename Options::Element;
  using Softmax = Choose<FP8, Fp8Softmax<Options>, sm90::Softmax<Options>>;
  static constexpr int WARPGROUPS = Tiles::warpgroups, WARPS = 4 * WARPGROUPS;
  static constexpr int QUERIES = 64 * WARPGROUPS, KEYS = Tiles::keys;
  static constexpr int STEP = 32 / sizeof(T), DEPTH = (Options::head_size + STEP - 1) / STEP * STEP;
  static constexpr int WIDTH = multiple_of_16(Options::value_size);
  // Racecheck misses that a warp's release follows all its lanes' reads of `work`. So where even a
  // short run overwrites that, each thread releases it. In FP8 this would spill a register.
  static constexpr bool EACH_RELEASES = Tiles::query_stages == 1;
  static constexpr bool REPAIRS = Options::isolates && !FP8;  // Values in FP8 are all finite.

  // What the loader tells the others. No key tiles means that there is no more to do.
  struct Work {
    int batch, head;
    Span queries, key_tiles;
  };

  struct Shared {
    SharedTile<T, QUERIES, DEPTH> q[Tiles::query_stages];
    SharedTile<T, KEYS, DEPTH> k[Tiles::stages];
    SharedTile<T, FP8 ? WIDTH : KEYS, FP8 ? KEYS : WIDTH> v[Tiles::stages];
    SharedTile<Out, 16, 64> staging[WARPS];
    Work work[Tiles::query_stages];
    int key_tiles[Tiles::stages];  // Where tiles are skipped, the one in each stage.
    Pipeline<Tiles::query_stages> queries;
    Pipeline<Tiles::stages> keys, values;

    void initialize() {
      queries.initialize(1, EACH_RELEASES ? 32 * WARPS : WARPS);
      keys.initialize(1, WARPS), values.initialize(1, WARPS);
    }
  };

  // A warp's rows of a task that lacks only its last matmul.
  struct Ending {
    Out* first;
    int rows;
    float factors[2];
  };

  const ForwardMaps& maps;
  const Parameters& call;
  const Schedule& schedule;
  const ForwardTensors<Out>& tensors;
  u8* suspects;  // For each warp, whether `repair_outputs` has work to do.
  Shared& shared = *dynamic_shared<Shared>();

  void run() const {
    static_assert(sizeof(Shared) <= Tiles::shared_bytes);
    if (threadIdx.x == 32) prefetch_map(maps.q), prefetch_map(maps.k), prefetch_map(maps.v);
    run_roles<WARPGROUPS>(
        shared, [&](int warp) { if (warp == 0) load(); }, [&](int group) { multiply(group); });
  }

  static bool needs(const Policy<Options>& policy, Span queries, int tile) {
    return policy.template needs<QUERIES, KEYS>(queries.first, tile * KEYS);
  }

  // Tasks count from the last query, so that under a causal mask the partial one is the cheapest.
  Work work_of(Task task) const {
    const int end = (call.queries + 127) / 128 * 128 - task.rank * QUERIES;
    const Span queries = {max(0, end - QUERIES), min(end, call.queries)};
    const Policy<Options> policy(call, task.batch, task.head);
    Span tiles = policy.keys_of_any(queries).tiles(KEYS);
    while (Options::skips && !tiles.empty() && !needs(policy, queries, tiles.first)) ++tiles.first;
    // Rows that see nothing get their zeros from one hidden tile.
    return {task.batch, task.head, queries, tiles.empty() ? Span{0, 1} : tiles};
  }

  // A tile of keys or values, and its place in their ring.
  struct Slot {
    Cursor<Tiles::stages> at;
    int tile, head, batch;
  };

  template <bool Transposed = false, class Tile>
  static void load_tile(Tile* tiles, Pipeline<Tiles::stages>& pipeline, const TensorMap& map,
                        const Slot& slot, int* numbers = nullptr) {
    Barrier& full = pipeline.acquire(slot.at);
    if (Options::skips && numbers) numbers[slot.at.stage] = slot.tile;
    full.arrive_expecting(Tile::BYTES);
    const int key = slot.tile * KEYS;
    tiles[slot.at.stage].load(map, full, Transposed ? key : 0, Transposed ? 0 : key, slot.head,
                              slot.batch);
  }

  // Values follow one tile behind the keys, which is the order in which their stages come free.
  void load() const {
    Cursor<Tiles::query_stages> query;
    Slot keys = {}, values = {{}, -1};
    for (int index = blockIdx.x; schedule.has(index); query.advance()) {
      const Work work = work_of(schedule.task<Options>(index));
      Barrier& full = shared.queries.acquire(query);
      shared.work[query.stage] = work;
      full.arrive_expecting(shared.q->BYTES);
      shared.q[query.stage].load(maps.q, full, 0, work.queries.first, work.head, work.batch);
      keys = {keys.at, work.key_tiles.end - 1, work.head / call.group, work.batch};
#pragma unroll 1
      for (; keys.tile >= work.key_tiles.first; --keys.tile) {
        if (Options::skips && keys.tile > work.key_tiles.first &&
            !needs(Policy<Options>(call, work.batch, work.head), work.queries, keys.tile))
          continue;
        load_tile(shared.k, shared.keys, maps.k, keys, shared.key_tiles);
        if (keys.tile == work.key_tiles.first) index = gridDim.x + schedule.claim();
        if (values.tile >= 0) load_tile<FP8>(shared.v, shared.values, maps.v, values);
        values = keys, keys.at.advance();
      }
    }
    load_tile<FP8>(shared.v, shared.values, maps.v, values);
    Barrier& full = shared.queries.acquire(query);
    shared.work[query.stage] = {};
    full.arrive();
  }

  // Warpgroups issue their MMAs in turn, so that one multiplies while the others exponentiate.
  static void await_turn(int group) { named_barrier_sync(1 + group, 2 * WARPGROUP); }

  static void pass_turn(int group) {
    named_barrier_arrive(group == WARPGROUPS - 1 ? 1 : group + 2, 2 * WARPGROUP);
  }

  // Stores the log-sum-exp, and says where and how the output is to be stored.
  Ending finish_softmax(const Softmax& softmax, const Work& work, int group) const {
    const Policy<Options> policy(call, work.batch, work.head);
    const int first = work.queries.first + 64 * group + threadIdx.x / 32 % 4 * 16;
    Ending ending = {tensors.out.at(work.batch, first, work.head), work.queries.end - first};
    float* logs = tensors.lse + (i64(work.batch) * call.heads + work.head) * call.queries + first;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float total = softmax.total(half);
      const int row = threadIdx.x % 32 / 4 + 8 * half;
      ending.factors[half] = total == 0.0f ? policy.empty_factor()
                                           : policy.kept_scale() * hardware::reciprocal(total);
      if constexpr (FP8) ending.factors[half] *= tensors.scales[3 * work.batch + 2];
      if (threadIdx.x % 4 == 0 && row < ending.rows) {
        float lse2 = hardware::log2(total);
        if constexpr (Options::has_peak)
          lse2 += policy.store_peak(first + row, softmax.shift[half]) * LOG2_E;
        else lse2 += softmax.shift[half];
        logs[row] = lse2 * LN_2;
      }
    }
    return ending;
  }

  // Turns one tile's products into the weights of its values.
  void weigh(float (&scores)[KEYS / 2], Softmax& softmax, float (&correction)[2],
             Pairs<Options, 2, KEYS, false>& pairs, int query) const {
    const Policy<Options>& policy = pairs.policy;
    const Fragment at{scores};
    const int key = pairs.first_column;
    float unit = 1.0f;
    if constexpr (FP8) unit = decode_products<Options>(scores, tensors.scales + 3 * policy.batch);
    pairs.make_scores(at, policy.needs_mask({query, query + 64}, {key, key + KEYS}));
    softmax.weigh(scores, unit * policy.exponent_scale(), correction);
    pairs.drop(at);
  }

  void multiply(int group) const {
    Cursor<Tiles::query_stages> query;
    Cursor<Tiles::stages> key, value;
    Work work;
    Softmax softmax(0.0f);
    Ending ending = {};
    float output[WIDTH / 2] = {};
    float owed[2] = {};  // In FP8, a correction waits for the tile that it is added with.
    u32 weights[KEYS * sizeof(T) / 8] = {};
    int tile;
    bool starts_task = true, has_values = false, suspect = false;

    if (group == WARPGROUPS - 1) pass_turn(group);
    for (;; has_values = true) {
      if (starts_task) {
        shared.queries.wait(query);
        work = shared.work[query.stage];
        tile = work.key_tiles.end - 1;
        softmax = Softmax(Policy<Options>(call, work.batch, work.head).sink());
      }
      const bool has_keys = tile >= 0;

      float scores[KEYS / 2], tile_output[WIDTH / 2], correction[2];
      if (has_keys) shared.keys.wait(key);
      if (Options::skips && has_keys) tile = warp_uniform(shared.key_tiles[key.stage]);
      const bool ends_task = tile == work.key_tiles.first;
      const Policy<Options> policy(call, work.batch, work.head);
      const int first = work.queries.first + 64 * group, row = first + fragment_row(0);
      const int column = (Options::has_tables ? max(tile, 0) : tile) * KEYS;
      Pairs<Options, 2, KEYS, false> pairs(policy, row, column);
      if (has_values) shared.values.wait(value);
      pin(output), pin(weights);
      await_turn(group);
      start_product<T, DEPTH>(scores, shared.q[query.stage].rows(64 * group),
                              shared.k[key.stage].rows(), false);
      const RegisterOperand left{weights};
      const auto& right = shared.v[value.stage];
      if constexpr (FP8) start_product<T, KEYS>(tile_output, left, right.rows(), false);
      else start_product<T, KEYS>(output, left, right.columns(), true);
      pass_turn(group);

      wgmma_wait<1>();
      pin(scores);
      if (has_keys) {
        shared.keys.release(key);
        if (ends_task)
          EACH_RELEASES ? shared.queries.release_alone(query) : shared.queries.release(query);
        weigh(scores, softmax, correction, pairs, first);
      }
      pin(scores);
      wgmma_wait<0>();
      pin(output), pin(weights);
      if (has_values) shared.values.release(value);
      value = key, key.advance();
      if constexpr (FP8) {
        pin(tile_output);
        add_tile(output, tile_output, owed);
        owed[0] = correction[0], owed[1] = correction[1];
        pack_fp8_fragment(weights, scores);
      } else {
        pack_fragment<T>(weights, scores);
      }

      if (starts_task) {
        // A value spoils its channel in every row, so one of a thread's two rows shows it.
        if constexpr (REPAIRS) suspect |= may_be_spoiled<Options, 2, 4>(output) && ending.rows > 0;
        store_rows(ending.first, tensors.out.row_stride, ending.rows, Options::value_size, output,
                   ending.factors, shared.staging[threadIdx.x / 32 - 4]);
        if (!has_keys) break;
        clear(output);
      } else if (!FP8 && ballot(correction[0] != 1.0f || correction[1] != 1.0f)) {
#pragma unroll
        for (int i = 0; i < WIDTH / 2; ++i) output[i] *= correction[i / 2 % 2];
      }
      if (ends_task) ending = finish_softmax(softmax, work, group), query.advance();
      starts_task = ends_task, --tile;
    }
    if (REPAIRS && threadIdx.x % 32 == 0)
      suspects[blockIdx.x * WARPS + threadIdx.x / 32 - 4] = suspect;
  }
};

}  // namespace attention::sm90
