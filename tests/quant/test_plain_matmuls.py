"""`autocast(matmuls=True)`: which plain products are rounded, and to what."""

import subprocess
import sys

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as jnp
from compiler.planning import plan_of
from fuselet import lax, nn, quant
from fuselet._compiler.plan import GemmStep, step_bytes
from fuselet._core import config
from quant.test_training import BLOCKS, CURRENT, DELAYED, FP4, MX, distance, normal

X, W, DY = normal(256, 128), normal(128, 384, seed=1), normal(256, 384, seed=2)
SPELLINGS = {
    "@": lambda x, w: x @ w,
    "einsum": lambda x, w: jnp.einsum("btk,kn->btn", x.reshape(2, 128, -1), w).reshape(256, -1),
    "dot_general": lambda x, w: lax.dot_general(x, w.T, (((1,), (1,)), ((), ()))),
    "vmap": lambda x, w: fl.vmap(lambda row: w.T @ row)(x),
    "checkpoint": fl.checkpoint(lambda x, w: x @ w),
    "scan": lambda x, w: lax.scan(lambda _, w: (None, x @ w), None, w[None])[1][0],
}


@pytest.fixture(autouse=True)
def default_precision():
    """On a GPU the suite asks for the highest precision, which keeps every product wide."""
    with config.override(default_matmul_precision="default"):
        yield


def both_passes(function):
    def run(x, w, dy):
        y, pullback = fl.vjp(function, x, w)
        return y, *pullback(dy)

    return run


@pytest.mark.parametrize(
    ("spelling", "recipe", "wrap"),
    [
        *((name, CURRENT, fl.jit) for name in SPELLINGS),
        ("@", CURRENT, lambda f: f),
        ("dot_general", CURRENT, lambda f: f),
        ("@", BLOCKS, fl.jit),
        ("vmap", MX, fl.jit),
    ],
)
def test_each_spelling_rounds_as_quant_linear_does(spelling, recipe, wrap):
    wanted = fl.jit(both_passes(lambda x, w: quant.linear(x, w.T, recipe=recipe)))(X, W, DY)
    with quant.autocast(recipe, matmuls=True):
        found = wrap(both_passes(SPELLINGS[spelling]))(*map(jnp.asarray, (X, W, DY)))
    for got, want, wide in zip(found, wanted, (X @ W, DY @ W.T, X.T @ DY), strict=True):
        assert distance(got, want) < 2e-3 and 0.01 < distance(got, wide) < 0.1


def test_other_scopes_leave_products_alone():
    with quant.autocast(CURRENT):
        assert distance(jnp.asarray(X) @ W, X @ W) < 2e-3
    with quant.autocast(CURRENT, matmuls=True), quant.autocast(enabled=False):
        assert distance(jnp.asarray(X) @ W, X @ W) < 2e-3
    with quant.autocast(CURRENT, matmuls=True), config.override(default_matmul_precision="highest"):
        assert distance(jnp.asarray(X) @ W, X @ W) < 1e-5


@pytest.mark.parametrize("recipe", [DELAYED, FP4])
def test_recipes_with_state_are_refused(recipe):
    with pytest.raises(ValueError, match="no place for the state"):
        quant.autocast(recipe, matmuls=True).__enter__()


def logits(p, tokens):
    x = p["table"][tokens]
    q = (x @ p["q"]).reshape(2, 128, 2, 128)
    weights = nn.softmax(jnp.einsum("bthd,bshd->bhts", q, q))
    x += jnp.einsum("bhts,bshd->bthd", weights, q).reshape(x.shape)
    x += fl.checkpoint(lambda x: nn.gelu(x @ p["up"]) @ p["down"])(x)
    x *= nn.sigmoid(x @ p["gate"])
    return x @ p["head"]


def step(p, tokens):
    grads = fl.grad(lambda p: nn.log_softmax(logits(p, tokens))[..., 0].sum())(p)
    return grads, p["q"] @ grads["up"]


def model():
    shapes = {"table": (512, 256), "q": (256, 256), "gate": (256, 1)}
    shapes |= {"up": (256, 512), "down": (512, 256), "head": (256, 512)}
    weights = {name: jnp.zeros(shape, jnp.bfloat16) for name, shape in shapes.items()}
    return weights, jnp.zeros((2, 128), jnp.int32)


def test_explain_gives_the_choices(capsys):
    batched, rounded = "wide: it has batch axes, as in attention", "Float8CurrentScaling"
    body = [rounded, batched, batched, rounded, rounded, "wide: a side is shorter than 128"]
    with quant.autocast(CURRENT, matmuls=True), config.override(disable_attention_fusion=True):
        inference, training = (fl.profiler.explain(f, *model()).products for f in (logits, step))
    assert [row[2] for row in inference] == [*body, "wide: it is an output head"]
    last = "wide: it gives the logits of a softmax", "wide: neither operand is a weight"
    assert [row[2] for row in training] == [*body, *last]
    assert "256x256x512" in capsys.readouterr().out


def test_the_backward_pass_follows_the_forward_pass():
    plan = plan_of(lambda: fl.jit(quant.autocast(CURRENT, matmuls=True)(step))(*model()))
    scaled = [x for x in plan.steps if isinstance(x, GemmStep) and x.scales]
    assert len(scaled) == 3 * 3 + 1  # The checkpoint repeats one product.


def test_the_plan_moves_no_more_than_quant_linear():
    def plan(project, **options):
        def loss(ws, x):
            for w in ws:
                x = jnp.tanh(project(x, w.astype(x.dtype)))
            return x.sum()

        def run():
            ws, x = (
                [jnp.zeros((2048, 2048)) for _ in "ab"],
                jnp.zeros((4, 2048, 2048), jnp.bfloat16),
            )
            with quant.autocast(CURRENT, **options):
                fl.jit(fl.grad(loss))(ws, x)

        return sum(map(step_bytes, plan_of(run).steps))

    assert plan(jnp.matmul, matmuls=True) <= 1.01 * plan(lambda x, w: quant.linear(x, w.T))


def curvature(project):
    slope = fl.grad(lambda x, w: jnp.tanh(project(x, w / 16)).sum())
    return fl.grad(lambda w: (slope(jnp.asarray(X), w) ** 2).sum())


def test_second_derivatives_pass_through_the_rounding():
    wanted = curvature(jnp.matmul)(W)
    with quant.autocast(CURRENT, matmuls=True):
        assert 0.01 < distance(fl.jit(curvature(jnp.matmul))(W), wanted) < 0.2
    quantizer = quant.Float8CurrentScalingQuantizer()
    faked = curvature(lambda x, w: quant.fake_quantize(x @ w, quantizer, quantizer))
    assert 1e-3 < distance(faked(W), wanted) < 0.2


@pytest.mark.parametrize("wrap", [fl.jit, lambda f: f])
def test_second_derivatives_of_quant_linear_are_refused(wrap):
    def project(x, w):
        return quant.linear(x, w.T, recipe=CURRENT)

    with pytest.raises(NotImplementedError, match="no second derivatives"):
        wrap(curvature(project))(W)
    slope = wrap(fl.grad(lambda x: (project(x, W) ** 2).sum()))
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        fl.jvp(slope, (X,), (X,))


def test_the_command_line_switch(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, jax.numpy as jnp\n"
        "print((jnp.full((128, 128), 0.3).at[0, 0].set(448) @ jnp.eye(128))[1, 1], sys.argv[1:])"
    )
    command = [sys.executable, "-m", "fuselet", "--fp8", script, "--fp8"]
    value, arguments = subprocess.check_output(command, text=True).split()
    assert np.isclose(float(value), 0.3125) and arguments == "['--fp8']"
