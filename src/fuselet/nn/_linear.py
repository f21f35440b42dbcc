"""Layers as functions of their weights: linear, embedding and dropout.

Parameters are cast to the input's dtype, so float32 weights serve a bfloat16 computation.
"""

from __future__ import annotations

from fuselet import lax, random
from fuselet import numpy as jnp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array, as_array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.promotion import like, promote_inexact, widen


def as_floats(x: ArrayLike) -> Array:
    """An input as an array of floats."""
    return promote_inexact(x)[0]


def parameter(name: str, value: ArrayLike, shape: tuple[int, ...], x: Array) -> Array:
    """A parameter that must have some shape, in the dtype of the input `x`."""
    value = as_array(value)
    if value.shape != shape:
        raise ValueError(located(f"`{name}` must have shape {shape}, not {value.shape}."))
    return value.astype(x.dtype)


@eager_jit
def linear(x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None) -> Array:
    """`x @ weight.T + bias`, for `x[..., in]` and `weight[out, in]`."""
    x, weight = as_floats(x), as_array(weight)
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise ValueError(
            located(f"linear needs x[..., in] and weight[out, in], not {x.type} and {weight.type}.")
        )
    y = x @ weight.astype(x.dtype).T
    return y if bias is None else y + parameter("bias", bias, weight.shape[:1], x)


def padding_row(padding_idx: int | None, rows: int) -> int | None:
    """The number of a table's padding row, counted from zero."""
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise ValueError(located(f"padding_idx={padding_idx} is outside a table of {rows} rows."))
    return None if padding_idx is None else padding_idx % rows


@eager_jit
def embedding(weight: ArrayLike, indices: ArrayLike, padding_idx: int | None = None) -> Array:
    """The rows of `weight` at `indices`. The row `padding_idx` gets no gradient.

    Negative indices count from the end. An index outside the table gives a row of NaN.
    """
    weight, indices = as_array(weight), as_array(indices)
    if weight.ndim != 2 or not jnp.issubdtype(indices.dtype, jnp.integer):
        raise TypeError(
            located(f"embedding needs a matrix and integers, not {weight.type} and {indices.type}.")
        )
    rows, padding = jnp.take(weight, indices, axis=0), padding_row(padding_idx, len(weight))
    if padding is None:
        return rows
    is_padding = indices.astype(jnp.int32) % len(weight) == padding
    return jnp.where(is_padding[..., None], lax.stop_gradient(rows), rows)


def check_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(located(f"the probability of dropout must be from 0 to 1, not {p}."))


@eager_jit
def dropout(x: ArrayLike, p: float, *, key: ArrayLike | None, training: bool = True) -> Array:
    """Zero each element with probability `p`, and divide the others by `1 - p`."""
    check_probability(p)
    if not training or p == 0:
        return as_array(x)
    if key is None:
        raise ValueError(
            located("dropout needs a `key=` while training. For inference, call `model.eval()`.")
        )
    x = as_floats(x)
    scale = 1 / (1 - p) if p < 1 else 0.0
    return jnp.where(random.bernoulli(key, 1.0 - p, x.shape), like(widen(x) * scale, x), 0)
