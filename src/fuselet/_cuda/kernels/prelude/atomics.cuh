// Combining a value into memory that other threads combine into as well.
#pragma once

#include "prelude/reduce.cuh"
#include "prelude/vector.cuh"

// Swap the aligned word that holds the element, until no other thread has come in between.
template <class Op, class T> inline void combine_by_swapping(T* address, Wide<T> value) {
  using Word = Choose<sizeof(T) == 8, u64, u32>;
  int byte = sizeof(T) < 4 ? reinterpret_cast<u64>(address) % 4 : 0;
  Word* word = reinterpret_cast<Word*>(reinterpret_cast<u8*>(address) - byte);
  Word seen = hardware::peek(word), expected;
  do {
    expected = seen;
    T old = from_bits<T>(expected >> 8 * byte);
    Word change = bits_of(old) ^ bits_of(narrow<T>(Op::combine(widen(old), value)));
    seen = hardware::compare_and_swap(word, expected, expected ^ change << 8 * byte);
  } while (seen != expected);
}

template <class Op> constexpr bool is_extremum = is_one_of<Op, Max, Min>;
template <class T> constexpr bool is_word = is_one_of<T, i32, u32, i64, u64>;

// One atomic, on global or shared memory. An extremum may replace a NaN that was there at first.
template <class Op, class T> inline void combine_blindly(T* address, Wide<T> value) {
  constexpr bool IS_MAX = is_same<Op, Max>;
  using Bits = Unsigned<sizeof(T)>;
  if constexpr (is_same<Op, Sum> && is_float<T>) {
    hardware::atomic_add(address, value);
  } else if constexpr (is_same<Op, Sum> && is_word<T>) {
    hardware::atomic_add(reinterpret_cast<Bits*>(address), bits_of(value));
  } else if constexpr (is_extremum<Op> && is_word<T>) {
    IS_MAX ? hardware::atomic_max(address, value) : hardware::atomic_min(address, value);
  } else if constexpr (is_extremum<Op> && is_float<T>) {
    // Floats without a sign bit are ordered as signed integers, and the others as unsigned ones in
    // reverse. A NaN gets the bits that win against all.
    using Integer = Signed<sizeof(T)>;
    const Integer bits = value == value ? bits_of(value) : ~Bits(0) >> IS_MAX;
    if (bits >= 0) combine_blindly<Op>(reinterpret_cast<Integer*>(address), bits);
    else combine_blindly<Choose<IS_MAX, Min, Max>>(reinterpret_cast<Bits*>(address), bits);
  } else if constexpr (is_extremum<Op> && is_same<T, bool>) {
    if (value == IS_MAX) *address = value;  // All threads that write, write the same.
  } else {
    combine_by_swapping<Op>(address, value);
  }
}

// Combine into N neighbours in global memory, which are aligned as a vector of them is.
template <class Op, class T, int N>
inline void atomic_combine(T* address, const Wide<T> (&values)[N]) {
  if constexpr (is_same<Op, Sum> && is_same<T, f32> && N > 1 && __CUDA_ARCH__ >= 900) {
    constexpr int WIDTH = N < 4 ? N : 4;
#pragma unroll
    for (int i = 0; i < N; i += WIDTH) hardware::atomic_add_vector<WIDTH>(address + i, values + i);
  } else if constexpr (is_extremum<Op> && (N > 1 || !is_word<T>)) {
    // An extremum moves only one way, so an update that would not move it now never will.
    // Testing that keeps a NaN, and takes less than N atomics or a swap.
    const auto seen = load<N, true>(address);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const Wide<T> old = seen.get(i);
      if (old == old && bits_of(Op::combine(old, values[i])) != bits_of(old))
        combine_blindly<Op>(address + i, values[i]);
    }
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) combine_blindly<Op>(address + i, values[i]);
  }
}

template <class Op, class T> inline void atomic_combine(T* address, Wide<T> value) {
  const Wide<T> values[] = {value};
  atomic_combine<Op>(address, values);
}
