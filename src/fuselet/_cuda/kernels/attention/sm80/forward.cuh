// The sm_80 forward kernel. A block keeps a tile of queries and streams the keys that they see.
//
// Each warp owns whole rows, so the softmax needs no exchange between warps. The values load
// during the first matmul, and the next keys during the softmax and the second.
#pragma once

#include "attention/sm80/softmax.cuh"

namespace attention::sm80 {

template <class Options, class Tiling>
inline void forward(const Parameters& call,
                    const ForwardTensors<typename Options::Element>& tensors, int section) {
  using T = typename Options::Element;
  constexpr int ROWS = Tiling::warp_rows, QUERIES = Tiling::warps * ROWS, KEYS = Tiling::streamed;
  constexpr int THREADS = 32 * Tiling::warps;
  const Tile<T, Options::head_size> q{dynamic_shared<T>()}, k = q.from(QUERIES);
  const Tile<T, Options::value_size> v{k.at(KEYS)}, out{q.data};

  // Under a causal mask the last tiles are the longest, so they go first.
  const int tile_count = (call.queries + QUERIES - 1) / QUERIES;
  const Turn turn(call.batches, call.heads, tile_count, section);
  const int batch = turn.batch, head = turn.head, first = (tile_count - 1 - turn.rank) * QUERIES;
  wait_for_predecessor();

  const Policy<Options> policy(call, batch, head);
  const Span seen = policy.keys_of_any({first, first + QUERIES});
  const Span mine = {first + warp() * ROWS, first + (warp() + 1) * ROWS};
  const int key_head = policy.key_head();
  auto fetch = [&](auto tile, const Tensor<const T>& tensor, int start) {
    tile.template fetch_keys<KEYS, THREADS, Options::page_size>(call, tensor, batch, key_head,
                                                                start, seen.end);
  };
  auto needed = [&](int key) {
    return policy.template next_needed<QUERIES, KEYS>(first, key, seen.end);
  };
  int start = needed(seen.first);
  if (start < seen.end) {
    q.template fetch<QUERIES, THREADS>(tensors.q, batch, head, first, policy.queries);
    fetch(k, tensors.k, start);
    commit_copies();
    if constexpr (sizeof(T) == 4) wait_copies<0>(), q.template round<Options, QUERIES, THREADS>();
  }

  RunningSoftmax<Options, ROWS> softmax;
  for (int next; start < seen.end; start = next) {
    Pairs<Options, ROWS / 8, KEYS, false> pairs(policy, mine.first + lane() / 4, start);
    next = needed(start + KEYS);
    wait_copies<0>();
    k.template round<Options, KEYS, THREADS>();
    __syncthreads();
    fetch(v, tensors.v, start);
    commit_copies();
    auto scores = dot_rows<Options, ROWS, KEYS>(q.from(warp() * ROWS), k);

    wait_copies<0>();
    v.template round<Options, KEYS, THREADS>();
    __syncthreads();
    if (next < seen.end) {
      fetch(k, tensors.k, next);
      commit_copies();
    }
    pairs.make_scores(scores, policy.needs_mask(mine, {start, start + KEYS}));
    softmax.weigh(scores, policy.exponent_scale());
    pairs.drop(scores);
    add_weighted_rows<Options>(softmax.out, scores, v);
  }

  const bool suspect = softmax.out.template are_suspect<Options>();
  softmax.gather();
  float factors[ROWS / 8];
#pragma unroll
  for (int r = 0; r < ROWS / 8; ++r) {
    factors[r] = softmax.rows[r].close(policy);
    int query = mine.first + softmax.out.row(r);
    if (lane() % 4 == 0 && query < call.queries)
      tensors.lse[i64(batch * call.heads + head) * call.queries + query] =
          softmax.rows[r].logarithm(policy, query);
  }
  // The result passes through shared memory, so that it leaves in whole cache lines.
  __syncthreads();
  softmax.out.put(out.from(warp() * ROWS), [&](int r) { return factors[r]; });
  __syncthreads();
  out.template send<QUERIES, THREADS>(tensors.out, batch, head, first, call.queries);
  if constexpr (Options::isolates) __syncthreads();
#pragma unroll 1
  for (int query = mine.first; suspect && query < min(mine.end, call.queries); ++query)
    repair_output(policy, tensors, query);
}

}  // namespace attention::sm80
