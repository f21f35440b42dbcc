// A load that passes by the multiprocessor's own cache, and that stays where it is written.
#pragma once

#include "hardware/basic.cuh"

namespace hardware {

template <int BYTES> inline Chunk<BYTES> read_from_l2(const void* global) {
  u32 a = 0, b = 0, c = 0, d = 0;
  if constexpr (BYTES == 16)
    asm volatile("ld.global.cg.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "l"(global));
  if constexpr (BYTES == 8)
    asm volatile("ld.global.cg.v2.b32 {%0, %1}, [%2];" : "=r"(a), "=r"(b) : "l"(global));
  if constexpr (BYTES == 4) asm volatile("ld.global.cg.b32 %0, [%1];" : "=r"(a) : "l"(global));
  if constexpr (BYTES == 2) asm volatile("ld.global.cg.u16 %0, [%1];" : "=r"(a) : "l"(global));
  if constexpr (BYTES == 1) asm volatile("ld.global.cg.u8 %0, [%1];" : "=r"(a) : "l"(global));
  Chunk<BYTES> chunk;
  chunk.words[0] = a;
  if constexpr (BYTES >= 8) chunk.words[1] = b;
  if constexpr (BYTES == 16) chunk.words[2] = c, chunk.words[3] = d;
  return chunk;
}

}  // namespace hardware
