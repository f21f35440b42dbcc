// A ring of shared-memory stages that one side fills and the other side drains.
#pragma once

#include "hardware/barrier.cuh"
#include "hardware/basic.cuh"

constexpr int WARPGROUP = 128;

// The same in all lanes, in a way that lets the compiler keep it in a uniform register.
inline int warp_uniform(int value) { return hardware::shuffle(value, 0, 32); }

// One arrival on behalf of a whole warp.
inline void arrive_as_warp(Barrier& barrier) {
  __syncwarp();
  if (elect_one()) barrier.arrive();
}

// A place in a ring. Each side keeps its own, and both visit the stages in the same order.
template <int Stages>
struct Cursor {
  int stage = 0, parity = 0;

  void advance() {
    if (Stages == 1 || ++stage == Stages) stage = 0, parity ^= 1;
  }
};

// The barriers of a ring, in shared memory.
template <int Stages>
struct Pipeline {
  Barrier full[Stages], empty[Stages];

  // How many arrivals fill a stage, and how many release it.
  void initialize(int producers, int consumers) {
#pragma unroll
    for (int stage = 0; stage < Stages; ++stage) {
      full[stage].initialize(producers);
      empty[stage].initialize(consumers);
    }
  }

  // Waits until the stage may be overwritten, and returns the barrier that announces its contents.
  Barrier& acquire(Cursor<Stages> at) {
    empty[at.stage].wait(at.parity ^ 1);
    return full[at.stage];
  }

  void wait(Cursor<Stages> at) { full[at.stage].wait(at.parity); }

  // A whole warp is done with the stage. It counts as one consumer.
  void release(Cursor<Stages> at) { arrive_as_warp(empty[at.stage]); }

  // The same for a consumer that is a single thread.
  void release_alone(Cursor<Stages> at) { empty[at.stage].arrive(); }
};
