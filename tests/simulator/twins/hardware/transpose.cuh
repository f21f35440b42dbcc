// The host twin of the transposing store of a fragment.
#pragma once

#include "hardware/barrier.cuh"

inline void store_fragment_transposed(void* row, const u32* a) {
  sim::check_aligned(row, 16);
  sim::shared_address(row);
  u16* const* rows = sim::gather<sim::WARP>(static_cast<u16*>(row));
  const u32 lane = threadIdx.x % 32, matrices[4] = {a[0], a[2], a[1], a[3]};
  for (int matrix = 0; matrix < 4; ++matrix)
    for (int half = 0; half < 2; ++half)
      rows[8 * matrix + lane % 4 * 2 + half][lane / 4] = matrices[matrix] >> 16 * half;
}
