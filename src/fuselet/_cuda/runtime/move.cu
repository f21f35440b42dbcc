// Copy several aligned buffers at once. Each row of blocks takes one.
struct Move { u8* destination; const u8* origin; i64 nbytes; };
struct Moves { Move each[COUNT]; };

extern "C" __global__ void KERNEL(const __grid_constant__ Moves moves) {
  Move move = moves.each[blockIdx.y];
  i64 first = i64(blockIdx.x) * blockDim.x + threadIdx.x, step = i64(gridDim.x) * blockDim.x;
  i64 chunks = move.nbytes / 16;
  for (i64 at = first; at < chunks; at += step)
    hardware::write<16>(move.destination + 16 * at, hardware::read<16>(move.origin + 16 * at));
  for (i64 at = 16 * chunks + first; at < move.nbytes; at += step)
    move.destination[at] = move.origin[at];
}
