// Transposing a fragment of a matrix on its way to shared memory.
#pragma once

#include "hardware/barrier.cuh"

// As `store_fragment`, but stores the transpose of the 16 x 16 block.
inline void store_fragment_transposed(void* row, const u32* a) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
               :: "r"(shared_offset(row)), "r"(a[0]), "r"(a[2]), "r"(a[1]), "r"(a[3]) : "memory");
}
