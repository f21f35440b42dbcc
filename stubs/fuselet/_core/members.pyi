# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fuselet._core.array import Array
from fuselet._core.axes import Axes
from fuselet._core.choices import ChooseMode, Order, Search, Side, TakeMode
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives.precision import PrecisionLike
from fuselet.numpy._at import Indexer

class NumpyMembers:
    __slots__ = ()
    @property
    def T(self) -> Array: ...
    def __abs__(x: Any, /) -> Array:
        """The magnitude."""
    def __add__(self, other: ArrayLike, /) -> Array: ...
    def __and__(self, other: ArrayLike, /) -> Array: ...
    def __contains__(self: Any, value: ArrayLike) -> bool: ...
    def __divmod__(self, other: ArrayLike, /) -> tuple[Array, Array]: ...
    def __eq__(self, other: object, /) -> Array: ...  # type: ignore[override]
    def __floordiv__(self, other: ArrayLike, /) -> Array: ...
    def __ge__(self, other: ArrayLike, /) -> Array: ...
    def __getitem__(x: Any, index: Any) -> Array:
        """`x[index]`, as in NumPy, except that positions out of range are clamped."""
    def __gt__(self, other: ArrayLike, /) -> Array: ...
    def __invert__(x: Any, /) -> Array:
        """`~x`."""
    def __iter__(self: Any) -> Iterator[Array]: ...
    def __le__(self, other: ArrayLike, /) -> Array: ...
    def __lshift__(self, other: ArrayLike, /) -> Array: ...
    def __lt__(self, other: ArrayLike, /) -> Array: ...
    def __matmul__(self, other: ArrayLike, /) -> Array: ...
    def __mod__(self, other: ArrayLike, /) -> Array: ...
    def __mul__(self, other: ArrayLike, /) -> Array: ...
    def __ne__(self, other: object, /) -> Array: ...  # type: ignore[override]
    def __neg__(x: Any, /) -> Array:
        """`-x`."""
    def __or__(self, other: ArrayLike, /) -> Array: ...
    def __pos__(x: Any, /) -> Array:
        """`+x`."""
    def __pow__(self, other: ArrayLike, /) -> Array: ...
    def __radd__(self, other: ArrayLike, /) -> Array: ...
    def __rand__(self, other: ArrayLike, /) -> Array: ...
    def __rdivmod__(self, other: ArrayLike, /) -> tuple[Array, Array]: ...
    def __rfloordiv__(self, other: ArrayLike, /) -> Array: ...
    def __rlshift__(self, other: ArrayLike, /) -> Array: ...
    def __rmatmul__(self, other: ArrayLike, /) -> Array: ...
    def __rmod__(self, other: ArrayLike, /) -> Array: ...
    def __rmul__(self, other: ArrayLike, /) -> Array: ...
    def __ror__(self, other: ArrayLike, /) -> Array: ...
    def __round__(self: Any, ndigits: int | None = None) -> Array: ...
    def __rpow__(self, other: ArrayLike, /) -> Array: ...
    def __rrshift__(self, other: ArrayLike, /) -> Array: ...
    def __rshift__(self, other: ArrayLike, /) -> Array: ...
    def __rsub__(self, other: ArrayLike, /) -> Array: ...
    def __rtruediv__(self, other: ArrayLike, /) -> Array: ...
    def __rxor__(self, other: ArrayLike, /) -> Array: ...
    def __setitem__(self: Any, index: Any, value: Any) -> None: ...
    def __sub__(self, other: ArrayLike, /) -> Array: ...
    def __truediv__(self, other: ArrayLike, /) -> Array: ...
    def __xor__(self, other: ArrayLike, /) -> Array: ...
    def all(
        a: Any,
        axis: Axes = None,
        out: None = None,
        keepdims: bool = False,
        *,
        where: ArrayLike | None = None,
    ) -> Array:
        """Whether no element along some axes is zero."""
    def any(
        a: Any,
        axis: Axes = None,
        out: None = None,
        keepdims: bool = False,
        *,
        where: ArrayLike | None = None,
    ) -> Array:
        """Whether some element along some axes is not zero."""
    def argmax(
        a: Any, axis: int | None = None, out: None = None, keepdims: bool | None = None
    ) -> Array:
        """The position of the first greatest element, or of the first NaN."""
    def argmin(
        a: Any, axis: int | None = None, out: None = None, keepdims: bool | None = None
    ) -> Array:
        """The position of the first least element, or of the first NaN."""
    def argpartition(a: Any, kth: int, axis: int = -1) -> Array:
        """The positions of the least elements up to number `kth`, and then the others as they come."""
    def argsort(
        a: Any,
        axis: int | None = -1,
        *,
        kind: None = None,
        order: None = None,
        stable: bool = True,
        descending: bool = False,
        dtype: DTypeLike | None = None,
    ) -> Array:
        """The positions that sort an axis. Equal elements keep their order, even when descending."""
    def astype(self: Any, dtype: DTypeLike | None, copy: bool = False, device: Any = None) -> Array:
        """Convert to a dtype."""
    @property
    def at(self) -> Indexer: ...
    def choose(
        a: Any,
        choices: Array | np.ndarray | Sequence[ArrayLike],
        out: None = None,
        mode: ChooseMode = "raise",
    ) -> Array:
        """At each position, the element of the choice that `a` names. Under `jit`, set a `mode`."""
    def clip(self: Any, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Array:
        """The elements, limited to a range."""
    def compress(self: Any, condition: ArrayLike, axis: int | None = None, **options: Any) -> Array:
        """The slices along an axis for which a vector is true."""
    def conj(x: Any, /) -> Array:
        """The complex conjugate."""
    def conjugate(x: Any, /) -> Array:
        """The complex conjugate."""
    def copy(self: Any) -> Array:
        """An array with the same values and memory of its own."""
    def cumprod(
        a: Any, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None
    ) -> Array:
        """Running products along an axis, or along the flattened array."""
    def cumsum(
        a: Any, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None
    ) -> Array:
        """Running sums along an axis, or along the flattened array."""
    def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
        """The diagonal of two axes, as a new last axis."""
    def dot(
        a: Any,
        b: ArrayLike,
        *,
        precision: PrecisionLike = None,
        preferred_element_type: DTypeLike | None = None,
        out_sharding: Any = None,
    ) -> Array:
        """Sum products over the last axis of `a` and the last but one of `b`, or its only one."""
    def flatten(a: Any, order: Order = "C", *, out_sharding: Any = None) -> Array:
        """All the elements, as a vector."""
    @property
    def imag(self) -> Array: ...
    def item(self: Any, *args: int) -> Any:
        """The only element, or the one at a position, as a Python number."""
    @property
    def itemsize(self) -> int: ...
    @property
    def mT(self) -> Array: ...
    def max(
        a: Any,
        axis: Axes = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike | None = None,
    ) -> Array:
        """The greatest element along some axes, or NaN if there is one."""
    def mean(
        a: Any,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        keepdims: bool = False,
        *,
        where: ArrayLike | None = None,
    ) -> Array:
        """The average along some axes."""
    def min(
        a: Any,
        axis: Axes = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike | None = None,
    ) -> Array:
        """The least element along some axes, or NaN if there is one."""
    @property
    def nbytes(self) -> int: ...
    def nonzero(a: Any, *, size: int | None = None, fill_value: Any = None) -> tuple[Array, ...]:
        """The coordinates of the elements that are not zero. Under `jit` it needs a static `size`."""
    def prod(
        a: Any,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike | None = None,
        promote_integers: bool = True,
    ) -> Array:
        """The product along some axes. Booleans and narrow integers become the default integer."""
    def ptp(a: Any, axis: Axes = None, out: None = None, keepdims: bool = False) -> Array:
        """The distance from the least element to the greatest."""
    def ravel(a: Any, order: Order = "C", *, out_sharding: Any = None) -> Array:
        """All the elements, as a vector."""
    @property
    def real(self) -> Array: ...
    def repeat(
        a: Any,
        repeats: ArrayLike,
        axis: int | None = None,
        *,
        total_repeat_length: int | None = None,
        out_sharding: Any = None,
    ) -> Array:
        """Repeat each element. Traced `repeats` need `total_repeat_length`, the size of the result."""
    def reshape(self: Any, *args: Any, order: Order = "C", out_sharding: Any = None) -> Array:
        """The same elements under a shape, given as a tuple or size by size."""
    def round(a: Any, decimals: int = 0, out: None = None) -> Array:
        """Round to a number of decimal places, and halves to even."""
    def searchsorted(
        a: Any,
        v: ArrayLike,
        side: Side = "left",
        sorter: ArrayLike | None = None,
        *,
        method: Search = "scan",
    ) -> Array:
        """Where to insert values to keep a vector sorted. All methods but "compare_all" bisect."""
    def sort(
        a: Any,
        axis: int | None = -1,
        *,
        kind: None = None,
        order: None = None,
        stable: bool = True,
        descending: bool = False,
    ) -> Array:
        """The elements in order along an axis, or with None those of the flattened array."""
    def squeeze(a: Any, axis: Axes = None) -> Array:
        """Remove some axes of size 1, or by default all of them."""
    def std(
        a: Any,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: ArrayLike | None = None,
        mean: ArrayLike | None = None,
        correction: float | None = None,
    ) -> Array:
        """The standard deviation along some axes. Where it is zero, so is its gradient."""
    def sum(
        a: Any,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike | None = None,
        promote_integers: bool = True,
    ) -> Array:
        """The sum along some axes. Booleans and narrow integers are summed as the default integer."""
    def swapaxes(a: Any, axis1: int, axis2: int) -> Array:
        """Exchange two axes."""
    def take(
        a: Any,
        indices: ArrayLike,
        axis: int | None = None,
        out: None = None,
        mode: TakeMode | None = None,
        unique_indices: bool = False,
        indices_are_sorted: bool = False,
        fill_value: ArrayLike | None = None,
    ) -> Array:
        """Slices at positions along an axis. Out of range they are fillers, or "clip" or "wrap"."""
    def to_device(self: Any, device: Any, *, stream: Any = None) -> Array:
        """The array on a device, as `device_put` gives it."""
    def tobytes(self: Any, order: Any = "C") -> bytes:
        """The bytes of the elements."""
    def tolist(self: Any) -> Any:
        """The elements as nested lists of Python numbers."""
    def trace(
        a: Any,
        offset: int = 0,
        axis1: int = 0,
        axis2: int = 1,
        dtype: DTypeLike | None = None,
        out: None = None,
    ) -> Array:
        """The sum along a diagonal of two axes."""
    def transpose(self: Any, *args: Any) -> Array:
        """Permute the axes, given as a tuple or one by one, or by default reverse them."""
    def var(
        a: Any,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: ArrayLike | None = None,
        mean: ArrayLike | None = None,
        correction: float | None = None,
    ) -> Array:
        """The variance along some axes, from deviations about the mean, so that nothing cancels."""
    def view(x: Any, dtype: DTypeLike | None = None, type: None = None) -> Array:
        """The same bytes as another dtype. If its width differs, the last axis changes in size."""
