"""What layers with weights share: checking sizes, initialising, and mixed precision."""

from __future__ import annotations

import math
import numbers

from fuselet import random
from fuselet._core.array import Array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._module import Module
from fuselet.nn._linear import as_floats
from fuselet.nn.initializers import Initializer


def check_sizes(**sizes: int) -> None:
    for name, size in sizes.items():
        if not isinstance(size, numbers.Integral) or size < 1:
            raise ValueError(located(f"`{name}` must be a positive integer, not {size!r}."))


def in_compute_dtype(layer: Module, x: ArrayLike) -> Array:
    """An activation as floats, of the dtype that `mixed_precision` gave the layer if it did."""
    x, dtype = as_floats(x), layer._layout.settings.get("compute_dtype")
    return x if dtype is None else x.astype(dtype)


def weight_and_bias(
    shape: tuple[int, ...],
    use_bias: bool,
    weight_init: Initializer | None,
    dtype: DTypeLike,
    key: Array,
    biases: int | None = None,
) -> tuple[Array, Array | None]:
    """A weight `[out, in, *window]` and a bias, by default uniform within ±1/√fan_in."""
    outputs, inputs, *window = shape
    weight_key, bias_key = random.split(key)
    bound = math.prod(shape[1:]) ** -0.5
    if weight_init is None:
        weight = random.uniform(weight_key, shape, dtype, -bound, bound)
    else:  # Initialisers take the last two axes as the inputs and the outputs.
        weight = weight_init(weight_key, (*window, inputs, outputs), dtype)
        weight = weight.transpose(-1, -2, *range(len(window)))
    bias_shape = (biases or outputs,)
    return weight, random.uniform(bias_key, bias_shape, dtype, -bound, bound) if use_bias else None
