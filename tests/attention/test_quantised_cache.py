"""The decoding kernel reads a quantised KV cache as it is stored."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import layers, nn


def attend(q, codes, scales, **options):
    k, v = (x.astype(jnp.float32) * s[..., None] for x, s in zip(codes, scales, strict=True))
    return nn.attention(q, k.astype(q.dtype), v.astype(q.dtype), **options)


def is_read_in_place(function, *arguments):
    plan = fl.profiler.explain(function, *arguments)
    return plan.temporary_bytes < max(x.size for x in fl.tree.leaves(arguments))


@pytest.mark.parametrize(
    ("dtype", "stored", "keys", "key_heads", "size", "page_size"),
    [
        (jnp.bfloat16, jnp.float8_e4m3fn, 1500, 2, 64, None),
        (jnp.float16, jnp.float8_e5m2, 330, 1, 48, 6),
        pytest.param(jnp.float32, jnp.int8, 300, 4, 128, None, marks=pytest.mark.table),
    ],
)
def test_values_and_memory(cuda_device, dtype, stored, keys, key_heads, size, page_size):
    rng, lengths = np.random.default_rng(0), np.int32([keys, 77, 0])
    q = rng.normal(size=(3, 1, 4, size)).astype(dtype)
    codes = (20 * rng.normal(size=(2, 3, keys, key_heads, size))).astype(stored)
    scales = rng.uniform(0.02, 0.1, codes.shape[:-1]).astype(np.float32)
    wide = (codes.astype(np.float32) * scales[..., None]).astype(dtype)
    wanted = nn.attention(q, *wide, kv_lengths=lengths)
    scales[:, 1, 77:] = np.nan  # What a finished request may have left.
    options = {"kv_lengths": lengths}
    if page_size:
        codes, scales = (
            x.reshape(2, -1, page_size, *x.shape[3:])[:, ::-1] for x in (codes, scales)
        )
        options["page_table"] = np.arange(codes.shape[1], dtype=np.int32)[::-1].reshape(3, -1)
    function = fl.jit(lambda *xs: attend(*xs, **options))
    arguments = q, list(codes), list(scales)
    assert is_read_in_place(function, *arguments)
    found = function(*arguments).astype(jnp.float32)
    np.testing.assert_allclose(
        found, wanted.astype(jnp.float32), 2 * float(jnp.finfo(dtype).eps), 1e-3
    )


@pytest.mark.parametrize("page_size", [None, 16])
def test_an_fp8_cache_is_not_copied(cuda_device, page_size):
    cache = layers.KVCache.create(1, 3, 2048, 2, 64, dtype=jnp.float8_e4m3fn, page_size=page_size)

    @fl.jit(donate_argnums=0)
    def step(cache, x):
        cache = cache.step(0, x, x)
        return cache, cache.attend(0, x, causal=True)

    x = jnp.ones((2, 1, 2, 64), jnp.bfloat16)
    assert is_read_in_place(step, cache.pre_step({0: 1, 1: 1}), x)
