"""Derivatives and `vmap`, composed in every order, against closed forms and JAX."""

import itertools

import jax
import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from fuselet._core.primitive import Operation
from fuselet._primitives.arithmetic import Smooth
from fuselet._primitives.elementwise import Elementwise, Flat

close = np.testing.assert_allclose

# Each turns a scalar function into one, and adds so many derivatives.
WRAPPERS = {
    "jit": (fl.jit, 0),
    "checkpoint": (fl.checkpoint, 0),
    "vmap": (lambda f: lambda x: fl.vmap(f)(xp.stack([x + 1, x]))[1], 0),
    "grad": (fl.grad, 1),
    "jvp": (lambda f: lambda x: fl.jvp(f, (x,), (1.0,))[1], 1),
    "linearize": (lambda f: lambda x: fl.linearize(f, x)[1](1.0), 1),
    "jacfwd": (fl.jacfwd, 1),
    "jacrev": (fl.jacrev, 1),
}
DEEP = [tuple(np.random.RandomState(seed).choice(list(WRAPPERS), 5)) for seed in range(10)]


@pytest.mark.table
@pytest.mark.parametrize("names", [*itertools.product(WRAPPERS, repeat=3), *DEEP], ids="-".join)
def test_compositions(names):
    function, order = (lambda x: x * xp.exp(x / 2)), 0
    for name in names:
        wrap, derivatives = WRAPPERS[name]
        function, order = wrap(function), order + derivatives
    close(function(xp.float32(0.7)), (0.7 + 2 * order) * np.exp(0.35) / 2**order, rtol=1e-5)


def model(p, x):
    return {"y": (p["w"] * x).sum(0) * p["b"], "z": (x * x).sum()}


def loss(p, x):
    return (model(p, x)["y"] ** 2).sum()


P = {"w": np.arange(6, dtype=np.float32).reshape(2, 3), "b": np.float32(0.5)}
X = np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3)
XS = np.stack([X, 2 * X, -X, X + 1], axis=1)
CASES = {
    "grad": lambda m: m.grad(loss, (1, 0))(P, X),
    "negative argnums": lambda m: m.grad(loss, -1)(P, X),
    "keywords": lambda m: m.grad(loss)(P, x=X),
    "aux": lambda m: m.value_and_grad(lambda p: (loss(p, X), p["w"] * X), has_aux=True)(P),
    "unused": lambda m: m.grad(lambda p, x: x.sum())(P, X),
    "weak": lambda m: m.grad(lambda x: x * x)(3.0),
    "jvp": lambda m: m.jvp(model, (P, X), (P, X)),
    "jvp aux": lambda m: m.jvp(lambda x: (x * x, x + 1), [X], [X], has_aux=True),
    "vjp": lambda m: m.vjp(model, P, X)[1](model(P, X)),
    "linearize": lambda m: m.linearize(model, P, X)[1](P, X),
    "transpose": lambda m: m.linear_transpose(lambda a, b: 2 * a[0] - b.sum(), X, X)(X[0]),
    "jacfwd": lambda m: m.jacfwd(model, (0, 1))(P, X),
    "jacrev": lambda m: m.jacrev(model, (0, 1))(P, X),
    "jacobian aux": lambda m: m.jacfwd(lambda x: (x * x, x + 1), has_aux=True)(X),
    "empty jacobian": lambda m: m.jacrev(lambda x: 2 * x)(X[:0]),
    "hessian": lambda m: m.hessian(loss)(P, X),
    "vmap": lambda m: m.vmap(model, (None, 1), {"y": -1, "z": 0})(P, XS),
    "vmap prefix": lambda m: m.vmap(model, [{"w": -2, "b": None}, None])({**P, "w": XS}, X),
    "vmap keywords": lambda m: m.vmap(lambda a, b: a + b.sum(), 1)(XS, b=XS[0]),
    "vmap constant": lambda m: m.vmap(lambda: (1.0, 2), out_axes=(0, None), axis_size=3)()[0],
    "vmap name": lambda m: m.vmap(lambda x: x / m.lax.psum(x, "i"), axis_name="i")(X + 2),
    "per example": lambda m: m.vmap(m.grad(loss), (None, 1))(P, XS),
}


@pytest.mark.parametrize("jitted", [False, True], ids=["eager", "jit"])
@pytest.mark.parametrize("case", CASES)
def test_agrees_with_jax(case, jitted):
    run = lambda: CASES[case](fl)
    got, structure = fl.tree.flatten(fl.jit(run)() if jitted else run())
    expected, expected_structure = jax.tree.flatten(jax.jit(lambda: CASES[case](jax))())
    assert str(structure) == str(expected_structure)
    for a, b in zip(got, expected, strict=True):
        assert (a.shape, a.dtype, a.weak_type) == (b.shape, b.dtype, b.weak_type)
        close(a, b, rtol=1e-5, atol=1e-6)


def test_python_branches_work_under_grad():
    slope = fl.grad(lambda x: x * x if x > 0 else -x)
    assert (slope(3.0), slope(-3.0)) == (6, -1)


def test_nested_derivatives_do_not_confuse_their_perturbations():
    assert fl.grad(lambda x: x * fl.grad(lambda y: x + y)(1.0))(1.0) == 1


def test_aux_may_hold_anything_and_stays_differentiable_from_outside():
    inner = fl.grad(lambda x: (x, {"name": "a", "square": x * x}), has_aux=True)
    assert inner(3.0)[1] == {"name": "a", "square": 9}
    assert fl.grad(lambda x: inner(x)[1]["square"])(3.0) == 6


def test_integers_have_float0_tangents():
    scale = lambda x, n: (x * n).sum()
    counts = xp.arange(3)
    gradient = fl.grad(scale, (0, 1), allow_int=True)
    for run in gradient, fl.jit(gradient), fl.jit(lambda *a: fl.jit(lambda g: g)(gradient(*a))):
        for _ in range(3):
            dx, dn = run(2.0, counts)
            assert (dx, dn.dtype, dn.shape) == (3, fl.dtypes.float0, (3,))
    assert fl.vmap(gradient, (0, None))(xp.ones(2), counts)[1].shape == (2, 3)
    assert fl.jvp(scale, (2.0, counts), (1.0, dn))[1] == 3
    assert fl.jvp(lambda x: x.astype(int), (2.0,), (1.0,))[1].dtype == fl.dtypes.float0


def test_pullback_is_a_pytree_that_crosses_jit_and_vmap():
    x = xp.arange(3.0)
    _, pullback = fl.jit(lambda x: fl.vjp(xp.sin, x))(x)
    close(fl.jit(lambda f, g: f(g))(pullback, xp.ones(3))[0], np.cos(x), rtol=1e-6)
    _, pullbacks = fl.vmap(lambda x: fl.vjp(xp.sin, x))(x)
    close(fl.vmap(lambda f: f(2.0)[0])(pullbacks), 2 * np.cos(x), rtol=1e-6)


def test_eval_shape_and_make_jaxpr_compute_nothing():
    huge = fl.ShapeDtypeStruct((10**6, 10**6), xp.bfloat16)
    assert fl.eval_shape(lambda x: [x @ x], huge) == [huge]
    jaxpr = fl.make_jaxpr(lambda x, n: xp.tanh(x) * n, static_argnums=1)(huge, 2)
    assert "tanh" in [equation.primitive.name for equation in jaxpr.eqns]
    assert jaxpr.in_avals == jaxpr.out_avals == [fl.typeof(huge)]


def test_named_scopes_change_nothing():
    assert fl.grad(fl.named_call(fl.named_scope("block")(lambda x: x * x)))(2.0) == 4


def test_positions_of_arguments_may_be_numpy_integers():
    def power(x, n):
        return x ** int(n)

    for one in np.int64(1), np.array([1]):
        assert fl.jit(power, static_argnums=one)(3.0, 2) == 9
        assert fl.grad(fl.checkpoint(power, static_argnums=one))(3.0, 2) == 6
    assert fl.grad(xp.multiply, np.array([1]))(3.0, 2.0) == (3,)


def test_a_body_is_traced_again_for_static_data_that_are_only_equal():
    class Carry:
        def __init__(self, x, factor):
            self.x, self.factor = x, factor

    fl.tree_util.register_pytree_node(
        Carry, lambda carry: ([carry.x], carry.factor), lambda factor, xs: Carry(*xs, factor)
    )

    def body(carry, _):
        return carry, 1 / (carry.x * carry.factor)

    results = [fl.lax.scan(body, Carry(1.0, zero), length=1)[1].item() for zero in (0.0, -0.0)]
    assert results == [np.inf, -np.inf]


def test_a_printed_program_shows_an_empty_shape():
    assert "reshape[sizes=()]" in str(fl.make_jaxpr(lambda x: x.reshape(()))(xp.ones(1)))


def cube(base):
    """A primitive that has no derivative of its own."""
    rules = {"type": lambda _, x: x, "numpy": lambda _, x: x * x * x, "cuda": "{0} * {0} * {0}"}
    return type("Cube", (base,), rules)()


@pytest.mark.parametrize("base", [Elementwise, Smooth, Operation])
def test_a_primitive_without_a_derivative_says_so(base):
    with pytest.raises(NotImplementedError, match=r"cube has no derivative.*`tangent`"):
        fl.eval_shape(lambda x: fl.jvp(cube(base), (x,), (x,)), 2.0)


def test_a_flat_primitive_has_a_derivative_of_zero():
    assert fl.grad(cube(Flat))(2.0) == 0
