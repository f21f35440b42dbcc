// Keeps NaN and infinity from crossing a mask.
//
// The tensor cores multiply whole tiles, so a hidden pair adds 0 * x to a result, which is NaN if x
// is not finite. That can only spoil a row, never make it finite and wrong. So where a kernel
// finds such a value among its sums, warps compute the spoiled rows again, slowly, from visible
// pairs alone. They take one pair at a time, since each further loop takes long to compile.
#pragma once

#include "attention/policy.cuh"

namespace attention {

inline bool is_finite(float x) { return fabsf(x) < infinity(); }

// Whether any lane of the warp may hold a spoiled value. It looks at the first RUN of each STEP.
template <class Options, int RUN = 2, int STEP = 2, int COUNT>
inline bool may_be_spoiled(const float (&values)[COUNT]) {
  if constexpr (!Options::isolates) return false;
  float even = 0, odd = 0;
#pragma unroll
  for (int i = 0; i < COUNT; i += 2)
    if (i % STEP < RUN) even += values[i], odd += values[i + 1];
  return ballot(!is_finite(even + odd));
}

// A warp holds a head vector of CHANNELS, and each lane a run of it.
template <int CHANNELS> struct Spread {
  static constexpr int EACH = CHANNELS > 128 ? 8 : CHANNELS > 64 ? 4 : 2;

  static bool has_run() { return CHANNELS == 32 * EACH || threadIdx.x % 32 * EACH < CHANNELS; }
  template <class T> static T* run(T* vector) {
    return vector + (has_run() ? threadIdx.x % 32 * EACH : 0);
  }

  template <class T> static float dot(const T* a, const T* b) {
    const auto x = load<EACH>(run(a)), y = load<EACH>(run(b));
    float sum = 0;
#pragma unroll
    for (int i = 0; i < EACH; ++i) sum = fmaf(x.get(i), y.get(i), sum);
    return reduce_lanes<Sum, 32>(has_run() ? sum : 0.0f);
  }

  // If `row` is not finite, it becomes the sum over `terms` of `weight(term) * vector(term)`.
  // Terms of weight 0 are left out.
  template <class T, class Weight, class Source>
  static void repair(T* row, Span terms, Weight weight, Source vector) {
    const auto stored = load<EACH>(run(row));
    float sums[EACH] = {};
    bool spoiled = false;
#pragma unroll
    for (int i = 0; i < EACH; ++i) spoiled |= !is_finite(stored.get(i));
    if (!ballot(spoiled)) return;
    // A weight of NaN settles every channel, so a run that has diverged is not slow as well.
    float factor = 0;
#pragma unroll 1
    for (int term = terms.first; term < terms.end && factor == factor; ++term) {
      const auto values = load<EACH>(run(vector(term)));
      factor = weight(term);
#pragma unroll
      for (int i = 0; i < EACH; ++i)
        if (factor != 0.0f) sums[i] = fmaf(factor, values.get(i), sums[i]);
    }
    if (has_run()) store(run(row), Vector<T, EACH>::of(sums));
  }
};

// One pair within a query's window, as `Pairs` sees many at once.
template <class Options> struct Pair {
  float probability, kept;  // Before and after dropout.
  float slope;  // That of the score, along the scaled product.

  Pair(const Policy<Options>& policy, int query, int key, float product, float lse2) {
    const Tables& tables = policy.call.tables[0];
    const int part = key % 8 / 2, place = key % 128 / 8 * 2 + key % 2;
    float bias = 0;
    if constexpr (Options::has_bias)
      bias = widen(policy.template numbers<typename Options::Bias>(
          tables.bias, query, key / 16 * 16, part)[place % 4]);
    const float score = policy.score(product, bias, query, key);
    const float gap = Options::has_peak ? policy.from_peak(score, policy.peak(query), lse2) : score;
    bool is_hidden = Options::has_bias && bias == -infinity();
    if constexpr (Options::has_mask)
      is_hidden |= ~*policy.word(tables.mask, query, key, part) >> place & 1;
    probability = is_hidden ? 0.0f : policy.probability(gap, lse2);
    kept = policy.draws_keep(query, key) ? probability : 0.0f;
    slope = policy.slope(product, bias);
  }
};

// Filled in by `Problem.forward_arguments`.
template <class T> struct ForwardTensors {
  Tensor<const T> q, k, v;
  Tensor<T> out;
  float* lse;
  const float* scales;  // In FP8, those of q, k and v for each batch row.
};

// Filled in by `passes.prepare`, which makes the statistics.
template <class T> struct BackwardTensors {
  Tensor<const T> q, k, v, dout;
  Tensor<T> dq, dk, dv;
  const float *lse2, *delta;
  int padded_queries;
};

// The warp has stored this row of the output and its log-sum-exp, or has waited for them.
template <class Options, class T>
inline void repair_output(const Policy<Options>& policy, const ForwardTensors<T>& tensors,
                          int query) {
  const Parameters& call = policy.call;
  const int batch = policy.batch, key_head = policy.key_head();
  auto row_of = [&](const Tensor<const T>& tensor, int key) {
    return key_row<Options::page_size>(call, tensor, batch, key, key_head);
  };
  __syncwarp();
  const float lse = tensors.lse[i64(batch * call.heads + policy.head) * call.queries + query];
  const T* q = tensors.q.at(batch, query, policy.head);
  auto weight = [&](int key) {
    const float product = Spread<Options::head_size>::dot(q, row_of(tensors.k, key));
    const Pair<Options> pair(policy, query, key, product, lse * LOG2_E);
    return lse == -infinity() ? 0.0f : pair.kept * policy.kept_scale();
  };
  Spread<Options::value_size>::repair(tensors.out.at(batch, query, policy.head),
                                      policy.keys_of_any({query, query + 1}), weight,
                                      [&](int key) { return row_of(tensors.v, key); });
}

// What weighs a pair's term in dv if `of_values`, and else in dq and dk.
template <class Options, class T>
inline float gradient_weight(const Policy<Options>& policy, const BackwardTensors<T>& tensors,
                             int query, int key, bool of_values) {
  const int batch = policy.batch, head = policy.head, key_head = policy.key_head();
  const i64 at = i64(batch * policy.call.heads + head) * tensors.padded_queries + query;
  const float product = Spread<Options::head_size>::dot(tensors.q.at(batch, query, head),
                                                        tensors.k.at(batch, key, key_head));
  const Pair<Options> pair(policy, query, key, product, tensors.lse2[at]);
  if (of_values) return pair.kept * policy.kept_scale();
  if (pair.probability == 0.0f) return 0.0f;
  const float gradient = Spread<Options::value_size>::dot(tensors.dout.at(batch, query, head),
                                                          tensors.v.at(batch, key, key_head));
  return policy.call.scale * pair.slope *
         policy.score_gradient(pair.probability, pair.kept, gradient, tensors.delta[at]);
}

template <class Options, class T>
inline void repair_dq(const Policy<Options>& policy, const BackwardTensors<T>& tensors,
                      Span queries) {
  __syncwarp();
#pragma unroll 1
  for (int query = queries.first; query < min(queries.end, policy.call.queries); ++query)
    Spread<Options::head_size>::repair(
        tensors.dq.at(policy.batch, query, policy.head), policy.keys_of_any({query, query + 1}),
        [&](int key) { return gradient_weight(policy, tensors, query, key, false); },
        [&](int key) { return tensors.k.at(policy.batch, key, policy.key_head()); });
}

// Repairs rows of dv if OF_VALUES, and else of dk.
template <class Options, bool OF_VALUES, class T>
inline void repair_key_gradient(const Parameters& call, const BackwardTensors<T>& tensors,
                                int batch, int key_head, Span keys) {
  const Tensor<const T> weighted = OF_VALUES ? tensors.dout : tensors.q;
  const Tensor<T> result = OF_VALUES ? tensors.dv : tensors.dk;
  // A term is a query and a head of the group.
  auto head_of = [&](int term) { return key_head * call.group + term % call.group; };
  __syncwarp();
#pragma unroll 1
  for (int key = keys.first; key < min(keys.end, call.keys); ++key) {
    const Span queries = Policy<Options>(call, batch, 0).queries_of_any({key, key + 1});
    Spread<OF_VALUES ? Options::value_size : Options::head_size>::repair(
        result.at(batch, key, key_head), {queries.first * call.group, queries.end * call.group},
        [&](int term) {
          const Policy<Options> policy(call, batch, head_of(term));
          return gradient_weight(policy, tensors, term / call.group, key, OF_VALUES);
        },
        [&](int term) { return weighted.at(batch, term / call.group, head_of(term)); });
  }
}

}  // namespace attention
