// What the sorting kernels share. They move the bits of keys unchanged, and so keep those of -0.0
// and of NaNs, and derive from them the number that decides the order.
//
// A `Job` has the types `Key` and `Payload`, and says whether the sort is `DESCENDING` and whether
// it `CARRIES` a payload.
#pragma once

namespace sorting {

template <class Job> using Bits = Unsigned<sizeof(typename Job::Key)>;
template <class Job> using Order = Choose<sizeof(typename Job::Key) == 8, u64, u32>;

// Dense rows. Without `payloads`, each key carries its position. A null output is not wanted.
template <class Job> struct Arrays {
  const Bits<Job>* keys;
  const typename Job::Payload* payloads;
  Bits<Job>* keys_out;
  typename Job::Payload* payloads_out;

  Arrays row(u64 start) const {
    auto at = [=](auto* array) { return array ? array + start : nullptr; };
    return {keys + start, at(payloads), at(keys_out), at(payloads_out)};
  }

  typename Job::Payload payload(u32 position) const {
    return payloads ? payloads[position] : position;
  }
};

// For a float with a sign, the bits of the greatest magnitude that is not NaN.
template <class T> constexpr u64 last_number = 0;
template <> constexpr u64 last_number<f64> = 0x7ffull << 52;
template <> constexpr u64 last_number<f32> = 0x7f800000;
template <> constexpr u64 last_number<bf16> = 0x7f80;
template <> constexpr u64 last_number<f16> = 0x7c00;
template <> constexpr u64 last_number<f8_e5m2> = 0x7c;
template <> constexpr u64 last_number<f8_e4m3fn> = 0x7e;
template <> constexpr u64 last_number<f8_e4m3fnuz> = 0x7f;
template <> constexpr u64 last_number<f8_e5m2fnuz> = 0x7f;
template <> constexpr u64 last_number<f4_e2m1fn> = 7;

// An unsigned number no wider than the key. The two zeros share one, and all NaNs the greatest.
template <class Job> inline Order<Job> order_of(Bits<Job> bits) {
  using Key = typename Job::Key;
  using Word = Order<Job>;
  constexpr Word SIGN = is_same<Key, f4_e2m1fn> ? 8 : Word(1) << (8 * sizeof(Key) - 1);
  constexpr Word ALL = 2 * SIGN - 1;
  Word order = is_signed<Key> ? bits ^ SIGN : bits;
  if constexpr (is_same<Key, f32>) {  // The general way takes a long sort 5% longer.
    order = bits_of(hardware::canonical(from_bits<f32>(bits)));
    order ^= i32(order) >> 31 | SIGN;
  } else if constexpr (last_number<Key> != 0) {
    const Word magnitude = bits & (SIGN - 1);
    order = bits & SIGN ? SIGN - magnitude : SIGN + magnitude;
    if (magnitude > Word(last_number<Key>)) order = ALL;
    // The numbers move down by one, which leaves the greatest order to the NaN.
    if constexpr (has_one_zero<Key>) order = bits == SIGN ? ALL : order - 1;
  }
  return Job::DESCENDING ? order ^ ALL : order;
}

}  // namespace sorting
