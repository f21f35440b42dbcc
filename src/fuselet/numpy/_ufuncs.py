"""NumPy's ufuncs: functions of elements, with methods such as `reduce`, `outer` and `at`.

`add` and its kin stay plain functions, which are quicker to call, and carry a ufunc's members.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.axes import Axes, as_axes, as_axis
from fuselet._core.options import unsupported
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives import movement
from fuselet._primitives.cumulative import Kind
from fuselet._primitives.promotion import converted
from fuselet.lax import _windows
from fuselet.lax._control_loops import fori_loop, scan
from fuselet.lax._control_prefixes import associative_scan
from fuselet.numpy import _arithmetic, _logic, _math, _reductions, _selecting
from fuselet.numpy._arguments import dtype_or, only_copies, truth
from fuselet.numpy._conversion import asarray
from fuselet.numpy._creation import arange, full
from fuselet.numpy._joining import append, concatenate, roll
from fuselet.numpy._shapes import broadcast_to, expand_dims, moveaxis, ravel
from fuselet.numpy._vectorize import vectorize

_Function = Callable[..., Any]

_IDENTITIES: dict[_Function, Any] = {
    **dict.fromkeys((_arithmetic.add, _logic.bitwise_or, _logic.bitwise_xor), 0),
    **dict.fromkeys((_arithmetic.maximum, _arithmetic.minimum, _arithmetic.subtract), None),
    **dict.fromkeys((_logic.logical_or, _logic.logical_xor), False),
    **dict.fromkeys((_math.logaddexp, _math.logaddexp2), -math.inf),
    _arithmetic.multiply: 1,
    _logic.bitwise_and: -1,
    _logic.logical_and: True,
}
# The functions that have a reduction and a running form of their own, and a method of `x.at[i]`.
_FOLDS: dict[_Function, tuple[_Function, Kind]] = {
    _arithmetic.add: (_reductions.sum, "sum"),
    _arithmetic.multiply: (_reductions.prod, "product"),
    **dict.fromkeys((_arithmetic.maximum, _logic.logical_or), (_reductions.max, "max")),
    **dict.fromkeys((_arithmetic.minimum, _logic.logical_and), (_reductions.min, "min")),
}
_UPDATES: dict[_Function, str] = {
    _arithmetic.add: "add",
    _arithmetic.subtract: "subtract",
    _arithmetic.multiply: "multiply",
    _arithmetic.maximum: "max",
    _arithmetic.minimum: "min",
}
_BUILT_IN = (*_IDENTITIES, _arithmetic.negative)
_MEMBERS = "accumulate", "at", "identity", "nargs", "nin", "nout", "outer", "reduce", "reduceat"


class _OrBuiltIn(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return super().__instancecheck__(instance) or any(instance is x for x in _BUILT_IN)


class ufunc(metaclass=_OrBuiltIn):
    """A function of `nin` scalars that broadcasts over arrays. `frompyfunc` makes one."""

    def __init__(
        self,
        func: _Function,
        /,
        nin: int,
        nout: int,
        *,
        name: str | None = None,
        nargs: int | None = None,
        identity: Any = None,
    ) -> None:
        self._function = func if func in _BUILT_IN else vectorize(func)
        self._is_associative = _IDENTITIES.get(func) is not None
        self.__name__ = name or getattr(func, "__name__", "ufunc")
        self.nin, self.nout, self.nargs, self.identity = nin, nout, nargs or nin, identity

    def __repr__(self) -> str:
        return f"<ufunc {self.__name__!r}>"

    def __call__(self, *args: ArrayLike, out: None = None, where: None = None) -> Any:
        unsupported(self.__name__, out=out, where=where)
        return self._function(*args)

    def _operand(self, a: ArrayLike, dtype: DTypeLike | None = None) -> Array:
        """An array in the dtype that combining its elements gives."""
        if (self.nin, self.nout) != (2, 1):
            raise ValueError(located(f"{self.__name__} must make one result of two operands."))
        x = truth(a) if isinstance(self.identity, bool) and self._is_associative else as_array(a)
        return converted(x, dtype_or(dtype, self._function(*[full((), 1, x.dtype)] * 2).dtype))

    def _combine(self, total: Array, x: Array) -> Array:
        return converted(self._function(total, x), total.dtype)

    def outer(self, A: ArrayLike, B: ArrayLike, /) -> Array:
        """Apply the function to each element of `A` with each of `B`."""
        a, b = as_array(A), as_array(B)
        result: Array = self._function(movement.reshape(a, a.shape + (1,) * b.ndim), b)
        return result

    def reduce(
        self,
        a: ArrayLike,
        axis: Axes = 0,
        dtype: DTypeLike | None = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike | None = None,
    ) -> Array:
        """Combine the elements along some axes, from the first on."""
        unsupported("reduce", out=out)
        x = self._operand(a, dtype)
        axes, start = as_axes(axis, x.ndim), self.identity if initial is None else initial
        if self._function in _FOLDS:
            start = start if x.dtype == dtypes.bool_ else initial
            fold = _FOLDS[self._function][0]
            total: Array = fold(x, axes, keepdims=keepdims, initial=start, where=where)
            return converted(total, dtype_or(dtype, total.dtype))
        if self._is_associative:
            neutral = as_array(self.identity).astype(x.dtype)
            x = x if where is None else _selecting.where(where, x, neutral)
            total = _windows.reduce(x, as_array(start).astype(x.dtype), self._combine, axes)
        else:
            total = self._in_turn(x, axes, start, True if where is None else where)
        return expand_dims(total, axes) if keepdims else total

    def _in_turn(self, x: Array, axes: tuple[int, ...], start: Any, where: ArrayLike) -> Array:
        shape = math.prod(x.shape[axis] for axis in axes), *movement.without(x.shape, axes)
        rows, counted = (
            moveaxis(broadcast_to(y, x.shape), axes, range(len(axes))).reshape(shape)
            for y in (x, where)
        )
        if start is None:
            if where is not True or not len(rows):
                raise ValueError(located(f"{self.__name__} has no identity, so give `initial`."))
            start, rows, counted = rows[0], rows[1:], counted[1:]

        def step(total: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
            return _selecting.where(row[1], self._combine(total, row[0]), total), None

        return scan(step, full(shape[1:], start, x.dtype), (rows, counted))[0]

    def accumulate(
        self, a: ArrayLike, axis: int = 0, dtype: DTypeLike | None = None, out: None = None
    ) -> Array:
        """Combine each element along an axis with all before it."""
        unsupported("accumulate", out=out)
        x = self._operand(a, dtype)
        if self._function in _FOLDS:
            kind = _FOLDS[self._function][1]
            return _reductions.running(kind, x, axis, x.dtype if kind in ("max", "min") else dtype)
        if self._is_associative or not x.shape[axis]:
            return associative_scan(self._combine, x, axis=axis)
        rows = moveaxis(x, axis, 0)
        later = scan(lambda total, row: (self._combine(total, row),) * 2, rows[0], rows[1:])[1]
        return moveaxis(concatenate([rows[:1], later]), 0, axis)

    def reduceat(
        self,
        a: ArrayLike,
        indices: Any,
        axis: int = 0,
        dtype: DTypeLike | None = None,
        out: None = None,
    ) -> Array:
        """Reduce from each index up to the next. If that is no greater, take the one element."""
        unsupported("reduceat", out=out)
        x = self._operand(a, dtype)
        rows, starts = moveaxis(x, as_axis(axis, x.ndim), 0), ravel(asarray(indices))
        totals, places = rows[starts], starts + 1
        counts = (append(starts, len(rows))[1:].clip(0, len(rows)) - places).clip(0)

        def extended(totals: Array, runs: Array, places: Array, wanted: Array) -> Array:
            new = self._combine(totals, runs[places])
            return _selecting.where(expand_dims(wanted, range(1, x.ndim)), new, totals)

        if not (self._is_associative or self._function in _FOLDS):
            rest = counts.max(initial=0)
            totals = fori_loop(
                0, rest, lambda n, y: extended(y, rows, places + n, n < counts), totals
            )
            return moveaxis(totals, 0, axis)
        # A span is one run for each bit of its length. `rows[i]` becomes the run that starts at i.
        for width in (1 << bit for bit in range(len(rows).bit_length())):
            totals = extended(totals, rows, places, counts & width != 0)
            places, rows = places + (counts & width), self._combine(rows, roll(rows, -width, 0))
        return moveaxis(totals, 0, axis)

    def at(
        self, a: ArrayLike, indices: Any, b: ArrayLike | None = None, /, *, inplace: bool = True
    ) -> Array:
        """Update elements by the function, once for each index. It needs `inplace=False`."""
        only_copies(inplace)
        x = as_array(a)
        if b is None:
            return x.at[indices].apply(self._function)
        if self._function in _UPDATES:
            updated: Array = getattr(x.at[indices], _UPDATES[self._function])(b)
            return updated
        places = arange(x.size).reshape(x.shape).at[indices].get(mode="fill", fill_value=x.size)

        def step(flat: Array, pair: tuple[Array, Array]) -> tuple[Array, None]:
            return flat.at[pair[0]].set(self._combine(flat[pair[0]], pair[1])), None

        pairs = ravel(places), ravel(broadcast_to(b, places.shape))
        return scan(step, ravel(x), pairs)[0].reshape(x.shape)


def frompyfunc(func: _Function, /, nin: int, nout: int, *, identity: Any = None) -> ufunc:
    """A `ufunc` from a function of scalars."""
    return ufunc(func, nin, nout, identity=identity)


def attach() -> None:
    """Give the built-in functions their members."""
    for function in _BUILT_IN:
        made = ufunc(function, 1 + (function in _IDENTITIES), 1, identity=_IDENTITIES.get(function))
        vars(function).update({name: getattr(made, name) for name in _MEMBERS})
