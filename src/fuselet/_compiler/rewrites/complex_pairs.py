"""Lowers arithmetic on complex numbers to arithmetic on pairs of real ones.

    y = real(z * w)      =>      y = real(z) * real(w) - imag(z) * imag(w)

A result is joined by `make_complex`, and its readers take the two parts from there. So a complex
value is left only where it is stored: in arguments, results, the carries of loops and the operands
of extern kernels. Later passes move such an element as they would a key, and never compute with it.
"""

from __future__ import annotations

import math
from typing import Any

from fuselet._compiler.rewrites.algebra import uniform_value
from fuselet._compiler.rewrites.complex_functions import FORMULAS, Pair, cos_and_sin, hypot, product
from fuselet._compiler.rewrites.rewriter import Rewriter, Rule, Rules
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.primitive import Operation
from fuselet._primitives.arithmetic import Add, Div, Neg, Sub, add, div, mul
from fuselet._primitives.bits import bit_and
from fuselet._primitives.complex import Imag, MakeComplex, Part, Real, make_complex, parts
from fuselet._primitives.cumulative import COMBINERS, Cumulative, scan_pairs
from fuselet._primitives.elementwise import (
    Convert,
    Elementwise,
    Select,
    convert,
    equal,
    not_equal,
    select,
)
from fuselet._primitives.functions import atan2
from fuselet._primitives.indexing import DynamicSlice, Gather, Scatter
from fuselet._primitives.movement import (
    Concatenate,
    Iota,
    Reduction,
    Sum,
    View,
    broadcast_to,
    full,
    pad,
    reshape,
    split,
    zeros,
)
from fuselet._primitives.reduction import Maximum, Minimum, Product

_KINDS: dict[type[Reduction], str] = {Product: "product", Maximum: "max", Minimum: "min"}


def is_real(rewriter: Rewriter, z: Array) -> bool:
    """Whether the imaginary part is known to be zero, as that of a converted float is."""
    joined = rewriter.producer(z, MakeComplex)
    value = uniform_value(rewriter, joined.operands[1] if joined else z)
    return value is not None and bool((value._data if joined else value._data.imag) == 0)


def conjugated(rewriter: Rewriter, z: Array) -> Array | None:
    """The stored array whose conjugate `z` is, if there is one."""
    joined = rewriter.producer(z, MakeComplex)
    if not (joined and (negation := rewriter.producer(joined.operands[1], Neg))):
        return None
    a = rewriter.producer(joined.operands[0], Real)
    b = rewriter.producer(negation.operands[0], Imag)
    is_same = a and b and rewriter.atom(*a.operands) is rewriter.atom(*b.operands)
    return a.operands[0] if a and is_same else None


def on_complex(rule: Rule) -> Rule:
    """A rule for operations with a complex operand. Empty arrays are left to `algebra`."""

    def checked(rewriter: Rewriter, primitive: Operation, *operands: Array) -> Any:
        for x in operands:
            if x.type.dtype.kind == "c":
                return (
                    rule(rewriter, primitive, *operands) if all(y.size for y in operands) else None
                )
        return None

    return checked


def _partwise(rewriter: Rewriter, primitive: Operation, *operands: Array) -> Array:
    """An operation that treats both parts alike. Its real operands, such as indices, serve both."""
    each = [parts(x) if x.dtype in dtypes.COMPLEX else (x, x) for x in operands]
    return make_complex(*[primitive(*chosen) for chosen in zip(*each, strict=True)])


def _move(rewriter: Rewriter, primitive: Operation, *operands: Array) -> Array | None:
    """Values that are apart stay apart as they move, and those that are stored move whole."""
    varying = [
        x for x in operands if x.dtype in dtypes.COMPLEX and uniform_value(rewriter, x) is None
    ]
    are_apart = varying and all(
        rewriter.producer(x, MakeComplex) and conjugated(rewriter, x) is None for x in varying
    )
    return _partwise(rewriter, primitive, *operands) if are_apart else None


def _part(rewriter: Rewriter, part: Part, z: Array) -> Array | None:
    joined = rewriter.producer(z, MakeComplex)
    return joined and broadcast_to(joined.operands[isinstance(part, Imag)], z.shape)


def _elementwise(rewriter: Rewriter, primitive: Elementwise, *operands: Array) -> Array:
    if isinstance(primitive, Div) and is_real(rewriter, operands[1]):
        return _partwise(rewriter, div, operands[0], parts(operands[1])[0])
    result = FORMULAS[type(primitive)](*map(parts, operands))
    result = result if isinstance(result, Array) else make_complex(*result)
    return broadcast_to(result, max((x.shape for x in operands), key=len))


def _convert(rewriter: Rewriter, conversion: Convert, x: Array) -> Array | None:
    dtype = conversion.dtype
    if dtype == x.dtype or not (dtype.kind == "c" or x.dtype.kind == "c") or not x.size:
        return None
    if dtype == dtypes.bool_:
        return not_equal(x, 0)
    a, b, *_ = *[convert(part, dtypes.real_of(dtype)) for part in parts(x)], 0
    return make_complex(a, b) if dtype in dtypes.COMPLEX else a


def _iota(rewriter: Rewriter, iota: Iota) -> Array | None:
    if iota.dtype not in dtypes.COMPLEX:
        return None
    return make_complex(iota.replace(dtype=dtypes.real_of(iota.dtype))(), 0)


def _halving(rewriter: Rewriter, reduction: Reduction, z: Array) -> Array:
    """A product, maximum or minimum, in a binary tree along each axis."""
    combine, shape = COMBINERS[_KINDS[type(reduction)]], reduction.type(z.type).shape
    identity = reduction.identity(z.dtype)
    filler = identity if combine is mul else complex(identity, identity)
    for axis in reduction.axes:
        while (count := z.shape[axis]) > 1:
            widths = [(0, count % 2 * (k == axis), 0) for k in range(z.ndim)]
            z = combine(*split(pad(z, filler, widths), [(count + 1) // 2] * 2, axis))
    return reshape(z, shape)


def _running(rewriter: Rewriter, running: Cumulative, z: Array) -> Array:
    if running.kind == "sum":
        return _partwise(rewriter, running, z)
    combine = FORMULAS[type(COMBINERS[running.kind])]
    return make_complex(*scan_pairs(combine, parts(z), running.axis, running.reverse))


def _scatter(
    rewriter: Rewriter, scatter: Scatter, z: Array, updates: Array, *indices: Array
) -> Array | None:
    kind, gather = scatter.combiner, Gather(scatter.batch_axes)
    if kind == "set":
        return None
    if scatter.unique and uniform_value(rewriter, z) is None:  # This can overwrite `z`.
        combine = {"add": add, "mul": mul, **COMBINERS}[kind]
        return scatter.replace(combiner="set")(z, combine(gather(z, *indices), updates), *indices)
    if kind == "add":
        return _partwise(rewriter, scatter, z, updates, *indices)
    (a, b), (c, d) = parts(z), parts(updates)
    if kind == "mul":  # Lengths multiply and angles add.
        length = scatter(full(a.type, 1), hypot(c, d), *indices)
        angle = scatter.replace(combiner="add")(zeros(a.type), atan2(d, c), *indices)
        factor: Pair = tuple(mul(length, part) for part in cos_and_sin(angle))
        is_kept = bit_and(equal(length, 1), equal(angle, 0))
        return select(is_kept, z, make_complex(*product((a, b), factor)))
    best, worst = scatter(a, c, *indices), math.inf if kind == "min" else -math.inf
    ties = select(equal(a, best), b, worst), select(equal(c, gather(best, *indices)), d, worst)
    return make_complex(best, scatter(*ties, *indices))


COMPLEX_PAIRS: Rules = (
    (Convert, _convert),
    (Iota, _iota),
    (Part, _part),
    ((Add, Sub, Neg, Sum), on_complex(_partwise)),
    (tuple(FORMULAS), on_complex(_elementwise)),
    ((View, Concatenate, Select, Gather, DynamicSlice), on_complex(_move)),
    (tuple(_KINDS), on_complex(_halving)),
    (Cumulative, on_complex(_running)),
    (Scatter, on_complex(_scatter)),
)
