"""Keeps a channels-first network channels-last, from one convolution to the next.

    y = conv(x, v).transpose(0, 3, 1, 2)               y = conv(x, v)
    z = relu(y - y.mean((0, 2, 3))[:, None, None])  => z = relu(y - y.mean((0, 1, 2)))
    conv(z.transpose(0, 2, 3, 1), w)                   conv(z, w)

The transpose after a convolution is put off. Each operation on its result is done on the value as
it is stored, with the axes renumbered, until a later transpose cancels it. An operation that cannot
be renumbered, or the program's end, reads the transpose itself. A large transpose that leads to a
reduction is put off too, so that the reduction runs in the order of memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

from fuselet._compiler.rewrites.rewriter import Images, Op, Rewriter, Rules, rewrite_deeply
from fuselet._compiler.tuning import Tuning
from fuselet._composite.convolution import Convolution
from fuselet._composite.extension import Extend
from fuselet._composite.resampling import Resample
from fuselet._control.barrier import Barrier
from fuselet._core.array import Array, Literal
from fuselet._core.primitive import Operation, Primitive
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._core.types import Shape, dense_strides
from fuselet._primitives.elementwise import Elementwise
from fuselet._primitives.matmul import Matmul
from fuselet._primitives.movement import (
    Broadcast,
    Concatenate,
    Pad,
    Reduction,
    Reshape,
    Reverse,
    Slice,
    Split,
    Transpose,
    broadcast_in_dim,
    reshape,
)
from fuselet._primitives.packing import Saturate
from fuselet._primitives.window import Fold, Windows

_MAX_LOOKBACK = 8  # So many elementwise operations on broadcasts are redone in a stored order.
_RENUMBERED = (Elementwise, Reshape, Transpose, Slice, Pad, Reverse, Concatenate, Windows)


class _Part(NamedTuple):
    """A factor of an axis. Group norm's flattened axis has one for channels and one for pixels."""

    axis: int
    size: int
    stride: float  # In the stored value. Only the order of the strides matters once they are cut.


class _Layout(tuple[_Part, ...]):
    """The parts of all axes, in the order in which the program sees them."""

    @property
    def order(self) -> tuple[int, ...]:
        """The parts in the order in which they are stored."""
        return tuple(sorted(range(len(self)), key=lambda n: -self[n].stride))

    @property
    def stored(self) -> list[_Part]:
        return [self[n] for n in self.order]

    def positions(self, axes: Sequence[int]) -> tuple[int, ...]:
        """The axes of the stored value that hold these."""
        return tuple(n for n, part in enumerate(self.stored) if part.axis in axes)

    def runs(self) -> list[tuple[int, int]]:
        """Sizes and strides, with neighbours merged. They do not depend on the value's shape."""
        strides = dict(zip(self.order, dense_strides(_sizes(self.stored)), strict=True))
        runs: list[tuple[int, int]] = []
        for n, (_, size, _) in enumerate(self):
            if runs and runs[-1][1] == size * strides[n]:
                runs[-1] = runs[-1][0] * size, strides[n]
            elif size > 1:
                runs.append((size, strides[n]))
        return runs

    @classmethod
    def cut(cls, runs: Sequence[tuple[int, int]], shape: Shape) -> _Layout | None:
        """The layout of these runs under a shape, if its axes end where they can be divided."""
        pending, parts = list(reversed(runs)), list[_Part]()
        for axis, rest in enumerate(shape):
            if rest == 1:
                parts.append(_new_part(parts, axis, 1))
            while rest > 1:
                size, stride = pending.pop()
                if (taken := min(size, rest)) != math.gcd(size, rest):
                    return None
                parts.append(_Part(axis, taken, stride * size // taken))
                pending += [(size // taken, stride)] * (taken < size)
                rest //= taken
        return cls(parts)

    @classmethod
    def permuted(cls, shape: Shape, order: Sequence[int]) -> _Layout:
        """The layout of a value whose axes are stored in this order."""
        return cls(_Part(axis, size, -order.index(axis)) for axis, size in enumerate(shape))


def _sizes(parts: Sequence[_Part]) -> Shape:
    return tuple(part.size for part in parts)


def _new_part(parts: Sequence[_Part], axis: int, size: int) -> _Part:
    """A new axis is stored right after the one before it, as a window's taps follow its places."""
    return _Part(axis, size, parts[-1].stride if parts else math.inf)


def _comes_from_convolution(x: Atom, producers: Mapping[Variable, Equation]) -> bool:
    while isinstance(x, Variable) and (producer := producers.get(x)):
        if not isinstance(producer.primitive, Reshape | Transpose):
            return isinstance(producer.primitive, Convolution)
        x = producer.inputs[0]
    return False


def _is_own_product(x: Atom, program: Program) -> bool:
    """Such a matmul swaps its operands to transpose, as it does for the gradient of `x @ w.T`."""
    if not isinstance(x, Variable) or x.type.ndim != 2 or program.use_counts[x] > 1:
        return False
    return x in program.producers and isinstance(program.producers[x].primitive, Matmul)


def _renumbered(primitive: Operation, order: Sequence[int]) -> Operation:
    """An operation that treats each axis by itself, for an operand transposed by `order`."""
    if isinstance(primitive, Concatenate):
        return Concatenate(order.index(primitive.axis))
    if isinstance(primitive, Reverse):
        return Reverse(tuple(sorted(map(order.index, primitive.axes))))
    fields = primitive.parameters.items()
    return primitive.replace(**{name: tuple(each[n] for n in order) for name, each in fields})


def _viewed(rewriter: Rewriter, x: Array, *views: Reshape | Transpose) -> Array:
    """Record views without the rules, which would put them off again."""
    for view in views:
        if view not in (Reshape(x.shape), Transpose(tuple(range(x.ndim)))):
            (x,) = rewriter.record(view, [x])
    return x


class _Sinker:
    """The rules, and the stored value behind each transpose that they have put off."""

    def __init__(self, transposes: Container[tuple[Transpose, Shape]]) -> None:
        self.transposes = transposes  # These are put off, for operands of these shapes.
        self.put_off: dict[Atom, tuple[Array, list[tuple[int, int]]]] = {}

    def layout(self, rewriter: Rewriter, *arrays: Array) -> _Layout | None:
        """That of the first of the arrays whose transpose has been put off."""
        for x in arrays:
            found = self.put_off.get(rewriter.atom(x)) if x.ndim else None
            if found and (layout := _Layout.cut(found[1], x.shape)):
                return layout
        return None

    def stored(self, rewriter: Rewriter, x: Array, layout: _Layout, depth: int = 0) -> Array:
        """Any array of the layout's shape, with the axes that the layout stores."""
        if not x.ndim:
            return x
        shape, found = _sizes(layout.stored), self.put_off.get(rewriter.atom(x))
        if found and found[1] == layout.runs():
            return reshape(found[0], shape)
        match None if found else rewriter.producer(x, Operation):
            case Op(Broadcast(axes=axes), [source]):
                own = _Layout(x._replace(axis=axes.index(x.axis)) for x in layout if x.axis in axes)
                source = self.stored(rewriter, source, own, depth)
                return broadcast_in_dim(source, shape, layout.positions(axes))
            case Op(Elementwise() as function, operands) if depth < _MAX_LOOKBACK:
                if self.is_of_broadcasts(rewriter, x, depth):
                    return function(
                        *(self.stored(rewriter, y, layout, depth + 1) for y in operands)
                    )
        return _viewed(rewriter, x, Reshape(_sizes(layout)), Transpose(layout.order))

    def is_of_broadcasts(self, rewriter: Rewriter, x: Array, depth: int) -> bool:
        """Whether an array has no layout of its own, like the gradient of a mean."""
        if (made := rewriter.producer(x, Elementwise)) and depth < _MAX_LOOKBACK:
            return all(self.is_of_broadcasts(rewriter, y, depth + 1) for y in made.operands)
        return isinstance(x, Literal) or bool(rewriter.producer(x, Broadcast))

    def seen(self, rewriter: Rewriter, stored: Array, layout: _Layout, shape: Shape) -> Array:
        """The stored value as the program sees it."""
        if len(runs := layout.runs()) < 2 or not stored.size:
            return reshape(stored, shape)
        back = Transpose(Transpose(layout.order).inverse)
        x = _viewed(rewriter, stored, Reshape(_sizes(layout.stored)), back, Reshape(shape))
        self.put_off[rewriter.atom(x)] = stored, runs
        return x

    def transpose(self, rewriter: Rewriter, view: Transpose, x: Array) -> Array | None:
        shape = view.shape(x.shape)
        if layout := self.layout(rewriter, x):
            moved = _Layout(part for axis in view.order for part in layout if part.axis == axis)
            return self.seen(rewriter, self.stored(rewriter, x, layout), moved, shape)
        if (view, x.shape) not in self.transposes:
            return None
        return self.seen(rewriter, x, _Layout.permuted(shape, view.inverse), shape)

    def reshape(self, rewriter: Rewriter, view: Reshape, x: Array) -> Array | None:
        layout = self.layout(rewriter, x)
        if not (layout and _Layout.cut(layout.runs(), view.sizes)):
            return None
        return self.seen(rewriter, self.stored(rewriter, x, layout), layout, view.sizes)

    def elementwise(self, rewriter: Rewriter, function: Elementwise, *xs: Array) -> Array | None:
        if not (layout := self.layout(rewriter, *xs)):
            return None
        result = function(*(self.stored(rewriter, x, layout) for x in xs))
        return self.seen(rewriter, result, layout, max((x.shape for x in xs), key=len))

    def reduction(self, rewriter: Rewriter, reduce: Reduction, x: Array) -> Array | None:
        if not (layout := self.layout(rewriter, x)):
            return None
        result = reduce.replace(axes=layout.positions(reduce.axes))(
            self.stored(rewriter, x, layout)
        )
        kept = _Layout(part for part in layout if part.axis not in reduce.axes)
        return self.seen(rewriter, result, kept, reduce.type(x.type).shape)

    def broadcast(self, rewriter: Rewriter, view: Broadcast, x: Array) -> Array | None:
        if not (layout := self.layout(rewriter, x)) or 0 in view.sizes:
            return None
        parts: list[_Part] = []
        for axis, size in enumerate(view.sizes):
            own = [part._replace(axis=axis) for part in layout if view.axes[part.axis] == axis]
            parts += own or [_new_part(parts, axis, size)]
        grown = _Layout(parts)
        sizes, axes = _sizes(grown.stored), grown.positions(view.axes)
        result = broadcast_in_dim(self.stored(rewriter, x, layout), sizes, axes)
        return self.seen(rewriter, result, grown, view.sizes)

    def by_axes(self, rewriter: Rewriter, primitive: Operation, *xs: Array) -> Array | None:
        """A window's places and taps count as one axis."""
        layout = self.layout(rewriter, *xs)
        if not layout or len(layout) > xs[0].ndim:
            return None
        order = before = after = layout.order
        if isinstance(primitive, Fold):
            order = after = tuple(axis // 2 for axis in before if axis % 2 == 0)
        paired = tuple(2 * axis + half for axis in order for half in range(2))
        before = paired if isinstance(primitive, Fold) else before
        after = paired if isinstance(primitive, Windows) else after
        operands = (self.stored(rewriter, x, _Layout.permuted(x.shape, before)) for x in xs)
        result = _renumbered(primitive, order)(*operands)
        shape = primitive.type(*(x.type for x in xs)).shape
        return self.seen(rewriter, result, _Layout.permuted(shape, after), shape)

    def barrier(self, rewriter: Rewriter, barrier: Barrier, *xs: Array) -> list[Array] | None:
        layouts = [self.layout(rewriter, x) for x in xs]
        if not any(layouts):
            return None
        pairs = list(zip(xs, layouts, strict=True))
        results = barrier.bind(*(self.stored(rewriter, x, at) if at else x for x, at in pairs))
        each = zip(results, pairs, strict=True)
        return [self.seen(rewriter, y, at, x.shape) if at else y for y, (x, at) in each]

    def rules(self) -> Rules:
        table: Mapping[Any, Callable[..., Any]] = {
            Transpose: self.transpose,
            Reshape: self.reshape,
            Elementwise: self.elementwise,
            Reduction: self.reduction,
            Broadcast: self.broadcast,
            (Slice, Pad, Extend, Reverse, Concatenate, Windows, Fold, Resample): self.by_axes,
            Barrier: self.barrier,
            Primitive: _inline,
        }
        return tuple(table.items())


def _inline(rewriter: Rewriter, primitive: Primitive, *operands: Array) -> Sequence[Array] | None:
    is_call = primitive.programs and type(primitive).decompose is not Primitive.decompose
    return primitive.decompose(*operands) if is_call or isinstance(primitive, Split) else None


def _reduces(primitive: Primitive) -> bool:
    inner = (equation.primitive for body in primitive.programs for equation in body.equations)
    return isinstance(primitive, Reduction) or any(map(_reduces, inner))


def _worth_putting_off(program: Program, tuning: Tuning) -> set[tuple[Transpose, Shape]]:
    """The transposes of a convolution's channels, and the large ones that lead to a reduction."""
    found: set[tuple[Transpose, Shape]] = set()
    reduced: set[Atom] = set()
    # A quantiser's transposed reductions have kernels of their own.
    quantizes = any(isinstance(equation.primitive, Saturate) for equation in program.equations)
    for primitive, inputs, outputs, _ in reversed(program.equations):
        for body in primitive.programs:
            found |= _worth_putting_off(body, tuning)
        is_reduced = not reduced.isdisjoint(outputs)
        passes_on = isinstance(primitive, _RENUMBERED) or bool(primitive.programs)
        if _reduces(primitive) or (is_reduced and passes_on):
            reduced.update(inputs)
        if isinstance(primitive, Transpose) and primitive.order[-1] != len(primitive.order) - 1:
            x = inputs[0]
            is_large = is_reduced and not quantizes and x.type.size >= tuning.large_elements
            is_large = is_large and not _is_own_product(x, program)
            if is_large or (x.type.size and _comes_from_convolution(x, program.producers)):
                found.add((primitive, x.type.shape))
    return found


def with_channels_last(program: Program, tuning: Tuning, images: Images | None = None) -> Program:
    transposes = _worth_putting_off(program, tuning)
    return rewrite_deeply(program, _Sinker(transposes).rules(), images) if transposes else program
