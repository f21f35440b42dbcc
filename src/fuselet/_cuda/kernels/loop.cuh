// What the kernel of a whole loop calls: a reduction over its grid, and a block's small matmul.
#pragma once

#include "hardware/mma.cuh"

namespace loop {

// Each block posts its part of a reduction together with the number of the round, and reads all the
// others. A block can be only one round ahead of another, so two rows of posts are enough. They
// start as zeros. All blocks must be resident, as a cooperative launch ensures.
template <int THREADS> struct Pool {
  u64* posts;
  u32* scratch;  // 64 words of shared memory.
  u32 round = 0;

  template <class Op, class T> T over_block(T value, int half) {
    return reduce_threads<Op, THREADS>(value, reinterpret_cast<T*>(scratch + 32 * half));
  }

  template <class Op, class T> T reduce(T value, T identity) {
    ++round;
    if (gridDim.x == 1) return over_block<Op>(value, round % 2);
    u64* row = posts + round % 2 * gridDim.x;
    value = over_block<Op>(value, 0);
    if (threadIdx.x == 0) hardware::post(row + blockIdx.x, u64(round) << 32 | bits_of(value));
    value = identity;
    for (u32 block = threadIdx.x; block < gridDim.x; block += THREADS)
      value = Op::combine(value, from_bits<T>(hardware::await_post(row + block, round)));
    return over_block<Op>(value, 1);
  }
};

// out(part, column, line) = the sum over one part of the terms of value(line, term) times
// factor(column, term), in TF32. A warp takes one part, and every few tiles of 16 lines.
template <int LINES, int COLUMNS, int TERMS, int PARTS, int THREADS> struct Product {
  static constexpr int STEPS = (TERMS + 8 * PARTS - 1) / (8 * PARTS), TILES = (COLUMNS + 7) / 8;
  static constexpr int GROUPS = THREADS / 32 / PARTS;
  static constexpr int TURNS = (LINES + 16 * GROUPS - 1) / (16 * GROUPS);

  // A warp's fragments of the values, if they are the same at every step.
  struct Held {
    u32 words[TURNS][STEPS][4];
    u32 operator()(int turn, int step, int i) const { return words[turn][step][i]; }
  };

  static int part() { return threadIdx.x / 32 % PARTS; }
  static int row() { return threadIdx.x % 32 / 4; }
  static int member() { return threadIdx.x % 4; }
  static int first_line(int turn) { return (turn * GROUPS + int(threadIdx.x / 32 / PARTS)) * 16; }

  // Lines and columns past the end repeat the last, and are not stored.
  template <class Element>
  static f32 padded(Element element, int at, int count, int step, int half) {
    // A term whose range the compiler knows becomes unsigned, and gets an address of its own.
    const int first = part() * STEPS * 8 + member(), later = step * 8 + 4 * half;
    const int term = int(hardware::add_by_multiplier(0, first)) + later;
    const bool exists = STEPS * 8 * PARTS == TERMS || first + later < TERMS;
    const f32 x = element(min(at, count - 1), exists ? term : 0);
    return exists ? x : 0.0f;
  }

  template <class Value> static f32 fragment_value(Value value, int turn, int step, int i) {
    return padded(value, first_line(turn) + i % 2 * 8 + row(), LINES, step, i / 2);
  }

  template <class Factor> static u32 factor_word(Factor factor, int tile, int step, int half) {
    return hardware::to_tf32_operand(padded(factor, tile * 8 + row(), COLUMNS, step, half));
  }

  template <class Value> static auto fragments(Value value) {
    return [=](int turn, int step, int i) {
      return hardware::to_tf32_operand(fragment_value(value, turn, step, i));
    };
  }

  template <class Value> static Held hold(Value value) {
    Held held;
#pragma unroll
    for (int i = 0; i < TURNS * STEPS * 4; ++i)
      held.words[i / 4 / STEPS][i / 4 % STEPS][i % 4] = hardware::to_tf32(  // The other one spills.
          fragment_value(value, i / 4 / STEPS, i / 4 % STEPS, i % 4));
    return held;
  }

  template <class Fragments, class Factor, class Out>
  static void multiply(const Fragments& fragment, Factor factor, Out out) {
    constexpr bool IS_HELD = is_same<Fragments, Held>, KEEPS = STEPS * TILES <= 16 && TURNS > 1;
    constexpr int CHAINS = STEPS >= 4 && TILES == 1 ? 2 : 1;  // An MMA waits for the last sum.
    u32 kept[KEEPS ? STEPS : 1][TILES][2];
    if constexpr (KEEPS) {
#pragma unroll
      for (int i = 0; i < STEPS * TILES * 2; ++i)
        kept[i / 2 / TILES][i / 2 % TILES][i % 2] =
            factor_word(factor, i / 2 % TILES, i / 2 / TILES, i % 2);
    }
#pragma unroll(IS_HELD ? TURNS : 1)
    for (int turn = 0; turn < TURNS; ++turn) {
      if (first_line(turn) >= LINES) break;
      f32 sums[CHAINS][TILES][4] = {};
#pragma unroll(IS_HELD || KEEPS || STEPS <= 8 ? STEPS : 4)
      for (int step = 0; step < STEPS; ++step) {
        u32 a[4], b[2];
#pragma unroll
        for (int i = 0; i < 4; ++i) a[i] = fragment(turn, step, i);
#pragma unroll
        for (int tile = 0; tile < TILES; ++tile) {
#pragma unroll
          for (int half = 0; half < 2; ++half) {
            if constexpr (KEEPS) b[half] = kept[step][tile][half];
            else b[half] = factor_word(factor, tile, step, half);
          }
          f32(&c)[4] = sums[step % CHAINS][tile];
          hardware::mma<f32>(c[0], c[1], c[2], c[3], a, b[0], b[1]);
        }
      }
#pragma unroll
      for (int i = 0; i < 4 * TILES; ++i) {
        const int line = first_line(turn) + i % 4 / 2 * 8 + row();
        const int column = i / 4 * 8 + member() * 2 + i % 2;
        const f32 sum = sums[0][i / 4][i % 4], other = sums[CHAINS - 1][i / 4][i % 4];
        if (line < LINES && column < COLUMNS)
          out(part(), column, line, CHAINS > 1 ? sum + other : sum);
      }
    }
  }
};

}  // namespace loop
