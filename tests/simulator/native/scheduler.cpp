// Runs a grid on one host thread, and turns its faults and deadlocks into messages.
//
// A fibre runs one CUDA thread after another, and a further fibre starts only when a thread has to
// wait. So a kernel without barriers is a plain loop.
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <vector>

#include "fibre.h"
#include "simulator.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

using sim::fail;
using sim::WARP;
using sim::WARPGROUP;

constexpr int MAX_THREADS = 1024;
// The blocks of a cluster, or all those of a cooperative launch, run together.
constexpr int MAX_TOGETHER = 144, MAX_THREADS_TOGETHER = 16 << 10;
constexpr int NAN_BYTE = 0xff, GUARD_BYTE = 0xfd;
constexpr size_t STACK_BYTES = 256 << 10, SHARED_BYTES = 256 << 10, FENCE_BYTES = 64 << 10;
constexpr unsigned DYNAMIC_BASE = 1024, STATIC_BASE = 1 << 20;

// Threads that wait for one another. Those that have returned are not waited for.
struct Meeting {
  int expected, arrived;
  unsigned round;

  void settle() {
    if (arrived >= expected) arrived = 0, ++round;
  }
};

// Values alternate between two tables, since a quick lane may be one meeting ahead of a slow one.
template <int LANES> struct Group : Meeting {
  int bytes;
  alignas(64) char tables[2][LANES * sim::GATHER_BYTES];
};

struct Block {
  Meeting everyone, named[16];
  Group<WARP> warps[MAX_THREADS / WARP];
  Group<WARPGROUP> warpgroups[MAX_THREADS / WARPGROUP];
  char *fence, *shared;  // Dynamic shared memory ends just before pages that fault.
};

struct Copy {
  void* shared;
  const void* global;
  int bytes, valid, group;
};

struct Thread {
  int index, rank;
  enum { FRESH, STARTED, RETURNED } state;
  bool (*ready)(const void*);
  const void* awaited;
  const char* what;
  int groups;
  std::vector<Copy> copies;
  char* stack;
  Fibre fibre;
};

const sim::Entry* entry;
void** arguments;
int shared_bytes, cluster_size;
bool threads_reversed, blocks_reversed;
unsigned first_block;
Block blocks[MAX_TOGETHER];
Meeting cluster;
Thread threads[MAX_THREADS_TOGETHER], *current;
int thread_count, unfinished;
Fibre scheduler;
sigjmp_buf escape;
char message[1024];

Block& block() { return blocks[current->rank]; }

// Memory between two stretches that fault.
char* fenced(size_t bytes) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  char* start = (char*)mmap(nullptr, bytes + 2 * FENCE_BYTES, PROT_NONE, flags, -1, 0);
  if (mprotect(start + FENCE_BYTES, bytes, PROT_READ | PROT_WRITE)) fail("out of host memory");
  return start + FENCE_BYTES;
}

void become(Thread* thread) {
  current = thread;
  threadIdx.x = thread->index;
  blockIdx.x = first_block + thread->rank;
}

void leave(Meeting& meeting) {
  --meeting.expected;
  meeting.settle();
}

void run_threads() {
  for (;;) {
    current->state = Thread::STARTED;
    entry->call(arguments);
    current->state = Thread::RETURNED;
    --unfinished;
    leave(block().warps[current->index / WARP]);
    leave(block().warpgroups[current->index / WARPGROUP]);
    leave(block().everyone);
    leave(cluster);
    int next = current - threads + (threads_reversed ? -1 : 1);
    if (next < 0 || next >= thread_count || threads[next].state != Thread::FRESH) break;
    become(&threads[next]);
  }
  current->fibre.switch_to(scheduler);
}

// Run a thread as far as it can go, and say whether it moved.
bool advance(Thread& thread) {
  if (thread.state == Thread::RETURNED) return false;
  become(&thread);
  if (thread.state == Thread::FRESH) {
    if (!thread.stack) thread.stack = fenced(STACK_BYTES);
    // Staggered tops keep the stacks from competing for the same cache sets.
    thread.fibre.prepare(thread.stack, STACK_BYTES - thread.index % 32 * 128, run_threads);
  } else if (!thread.ready(thread.awaited)) {
    return false;
  }
  scheduler.switch_to(thread.fibre);
  return true;
}

int nth_thread(int i, int count) { return threads_reversed ? count - 1 - i : i; }
unsigned nth_block(unsigned i, unsigned count) { return blocks_reversed ? count - 1 - i : i; }

bool advance_warp(Thread* lanes, int count) {
  bool moved = false;
  for (int lane = 0; lane < count; ++lane) moved |= advance(lanes[nth_thread(lane, count)]);
  return moved;
}

void reset_block(int rank) {
  Block& block = blocks[rank];
  int count = blockDim.x;
  auto expect = [](Meeting& meeting, int members) { meeting = {members, 0, 0}; };
  expect(block.everyone, count);
  for (Meeting& barrier : block.named) expect(barrier, 0);
  for (int i = 0; i < count; i += WARP) expect(block.warps[i / WARP], std::min(WARP, count - i));
  for (int i = 0; i < count; i += WARPGROUP)
    expect(block.warpgroups[i / WARPGROUP], std::min(WARPGROUP, count - i));
  for (int i = 0; i < count; ++i) {
    Thread& thread = threads[rank * count + i];
    thread.index = i, thread.rank = rank, thread.state = Thread::FRESH, thread.groups = 0;
    thread.copies.clear();
  }
  if (!block.fence) block.fence = fenced(SHARED_BYTES) + SHARED_BYTES;
  block.shared = block.fence - (shared_bytes + 1023) / 1024 * 1024;
  memset(block.shared, GUARD_BYTE, block.fence - block.shared);
  memset(block.shared, NAN_BYTE, shared_bytes);
}

void run_cluster() {
  for (int rank = 0; rank < cluster_size; ++rank) reset_block(rank);
  memset(entry->static_shared, NAN_BYTE, entry->static_shared_end - entry->static_shared);
  cluster = {thread_count, 0, 0};
  int warps = (thread_count + WARP - 1) / WARP;
  for (unfinished = thread_count; unfinished;) {
    bool moved = false;
    for (int i = 0; i < warps; ++i) {
      int first = nth_thread(i, warps) * WARP;
      while (advance_warp(threads + first, std::min(WARP, thread_count - first))) moved = true;
    }
    if (!moved) fail("deadlock while waiting for %s", current->what);
  }
  for (Block* block = blocks; block < blocks + cluster_size; ++block)
    for (char* byte = block->shared + shared_bytes; byte < block->fence; ++byte)
      if (*byte != char(GUARD_BYTE)) fail("the block wrote out of bounds in shared memory");
}

void run_grid() {
  if (cluster_size > MAX_TOGETHER || thread_count > MAX_THREADS_TOGETHER)
    fail("the simulator cannot run %d threads together", thread_count);
  unsigned clusters = gridDim.x / cluster_size;
  for (unsigned z = 0; z < gridDim.z; ++z)
    for (unsigned y = 0; y < gridDim.y; ++y)
      for (unsigned x = 0; x < clusters; ++x) {
        first_block = nth_block(x, clusters) * cluster_size;
        blockIdx = {first_block, nth_block(y, gridDim.y), nth_block(z, gridDim.z)};
        run_cluster();
      }
}

void meet(Meeting& meeting, const char* what) {
  unsigned round = meeting.round;
  ++meeting.arrived;
  meeting.settle();
  sim::wait_until([&meeting, round] { return meeting.round != round; }, what);
}

template <int LANES> const void* gather_in(Group<LANES>* groups, const void* mine, int bytes) {
  Group<LANES>& group = groups[current->index / LANES];
  char* table = group.tables[group.round % 2];
  if (group.arrived == 0) memset(table, NAN_BYTE, LANES * (group.bytes = bytes));
  if (group.bytes != bytes) fail("lanes met at different instructions");
  memcpy(table + current->index % LANES * bytes, mine, bytes);
  meet(group, LANES == WARP ? "the rest of the warp" : "the rest of the warpgroup");
  return table;
}

char* static_origin() { return entry->static_shared - uintptr_t(entry->static_shared) % 1024; }

void on_fault(int signal, siginfo_t* info, void*) {
  if (signal == SIGFPE) fail("integer division by zero or overflow");
  fail("access out of bounds, at %p", info->si_addr);
}

}  // namespace

void sim::fail(const char* format, ...) {
  va_list values;
  va_start(values, format);
  int used = snprintf(message, sizeof message, "block (%u, %u, %u), thread %u: ", blockIdx.x,
                      blockIdx.y, blockIdx.z, threadIdx.x);
  vsnprintf(message + used, sizeof message - used, format, values);
  va_end(values);
  siglongjmp(escape, 1);
}

void sim::check_aligned(const void* address, int alignment) {
  if (uintptr_t(address) & (alignment - 1))
    fail("misaligned access: %p is not a multiple of %d", address, alignment);
}

// Even a thread that need not wait gives way, so that the last to arrive does not overtake.
void sim::wait_until(bool (*ready)(const void*), const void* state, const char* what) {
  current->ready = ready, current->awaited = state, current->what = what;
  current->fibre.switch_to(scheduler);
}

const void* sim::gather(int group, const void* mine, int bytes) {
  return group == WARP ? gather_in(block().warps, mine, bytes)
                       : gather_in(block().warpgroups, mine, bytes);
}

void sim::sync_warp() { gather(WARP, "", 0); }
void sim::sync_warpgroup() { gather(WARPGROUP, "", 0); }
void sim::sync_block() { meet(block().everyone, "__syncthreads"); }
void sim::sync_cluster() { meet(cluster, "the rest of the cluster"); }

void sim::named_barrier(int id, int threads, bool wait) {
  if (id < 0 || id > 15 || threads % WARP) fail("no barrier %d for %d threads", id, threads);
  Meeting& barrier = block().named[id];
  if (barrier.arrived && barrier.expected != threads) fail("barrier %d has two counts", id);
  barrier.expected = threads;
  if (wait) return meet(barrier, "a named barrier");
  ++barrier.arrived;
  barrier.settle();
  sync_warp();  // The hardware counts whole warps, so one lane cannot arrive twice in a round.
}

int sim::cluster_rank() { return current->rank; }
void* sim::dynamic_shared() { return block().shared; }

void* sim::in_block(const void* shared, int rank) {
  if (rank < 0 || rank >= cluster_size) fail("the cluster has no block %d", rank);
  return blocks[rank].shared + (shared_address(shared) - DYNAMIC_BASE);
}

unsigned sim::shared_address(const void* pointer) {
  const char* byte = static_cast<const char*>(pointer);
  if (byte >= block().shared && byte <= block().shared + shared_bytes)
    return DYNAMIC_BASE + (byte - block().shared);
  if (byte >= entry->static_shared && byte < entry->static_shared_end)
    return STATIC_BASE + (byte - static_origin());
  fail("%p is out of bounds for shared memory", pointer);
}

void* sim::shared_pointer(unsigned address) {
  char* byte = address >= STATIC_BASE ? static_origin() + (address - STATIC_BASE)
                                      : block().shared + (address - DYNAMIC_BASE);
  shared_address(byte);
  return byte;
}

void sim::start_copy(void* shared, const void* global, int bytes, int valid) {
  shared_address(shared);
  check_aligned(shared, bytes);
  if (valid) check_aligned(global, bytes);
  memset(shared, NAN_BYTE, bytes);
  current->copies.push_back({shared, global, bytes, valid, current->groups});
}

void sim::commit_copies() { ++current->groups; }

void sim::wait_copies(int pending) {
  auto& copies = current->copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->group < current->groups - pending; ++copy) {
    memset(copy->shared, 0, copy->bytes);
    if (copy->valid) memcpy(copy->shared, copy->global, copy->valid);
  }
  copies.erase(copies.begin(), copy);
}

// Returns null, or what went wrong.
extern "C" const char* simulator_launch(const sim::Entry* kernel, void** values, unsigned x,
                                        unsigned y, unsigned z, int block_threads, int shared,
                                        int cluster_blocks, bool reverse_threads,
                                        bool reverse_blocks) {
  entry = kernel, arguments = values, shared_bytes = shared, cluster_size = cluster_blocks;
  gridDim = {x, y, z}, blockDim = {unsigned(block_threads), 1, 1};
  thread_count = block_threads * cluster_blocks;
  threads_reversed = reverse_threads, blocks_reversed = reverse_blocks;

  const int faults[] = {SIGSEGV, SIGBUS, SIGFPE};
  struct sigaction ours = {}, theirs[3];
  ours.sa_sigaction = on_fault;
  ours.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
  for (int i = 0; i < 3; ++i) sigaction(faults[i], &ours, &theirs[i]);
  message[0] = 0;
  if (!sigsetjmp(escape, 0)) run_grid();
  for (int i = 0; i < 3; ++i) sigaction(faults[i], &theirs[i], nullptr);
  return message[0] ? message : nullptr;
}
