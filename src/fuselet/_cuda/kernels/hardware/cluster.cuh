// Thread blocks that run together as a cluster, and reach into each other's shared memory.
//
// A block must outlive every access that the others make to it.
#pragma once

#include "hardware/tma.cuh"

// Every thread of the cluster calls this. Barriers initialized before it may then be used by all.
inline void sync_cluster() {
  asm volatile(
      "fence.mbarrier_init.release.cluster;\n"
      "barrier.cluster.arrive;\n"
      "barrier.cluster.wait;" ::: "memory");
}

// Its two halves, which order nothing but the initialization of barriers.
inline void arrive_in_cluster() {
  asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed;" ::: "memory");
}

inline void wait_in_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// The same place in the shared memory of the block of that rank, which must have started.
template <class T> inline T* place_in_block(T* shared, u32 rank) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(shared) : "r"(rank));
  return shared;
}

// Arrives at the barrier that lies in the same place in the block of that rank.
inline void arrive_in_block(Barrier& barrier, int rank) {
  asm volatile(
      "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;\n"
      "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(shared_offset(&barrier)),
      "r"(rank) : "memory");
}

// Stores a word at the same place in the block of that rank, and counts it on that block's barrier.
inline void send_to_block(void* shared, u32 word, Barrier& landed, int rank) {
  asm volatile(
      "{ .reg .b32 place, barrier; mapa.shared::cluster.u32 place, %0, %3;\n"
      "mapa.shared::cluster.u32 barrier, %2, %3;\n"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [place], %1, [barrier]; }"
      :: "r"(shared_offset(shared)), "r"(word), "r"(shared_offset(&landed)), "r"(rank) : "memory");
}

// One `tma_load` that lands in each of the first `Blocks` blocks, and counts on each one's barrier.
template <int Blocks>
inline void tma_multicast(void* box, const TensorMap& map, Barrier& landed, int x, int y, int z = 0,
                          int w = 0) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%3, %4, %5, %6}], [%2], %7;" ::"r"(shared_offset(box)),
      "l"(&map), "r"(shared_offset(&landed)), "r"(x), "r"(y), "r"(z), "r"(w),
      "h"(u16((1 << Blocks) - 1)) : "memory");
}

template <int Blocks>
inline void tma_multicast(void* box, const TensorMap& map, Barrier& landed, int x, int y, int z,
                          int w, int v) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%3, %4, %5, %6, %7}], [%2], %8;" ::"r"(shared_offset(box)),
      "l"(&map), "r"(shared_offset(&landed)), "r"(x), "r"(y), "r"(z), "r"(w), "r"(v),
      "h"(u16((1 << Blocks) - 1)) : "memory");
}
