"""The matmul of quantised operands with scales, which may run on FP8 or FP4 tensor cores."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NoReturn

from fuselet._composite.base import Composite
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.config import context
from fuselet._core.dtypes import DType
from fuselet._core.primitive import Operation, Tangents
from fuselet._core.sharding_rule import ShardingRule
from fuselet._core.source import located
from fuselet._core.types import Type
from fuselet._primitives.arithmetic import mul
from fuselet._primitives.elementwise import Identity, convert
from fuselet._primitives.matmul import matmul, swap_last
from fuselet._primitives.movement import reshape
from fuselet._primitives.packing import repeated
from fuselet._primitives.precision import is_exact


def decoded(data: Array, scales: Array) -> Array:
    """Float32 values, with each scale applied to its block."""
    return mul(convert(data, dtypes.float32), repeated(convert(scales, dtypes.float32), data.shape))


def _factors(data: Array, scales: Array) -> tuple[Array, list[Array]]:
    """A matmul operand, and its row scales if those can be applied after the matmul."""
    if scales.dtype not in dtypes.BYTE_FLOATS and scales.shape[-1] == 1:
        return data, [repeated(convert(scales, dtypes.float32), (*data.shape[:-1], 1))]
    # bfloat16 has 8 significant bits, so it holds the product of two 4-bit significands exactly.
    exact = {data.dtype, scales.dtype} <= dtypes.BYTE_FLOATS
    return convert(decoded(data, scales), dtypes.bfloat16 if exact else dtypes.float32), []


class ScaledMatmul(Composite, Operation):
    """From (a[B, M, K], b[B, N, K], a's scales, b's scales) to `[B, M, N]`, or all without B.

    Scales have the rank of their data, and each covers one of its equal blocks.
    """

    dtype: DType
    fast: bool = False  # Whether FP8 fast accumulation, in reduced precision, is allowed.
    blackwell: bool = False  # Whether MXFP8 and NVFP4 may go to tensor cores that have them.
    exact: bool = False  # Whether a float32 operand must not be rounded to TF32.

    def type(self, a: Type, b: Type, *scales: Type) -> Type:
        return Type((*a.shape[:-1], b.shape[-2]), self.dtype)

    def decompose(self, *operands: Array) -> Sequence[Array]:
        exact = self.exact or not {x.dtype for x in operands[:2]} & dtypes.BYTE_FLOATS
        return [self.via(lambda a, b: matmul(a, swap_last(b), dtypes.float32, exact), operands)]

    def via(self, multiply: Callable[[Array, Array], Array], operands: Sequence[Array]) -> Array:
        """The result, given a matmul from `a[..., M, K]` and `b[..., N, K]` to float32."""
        (a, rows), (b, columns) = _factors(*operands[::2]), _factors(*operands[1::2])
        result = multiply(a, b)
        for scales in rows + [reshape(x, (*x.shape[:-2], 1, x.shape[-2])) for x in columns]:
            result = mul(result, scales)
        return convert(result, self.dtype)

    def sharding_rule(self, a: Type, b: Type, *scales: Type) -> ShardingRule:
        m, k, n, *batch = range(a.ndim + 1)
        data = (*batch, m, k), (*batch, n, k)
        shared = [
            tuple(label if size > 1 else None for label, size in zip(labels, x.shape, strict=True))
            for labels, x in zip(data, scales, strict=True)
        ]
        return ShardingRule([*data, *shared], [(*batch, m, n)], [k], is_product=True)


def scaled_dot(
    a: Array, b: Array, a_scales: Array, b_scales: Array, dtype: DType, fast: bool = False
) -> Array:
    exact = dtypes.float32 in (a.dtype, b.dtype) and is_exact(None)
    return ScaledMatmul(dtype, fast, context().blackwell_formats, exact)(a, b, a_scales, b_scales)


class NotDifferentiable(Identity):
    """Marks what a derivative rule rounds. Differentiating the rule would silently give zeros."""

    def tangent(self, primals: Sequence[Array], tangents: Tangents, result: Array) -> NoReturn:
        raise NotImplementedError(
            located(
                "quant.linear has no second derivatives. Write the layer with `@` under "
                "quant.autocast(recipe, matmuls=True), or run it under autocast(enabled=False)."
            )
        )
