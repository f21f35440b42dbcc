// Host twins of Hopper's barriers. A load lands only when the barrier that counts it is polled.
#pragma once

#include "prelude/types.cuh"

inline u32 shared_offset(const void* pointer) { return sim::shared_address(pointer); }

struct Barrier;

namespace sim {

// A list in `__shared__` memory, whose bytes are all ones when a block starts: so it starts empty.
template <class Item, int CAPACITY> struct Queue {
  int last;
  Item items[CAPACITY];

  Item& push() {
    if (last + 1 == CAPACITY) fail("more than %d asynchronous operations are pending", CAPACITY);
    return items[++last];
  }

  // Offer each item in turn, and keep those that are not taken.
  template <class Take> void drain(const Take& take) {
    int kept = 0;
    for (int i = 0; i <= last; ++i)
      if (!take(items[i])) items[kept++] = items[i];
    last = kept - 1;
  }
};

// A box or a run of bytes on its way between global and shared memory.
struct Transfer {
  void (*move)(const Transfer&);
  char* shared;
  const void* global;  // A tensor map, or the start of the run.
  int corner[5], bytes;
  const Barrier* barrier;
  int thread, group;
};

__shared__ Queue<Transfer, 256> loads;

}  // namespace sim

struct alignas(8) Barrier {
  int bytes : 31;
  u32 phase : 1;
  u16 expected, pending;

  void initialize(int arrivals) { *this = {0, 0, u16(arrivals), u16(arrivals)}; }
  void arrive() { arrive_expecting(0); }

  void arrive_expecting(int count) {
    if (expected == 0xffff) sim::fail("a barrier was not initialized");
    land();
    if (!pending) sim::fail("a barrier that waits for bytes got one arrival too many");
    bytes += count, --pending;
    end_phase_if_complete();
  }

  void wait(int parity) {
    sim::wait_until([this, parity] { return phase != parity || (land(), phase != parity); },
                    "a phase of a barrier in shared memory");
  }

  void land() {
    if (pending) return;
    sim::loads.drain([this](const sim::Transfer& load) {
      if (load.barrier == this) load.move(load), bytes -= load.bytes;
      return load.barrier == this;
    });
    if (bytes < 0) sim::fail("%d more bytes landed than were announced", -bytes);
    end_phase_if_complete();
  }

  void end_phase_if_complete() {
    if (!pending && !bytes) phase ^= 1, pending = expected;
  }
};
static_assert(sizeof(Barrier) == 8);

inline void named_barrier_sync(int name, int threads) { sim::named_barrier(name, threads, true); }

inline void named_barrier_arrive(int name, int threads) {
  sim::named_barrier(name, threads, false);
}

inline bool elect_one() {
  sim::sync_warp();
  return threadIdx.x % 32 == 0;
}

inline void fence_async_shared() {}
inline void fence_async_global() {}

inline void set_flag(int* flag, int value) { *flag = value; }

inline void wait_for_flag(const int* flag, int value) {
  sim::wait_until([=] { return *flag == value; }, "a flag in global memory");
}

// Other static variables count as shared memory.
inline thread_local u32 drawn_tickets;
inline u32 draw_ticket(u32 count) { return atomicInc(&drawn_tickets, count - 1); }

template <int Count> inline void grow_registers() {
  static_assert(Count % 8 == 0 && Count >= 24 && Count <= 256);
  sim::sync_warpgroup();
}

template <int Count> inline void shrink_registers() { grow_registers<Count>(); }
