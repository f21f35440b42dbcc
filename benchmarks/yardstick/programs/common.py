"""The registry of the programs, and the inputs and layers that several of them use."""

import math
from itertools import pairwise

import jax_style
import numpy as np
from jax_style import dense, f32, lax, nn, reseed, xp
from sizes import TINY

rng = np.random.default_rng(0)


def registry():
    """A suite's builders, how far each one's results may lie from JAX's, and their decorator."""
    builders, tolerances = {}, {}

    def workload(tolerance=0.03):
        def register(build):
            def seeded():
                global rng
                rng = np.random.default_rng(0)
                reseed()
                return build()

            builders[build.__name__], tolerances[build.__name__] = seeded, tolerance
            return build

        return register

    return builders, tolerances, workload


WORKLOADS, TOLERANCE, workload = registry()


def size(full, tiny):
    return tiny if TINY else full


def normal(*shape, std=1.0, dtype=f32):
    """Small arrays are drawn on the host, which spares a compilation for each shape."""
    if math.prod(shape) > 2**22:
        return jax_style.normal(*shape, std=std, dtype=dtype)
    return xp.asarray(std * rng.standard_normal(shape, np.float32), dtype)


def integers(high, *shape):
    return xp.asarray(rng.integers(high, size=shape, dtype=np.int32))


def kernel(*shape, dtype=f32):
    return normal(*shape, std=math.prod(shape[:-1]) ** -0.5, dtype=dtype)


def linear(*shape):
    return kernel(*shape), xp.zeros(shape[-1])


def affine(width, gain=1.0):
    return xp.full(width, gain, f32), xp.zeros(width)


def mlp_params(*widths):
    return [linear(n, m) for n, m in pairwise(widths)]


def mlp(layers, x, activation=nn.relu):
    for layer in layers[:-1]:
        x = activation(dense(x, *layer))
    return dense(x, *layers[-1])


def standardize(x, axes):
    y = x.astype(f32)
    mean = y.mean(axes, keepdims=True)
    variance = xp.maximum(0.0, xp.square(y).mean(axes, keepdims=True) - xp.square(mean))
    return (y - mean) * lax.rsqrt(variance + 1e-5)


def norm(x, gain, bias, axes=-1):
    return (standardize(x, axes) * gain + bias).astype(x.dtype)


def einsum(spec, x, weight):
    return xp.einsum(spec, x, weight.astype(x.dtype))


def squared_error(y, target):
    return xp.mean((y.astype(f32) - target) ** 2)


def conv(x, weight, bias=None, stride=1, padding="SAME", **options):
    axes = "DHW"[5 - x.ndim :]
    layout = f"N{axes}C", f"{axes}IO", f"N{axes}C"
    y = lax.conv_general_dilated(
        x,
        weight.astype(x.dtype),
        (stride,) * len(axes),
        padding,
        dimension_numbers=layout,
        **options,
    )
    return y if bias is None else y + bias.astype(x.dtype)
