// How every attention kernel sees masks and changes to the scores.
//
// A kernel is compiled with a generated `Options` struct of constants, so whatever a call does not
// use costs nothing. Sizes, lengths and window widths arrive in `Parameters` and never recompile.
#pragma once

#include "prelude/prelude.cuh"

namespace attention {

constexpr float LOG2_E = 1.4426950408889634f;
constexpr float LN_2 = 0.6931471805599453f;

inline float infinity() { return bit_cast<float>(0x7f800000); }

// The integers from `first` up to but not including `end`.
struct Span {
  int first, end;
  bool empty() const { return end <= first; }
  bool contains(int index) const { return first <= index && index < end; }
  // The tiles of `size` that hold any of it.
  Span tiles(int size) const {
    return empty() ? Span{0, 0} : Span{first / size, (end + size - 1) / size};
  }
};

// The value of a function, and that of its derivative.
struct Sloped {
  float value, slope;
};

// An array [batch, row, head, channel] whose channels are contiguous. Strides count elements.
template <class T>
struct Tensor {
  T* data;
  i64 batch_stride, row_stride, head_stride;
  T* at(int batch, int row, int head) const {
    return data + batch * batch_stride + row * row_stride + head * head_stride;
  }
};

// An array [batch, head, query, key] with any strides.
struct Table {
  void* data;
  i64 batch_stride, head_stride, query_stride, key_stride;
  template <class T>
  T* at(int batch, int head, int query, int key) const {
    return static_cast<T*>(data) + (batch * batch_stride + head * head_stride) +
           query * query_stride + key * key_stride;
  }
};

// Filled in by `Problem.parameters`.
struct Parameters {
  int batches, heads, group, queries, keys;  // `group` query heads share one key head.
  int left, right;
  float scale, scale_in_base_2;  // Multiply-adds then take either as a constant operand.
  u32 drop_below;
  float kept_scale;
  Table bias, mask, bias_gradient;
  const float *slopes, *sinks;
  const int *q_lengths, *kv_lengths, *spans;
  const u32* seeds;
  const int* page_table;  // [batch, keys / page_size], if `Options::page_size` is not 0.
  i64 last_page;
  float* peaks;  // [batch, head, query], if there is a bias.
};

// A row of keys or values. With pages, their first two axes are pages and the rows within them.
template <int PAGE_SIZE, class T>
inline T* key_row(const Parameters& call, const Tensor<T>& tensor, int batch, u32 key, int head) {
  if constexpr (PAGE_SIZE == 0) {
    return tensor.at(batch, key, head);
  } else {
    const int* pages = call.page_table + batch * (call.keys / PAGE_SIZE);
    const int page = max(0, min(pages[key / PAGE_SIZE], int(call.last_page)));
    return tensor.at(page, key % PAGE_SIZE, head);
  }
}

// A bijection in which every input bit flips each output bit about half of the time.
inline u32 scramble(u32 x) {
  x = (x ^ (x >> 16)) * 0x7feb352du;
  x = (x ^ (x >> 15)) * 0x846ca68bu;
  return x ^ (x >> 16);
}

// The base-2 logarithm of the ratio of two weights, given the gap between their scaled scores.
// With a bias the scores stay in base e: a huge one would lose its gaps to rounding, or overflow.
template <class Options>
inline float in_base_2(float gap) { return Options::has_bias ? gap * LOG2_E : gap; }

template <class Options>
inline float weight(float gap) { return hardware::exp2(in_base_2<Options>(gap)); }

// The rules for one query head of one batch row. Every method takes queries and keys beyond the
// arrays' ends, as the last tiles hold. Making one reads the lengths from memory.
template <class Options>
struct Policy {
  const Parameters& call;
  int batch, head;
  int queries, keys;  // How many are not padding.

  Policy(const Parameters& call, int batch, int head)
      : call(call), batch(batch), head(head), queries(call.queries), keys(call.keys) {
    if constexpr (Options::has_q_lengths) queries = max(0, min(queries, call.q_lengths[batch]));
    if constexpr (Options::has_kv_lengths) keys = max(0, min(keys, call.kv_lengths[batch]));
  }

  int key_head() const { return head / call.group; }

  int position(int query) const {
    if constexpr (Options::has_spans) return packed(query)[2];
    return Options::bottom_right ? query + keys - queries : query;
  }

  // The keys that a query sees, `mask` aside.
  Span keys_of(int query) const {
    if constexpr (Options::has_spans) return {packed(query)[0], packed(query)[1]};
    Span span = {0, keys};
    if constexpr (Options::has_left) span.first = max(0, position(query) - call.left);
    if constexpr (Options::has_right) span.end = min(keys, position(query) + call.right + 1);
    if (Options::has_q_lengths && query >= queries) span.end = 0;
    return span;
  }

  // The keys that any query of a tile sees. Tiles outside it are skipped.
  Span keys_of_any(Span tile) const {
    int last = min(tile.end, queries) - 1;
    if (last < tile.first) return {0, 0};
    return {keys_of(tile.first).first, keys_of(last).end};
  }

  // The keys that all queries of a tile see. Queries beyond the array's end do not count.
  Span keys_of_all(Span tile) const {
    if constexpr (Options::has_mask) return {0, 0};
    Span last = keys_of(min(tile.end, call.queries) - 1);
    int end = keys_of(tile.first).end;
    return {last.first, Options::has_q_lengths ? min(end, last.end) : end};
  }

  // The queries that see any key of a tile.
  Span queries_of_any(Span tile) const {
    if constexpr (Options::has_spans) return {search(1, tile.first + 1), search(0, tile.end)};
    int end = min(tile.end, keys);
    if (end <= tile.first) return {0, 0};
    Span span = {0, queries};
    if constexpr (Options::has_right) span.first = max(0, tile.first - call.right - position(0));
    if constexpr (Options::has_left) span.end = min(queries, end + call.left - position(0));
    return span;
  }

  // Whether `visible` must be asked for each pair.
  bool needs_mask(Span query_tile, Span key_tile) const {
    Span open = keys_of_all(query_tile);
    return key_tile.first < open.first || key_tile.end > open.end;
  }

  bool visible(int query, int key) const {
    if (!keys_of(query).contains(key)) return false;
    if constexpr (Options::has_mask)
      return query < call.queries && *call.mask.at<u8>(batch, head, query, key);
    return true;
  }

  // A pair's weight is `weight(score(q . k, query, key) * exponent_scale())`. Unless scores change,
  // the score is the bare product, and scaling it is part of the exponent's multiply-add.
  float score(float product, int query, int key) const {
    if constexpr (!Options::changes_scores) return product;
    float logit = Options::Map::of(product * call.scale).value;
    if constexpr (Options::has_bias) {
      const float bias = widen(*call.bias.at<typename Options::Bias>(
          batch, head, min(query, call.queries - 1), min(key, call.keys - 1)));
      // Spelled out, so that all kernels round alike.
      logit = Options::has_map ? logit + bias : fmaf(product, call.scale, bias);
      if (bias == -infinity()) logit = bias;  // It hides the pair, even if the product is NaN.
    }
    if constexpr (Options::has_slopes)
      logit = fmaf(-call.slopes[batch * call.heads + head], fabsf(position(query) - key), logit);
    return as_score(logit);
  }

  // The derivative of the map of the scores.
  float slope(float product) const { return Options::Map::of(product * call.scale).slope; }

  // Always positive.
  float exponent_scale() const {
    return Options::changes_scores ? 1.0f : call.scale_in_base_2;
  }

  // With a bias, the score from which a row's log-sum-exp is counted.
  float& peak(int query) const {
    float* row = call.peaks + i64(batch * call.heads + head) * call.queries;
    return row[u32(min(query, call.queries - 1))];  // A narrow index takes fewer registers.
  }

  // A pair's probability, given its row's base-2 log-sum-exp.
  float probability(float score, int query, float lse2) const {
    if constexpr (!Options::changes_scores)
      return hardware::exp2(fmaf(score, exponent_scale(), -lse2));
    const float gap = Options::has_bias ? in_base_2<Options>(score - peak(query)) : score;
    // Huge scores are rounded coarsely, and one that is computed again may come out higher.
    const float found = hardware::exp2(hardware::min_or_nan(gap - lse2, 0.0f));
    return Options::has_bias && score == -infinity() ? 0.0f : found;
  }

  // The gradient of a pair's score, given that of its probability after dropout, `dout . v`.
  float score_gradient(float probability, float gradient, float delta, int query, int key) const {
    gradient = keeps(query, key) ? gradient * kept_scale() : 0.0f;
    // A bias's gradient is not repaired later, so a hidden pair must add nothing to it.
    if (Options::has_bias_gradient && probability == 0.0f) return 0.0f;
    return probability * (gradient - delta);
  }

  // The scaled score of what joins each row's denominator.
  float sink() const {
    if constexpr (Options::has_sinks) return as_score(call.sinks[batch * call.heads + head]);
    return -infinity();
  }

  // Whether dropout keeps a probability, which is then multiplied by `kept_scale()`.
  bool keeps(int query, int key) const {
    if constexpr (!Options::has_dropout) return true;
    u32 row = scramble(call.seeds[batch * call.heads + head] + query);
    return scramble(row ^ (key * 0x9e3779b9u)) >= call.drop_below;
  }

  float kept_scale() const { return Options::has_dropout ? call.kept_scale : 1.0f; }

  // Takes a `score_gradient`, once for each pair of the tiles that are not skipped.
  void add_bias_gradient(int query, int key, float gradient) const {
    if constexpr (Options::has_bias_gradient)
      if (query < call.queries && key < call.keys && gradient != 0.0f)
        hardware::atomic_add(call.bias_gradient.at<float>(batch, head, query, key), gradient);
  }

 private:
  static float as_score(float logit) { return Options::has_bias ? logit : logit * LOG2_E; }

  const int* packed(int query) const {
    return call.spans + 3 * ((i64)batch * call.queries + min(query, call.queries - 1));
  }

  // The first query whose first key (field 0) or end key (field 1) is at least `key`.
  int search(int field, int key) const {
    int low = 0, high = call.queries;
    while (low < high) {
      int middle = (low + high) / 2;
      if (packed(middle)[field] < key) low = middle + 1;
      else high = middle;
    }
    return low;
  }
};

}  // namespace attention
