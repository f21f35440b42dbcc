// Combining a value into memory that other threads combine into as well.
#pragma once

#include "prelude/convert.cuh"
#include "prelude/reduce.cuh"

// Swap the aligned word that holds the element, until no other thread has come in between.
template <class Op, class T> inline void combine_by_swapping(T* address, Wide<T> value) {
  using Word = Choose<sizeof(T) == 8, u64, u32>;
  int byte = sizeof(T) < 4 ? reinterpret_cast<u64>(address) % 4 : 0;
  Word* word = reinterpret_cast<Word*>(reinterpret_cast<u8*>(address) - byte);
  Word seen = *word, expected;
  do {
    expected = seen;
    T old = from_bits<T>(expected >> 8 * byte);
    Word change = bits_of(old) ^ bits_of(narrow<T>(Op::combine(widen(old), value)));
    seen = hardware::compare_and_swap(word, expected, expected ^ change << 8 * byte);
  } while (seen != expected);
}

// A value that is added to a 16-bit float may be rounded to that type first.
template <class Op, class T> inline void atomic_combine(T* address, Wide<T> value) {
  constexpr bool WHOLE_INTEGER = is_one_of<T, i32, u32, i64, u64>;
  constexpr bool FLOAT_ADDER =
      is_one_of<T, f16, f32, f64> || (is_same<T, bf16> && __CUDA_ARCH__ >= 900);
  if constexpr (is_same<Op, Sum> && FLOAT_ADDER) {
    hardware::atomic_add(address, narrow<T>(value));
  } else if constexpr (is_same<Op, Sum> && WHOLE_INTEGER) {
    hardware::atomic_add(reinterpret_cast<Unsigned<sizeof(T)>*>(address), bits_of(value));
  } else if constexpr (is_same<Op, Max> && WHOLE_INTEGER) {
    hardware::atomic_max(address, value);
  } else if constexpr (is_same<Op, Min> && WHOLE_INTEGER) {
    hardware::atomic_min(address, value);
  } else {
    combine_by_swapping<Op>(address, value);
  }
}
