// The passes around the main kernels. They only stream memory.
//
// A block takes 64 rows of one head, eight lanes to a row and eight channels to a lane.
// Neighbouring blocks take neighbouring heads, which lie side by side in the usual layout. The last
// rows go first, since the cache still holds those of the kernel before.
#pragma once

#include "attention/repair.cuh"

namespace attention {

struct PassBlock {
  static constexpr int rows = 64, threads = 256, lanes = 8, rounds = rows * lanes / threads;
  int batch, head, first_row;

  PassBlock(int heads, int row_count) {
    u32 tiles = (row_count + rows - 1) / rows, tile = (gridDim.x - 1 - blockIdx.x) / heads;
    head = blockIdx.x % heads, first_row = tile % tiles * rows, batch = tile / tiles;
  }
  int row(int round) const {
    return first_row + round * (threads / lanes) + threadIdx.x / lanes;
  }
  int channel(int step) const { return (step * lanes + threadIdx.x % lanes) * 8; }
};

template <class Element, int Channels, int Cleared>
void prepare(Tensor<const Element> out, Tensor<const Element> dout, const float* lse,
             const float* dlse, float* lse2, float* delta, float* dq_sum, int heads,
             int queries, int padded_queries, int* flags, int flag_count) {
  const PassBlock block(heads, padded_queries);
  const i64 slot = (i64)block.batch * heads + block.head;
  wait_for_predecessor();

  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < flag_count; i += gridDim.x * blockDim.x)
    flags[i] = 0;

  // Rows beyond the end read the last one, so that no branch comes between the loads.
  float sums[PassBlock::rounds] = {}, logs[PassBlock::rounds];
#pragma unroll
  for (int round = 0; round < PassBlock::rounds; ++round) {
    int row = min(block.row(round), queries - 1);
    logs[round] = lse[slot * queries + row];
#pragma unroll
    for (int step = 0; step < (Channels + 63) / 64; ++step) {
      int channel = block.channel(step);
      if (Channels % 64 && channel >= Channels) continue;
      auto a = load<8>(out.at(block.batch, row, block.head) + channel);
      auto b = load<8>(dout.at(block.batch, row, block.head) + channel);
#pragma unroll
      for (int i = 0; i < 8; ++i) sums[round] = fmaf(a.get(i), b.get(i), sums[round]);
    }
  }

#pragma unroll
  for (int round = 0; round < PassBlock::rounds; ++round) {
    float sum = reduce_lanes<Sum, PassBlock::lanes>(sums[round]);
    if (threadIdx.x % PassBlock::lanes) continue;
    int row = block.row(round);
    bool live = row < queries && logs[round] != -infinity();
    if (live && dlse) sum -= dlse[slot * queries + row];
    lse2[slot * padded_queries + row] = live ? logs[round] * LOG2_E : infinity();
    delta[slot * padded_queries + row] = live ? sum : 0.0f;
  }

  if constexpr (Cleared > 0) {
    float* tile = dq_sum + (slot * padded_queries + block.first_row) * Cleared;
    for (int i = threadIdx.x; i < PassBlock::rows * Cleared / 4; i += PassBlock::threads)
      store(tile + 4 * i, Vector<float, 4>{});
  }
}

// Repairs the rows of an output if any of some flags is set. As a kernel of its own, it compiles
// beside the forward kernel, to whose time it would add a quarter.
template <class Options, class T>
void repair_outputs(const Parameters& call, const ForwardTensors<T>& tensors, const u32* flags,
                    int count) {
  wait_for_predecessor();
  u32 found = 0;
#pragma unroll 1
  for (int first = 0; first < count; first += 320) {
#pragma unroll
    for (int i = 0; i < 320; i += 32)
      found |= flags[min(first + i + int(threadIdx.x % 32), count - 1)];
  }
  if (!ballot(found)) return;
  const i64 rows = i64(call.batches) * call.heads * call.queries, warps = blockDim.x / 32;
#pragma unroll 1
  for (i64 row = blockIdx.x * warps + threadIdx.x / 32; row < rows; row += gridDim.x * warps) {
    const int slot = row / call.queries;
    const Policy<Options> policy(call, slot / call.heads, slot % call.heads);
    repair_output(policy, tensors, row % call.queries);
  }
}

// Stores dq from its float32 sum, [batch, head, padded query, channel], and repairs all gradients.
template <class Options, class T>
void finish(const Parameters& call, const BackwardTensors<T>& tensors, const float* dq_sum,
            const int* suspects_keys) {
  constexpr int CHANNELS = Options::head_size, STEPS = (CHANNELS + 63) / 64;
  const PassBlock block(call.heads, call.queries);
  dq_sum += i64(block.batch * call.heads + block.head) * tensors.padded_queries * CHANNELS;
  wait_for_predecessor();

  const bool repairs_keys = Options::isolates && *suspects_keys;
  float sums[PassBlock::rounds][STEPS][8];
#pragma unroll
  for (int round = 0; round < PassBlock::rounds; ++round) {
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
      const int channel = min(block.channel(step), CHANNELS - 8);
      const auto part = load<8>(dq_sum + i64(block.row(round)) * CHANNELS + channel);
#pragma unroll
      for (int i = 0; i < 8; ++i) sums[round][step][i] = part.get(i) * call.scale;
    }
  }

  bool suspect = false;
#pragma unroll
  for (int round = 0; round < PassBlock::rounds; ++round) {
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
      const int row = block.row(round), channel = block.channel(step);
      const auto packed = Vector<T, 8>::of(sums[round][step]);
      if (row < call.queries && channel < CHANNELS)
        store(tensors.dq.at(block.batch, row, block.head) + channel, packed);
      suspect |= may_be_spoiled<Options>(sums[round][step]);
    }
  }
#pragma unroll 1
  for (int round = 0; suspect && round < PassBlock::rounds; ++round) {
    const int first = block.row(round) / 4 * 4;  // A warp has four rows in each round.
    repair_dq(Policy<Options>(call, block.batch, block.head), tensors, {first, first + 4});
  }
  if (!repairs_keys) return;
  const int key_heads = call.heads / call.group, warps = PassBlock::threads / 32;
  const i64 rows = i64(call.batches) * key_heads * call.keys;
  for (i64 row = i64(blockIdx.x) * warps + threadIdx.x / 32; row < rows; row += gridDim.x * warps) {
    const int key = row % call.keys, slot = row / call.keys;
    const int batch = slot / key_heads, key_head = slot % key_heads;
    repair_key_gradient<Options, false>(call, tensors, batch, key_head, {key, key + 1});
    repair_key_gradient<Options, true>(call, tensors, batch, key_head, {key, key + 1});
  }
}

}  // namespace attention
