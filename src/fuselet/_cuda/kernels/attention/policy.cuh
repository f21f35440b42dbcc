// How every attention kernel sees masks and changes to the scores.
//
// A kernel is compiled with a generated `Options` struct of constants, so whatever a call does not
// use costs nothing. Sizes, lengths and window widths arrive in `Parameters` and never recompile.
#pragma once

#include "prelude/prelude.cuh"

namespace attention {

constexpr float LOG2_E = 1.4426950408889634f;
constexpr float LN_2 = 0.6931471805599453f;
constexpr float SMALL_PEAK = 32.0f;  // As in `_composite/attention/options.py`.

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

// A dense array [batch, head, row, column] of blocks. The last block of an axis stands for all
// later ones, which broadcasts an axis of size 1. See `_cuda/rewrites/attention.py`.
struct Table {
  void* data;
  int batches, heads, rows, columns;
  template <class T, int SIZE> T* block(int batch, int head, int row, int column) const {
    const u32 slot = min(batch, batches - 1) * heads + min(head, heads - 1);
    const u32 line = slot * rows + min(row, rows - 1);
    return static_cast<T*>(data) + u64(line * columns + min(column, columns - 1)) * SIZE;
  }
};

struct Tables {
  Table bias, mask, row_mask, keep;
};

// Filled in by `Problem.parameters`.
struct Parameters {
  int batches, heads, group, queries, keys;  // `group` query heads share one key head.
  int left, right;
  float scale, scale_in_base_2;  // Multiply-adds then take either as a constant operand.
  u32 drop_below;
  float kept_scale, fill;
  Tables tables[2];  // With queries as rows, and with keys as rows.
  Table bias_gradient, needed;
  const float *slopes, *sinks;
  const int *q_lengths, *kv_lengths, *spans;
  const u32* seeds;
  const int* page_table;  // [batch, keys / page_size], if `Options::page_size` is not 0.
  i64 last_page;
  float* peaks;  // [batch, head, query], if `Options::has_peak`.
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
// With a peak the scores stay in base e: a huge one would lose its gaps to rounding, or overflow.
template <class Options>
inline float in_base_2(float gap) { return Options::has_peak ? gap * LOG2_E : gap; }

template <class Options>
inline float weight(float gap) { return hardware::exp2(in_base_2<Options>(gap)); }

// The rules for one query head of one batch row. Every method takes queries and keys beyond the
// arrays' ends, as the last tiles hold. Making one reads the lengths from memory.
template <class Options>
struct Policy {
  // A bias's gradient is not repaired later, so a hidden pair must add nothing to it.
  static constexpr bool GUARDS = Options::has_bias_gradient && Options::isolates;

  const Parameters& call;
  int batch, head;
  int queries, keys;  // How many are not padding.

  // One that is made `early`, while the previous kernel may yet write them, is only a guess.
  Policy(const Parameters& call, int batch, int head, bool early = false)
      : call(call), batch(batch), head(head), queries(call.queries), keys(call.keys) {
    auto length = [&](const int* lengths, int most) {
      return max(0, min(most, early ? load<1, true>(lengths + batch).get(0) : lengths[batch]));
    };
    if constexpr (Options::has_q_lengths) queries = length(call.q_lengths, queries);
    if constexpr (Options::has_kv_lengths) keys = length(call.kv_lengths, keys);
  }

  int key_head() const { return head / call.group; }

  int position(int query) const {
    if constexpr (Options::has_spans) return packed(query)[2];
    return Options::bottom_right ? query + keys - queries : query;
  }

  // The keys that a query sees, masks aside.
  Span keys_of(int query) const {
    if constexpr (Options::has_spans) return {packed(query)[0], packed(query)[1]};
    Span span = {0, keys};
    if constexpr (Options::has_left) span.first = max(0, position(query) - call.left);
    if constexpr (Options::has_right) span.end = min(keys, position(query) + call.right + 1);
    if (Options::has_q_lengths && query >= queries) span.end = 0;
    return span;
  }

  // The queries that see any key of a tile, masks aside.
  Span queries_of(Span tile) const {
    if constexpr (Options::has_spans) return {search(1, tile.first + 1), search(0, tile.end)};
    int end = min(tile.end, keys);
    if (end <= tile.first) return {0, 0};
    Span span = {0, queries};
    if constexpr (Options::has_right) span.first = max(0, tile.first - call.right - position(0));
    if constexpr (Options::has_left) span.end = min(queries, end + call.left - position(0));
    return span;
  }

  // The keys that any query of a tile may give weight to. Tiles outside it are skipped.
  Span keys_of_any(Span tile) const {
    if constexpr (Options::has_fill) return {0, call.keys};
    int last = min(tile.end, queries) - 1;
    if (last < tile.first) return {0, 0};
    return {keys_of(tile.first).first, keys_of(last).end};
  }

  // The queries that may give weight to any key of a tile.
  Span queries_of_any(Span tile) const {
    return Options::has_fill ? Span{0, call.queries} : queries_of(tile);
  }

  // Whether the tile that starts at this pair may have any weight, for a head of this one's group.
  template <int QUERIES, int KEYS> bool needs(int query, int key) const {
    if constexpr (!Options::skips) return true;
    u32 found = 0;
#pragma unroll
    for (int i = 0; i < QUERIES; i += 64) {
#pragma unroll
      for (int j = 0; j < KEYS; j += 64)
        found |= *call.needed.block<u8, 1>(batch, head, u32(query + i) / 64, u32(key + j) / 64);
    }
    return found;
  }

  // The first tile of keys from `key` on that a tile of queries needs, or one from `end` on.
  template <int QUERIES, int KEYS> int next_needed(int query, int key, int end) const {
    if constexpr (Options::has_tables) key = key / KEYS * KEYS;
    while (Options::skips && key < end && !needs<QUERIES, KEYS>(query, key)) key += KEYS;
    return key;
  }

  // Whether windows, lengths or packing hide any pair of a tile. Queries beyond the array's end do
  // not count.
  bool needs_mask(Span query_tile, Span key_tile) const {
    const Span last = keys_of(min(query_tile.end, call.queries) - 1);
    const int end = keys_of(query_tile.first).end;
    return key_tile.first < last.first ||
           key_tile.end > (Options::has_q_lengths ? min(end, last.end) : end);
  }

  // The word of bits that lane `part` of four has of a row. That of 8 rows on is 32 later.
  const u32* word(const Table& table, u32 row, u32 column, u32 part) const {
    return table.block<u32, 64>(batch, head, row / 16, column / 128) + (row % 16 * 4 + part);
  }

  // Its four numbers among the 16 columns from a multiple of 16 on. The next four are 128 later,
  // and those of 8 rows on are 1024 later.
  template <class T> T* numbers(const Table& table, u32 row, u32 column, u32 part) const {
    T* block = table.block<T, 2048>(batch, head, row / 16, column / 128);
    return block + (row % 16 / 8 * 1024 + column % 128 * 8 + (row % 8 * 4 + part) * 4);
  }

  // A pair's weight is `weight(score(q . k, ...) * exponent_scale())`. Unless scores change, the
  // score is the bare product, and scaling it is part of the exponent's multiply-add.
  float score(float product, float bias, int query, int key) const {
    if constexpr (!Options::changes_scores) return product;
    float logit = mapped(product, bias).value;
    if constexpr (Options::has_bias && !Options::maps_bias) {
      // Spelled out, so that all kernels round alike.
      logit = Options::has_map ? logit + bias : fmaf(product, call.scale, bias);
      if (Options::isolates && bias == -infinity()) logit = bias;  // Even if the product is NaN.
    }
    if constexpr (Options::has_slopes)
      logit = fmaf(-call.slopes[batch * call.heads + head], fabsf(position(query) - key), logit);
    return logit;
  }

  // What takes the place of a hidden pair's score.
  float hidden(float score, float bias) const {
    if constexpr (!Options::has_fill) return -infinity();
    if constexpr (Options::fill_keeps_product) return score + call.fill;
    return Options::fill_keeps_bias ? bias + call.fill : call.fill;
  }

  // The derivative of the map of the scores.
  float slope(float product, float bias) const { return mapped(product, bias).slope; }

  // Always positive.
  float exponent_scale() const { return Options::has_peak ? 1.0f : base_2_scale(); }

  // The score from which a row's log-sum-exp is counted.
  float& peak(int query) const {
    float* row = call.peaks + i64(batch * call.heads + head) * call.queries;
    return row[u32(min(query, call.queries - 1))];  // A narrow index takes fewer registers.
  }

  // Stores a row's peak, and returns what the log-sum-exp takes over from it.
  float store_peak(int query, float top) const {
    const bool is_small = fabsf(top) < SMALL_PEAK;
    peak(query) = is_small ? 0.0f : top;
    return is_small ? top : 0.0f;
  }

  // Whether any of some queries has a peak other than zero. The whole warp must ask.
  template <int QUERIES> bool has_peaks(int first) const {
    if constexpr (!Options::has_peak) return false;
    bool found = false;
#pragma unroll
    for (int i = 0; i < QUERIES; i += 32) found |= peak(first + i + threadIdx.x % 32) != 0.0f;
    return ballot(found);
  }

  // Huge scores are rounded coarsely, and one that is computed again may come out higher.
  static float from_peak(float score, float peak, float lse2) {
    const float gap = hardware::min_or_nan(score - peak, lse2 * LN_2);
    return GUARDS && score == -infinity() ? score : gap;
  }

  // A pair's probability, given its score from the peak and its row's base-2 log-sum-exp.
  float probability(float score, float lse2) const {
    const float found = hardware::exp2(fmaf(score, base_2_scale(), -lse2));
    return GUARDS && score == -infinity() ? 0.0f : found;
  }

  // The gradient of a pair's score, given its probability before and after dropout, and `dout . v`.
  float score_gradient(float probability, float kept, float gradient, float delta) const {
    const float found = Options::drops
                            ? fmaf(kept * gradient, call.kept_scale, -probability * delta)
                            : probability * (gradient - delta);
    return GUARDS && probability == 0.0f ? 0.0f : found;
  }

  // The scaled score of what joins each row's denominator.
  float sink() const {
    if constexpr (!Options::has_sinks) return -infinity();
    return call.sinks[batch * call.heads + head] * (Options::has_peak ? 1.0f : LOG2_E);
  }

  // Whether seeded dropout keeps a probability, which is then multiplied by `kept_scale()`.
  bool draws_keep(int query, int key) const {
    if constexpr (!Options::has_seeds) return true;
    u32 row = scramble(call.seeds[batch * call.heads + head] + query);
    return scramble(row ^ (key * 0x9e3779b9u)) >= call.drop_below;
  }

  // What multiplies the sums of a query that sees no key, which are zeros.
  static float empty_factor() { return Options::empty_is_nan ? infinity() : 0.0f; }

  float kept_scale() const { return Options::drops ? call.kept_scale : 1.0f; }

 private:
  float base_2_scale() const { return Options::changes_scores ? LOG2_E : call.scale_in_base_2; }

  Sloped mapped(float product, float bias) const {
    const float scaled = product * call.scale;
    return Options::Map::of(Options::maps_bias ? fmaf(product, call.scale, bias) : scaled);
  }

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
