"""The operators and NumPy-style methods of `Array`, which live here because they promote."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fuselet._api.eager_jit import eager_shortcut
from fuselet._api.transfer import device_put
from fuselet._core.array import Array
from fuselet._core.choices import Order
from fuselet._core.members import NumpyMembers
from fuselet._core.options import unsupported
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet.numpy import (
    _arithmetic,
    _complex,
    _conversion,
    _editing,
    _joining,
    _logic,
    _matrices,
    _moments,
    _products,
    _reductions,
    _selecting,
    _shapes,
    _sorting,
)
from fuselet.numpy._arguments import known
from fuselet.numpy._at import Indexer
from fuselet.numpy._getitem import get_item

_OPERANDS = Array, int, float, np.ndarray, np.generic, complex
_CONTAINERS = list, tuple, dict, set
_ROWS_AT_ONCE = 100  # Iterating splits off this many rows with each program.

_REFLECTED: dict[str, Callable[..., Any]] = {
    "add": _arithmetic.add,
    "sub": _arithmetic.subtract,
    "mul": _arithmetic.multiply,
    "truediv": _arithmetic.true_divide,
    "floordiv": _arithmetic.floor_divide,
    "mod": _arithmetic.remainder,
    "divmod": _arithmetic.divmod,
    "pow": _arithmetic.power,
    "matmul": _products.matmul,
    "and": _logic.bitwise_and,
    "or": _logic.bitwise_or,
    "xor": _logic.bitwise_xor,
    "lshift": _logic.left_shift,
    "rshift": _logic.right_shift,
}
_COMPARISONS: dict[str, Callable[..., Any]] = {
    "eq": _logic.equal,
    "ne": _logic.not_equal,
    "lt": _logic.less,
    "le": _logic.less_equal,
    "gt": _logic.greater,
    "ge": _logic.greater_equal,
}
# Each method is the function of the same name, with the array as its first argument.
_FUNCTIONS = {
    _arithmetic: "round",
    _complex: "conjugate",
    _conversion: "view",
    _editing: "choose",
    _joining: "repeat",
    _matrices: "diagonal trace",
    _moments: "mean std var",
    _products: "dot",
    _reductions: "all any argmax argmin cumprod cumsum max min prod ptp sum",
    _selecting: "nonzero take",
    _shapes: "ravel squeeze swapaxes",
    _sorting: "argpartition argsort searchsorted sort",
}


def _defer(other: Any) -> Any:
    """Let the other operand try, unless Python would then repeat or compare a container."""
    if isinstance(other, _CONTAINERS):
        advice = "Convert it with fuselet.numpy.array."
        raise TypeError(located(f"cannot combine an array with a {type(other).__name__}. {advice}"))
    return NotImplemented


def _operators(function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def forward(self: Array, other: Any) -> Any:
        if isinstance(other, _OPERANDS) or hasattr(other, "__jax_array__"):
            return function(self, other)
        return _defer(other)

    def reflected(self: Array, other: Any) -> Any:
        if isinstance(other, _OPERANDS) or hasattr(other, "__jax_array__"):
            return function(other, self)
        return _defer(other)

    return forward, reflected


def _rows(self: Array) -> Iterator[Array]:
    if not self.shape:
        raise TypeError(located("cannot iterate over a scalar array, which has no axes."))
    if 0 < len(self) <= _ROWS_AT_ONCE:
        return iter(_joining.unstack(self))
    starts = range(0, len(self), _ROWS_AT_ONCE)
    chunks = (get_item(self, slice(start, start + _ROWS_AT_ONCE)) for start in starts)
    return (row for chunk in chunks for row in _joining.unstack(chunk))


def _refuse_assignment(self: Array, index: Any, value: Any) -> None:
    raise TypeError(located("arrays are immutable. For `x[i] = y`, write `x = x.at[i].set(y)`."))


def _contains(self: Array, value: ArrayLike) -> bool:
    return bool(_reductions.any(_logic.equal(self, value)))


def _round(self: Array, ndigits: int | None = None) -> Array:
    rounded = _arithmetic.round(self, ndigits or 0)
    return _conversion.astype(rounded, int) if ndigits is None else rounded


@eager_shortcut
def astype(self: Array, dtype: DTypeLike | None, copy: bool = False, device: Any = None) -> Array:
    """Convert to a dtype."""
    return _conversion.astype(self, dtype, copy=copy, device=device)


def clip(self: Array, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Array:
    """The elements, limited to a range."""
    return _arithmetic.clip(self, min, max)


def compress(self: Array, condition: ArrayLike, axis: int | None = None, **options: Any) -> Array:
    """The slices along an axis for which a vector is true."""
    return _selecting.compress(condition, self, axis, **options)


def copy(self: Array) -> Array:
    """An array with the same values and memory of its own."""
    return _conversion.copy(self)


def item(self: Array, *args: int) -> Any:
    """The only element, or the one at a position, as a Python number."""
    return known(self, "calls item() on").item(*args)


@eager_shortcut
def reshape(self: Array, *args: Any, order: Order = "C", out_sharding: Any = None) -> Array:
    """The same elements under a shape, given as a tuple or size by size."""
    shape = args[0] if len(args) == 1 else args
    return _shapes.reshape(self, shape, order, out_sharding=out_sharding)


def to_device(self: Array, device: Any, *, stream: Any = None) -> Array:
    """The array on a device, as `device_put` gives it."""
    unsupported("to_device", stream=stream)
    placed: Array = device_put(self, device)
    return placed


def tobytes(self: Array, order: Any = "C") -> bytes:
    """The bytes of the elements."""
    return known(self, "calls tobytes() on").tobytes(order)


def tolist(self: Array) -> Any:
    """The elements as nested lists of Python numbers."""
    return known(self, "calls tolist() on").tolist()


@eager_shortcut
def transpose(self: Array, *args: Any) -> Array:
    """Permute the axes, given as a tuple or one by one, or by default reverse them."""
    return _shapes.transpose(self, args[0] if len(args) == 1 else args or None)


def attach() -> None:
    """Give `Array` its members."""
    members: dict[str, Any] = {
        "__abs__": _arithmetic.absolute,
        "__contains__": _contains,
        "__getitem__": get_item,
        "__invert__": _logic.invert,
        "__iter__": _rows,
        "__neg__": _arithmetic.negative,
        "__pos__": _arithmetic.positive,
        "__round__": _round,
        "__setitem__": _refuse_assignment,
        "T": property(_shapes.transpose),
        "at": property(Indexer),
        "conj": _complex.conjugate,
        "flatten": _shapes.ravel,
        "imag": property(_complex.imag),
        "itemsize": property(lambda self: self.dtype.itemsize, doc="The bytes in one element."),
        "mT": property(_shapes.matrix_transpose),
        "nbytes": property(lambda self: self.type.nbytes, doc="The bytes in all elements."),
        "real": property(_complex.real),
    }
    own = astype, clip, compress, copy, item, reshape, to_device, tobytes, tolist, transpose
    for method in own:
        members[method.__name__] = method
    for module, names in _FUNCTIONS.items():
        members.update({name: getattr(module, name) for name in names.split()})
    for name, function in _REFLECTED.items():
        members[f"__{name}__"], members[f"__r{name}__"] = _operators(function)
    for name, function in _COMPARISONS.items():
        members[f"__{name}__"], _ = _operators(function)
    for name, member in members.items():
        setattr(NumpyMembers, name, member)
