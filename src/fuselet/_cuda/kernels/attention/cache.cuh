// The decoding kernel's way from a KV cache to shared memory, for keys or for values.
//
// A block with many keys has two stages, so that one is copied while the other is read. A quantised
// cache is copied as it is stored, and each warp scales its rows into a tile of the queries' type.
#pragma once

#include "attention/sm80/tiles.cuh"

namespace attention::sm80 {

template <class Options>
constexpr bool is_quantised = !is_same<typename Options::Stored, typename Options::Element>;

// Of a quantised cache: one for each key and head, in pages if the keys are.
struct CacheScales {
  Tensor<const float> keys, values;
};

template <class Options, int WARPS, int STAGES, int CHANNELS> struct Stages {
  using T = typename Options::Element;
  using Stored = typename Options::Stored;
  static constexpr int KEYS = 16 * WARPS;

  Tile<Stored, CHANNELS> stored;
  float scale = 0, next_scale = 0;  // Those of this lane's row.

  explicit Stages(void* memory) : stored{static_cast<Stored*>(memory)} {}

  Tile<T, CHANNELS> scaled() const { return {reinterpret_cast<T*>(stored.at(STAGES * KEYS))}; }
  void* end() const { return scaled().at(is_quantised<Options> ? KEYS : 0); }

  static Tensor<const Stored> as_stored(const Tensor<const T>& tensor) {
    return {reinterpret_cast<const Stored*>(tensor.data), tensor.batch_stride, tensor.row_stride,
            tensor.head_stride};
  }

  // Ask L2 for the first of some keys, which are not in pages.
  void prefetch(const Tensor<const T>& tensor, int batch, int head, Span keys) const {
    const auto source = as_stored(tensor);
    stored.template prefetch<KEYS, 32 * WARPS>(source, batch, head, keys.first, keys.end);
  }

  // Start copying the first of some keys. A stage is named by its first row.
  void fetch(const Parameters& call, const Tensor<const T>& tensor,
             const Tensor<const float>& scales, int batch, int head, Span keys, int stage) {
    scale = next_scale;
    if (keys.first >= keys.end) return;
    stored.from(stage).template fetch_keys<KEYS, 32 * WARPS, Options::page_size>(
        call, as_stored(tensor), batch, head, keys.first, keys.end);
    if constexpr (is_quantised<Options>) {
      const int key = keys.first + 16 * warp() + lane() % 16;
      next_scale = 0;
      if (key < keys.end) next_scale = *key_row<Options::page_size>(call, scales, batch, key, head);
    }
  }

  // This warp's 16 rows of the stage that was fetched before the latest.
  Tile<T, CHANNELS> own(int stage) const {
    const auto rows = stored.from(stage + 16 * warp());
    if constexpr (!is_quantised<Options>) {
      return rows;
    } else {
      const Tile<T, CHANNELS> result = scaled().from(16 * warp());
#pragma unroll
      for (int first = 0; first < CHANNELS; first += 32) {
        const int row = lane() % 16, channel = first + lane() / 16 * 16;
        if (CHANNELS % 32 && channel >= CHANNELS) break;
        const auto codes = load<16>(rows.at(row, channel));
        float values[16];
#pragma unroll
        for (int i = 0; i < 16; ++i) values[i] = float(codes.get(i)) * scale;
        store(result.at(row, channel), Vector<T, 16>::of(values));
      }
      __syncwarp();
      return result;
    }
  }
};

}  // namespace attention::sm80
