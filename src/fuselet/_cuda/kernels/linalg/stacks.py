"""Views as stacks of matrices, in the form that `number.cuh` takes them."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

from fuselet._compiler.plan import Strided, Struct, Target
from fuselet._core import dtypes
from fuselet._core.dtypes import DType
from fuselet._cuda.codegen.scalar_ops import c_type
from fuselet._cuda.launch import NULL, integers


def number_type(dtype: DType) -> str:
    part = c_type(dtypes.real_of(dtype))
    return f"linalg::Number<{part}>" if dtype in dtypes.COMPLEX else part


def _leading(view: Strided) -> list[tuple[int, int]]:
    return [pair for pair in zip(view.shape[:-2], view.strides, strict=False) if pair[0] > 1]


def is_stack(primitive: Any, position: int, view: Strided, target: Target) -> bool:
    """Whether one stride leads from each matrix to the next."""
    return all(outer == size * inner for (_, outer), (size, inner) in pairwise(_leading(view)))


def as_stack(view: Strided) -> Strided:
    """The same matrices, with three axes."""
    stride = next((stride for _, stride in reversed(_leading(view))), 0)
    shape = math.prod(view.shape[:-2]), *view.shape[-2:]
    return Strided(view.pointer, view.dtype, shape, (stride, *view.strides[-2:]))


def as_rows(view: Strided) -> Strided:
    """Dense vectors as a stack of matrices of one row."""
    length = view.shape[-1]
    return Strided(
        view.pointer, view.dtype, (math.prod(view.shape[:-1]), 1, length), (length, 0, 1)
    )


def block(stack: Strided, rows: range, columns: range) -> Strided:
    """A part of each matrix. A falling range reverses it."""
    matrix, row, column = stack.strides
    start = stack.pointer + (rows[0] * row + columns[0] * column) * stack.dtype.itemsize
    strides = matrix, row * rows.step, column * columns.step
    return Strided(start, stack.dtype, (stack.shape[0], len(rows), len(columns)), strides)


def transposed(stack: Strided) -> Strided:
    (count, height, width), (matrix, row, column) = stack.shape, stack.strides
    return Strided(stack.pointer, stack.dtype, (count, width, height), (matrix, column, row))


def stacks(dtype: DType, **views: Strided | None) -> dict[str, Struct]:
    """Arguments of a kernel. One that is absent is a null pointer to `dtype`."""
    return {
        f"linalg::Stack<{number_type(view.dtype if view else dtype)}> {name}": Struct(
            (
                view.pointer if view else NULL,
                *integers(*view.strides if view else (0,) * 3, of="i64"),
            )
        )
        for name, view in views.items()
    }
