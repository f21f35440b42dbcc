// Tell a conditional graph node what to do next: whether to go on, or which branch to take.
extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);

extern "C" __global__ void KERNEL(u64 handle, const Value* value) {
  cudaGraphSetConditional(handle, *value);
}
