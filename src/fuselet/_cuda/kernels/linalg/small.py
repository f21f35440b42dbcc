"""Factorisations of matrices that fit in shared memory, in one launch for the whole stack."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from fuselet._compiler.backend import ExternKernel, Views
from fuselet._compiler.plan import Launch, Step, Strided, Target
from fuselet._composite.linalg.factors import Cholesky, Householder, Qr
from fuselet._composite.linalg.spectral import Eigh, Svd
from fuselet._composite.linalg.systems import Lu, Permutation, Solve, System, TriangularSolve
from fuselet._core.integers import ceiling, power_of_two
from fuselet._core.primitive import Primitive
from fuselet._core.types import Shape, Type
from fuselet._cuda.kernels.linalg.stacks import (
    as_rows,
    as_stack,
    block,
    is_stack,
    number_type,
    stacks,
    transposed,
)
from fuselet._cuda.launch import Arguments, constants, launch

_THREADS, _MOST_LANES = 128, 1024  # In a block of several teams, and in one team of float32.
_BYTES_PER_LANE = 256  # With more, shared memory would hold too few threads to hide latency.
_BUSY_THREADS_PER_SM = 512
_STATIC_BYTES = 1024


class _Layout(NamedTuple):
    """The matrix that a team works on, and the shapes of all that it keeps in shared memory."""

    rows: int
    columns: int
    held: Sequence[Shape]

    @property
    def stride(self) -> int:
        return sum(height * (width | 1) for height, width in self.held) | 1


def _layout(primitive: Primitive, shapes: Sequence[Shape]) -> _Layout:
    height, width = shapes[0][-2:]
    rank, even = min(height, width), width + width % 2
    more: list[Shape] = []
    match primitive:
        case System():
            width += shapes[1][-1]
        case Householder():
            more = [(1, rank)]
        case Qr():
            more = [(1, rank), (height, height if primitive.complete else rank)]
        case Eigh():
            held = [(even, even), (1, 3 * even // 2), *[(even, even)] * primitive.vectors]
            return _Layout(height, width, held)
        case Svd():
            held = [(height, even), (1, width), *[(height, even)] * 2 * primitive.vectors]
            return _Layout(height, width, held)
    return _Layout(height, width, [(height, width), *more])


def fits(primitive: Primitive, operands: Sequence[Type], target: Target) -> bool:
    stride = _layout(primitive, [x.shape for x in operands]).stride
    return stride * operands[0].dtype.itemsize + _STATIC_BYTES <= target.shared_bytes


class _Teams:
    """The launches of one primitive's kernel, with as few lanes to a team as keep the GPU busy."""

    def __init__(self, primitive: Primitive, operands: Views, target: Target) -> None:
        self.dtype, self.count = operands[0].dtype, math.prod(operands[0].shape[:-2])
        layout = _layout(primitive, [x.shape for x in operands])
        height, width, self.nbytes = *layout[:2], layout.stride * self.dtype.itemsize
        busy = _BUSY_THREADS_PER_SM * target.sm_count // self.count
        useful = height * width // (2 if isinstance(primitive, Eigh) else 4)
        lanes = power_of_two(max(self.nbytes // _BYTES_PER_LANE, min(busy, useful), 1))
        self.lanes = lanes = min(lanes, _MOST_LANES * 4 // self.dtype.itemsize)
        self.teams = _THREADS // lanes if lanes <= 32 else 1
        pairs = ceiling(width, 2) if isinstance(primitive, Svd) else width
        self.options = constants(
            "Options",
            T=number_type(self.dtype),
            ROWS=height,
            COLUMNS=width,
            RANK=min(height, width),
            LANES=lanes,
            TEAMS=self.teams,
            STRIDE=layout.stride,
            ACROSS=min(32, max(lanes // power_of_two(height), 1 << (lanes.bit_length() - 1) // 2)),
            BESIDE=min(lanes, power_of_two(max(width - height, 1))),
            GROUP=min(32, power_of_two(ceiling(height, 2)), max(1, lanes // power_of_two(pairs))),
        )

    def launch(self, kind: str, header: str, call: str, **views: Strided | None) -> list[Launch]:
        arguments: Arguments = {**stacks(self.dtype, **views), "int count": self.count}
        grid, threads = ceiling(self.count, self.teams), self.lanes * self.teams
        shared_bytes, header = self.nbytes * self.teams, f"linalg/{header}.cuh"
        options: dict[str, Any] = {"preamble": self.options, "shared_bytes": shared_bytes}
        if self.dtype.itemsize > 8:  # Else the compiler spills complex128 to fit more blocks.
            options["bounds"] = f"{threads}, 1"
        return [launch(kind, header, f"linalg::{call}(...)", arguments, grid, threads, **options)]


def _flags(*values: int) -> str:
    return f"<Options, {', '.join(str(int(value)) for value in values)}>"


def _steps(primitive: Primitive, operands: Views, results: Views, target: Target) -> list[Launch]:
    teams, a = _Teams(primitive, operands, target), as_stack(operands[0])
    outs = [as_stack(x) if len(x.shape) == len(operands[0].shape) else as_rows(x) for x in results]
    first, second, third, *_ = *outs, None, None
    match primitive:
        case Cholesky():
            return teams.launch("cholesky", "elimination", "cholesky<Options>", a=a, lower=first)
        case Lu():
            return teams.launch("lu", "elimination", "lu<Options>", a=a, both=first, pivots=second)
        case Solve():
            a, b = transposed(a) if primitive.transposed else a, as_stack(operands[1])
            return teams.launch("solve", "elimination", "solve" + _flags(0, 0), a=a, b=b, x=first)
        case TriangularSolve():
            # The kernel takes an upper triangle, which is a lower one in reverse order.
            order = range(a.shape[1])[:: -1 if primitive.lower else 1]
            b, x = (block(m, order, range(m.shape[2])) for m in (as_stack(operands[1]), outs[0]))
            a, call = block(a, order, order), "solve" + _flags(1, primitive.unit)
            return teams.launch("triangular_solve", "elimination", call, a=a, b=b, x=x)
        case Qr() | Householder():
            call = "qr" + _flags(outs[0].shape[2] * isinstance(primitive, Qr))
            return teams.launch("qr", "householder", call, a=a, first=first, second=second)
        case Eigh():
            call = "eigh" + _flags(primitive.vectors)
            return teams.launch("eigh", "jacobi", call, a=a, values=first, vectors=second)
    assert isinstance(primitive, Svd)
    call = "svd" + _flags(primitive.vectors)
    return teams.launch("svd", "jacobi", call, a=a, u=second, values=first, vh=third)


def _permutation(primitive: Permutation, operands: Views, results: Views, _: Target) -> list[Step]:
    (pivots,), (order,) = operands, results
    total = math.prod(order.shape)
    arguments: Arguments = {
        "int* pivots": pivots.pointer,
        "int* order": order.pointer,
        "i64 total": total,
        "int swaps": pivots.shape[-1],
        "int rows": primitive.size,
    }
    call, header = f"linalg::permutation<{int(primitive.inverted)}>(...)", "linalg/elimination.cuh"
    return [launch("permutation", header, call, arguments, ceiling(total, _THREADS), _THREADS)]


SMALL = ExternKernel(_steps, can_read=is_stack)
PERMUTATION = ExternKernel(_permutation)
