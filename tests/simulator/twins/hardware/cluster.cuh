// Host twins of what the blocks of a cluster do to each other.
#pragma once

#include "hardware/tma.cuh"

inline void sync_cluster() { sim::sync_cluster(); }

inline void arrive_in_cluster() {}
inline void wait_in_cluster() { sim::sync_cluster(); }

template <class T> inline T* place_in_block(T* shared, u32 rank) {
  return static_cast<T*>(sim::in_block(shared, rank));
}

inline void arrive_in_block(Barrier& barrier, int rank) {
  place_in_block(&barrier, rank)->arrive();
}

inline void send_to_block(void* shared, u32 word, Barrier& landed, int rank) {
  *place_in_block(static_cast<u32*>(shared), rank) = word;
  Barrier& barrier = *place_in_block(&landed, rank);
  if (barrier.expected == 0xffff) sim::fail("a barrier was not initialized");
  barrier.bytes -= 4;
  barrier.end_phase_if_complete();
}

template <int Blocks, class... Coordinates>
inline void tma_multicast(void* box, const TensorMap& map, Barrier& landed, Coordinates... at) {
  tma_load(box, map, landed, at...);
  sim::Transfer load = sim::loads.items[sim::loads.last--];
  for (int rank = 0; rank < Blocks; ++rank) {
    load.shared = static_cast<char*>(sim::in_block(box, rank));
    load.barrier = static_cast<Barrier*>(sim::in_block(&landed, rank));
    sim::start_load(load);
  }
}
