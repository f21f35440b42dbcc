// Adding float32 updates into an array as integers, whose sum does not depend on their order.
//
// The exponents are cut into ranges of SPAN, and each element of the array has a 64-bit sum for
// each range. An update is a whole multiple of its range's unit, below 2^(23 + SPAN), so one atomic
// adds it without rounding, and 2^(40 - SPAN) of them cannot overflow. The sums of one range lie
// side by side, since most updates fall into one or two ranges.
#pragma once

#include "scatter.cuh"

namespace exact_scatter {

constexpr u32 EXPONENTS = 254;  // Of finite numbers. Subnormal ones share the lowest.
constexpr int LOWEST_UNIT = -149;

// Zeros, infinities and NaN go straight into the array, where they give the same in any order.
// They only move an element along -0, +0, infinity, NaN, so one that changes nothing never will.
inline void add_special(f32* element, f32 update) {
  const f32 seen = *element;
  if (bits_of(seen + update) != bits_of(seen)) hardware::atomic_add(element, update);
}

inline void clear(u64* sums, u32 pairs) {
  const u32 pair = blockIdx.x * blockDim.x + threadIdx.x;
  if (pair < pairs) store(sums + 2 * u64(pair), Vector<u64, 2>{});
}

template <u32 SPAN, u32 COLUMNS, class Keys>
inline void add(f32* out, u64* sums, u32 size, const f32* updates, u32 count, const Keys& keys) {
  const u32 thread = blockIdx.x * blockDim.x + threadIdx.x;
  if (thread >= count) return;
  const f32 update = updates[thread];
  const u32 key = keys[thread / COLUMNS], at = key * COLUMNS + thread % COLUMNS;
  if (key == scatter::nowhere<u32>) return;
  const u32 bits = bits_of(update), field = bits >> 23 & 0xff, fraction = bits & 0x7fffff;
  if (field > EXPONENTS || bits << 1 == 0) return add_special(out + at, update);
  const u32 exponent = field ? field - 1 : 0;
  const i64 units = i64(field ? fraction | 0x800000 : fraction) << exponent % SPAN;
  hardware::atomic_add(sums + u64(exponent / SPAN) * size + at, u64(bits >> 31 ? -units : units));
}

// Adds an element's sums to it in float64, largest first, so that cancelling terms hide no others.
// Sums of zero are skipped, so -0 stays if it had no updates, or ones that cancel in one range.
template <u32 SPAN> inline void finish(f32* out, const u64* sums, u32 size) {
  const u32 at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at >= size) return;
  constexpr int RANGES = (EXPONENTS + SPAN - 1) / SPAN;
  i64 units[RANGES];
#pragma unroll
  for (int range = 0; range < RANGES; ++range) units[range] = sums[u64(range) * size + at];
  f64 sum = out[at];
#pragma unroll
  for (int range = RANGES - 1; range >= 0; --range) {
    const f64 unit = from_bits<f64>(u64(1023 + LOWEST_UNIT + range * int(SPAN)) << 52);
    if (units[range]) sum += f64(units[range]) * unit;
  }
  out[at] = sum == sum ? f32(sum) : from_bits<f32>(0x7fffffff);  // NaN always has the same bits.
}

}  // namespace exact_scatter
