"""Matmuls of quantised operands: `QuantizedArray`s, or plain FP8 arrays with their scales."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from fuselet import _formats
from fuselet import numpy as jnp
from fuselet._api.eager_jit import eager_jit
from fuselet._composite.scaled_matmul import scaled_dot
from fuselet._core import dtypes, pytree
from fuselet._core.array import Array, as_array
from fuselet._core.dtypes import DType
from fuselet._core.integers import rounded_up
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives import packing
from fuselet.quant._array import QuantizedArray
from fuselet.quant._layouts import FP8, as_scalar, as_wide_floats, one_of_dtypes
from fuselet.quant._quantizers import NVFP4Quantizer, ScaledFormat, global_factor

Operand = Array | QuantizedArray
_RESULTS = (*FP8, dtypes.bfloat16, dtypes.float16, dtypes.float32)


class MatmulScales(NamedTuple):
    """The factors of `a`, `b` and `c`, which decode them, and of the result, which encodes it."""

    a: ArrayLike
    b: ArrayLike
    c: ArrayLike | None = None
    d: ArrayLike | None = None


def _is_rotated(x: Operand) -> bool:
    return (
        isinstance(x, QuantizedArray)
        and isinstance(x.quantizer, NVFP4Quantizer)
        and x.quantizer.rht
    )


def _usable(x: Operand, other: Operand) -> Operand:
    """An operand whose scales run along its last axis, or else its plain values."""
    if not isinstance(x, QuantizedArray):
        return x
    known = isinstance(x.quantizer, ScaledFormat)
    # The Hadamard transform cancels only if both operands carry it along the contracted axis.
    if known and (not _is_rotated(x) or (_is_rotated(other) and getattr(other, "axis", 0) == -1)):
        if x.axis == -1:
            return x
        if x.axis == -2 and (transposed := x.quantizer.transposed(x)):
            return transposed
    return x.dequantize()


def _factors(x: Operand, k: int) -> tuple[Array, Array]:
    if isinstance(x, QuantizedArray):
        assert isinstance(x.quantizer, ScaledFormat)
        return x.quantizer._factors(x, k)
    return packing.padded(x, [k]), jnp.ones((1,) * x.ndim, dtypes.float32)


def _block_size(x: Operand) -> int:
    known = isinstance(x, QuantizedArray) and x.quantizer
    return (known._scaled_block or (1, 1))[1] if isinstance(known, ScaledFormat) else 1


def _stacked_gemm(
    a: tuple[Array, Array], b: tuple[Array, Array], dtype: DType, fast: bool
) -> Array:
    """Multiply (data, scales) pairs whose leading axes broadcast."""
    stack = jnp.broadcast_shapes(a[0].shape[:-2], b[0].shape[:-2])
    folds = b[0].ndim == 2  # A stack times one matrix is one tall GEMM.

    def flat(data: Array, scales: Array) -> tuple[Array, Array]:
        if data.ndim == 2 and folds:
            return data, scales

        def joined(x: Array) -> Array:
            x, (rows, columns) = jnp.broadcast_to(x, (*stack, *x.shape[-2:])), x.shape[-2:]
            count = math.prod(stack)
            return x.reshape((count * rows, columns) if folds else (count, rows, columns))

        data = joined(data)
        return data, scales.reshape((1,) * data.ndim) if scales.size == 1 else joined(scales)

    (left, left_scales), (right, right_scales) = flat(*a), flat(*b)
    result = scaled_dot(left, right, left_scales, right_scales, dtype, fast)
    return result.reshape(*stack, a[0].shape[-2], b[0].shape[-2])


@eager_jit
def _on_leaves(
    function: Callable[..., Any], structure: pytree.PyTreeDef, leaves: Sequence[Array], *static: Any
) -> Any:
    return function(*structure.unflatten(leaves), *static)


def _as_one_program(function: Callable[..., Any], trees: tuple[Any, ...], *static: Any) -> Any:
    leaves, structure = pytree.flatten(trees)
    return _on_leaves(function, structure, leaves, *static)


def gemm(a: Operand, b: Operand, dtype: DType, fast: bool = False) -> Array:
    """`a[..., M, K]` times `b[..., N, K]`, either of which may be quantised."""
    result: Array = _as_one_program(_gemm, (a, b), dtype, fast)
    return result


def _gemm(a: Operand, b: Operand, dtype: DType, fast: bool) -> Array:
    a, b = _usable(a, b), _usable(b, a)
    k = rounded_up(a.shape[-1], math.lcm(_block_size(a), _block_size(b)))
    later = [x for x in (a, b) if isinstance(x, QuantizedArray) and x.global_scale is not None]
    result = _stacked_gemm(_factors(a, k), _factors(b, k), dtypes.float32 if later else dtype, fast)
    result = packing.cropped(result, (a.shape[-2], b.shape[-2]))
    return (result * math.prod(map(global_factor, later)) if later else result).astype(dtype)


def _named_scales(scales: Any, needed: Mapping[str, bool]) -> dict[str, Any]:
    """Each FP8 matrix must have a scale, and no other may."""
    named = scales._asdict() if isinstance(scales, MatmulScales) else dict(scales or {})
    named = {name: scale for name, scale in named.items() if scale is not None}
    for name in sorted({*needed, *named}):
        if needed.get(name) and name not in named:
            advice = f"Pass scales={{{name!r}: ...}}."
            raise ValueError(located(f"the scale `{name}` of an FP8 matrix is missing. {advice}"))
        if name in named and not needed.get(name):
            reason = "only `a`, `b`, `c` and the result `d` have one, if they are plain FP8 arrays"
            raise ValueError(located(f"the scale `{name}` cannot be used: {reason}."))
    return named


def _with_scale(name: str, x: Array, scale: ArrayLike) -> tuple[Array, Array]:
    """`x[..., R, K]` with one scale, or with one for each of its R rows."""
    scale, rows = as_array(scale), x.shape[-2]
    if scale.size == 1:
        return x, as_scalar(f"the scale `{name}`", scale).reshape((1,) * x.ndim)
    allowed = (rows,), (rows, 1) if name == "a" else (1, rows)
    if scale.shape not in allowed:
        shapes = f"one number or of shape {allowed[1]}, not {scale.shape}"
        raise ValueError(located(f"the scale `{name}` must be {shapes}."))
    one_of_dtypes(f"the scale `{name}`", scale.dtype, (dtypes.float32,))
    return x, scale.reshape(*[1] * (x.ndim - 2), rows, 1)


def _swapped(b: Operand) -> Operand:
    if isinstance(b, QuantizedArray) and b.axis < -2:
        b = b.dequantize()
    return b.mT


def _matmul(
    a: Operand,
    b: Operand,
    c: Array | None,
    scales: dict[str, Array],
    alpha: Array | None,
    beta: Array,
    dtype: DType,
    return_amax: bool,
    fast: bool,
) -> Any:
    finished = c is None and alpha is None and dtype not in FP8 and not return_amax
    first = dtype if finished else dtypes.float32
    if isinstance(a, QuantizedArray) or isinstance(b, QuantizedArray):
        total = gemm(a, _swapped(b), first, fast)
    else:
        operands = _with_scale("a", a, scales["a"]), _with_scale("b", b.mT, scales["b"])
        total = _stacked_gemm(*operands, first, fast)
    if alpha is not None:
        total = alpha * total
    if c is not None:
        total += beta * as_scalar("the scale `c`", scales.get("c", 1.0)) * c.astype(total.dtype)
    if dtype in FP8:
        result = _formats.encoded(total, as_scalar("the scale `d`", scales["d"]), dtype)
    else:
        result = total.astype(dtype)
    return (result, _formats.tensor_amax(total)) if return_amax else result


def matmul(
    a: ArrayLike | QuantizedArray,
    b: ArrayLike | QuantizedArray,
    c: ArrayLike | None = None,
    *,
    scales: MatmulScales | Mapping[str, ArrayLike] | None = None,
    alpha: ArrayLike = 1.0,
    beta: ArrayLike = 0.0,
    out_dtype: DTypeLike | None = None,
    return_amax: bool = False,
    fast_accum: bool = False,
) -> Any:
    """`alpha * a @ b + beta * c` in float32, for `a[..., M, K]` and `b[..., K, N]`.

    Each plain FP8 matrix is multiplied by its entry of `scales`; those of `a` and `b` may be one
    for each row and column. An FP8 result is multiplied by the scale `d` and saturates, and its
    amax is taken before that. The result has the dtype of `c`, or else of `a`.
    """
    left, right = (x if isinstance(x, QuantizedArray) else as_array(x) for x in (a, b))
    plain = isinstance(left, Array) and isinstance(right, Array)
    for name, x in ("`a`", left), ("`b`", right):
        if isinstance(x, Array):
            one_of_dtypes(name, x.dtype, FP8) if plain else as_wide_floats(name, x)
    if min(left.ndim, right.ndim) < 2 or left.shape[-1] != right.shape[-2]:
        shapes = f"{left.shape} and {right.shape}"
        raise ValueError(located(f"matmul needs [..., M, K] and [..., K, N], not {shapes}."))
    addend = None if c is None else as_array(c)
    if addend is None and isinstance(beta, int | float) and beta:
        raise ValueError(located(f"beta={beta} has nothing to multiply. Pass `c`."))
    default = (left if addend is None else addend).dtype
    dtype = one_of_dtypes("the result", default if out_dtype is None else out_dtype, _RESULTS)
    needed = {"a": plain, "b": plain, "c": addend is not None and addend.dtype in FP8}
    named = _named_scales(scales, needed | {"d": dtype in FP8})
    factor = None if isinstance(alpha, int | float) and alpha == 1 else as_scalar("`alpha`", alpha)
    operands = left, right, addend, named, factor, as_scalar("`beta`", beta)
    return _as_one_program(_matmul, operands, dtype, bool(return_amax), bool(fast_accum))
