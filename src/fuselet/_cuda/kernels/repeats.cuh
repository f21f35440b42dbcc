// A hash table with linear probing that keeps the last lookup of each key.
//
// A slot holds 0, or 1 more than the number of a lookup, and stands for that lookup's key. Which
// key gets which slot varies from run to run, but what is found does not.
#pragma once

#include "scatter.cuh"

namespace repeats {

// Leaves the slot of each lookup in `out`, or -1 if it is out of range.
template <class Keys>
inline void insert(int* table, int slots, const Keys& keys, int* out, int count) {
  const int lookup = blockIdx.x * blockDim.x + threadIdx.x;
  if (lookup >= count) return;
  const int own = count - lookup;  // The last go first, so that their repeats need no atomics.
  const u64 key = keys[own - 1];
  int slot = -1;
  if (key != scatter::nowhere<u64>) {
    for (slot = key * 0x9e3779b97f4a7c15ull >> 33;; ++slot) {
      slot &= slots - 1;
      int seen = hardware::peek(table + slot);
      if (!seen) seen = hardware::compare_and_swap(table + slot, 0, own);
      if (seen && keys[seen - 1] != key) continue;
      if (seen && seen < own) hardware::atomic_max(table + slot, own);
      break;
    }
  }
  out[own - 1] = slot;
}

template <class Keys> inline void find(int* table, int, const Keys& keys, int* out, int count) {
  const int lookup = blockIdx.x * blockDim.x + threadIdx.x;
  if (lookup < count && out[lookup] >= 0) out[lookup] = (table[out[lookup]] - 1) % keys.per_batch;
}

}  // namespace repeats
