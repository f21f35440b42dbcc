// What the twins of hardware functions are built from.
//
// Blocks run one after another, or cluster by cluster. A thread runs until it has to wait, and a
// warp until none of its threads can go on, so a missing barrier shows as a wrong value. Static
// `__shared__` variables exist once, so kernels that run in clusters use dynamic shared memory.
#pragma once

struct dim3 { unsigned x, y, z; };
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace sim {

constexpr int WARP = 32, WARPGROUP = 128;

// End the launch. Python raises SimulationError with this message, the kernel and the thread.
[[noreturn]] void fail(const char* format, ...) __attribute__((format(printf, 1, 2)));
void check_aligned(const void* address, int alignment);

// Let other threads run until `ready(state)`. If none can, the deadlock is reported with `what`.
void wait_until(bool (*ready)(const void*), const void* state, const char* what);

template <class Ready> void wait_until(const Ready& ready, const char* what) {
  wait_until([](const void* state) -> bool { return (*(const Ready*)state)(); }, &ready, what);
}

// Meet the rest of this thread's WARP or WARPGROUP, and get what each brought, by lane. Threads
// that have returned bring NaN bytes. The result lasts until this thread's next such meeting.
constexpr int GATHER_BYTES = 1024;
const void* gather(int group, const void* mine, int bytes);

template <int GROUP, class T> const T* gather(const T& mine) {
  static_assert(sizeof(T) <= GATHER_BYTES, "bring a pointer instead");
  return static_cast<const T*>(gather(GROUP, &mine, sizeof(T)));
}

void sync_warp();
void sync_warpgroup();
void sync_block();
void sync_cluster();

// `bar.sync id, threads`, or `bar.arrive` if not `wait`.
void named_barrier(int id, int threads, bool wait);

int cluster_rank();
// The same place in the dynamic shared memory of another block of the cluster.
void* in_block(const void* shared, int rank);

void* dynamic_shared();
// Between pointers and 32-bit addresses in shared memory. Both keep alignment up to 1024 bytes.
// Only dynamic shared memory lies within the 256 KiB that a wgmma descriptor can reach.
unsigned shared_address(const void* pointer);
void* shared_pointer(unsigned address);

// Asynchronous copies land as late as they may, and leave NaN bytes at the destination until then.
// The first `valid` of the bytes come from `global`, and the others are zeros.
void start_copy(void* shared, const void* global, int bytes, int valid);
void commit_copies();
void wait_copies(int pending);

// Between floats and the codes of a format with a sign, rounding to nearest even. Magnitudes
// stop at the code `limit`.
unsigned encode(float x, int exponent_bits, int mantissa_bits, unsigned limit);
float decode_f16(unsigned bits);

// What a TensorMap argument holds in place of the driver's opaque bytes. Innermost axis first.
struct alignas(64) TensorMap {
  char* base;
  unsigned long long sizes[5];
  unsigned long long strides[5];  // In bytes. The first is the size of an element.
  unsigned box[5];
  unsigned rank;
  unsigned swizzle;  // 0, 32, 64 or 128 bytes.
  unsigned tf32;
};
static_assert(sizeof(TensorMap) == 128);

// How the scheduler finds its way into a compiled kernel.
struct Entry {
  void (*call)(void** arguments);
  const int* sizes;  // Of each parameter, then 0.
  char *static_shared, *static_shared_end;
};

}  // namespace sim
