// How the warps of a Hopper block wait for each other and for TMA.
#pragma once

#include "prelude/types.cuh"

inline u32 shared_offset(const void* pointer) {
  return (u32)__cvta_generic_to_shared(pointer);
}

// A barrier in shared memory that is used over and over. A phase ends once all its arrivals are in
// and all the bytes that they announced have landed. Phases are told apart by parity, from 0.
struct Barrier {
  u64 state;

  // One thread calls this; `fence_async_shared()` and `__syncthreads()` follow.
  void initialize(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_offset(this)), "r"(arrivals)
                 : "memory");
  }

  void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_offset(this)) : "memory");
  }

  void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :: "r"(shared_offset(this)), "r"(bytes) : "memory");
  }

  // Returns once the current phase has the other parity: at once for parity 1 on a new barrier.
  void wait(int parity) {
    asm volatile(
        "{ .reg .pred ended;\n"
        "AGAIN: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
        "@!ended bra AGAIN; }" ::"r"(shared_offset(this)), "r"(parity) : "memory");
  }
};

// Named barriers 1 to 15 join `threads` threads, in whole warps. Only those that sync wait.
inline void named_barrier_sync(int name, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

inline void named_barrier_arrive(int name, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

// True in one lane of a whole warp, always the same one.
inline bool elect_one() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
}

// Each thread that stored to shared memory calls this before the barrier after which TMA or the
// tensor cores read what it stored.
inline void fence_async_shared() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Orders this thread's bulk copies to global memory with its ordinary accesses.
inline void fence_async_global() {
  asm volatile("fence.proxy.async.global;" ::: "memory");
}

// A flag in global memory by which blocks take turns: what the setter did before, a waiter sees.
inline void set_flag(int* flag, int value) {
  asm volatile("st.release.gpu.global.b32 [%0], %1;" ::"l"(flag), "r"(value) : "memory");
}

inline void wait_for_flag(const int* flag, int value) {
  int seen;
  do asm volatile("ld.acquire.gpu.global.b32 %0, [%1];" : "=r"(seen) : "l"(flag) : "memory");
  while (seen != value);
}

// The next of `count` numbers, all of which a launch must draw after `wait_for_predecessor`. The
// last sets the counter back to zero, so no kernel has to clear it. Like the arena, it relies on
// a GPU's kernels running one after another.
static __device__ u32 drawn_tickets;
inline u32 draw_ticket(u32 count) { return atomicInc(&drawn_tickets, count - 1); }

// A whole warpgroup sets its registers per thread, a multiple of 8, so that those that only copy
// can hand theirs to those that multiply. The kernel needs `__launch_bounds__(threads, 1)`.
template <int Count>
inline void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
inline void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}
