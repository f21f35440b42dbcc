// What NVRTC knows without being told, for g++. No standard header is included: they are slow to
// parse, and a kernel that leant on one would not compile for the GPU.
#pragma once

#include "simulator.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __maxnreg__(count)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static
#define __builtin_assume(condition) ((condition) ? void() : sim::fail("assumed " #condition))

using size_t = decltype(sizeof 0);

#define UNARY(name) float name##f(float); double name(double);
#define BINARY(name) float name##f(float, float); double name(double, double);
extern "C" {
UNARY(fabs) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
UNARY(erf) UNARY(erfc) UNARY(erfinv) UNARY(lgamma) UNARY(sqrt) UNARY(rsqrt) UNARY(cbrt)
UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(round)
BINARY(fmod) BINARY(pow) BINARY(atan2) BINARY(nextafter) BINARY(copysign) BINARY(fmax) BINARY(fmin)
BINARY(hypot)
void sincosf(float, float*, float*);
void sincos(double, double*, double*);
float fmaf(float, float, float);
double fma(double, double, double);
void* memcpy(void*, const void*, size_t);
void* memset(void*, int, size_t);
int printf(const char*, ...);
void cudaGraphSetConditional(unsigned long long handle, unsigned value);
}
#undef UNARY
#undef BINARY

template <class A, class B> inline auto min(A a, B b) { return b < a || a != a ? +b : +a; }
template <class A, class B> inline auto max(A a, B b) { return b > a || a != a ? +b : +a; }

#define VECTORS(name, T)                              \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };  \
  struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };
VECTORS(float, float) VECTORS(int, int) VECTORS(uint, unsigned)
#undef VECTORS

inline void __syncthreads() { sim::sync_block(); }
inline void __syncwarp() { sim::sync_warp(); }
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __trap() { sim::fail("the kernel trapped"); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }
template <class T> inline T __ldg(const T* address) { return *address; }
template <class T> inline T __ldcg(const T* address) { return *address; }

// Threads take turns, so every update is atomic.
template <class T, class U> inline T atomicExch(T* address, U x) {
  sim::check_aligned(address, sizeof(T));
  T old = *address;
  *address = x;
  return old;
}

template <class T, class U> inline T atomicAdd(T* address, U x) {
  return atomicExch(address, *address + T(x));
}

inline unsigned atomicInc(unsigned* address, unsigned last) {
  return atomicExch(address, *address >= last ? 0 : *address + 1);
}

// A kernel's library has no zero-initialised data but its `__shared__` variables.
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

namespace sim {

template <auto KERNEL> struct Caller;
template <class... Parameters, void (*KERNEL)(Parameters...)> struct Caller<KERNEL> {
  static constexpr int sizes[] = {sizeof(Parameters)..., 0};

  template <int... I> struct At {
    static void call(void** arguments) { KERNEL(*static_cast<Parameters*>(arguments[I])...); }
  };
  using Unpacker = At<__integer_pack(int(sizeof...(Parameters)))...>;
};

}  // namespace sim

#define SIMULATOR_ENTRY(kernel)                                                        \
  extern "C" __attribute__((visibility("default"))) const sim::Entry kernel##_entry = { \
      sim::Caller<kernel>::Unpacker::call, sim::Caller<kernel>::sizes, __bss_start, _end};
