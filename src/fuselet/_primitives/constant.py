"""Array constants, for a user's derivative rule that captures one after its program closed."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fuselet._core import dtypes
from fuselet._core.array import Array, Concrete, Literal, to_numpy
from fuselet._core.primitive import Primitive
from fuselet._core.tracer import Tracer, leak_error
from fuselet._core.types import Type
from fuselet._primitives.movement import concatenate, reshape

_MAX_LITERALS = 16  # Up to this many elements become literals, which fuse.


class Held:
    """An array that compares by identity, as the parameter of a primitive must."""

    def __init__(self, array: Concrete) -> None:
        self.type, self.values = array.type, to_numpy(array)


class Constant(Primitive):
    held: Held

    opaque_fields = ("held",)

    def types(self, *operands: Type) -> Sequence[Type]:
        return (self.held.type,)

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        return (self.held.values,)


def embedded(array: Array) -> Array:
    """The values of an array, made by primitives without operands."""
    if isinstance(array, Tracer):
        raise leak_error(array)
    assert isinstance(array, Concrete)
    held = Held(array)
    if not 0 < array.size <= _MAX_LITERALS or array.dtype is dtypes.key:
        return Constant(held).bind()[0]
    literals = [Literal(value, array.dtype, array.weak_type) for value in held.values.flat]
    return reshape(concatenate([reshape(x, (1,)) for x in literals], 0), array.shape)
