"""Launches of the `mma.sync` kernels, which run every call on every GPU from sm_80 on.

A block keeps some rows (queries, or keys for dk and dv) and streams the others past them. Its
tiling is the largest that fits in registers and shared memory, and never depends on a length.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass

from fuselet._compiler.plan import Launch, Scalar, Step, Target
from fuselet._core.integers import ceiling, rounded_up
from fuselet._cuda.kernels.attention import passes
from fuselet._cuda.kernels.attention.problem import Problem, struct_source

# Of a thread's 255 registers, what may hold sums and scores before the assembler spills. Options
# that look at each pair need more of the rest, and so do pages and float32's conversions.
_PLAIN_REGISTERS, _BUSY_REGISTERS = 192, 160
_CACHED_BYTES = 16 << 20  # What the blocks that run together may stream: part of any large L2.
_LARGEST_TILE = 128

_ENTRY = """
extern "C" __global__ void __launch_bounds__({bounds}) KERNEL(
    const __grid_constant__ attention::Parameters call,
    const __grid_constant__ attention::{tensors}<Options::Element> tensors,
    int section) {{
  attention::portable::{function}<Options, Tiling{flags}>(call, tensors, section);
}}
"""


@dataclass(frozen=True)
class Tiling:
    warps: int
    warp_rows: int  # How many of the kept rows each warp owns.
    streamed: int  # How many of the other rows pass at a time.

    @property
    def kept(self) -> int:
        return self.warps * self.warp_rows


def row_bytes(problem: Problem) -> tuple[int, int]:
    """The length of a row of keys, and of values, in a `Tile` of `attention/sm80/tiles.cuh`."""
    key, value = (size * problem.dtype.itemsize for size in (problem.head_size, problem.value_size))
    return rounded_up(key, 32) + 16, rounded_up(value, 32) + 16


def forward(problem: Problem, target: Target) -> list[Step]:
    key_row, value_row = row_bytes(problem)

    def shared_bytes(tiling: Tiling) -> int:
        streaming = tiling.kept * key_row + tiling.streamed * (key_row + value_row)
        return max(streaming, tiling.kept * value_row)

    tiling = _tiling(problem, target, problem.value_size, 1, shared_bytes)
    entry = _entry(tiling, "forward", "ForwardTensors")
    kernel = problem.kernel("attention_forward", entry, "attention/sm80/forward.cuh")
    blocks = problem.batches * problem.heads * ceiling(problem.queries, tiling.kept)
    section = _section(problem, problem.keys) * problem.group
    arguments = (problem.parameters, problem.forward_tensors, Scalar("i", section))
    threads, shared = 32 * tiling.warps, shared_bytes(tiling)
    return [Launch(kernel, (blocks, 1, 1), threads, arguments, shared, dependent_launch=True)]


def backward(problem: Problem, target: Target) -> list[Step]:
    prepared = passes.prepare(problem, _LARGEST_TILE)
    together = problem.head_size + problem.value_size <= (192 if problem.is_exact else 256)
    wanted = [("dk", "dv")] if together else [("dk",), ("dv",)]
    launches = (gradient(problem, target, prepared, names) for names in [*wanted, ("dq",)])
    return [prepared.step, *launches]


def gradient(
    problem: Problem, target: Target, prepared: passes.Prepared, names: tuple[str, ...]
) -> Launch:
    """The launch that computes dq (with dbias), or one or both of dk and dv, in a fixed order.

    The prepared queries must be padded to a multiple of 128.
    """
    gradients = problem.gradients
    assert gradients is not None

    def shared_bytes(tiling: Tiling) -> int:
        return (tiling.kept + 2 * tiling.streamed) * sum(row_bytes(problem)) + 16 * tiling.streamed

    channels = sum(getattr(gradients, name).shape[3] for name in names)
    tiling = _tiling(problem, target, channels, 2, shared_bytes)
    if "dq" in names:
        entry = _entry(tiling, "query_gradient", "BackwardTensors")
        tiles = problem.heads * ceiling(problem.queries, tiling.kept)
        section = _section(problem, problem.keys) * problem.group
    else:
        entry = _entry(tiling, "key_gradients", "BackwardTensors", "dk" in names, "dv" in names)
        tiles = problem.key_heads * ceiling(problem.keys, tiling.kept)
        section = _section(problem, problem.queries * problem.group)
    kernel = problem.kernel("_".join(("attention", *names)), entry, "attention/sm80/backward.cuh")
    arguments = (problem.parameters, prepared.tensors, Scalar("i", section))
    grid, threads = (problem.batches * tiles, 1, 1), 32 * tiling.warps
    return Launch(kernel, grid, threads, arguments, shared_bytes(tiling), dependent_launch=True)


def _tiling(
    problem: Problem,
    target: Target,
    channels: int,
    products: int,
    shared_bytes: Callable[[Tiling], int],
) -> Tiling:
    """Choose for a kernel that holds so many channels of sums, and so many tiles of scores."""
    per_pair = {"bias", "mask", "slopes", "spans", "seeds"}.intersection(problem.options.extras)
    busy = bool(per_pair or problem.page_table) or problem.dtype.itemsize == 4
    budget = _BUSY_REGISTERS if busy else _PLAIN_REGISTERS
    # With 32 rows a warp uses each streamed fragment twice, and shared memory can keep up.
    shapes = [(16, 32)] if busy else [(32, 64), (32, 32), (16, 64), (16, 32)]
    if problem.is_exact and channels > 128:
        shapes = []  # Split operands leave registers for the smallest tile only.
    # Room for a second block, which computes while the first waits, is worth a smaller tile.
    choices = [(Tiling(4, *shape), 2) for shape in shapes]
    choices += [(Tiling(warps, *shape), 1) for warps in (4, 2, 1) for shape in (*shapes, (16, 16))]
    return next(
        tiling
        for tiling, blocks in choices
        if tiling.warp_rows * (channels + products * tiling.streamed) <= 32 * budget
        and blocks * shared_bytes(tiling) <= target.shared_bytes
    )


def _section(problem: Problem, streamed_rows: int) -> int:
    """How many key heads to work on at a time, if each streams so many rows."""
    fitting = _CACHED_BYTES // (streamed_rows * sum(row_bytes(problem)))
    return max(1, min(fitting, problem.batches * problem.key_heads))


def _entry(tiling: Tiling, function: str, tensors: str, *flags: bool) -> str:
    listed = "".join(f", {str(flag).lower()}" for flag in flags)
    # The largest tiles take all the registers that two blocks leave, and spill unless told so.
    bounds = f"{32 * tiling.warps}" + ", 2" * (tiling.warp_rows == 32 and tiling.warps == 4)
    entry = _ENTRY.format(bounds=bounds, tensors=tensors, function=function, flags=listed)
    return struct_source("Tiling", **asdict(tiling)) + entry
