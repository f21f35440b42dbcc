"""Algebraic simplification: constant folding, merging of views, and removal of empty arrays.

    (x.T.T * ones_like(x)) / 4      =>      x * 0.25
    x.T.astype(bfloat16)            =>      x.astype(bfloat16).T

Every rule is exact, so none of them changes a result.
"""

from __future__ import annotations

import math

import numpy as np

from fuselet._compiler.rewrites.rewriter import Op, Rewriter, Rules
from fuselet._core import dtypes
from fuselet._core.array import Array, Literal
from fuselet._core.primitive import Operation
from fuselet._core.program import Variable
from fuselet._primitives.arithmetic import Div, Mul, clamp, mul, sub
from fuselet._primitives.bits import bit_and, bit_xor
from fuselet._primitives.elementwise import Convert, Elementwise, Select, bitcast
from fuselet._primitives.fourier import Fourier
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
from fuselet._transforms.stage import StagedTracer


def uniform_value(rewriter: Rewriter, x: Array) -> Literal | None:
    """The literal that all elements of `x` are equal to, if there is one."""
    if isinstance(x, StagedTracer):
        made = rewriter.producers.get(x.variable)
        atom = made.inputs[0] if made and isinstance(made.primitive, Broadcast) else x.variable
        return None if isinstance(atom, Variable) else atom
    return x if isinstance(x, Literal) else None


def _skip_empty(rewriter: Rewriter, primitive: Operation, *operands: Array) -> Array | None:
    """Remove operations on empty arrays, so that no kernel has to handle one."""
    may_shrink = isinstance(primitive, View) and not isinstance(primitive, (Reshape, Transpose))
    if operands and not may_shrink and 0 not in [x.type.size for x in operands]:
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
    return zeros(result) if isinstance(primitive, View | Gather | Matmul | Fourier) else None


def _fold_constants(rewriter: Rewriter, primitive: Elementwise, *operands: Array) -> Array | None:
    if uniform_value(rewriter, operands[0]) is None:
        return None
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


def _skip_needless_select(
    rewriter: Rewriter, select: Select, condition: Array, *options: Array
) -> Array | None:
    yes, no = map(rewriter.atom, options)
    return options[0] if yes is no and yes.type.shape == condition.shape else None


def _skip_factor_of_one(
    rewriter: Rewriter, primitive: Mul | Div, a: Array, b: Array
) -> Array | None:
    for x, factor in [(a, b), (b, a)] if isinstance(primitive, Mul) else [(a, b)]:
        value = uniform_value(rewriter, factor)
        if value is not None and value._data == 1:
            return x
    return None


def _divide_by_power_of_two(rewriter: Rewriter, division: Div, a: Array, b: Array) -> Array | None:
    divisor = uniform_value(rewriter, b)
    if divisor is None or b.dtype not in (dtypes.bfloat16, dtypes.float32, dtypes.float64):
        return None
    fraction, exponent = math.frexp(float(divisor._data))
    has_exact_reciprocal = abs(fraction) == 0.5 and abs(exponent) < 100
    return mul(a, 1 / float(divisor._data)) if has_exact_reciprocal else None


def _through_bytes(rewriter: Rewriter, primitive: Convert, x: Array) -> Array | None:
    """Kernels hold a 4-bit integer as the low bits of a byte, and convert it as an int8."""
    if x.dtype in dtypes.NIBBLES:
        sign = 8 * (x.dtype == dtypes.int4)
        return primitive(sub(bit_xor(bit_and(bitcast(x, dtypes.int8), 15), sign), sign))
    if primitive.dtype not in dtypes.NIBBLES:
        return None
    (least, most), byte = dtypes.extremes(primitive.dtype), Convert(dtypes.int8)(x)
    byte = clamp(least, byte, most) if x.dtype in dtypes.INEXACT else byte
    return bitcast(bit_and(byte, 15), primitive.dtype)


def _move_conversion(rewriter: Rewriter, primitive: Convert, x: Array) -> Array | None:
    """Narrow before a transpose or a concatenation, which the consumer often gets for free."""
    if primitive.dtype == x.dtype:
        return x
    if primitive.weak_type:
        return Convert(primitive.dtype)(x)
    match rewriter.producer(x, Operation):
        case Op(Convert(), [source]) if x.dtype == dtypes.widened(source.dtype):
            return primitive(source)  # The widening was exact, so it can be skipped.
        case Op(Transpose() | Concatenate() as movement, operands):
            if primitive.dtype.itemsize <= x.dtype.itemsize:
                return movement(*map(primitive, operands))
    return None


def _merge_views(rewriter: Rewriter, view: View, x: Array, *filler: Array) -> Array | None:
    if isinstance(view, Broadcast) and isinstance(x, Literal):
        return None
    value = uniform_value(rewriter, x)
    if value is not None and isinstance(view, Broadcast | Reshape | Transpose):
        return broadcast_to(value, view.shape(x.shape))
    match view, rewriter.producer(x, View):
        case Reshape(sizes=sizes), _ if sizes == x.shape:
            return x
        case Reshape(sizes=sizes), Op(Reshape(), [source]):
            return reshape(source, sizes)
        case Transpose(order=order), Op(Transpose(order=first), [source]):
            return transpose(source, [first[axis] for axis in order])
        case Transpose(order=order), _:
            moved = [axis for axis in order if x.shape[axis] != 1]
            return reshape(x, view.shape(x.shape)) if moved == sorted(moved) else None
    return None


ALGEBRA: Rules = (
    (Operation, _skip_empty),
    (Elementwise, _fold_constants),
    (Select, _skip_needless_select),
    ((Mul, Div), _skip_factor_of_one),
    (Div, _divide_by_power_of_two),
    (Convert, _through_bytes),
    (Convert, _move_conversion),
    (View, _merge_views),
)
