// Small matrices in shared memory, each worked on by a team of threads.
//
// The options `S` give the element type T, the sizes, the LANES of a team, the TEAMS of a block and
// the STRIDE between their memories. A team is part of a warp, or else the whole block. The teams
// of a warp keep in step, and those past the end of the stack work on whatever their memory holds.
#pragma once

#include "linalg/number.cuh"

namespace linalg {

// The odd pitch spreads a column over the banks.
template <class T, int HEIGHT, int WIDTH> struct Matrix {
  static constexpr int ROWS = HEIGHT, COLUMNS = WIDTH, PITCH = WIDTH | 1, SIZE = ROWS * PITCH;
  T* data;
  T& operator()(int row, int column = 0) const { return data[row * PITCH + column]; }
  T* end() const { return data + SIZE; }
};

template <class S> struct Team {
  using T = typename S::T;
  static constexpr int LANES = S::LANES, IN_WARP = LANES < 32 ? LANES : 32;
  // As a grid, the team has ACROSS lanes side by side. In groups, GROUP lanes share a column.
  static constexpr int ACROSS = S::ACROSS, DOWN = LANES / ACROSS;
  static constexpr int GROUP = S::GROUP, GROUPS = LANES / GROUP;

  static int lane() { return threadIdx.x % LANES; }
  static T* memory() { return dynamic_shared<T>() + threadIdx.x / LANES * S::STRIDE; }

  static void sync() {
    if constexpr (LANES > 32) __syncthreads();
    else if constexpr (LANES > 1) __syncwarp();
  }

  template <class V> static V greatest(V x) {
    __shared__ V partials[32];
    x = reduce_threads<Max, LANES>(x, partials);
    sync();
    return x;
  }

  // Whether this team, or another that it keeps in step with, has a lane that says so.
  static bool any(bool vote) {
    if constexpr (LANES > 32) return greatest(int(vote));
    else return ballot(vote);
  }

  template <int ROWS, int COLUMNS, class Visit> static void each(Visit visit) {
    for (int at = lane(); at < ROWS * COLUMNS; at += LANES) visit(at / COLUMNS, at % COLUMNS);
    sync();
  }

  // The whole block passes over its matrices in the order of memory, to load or to store them.
  // `visit` takes the distance to that matrix's memory from this team's, and the position.
  template <int ROWS, int COLUMNS, class Visit> static void transfer(int count, Visit visit) {
    constexpr int SIZE = ROWS * COLUMNS;
    const i64 first = i64(blockIdx.x) * S::TEAMS;
    const int teams = count - first < S::TEAMS ? int(count - first) : S::TEAMS;
#pragma unroll 4
    for (u32 at = threadIdx.x; at < u32(teams * SIZE); at += LANES * S::TEAMS) {
      const int team = at / SIZE, within = at % SIZE;
      visit((team - int(threadIdx.x / LANES)) * S::STRIDE, first + team, within / COLUMNS,
            within % COLUMNS);
    }
  }

  template <int ROWS, int COLUMNS, class M>
  static void load(M to, Stack<T> from, int count, int first_column = 0) {
    transfer<ROWS, COLUMNS>(count, [&](int shift, i64 matrix, int i, int j) {
      M{to.data + shift}(i, first_column + j) = from(matrix, i, j);
    });
  }

  // `value` takes a team's copy of `from`, and a position.
  template <int ROWS, int COLUMNS, class V, class M, class Value>
  static void store(Stack<V> to, M from, int count, Value value) {
    transfer<ROWS, COLUMNS>(count, [&](int shift, i64 matrix, int i, int j) {
      to(matrix, i, j) = value(M{from.data + shift}, i, j);
    });
  }

  template <int ROWS, int COLUMNS, class M> static void store(Stack<T> to, M from, int count) {
    store<ROWS, COLUMNS>(to, from, count, [](M own, int i, int j) { return own(i, j); });
  }
};

}  // namespace linalg
