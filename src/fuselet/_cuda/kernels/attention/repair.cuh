// Keeps NaN and infinity from crossing a mask.
//
// The tensor cores multiply whole tiles, so a hidden pair adds 0 * x to a result, which is NaN if x
// is not finite. That can only spoil a row, never make it finite and wrong. So a warp that finds
// such a value among its sums computes its spoiled rows again, slowly, from visible pairs alone.
#pragma once

#include "attention/policy.cuh"

namespace attention {

template <class Options>
constexpr bool hides_pairs = Options::has_mask || Options::has_row_mask || Options::has_bias ||
                             Options::has_spans || Options::has_left || Options::has_right ||
                             Options::has_q_lengths || Options::has_kv_lengths;

inline bool is_finite(float x) { return fabsf(x) < infinity(); }

// Whether any lane of the warp may hold a spoiled value. It looks at the first RUN of each STEP.
template <class Options, int RUN = 2, int STEP = 2, int COUNT>
inline bool may_be_spoiled(const float (&values)[COUNT]) {
  if constexpr (!hides_pairs<Options>) return false;
  float even = 0, odd = 0;
#pragma unroll
  for (int i = 0; i < COUNT; i += 2)
    if (i % STEP < RUN) even += values[i], odd += values[i + 1];
  return ballot(!is_finite(even + odd));
}

template <int CHANNELS, class T> inline float dot(const T* a, const T* b) {
  float sum = 0;
#pragma unroll 1
  for (int channel = 0; channel < CHANNELS; channel += 8) {
    const auto x = load<8>(a + channel), y = load<8>(b + channel);
#pragma unroll
    for (int i = 0; i < 8; ++i) sum = fmaf(x.get(i), y.get(i), sum);
  }
  return sum;
}

// If `row` is not finite, the warp replaces each of its channels by the sum over `terms` of
// `weight(term) * element(term, channel)`. Terms of weight 0 are left out.
template <class Options, class T, class Weight, class Element>
inline void repair_row(T* row, int channels, Span terms, Weight weight, Element element) {
  constexpr int D = Options::head_size, E = Options::value_size, EACH = ((D > E ? D : E) + 31) / 32;
  const int lane = threadIdx.x % 32;
  auto channel = [&](int i) { return min(32 * i + lane, channels - 1); };
  float sums[EACH] = {};
  bool spoiled = false;
  __syncwarp();
#pragma unroll
  for (int i = 0; i < EACH; ++i) spoiled |= !is_finite(widen(row[channel(i)]));
  if (!ballot(spoiled)) return;
#pragma unroll 1
  for (int first = terms.first; first < terms.end; first += 32) {
    const float own = first + lane < terms.end ? weight(first + lane) : 0.0f;
    // A weight of NaN settles every channel, so a run that has diverged is not slow as well.
    if (ballot(own != own)) {
#pragma unroll
      for (float& sum : sums) sum = infinity() - infinity();
      break;
    }
#pragma unroll 1
    for (int source = 0; source < min(32, terms.end - first); ++source) {
      const float factor = shuffle(own, source);
#pragma unroll
      for (int i = 0; i < EACH; ++i) {
        const float value = element(first + source, channel(i));
        if (factor != 0.0f) sums[i] = fmaf(factor, value, sums[i]);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < EACH; ++i)
    if (32 * i + lane < channels) row[channel(i)] = narrow<T>(sums[i]);
}

// One pair on its own, as `Pairs` sees many at once.
template <class Options> struct Pair {
  float probability, kept;  // Before and after dropout.
  float slope;  // That of the score, along the scaled product.

  Pair(const Policy<Options>& policy, int query, int key, float product, float lse2) {
    const Tables& tables = policy.call.tables[0];
    const int part = key % 8 / 2;
    auto bit = [&](const Table& table) {
      return *policy.word(table, query, key, part) >> (key % 128 / 8 * 2 + key % 2) & 1;
    };
    float bias = 0;
    if constexpr (Options::has_bias)
      bias = widen(policy.template numbers<typename Options::Bias>(
          tables.bias, query, key / 16 * 16, part)[key % 16 / 8 * 2 + key % 2]);
    const bool is_visible = (!Options::has_fill || policy.keys_of(query).contains(key)) &&
                            (!Options::has_mask || bit(tables.mask)) &&
                            (!Options::has_row_mask || bit(tables.row_mask));
    const bool is_kept = Options::has_keep ? bit(tables.keep) : policy.draws_keep(query, key);
    slope = is_visible || Options::fill_keeps_product ? policy.slope(product, bias) : 0.0f;
    float score = policy.score(product, bias, query, key);
    if (!is_visible) score = policy.hidden(score, bias);
    const bool counts = Options::has_bias || Options::has_fill ? score != -infinity() : is_visible;
    if constexpr (Options::has_peak) score = policy.from_peak(score, policy.peak(query), lse2);
    probability = counts ? policy.probability(score, lse2) : 0.0f;
    kept = is_kept ? probability : 0.0f;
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

// The warp has stored these rows of the output and their log-sum-exp, or has waited for them.
template <class Options, class T>
inline void repair_output(const Policy<Options>& policy, const ForwardTensors<T>& tensors,
                          Span queries) {
  const Parameters& call = policy.call;
  const int batch = policy.batch, key_head = policy.key_head();
  auto row_of = [&](const Tensor<const T>& tensor, int key) {
    return key_row<Options::page_size>(call, tensor, batch, key, key_head);
  };
  auto element = [&](int key, int channel) { return widen(row_of(tensors.v, key)[channel]); };
  __syncwarp();
#pragma unroll 1
  for (int query = queries.first; query < min(queries.end, call.queries); ++query) {
    const float lse = tensors.lse[i64(batch * call.heads + policy.head) * call.queries + query];
    if (Options::empty_is_nan && lse == -infinity()) continue;
    auto weight = [&](int key) {
      const T* q = tensors.q.at(batch, query, policy.head);
      const float product = dot<Options::head_size>(q, row_of(tensors.k, key));
      const Pair<Options> pair(policy, query, key, product, lse * LOG2_E);
      return lse == -infinity() ? 0.0f : pair.kept * policy.kept_scale();
    };
    repair_row<Options>(tensors.out.at(batch, query, policy.head), Options::value_size,
                        policy.keys_of_any({query, query + 1}), weight, element);
  }
}

// What weighs a pair's term in dv if `of_values`, and else in dq and dk.
template <class Options, class T>
inline float gradient_weight(const Policy<Options>& policy, const BackwardTensors<T>& tensors,
                             int query, int key, bool of_values) {
  const int batch = policy.batch, head = policy.head, key_head = policy.key_head();
  const i64 at = i64(batch * policy.call.heads + head) * tensors.padded_queries + query;
  const float product =
      dot<Options::head_size>(tensors.q.at(batch, query, head), tensors.k.at(batch, key, key_head));
  const Pair<Options> pair(policy, query, key, product, tensors.lse2[at]);
  if (of_values) return pair.kept * policy.kept_scale();
  if (pair.probability == 0.0f || pair.slope == 0.0f) return 0.0f;
  const float gradient = dot<Options::value_size>(tensors.dout.at(batch, query, head),
                                                  tensors.v.at(batch, key, key_head));
  return policy.call.scale * pair.slope *
         policy.score_gradient(pair.probability, pair.kept, gradient, tensors.delta[at]);
}

template <class Options, class T>
inline void repair_dq(const Policy<Options>& policy, const BackwardTensors<T>& tensors,
                      Span queries) {
#pragma unroll 1
  for (int query = queries.first; query < min(queries.end, policy.call.queries); ++query)
    repair_row<Options>(
        tensors.dq.at(policy.batch, query, policy.head), Options::head_size,
        policy.keys_of_any({query, query + 1}),
        [&](int key) { return gradient_weight(policy, tensors, query, key, false); },
        [&](int key, int channel) {
          return widen(tensors.k.at(policy.batch, key, policy.key_head())[channel]);
        });
}

// Repairs rows of dv if `of_values`, and else of dk.
template <class Options, class T>
inline void repair_key_gradient(const Parameters& call, const BackwardTensors<T>& tensors,
                                int batch, int key_head, Span keys, bool of_values) {
  const Tensor<const T> weighted = of_values ? tensors.dout : tensors.q;
  const Tensor<T> result = of_values ? tensors.dv : tensors.dk;
  // A term is a query and a head of the group.
  auto head_of = [&](int term) { return key_head * call.group + term % call.group; };
#pragma unroll 1
  for (int key = keys.first; key < min(keys.end, call.keys); ++key) {
    const Span queries = Policy<Options>(call, batch, 0).queries_of_any({key, key + 1});
    repair_row<Options>(
        result.at(batch, key, key_head), of_values ? Options::value_size : Options::head_size,
        {queries.first * call.group, queries.end * call.group},
        [&](int term) {
          const Policy<Options> policy(call, batch, head_of(term));
          return gradient_weight(policy, tensors, term / call.group, key, of_values);
        },
        [&](int term, int channel) {
          return widen(weighted.at(batch, term / call.group, head_of(term))[channel]);
        });
  }
}

}  // namespace attention
