"""The thresholds at which the compiler chooses one way over another for the sake of speed.

None of them changes what a program computes, apart from the order of a sum. A comment names the
benchmark that set a value, on an H100 or H200. All other values are estimates.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple


class Rates(NamedTuple):
    """The cost model's microseconds per unit. `benchmarks/tuning/cost_model.py` fits them."""

    launch: float = 1.35
    memory_share: float = 0.959  # Of the time that the bytes alone take, which has no unit.
    page: float = 4.57e-6
    l2_byte: float = 5.34e-8
    partial_write: float = 1.17e-5
    atomic: float = 5.48e-6
    block: float = 0.000224  # To start one.
    warp: float = 5.27e-5
    sm_byte: float = 2.4e-6  # Between one SM and L2.
    l1_access: float = 2.66e-5
    l1_line: float = 0.000456
    instruction: float = 0.000131  # Issued for a warp by one SM.
    logic: float = 0.000141
    special: float = 0.000362
    spill: float = 0.00162  # For each register that a warp lacks.
    load_latency: float = 0.454
    repeat: float = 0.2
    shuffles: float = 0.0236  # Those of one reduction within a warp.
    barrier: float = 0.244
    cluster_barrier: float = 1.02
    serial_byte: float = 1.14e-6
    instruction_latency: float = 0.00105
    overlap: float = 2.18  # The exponent of the soft maximum, which has no unit.


@dataclass(frozen=True, eq=False)
class Tuning:
    """Records compare by identity, which keeps them cheap in the keys of the kernel caches."""

    rates: Rates = Rates()  # noqa: RUF009

    # From so many layers on, the inner ones are fused once. That plans about six layers and
    # copies the rest, which would save nothing with fewer. It must be at least 7.
    repeat_min_layers: int = 10

    # Loops. Any scan may spend the first budget on new stacks. One whose xs and ys are larger may
    # spend as much as they take, up to the second.
    hoist_min_budget_bytes: int = 128 << 20
    hoist_max_budget_bytes: int = 2 << 30
    hoist_max_step_bytes: int = 8 << 20  # A larger value fills the GPU in one step, so it stays.
    unroll_max_launches: int = 1 << 12  # A scan with more launches becomes a while loop.
    # A loop becomes one kernel if that is estimated to take less than this share of the time.
    loop_max_time_ratio: float = 0.9
    loop_max_instructions: int = 16_000  # Once unrolled. NVRTC takes about a second for 8,000.
    loop_min_team: int = (
        1  # With more threads than 1, every such kernel gives a block its examples.
    )

    # Materialising. A cost counts instructions per element. An H100 runs about 10 in the time that
    # it moves a byte, so a value is materialised if recomputing it would cost more than these.
    recompute_max_cost: int = 40  # This applies if the value has several readers.
    broadcast_max_cost: int = 24  # This applies if each vector of a broadcast would recompute it.
    per_lane_max_cost: int = 4  # This applies if each lane of those vectors would recompute it.
    inline_max_cost: int = 400  # This applies to every value.
    transpose_max_repeats: int = 16  # A transpose that is broadcast this often is materialised.
    # A value of more bytes, and this many times larger than any that must be stored, is recomputed.
    huge_bytes: int = 1 << 29
    huge_ratio: int = 64
    # The cost model revises those choices for a kernel beyond this multiple of its floor. It plans
    # again only to gain these microseconds, and this share of the time of all generated kernels.
    revision_near_floor: float = 1.7
    revision_min_gain: float = 8.0
    revision_min_share: float = 0.03
    revision_max_bytes: int = 2 << 30  # It spends no more memory than this on one value.
    inline_max_pieces: int = 4  # A concatenation of more pieces is materialised.
    # Pieces with shorter runs are stored by one kernel, unless the rows that they make are longer
    # than the second limit. Otherwise each would write parts of the same sectors.
    piece_min_run_bytes: int = 64
    interleaved_max_row_bytes: int = 1 << 10
    # The extra loads of recomputing do not count for a value that is this small, or that is this
    # many times smaller than the program's largest.
    small_elements: int = 1 << 12
    negligible_bytes_ratio: int = 1024
    large_elements: int = 1 << 18  # From this size, instructions matter more than a launch does.
    sparse_gather_ratio: int = 256  # A gather of a smaller share of a large array is materialised.
    sliced_operand_max_elements: int = 1 << 16  # Up to here, only the slice that is read is stored.
    unrolled_reduction_max_length: int = 9  # This lets one thread reduce a 3 x 3 pooling window.
    transpose_min_elements: int = 1 << 14  # A smaller array is launch-bound, so tiles gain nothing.
    overwrite_min_bytes: int = 1 << 20  # The arena reuses smaller temporaries well enough.

    # Updates. One that touches less than this share of an array makes no pass over all of it.
    sparse_update_ratio: int = 4
    scattered_row_bytes: int = 64  # A shorter row at a random place costs as much as this.
    # Up to this many indices are compared with each other to find the repeats, in one launch,
    all_pairs_max_indices: int = 1 << 10
    all_pairs_free_comparisons: int = 1 << 20  # unless a batch of them takes more than a table.
    # More are hashed, if a table with an entry for each position would be this large and sparse.
    hash_min_positions: int = 1 << 20
    hash_min_positions_per_index: int = 32

    # Scatters whose updates may collide, from `benchmarks/tuning/scatters.py`. An atomic on one
    # address takes about 1.5 ns, so fewer rows of updates cannot queue for long.
    scatter_bins_min_rows: int = 1 << 12
    scatter_bins_bytes: int = 64 << 10  # Only a table that fits whole gets more shared memory.
    scatter_max_copies: int = 256  # A tiny table gets this many sets of bins in each block.
    scatter_least_copies: int = 8  # A larger one aims for this many, or fewer if its rows compete.
    scatter_tagged_min_rows: int = 16  # Fewer bins would seldom go to the frequent rows.
    scatter_strip_bytes: int = 26 << 20  # This much of a table stays in L2 as updates stream by.
    scatter_threads_per_sm: int = 4096  # Without bins, threads take more rows only beyond this,
    scatter_max_steps: int = 32  # and at most this many.
    # Atomics on narrow rows or a small table need the bins more than they need to fuse with sums.
    scatter_narrow_columns: int = 256
    scatter_small_table_elements: int = 1 << 14
    # So many updates, in rows this wide and this many for each row of the table, are sorted first.
    scatter_sorted_min_elements: int = 1 << 23
    scatter_sorted_min_columns: int = 128
    scatter_sorted_min_repeats: int = 4

    # Fusion. In a larger kernel, compile time and register spills outweigh the saved launch.
    fusion_max_nodes: int = 48
    fusion_max_expressions: int = 1500
    # A row kernel that also sums columns keeps those sums in the registers of one row's threads.
    fusion_max_column_sums: int = 1 << 14
    fusion_max_columns_with_sums: int = 1 << 13
    fusion_margin: float = 1.12  # A merge may seem this much slower, since the model is inexact.
    unestimated_elements: int = 1 << 14  # The cost model is not asked about smaller groups.
    short_row_max_length: int = 128  # A few threads can hold such a row, however it lies in memory.
    launch_bound_elements: int = 1 << 18  # Smaller groups take less time than a launch, and merge.
    negligible_group_ratio: int = 64  # Groups this many times below the largest merge last.
    # A block reduction's code is unrolled for 64 or more elements. With more expressions, or with
    # one as costly as random bits, it would outgrow the instruction cache.
    block_reduce_max_expressions: int = 400
    block_reduce_max_cost: int = 40
    prologue_max_expressions: int = 40  # A scan's prologue is unrolled for 16 to 32 elements.

    # The usual schedules of generated kernels. The cost model picks another if that is faster.
    scalar_pointwise_max_elements: int = 1 << 15  # Up to here, one element per thread is fastest.
    row_held_bytes: int = 64  # A thread aims to hold this much of its row in registers.
    row_max_held_bytes: int = 128  # A row that needs more per thread does not stay in registers.
    few_rows: int = 16  # With no more rows than this, each gets as many threads as it can use.
    split_blocks_per_sm: int = 12  # A reduction that is split aims for this many blocks.
    column_one_pass_elements: int = 1 << 16  # One block reads this many in the time of a launch.
    column_min_steps: int = 8  # With fewer rows for each thread, combining their sums dominates.

    # Reductions in two steps.
    reduction_min_run: int = 64  # A reduction over shorter contiguous runs takes two steps,
    reduction_min_outer_length: int = 16  # provided that the first shrinks the array this much.
    amax_by_rows_min_elements: int = 1 << 16  # The maximum of a larger array goes row by row,
    amax_by_rows_min_length: int = 64  # provided that its rows have at least this length.

    # GEMVs, from `benchmarks/tuning/gemv.py`.
    gemv_max_rows: int = 4  # If M or N is this small, only the time to read the matrix matters.
    gemv_min_k: int = 32  # A shorter sum runs as an ordinary reduction.
    gemv_max_k: int = 1 << 12  # A longer K needs split-K, to keep the GPU busy.
    gemv_wide_n: int = 1 << 11  # This many results give every SM a block without split-K,
    gemv_wide_max_k: int = 1 << 14  # and K may then be this long.
    gemv_max_n: int = 1 << 14  # If K is contiguous, more results are memory-bound in any kernel.
    gemv_prologue_max_elements: int = 1 << 13  # Every block repeats the prologue, so it is small.
    written_gemv_max_elements: int = 1 << 22  # A larger reduction is not bound by latency.
    gemv_max_epilogues: int = 8
    gemv_stored_vector_elements: int = 1 << 21  # From here, `x @ w.T` does not recompute `x`.
    gemv_max_products: int = 4  # So many GEMVs of one vector share a launch.
    # The next values are from `llama_token`, `gpt2_decode` and `benchmarks/kernels/decoding.py`.
    gemv_min_fill: float = 0.7  # Blocks get fewer columns until they fill this share of the SMs.
    # With this many bytes of weights, a block streams them through a ring in shared memory. A
    # weight counts as at least two bytes, since decoding it takes instructions.
    gemv_ring_min_bytes: int = 5 << 20
    gemv_ring_bytes: int = 64 << 10  # The next kernel's block fills its own ring on the same SM.
    gemv_round_bytes: int = 16 << 10
    gemv_ring_threads: int = 512
    gemv_ring_lead_rounds: int = 6  # The next kernel starts when so many rounds are left.
    gemv_ring_across: int = 32  # The least threads that share a row.
    gemv_ring_row_blocks: int = 2  # For each SM, if K is contiguous. Otherwise it has one.
    gemv_ring_carveout: int = 85  # The percentage of L1 for rings. Loads in flight need the rest.
    # A GEMV reads its matrix once for each row and cannot split K, but it fuses its neighbours.
    gemv_small_multiplies: int = 1 << 23  # Below this, the launches that it saves matter most.
    gemv_max_elements: int = 3 << 24  # cuBLASLt reads a larger matrix faster, even for one row,
    gemv_library_min_side: int = 256  # unless a side is too short to fill its tiles.

    # The tensor-core kernel for few rows.
    # A smaller matrix, counted for up to 8 rows, is latency-bound.
    skinny_min_elements: int = 1 << 21
    skinny_min_matrix: int = 256  # A stack of smaller matrices times a few rows is best as a sum.
    skinny_decoded_max_rows: int = 128  # With more, decoding the weights into memory is faster.
    # cuBLASLt wins with more in 16 bits, or twice that in others.
    skinny_stacked_max_rows: int = 32
    skinny_plain_max_rows: int = 8
    skinny_plain_max_elements: int = 1 << 24  # cuBLASLt reads larger plain weights just as fast.
    # cuBLASLt's TF32 tiles are too wide for a tall matmul whose small operand has no more elements
    # than this, or for a deep one whose result has a quarter as many.
    skinny_max_side_elements: int = 1 << 13
    skinny_min_length: int = 1 << 13  # A tall or deep matmul has a side of at least this length.
    skinny_ring_min_side: int = 512
    skinny_ring_panel: int = 128
    skinny_ring_warps: int = 8
    skinny_ring_blocks: int = 1
    skinny_ring_loads: int = 4
    skinny_ring_max_elements: int = 64
    skinny_ring_stages: int = 6
    skinny_wgmma_min_rows: int = 17
    skinny_rows_max_cost: int = 1  # Every block computes the rows, so costlier ones are stored.

    # GEMMs. The two limits of the epilogue are from `benchmarks/tuning/gemm_epilogues.py`.
    fused_matmul_max_multiplies: int = 1 << 12  # A smaller matmul costs less than its own launch.
    fused_matmul_max_k: int = 4  # So few terms cost less than storing their sum.
    # Splitting integers into limbs takes several launches.
    integer_sum_max_multiplies: int = 1 << 22
    # Without tensor cores, a stack of smaller matrices is best as a sum. Integers get twice this.
    stacked_sum_max_side: int = 16
    small_gemm_max_multiplies: int = 1 << 25  # Beyond this, its small tiles read too much from L2.
    small_gemm_max_k: int = 2048
    small_epilogue_min_k: int = 65  # A block then has four warps or more,
    small_epilogue_max_cost: int = 40  # and repeats the epilogue at most four times.
    epilogue_min_elements_per_sm: int = 1 << 16  # An epilogue hides behind the SM's next tile.
    epilogue_max_k: int = 4096  # With a longer K, the pass that fusion saves hardly matters.
    scaled_epilogue_min_k: int = 256  # A shorter FP8 mainloop would hide nothing.
    epilogue_one_pass_parts: int = 2048  # More partial sums of a column may need several blocks.
    float32_gemm_max_side: int = 512  # With K and N this short, a TF32 GEMM is bound by memory,
    float32_gemm_min_rows_per_sm: int = 128  # and this many rows give every SM a tile.
    # A TF32 GEMM with this many results and multiplies wins back a transpose of its smaller operand
    # (benchmarks/tuning/float32_layouts.py).
    float32_transpose_min_results: int = 1 << 20
    float32_transpose_min_multiplies: int = 1 << 32
    gram_min_saved_k: int = 400  # Mirroring a triangle takes about as long as this much of K.
    pad_gemm_min_multiplies: int = 1 << 28  # From here, an unaligned GEMM costs more than padding.
    align_operand_min_elements: int = 1 << 18  # A smaller operand is not worth an aligned copy.
    split_k_min_k: int = 1024  # A row-scaled FP8 GEMM with a longer K may need split-K.

    # Convolutions. Hopper's kernels work on blocks of 64 channels. If the channels fill a smaller
    # share of them, the `mma.sync` kernels are faster.
    tma_convolution_min_fill: float = 0.5
    # A row of taps joins few channels if that copy is at most so much larger than a padded one.
    folded_taps_max_growth: float = 1.5
    convolution_epilogue_min_elements: int = 1 << 20  # A smaller result is not worth a new kernel.
    convolution_epilogue_max_cost: int = 10  # A costlier one runs faster in a kernel of its own,
    hidden_instruction_k_bytes: int = 512  # but on Hopper, so much of K hides an instruction more.

    # Depthwise and narrow grouped convolutions. The costs, which count instructions, were fitted to
    # the times of 700 tilings of 30 layers on an H200. A group runs on plain multiply-adds if its
    # inputs or its outputs are within the first limit, or both are within the second.
    depthwise_max_narrow_side: int = 4
    depthwise_max_wide_side: int = 16
    depthwise_load_cost: int = 4  # A load with its bounds check.
    depthwise_turn_cost: int = 20  # A thread's addresses, once at its start and once for each turn.
    depthwise_max_registers: int = 96  # Of a thread's 128. With more, it would spill.
    depthwise_max_multiplies: int = 1600  # This many, unrolled, take 0.5 s to compile.
    depthwise_epilogue_max_cost: int = 32  # It is unrolled for each of a thread's results.
    narrow_groups_box_cost: int = 32  # A box's barriers take as long as moving this many pixels.

    # Other hand-written kernels.
    decode_unsplit_bytes: int = 64 << 10  # One block reads this much KV cache in a merge's time.
    decode_max_cluster: int = 8  # So many blocks merge their parts without a second kernel.
    scan_unsplit_tiles: int = 8  # Scanning this many tiles takes as long as two more launches.
    # A larger sort fills the GPU with many keys for each thread, which takes fewer instructions.
    # But in a row of at most this length, they would leave too few threads to coalesce its loads.
    sort_large_elements: int = 3 << 18
    sort_short_row: int = 64
    # A deterministic scatter either sorts, at 0.15 ns for each row of updates, or adds exact
    # integers with atomics, at 0.015 ns for each number. So only narrow rows use the atomics.
    exact_scatter_max_columns: int = 4
    exact_scatter_min_updates: int = 1 << 12  # One block can sort fewer updates than this.
    exact_scatter_min_elements: int = 1 << 10  # With fewer targets, the atomics contend.
    exact_scatter_free_elements: int = 1 << 17  # This many sums cost less than a sort's launches.
    exact_scatter_max_elements: int = 1 << 19  # This many sums take about 60 MB of scratch.

    # Factorisations. Up to these many rows, a matrix is unrolled into pointwise work, or else a
    # team of threads works on it in shared memory.
    unrolled_max_rows: int = 4
    team_max_rows: int = 128
    team_elimination_max_rows: int = 64
    team_substitution_max_rows: int = 32
    team_jacobi_max_rows: int = 64  # For one or two matrices. For more, `team_max_rows` holds.
    lu_panel_max_rows: int = 4096
    # A stack of Cholesky or QR factorisations is cut into blocks if it has a matrix for this many
    # rows. Otherwise cuSOLVER takes one matrix after another.
    blocked_rows_per_matrix: int = 128

    # A sum of this many elements may run beside a GEMM. A smaller one takes less than the wait.
    side_sum_min_elements: int = 1 << 23

    # Offloading. A copy to the host gets `lag` tasks to finish, and a fetch starts `lead` tasks
    # early. Each is about one transformer layer, in the forward and the backward pass.
    offload_lag: int = 8
    offload_lead: int = 16

    def gemv_is_one_pass(self, k: int, n: int) -> bool:
        """Whether blocks that each sum whole columns of a [K, N] matrix keep the GPU busy."""
        return k <= (self.gemv_wide_max_k if n >= self.gemv_wide_n else self.gemv_max_k)
