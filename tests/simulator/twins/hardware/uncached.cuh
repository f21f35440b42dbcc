// The host twin of the load that passes by a cache.
#pragma once

#include "hardware/basic.cuh"

namespace hardware {

template <int BYTES> inline Chunk<BYTES> read_from_l2(const void* global) {
  return read<BYTES>(global);
}

}  // namespace hardware
