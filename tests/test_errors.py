"""Mistakes are reported with the user's line, the cause and the fix."""

import pickle
import traceback

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from fuselet import errors, lax


def branching(state, unused=None):
    return state if state["loss"] > 0 else None


STATE = {"loss": np.float32(1)}
BRANCHES = {
    "jit": lambda: fl.jit(branching)(STATE, 1.0),
    "jit of grad": lambda: fl.jit(fl.grad(branching))(STATE),
    "vmap": lambda: fl.vmap(branching)({"loss": xp.ones(2)}),
    "eval_shape": lambda: fl.eval_shape(branching, STATE),
    "checkpoint": lambda: fl.jit(fl.checkpoint(branching))(STATE),
    "scan": lambda: lax.scan(branching, STATE, xp.ones(2)),
    "cond": lambda: lax.cond(xp.array(True), branching, branching, STATE),
    "while_loop": lambda: lax.while_loop(branching, branching, STATE),
}


@pytest.mark.parametrize("name", BRANCHES)
def test_branch_on_a_tracer(name):
    with pytest.raises(errors.TracerBoolConversionError) as caught:
        BRANCHES[name]()
    message = str(caught.value)
    assert message.startswith(f"test_errors.py:{branching.__code__.co_firstlineno + 1}: ")
    assert "`branching`" in message and "lax.cond" in message
    assert len(message.splitlines()) <= 8
    assert name == "vmap" or "`state['loss']`" in message
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert sum(frame.filename != __file__ for frame in frames) <= 2


def leak():
    kept = []
    fl.jit(lambda x: kept.append(x))(1.0)
    return kept[0]


def square(x, n=2):
    return x**n


def compiled():
    return fl.jit(square).lower(V).compile()


class Box:
    def __init__(self, label):
        self.label = label


fl.tree_util.register_pytree_node(Box, lambda box: ((), box.label), lambda label, _: Box(label))

V = np.ones(3, np.float32)
MISTAKES = [
    (lambda: leak() + 1, errors.UnexpectedTracerError, "escaped from jit"),
    (lambda: fl.jit(square)(leak()), errors.UnexpectedTracerError, "escaped from jit"),
    (lambda: fl.jit(np.asarray)(V), errors.TracerArrayConversionError, "hands NumPy"),
    (lambda: fl.jit(range)(3), errors.TracerIntegerConversionError, "static"),
    (lambda: fl.jit(square)(V, "two"), TypeError, "`n` is a str.*static_argnums"),
    (lambda: fl.jit(lambda: {"a": "b"})(), TypeError, r"`result\['a'\]` is a str"),
    (lambda: fl.jit(square, static_argnums=1)(V, [2]), ValueError, "`n`, of type list"),
    (lambda: fl.jit(square, static_argnums=0)(xp.ones(2)), ValueError, "`x`, of type Array"),
    (lambda: fl.jit(square, static_argnums=2), ValueError, "static_argnums has 2"),
    (lambda: fl.jit(square, donate_argnames="y"), ValueError, "donate_argnames has 'y'"),
    (lambda: fl.jit(square, static_argnums=0, donate_argnames="x"), ValueError, "both"),
    (lambda: fl.jit(square, out_shardings="x"), NotImplementedError, "out_shardings"),
    (lambda: fl.jit(3), TypeError, "callable"),
    (lambda: fl.grad(square)(V), TypeError, r"scalar-output.*f32\[3\]"),
    (lambda: fl.grad(square, 1)(2.0, 3), TypeError, r"`n` is a i32\[\].*allow_int"),
    (lambda: fl.grad(square)(x=2.0), TypeError, "by position"),
    (lambda: fl.grad(lambda x: x > 0)(2.0), TypeError, "real-valued outputs"),
    (lambda: fl.grad(square, has_aux=True)(2.0), TypeError, "needs a pair"),
    (lambda: fl.grad(square, holomorphic=True)(1.0), TypeError, "requires complex inputs"),
    (lambda: fl.grad(square)(1j), TypeError, "real-valued outputs.*holomorphic=True"),
    (lambda: fl.jacfwd(square)(1j), TypeError, "real-valued inputs.*holomorphic=True"),
    (lambda: fl.jvp(square, V, V), TypeError, "tuples or lists"),
    (lambda: fl.jvp(square, (V,), (V[:2],)), ValueError, r"shape \(2,\)"),
    (lambda: fl.jvp(square, (V,), (V.astype(np.float16),)), TypeError, "must have dtype float32"),
    (lambda: fl.vjp(square, V)[1]([V]), ValueError, "tree structure"),
    (lambda: fl.vmap(square)(V, V[:2]), ValueError, "`x` has 3, `n` has 2"),
    (lambda: fl.vmap(square)(V, 2), ValueError, "axis 0 of `n`.*None"),
    (lambda: fl.vmap(square, (0, 0))(V), ValueError, "2 entries for 1"),
    (lambda: fl.vmap(square, ({"a": 0},))(V), ValueError, "tree prefix"),
    (lambda: fl.vmap(square, None)(V), ValueError, "axis_size"),
    (lambda: fl.vmap(square, out_axes=None)(V), ValueError, "out_axes is None"),
    (lambda: fl.vmap(lambda: 1.0, axis_size=-1)(), ValueError, "cannot be negative"),
    (lambda: fl.jit(square, static_argnums=1.0), TypeError, "static_argnums takes integers"),
    (lambda: fl.grad(square, "x"), TypeError, "argnums takes integers"),
    (lambda: fl.custom_vjp(square, ["n"]), TypeError, "nondiff_argnums takes integers"),
    (lambda: fl.checkpoint(3), TypeError, "checkpoint expected a callable"),
    (lambda: fl.custom_jvp(3), TypeError, "custom_jvp expected a callable"),
    (lambda: fl.pure_callback(3, V, V), TypeError, "pure_callback expected a callable"),
    (lambda: fl.pure_callback(np.sin, (3,), V), TypeError, "ShapeDtypeStruct"),
    (lambda: fl.debug.print(xp.ones(2)), TypeError, "format string first, not Array"),
    (lambda: fl.vmap(compiled())(V[None]), TypeError, "cannot be transformed"),
    (lambda: fl.jit(square)(np.ma.array(V, mask=[0, 1, 0])), ValueError, "no mask"),
    (lambda: fl.grad(float)(2.0), errors.ConcretizationTypeError, "float.*lose its gradient"),
    (lambda: fl.grad(pickle.dumps)(2.0), errors.ConcretizationTypeError, "pickles.*its gradient"),
    (lambda: fl.grad(lambda x: x.tolist())(2.0), errors.ConcretizationTypeError, "tolist.*lose"),
    (lambda: fl.device_put(V, "cpu"), NotImplementedError, r"such as devices\(\)\[0\]"),
    (lambda: fl.tree_util.register_pytree_node(Box(V), len, len), TypeError, "takes a class"),
    (lambda: fl.tree.map(square, Box(V), Box(V + 1)), ValueError, "static data.*children"),
    (lambda: fl.config.update("jax_unheard_of", 1), AttributeError, "enable_x64"),
    (lambda: fl.config.update("default_matmul_precision", "best"), ValueError, "'highest'"),
]


@pytest.mark.parametrize(("mistake", "error", "pattern"), MISTAKES, ids=[m[2] for m in MISTAKES])
def test_mistake(mistake, error, pattern):
    with pytest.raises(error, match=rf"(?s)^test_errors.py:\d+: .*{pattern}"):
        mistake()
    assert xp.ones(1) + 1 == 2, "the failure left an interpreter behind"
