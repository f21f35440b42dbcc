"""The base class of elementwise primitives, and select, the comparisons and the conversions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from fuselet._core import dtypes
from fuselet._core.array import Array, Literal
from fuselet._core.dtypes import DType
from fuselet._core.primitive import Operation, Tangents
from fuselet._core.sharding_rule import ShardingRule, axis_by_axis
from fuselet._core.source import located, warn
from fuselet._core.types import Shape, Type
from fuselet._primitives.movement import broadcast_to


def broadcast_shapes(name: str, *shapes: Shape) -> Shape:
    distinct = set(shapes) - {()}
    if len(distinct) < 2:
        return distinct.pop() if distinct else ()
    try:
        return np.broadcast_shapes(*distinct)
    except ValueError:
        shown = " and ".join(map(str, shapes))
        advice = "Counting from the last axis, sizes must be equal or 1."
        raise TypeError(located(f"{name} cannot broadcast the shapes {shown}. {advice}")) from None


class Elementwise(Operation):
    """A function of scalars, applied at each position. Narrow floats compute in float32.

    Calling one broadcasts its operands, so the primitive sees only equal shapes and literals.
    """

    function: ClassVar[Callable[..., Any]]
    accepts: ClassVar[frozenset[DType]] = dtypes.FLOATS
    cost: ClassVar[int] = 1  # About how many GPU instructions it takes.

    def __call__(self, *operands: Any) -> Array:
        model = next(x for x in reversed(operands) if isinstance(x, Array))
        arrays = [x if isinstance(x, Array) else Literal(x, model.dtype, True) for x in operands]
        shape = broadcast_shapes(self.name, *[x.type.shape for x in arrays])
        arrays = [x if isinstance(x, Literal) else broadcast_to(x, shape) for x in arrays]
        return self.bind(*arrays)[0]

    def type(self, *operands: Type) -> Type:
        dtype = operands[0].dtype
        if dtype in self.accepts and operands.count(operands[0]) == len(operands):
            return operands[0]
        if any(x.dtype != dtype for x in operands):
            shown = " and ".join(map(str, operands))
            advice = "Convert one with astype, or use fuselet.numpy, which promotes."
            raise TypeError(located(f"{self.name} needs equal dtypes, not {shown}. {advice}"))
        if dtype not in self.accepts:
            advice = "Convert the operand with astype."
            raise TypeError(located(f"{self.name} does not accept {dtype}. {advice}"))
        shape = max((x.shape for x in operands), key=len)
        return Type(shape, dtype, all(x.weak_type for x in operands))

    def _compute(self, operands: Sequence[np.ndarray]) -> np.ndarray:
        wide = [x.astype(dtypes.widened(x.dtype), copy=False) for x in operands]
        return np.asarray(type(self).function(*wide))

    def numpy(self, *operands: np.ndarray) -> np.ndarray:
        return self._compute(operands).astype(operands[0].dtype, copy=False)

    def tangent(self, primals: Sequence[Array], tangents: Tangents, result: Array) -> Array | None:
        raise self._no_derivative()

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        return self(*operands)

    def sharding_rule(self, *operands: Type) -> ShardingRule:
        return axis_by_axis(operands)


class Flat(Elementwise):
    """A function whose derivative is zero, such as a step."""

    def tangent(self, primals: Sequence[Array], tangents: Tangents, result: Array) -> None:
        return None


class Comparison(Elementwise):
    accepts = dtypes.COMPUTED
    symbol: ClassVar[str]

    def type(self, *operands: Type) -> Type:
        return super().type(*operands).with_dtype(dtypes.bool_)

    def numpy(self, *operands: np.ndarray) -> np.ndarray:
        return self._compute(operands)


class Equal(Comparison):
    accepts = dtypes.ALL | {dtypes.key}
    function, symbol = np.equal, "=="


class NotEqual(Comparison):
    accepts = dtypes.ALL | {dtypes.key}
    function, symbol = np.not_equal, "!="


class Less(Comparison):
    function, symbol = np.less, "<"


class LessEqual(Comparison):
    function, symbol = np.less_equal, "<="


class Select(Elementwise):
    """The second operand where the first is true, and the third elsewhere."""

    accepts = dtypes.ALL | {dtypes.key}

    def type(self, *operands: Type) -> Type:
        condition, *choices = operands
        if condition.dtype != dtypes.bool_:
            raise TypeError(located(f"select needs a boolean condition, not {condition}."))
        choice = super().type(*choices)
        return choice.with_shape(choice.shape or condition.shape)

    def numpy(self, *operands: np.ndarray) -> np.ndarray:
        return np.where(*operands)

    def tangent(self, primals: Sequence[Array], tangents: Tangents, result: Array) -> Array | None:
        return self(primals[0], *[0 if dx is None else dx for dx in tangents[1:]])

    def cotangents(self, cotangent: Array, condition: Array, yes: Any, no: Any) -> Tangents:
        return [
            None,
            self(condition, cotangent, 0) if isinstance(yes, Type) else None,
            self(condition, 0, cotangent) if isinstance(no, Type) else None,
        ]


class Convert(Elementwise):
    """Change the dtype. Floats become integers by truncation, saturating, with 0 for NaN.

    A complex number becomes a real one by losing its imaginary part.
    """

    dtype: DType
    weak_type: bool = False

    def type(self, *operands: Type) -> Type:
        (x,) = operands
        if (x.dtype is dtypes.key) != (self.dtype is dtypes.key):
            advice = "Use random.key_data or random.wrap_key_data."
            raise TypeError(located(f"cannot convert {x.dtype} to {self.dtype}. {advice}"))
        return Type(x.shape, self.dtype, self.weak_type)

    def numpy(self, *operands: np.ndarray) -> np.ndarray:
        x, dtype = operands[0], dtypes.storage(self.dtype)
        if x.dtype == dtype:
            return x
        if x.dtype in dtypes.COMPLEX and dtype in dtypes.REALS:
            x = x.real
        if x.dtype in dtypes.NIBBLES:
            x = x.astype(np.int8)
        if dtype in dtypes.NIBBLES and x.dtype in dtypes.INEXACT:
            x = Convert(dtypes.int8).numpy(x).clip(*dtypes.extremes(dtype))
        if x.dtype in dtypes.FLOATS and dtype in dtypes.INTEGERS:
            least, most = dtypes.extremes(dtype)
            x = np.nan_to_num(x.astype(np.float64))
            inside = np.clip(x, least, np.nextafter(float(most + 1), 0)).astype(dtype)
            return np.where(x >= most, dtype.type(most), inside)
        if x.dtype in dtypes.NARROW_FLOATS or dtype in dtypes.NARROW_FLOATS:
            x = x.astype(np.float32, copy=False)
        return x.astype(dtype, copy=False)

    def tangent(self, primals: Sequence[Array], tangents: Tangents, result: Array) -> Array:
        return self(tangents[0])

    def cotangents(self, cotangent: Array, x: Type) -> Tangents:
        if cotangent.dtype in dtypes.COMPLEX:  # Losing its imaginary part deserves no warning.
            return [Convert(x.dtype, x.weak_type)(cotangent)]
        return [convert(cotangent, x.dtype, x.weak_type)]


class Bitcast(Flat):
    """Read the same bits as another dtype of the same width."""

    dtype: DType

    def type(self, *operands: Type) -> Type:
        return operands[0].with_dtype(self.dtype)

    def numpy(self, *operands: np.ndarray) -> np.ndarray:
        return operands[0].view(dtypes.storage(self.dtype))


class Identity(Elementwise):
    """A marker that transformations can see, and that the compiler drops."""

    accepts = dtypes.ALL | {dtypes.key}

    def numpy(self, *operands: np.ndarray) -> np.ndarray:
        return operands[0]

    def decompose(self, *operands: Array) -> Sequence[Array]:
        return operands


class StopGradient(Flat, Identity):
    """The identity, with a derivative of zero."""

    def cotangents(self, cotangent: Array, *operands: Any) -> Tangents:
        return [cotangent]


equal, not_equal, less, less_equal = Equal(), NotEqual(), Less(), LessEqual()
select, stop_gradient = Select(), StopGradient()


def greater(a: Any, b: Any) -> Array:
    return less(b, a)


def greater_equal(a: Any, b: Any) -> Array:
    return less_equal(b, a)


def convert(x: Array, dtype: DType, weak_type: bool = False) -> Array:
    if x.dtype == dtype and x.weak_type == weak_type:
        return x
    if x.dtype in dtypes.COMPLEX and dtype in dtypes.REALS:
        problem = f"converting {x.type} to {dtype} discards the imaginary part."
        warn(f"{problem} If that is meant, take .real first.", np.exceptions.ComplexWarning)
    primitive = Convert(dtype, weak_type)
    if isinstance(x, Literal) and x._data is not None and x.dtype is not dtypes.key:
        with np.errstate(all="ignore"):
            return Literal(primitive.numpy(x._data)[()], primitive.type(x.type).dtype, weak_type)
    return primitive(x)


def bitcast(x: Array, dtype: DType) -> Array:
    return x if x.dtype == dtype else Bitcast(dtype)(x)
