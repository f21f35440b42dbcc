"""Contractions written with labels: axes that share one are aligned, and summed unless kept.

A product of two arrays is one `dot_general`, or a broadcast multiplication if nothing is summed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from fuselet._composite.attention.handwritten.call import users_product
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.dtypes import DType
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives import arithmetic, movement
from fuselet._primitives.elementwise import convert
from fuselet._primitives.matmul import dot_general
from fuselet._primitives.movement import broadcast_in_dim, reshape, without
from fuselet._primitives.precision import PrecisionLike, is_exact
from fuselet._primitives.promotion import promote
from fuselet.numpy._arguments import dtype_or
from fuselet.numpy._matrices import diagonal

Labels = tuple[Hashable, ...]
_Dot = Callable[[Array, Array, Any], Array]  # Takes two operands and their dimension numbers.


class Term(NamedTuple):
    """An array with a label for each axis."""

    array: Array
    labels: Labels

    def axes(self, labels: Iterable[Hashable]) -> list[int]:
        return [self.labels.index(label) for label in labels]

    def ordered(self, labels: Labels) -> Array:
        return movement.transpose(self.array, self.axes(labels))

    def minus(self, axes: Sequence[int]) -> Labels:
        return tuple(label for axis, label in enumerate(self.labels) if axis not in axes)


def label_sizes(terms: Sequence[Term]) -> dict[Hashable, int]:
    """The size of each label. Axes of size 1 broadcast."""
    sizes: dict[Hashable, int] = {}
    for array, labels in terms:
        for label, size in zip(labels, array.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                shapes = " and ".join(str(term.array.shape) for term in terms)
                name = f"axis {label!r}" if isinstance(label, str) else "a batch axis"
                clash = f"{name} has the sizes {sizes[label]} and {size}"
                raise ValueError(located(f"cannot multiply the shapes {shapes}: {clash}."))
    return sizes


def _distinct(term: Term, sizes: dict[Hashable, int]) -> Term:
    """The term without the axes that broadcast, and with diagonals for repeated labels."""
    thin = [k for k, label in enumerate(term.labels) if term.array.shape[k] != sizes[label]]
    term = Term(reshape(term.array, without(term.array.shape, thin)), term.minus(thin))
    for label, count in Counter(term.labels).items():
        for _ in range(count - 1):
            pair = [axis for axis, other in enumerate(term.labels) if other == label][:2]
            term = Term(diagonal(term.array, 0, *pair), (*term.minus(pair), label))
    return term


def _summed(term: Term, needed: Labels, dtype: DType) -> Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    if not axes:
        return term
    return Term(movement.reduce_sum(convert(term.array, dtype), axes), term.minus(axes))


def _product(a: Term, b: Term, needed: Labels, dtype: DType, dot: _Dot, always: bool) -> Term:
    a, b = _summed(a, needed + b.labels, dtype), _summed(b, needed + a.labels, dtype)
    shared = [label for label in a.labels if label in b.labels]
    batch = tuple(label for label in needed if label in shared)
    summed = [label for label in shared if label not in needed]
    if not (summed or always):
        sizes = label_sizes([a, b])
        labels = tuple(label for label in needed if label in sizes)

        def spread(term: Term) -> Array:
            own = tuple(label for label in labels if label in term.labels)
            places = [labels.index(label) for label in own]
            shape = [sizes[label] for label in labels]
            return broadcast_in_dim(convert(term.ordered(own), dtype), shape, places)

        return Term(arithmetic.mul(spread(a), spread(b)), labels)
    rows, columns = a.minus(a.axes(shared)), b.minus(b.axes(shared))
    if batch + rows + columns != needed == batch + columns + rows:  # Swapping saves a transpose.
        a, b, rows, columns = b, a, columns, rows
    pairs = (a.axes(summed), b.axes(summed)), (a.axes(batch), b.axes(batch))
    return Term(dot(a.array, b.array, pairs), batch + rows + columns)


def contract(
    operands: Sequence[ArrayLike],
    labels: Sequence[Iterable[Hashable]],
    output: Iterable[Hashable],
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    path: Sequence[Sequence[int]] = (),
    own_dot: Callable[..., Any] | None = None,
) -> Array:
    """Multiply labelled arrays. Each step of `path` swaps some terms for their product."""
    arrays, output, exact = list(map(as_array, operands)), tuple(output), is_exact(precision)
    if preferred_element_type is None or not {x.dtype for x in arrays} <= dtypes.BYTE_FLOATS:
        arrays = promote(*arrays)
    dtype = dtype_or(preferred_element_type, arrays[0].dtype)
    weak_type = preferred_element_type is None and arrays[0].weak_type
    working = dtypes.int32 if dtype == dtypes.bool_ else dtype
    if arrays[0].dtype == dtypes.bool_:
        arrays = [convert(x, working) for x in arrays]

    def dot(a: Array, b: Array, pairs: Any) -> Array:
        if own_dot is None:
            return dot_general(a, b, pairs[0], pairs[1], working, exact, users_product)
        numbers = tuple((tuple(left), tuple(right)) for left, right in pairs)
        return as_array(own_dot(a, b, numbers, precision, preferred_element_type=working))

    terms = [Term(x, tuple(own)) for x, own in zip(arrays, labels, strict=True)]
    sizes = label_sizes(terms)
    terms = [_distinct(term, sizes) for term in terms]
    for step in path or [range(len(terms))]:
        result, *factors = (terms[position] for position in sorted(step))
        terms = [term for position, term in enumerate(terms) if position not in step]
        while factors:
            factor = factors.pop(0)
            later = (label for term in (*factors, *terms) for label in term.labels)
            needed = tuple(dict.fromkeys((*output, *later)))
            result = _product(result, factor, needed, working, dot, own_dot is not None)
        terms.append(result)
    return convert(_summed(terms[0], output, working).ordered(output), dtype, weak_type)
