"""A pytree as one vector, for optimisers and solvers that want one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.dtypes import DType
from fuselet._core.promotion import result_type
from fuselet._core.pytree import flatten
from fuselet._core.source import located
from fuselet._core.types import Type
from fuselet._core.typing import ArrayLike
from fuselet._primitives.elementwise import convert
from fuselet._primitives.movement import concatenate, reshape, split, zeros

__all__ = ["ravel_pytree"]


def ravel_pytree(pytree: Any) -> tuple[Array, Callable[[ArrayLike], Any]]:
    """All the leaves in one vector of their common dtype, and a function that undoes this.

    If the leaves share a dtype, that function takes a vector of any dtype, and keeps it.
    """
    leaves, structure = flatten(pytree)
    arrays = list(map(as_array, leaves))
    types = tuple(array.type.strong for array in arrays)
    dtype = result_type(*types) if types else dtypes.float32
    mixed, size = any(type.dtype != dtype for type in types), sum(type.size for type in types)

    def unravel(vector: ArrayLike) -> Any:
        vector = as_array(vector)
        if vector.shape != (size,) or (mixed and vector.dtype != dtype):
            raise TypeError(located(f"expected a {Type((size,), dtype)}, not a {vector.type}."))
        targets = types if mixed else tuple(type.with_dtype(vector.dtype) for type in types)
        return structure.unflatten(_pieces(vector, targets) if types else [])

    return _joined(arrays, dtype) if arrays else zeros(Type((0,), dtype)), unravel


@eager_jit
def _joined(arrays: Sequence[Array], dtype: DType) -> Array:
    return concatenate([reshape(convert(array, dtype), (array.size,)) for array in arrays], 0)


@eager_jit
def _pieces(vector: Array, types: tuple[Type, ...]) -> list[Array]:
    pairs = zip(split(vector, [type.size for type in types], 0), types, strict=True)
    return [convert(reshape(piece, type.shape), type.dtype) for piece, type in pairs]


def __dir__() -> list[str]:
    return __all__
