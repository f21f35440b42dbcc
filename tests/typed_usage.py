"""What type checkers must conclude from the stubs. It is checked against the wheel, not run."""

from typing import Any, assert_type

import fuselet as fl
import fuselet.numpy as xp
from fuselet import Array, io, layers, optim, quant


@fl.jit
def scale(x: Array, factor: float = 2.0) -> Array:
    return factor * x


@fl.jit(static_argnames="name")
def loss(x: Array, name: str) -> tuple[Array, str]:
    return (x @ x.T).sum(axis=0).astype(xp.float32), name


class Model:
    @fl.jit(static_argnums=0)
    def apply(self, x: Array) -> Array:
        return fl.nn.relu(x)


def usage(x: Array) -> None:
    assert_type(scale(x, factor=3), Array)
    scale(x, rate=3)  # type: ignore[call-arg]
    assert_type(Model().apply(x), Array)
    assert_type((x + 1 > 2 * -x)[0].at[1].set(0).reshape(-1), Array)
    assert_type(xp.zeros((2, 3), xp.bfloat16).shape, tuple[int, ...])
    assert_type(fl.random.normal(fl.random.key(0), (2,)), Array)
    assert_type(fl.value_and_grad(scale)(x), tuple[Array, Any])
    assert_type(fl.value_and_grad(loss, has_aux=True)(x, "a"), tuple[tuple[Array, str], Any])
    assert_type(fl.grad(loss, has_aux=True)(x, "a"), tuple[Any, str])
    assert_type(fl.jvp(loss, (x,), (x,), has_aux=True), tuple[Any, Any, Any])
    assert_type(fl.nn.dot_product_attention(x, x, x), Array)
    assert_type(fl.nn.dot_product_attention(x, x, x, return_residual=True), tuple[Array, Array])


def arrays(x: Array) -> None:
    assert_type(xp.where(x > 0, x, 0), Array)
    assert_type(xp.where(x > 0), tuple[Array, ...])
    assert_type(xp.linspace(0, 1, 5), Array)
    assert_type(xp.linspace(0, 1, retstep=True), tuple[Array, Array])
    assert_type(xp.unique(x), Array)
    assert_type(xp.unique(x, return_counts=True), tuple[Array, ...])
    assert_type(xp.average(x).clip(0), Array)
    assert_type(xp.linalg.svd(x).S @ xp.linalg.qr(x).Q, Array)
    assert_type(xp.linalg.svd(x, compute_uv=False), Array)
    assert_type(fl.nn.logsumexp(x), Array)
    assert_type(fl.scipy.stats.gamma.logpdf(x, a=2), Array)
    assert_type(fl.device_put(x), Array)
    assert_type(fl.lax.pmean(x, "devices"), Array)
    assert_type(fl.lax.map(scale, x), Array)
    assert_type(fl.lax.scan(lambda total, row: (total, x), x, x), tuple[Array, Array])
    assert_type(fl.nn.attention(x, x, x, causal=True), Array)
    assert_type(fl.nn.attention(x, x, x, return_lse=True), tuple[Array, Array])
    assert_type(quant.is_fp8_available(), bool)
    xp.pad(x, 1, mode="reflect")
    xp.pad(x, 1, mode="mirror")  # type: ignore[arg-type]
    xp.searchsorted(x, x, side="rigth")  # type: ignore[arg-type]
    fl.nn.cross_entropy(x, x, reduction="average")  # type: ignore[arg-type]
    fl.random.gumbel(x, mode="best")  # type: ignore[arg-type]


def models(x: Array, key: Array, cache: layers.KVCache) -> None:
    linear = layers.Linear(8, 3, key=key)
    assert_type(linear(x), Array)
    assert_type(layers.Linear(8, 3, return_bias=False, key=key)(x), Array)
    assert_type(layers.Linear(8, 3, return_bias=True, key=key)(x), tuple[Array, Any])
    assert_type(layers.LayerNormMLP(8, 32, activation="swiglu", key=key)(x), Array)
    extras = layers.LayerNormLinear(8, 3, return_layernorm_output=True, key=key)
    assert_type(extras(x), Any)
    layers.LayerNormMLP(8, 32, activation="swigl", key=key)  # type: ignore[arg-type]
    block = layers.TransformerLayer(8, 32, 2, normalization="rmsnorm", key=key)
    assert_type(block(x), Array)
    assert_type(block(x, cache=cache), tuple[Array, layers.KVCache])
    assert_type(layers.Sequential([linear, xp.tanh])(x), Array | Any)
    assert_type(io.load_pretrained("folder")(x), Array)
    assert_type(io.load("model.safetensors", linear)(x), Array)
    assert_type(optim.apply_updates(linear, linear)(x), Array)
    assert_type(optim.adamw(1e-3), optim.GradientTransformation)
