// An array that the blocks of a cluster fill together at each step, and of which each has a copy.
//
// Rounds alternate between two arrays and two barriers. A block can be only one round ahead of
// another, so that is enough if a barrier of the block lies between a round's reads and the next.
#pragma once

#include "hardware/cluster.cuh"

namespace loop {

template <class T, int BLOCKS, int COUNT, int STRIDE> struct Gathered {
  T* arrays;  // STRIDE apart. COUNT elements of each are sent.
  Barrier* barriers;
  u32 round = 0;

  // `sync_cluster` follows. Synccheck fails if one instruction initializes both barriers.
  void initialize() {
    if (threadIdx.x == 0) barriers[0].initialize(1), barriers[1].initialize(1);
  }

  T* begin() {
    if (threadIdx.x == 0) barriers[round % 2].arrive_expecting(COUNT * sizeof(T));
    return arrays + round % 2 * STRIDE;
  }

  void send(T& element, T value) {
#pragma unroll
    for (int rank = 0; rank < BLOCKS; ++rank)
      send_to_block(&element, bits_of(value), barriers[round % 2], rank);
  }

  void wait() {
    barriers[round % 2].wait(round / 2 % 2);
    ++round;
  }
};

}  // namespace loop
