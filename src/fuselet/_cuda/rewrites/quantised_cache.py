"""Let the decoding kernel read a quantised KV cache as it is stored.

    k = bf16(f32(codes) * scale[..., None])
    y = attention(q, k, v)                      =>      y = attention(q, codes, ..., scale, ...)

Otherwise every token would write the whole cache out in 16 bits, and read it again.
"""

from __future__ import annotations

from collections.abc import Sequence

from fuselet._compiler.rewrites.rewriter import Rewriter, Rules
from fuselet._composite.attention.options import TABLES
from fuselet._composite.attention.paged import PagedAttention
from fuselet._composite.attention.primitives import Attention
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._cuda.kernels.attention.select import QuantisedCacheAttention
from fuselet._primitives.arithmetic import Mul
from fuselet._primitives.elementwise import Convert
from fuselet._primitives.movement import Broadcast

_CODES = dtypes.float8_e4m3fn, dtypes.float8_e5m2, dtypes.int8


def _codes_and_scales(rewriter: Rewriter, x: Array) -> tuple[Array, Array] | None:
    if x.dtype != dtypes.float32 and (cast := rewriter.producer(x, Convert)):
        (x,) = cast.operands
    product = rewriter.producer(x, Mul)
    if not product or x.dtype != dtypes.float32 or x.shape[3] % 16:
        return None
    for first, second in product.operands, product.operands[::-1]:
        widened, spread = rewriter.producer(first, Convert), rewriter.producer(second, Broadcast)
        if widened and spread and widened.operands[0].dtype in _CODES:
            scales = spread.operands[0]
            if 3 not in spread.primitive.axes:
                return widened.operands[0], Broadcast(x.shape[:3], spread.primitive.axes)(scales)
    return None


def _read_as_stored(
    rewriter: Rewriter, attention: Attention | PagedAttention, *operands: Array
) -> Sequence[Array] | None:
    (q, k, v), options = operands[:3], attention.options
    is_plain = q.shape[1] == 1 and options.fused and not options.skips
    if not is_plain or {*TABLES, "scales"} & {*options.extras}:
        return None
    keys, values = _codes_and_scales(rewriter, k), _codes_and_scales(rewriter, v)
    if not (keys and values and keys[0].dtype == values[0].dtype):
        return None
    extras, table = operands[3 : options.arity], operands[options.arity :]
    call = QuantisedCacheAttention(options, tuple(attention.types(*(x.type for x in operands))))
    return call.bind(q, keys[0], values[0], *extras, keys[1], values[1], *table)


RULES: Rules = (((Attention, PagedAttention), _read_as_stored),)
