"""The few kernels that the runtime itself needs, each returned as a `Launch`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from fuselet._compiler.plan import Copy, GemmStep, Kernel, Launch, Pointer, Strided, Struct
from fuselet._core import dtypes
from fuselet._core.integers import ceiling
from fuselet._cuda.launch import integers, named_kernel

_THREADS = 256
_MAX_BLOCKS = 4096  # The kernels use grid-stride loops.
_MOVES = 16
_integers = partial(integers, of="i64")


@cache
def _kernel(stem: str, **settings: str | int) -> Kernel:
    """The kernel in a file beside this one. A setting names a type if it is a string."""
    lines = [
        f"using {name} = {value};"
        if isinstance(value, str)
        else f"constexpr int {name} = {value:d};"
        for name, value in settings.items()
    ]
    source = Path(__file__).with_name(f"{stem}.cu").read_text()
    return named_kernel(stem, "\n".join([*lines, source]))


def _blocks(count: int) -> int:
    return max(1, min(ceiling(count, _THREADS), _MAX_BLOCKS))


def move_kernel() -> Kernel:
    return _kernel("move", COUNT=_MOVES)


def moves(copies: Sequence[Copy]) -> list[Launch]:
    """The copies, between aligned addresses, in as few launches as possible."""
    launches = []
    for start in range(0, len(copies), _MOVES):
        some = copies[start : start + _MOVES]
        table = [Struct((c.destination, c.origin, *_integers(c.nbytes))) for c in some]
        table += [Struct(_integers(0, 0, 0))] * (_MOVES - len(some))
        grid = _blocks(max(copy.nbytes for copy in some) // 64), len(some), 1
        launches.append(Launch(move_kernel(), grid, _THREADS, (Struct(tuple(table)),)))
    return launches


def set_condition(handle: Pointer, value: Pointer, c_type: str) -> Launch:
    """Hand the value at a pointer to a conditional node, whose handle is passed like an address."""
    return Launch(_kernel("condition", Value=c_type), (1, 1, 1), 1, (handle, value))


def gather(dense: Pointer, strided: Pointer, unit: int, axes: Sequence[tuple[int, int]]) -> Launch:
    """Copy an array of `unit`-byte elements, given each axis as its size and its stride."""
    count = math.prod(size for size, _ in axes)
    kernel = _kernel("gather", Unit=f"u{8 * unit}", RANK=len(axes))
    table = Struct(_integers(*(number for axis in axes for number in axis)))
    return Launch(
        kernel, (_blocks(count), 1, 1), _THREADS, (dense, strided, table, *_integers(count))
    )


def _view(array: Strided) -> Struct:
    return Struct((array.pointer, *_integers(*array.strides)))


def fallback_gemm(step: GemmStep, epilogue_only: bool = False) -> Launch:
    """A slow GEMM for any strides and dtypes, or with `epilogue_only` just its addend and bias."""
    a, b, out, addend = step.a, step.b, step.out, step.addend or step.out
    types = {"A": a, "B": b, "Out": out, "Addend": addend}
    kernel = _kernel(
        "gemm",
        **{name: dtypes.short_name(array.dtype) for name, array in types.items()},
        EPILOGUE_ONLY=epilogue_only,
        HAS_ADDEND=step.addend is not None,
        HAS_BIAS=step.bias is not None,
    )
    views, sizes = map(_view, (a, b, addend, out)), _integers(*out.shape, a.shape[2])
    grid = _blocks(math.prod(out.shape)), 1, 1
    return Launch(kernel, grid, _THREADS, (*views, step.bias or out.pointer, *sizes))
