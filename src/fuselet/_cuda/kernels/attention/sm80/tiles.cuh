// The parts of the sm_80 kernels: tiles in shared memory, sums in a warp's registers, and the
// two matmuls between them.
#pragma once

#include "attention/pairs.cuh"
#include "hardware/mma.cuh"

namespace attention::sm80 {

inline int lane() { return threadIdx.x % 32; }
inline int warp() { return threadIdx.x / 32; }

// Rows of head vectors in shared memory, padded with zeros to whole steps of an MMA. A row is
// an odd number of 16-byte chunks long, so any eight rows in a run lie in different banks.
template <class T, int CHANNELS> struct Tile {
  static constexpr int CHUNK = 16 / sizeof(T), STEP = 2 * CHUNK;
  static constexpr int WIDTH = (CHANNELS + STEP - 1) / STEP * STEP, PITCH = WIDTH + CHUNK;
  T* data;

  T* at(int row, int channel = 0) const { return data + row * PITCH + channel; }
  Tile from(int row) const { return {at(row)}; }

  // Start copying `origin(row)` into each row. Rows from `count` on become zeros.
  template <int ROWS, int THREADS, class Origin> void fetch(int count, Origin origin) const {
    each_chunk<ROWS, THREADS>([&](int row, int channel) {
      bool valid = row < count && (WIDTH == CHANNELS || channel < CHANNELS);
      copy_async16(at(row, channel), origin(row) + channel, valid);
    });
  }

  template <int ROWS, int THREADS>
  void fetch(const Tensor<const T>& tensor, int batch, int head, int first, int end) const {
    const T* origin = tensor.at(batch, first, head);
    fetch<ROWS, THREADS>(end - first, [&](int row) { return origin + row * tensor.row_stride; });
  }

  // The same for keys or values, whose first two axes may be pages and the rows within them.
  template <int ROWS, int THREADS, int PAGE_SIZE>
  void fetch_keys(const Parameters& call, const Tensor<const T>& tensor, int batch, int head,
                  int first, int end) const {
    if constexpr (PAGE_SIZE == 0) {
      fetch<ROWS, THREADS>(tensor, batch, head, first, end);
    } else {
      fetch<ROWS, THREADS>(end - first, [&](int row) {
        return key_row<PAGE_SIZE>(call, tensor, batch, min(first + row, end - 1), head);
      });
    }
  }

  // Ask L2 for what `fetch` would copy.
  template <int ROWS, int THREADS>
  static void prefetch(const Tensor<const T>& tensor, int batch, int head, int first, int end) {
    const T* origin = tensor.at(batch, first, head);
    each_chunk<ROWS, THREADS>([&](int row, int channel) {
      if (row < end - first && channel % (4 * CHUNK) == 0)
        prefetch_line(origin + row * tensor.row_stride + channel);
    });
  }

  // Round the floats that this thread has fetched to TF32, once for all the warps that read them.
  template <class Options, int ROWS, int THREADS> void round() const {
    if constexpr (is_same<T, f32> && !Options::exact)
      each_chunk<ROWS, THREADS>([&](int row, int channel) {
        auto chunk = hardware::read<16>(at(row, channel));
#pragma unroll
        for (u32& word : chunk.words) word = hardware::to_tf32_operand(bit_cast<f32>(word));
        hardware::write(at(row, channel), chunk);
      });
  }

  template <int ROWS, int THREADS>
  void send(const Tensor<T>& tensor, int batch, int head, int first, int end) const {
    T* destination = tensor.at(batch, first, head);
    each_chunk<ROWS, THREADS>([&](int row, int channel) {
      if (row < end - first && channel < CHANNELS)
        store(destination + row * tensor.row_stride + channel, load<CHUNK>(at(row, channel)));
    });
  }

 private:
  // Neighbouring threads take neighbouring chunks of a row, up to a cache line of them.
  template <int ROWS, int THREADS, class Visit> static void each_chunk(Visit visit) {
    constexpr int CHUNKS = WIDTH / CHUNK, LANES = CHUNKS > 4 ? 8 : CHUNKS;
    constexpr int AT_ONCE = THREADS / LANES;
#pragma unroll
    for (int rows = 0; rows < ROWS; rows += AT_ONCE) {
#pragma unroll
      for (int chunks = 0; chunks < CHUNKS; chunks += LANES) {
        int row = rows + threadIdx.x / LANES, chunk = chunks + threadIdx.x % LANES;
        if ((rows + AT_ONCE <= ROWS || row < ROWS) && (chunks + LANES <= CHUNKS || chunk < CHUNKS))
          visit(row, chunk * CHUNK);
      }
    }
  }
};

// A matrix of sums, spread over a warp as the tensor cores leave it. Four lanes share each row.
template <int ROWS, int COLUMNS> struct Sums {
  static constexpr int HEIGHT = ROWS / 8, WIDTH = COLUMNS / 4;
  float values[HEIGHT][WIDTH] = {};

  float& operator()(int r, int c) { return values[r][c]; }
  static int row(int r) { return 8 * r + lane() / 4; }
  static int column(int c) { return c / 2 * 8 + c % 2 + lane() % 4 * 2; }

  // Call `visit(r, c)` for each of this lane's values.
  template <class Visit> static void each(Visit visit) {
#pragma unroll
    for (int r = 0; r < HEIGHT; ++r) {
#pragma unroll
      for (int c = 0; c < WIDTH; ++c) visit(r, c);
    }
  }

  template <class Options> bool are_suspect() const {
    bool found = false;
#pragma unroll
    for (const auto& run : values) found |= may_be_spoiled<Options>(run);
    return found;
  }

  // Round each value times `scale(r)` into a tile.
  template <class T, int CHANNELS, class Scale>
  void put(Tile<T, CHANNELS> tile, Scale scale) const {
    each([&](int r, int c) {
      if (c % 2) return;
      const float pair[2] = {values[r][c] * scale(r), values[r][c + 1] * scale(r)};
      store(tile.at(row(r), column(c)), Vector<T, 2>::of(pair));
    });
  }
};

// Add one MMA step to the 16 by 8 block (m, n) of some sums. Floats may be ROUNDED to TF32 already.
template <class Options, bool ROUNDED, class Total>
inline void add_product(Total& total, int m, int n, const u32 (&a)[4], u32 b0, u32 b1) {
  using T = typename Options::Element;
  float &c0 = total.values[2 * m][2 * n], &c1 = total.values[2 * m][2 * n + 1];
  float &c2 = total.values[2 * m + 1][2 * n], &c3 = total.values[2 * m + 1][2 * n + 1];
  auto high = [](u32 x) { return hardware::to_tf32(bit_cast<f32>(x)); };
  auto low = [&](u32 x) { return hardware::to_tf32(bit_cast<f32>(x) - bit_cast<f32>(high(x))); };
  if constexpr (is_narrow<T> || (ROUNDED && !Options::exact)) {
    hardware::mma<T>(c0, c1, c2, c3, a, b0, b1);
  } else if constexpr (!Options::exact) {
    const u32 a_high[4] = {high(a[0]), high(a[1]), high(a[2]), high(a[3])};
    hardware::mma<T>(c0, c1, c2, c3, a_high, high(b0), high(b1));
  } else {
    // Two TF32 numbers hold an f32. Tensor cores truncate sums, so long ones are kept outside.
    const u32 a_high[4] = {high(a[0]), high(a[1]), high(a[2]), high(a[3])};
    const u32 a_low[4] = {low(a[0]), low(a[1]), low(a[2]), low(a[3])};
    float d0 = 0, d1 = 0, d2 = 0, d3 = 0;
    hardware::mma<T>(d0, d1, d2, d3, a_low, high(b0), high(b1));
    hardware::mma<T>(d0, d1, d2, d3, a_high, low(b0), low(b1));
    hardware::mma<T>(d0, d1, d2, d3, a_high, high(b0), high(b1));
    c0 += d0, c1 += d1, c2 += d2, c3 += d3;
  }
}

// The dot product of each of the first ROWS rows of `a` with each of the first COLUMNS rows of `b`.
template <class Options, int ROWS, int COLUMNS, bool ROUNDED = true, class Rows>
inline Sums<ROWS, COLUMNS> dot_rows(Rows a, Rows b) {
  Sums<ROWS, COLUMNS> total;
  auto* a_row = a.at(lane() % 16, lane() / 16 * Rows::CHUNK);
  auto* b_row = b.at(lane() / 16 * 8 + lane() % 8, lane() / 8 % 2 * Rows::CHUNK);
  constexpr bool IS_NARROW = is_narrow<typename Options::Element>;
  constexpr int UNROLLED = IS_NARROW ? Rows::WIDTH / Rows::STEP : ROUNDED && !Options::exact ? 8 : 2;
#pragma unroll UNROLLED
  for (int channel = 0; channel < Rows::WIDTH; channel += Rows::STEP) {
    u32 left[ROWS / 16][4], right[4];
#pragma unroll
    for (int m = 0; m < ROWS / 16; ++m)
      hardware::load_matrices(left[m], a_row + 16 * m * Rows::PITCH + channel);
#pragma unroll
    for (int n = 0; n < COLUMNS / 8; n += 2) {
      hardware::load_matrices(right, b_row + 8 * n * Rows::PITCH + channel);
#pragma unroll
      for (int m = 0; m < ROWS / 16; ++m) {
        add_product<Options, ROUNDED>(total, m, n, left[m], right[0], right[1]);
        add_product<Options, ROUNDED>(total, m, n + 1, left[m], right[2], right[3]);
      }
    }
  }
  return total;
}

// total += weights @ rows, with the weights rounded to the rows' type.
template <class Options, bool ROUNDED = true, int ROWS, int WIDTH, int COUNT, class T, int CHANNELS>
inline void add_weighted_rows(Sums<ROWS, WIDTH>& total, const Sums<ROWS, COUNT>& weights,
                              Tile<T, CHANNELS> rows) {
  constexpr int STEP = Tile<T, CHANNELS>::STEP, PITCH = Tile<T, CHANNELS>::PITCH;
  // A lane's weights are for neighbouring rows, whereas a TF32 step wants rows t and t + 4. The
  // order of a sum's terms is free, so the lane reads rows 2t and 2t + 1 in their place.
  const T* first = is_narrow<T> ? rows.at(lane() % 16, lane() / 16 * 8)
                                : rows.at(lane() % 4 * 2, lane() / 4);
#pragma unroll
  for (int row = 0; row < COUNT; row += STEP) {
    u32 left[ROWS / 16][4], right[4];
#pragma unroll
    for (int i = 0; i < ROWS / 4; ++i) {
      const float* run = weights.values[i / 4 * 2 + i % 2] + row / 4;
      if constexpr (is_narrow<T>) left[i / 4][i % 4] = pack<T>(run[i & 2], run[(i & 2) + 1]);
      else if constexpr (Options::exact || !ROUNDED) left[i / 4][i % 4] = bits_of(run[i / 2 % 2]);
      else left[i / 4][i % 4] = hardware::to_tf32_operand(run[i / 2 % 2]);
    }
#pragma unroll
    for (int n = 0; n < WIDTH / 8; n += STEP / 8) {
      const T* corner = first + row * PITCH + 8 * n;
      if constexpr (is_narrow<T>) hardware::load_matrices_transposed(right, corner);
      else right[0] = bits_of(corner[0]), right[1] = bits_of(corner[PITCH]);
#pragma unroll
      for (int m = 0; m < ROWS / 16; ++m) {
        add_product<Options, ROUNDED>(total, m, n, left[m], right[0], right[1]);
        if constexpr (is_narrow<T>)
          add_product<Options, ROUNDED>(total, m, n + 1, left[m], right[2], right[3]);
      }
    }
  }
}

// Which tile of which head a block takes. Blocks run through one section of the heads at a time, so
// that what they stream stays in the L2 cache, and through its tiles in order of rank.
struct Turn {
  int batch, head, rank;

  Turn(int batches, int heads, int tiles, int section) {
    u32 start = blockIdx.x / (section * tiles) * section, rest = blockIdx.x - start * tiles;
    u32 width = min(section, batches * heads - int(start)), slot = start + rest % width;
    batch = slot / heads, head = slot % heads, rank = rest / width;
  }
};

}  // namespace attention::sm80
