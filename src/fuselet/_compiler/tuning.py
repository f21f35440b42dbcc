"""The thresholds at which the compiler chooses one way over another for the sake of speed.

None of them changes what a program computes, apart from the order of a sum. A comment names the
benchmark that set a value, on an H100 or H200. All other values are estimates.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Tuning:
    """Records compare by identity, which keeps them cheap in the keys of the kernel caches."""

    # Loops. Hoisting may keep values for all steps: up to the first size in any loop, and up to the
    # second in a loop that stacks as much by itself.
    hoist_min_budget_bytes: int = 128 << 20
    hoist_max_budget_bytes: int = 2 << 30
    hoist_max_step_bytes: int = 8 << 20  # Work on more fills the GPU in a single step.
    unroll_max_launches: int = 1 << 12  # A longer scan becomes a while loop.

    # Materialising. Costs are instructions per element; an H100 runs about 10 per byte it moves.
    recompute_max_cost: int = 40  # For a value with several readers.
    broadcast_max_cost: int = 24  # For a value that each vector of a broadcast computes again.
    lane_broadcast_max_cost: int = 4  # Likewise, if each lane of the vector has another element.
    inline_max_cost: int = 400
    inline_max_pieces: int = 4  # Of a concatenation.
    small_elements: int = 1 << 12  # The bytes of so few elements do not matter.
    negligible_bytes_ratio: int = 1024  # Nor do those of a value so much smaller than the largest.
    large_elements: int = 1 << 18  # Their instructions matter more than a launch.
    sparse_gather_ratio: int = 256  # A gather of fewer than one element in so many is not put off.
    sliced_operand_max_elements: int = 1 << 16  # Each reader of a slice computes only its part.
    unrolled_reduction_max_length: int = 9  # One thread reduces a pooling window of 3 by 3.
    transpose_min_elements: int = 1 << 14  # Fewer are over in the time of a launch, in any order.
    overwrite_min_bytes: int = 1 << 20  # The arena reuses smaller temporaries well enough.

    # Fusion.
    fusion_max_nodes: int = 48
    fusion_max_expressions: int = 1500  # Beyond this, compile time and spills outweigh a launch.
    fusion_max_column_sums: int = 1 << 14  # What the registers of one row's threads can hold.
    fusion_max_columns_with_sums: int = 1 << 13
    launch_bound_elements: int = 1 << 18  # So few take less time than a launch.
    negligible_group_ratio: int = 64  # A group so much smaller than the largest is merged last.
    block_reduce_max_expressions: int = 400  # Each is written out for 64 or more elements.
    block_reduce_max_cost: int = 40  # With random bits, it would outgrow the instruction cache.

    # Generated kernels.
    scalar_pointwise_max_elements: int = 1 << 15  # A thread takes one element, to be done soonest.
    split_row_min_length: int = 1 << 16  # One block takes longer than a second launch does.
    split_row_part: int = 1 << 13
    amax_by_rows_min_elements: int = 1 << 16
    amax_by_rows_min_length: int = 64
    row_held_bytes: int = 64  # What a thread aims to hold of its row.
    row_max_held_bytes: int = 128
    few_rows: int = 16
    many_rows: int = 1 << 17  # Enough to fill the GPU twice with four threads for each.
    column_one_pass_elements: int = 1 << 16  # A block reads these in the time of a second launch.
    column_blocks_per_sm: int = 12
    column_min_rows_per_thread: int = 8  # So that combining the threads costs little beside them.

    # GEMVs, from `benchmarks/tuning/gemv.py`.
    gemv_max_rows: int = 4  # With so few rows or columns, reading the matrix is all that counts.
    gemv_min_k: int = 32
    gemv_max_k: int = 1 << 12  # One block sums so many terms alone, however few blocks there are.
    gemv_wide_n: int = 1 << 11  # So many results give every SM a block.
    gemv_wide_max_k: int = 1 << 14
    gemv_max_n: int = 1 << 14  # If K is contiguous. More take several waves, and are memory-bound.
    gemv_prologue_max_elements: int = 1 << 13
    gemv_max_epilogues: int = 6
    scaled_gemv_max_rows: int = 8  # With more, decoding the weights into memory is faster.

    # GEMMs. Those of the epilogue are from `benchmarks/tuning/gemm_epilogues.py`.
    fused_matmul_max_multiplies: int = 1 << 12  # So few are cheaper to fuse than to launch.
    small_gemm_max_multiplies: int = 1 << 25  # Beyond this, its small tiles read too much from L2.
    small_gemm_max_k: int = 2048
    epilogue_min_elements_per_sm: int = 1 << 16
    epilogue_max_k: int = 4096
    pad_gemm_min_multiplies: int = 1 << 28  # Unaligned kernels then cost more than a copy.
    align_operand_min_elements: int = 1 << 18  # A smaller GEMM is over before a copy would be.
    split_k_min_k: int = 1024
    bf16_filter_gradient_min_taps: int = 5  # With fewer, im2col takes no longer.

    # Other hand-written kernels.
    decode_unsplit_bytes: int = 64 << 10  # One block reads these in the time of a merge.
    scan_unsplit_tiles: int = 8  # A team walks this far in the time of two more launches.
    # Sorting takes 0.15 ns for each row of updates, and an atomic 0.015 ns for each number.
    exact_scatter_max_columns: int = 4
    exact_scatter_min_updates: int = 1 << 12  # Fewer are sorted by one block.
    exact_scatter_min_elements: int = 1 << 10  # With fewer, the atomics wait for each other.
    exact_scatter_free_elements: int = 1 << 17  # Their sums take less time than a sort's launches.
    exact_scatter_max_elements: int = 1 << 19  # Their sums take about 60 MB.

    # Offloading keeps about one transformer layer's tasks in transit, forwards and backwards.
    offload_lag: int = 8
    offload_lead: int = 16

    def gemv_is_one_pass(self, k: int, n: int) -> bool:
        """Whether blocks that each sum whole columns of a [K, N] matrix keep the GPU busy."""
        return k <= (self.gemv_wide_max_k if n >= self.gemv_wide_n else self.gemv_max_k)
