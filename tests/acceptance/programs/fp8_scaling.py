"""FP8 training with delayed scaling, stochastic rounding, packed weights and narrow draws."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn, random


def qdq(x, dtype, scale):
    top = jnp.finfo(dtype).max.astype(jnp.float32)
    return jnp.clip(x / scale, -top, top).astype(dtype).astype(x.dtype) * scale


@jax.custom_vjp
def out_q(x, history):
    return x


out_q.defvjp(
    lambda x, h: (x, h),
    lambda h, g: (
        qdq(g, jnp.float8_e5m2, jnp.exp2(jnp.floor(jnp.log2(h.max())))),
        jnp.roll(h, -1).at[0].set(jnp.abs(g).max()),
    ),
)


def loss(w, h, x):
    ste = lambda v: v + lax.stop_gradient(qdq(v, jnp.float8_e4m3fn, 0.25) - v)
    return jnp.sum(jnp.tanh(out_q(ste(x) @ ste(w), h)) ** 2)


def stochastic(key, x):
    bits = lax.bitcast_convert_type(x, jnp.uint32) + (random.bits(key, x.shape) & 0xFFFF)
    return (bits & jnp.uint32(0xFFFF0000)).view(jnp.float32).astype(jnp.bfloat16)


def run():
    r = np.random.RandomState(0)
    w, x = jnp.array(r.randn(8, 4) / 3), jnp.array(r.randn(6, 8))
    dw, h = jax.jit(jax.grad(loss, [0, 1]))(w, jnp.ones(3), x)
    x8, w8 = x.astype(jnp.float8_e4m3fn), lax.convert_element_type(w, "float8_e4m3fn")
    q = jnp.clip(jnp.round(w * 8) + 8, 0, 15).astype(jnp.uint8)
    packed = jnp.bitwise_or(q[::2] << 4, q[1::2])
    back = (
        jnp.stack([jnp.bitwise_right_shift(packed, 4), packed & 15], 1)
        .reshape(w.shape)
        .astype(jnp.int8)
        - 8
    )
    half = jax.grad(
        lambda w: (
            (x.astype(jnp.float16) @ w.astype(jnp.float16)).astype(jnp.float32).sum() * 2.0**15
        )
    )(w)
    b = x.astype(jnp.bfloat16)
    return {
        "dw": dw,
        "h": h,
        "x8": x8,
        "y": jnp.dot(x8, w8, preferred_element_type=jnp.float32),
        "y16": lax.dot(x8, w8, preferred_element_type=jnp.bfloat16),
        "st": jax.jit(stochastic)(random.key(0), x),
        "back": back,
        "bytes": x8.view(jnp.uint8),
        "split": lax.bitcast_convert_type(w[0], jnp.uint8),
        "finite": lax.is_finite(half),
        "weak": b * 0.1,
        "strong": b * np.float32(0.1),
        "n64": b * np.float64(0.1),
        "ints": b + jnp.arange(8),
        "mix": b + x.astype(jnp.float16),
        "mean": b.mean(0),
        "s32": b.sum(dtype=jnp.float32),
        # Narrow draws are made in float32, since JAX's own have too few values.
        "nb": random.normal(random.key(0), (64,)).astype(jnp.bfloat16),
        "nh": random.normal(random.key(0), (64,)).astype(jnp.float16),
        "ub": random.uniform(random.key(0), (16,), minval=-1, maxval=3).astype(jnp.bfloat16),
        "tn": random.truncated_normal(random.key(0), -2, 2, (32,)).astype(jnp.bfloat16),
        "init": nn.initializers.lecun_normal()(random.key(0), (7, 5)).astype(jnp.bfloat16),
        "init2": nn.initializers.normal(0.02)(random.key(0), (7, 5)).astype(jnp.bfloat16),
        "gb": random.gumbel(random.key(0), (32,)).astype(jnp.bfloat16),
        "cat": random.categorical(random.key(0), b.astype(jnp.float32)),
    }
