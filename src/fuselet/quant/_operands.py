"""Rounding by the active recipe outside linear layers: for any tensor, and for attention."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fuselet import nn
from fuselet._composite.attention.options import LARGEST_FP8_VALUE, LARGEST_HEAD
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.typing import ArrayLike
from fuselet.quant import _context
from fuselet.quant._array import Quantizer
from fuselet.quant._linear import fake_quantize
from fuselet.quant._recipes import Role, without_history


def _active(role: Role) -> Quantizer | None:
    now = _context.current()
    return None if now.recipe is None or now.calibrating else without_history(now.recipe, role)


def rounded(x: ArrayLike, forward: bool, backward: bool, key: Array | None = None) -> Array:
    """`fake_quantize` in the active recipe's formats for inputs and for gradients."""
    formats = _active(Role.X) if forward else None, _active(Role.GRAD) if backward else None
    return fake_quantize(x, *formats, key=key) if any(formats) else as_array(x)


def _has_fp8_kernel(q: Array, v: Array, options: Mapping[str, Any]) -> bool:
    """Whether the FP8 kernel takes a call. Faulty ones go on to the errors of `nn.attention`."""
    if any(options.get(name) is not None for name in ("bias", "page_table", "context_axis")):
        return False
    sizes_fit = q.shape[-1:] <= (LARGEST_HEAD,) and v.shape[-1:] <= (LARGEST_FP8_VALUE,)
    return q.dtype in (dtypes.bfloat16, dtypes.float16) and sizes_fit and q.size * v.size > 0


def attention(q: ArrayLike, k: ArrayLike, v: ArrayLike, **options: Any) -> Any:
    """`nn.attention`, in FP8 if the active recipe has `fp8_dpa`.

    Queries, keys, values and the output's gradient are rounded to FP8 by their own amaxes. So are
    the probabilities, and Hopper runs the forward matmuls on FP8 tensor cores, for 16-bit operands
    with at most 128 value channels and no `bias`, `page_table` or `context_axis`.
    """
    now = _context.current()
    if not getattr(now.recipe, "fp8_dpa", False) or now.calibrating:
        return nn.attention(q, k, v, **options)
    if _has_fp8_kernel(as_array(q), as_array(v), options):
        with _context.changed(fp8_attention=True):
            result = nn.attention(q, k, v, **options)
    else:
        result = nn.attention(*(rounded(x, True, False) for x in (q, k, v)), **options)
    if isinstance(result, tuple):
        return rounded(result[0], False, True), *result[1:]
    return rounded(result, False, True)
