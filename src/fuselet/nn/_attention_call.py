"""What the attention functions share: checking their operands, and applying the primitive."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import reduce
from numbers import Real
from typing import Any, NamedTuple

import fuselet.numpy as xp
from fuselet._composite.attention.options import FUSED_DTYPES, LARGEST_HEAD, Operands, Options
from fuselet._composite.attention.paged import PagedAttention, gather_pages
from fuselet._composite.attention.primitives import Attention, pad_heads
from fuselet._composite.attention.score_map import ScoreMap, soft_cap
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.config import context
from fuselet._core.source import located, warn
from fuselet._core.tracer import Tracer
from fuselet._core.types import Shape
from fuselet._core.typing import ArrayLike
from fuselet._primitives.arithmetic import add
from fuselet._primitives.elementwise import convert
from fuselet._primitives.movement import slice_axis
from fuselet._primitives.precision import is_exact
from fuselet.nn import _attention_fp8


def complaint(message: str) -> ValueError:
    return ValueError(located(f"attention: {message}"))


def check_heads(q: Array, k: Array, v: Array) -> None:
    """Raise unless these fit together as [batch, length, heads, channels]."""
    problems = {
        "need one dtype; convert them with astype": not q.dtype == k.dtype == v.dtype,
        "must be floats; convert them with astype": q.dtype not in dtypes.FLOATS,
        "need one batch size": not q.shape[0] == k.shape[0] == v.shape[0],
        "need as many keys as values, with as many heads": k.shape[1:3] != v.shape[1:3],
        "need one head size for queries and keys": q.shape[3] != k.shape[3],
        "need a number of query heads that is a multiple of the number of key heads": (
            not k.shape[2] or q.shape[2] % k.shape[2]
        ),
    }
    for problem, found in problems.items():
        if found:
            given = f"query {q.type}, key {k.type} and value {v.type}"
            raise complaint(f"{given}, read as [batch, length, heads, channels], {problem}.")


def _table(name: str, value: ArrayLike, q: Array, k: Array) -> Array:
    """A bias or a mask with four axes, which stay of size 1 where it is broadcast."""
    table, scores = xp.asarray(value), (q.shape[0], q.shape[2], q.shape[1], k.shape[1])
    shape = (1,) * (4 - table.ndim) + table.shape
    if len(shape) > 4 or any(n not in (1, size) for n, size in zip(shape, scores, strict=True)):
        wanted = f"[batch, heads, queries, keys] = {list(scores)}"
        raise complaint(f"{name} {table.type} does not broadcast to {wanted}.")
    return table.reshape(shape)


def as_bias(value: ArrayLike | None, q: Array, k: Array) -> Array | None:
    if value is None:
        return None
    bias = _table("bias", value, q, k)
    return bias if bias.dtype in FUSED_DTYPES else bias.astype(dtypes.widened(q.dtype))


def as_mask(value: ArrayLike | None, q: Array, k: Array) -> Array | None:
    mask = None if value is None else _table("mask", value, q, k)
    if mask is not None and mask.dtype != dtypes.bool_:
        raise complaint(f"mask must be boolean, not {mask.type}. Pass an additive mask as bias.")
    return mask


def as_lengths(name: str, value: ArrayLike | None, shape: Shape) -> Array | None:
    if value is None:
        return None
    lengths = xp.asarray(value)
    if lengths.shape != shape or lengths.dtype not in dtypes.INTEGERS:
        raise complaint(f"{name} must be integers of shape {shape}, not {lengths.type}.")
    return convert(lengths, dtypes.int32)


def as_soft_cap(cap: float | None) -> ScoreMap | None:
    if cap is None:
        return None
    if not (isinstance(cap, Real) and 1e-30 < cap < 1e30):
        raise complaint(f"softcap must be a positive, finite Python number or None, not {cap!r}.")
    return soft_cap(float(cap))


class Pages(NamedTuple):
    """Keys and values as pools `[pages, page_size, heads, channels]`, and each row's pages."""

    k: Array
    v: Array
    table: Array

    def gathered(self) -> tuple[Array, Array]:
        return gather_pages(self.k, self.table), gather_pages(self.v, self.table)


def as_pages(value: ArrayLike | None, k: Array, v: Array, layout: str) -> Pages | None:
    if value is None:
        return None
    table = xp.asarray(value)
    if layout != "bshd":
        raise complaint(f"a page_table needs the layout 'bshd', not {layout!r}.")
    if table.ndim != 2 or table.dtype not in dtypes.INTEGERS:
        raise complaint(f"page_table must be integers [batch, pages], not {table.type}.")
    if k.shape[:2] != v.shape[:2] or not len(k):
        raise complaint(f"key {k.type} and value {v.type} need the same pages, and at least one.")
    return Pages(convert(k, k.dtype), convert(v, v.dtype), convert(table, dtypes.int32))


def why_not_fused(q: Array, v: Array) -> str | None:
    if q.dtype not in FUSED_DTYPES:
        return f"the fused kernels take bfloat16, float16 and float32, not {q.dtype}"
    if max(q.shape[3], v.shape[3]) > LARGEST_HEAD:
        return f"the fused kernels take head sizes up to {LARGEST_HEAD}, not {q.type} and {v.type}"
    return None


def attend(
    operands: Operands[Array],
    scale: Any,
    *,
    fused: bool = True,
    pages: Pages | None = None,
    **settings: Any,
) -> tuple[Array, Array]:
    """The output and its log-sum-exp, [batch, heads, queries], given the rest of the `Options`.

    If the keys and values were gathered from `pages`, the kernels read those in their place.
    """
    q, k, v = (convert(x, x.dtype) for x in (operands.q, operands.k, operands.v))
    if isinstance(scale, Tracer):  # The kernels take their scale by value.
        q, scale = (q.astype(dtypes.widened(q.dtype)) * scale).astype(q.dtype), 1.0
    if _attention_fp8.is_asked_for():
        operands = _attention_fp8.in_fp8(operands._replace(q=q, k=k, v=v))
        q, k, v = operands.q, operands.k, operands.v
    options = Options(1 / math.sqrt(q.shape[3] or 1) if scale is None else float(scale), **settings)
    exact = q.dtype == dtypes.float32 and is_exact(None)
    if reason := fused and why_not_fused(q, v):
        warn(
            f"attention stores its scores, which takes quadratic memory: {reason}.", RuntimeWarning
        )
    options = replace(options, extras=operands.extras, exact=exact, fused=fused and not reason)
    primitive = Attention(replace(options, deterministic=context().deterministic))
    extras = operands.present[3:]
    if not (q.size and v.size):
        out, *terms = primitive.decompose(q, k, v, *extras)
    elif not options.fused:
        out, *terms = primitive.bind(q, k, v, *extras)
    elif pages is None:
        out, *terms = primitive.bind(*map(pad_heads, (q, k, v)), *extras)
    else:
        heads = map(pad_heads, (q, pages.k, pages.v))
        out, *terms = PagedAttention(primitive.options).bind(*heads, *extras, pages.table)
    return slice_axis(out, 3, 0, v.shape[3]), reduce(add, terms)
