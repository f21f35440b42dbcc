// The backward pass of attention on Hopper.
//
// A task is one tile of keys, whose dk and dv stay in the registers of two warpgroups while the
// queries that see it stream past, last tile first. Scores are computed transposed, keys as rows,
// so that probabilities and their gradients feed dv and dk straight from registers. Those gradients
// also meet in shared memory, for a matmul that gives each warpgroup a part of the tile's dq. One
// thread per warpgroup has TMA add that part to a float32 sum. If the first tile of keys meets
// every query, its task stores its parts instead and the others follow, so nothing clears the sum.
//
// The warpgroups split the keys. For heads wider than 128 they split the channels instead, and both
// compute the same scores.
#pragma once

#include "attention/sm90/schedule.cuh"

namespace attention::sm90 {

struct BackwardMaps {
  TensorMap q, k, v, dout, dq_sum;
};

// `Tiles` has: channels (64, 128 or 256), queries and keys (per tile), stages, key_stages,
// dq_columns (staged at a time), ordered and first_stores.
template <class Options, class Tiles>
struct Backward {
  using T = typename Options::Element;
  static constexpr int QUERIES = Tiles::queries, KEYS = Tiles::keys, CHANNELS = Tiles::channels;
  static constexpr bool SPLIT_CHANNELS = KEYS == 64;
  static constexpr int DEPTH = multiple_of_16(Options::head_size);
  static constexpr int WIDTH = multiple_of_16(Options::value_size);
  static constexpr int DK_COLUMNS = SPLIT_CHANNELS ? CHANNELS / 2 : DEPTH;
  static constexpr int DV_COLUMNS = SPLIT_CHANNELS ? CHANNELS / 2 : WIDTH;
  // A tile's dq is made of 64 x 64 pieces.
  static constexpr int PANELS = CHANNELS / 64, PIECES_EACH = QUERIES / 64 * PANELS / 2;

  // What the loader tells the others. A negative key tile means that there is no more to do.
  struct Work {
    int batch, key_head, key_tile;
    Span query_tiles;
  };

  struct Shared {
    SharedTile<T, KEYS, CHANNELS> k[Tiles::key_stages], v[Tiles::key_stages];
    SharedTile<T, QUERIES, CHANNELS> q[Tiles::stages], dout[Tiles::stages];
    SharedTile<T, KEYS, QUERIES> dscores[2];
    SharedTile<float, 64, Tiles::dq_columns> dq[2];
    float lse2[Tiles::stages][QUERIES], delta[Tiles::stages][QUERIES];
    Work work[Tiles::key_stages];
    Pipeline<Tiles::key_stages> keys;
    Pipeline<Tiles::stages> queries;
    Pipeline<1> dq_parts[2];
    Barrier dscores_stored;

    void initialize() {
      // Threads read the work and the statistics for themselves, so each releases those stages.
      keys.initialize(1, 2 * WARPGROUP + 2), queries.initialize(1, 2 * WARPGROUP);
      dscores_stored.initialize(8);
      dq_parts[0].initialize(4, 1), dq_parts[1].initialize(4, 1);
    }
  };

  // Where a multiplying warpgroup stands.
  struct Place {
    int group;
    Cursor<Tiles::key_stages> key;
    Cursor<Tiles::stages> query;
    Cursor<1> dscores, dq;

    int first_key() const { return SPLIT_CHANNELS ? 0 : 64 * group; }
    int first_panel() const { return SPLIT_CHANNELS ? PANELS / 2 * group : 0; }
    bool owns_scores() const { return !SPLIT_CHANNELS || group == 0; }
  };

  const BackwardMaps& maps;
  const Parameters& call;
  const Schedule& schedule;
  const BackwardTensors<T>& tensors;
  int* suspect;  // Tells `finish` to repair dk and dv, for which this kernel has no registers.
  int* turns;  // For each tile of queries and warpgroup, one more than the last key tile to add.
  Shared& shared = *dynamic_shared<Shared>();

  void run() const {
    static_assert(sizeof(Shared) <= Tiles::shared_bytes);
    auto copy = [&](int warp) {
      if (warp == 0) load();
      else if (warp <= 2) add_dq(warp - 1);
    };
    run_roles<2>(shared, copy, [&](int group) { multiply(group); });
  }

  // Neither end falls from one key tile to the next, until the keys run out. So the key tiles that
  // visit one query tile are neighbours, and for a fixed order each need only follow the last.
  Span query_tiles_of(int batch, int key_tile) const {
    const Policy<Options> policy(call, batch, 0);
    const Span queries = policy.queries_of_any({key_tile * KEYS, (key_tile + 1) * KEYS});
    return {queries.first / QUERIES, (max(queries.end, 0) + QUERIES - 1) / QUERIES};
  }

  bool needs(const Work& work, int query_tile) const {
    const Policy<Options> policy(call, work.batch, work.key_head * call.group);
    return policy.template needs<QUERIES, KEYS>(query_tile * QUERIES, work.key_tile * KEYS);
  }

  // Calls `step(query_tile, head)` for all that the task's keys meet, or also for what they skip.
  template <bool EVERY = false, class Step>
  void for_each_step(const Work& work, Step step) const {
    const int first_head = work.key_head * call.group;
#pragma unroll 1
    for (int tile = work.query_tiles.end - 1, head = 0; tile >= work.query_tiles.first;) {
      if (Options::skips && !EVERY && head == 0 && !needs(work, tile)) {
        --tile;
        continue;
      }
      step(tile, first_head + head);
      if (++head == call.group) head = 0, --tile;
    }
  }

  i64 first_row(int batch, int head, int query_tile) const {
    return (i64(batch) * call.heads + head) * tensors.padded_queries + query_tile * QUERIES;
  }

  void load_keys(const Work& work, Cursor<Tiles::key_stages> at) const {
    Barrier& full = shared.keys.acquire(at);
    shared.work[at.stage] = work;
    full.arrive_expecting(2 * shared.k->BYTES);
    shared.k[at.stage].load(maps.k, full, 0, work.key_tile * KEYS, work.key_head, work.batch);
    shared.v[at.stage].load(maps.v, full, 0, work.key_tile * KEYS, work.key_head, work.batch);
  }

  void load_queries(int batch, int head, int tile, Cursor<Tiles::stages> at) const {
    constexpr int ROW_BYTES = QUERIES * sizeof(float);
    const i64 row = first_row(batch, head, tile);
    Barrier& full = shared.queries.acquire(at);
    full.arrive_expecting(2 * (shared.q->BYTES + ROW_BYTES));
    shared.q[at.stage].load(maps.q, full, 0, tile * QUERIES, head, batch);
    shared.dout[at.stage].load(maps.dout, full, 0, tile * QUERIES, head, batch);
    bulk_load(shared.lse2[at.stage], tensors.lse2 + row, ROW_BYTES, full);
    bulk_load(shared.delta[at.stage], tensors.delta + row, ROW_BYTES, full);
  }

  // Every task comes from the counter, so the task that one waits for is always under way.
  void load() const {
    Cursor<Tiles::key_stages> key;
    Cursor<Tiles::stages> query;
    for (int index; schedule.has(index = schedule.claim(gridDim.x)); key.advance()) {
      const Task task = schedule.task<Options>(index);
      const Work work = {task.batch, task.head, task.rank, query_tiles_of(task.batch, task.rank)};
      // The first queries go ahead of the keys, whose stage is the later one to come free.
      bool has_keys = false;
      for_each_step(work, [&](int tile, int head) {
        load_queries(work.batch, head, tile, query);
        query.advance();
        if (!has_keys) load_keys(work, key);
        has_keys = true;
      });
      if (!has_keys) load_keys(work, key);
    }
    Barrier& full = shared.keys.acquire(key);
    shared.work[key.stage].key_tile = -1;
    full.arrive();
  }

  // Adds what one warpgroup stages of one tile's dq.
  void add_pieces(int group, Cursor<1>& at, int batch, int head, int tile, bool stores) const {
#pragma unroll 1
    for (int part = 0; part < PIECES_EACH * 64; part += Tiles::dq_columns, at.advance()) {
      const int piece = group * PIECES_EACH + part / 64;
      const int row = tile * QUERIES + piece / PANELS * 64;
      const int column = piece % PANELS * 64 + part % 64;
      shared.dq_parts[group].wait(at);
#pragma unroll
      for (int offset = 0; offset < Tiles::dq_columns; offset += 32) {
        const float* box = shared.dq[group].at(0, offset);
        if (column + offset >= Options::head_size) continue;
        if (stores) tma_store(box, maps.dq_sum, column + offset, row, head, batch);
        else tma_add(box, maps.dq_sum, column + offset, row, head, batch);
      }
      tma_commit();
      tma_wait_until_read();
      shared.dq_parts[group].release_alone(at);
    }
  }

  void add_dq(int group) const {
    Cursor<1> at;
    for (Cursor<Tiles::key_stages> key;; key.advance()) {
      shared.keys.wait(key);
      const Work work = shared.work[key.stage];
      if (work.key_tile < 0) break;
      shared.keys.release_alone(key);
      const bool stores = Tiles::first_stores && work.key_tile == 0;
      const int leader = Tiles::ordered ? work.key_tile - 1 : 0;  // The key tile to follow.
      const bool follows = (Tiles::ordered || Tiles::first_stores) && work.key_tile > 0;
      const Span earlier = follows ? query_tiles_of(work.batch, leader) : Span{0, 0};
      for_each_step<Tiles::ordered>(work, [&](int tile, int head) {
        int* turn = turns + first_row(work.batch, head, tile) / QUERIES * 2 + group;
        if (follows && (!Tiles::ordered || earlier.contains(tile))) {
          wait_for_flag(turn, leader + 1);
          fence_async_global();
        }
        if (!Tiles::ordered || needs(work, tile))
          add_pieces(group, at, work.batch, head, tile, stores);
        if (Tiles::ordered || stores) {
          tma_wait_until_written();
          fence_async_global();
          set_flag(turn, work.key_tile + 1);
        }
      });
    }
    tma_wait_until_written();
  }

  // A statistic of each of the thread's queries.
  struct Statistics {
    const float* all;
    float operator()(int, int c) const {
      return ::load<2>(all + fragment_column(c / 2 * 4)).get(c % 2);
    }
  };

  // A thread's values of a tile, rounded to 16 bits.
  struct Packed {
    u32 words[QUERIES / 4];
    float operator()(int r, int c) const {
      return Vector<T, 2>{{{words[place_of(r, c) / 2]}}}.get(c % 2);
    }
  };

  // A warpgroup has finished with one buffer before it arrives for the other, so two are enough.
  void share_dscores(const u32 (&dscores)[QUERIES / 4], const Place& place) const {
    const u32 lane = threadIdx.x % 32;
    const u32 row = place.first_key() + threadIdx.x / 32 % 4 * 16 + lane % 16;
    if (place.owns_scores()) {
#pragma unroll
      for (int step = 0; step < QUERIES / 16; ++step)
        store_fragment(shared.dscores[place.dscores.parity].at(row, 16 * step + lane / 16 * 8),
                       dscores + 4 * step);
    }
    fence_async_shared();
    arrive_as_warp(shared.dscores_stored);
  }

  void start_dq(float (&dq)[32], const Place& place, int index) const {
    const int piece = place.group * PIECES_EACH + index;
    start_product<T, KEYS>(dq, shared.dscores[place.dscores.parity].columns(piece / PANELS),
                           shared.k[place.key.stage].columns(piece % PANELS), false);
  }

  void stage_dq(float (&dq)[32], Place& place) const {
    pin(dq);
    // Two neighbouring rows would store to the same banks, so odd rows swap columns 16 apart.
    const bool odd = threadIdx.x / 4 % 2;
#pragma unroll
    for (int first = 0; first < 32; first += Tiles::dq_columns / 2, place.dq.advance()) {
      Barrier& full = shared.dq_parts[place.group].acquire(place.dq);
#pragma unroll
      for (int i = 0; i < Tiles::dq_columns / 2; i += 2) {
        const int own = first + i, other = own ^ 8;
        const float pair[2] = {odd ? dq[other] : dq[own], odd ? dq[other + 1] : dq[own + 1]};
        store(shared.dq[place.group].at(fragment_row(i), fragment_column(i) ^ (odd ? 16 : 0)),
              Vector<float, 2>::of(pair));
      }
      fence_async_shared();
      arrive_as_warp(full);
    }
  }

  void step(float (&key_sums)[DK_COLUMNS / 2], float (&value_sums)[DV_COLUMNS / 2], Place& place,
            const Policy<Options>& policy, int query, int key) const {
    const int stage = place.query.stage;
    float scores[QUERIES / 2], gradients[QUERIES / 2], dq[32];
    Packed probabilities, kept, slopes;
    u32 dscores[QUERIES / 4];
    const Fragment score{scores}, gradient{gradients};
    Pairs<Options, 2, QUERIES, true> pairs(policy, key + fragment_row(0), query);
    auto start_gradients = [&] {
      start_product<T, WIDTH>(gradients, shared.v[place.key.stage].rows(place.first_key()),
                              shared.dout[stage].rows(), false);
    };

    shared.queries.wait(place.query);
    start_product<T, DEPTH>(scores, shared.k[place.key.stage].rows(place.first_key()),
                            shared.q[stage].rows(), false);
    // Until biases and slopes are used or packed, they have the registers of the gradients.
    if constexpr (!Options::has_bias && !Options::has_map) start_gradients();
    const bool has_peaks = policy.template has_peaks<QUERIES>(query);
    wgmma_wait<Options::has_bias || Options::has_map ? 0 : 1>();
    pin(scores);
    if constexpr (Options::has_map)
      pairs.each([&](int r, int c) {
        if (c % 2) return;
        slopes.words[place_of(r, c) / 2] =
            pack<T>(pairs.slope(score(r, c), r, c), pairs.slope(score(r, c + 1), r, c + 1));
      });
    pairs.make_scores(score, policy.needs_mask({query, query + QUERIES}, {key, key + 64}));
    if constexpr (Options::has_bias && !Options::has_map) pin(scores), start_gradients();
    const Statistics lse2{shared.lse2[stage]}, delta{shared.delta[stage]};
    pairs.make_probabilities(score, lse2, has_peaks);

    if constexpr (Options::drops)
      pack_fragment<T>(probabilities.words, scores), pin(probabilities.words);
    pairs.drop(score);
    pack_fragment<T>(kept.words, scores);
    pin(kept.words);
    if constexpr (Options::has_map) start_gradients();
    start_product<T, QUERIES>(value_sums, RegisterOperand{kept.words},
                              shared.dout[stage].columns(place.first_panel()), true);
    wgmma_wait<1>();
    pin(gradients);
    pairs.each([&](int r, int c) {
      // Wide tiles and dropout leave no registers for the probabilities in both forms.
      const float after = QUERIES > 64 || Options::drops ? kept(r, c) : score(r, c);
      const float before = Options::drops ? probabilities(r, c) : after;
      gradient(r, c) = policy.score_gradient(before, after, gradient(r, c), delta(r, c));
    });
    pairs.pull_back(gradient, slopes, place.owns_scores());
    pack_fragment<T>(dscores, gradients);
    pin(dscores);
    share_dscores(dscores, place);
    start_product<T, QUERIES>(key_sums, RegisterOperand{dscores},
                              shared.q[stage].columns(place.first_panel()), true);
    shared.dscores_stored.wait(place.dscores.parity);
    start_dq(dq, place, 0);
    wgmma_wait<1>();
    shared.queries.release_alone(place.query);
    wgmma_wait<0>(), stage_dq(dq, place);
    pin(key_sums), pin(value_sums);
#pragma unroll
    for (int piece = 1; piece < PIECES_EACH; ++piece)
      start_dq(dq, place, piece), wgmma_wait<0>(), stage_dq(dq, place);
    place.query.advance(), place.dscores.advance();
  }

  // Rows of shared memory that only this warp writes, and that nothing reads any longer.
  SharedTile<T, 16, 64>& idle_rows(const Place& place) const {
    const int row = threadIdx.x / 32 % 4 * 16;
    void* rows = shared.dscores[place.dscores.parity].at(place.first_key() + row, 0);
    if constexpr (SPLIT_CHANNELS) {
      shared.dq_parts[place.group].acquire(place.dq);
      rows = shared.dq[place.group].at(row, 0);
    }
    return *static_cast<SharedTile<T, 16, 64>*>(rows);
  }

  template <int Count>
  void store_sums(Tensor<T> result, int columns, const float (&sums)[Count], float factor,
                  const Work& work, const Place& place) const {
    const int key = work.key_tile * KEYS + place.first_key() + threadIdx.x / 32 % 4 * 16;
    const int column = 64 * place.first_panel();
    store_rows(result.at(work.batch, key, work.key_head) + column, result.row_stride,
               call.keys - key, columns - column, sums, {factor, factor}, idle_rows(place));
  }

  void multiply(int group) const {
    for (Place place = {group};; place.key.advance()) {
      shared.keys.wait(place.key);
      const Work work = shared.work[place.key.stage];
      if (work.key_tile < 0) return;
      float key_sums[DK_COLUMNS / 2] = {}, value_sums[DV_COLUMNS / 2] = {};
      pin(key_sums), pin(value_sums);
      for_each_step(work, [&](int tile, int head) {
        step(key_sums, value_sums, place, Policy<Options>(call, work.batch, head), tile * QUERIES,
             work.key_tile * KEYS + place.first_key());
      });
      shared.keys.release_alone(place.key);
      const float kept_scale = Policy<Options>(call, work.batch, 0).kept_scale();
      if (may_be_spoiled<Options>(key_sums) || may_be_spoiled<Options>(value_sums)) *suspect = 1;
      store_sums(tensors.dk, Options::head_size, key_sums, call.scale, work, place);
      store_sums(tensors.dv, Options::value_size, value_sums, kept_scale, work, place);
    }
  }
};

}  // namespace attention::sm90
