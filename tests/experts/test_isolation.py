"""NaN and infinity stay with their own token or expert, in values and in gradients."""

from contextlib import nullcontext

import numpy as np
import pytest

import fuselet as fl
from fuselet import lax, layers, moe, parallel, quant, random
from fuselet import numpy as jnp

SIZES, ROWS = np.int32([9, 0, 21, 6]), 40
BAD_ROWS = (np.arange(ROWS) < 9) | (np.arange(ROWS) >= 36)  # The first group, and the spare rows.
BAD_EXPERTS = np.arange(4) < 2  # The first one, and the one without rows.


def normal(*shape, dtype=jnp.float32):
    return jnp.asarray(np.random.default_rng(sum(shape)).normal(size=shape), dtype)


def assert_isolated(function, args, bad_args, bad_out):
    """NaN in the marked places of the arguments and the cotangent changes no other place."""

    def filled(x, bad, value):
        return jnp.where(bad.reshape(bad.shape + (1,) * (x.ndim - bad.ndim)), value, x)

    @fl.jit
    def run(value):
        y, pullback = fl.vjp(function, *map(filled, args, bad_args, [value] * len(args)))
        slopes = pullback(filled(normal(*y.shape, dtype=y.dtype), bad_out, value))
        return y, *slopes

    results = zip(run(np.nan), run(1.0), (bad_out, *bad_args), strict=True)
    for found, wanted, bad in results:
        found, wanted = (np.asarray(x).astype(np.float32)[~bad] for x in (found, wanted))
        np.testing.assert_allclose(found, wanted, 1e-5, 1e-5, equal_nan=False)
    return [np.asarray(x).astype(np.float32) for x in run(np.nan)]


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_ragged_dot(dtype):
    args = normal(ROWS, 16, dtype=dtype), normal(4, 16, 24, dtype=dtype)
    product = lambda a, b: lax.ragged_dot(a, b, SIZES)
    y, da, db = assert_isolated(product, args, (BAD_ROWS, BAD_EXPERTS), BAD_ROWS)
    assert not (y[36:].any() or da[36:].any() or db[1].any())


@pytest.mark.parametrize(
    ("dtype", "recipe"),
    [("bfloat16", None), ("float32", None), ("float32", quant.Float8CurrentScaling())],
)
def test_grouped_linear(dtype, recipe):
    layer = layers.GroupedLinear(4, 16, 24, key=random.key(0))

    def experts(x, scale, weight, bias):
        own = layers.tree_at(lambda m: (m.weight, m.bias), layer, (weight, bias))
        with quant.autocast(recipe) if recipe else nullcontext():
            return own(x, SIZES, scale)

    args = normal(ROWS, 16, dtype=dtype), normal(ROWS), layer.weight, layer.bias
    bad = BAD_ROWS, BAD_ROWS, BAD_EXPERTS, BAD_EXPERTS
    y, dx, dscale, dweight, dbias = assert_isolated(experts, args, bad, BAD_ROWS)
    assert not any(x.any() for x in (y[36:], dx[36:], dscale[36:], dweight[1], dbias[1]))


CHOICES = np.int32([[0, 1], [-1, -1], [1, -1], [0, 2], [2, 2]])


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("rows", [4, 10])
def test_dropped_tokens_and_spare_rows(rows, mapped):
    ids = np.asarray(moe.permute(jnp.ones(5), CHOICES, rows, map_type="index")[1])
    dropped, spare = (ids < 0).all(1), np.arange(rows) > ids.max()

    def route(x, probs, offsets):
        y, ids = moe.permute(x, CHOICES, rows, map_type="index")
        return moe.unpermute(y + offsets, ids, probs)

    twice = lambda *args: fl.vmap(route)(*(jnp.stack([x, x]) for x in args)).sum(0)
    args, bad = (normal(5, 3), normal(5, 2), normal(rows, 3)), (dropped, ids < 0, spare)
    results = assert_isolated(twice if mapped else route, args, bad, dropped)
    assert not any(x[places].any() for x, places in zip(results, (dropped, *bad), strict=True))


def test_tokens_past_an_experts_capacity():
    def route(x, probs):
        send = lambda x, probs: parallel.expert_parallel(jnp.sin, x, CHOICES, probs, 3, "e", 1)
        return fl.vmap(send, axis_name="e")(x[None], probs[None])[0]

    unused = np.array([[0, 0], [1, 1], [1, 1], [1, 0], [1, 1]], bool)
    args, dropped = (normal(5, 3), normal(5, 2)), unused.all(1)
    y, dx, dprobs = assert_isolated(route, args, (dropped, unused), dropped)
    assert not (y[dropped].any() or dx[dropped].any() or dprobs[unused].any())
