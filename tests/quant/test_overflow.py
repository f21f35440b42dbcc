"""An overflow or a NaN stays visible through every format, and a finite value stays finite."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import layers, nn, quant, random
from quant.test_quantizers import ERRORS
from quant.test_training import BLOCKS, CURRENT, DELAYED, FP4, MX, distance, normal

BAD = pytest.mark.parametrize("bad", [np.inf, -np.inf, np.nan])
CUSTOM = quant.CustomRecipe(*[quant.Float8CurrentScalingQuantizer(jnp.float8_e5m2)] * 3)


def spoilt(x, bad):
    return jnp.asarray(x).at[2, 3].set(bad)


def is_finite(x):
    return np.isfinite(np.asarray(x).astype(np.float32))


@BAD
@pytest.mark.parametrize("recipe", [CURRENT, DELAYED, BLOCKS, MX, FP4, CUSTOM])
def test_all_three_products_show_it(recipe, bad):
    x, w, dy = normal(16, 32), normal(16, 32, seed=1), normal(16, 16, seed=2)
    state = quant.ScalingState.initial(recipe, random.key(0))
    linear = lambda x, w: quant.linear(x, w, recipe=recipe, state=state)

    @fl.jit
    def products(x, w, dy):
        y, pullback = fl.vjp(linear, x, w)
        return y, *pullback(dy)

    def finite(*operands):
        return [is_finite(result).all() for result in products(*operands)]

    assert finite(spoilt(x, bad), w, dy) == [False, True, False]
    assert finite(x, spoilt(w, bad), dy) == [False, False, True]
    assert finite(x, w, spoilt(dy, bad)) == [True, False, False]
    assert is_finite(linear(spoilt(x, bad), w)).all(1).tolist() == [row != 2 for row in range(16)]


@BAD
@pytest.mark.parametrize("quantizer", ERRORS)
def test_rounding_shows_it_both_ways(quantizer, bad):
    x = spoilt(normal(16, 32), bad)
    y, pullback = fl.vjp(lambda x: quant.fake_quantize(x, quantizer, quantizer), x)
    assert not is_finite(y)[2, 3] and not is_finite(pullback(x)[0])[2, 3]


@BAD
def test_other_casts_show_it(bad):
    x = spoilt(normal(16, 32), bad)
    assert not is_finite(quant.quantize(x, quant.Float8Quantizer(), multiplier=2.0).data)[2, 3]
    layer = layers.tree_at(lambda m: m.weight, layers.Linear(32, 16, key=random.key(0)), x)
    assert not is_finite(quant.quantize_model(layer, CURRENT)(normal(32)))[2]
    _, scales = quant.fused_relu2_quantize(abs(x).astype(jnp.bfloat16), 1.0)
    assert not is_finite(quant.unswizzle_scales(scales, 16, 2).view(jnp.float8_e4m3fn))[2, 0]
    q = quant.quantize(normal(16, 16), quant.MXFP8Quantizer())
    narrow = quant.matmul(q, normal(16, 32), x, beta=1, scales={"d": 1}, out_dtype=q.data.dtype)
    assert not is_finite(narrow)[2, 3]
    for mode in "mxfp8", "nvfp4":
        configs = [nn.get_scaled_dot_general_config(mode)] * 3
        y = nn.scaled_dot_general(x, normal(8, 32), (((1,), (1,)), ((), ())), configs=configs)
        assert not is_finite(y)[2].any()


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16, jnp.float32])
@pytest.mark.parametrize("quantizer", [*ERRORS, quant.MXFP8Quantizer(jnp.float8_e5m2)])
def test_the_largest_values_come_back_finite(quantizer, dtype):
    top = float(jnp.finfo(dtype).max)
    shares = np.stack([np.linspace(-1, 0.98, 32), np.ones(32), np.sign(normal(32))])
    found = quant.quantize(jnp.asarray(shares * top, dtype), quantizer).dequantize()
    assert distance(np.asarray(found).astype(float) / top, shares) < 0.12


def test_values_overflow_in_a_dtype_that_cannot_hold_them():
    q = quant.quantize(np.full((1, 32), 1e5, np.float32), quant.MXFP8Quantizer())
    assert np.isinf(q.dequantize(jnp.float16)).all()


@pytest.mark.parametrize("recipe", [CURRENT, DELAYED, BLOCKS, MX, FP4])
def test_finite_training_makes_no_nan_on_the_way(recipe):
    layer = quant.init_state(layers.Linear(32, 16, key=random.key(0)), recipe, key=random.key(1))
    with fl.debug_nans(True), quant.autocast(recipe):
        grads = fl.grad(lambda m: m(normal(16, 32)).sum(), allow_int=True)(layer)
        after = quant.update_state(layer, grads)
        assert is_finite(after(normal(16, 32))).all()
