// The backward kernels for sm_80: one keeps queries and streams keys, and the other the reverse.
//
// Both recompute the probabilities. In exchange, each gradient is summed in the registers of one
// warp, in a fixed order, with no atomics and no float32 copy of dq.
#pragma once

#include "attention/sm80/tiles.cuh"

namespace attention::sm80 {

// Turn `q . k` into the probability that weighs v, and `dout . v` into the product's gradient.
template <class Pairs, class Sums, class Lse, class Delta>
inline void differentiate(Pairs& pairs, Sums& scores, Sums& gradients, Lse lse2, Delta delta,
                          bool at_edge, bool has_peaks, bool adds_to_bias) {
  Sums slopes;
  pairs.each([&](int r, int c) { slopes(r, c) = pairs.slope(scores(r, c), r, c); });
  pairs.make_scores(scores, at_edge);
  pairs.make_probabilities(scores, lse2, has_peaks);
  Sums probabilities = scores;
  pairs.drop(scores);
  pairs.each([&](int r, int c) {
    gradients(r, c) = pairs.policy.score_gradient(probabilities(r, c), scores(r, c),
                                                  gradients(r, c), delta(r, c));
  });
  pairs.pull_back(gradients, slopes, adds_to_bias);
}

// Wait for the rows that this thread has fetched into two tiles, and round them if they are floats.
template <class Options, int ROWS, int THREADS, class First, class Second>
inline void receive(First first, Second second) {
  wait_copies<0>();
  first.template round<Options, ROWS, THREADS>(), second.template round<Options, ROWS, THREADS>();
}

template <class Options, class Tiling>
inline void query_gradient(const Parameters& call,
                           const BackwardTensors<typename Options::Element>& tensors, int section) {
  using T = typename Options::Element;
  constexpr int ROWS = Tiling::warp_rows, QUERIES = Tiling::warps * ROWS, KEYS = Tiling::streamed;
  constexpr int THREADS = 32 * Tiling::warps;
  const Tile<T, Options::head_size> q{dynamic_shared<T>()}, k = q.from(QUERIES);
  const Tile<T, Options::value_size> dout{k.at(2 * KEYS)}, v = dout.from(QUERIES);

  const int tile_count = (call.queries + QUERIES - 1) / QUERIES;
  const Turn turn(call.batches, call.heads, tile_count, section);
  const int batch = turn.batch, head = turn.head, first = (tile_count - 1 - turn.rank) * QUERIES;
  wait_for_predecessor();

  const Policy<Options> policy(call, batch, head);
  const Span seen = policy.keys_of_any({first, first + QUERIES});
  const Span mine = {first + warp() * ROWS, first + (warp() + 1) * ROWS};
  const int key_head = policy.key_head();
  auto fetch_keys = [&](int start, int stage) {
    k.from(stage).template fetch<KEYS, THREADS>(tensors.k, batch, key_head, start, seen.end);
    v.from(stage).template fetch<KEYS, THREADS>(tensors.v, batch, key_head, start, seen.end);
    commit_copies();
  };
  auto needed = [&](int key) {
    return policy.template next_needed<QUERIES, KEYS>(first, key, seen.end);
  };
  int start = needed(seen.first), stage = start & KEYS;
  if (start < seen.end) {
    q.template fetch<QUERIES, THREADS>(tensors.q, batch, head, first, policy.queries);
    dout.template fetch<QUERIES, THREADS>(tensors.dout, batch, head, first, policy.queries);
    fetch_keys(start, stage);
    if constexpr (sizeof(T) == 4) receive<Options, QUERIES, THREADS>(q, dout);
  }

  Sums<ROWS, q.WIDTH> dq;
  float lse2[ROWS / 8], delta[ROWS / 8];
  const i64 at = i64(batch * call.heads + head) * tensors.padded_queries + mine.first;
#pragma unroll
  for (int r = 0; r < ROWS / 8; ++r)
    lse2[r] = (tensors.lse2 + at)[dq.row(r)], delta[r] = (tensors.delta + at)[dq.row(r)];

  static_assert((KEYS & (KEYS - 1)) == 0);
  const bool has_peaks = policy.template has_peaks<ROWS>(mine.first);
  for (int next; start < seen.end; start = next, stage ^= KEYS) {
    if (!Options::skips) stage = start & KEYS;  // It alternates, and takes no register.
    Pairs<Options, ROWS / 8, KEYS, false> pairs(policy, mine.first + lane() / 4, start);
    next = needed(start + KEYS);
    receive<Options, KEYS, THREADS>(k.from(stage), v.from(stage));
    __syncthreads();
    if (next < seen.end) fetch_keys(next, stage ^ KEYS);
    auto scores = dot_rows<Options, ROWS, KEYS>(q.from(warp() * ROWS), k.from(stage));
    auto gradients = dot_rows<Options, ROWS, KEYS>(dout.from(warp() * ROWS), v.from(stage));
    const bool at_edge = policy.needs_mask(mine, {start, start + KEYS});
    differentiate(pairs, scores, gradients, [&](int r, int) { return lse2[r]; },
                  [&](int r, int) { return delta[r]; }, at_edge, has_peaks, false);
    add_weighted_rows<Options>(dq, gradients, k.from(stage));
  }

  const bool suspect = dq.template are_suspect<Options>();
  __syncthreads();
  dq.put(q.from(warp() * ROWS), [&](int) { return call.scale; });
  __syncthreads();
  q.template send<QUERIES, THREADS>(tensors.dq, batch, head, first, call.queries);
  if constexpr (Options::isolates) __syncthreads();
  if (!suspect) return;
  // The shuffles keep the compiler from holding the main loop's addresses until here.
  const Policy<Options> afresh(call, shuffle(batch, 0), shuffle(head, 0));
  repair_dq(afresh, tensors, {shuffle(mine.first, 0), shuffle(mine.end, 0)});
}

// Scores are transposed here: a row is a key. The block goes through every query head of its group.
// Wide heads leave registers for only one of dk and dv, and then take a launch for each.
template <class Options, class Tiling, bool DK, bool DV>
inline void key_gradients(const Parameters& call,
                          const BackwardTensors<typename Options::Element>& tensors, int section) {
  using T = typename Options::Element;
  constexpr int ROWS = Tiling::warp_rows, KEYS = Tiling::warps * ROWS, QUERIES = Tiling::streamed;
  constexpr int THREADS = 32 * Tiling::warps;
  const Tile<T, Options::head_size> k{dynamic_shared<T>()}, q = k.from(KEYS);
  const Tile<T, Options::value_size> v{q.at(2 * QUERIES)}, dout = v.from(KEYS);
  float* const lse2 = reinterpret_cast<float*>(dout.at(2 * QUERIES));
  float* const delta = lse2 + 2 * QUERIES;

  // Under a causal mask the first tiles are the longest.
  const Turn turn(call.batches, call.heads / call.group, (call.keys + KEYS - 1) / KEYS, section);
  const int batch = turn.batch, key_head = turn.head, first = turn.rank * KEYS;
  wait_for_predecessor();

  Policy<Options> policy(call, batch, key_head * call.group);
  Span tiles = policy.queries_of_any({first, first + KEYS}).tiles(QUERIES);
  const Span mine = {first + warp() * ROWS, first + (warp() + 1) * ROWS};
  auto fetch_queries = [&](int head, int tile, int stage) {
    const int start = tile * QUERIES, end = policy.queries, offset = 4 * threadIdx.x;
    q.from(stage).template fetch<QUERIES, THREADS>(tensors.q, batch, head, start, end);
    dout.from(stage).template fetch<QUERIES, THREADS>(tensors.dout, batch, head, start, end);
    if (offset < QUERIES) {
      i64 at = i64(batch * call.heads + head) * tensors.padded_queries + start + offset;
      copy_async16(lse2 + stage + offset, tensors.lse2 + at);
      copy_async16(delta + stage + offset, tensors.delta + at);
    }
    commit_copies();
  };
  auto needed = [&](int tile) {
    while (Options::skips && tile < tiles.end &&
           !policy.template needs<QUERIES, KEYS>(tile * QUERIES, first))
      ++tile;
    return tile;
  };
  tiles.first = needed(tiles.first);
  if (!tiles.empty()) {
    k.template fetch<KEYS, THREADS>(tensors.k, batch, key_head, first, policy.keys);
    if (DK) v.template fetch<KEYS, THREADS>(tensors.v, batch, key_head, first, policy.keys);
    fetch_queries(policy.head, tiles.first, 0);
    if constexpr (sizeof(T) == 4) receive<Options, KEYS, THREADS>(k, v);
  }

  Sums<ROWS, k.WIDTH> dk;
  Sums<ROWS, v.WIDTH> dv;
  const int end_head = tiles.empty() ? 0 : policy.head + call.group;
  for (int tile = tiles.first, stage = 0; policy.head < end_head; stage ^= QUERIES) {
    const int start = tile * QUERIES;
    Pairs<Options, ROWS / 8, QUERIES, true> pairs(policy, mine.first + lane() / 4, start);
    const bool has_peaks = policy.template has_peaks<QUERIES>(start);
    tile = needed(tile + 1);
    const int next_head = policy.head + (tile == tiles.end);
    if (tile == tiles.end) tile = tiles.first;
    receive<Options, QUERIES, THREADS>(q.from(stage), dout.from(stage));
    __syncthreads();
    if (next_head < end_head) fetch_queries(next_head, tile, stage ^ QUERIES);

    auto scores = dot_rows<Options, ROWS, QUERIES>(k.from(warp() * ROWS), q.from(stage));
    Sums<ROWS, QUERIES> gradients;
    if constexpr (DK)
      gradients = dot_rows<Options, ROWS, QUERIES>(v.from(warp() * ROWS), dout.from(stage));
    const bool at_edge = policy.needs_mask({start, start + QUERIES}, mine);
    auto of_query = [&](const float* all) {
      return [=](int, int c) { return all[stage + Sums<ROWS, QUERIES>::column(c)]; };
    };
    differentiate(pairs, scores, gradients, of_query(lse2), of_query(delta), at_edge, has_peaks,
                  DK);
    if constexpr (DV) add_weighted_rows<Options>(dv, scores, dout.from(stage));
    if constexpr (DK) add_weighted_rows<Options>(dk, gradients, q.from(stage));
    policy.head = next_head;
  }

  __syncthreads();
  if (DK) dk.put(k.from(warp() * ROWS), [&](int) { return call.scale; });
  if (DV) dv.put(v.from(warp() * ROWS), [&](int) { return policy.kept_scale(); });
  __syncthreads();
  if (DK) k.template send<KEYS, THREADS>(tensors.dk, batch, key_head, first, call.keys);
  if (DV) v.template send<KEYS, THREADS>(tensors.dv, batch, key_head, first, call.keys);
  if constexpr (Options::isolates) __syncthreads();
  const bool repairs_dk = DK && dk.template are_suspect<Options>();
  const bool repairs_dv = DV && dv.template are_suspect<Options>();
  if (repairs_dk) repair_key_gradient<Options, false>(call, tensors, batch, key_head, mine);
  if (repairs_dv) repair_key_gradient<Options, true>(call, tensors, batch, key_head, mine);
}

}  // namespace attention::sm80
