// Attention for a few queries, where reading the keys and values is all that takes time.
//
// The rows of a block are the queries of every head that shares a key head, so a cache is read
// once. The visible keys are split over blocks and then over warps, and each part keeps its own
// softmax. A block merges the parts of its warps, and a second kernel those of the blocks.
// A few blocks that form a cluster merge theirs themselves, which saves that launch.
#pragma once

#include "attention/cache.cuh"
#include "attention/sm80/softmax.cuh"
#include "hardware/cluster.cuh"

namespace attention::sm80 {

// Four channels of an unfinished output row.
template <class Options> struct Part {
  Denominator<Options> denominator;
  float sums[4] = {};

  // Parts are laid out as their CHANNELS sums, and then a peak, a mass and two words of padding.
  template <int CHANNELS> static Part merged(const float* first, int count, int channel) {
    Part total;
    // Eight parts are loaded before any is used, so that their latencies overlap.
    for (int start = 0; start < count; start += 8) {
      Vector<float, 4> sums[8];
      float peaks[8], masses[8], top = -infinity();
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float* part = first + min(start + i, count - 1) * (CHANNELS + 4);
        const auto ends = load<2>(part + CHANNELS);
        sums[i] = load<4>(part + channel), masses[i] = ends.get(1);
        peaks[i] = start + i < count ? ends.get(0) : -infinity();
        top = fmaxf(top, peaks[i]);
      }
      const float factor = total.denominator.raise(top);
#pragma unroll
      for (float& sum : total.sums) sum *= factor;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float share = weight<Options>(peaks[i] - finite_peak(total.denominator.peak));
        total.denominator.mass = fmaf(share, masses[i], total.denominator.mass);
#pragma unroll
        for (int c = 0; c < 4; ++c) total.sums[c] = fmaf(share, sums[i].get(c), total.sums[c]);
      }
    }
    return total;
  }

  template <int CHANNELS> void save(float* part, int channel) const {
    store(part + channel, Vector<float, 4>::of(sums));
    if (channel == 0) part[CHANNELS] = denominator.peak, part[CHANNELS + 1] = denominator.mass;
  }

  // The same, into another block. Unlike a store, this needs no fence, which takes a microsecond.
  template <int CHANNELS> void send(float* part, int channel, Barrier& landed, int rank) const {
#pragma unroll
    for (int c = 0; c < 4; ++c) send_to_block(part + channel + c, bits_of(sums[c]), landed, rank);
    if (channel) return;
    send_to_block(part + CHANNELS, bits_of(denominator.peak), landed, rank);
    send_to_block(part + CHANNELS + 1, bits_of(denominator.mass), landed, rank);
  }

  template <class T>
  void finish(const Policy<Options>& policy, const ForwardTensors<T>& tensors, int query,
              int channel) {
    const float factor = denominator.close(policy);
#pragma unroll
    for (float& sum : sums) sum *= factor;
    store(tensors.out.at(policy.batch, query, policy.head) + channel, Vector<T, 4>::of(sums));
    const int slot = policy.batch * policy.call.heads + policy.head;
    if (channel == 0)
      tensors.lse[slot * policy.call.queries + query] = denominator.logarithm(policy, query);
  }
};

// A warp merges the parts of one row, and stores the output.
template <class Options, class T>
inline void finish_row(const Policy<Options>& policy, const ForwardTensors<T>& tensors, int query,
                       const float* parts, int count) {
  constexpr int CHANNELS = Options::value_size;
  bool suspect = false;
#pragma unroll 1
  for (int channel = 4 * lane(); channel < CHANNELS + 4 * lane(); channel += 128) {
    Part<Options> part;
    if (channel < CHANNELS) {
      part = Part<Options>::template merged<CHANNELS>(parts, count, channel);
      part.finish(policy, tensors, query, channel);
    }
    suspect |= may_be_spoiled<Options>(part.sums);
  }
  // A quantised cache has one query and no mask, so no key that it loads is hidden.
  if (is_quantised<Options> || !suspect) return;
  // With a policy of its own, the lengths that only a repair needs are not waited for above.
  const Policy<Options> afresh(policy.call, policy.batch, policy.head);
  repair_output(afresh, tensors, query);
}

// From the first key that any query needs to the last.
template <class Options> inline Span needed_keys(const Policy<Options>& policy) {
  Span seen = policy.keys_of_any({0, policy.call.queries});
  if constexpr (Options::skips) {
    int first = seen.end, end = 0;
    for (int key = 64 * lane(); key < seen.end; key += 64 * 32)
      if (policy.template needs<1, 1>(0, key)) first = min(first, key), end = key + 64;
    seen.first = max(seen.first, reduce_lanes<Min, 32>(first));
    seen.end = min(seen.end, reduce_lanes<Max, 32>(end));
  }
  if constexpr (Options::has_tables) seen.first = seen.first / 16 * 16;
  return seen;
}

// `parts` is [batch, head, query, split], and is used only if the keys are SPLIT. The blocks of a
// CLUSTER each finish some of the rows, whose parts they get behind a barrier at the byte INBOX of
// shared memory. With one of STAGES, a block's keys must fit in it.
template <class Options, int WARPS, int STAGES, bool SPLIT, int CLUSTER, int INBOX>
inline void decode(const Parameters& call, const ForwardTensors<typename Options::Element>& tensors,
                   float* parts, const CacheScales& scales = {}) {
  using T = typename Options::Element;
  constexpr int ROWS = 16, KEYS = 16 * WARPS, THREADS = 32 * WARPS;
  constexpr int CHANNELS = Options::value_size, PART = CHANNELS + 4;
  const Tile<T, Options::head_size> q{dynamic_shared<T>()};
  Stages<Options, WARPS, STAGES, Options::head_size> k(q.at(ROWS));
  Stages<Options, WARPS, STAGES, CHANNELS> v(k.end());

  const int key_heads = call.heads / call.group, owner = blockIdx.x / CLUSTER;
  const int split = blockIdx.y + blockIdx.x % CLUSTER, splits = gridDim.y * CLUSTER;
  const int batch = owner / key_heads, key_head = owner % key_heads;
  const int first = blockIdx.z * ROWS, rows = min(ROWS, call.group * call.queries - first);
  auto head_of = [&](int row) {
    return key_head * call.group + (first + min(row, rows - 1)) / call.queries;
  };
  auto query_of = [&](int row) { return (first + row) % call.queries; };
  const int queries[2] = {query_of(lane() / 4), query_of(lane() / 4 + 8)};
  const int heads[2] = {head_of(lane() / 4), head_of(lane() / 4 + 8)};
  Barrier& landed = *reinterpret_cast<Barrier*>(dynamic_shared<u8>() + INBOX);
  float* const inbox = reinterpret_cast<float*>(dynamic_shared<u8>() + INBOX + 16);
  auto own_share = [&](Span seen) {
    const int share = (max(seen.end - seen.first, 0) + 16 * splits - 1) / (16 * splits) * 16;
    return Span{seen.first + split * share, min(seen.first + (split + 1) * share, seen.end)};
  };
  if constexpr (CLUSTER > 1) {
    const int own_rows = (rows + CLUSTER - 1 - split) / CLUSTER;
    if (threadIdx.x == 0)
      landed.initialize(1), landed.arrive_expecting(own_rows * CLUSTER * 4 * (CHANNELS + 2));
    arrive_in_cluster();
  }
  // The lengths were mostly written long ago, so they tell which keys to ask for in the meantime.
  if constexpr (!(Options::has_spans || Options::skips || Options::page_size)) {
    const Span likely = own_share(needed_keys(Policy<Options>(call, batch, heads[0], true)));
    k.prefetch(tensors.k, batch, key_head, likely), v.prefetch(tensors.v, batch, key_head, likely);
  }
  wait_for_predecessor();

  Policy<Options> policy(call, batch, heads[0]);
  auto policy_of = [&](int head) {
    Policy<Options> copy = policy;
    copy.head = head;
    return copy;
  };
  auto fetch_keys = [&](Span keys, int stage) {
    k.fetch(call, tensors.k, scales.keys, batch, key_head, keys, stage);
    v.fetch(call, tensors.v, scales.values, batch, key_head, keys, stage);
    commit_copies();
  };
  q.template fetch<ROWS, THREADS>(
      rows, [&](int row) { return tensors.q.at(batch, query_of(row), head_of(row)); });
  const Span mine = own_share(needed_keys(policy));
  fetch_keys(mine, 0);
  if constexpr (CLUSTER > 1) wait_in_cluster();  // Every block has started, and has its barrier.

  RunningSoftmax<Options, ROWS> softmax;
  for (int start = mine.first, stage = 0; start < mine.end; start += KEYS, stage ^= KEYS) {
    fetch_keys({start + KEYS, STAGES > 1 ? mine.end : start + KEYS}, stage ^ KEYS);
    const int key = start + 16 * warp();
    // The lane's two rows may belong to different heads.
    Pairs<Options, 1, 16, false> upper(policy_of(heads[0]), queries[0], key);
    Pairs<Options, 1, 16, false> lower(policy_of(heads[1]), queries[1], key);
    wait_copies<1>();
    __syncthreads();
    auto scores = dot_rows<Options, ROWS, 16, false>(q, k.own(stage));
    auto second = [&](int, int c) -> float& { return scores(1, c); };
    upper.make_scores(scores, true), lower.make_scores(second, true);
    scores.each([&](int r, int c) {
      if (key + scores.column(c) >= mine.end) scores.values[r][c] = -infinity();
    });
    softmax.weigh(scores, policy.exponent_scale());
    upper.drop(scores), lower.drop(second);
    add_weighted_rows<Options, false>(softmax.out, scores, v.own(stage));
    __syncthreads();
    if constexpr (STAGES == 1) break;
  }
  wait_copies<0>();

  // The warps' parts, [row, warp], take the place of the keys and values.
  float* const warp_parts = reinterpret_cast<float*>(q.at(ROWS));
  softmax.gather();
  softmax.out.each([&](int r, int c) {
    const int row = softmax.out.row(r), channel = softmax.out.column(c);
    float* part = warp_parts + (row * WARPS + warp()) * PART;
    if (row < rows && channel < CHANNELS) part[channel] = softmax.out.values[r][c];
    if (row < rows && channel == 0)
      part[CHANNELS] = softmax.rows[r].peak, part[CHANNELS + 1] = softmax.rows[r].mass;
  });
  __syncthreads();
  if constexpr (SPLIT) {
    for (int i = 4 * threadIdx.x; i < rows * CHANNELS; i += 4 * THREADS) {
      const int row = i / CHANNELS, channel = i % CHANNELS;
      const i64 slot = i64(owner) * call.group * call.queries + first + row;
      float* part = parts + (slot * splits + split) * PART;
      if constexpr (CLUSTER > 1) part = inbox + (row / CLUSTER * CLUSTER + split) * PART;
      const auto merged =
          Part<Options>::template merged<CHANNELS>(warp_parts + row * WARPS * PART, WARPS, channel);
      if constexpr (CLUSTER == 1) merged.template save<CHANNELS>(part, channel);
      else merged.template send<CHANNELS>(part, channel, landed, row % CLUSTER);
    }
    if constexpr (CLUSTER > 1) {
      for (int row = split + warp() * CLUSTER; row < rows; row += WARPS * CLUSTER) {
        landed.wait(0);
        finish_row(policy_of(head_of(row)), tensors, query_of(row), inbox + (row - split) * PART,
                   CLUSTER);
      }
    }
  } else {
    for (int row = warp(); row < rows; row += WARPS)
      finish_row(policy_of(head_of(row)), tensors, query_of(row), warp_parts + row * WARPS * PART,
                 WARPS);
  }
}

// A warp takes one row.
template <class Options>
inline void merge_splits(const Parameters& call,
                         const ForwardTensors<typename Options::Element>& tensors,
                         const float* parts, int splits) {
  const int row = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
  const int slot = row / call.queries, query = row % call.queries;
  const int batch = slot / call.heads, head = slot % call.heads;
  wait_for_predecessor();
  if (batch >= call.batches) return;
  const float* row_parts = parts + i64(row) * splits * (Options::value_size + 4);
  finish_row(Policy<Options>(call, batch, head), tensors, query, row_parts, splits);
}

}  // namespace attention::sm80
