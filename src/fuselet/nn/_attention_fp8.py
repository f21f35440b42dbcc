"""The operands of attention in FP8, which `quant.attention` asks for through the trace context.

Their scales are powers of two. So the rounded values are exact in 16 bits as well, and the 16-bit
kernels of the backward pass multiply exactly the same numbers as the forward pass.
"""

from __future__ import annotations

import fuselet.numpy as xp
from fuselet import _formats
from fuselet._api.custom import custom_jvp
from fuselet._composite.attention.options import Operands
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.config import context
from fuselet._primitives.elementwise import stop_gradient
from fuselet._primitives.packing import largest

_FORMAT = dtypes.float8_e4m3fn


def is_asked_for() -> bool:
    return getattr(context().quantization, "fp8_attention", False)


@custom_jvp
def _rounded(x: Array, multiplier: Array) -> Array:
    data = _formats.saturated(x, multiplier, _FORMAT)
    values = _formats.scaled_within(data.astype(dtypes.float32), 1 / multiplier, x.dtype)
    return values.astype(x.dtype)


_rounded.defjvp(lambda primals, tangents: (_rounded(*primals), tangents[0]))


def in_fp8(operands: Operands[Array]) -> Operands[Array]:
    """With q, k and v rounded by their own amaxes. Gradients pass straight through the rounding.

    A non-finite value does not affect the scale. It becomes a NaN in the scores of its query or
    key, where a mask can hide it, so the values that the tensor cores multiply are all finite.
    """
    given = operands.q, operands.k, operands.v
    q_fits, k_fits, v_fits = fits = [xp.isfinite(x) for x in given]
    finite = [xp.where(kept, x, 0) for kept, x in zip(fits, given, strict=True)]
    amaxes = (_formats.tensor_amax(stop_gradient(x)) for x in finite)
    multipliers = [_formats.multiplier_for(amax, largest(_FORMAT), pow2=True) for amax in amaxes]
    q, k, v = map(_rounded, finite, multipliers)
    q, k = xp.where(q_fits, q, xp.nan), xp.where(k_fits & v_fits.all(-1, keepdims=True), k, xp.nan)
    scales = xp.broadcast_to(1 / xp.stack(multipliers), (len(q), 3))
    return operands._replace(q=q, k=k, v=v, scales=scales)
