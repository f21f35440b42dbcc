// The last steps of a row's reduction that the BLOCKS blocks of a cluster share. `sync_cluster`
// comes between them. `slots` is in shared memory, and has room for each warp of each block.
#pragma once

#include "hardware/cluster.cuh"

template <class Op, int BLOCKS, int WARPS, class T> inline void post_to_cluster(T value, T* slots) {
  value = reduce_lanes<Op, 32>(value);
  T* own = slots + blockIdx.x % BLOCKS * WARPS + threadIdx.x / 32;
  if (const u32 lane = threadIdx.x % 32; lane < BLOCKS) *place_in_block(own, lane) = value;
}

// Every warp combines the slots in the same order, so all get the same result.
template <class Op, int BLOCKS, int WARPS, class T>
inline T collect_from_cluster(const T* slots, T total) {
#pragma unroll
  for (u32 first = 0; first < BLOCKS * WARPS; first += 32) {
    if (const u32 slot = first + threadIdx.x % 32; slot < BLOCKS * WARPS)
      total = Op::combine(total, slots[slot]);
  }
  return reduce_lanes<Op, 32>(total);
}
