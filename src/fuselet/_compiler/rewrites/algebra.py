"""Rewrites that leave every value as it is, and only what the later passes know how to run."""

from __future__ import annotations

import math

import numpy as np

from fuselet._compiler.rewrites.rewriter import Rewriter, Rules
from fuselet._core import dtypes
from fuselet._core.array import Array, Literal
from fuselet._core.primitive import Operation
from fuselet._primitives.arithmetic import Div, Mul, mul
from fuselet._primitives.elementwise import Convert, Elementwise, Select
from fuselet._primitives.indexing import DynamicUpdateSlice, Gather, Scatter
from fuselet._primitives.matmul import Matmul
from fuselet._primitives.movement import (
    Broadcast,
    Concatenate,
    Reduction,
    Reshape,
    Transpose,
    View,
    broadcast_to,
    concatenate,
    full,
    reshape,
    transpose,
    zeros,
)


def uniform_value(rewriter: Rewriter, x: Array) -> Literal | None:
    """The literal that all elements of `x` are equal to, if there is one."""
    if made := rewriter.producer(x, Broadcast):
        x = made[1][0]
    return x if isinstance(x, Literal) else None


def _skip_empty(rewriter: Rewriter, primitive: Operation, *operands: Array) -> Array | None:
    """No kernel ever sees an empty array."""
    if all(x.size for x in operands) and not isinstance(primitive, View) and operands:
        return None
    result = primitive.type(*[x.type for x in operands])
    if result.size == 0:
        canonical = isinstance(primitive, Broadcast) and isinstance(operands[0], Literal)
        return None if canonical else zeros(result)
    if all(x.size for x in operands):
        return None
    if isinstance(primitive, Concatenate):
        return concatenate([x for x in operands if x.size], primitive.axis)
    if isinstance(primitive, Scatter | DynamicUpdateSlice):
        return operands[0]
    if isinstance(primitive, Reduction):
        return full(result, primitive.identity(result.dtype))
    if isinstance(primitive, View) and len(operands) > 1:
        return broadcast_to(operands[1], result.shape)
    return zeros(result) if isinstance(primitive, View | Gather | Matmul) else None


def _fold_constants(rewriter: Rewriter, primitive: Elementwise, *operands: Array) -> Array | None:
    values = [uniform_value(rewriter, x) for x in operands]
    known = [value._data for value in values if value is not None]
    if len(known) < len(operands):
        if isinstance(primitive, Select) and values[0] is not None:
            shape = max((x.shape for x in operands), key=len)
            return broadcast_to(operands[1 if values[0]._data else 2], shape)
        return None
    result = primitive.type(*[x.type for x in operands])
    with np.errstate(all="ignore"):
        return full(result, np.asarray(primitive.numpy(*known))[()])


def _skip_needless_choice(
    rewriter: Rewriter, choice: Select, condition: Array, *options: Array
) -> Array | None:
    yes, no = map(rewriter.atom, options)
    return options[0] if yes is no and yes.type.shape == condition.shape else None


def _skip_unit_factor(rewriter: Rewriter, primitive: Mul | Div, a: Array, b: Array) -> Array | None:
    for x, factor in [(a, b), (b, a)] if isinstance(primitive, Mul) else [(a, b)]:
        value = uniform_value(rewriter, factor)
        if value is not None and value._data == 1:
            return x
    return None


def _multiply_by_exact_reciprocal(
    rewriter: Rewriter, division: Div, a: Array, b: Array
) -> Array | None:
    divisor = uniform_value(rewriter, b)
    if divisor is None or b.dtype not in (dtypes.bfloat16, dtypes.float32, dtypes.float64):
        return None
    fraction, exponent = math.frexp(float(divisor._data))
    return (
        mul(a, 1 / float(divisor._data)) if abs(fraction) == 0.5 and abs(exponent) < 100 else None
    )


def _move_conversion(rewriter: Rewriter, primitive: Convert, x: Array) -> Array | None:
    """Convert before transposing or joining, which the consumer can then often do for free."""
    if primitive.dtype == x.dtype:
        return x
    if primitive.weak_type:
        return Convert(primitive.dtype)(x)
    if (made := rewriter.producer(x, Convert)) and x.dtype == dtypes.widened(made[1][0].dtype):
        return primitive(made[1][0])  # Widening lost nothing.
    for kind in (Transpose, Concatenate):
        if (found := rewriter.producer(x, kind)) and primitive.dtype.itemsize <= x.dtype.itemsize:
            return found[0](*map(primitive, found[1]))
    return None


def _transpose_last(rewriter: Rewriter, function: Elementwise, *operands: Array) -> Array | None:
    """A map of arrays that are all transposed alike is the transpose of a map, which may cancel.

    That keeps images channels-last between layers. Matrices are left to `products`.
    """
    inner, views = [], set[Transpose]()
    for x in operands:
        value, made = uniform_value(rewriter, x), rewriter.producer(x, Transpose)
        if value is None and made is None:
            return None
        inner.append(made[1][0] if made else value)
        views.update(made[:1] if made else ())
    if len(views) != 1 or (view := views.pop()).order[0] != 0:
        return None
    return view(function(*inner))


def _merge_views(rewriter: Rewriter, view: View, x: Array, *filler: Array) -> Array | None:
    if isinstance(view, Broadcast) and isinstance(x, Literal):
        return None
    value = uniform_value(rewriter, x)
    if value is not None and isinstance(view, Broadcast | Reshape | Transpose):
        return broadcast_to(value, view.shape(x.shape))
    if isinstance(view, Reshape) and (earlier := rewriter.producer(x, Reshape)):
        return reshape(earlier[1][0], view.sizes)
    if isinstance(view, Transpose):
        if first := rewriter.producer(x, Transpose):
            return transpose(first[1][0], [first[0].order[axis] for axis in view.order])
        moved = [axis for axis in view.order if x.shape[axis] != 1]
        if moved == sorted(moved):
            return reshape(x, view.shape(x.shape))
    return None


ALGEBRA: Rules = (
    (Operation, _skip_empty),
    (Elementwise, _fold_constants),
    (Select, _skip_needless_choice),
    ((Mul, Div), _skip_unit_factor),
    (Div, _multiply_by_exact_reciprocal),
    (Convert, _move_conversion),
    (Elementwise, _transpose_last),
    (View, _merge_views),
)
