"""`x.at[index]`, through which an immutable array gives updated copies."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fuselet._api.constraints import takes_out_sharding
from fuselet._core.array import Array
from fuselet._core.promotion import common_kind
from fuselet._core.typing import ArrayLike
from fuselet._primitives import movement
from fuselet._primitives.elementwise import select
from fuselet._primitives.indexing import Combiner
from fuselet._primitives.promotion import converted
from fuselet.lax._control_loops import fori_loop
from fuselet.numpy._arithmetic import negative, power, true_divide
from fuselet.numpy._conversion import asarray
from fuselet.numpy._creation import zeros
from fuselet.numpy._indexing import read, update
from fuselet.numpy._positions import as_mode, expects_in_range
from fuselet.numpy._subscripts import Subscript, parse
from fuselet.numpy._vectorize import vectorize


def _updater(
    name: str, doc: str, apply: Callable[[Array, ArrayLike, Callable[..., Array]], Array]
) -> Callable[..., Array]:
    """A method of `Reference`. `apply(x, values, write)` calls `write(x, values, combiner)`."""

    @takes_out_sharding
    def method(
        self: Reference,
        values: ArrayLike,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Any = None,
        out_sharding: Any = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        selection, starts, indices = self._subscript(wrap_negative_indices, mode)
        options = as_mode(mode, "fill"), wrap_negative_indices, unique_indices, indices_are_sorted

        def write(x: Array, values: ArrayLike, combiner: Combiner) -> Array:
            return update(x, values, selection, starts, indices, combiner, *options)

        return apply(
            self.array, asarray(values) if isinstance(values, list | tuple) else values, write
        )

    method.__name__, method.__qualname__, method.__doc__ = name, f"Reference.{name}", doc
    return method


def _combining(combiner: Combiner) -> Callable[..., Array]:
    return lambda x, values, write: write(x, values, combiner)


def _subtracting(x: Array, values: ArrayLike, write: Callable[..., Array]) -> Array:
    return write(x, negative(converted(values, *common_kind(x, values))), "add")


def _products(x: Array, values: ArrayLike, write: Callable[..., Array]) -> Array:
    """For each position of `x`, the product of the values that are given for it."""
    return write(movement.full(x.type, 1), values, "mul")


def _dividing(x: Array, values: ArrayLike, write: Callable[..., Array]) -> Array:
    return true_divide(x, _products(x, values, write))


def _raising(x: Array, values: ArrayLike, write: Callable[..., Array]) -> Array:
    return power(x, _products(x, values, write))


class Reference:
    """Some elements of an array. Updates out of range are dropped, unless `mode` is "clip"."""

    __slots__ = ("array", "index")

    def __init__(self, array: Array, index: Any) -> None:
        self.array, self.index = array, index

    def _subscript(self, wrap: bool, mode: Any) -> Subscript:
        return parse(self.index, self.array.shape, wrap, expects_in_range(mode))

    @takes_out_sharding
    def get(
        self,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Any = None,
        fill_value: ArrayLike | None = None,
        out_sharding: Any = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        """The elements. Out of range they are the nearest ones, or with mode "fill" a filler."""
        subscript = self._subscript(wrap_negative_indices, mode)
        return read(
            self.array, *subscript, as_mode(mode, "clip"), wrap_negative_indices, fill_value
        )

    def apply(
        self,
        func: Callable[[Array], ArrayLike],
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Any = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        """Apply a function of scalars to the elements, once for each index."""
        x, options = self.array, {"mode": mode, "wrap_negative_indices": wrap_negative_indices}

        def applied(values: Array) -> Array:
            return converted(vectorize(func)(values), x.dtype)

        values = self.get(wrap_negative_indices=wrap_negative_indices)
        if unique_indices or not self._subscript(wrap_negative_indices, mode)[2]:
            return self.set(applied(values), **options)
        counts = Reference(zeros(x.shape, int), self.index).add(1, **options)
        times = Reference(counts, self.index).get(wrap_negative_indices=wrap_negative_indices)
        values = fori_loop(
            0, times.max(initial=0), lambda n, y: select(n < times, applied(y), y), values
        )
        return self.set(values, **options)

    set = _updater(
        "set", "Replace the elements. Of repeated indices, the last wins.", _combining("set")
    )
    add = _updater("add", "Add to the elements, once for each index.", _combining("add"))
    subtract = _updater("subtract", "Subtract from the elements.", _subtracting)
    multiply = mul = _updater("multiply", "Multiply the elements.", _combining("mul"))
    divide = _updater("divide", "Divide the elements.", _dividing)
    power = _updater("power", "Raise the elements to a power.", _raising)
    min = _updater("min", "Lower the elements to at most `values`.", _combining("min"))
    max = _updater("max", "Raise the elements to at least `values`.", _combining("max"))


class Indexer:
    """What `x.at` is: indexing it gives a `Reference`, as in `x.at[0].set(1)`."""

    __slots__ = ("array",)

    def __init__(self, array: Array) -> None:
        self.array = array

    def __getitem__(self, index: Any) -> Reference:
        return Reference(self.array, index)
