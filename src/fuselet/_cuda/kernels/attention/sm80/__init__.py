"""Flash attention on `mma.sync`, which handles every call on every GPU from sm_80 on.

A block keeps some rows (queries, or keys for dk and dv) and streams the others past them. Its
tiling is the largest that fits in registers and shared memory, and never depends on a length.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from fuselet._compiler.plan import Launch, Step, Target
from fuselet._core.integers import ceiling, rounded_up
from fuselet._cuda.kernels.attention import passes
from fuselet._cuda.kernels.attention.problem import Problem
from fuselet._cuda.launch import Arguments, constants

# How many of a thread's 255 registers may hold accumulators and scores before ptxas spills. Masks,
# biases, dropout, paging and float32 need more registers for themselves, and leave fewer.
_PLAIN_REGISTERS, _BUSY_REGISTERS = 192, 160
_CACHED_BYTES = 16 << 20  # The share of L2 for the rows that concurrent blocks stream.
_LARGEST_TILE = 128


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
    blocks = problem.batches * problem.heads * ceiling(problem.queries, tiling.kept)
    section = _section(problem, problem.keys) * problem.group
    arguments = {**problem.forward_arguments, "int section": section}
    call, shared = "forward<Options, Tiling>", shared_bytes(tiling)
    return [
        _launch("attention_forward", "forward", call, problem, tiling, arguments, blocks, shared)
    ]


def backward(problem: Problem, target: Target) -> list[Step]:
    prepared = passes.prepare(problem, _LARGEST_TILE)
    together = problem.head_size + problem.value_size <= (192 if problem.is_exact else 256)
    wanted = [("dk", "dv")] if together else [("dk",), ("dv",)]
    launches = (gradient(problem, target, prepared, names) for names in [*wanted, ("dq",)])
    return [prepared.step, *launches]


def gradient(
    problem: Problem, target: Target, prepared: passes.Prepared, names: tuple[str, ...]
) -> Launch:
    """The launch that computes dq, or one or both of dk (with dbias) and dv, in a fixed order.

    The prepared queries must be padded to a multiple of 128.
    """
    gradients = problem.gradients
    assert gradients is not None

    def shared_bytes(tiling: Tiling) -> int:
        return (tiling.kept + 2 * tiling.streamed) * sum(row_bytes(problem)) + 16 * tiling.streamed

    channels = sum(getattr(gradients, name).shape[3] for name in names)
    tiling = _tiling(problem, target, channels, 2, shared_bytes)
    if "dq" in names:
        call = "query_gradient<Options, Tiling>"
        tiles = problem.heads * ceiling(problem.queries, tiling.kept)
        section = _section(problem, problem.keys) * problem.group
    else:
        call = f"key_gradients<Options, Tiling, {int('dk' in names)}, {int('dv' in names)}>"
        tiles = problem.key_heads * ceiling(problem.keys, tiling.kept)
        section = _section(problem, problem.queries * problem.group)
    kind, arguments = (
        "_".join(("attention", *names)),
        {**prepared.arguments, "int section": section},
    )
    blocks, shared = problem.batches * tiles, shared_bytes(tiling)
    return _launch(kind, "backward", call, problem, tiling, arguments, blocks, shared)


def _tiling(
    problem: Problem,
    target: Target,
    channels: int,
    score_tiles: int,
    shared_bytes: Callable[[Tiling], int],
) -> Tiling:
    """The tiling of a kernel whose registers hold `channels` of accumulators and `score_tiles`."""
    per_pair = {"slopes", "spans", "seeds"}.intersection(problem.options.extras)
    works_more = per_pair or problem.tables or problem.options.score_map or problem.page_table
    busy = bool(works_more) or problem.dtype.itemsize == 4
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
        if tiling.warp_rows * (channels + score_tiles * tiling.streamed) <= 32 * budget
        and blocks * shared_bytes(tiling) <= target.shared_bytes
    )


def _section(problem: Problem, streamed_rows: int) -> int:
    """How many key heads to work on at a time, so that the rows they stream stay in L2."""
    fitting = _CACHED_BYTES // (streamed_rows * sum(row_bytes(problem)))
    return max(1, min(fitting, problem.batches * problem.key_heads))


def _launch(
    kind: str,
    direction: str,
    call: str,
    problem: Problem,
    tiling: Tiling,
    arguments: Arguments,
    blocks: int,
    shared_bytes: int,
) -> Launch:
    # The largest tiles need half of an SM's registers, and spill unless the bounds allow that.
    bounds = f"{32 * tiling.warps}" + ", 2" * (tiling.warp_rows == 32 and tiling.warps == 4)
    header, preamble = f"attention/sm80/{direction}.cuh", constants("Tiling", **asdict(tiling))
    options: dict[str, Any] = {"preamble": preamble, "bounds": bounds, "shared_bytes": shared_bytes}
    return problem.launch(
        kind, header, f"sm80::{call}(...)", arguments, blocks, 32 * tiling.warps, **options
    )
