"""`ragged_dot` and `GroupedLinear` against one ordinary product for each group."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fuselet as fl
from compiler.planning import census, plan_of
from fuselet import lax, layers, quant, random
from fuselet import numpy as jnp
from fuselet._compiler.plan import Target

SIZES, ROWS = np.array([9, 0, 21, 6], np.int32), 40
BOUNDS = [0, *np.cumsum(SIZES)]


def normal(*shape, dtype=jnp.float32):
    return jnp.asarray(np.random.default_rng(sum(shape)).normal(size=shape), dtype)


def by_group(function, x):
    """`function(g, rows)` for each group, and zeros for the spare rows."""
    parts = [function(g, x[BOUNDS[g] : BOUNDS[g + 1]]) for g in np.flatnonzero(SIZES)]
    return jnp.pad(jnp.concatenate(parts), ((0, len(x) - BOUNDS[-1]), (0, 0)))


def assert_same_with_gradients(function, reference, *args, tolerance=1e-5):
    def both(function, *args):
        y, pullback = fl.vjp(function, *args)
        return y, pullback(normal(*y.shape, dtype=y.dtype))

    got, want = fl.jit(both, static_argnums=0)(function, *args), both(reference, *args)
    for ours, theirs in zip(fl.tree.leaves(got), fl.tree.leaves(want), strict=True):
        ours, theirs = np.asarray(ours, np.float32), np.asarray(theirs, np.float32)
        assert_allclose(ours, theirs, atol=tolerance * np.abs(theirs).max())


@pytest.mark.parametrize(("dtype", "tolerance"), [("bfloat16", 1e-2), ("float32", 1e-5)])
@pytest.mark.table
def test_ragged_dot_on_the_device(cuda_device, dtype, tolerance):
    a, b = normal(ROWS, 16, dtype=dtype), normal(4, 16, 24, dtype=dtype)
    on_host = lambda x: fl.device_put(x, fl.devices("cpu")[0])
    loss = lambda a, b: (lax.ragged_dot(a, b, SIZES).astype(jnp.float32) ** 2).sum()
    gradients = fl.jit(fl.grad(loss, (0, 1)))
    for ours, theirs in zip(gradients(a, b), gradients(on_host(a), on_host(b)), strict=True):
        theirs = np.asarray(theirs, np.float32)
        assert_allclose(np.asarray(ours, np.float32), theirs, atol=tolerance * np.abs(theirs).max())


def test_second_derivatives_and_vmap():
    a, b = normal(ROWS, 3), normal(4, 3, 2)
    squared = lambda product: fl.grad(lambda a, b: (product(a, b) ** 2).sum(), 1)
    ragged, plain = (
        lambda a, b: lax.ragged_dot(a, b, SIZES),
        lambda a, b: by_group(lambda g, rows: rows @ b[g], a),
    )
    assert_same_with_gradients(squared(ragged), squared(plain), a, b)
    batch = normal(2, ROWS, 3)
    got = fl.vmap(squared(ragged), (0, None))(batch, b)
    assert_allclose(got, [squared(plain)(x, b) for x in batch], rtol=1e-4, atol=1e-4)


def test_layer_with_scaled_bias():
    def plain(layer, x, scale):
        y = by_group(lambda g, rows: rows @ layer.weight[g].T, x)
        return y + scale[:, None] * by_group(lambda g, rows: 0 * rows[:, :1] + layer.bias[g], x)

    layer = layers.GroupedLinear(4, 5, 3, key=random.key(0))
    ours = lambda layer, x, scale: layer(x, SIZES, scale)
    assert_same_with_gradients(ours, plain, layer, normal(ROWS, 5), normal(ROWS))
    assert layer(jnp.zeros((0, 5)), [0, 0, 0, 0]).shape == (0, 3)


@pytest.mark.parametrize(
    "recipe",
    [
        quant.Float8CurrentScaling(),
        pytest.param(quant.Float8BlockScaling(), marks=pytest.mark.table),
        pytest.param(quant.MXFP8BlockScaling(), marks=pytest.mark.table),
        pytest.param(quant.NVFP4BlockScaling(stochastic_rounding=False), marks=pytest.mark.table),
    ],
)
def test_each_group_is_quantised_by_itself(recipe):
    layer = layers.GroupedLinear(4, 32, 16, use_bias=False, key=random.key(0))
    x = normal(ROWS, 32) * np.where(np.arange(ROWS) < 9, 30, 1)[:, None]
    plain = lambda layer, x: by_group(lambda g, rows: quant.linear(rows, layer.weight[g]), x)
    with quant.autocast(recipe):
        assert_same_with_gradients(lambda m, x: m(x, SIZES), plain, layer, x, tolerance=1e-3)


def test_delayed_scaling_records_each_groups_amax():
    recipe, x = quant.DelayedScaling(amax_history_len=2), normal(300, 16)
    layer = quant.init_state(layers.GroupedLinear(3, 16, 16, key=random.key(0)), recipe)
    with quant.autocast(recipe):
        _, _, layer = fl.jit(quant.value_and_grad(lambda m: m(x, [290, 0, 10]).sum()))(layer)
    largest = lambda x: float(abs(x).max())
    first, last = (
        [largest(r), largest(layer.weight[g]), 1] for g, r in ((0, x[:290]), (2, x[290:]))
    )
    assert_allclose(layer.scaling.amax_history[..., 0], [first, [0, 0, 0], last])


@pytest.mark.table
def test_quantised_weights_and_stochastic_rounding():
    layer, x = layers.GroupedLinear(4, 32, 16, key=random.key(0)), normal(ROWS, 32)
    error = lambda y, want: float(jnp.linalg.norm(y - want) / jnp.linalg.norm(want))
    frozen = quant.quantize_model(layer, quant.Float8CurrentScaling())
    assert 0 < error(frozen(x, SIZES), layer(x, SIZES)) < 0.05
    recipe, loss = quant.NVFP4BlockScaling(), lambda m: (m(x, SIZES) ** 2).sum()
    with quant.autocast(recipe):
        grads = quant.value_and_grad(loss)(quant.init_state(layer, recipe, key=random.key(1)))[1]
    assert 0 < error(grads.weight, fl.grad(loss)(layer).weight) < 0.4


@pytest.mark.parametrize(("capability", "own"), [((9, 0), True), ((8, 0), False)])
def test_hopper_runs_all_three_products_in_place(capability, own):
    def run():
        layer = layers.GroupedLinear(8, 2048, 4096, False, dtype=jnp.bfloat16, key=random.key(0))
        x, dy = (jnp.zeros((32768, width), jnp.bfloat16) for width in (2048, 4096))

        def both(layer, x, sizes, dy):
            y, pullback = fl.vjp(lambda layer, x: layer(x, sizes), layer, x)
            return y, pullback(dy)

        fl.jit(both)(layer, x, jnp.zeros(8, jnp.int32), dy)

    plan = plan_of(run, Target(capability))
    counts = census(plan)
    assert (counts["grouped_gemm"], counts["grouped_gemm_outer"]) == ((2, 1) if own else (0, 0))
    assert plan.arena_bytes < 2**20 if own else counts["GemmStep"] == 3


def test_bad_input():
    layer = layers.GroupedLinear(4, 5, 3, key=random.key(0))
    for args, words in [
        ((normal(ROWS, 4), SIZES), "rows of 5"),
        ((normal(ROWS, 5), SIZES[:3]), "4 integers"),
        ((normal(ROWS, 5), SIZES, normal(3)), "40 numbers"),
    ]:
        with pytest.raises(ValueError, match=words):
            layer(*args)
