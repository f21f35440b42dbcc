"""Token positions: RoPE, ALiBi's slopes, and the spans of packed sequences."""

from __future__ import annotations

import fuselet.numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet.nn._rope_scaling import RopeScaling


def alibi_slopes(num_heads: int) -> Array:
    """The slopes of ALiBi for each head: a geometric series, in float32.

    >>> alibi_slopes(2).tolist()
    [0.0625, 0.00390625]
    """
    if num_heads < 1:
        raise ValueError(located(f"alibi_slopes needs at least one head, not {num_heads}."))
    count = 1 << (int(num_heads).bit_length() - 1)
    steps = [*range(2, 2 * count + 1, 2), *range(1, 2 * (num_heads - count), 2)]
    return xp.asarray([2 ** (-4 * step / count) for step in steps], dtypes.float32)


@eager_jit
def rope(
    x: ArrayLike,
    positions: ArrayLike | None = None,
    *,
    base: float = 10000.0,
    fraction: float = 1.0,
    interleaved: bool = False,
    interpolation: float = 1.0,
    scaling: RopeScaling | None = None,
) -> Array:
    """Rotary position embedding (RoPE) of `x[..., length, heads, channels]`.

    Of the first `d = fraction * channels`, pair k is rotated by the angle
    `position / interpolation * base ** (-2 * k / d)`. It is channels `k` and `k + d / 2`, or `2k`
    and `2k + 1` if `interleaved`. `positions[..., length]` count from zero by default.
    A `scaling`, such as `Llama3Scaling` or `YarnScaling`, slows some pairs further.
    """
    x = xp.asarray(x)
    if x.ndim < 3 or x.dtype not in dtypes.FLOATS:
        raise ValueError(
            located(f"rope needs floats [..., length, heads, channels], not {x.type}.")
        )
    rotary = int(fraction * x.shape[-1] + 1e-6)
    if rotary % 2 or not 0 <= rotary <= x.shape[-1]:
        found = f"fraction {fraction} of {x.shape[-1]} channels is {rotary}"
        raise ValueError(located(f"rope rotates an even number of channels, but {found}."))
    places = xp.arange(x.shape[-3]) if positions is None else xp.asarray(positions)
    sizes = zip(places.shape[::-1], x.shape[-3::-1], strict=False)
    if places.ndim > x.ndim - 2 or any(n not in (1, size) for n, size in sizes):
        wanted = f"{list(x.shape[:-2])}, the tokens of {x.type}"
        raise ValueError(located(f"rope: positions {places.type} do not broadcast to {wanted}."))

    wide = dtypes.widened(x.dtype)
    frequencies = base ** (xp.arange(rotary // 2, dtype=wide) * (-2 / max(rotary, 1)))
    if scaling is not None:
        frequencies *= xp.asarray(scaling._speeds(base, rotary), wide)
    angles = (places.astype(wide) / interpolation)[..., None, None] * frequencies
    cosine, sine = xp.cos(angles), xp.sin(angles)
    if scaling is not None and scaling._gain != 1:
        cosine, sine = cosine * scaling._gain, sine * scaling._gain
    head, rest = xp.split(x, [rotary], -1) if rotary < x.shape[-1] else (x, None)
    paired = head.reshape(*x.shape[:-1], rotary // 2, 2) if interleaved else head
    if interleaved:
        cosine, sine = cosine[..., None], sine[..., None]
    a, b = (half.astype(wide) for half in xp.split(paired, 2, -1))
    halves = [half.astype(x.dtype) for half in (a * cosine - b * sine, b * cosine + a * sine)]
    rotated = xp.concatenate(halves, -1).reshape(head.shape)
    return rotated if rest is None else xp.concatenate([rotated, rest], -1)


class Packing:
    """Sequences laid end to end along an axis of `total` tokens, each perhaps padded at its end."""

    def __init__(self, offsets: Array, lengths: Array | None, total: int) -> None:
        offsets = xp.clip(offsets, 0, total)
        room = xp.maximum(offsets[1:] - offsets[:-1], 0)
        self.total, self.starts = total, offsets[:-1]
        self.lengths = room if lengths is None else xp.clip(lengths, 0, room)


def packed_spans(
    queries: Packing, keys: Packing, left: int | None, right: int | None, bottom_right: bool
) -> Array:
    """Each query's first key, end key and position, [1, queries, 3]. Padding has an empty span."""
    token, reach = xp.arange(queries.total, dtype=dtypes.int32), queries.total + keys.total
    sequence = (queries.starts[1:] <= token[:, None]).sum(1)
    place, length = token - queries.starts[sequence], queries.lengths[sequence]
    start, key_count = keys.starts[sequence], keys.lengths[sequence]
    stop = start + key_count
    position = start + place + (key_count - length if bottom_right else 0)
    first = start if left is None else xp.clip(position - min(left, reach), start, stop)
    end = stop if right is None else xp.clip(position + min(right, reach) + 1, start, stop)
    bounds = (xp.where(place < 0, start, xp.where(place < length, x, stop)) for x in (first, end))
    return xp.stack([*bounds, position], -1)[None]
