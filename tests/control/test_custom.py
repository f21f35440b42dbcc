"""Custom derivative rules. Most rules here are wrong on purpose, so that ignoring one shows."""

from functools import partial

import numpy as np
import pytest

import fuselet
import fuselet.numpy as xp
from control.reference import agrees, assert_close, normal
from fuselet import custom_jvp, custom_vjp, grad, jit, lax, vmap
from fuselet.custom_derivatives import SymbolicZero


def in_scan(function):
    return lambda *args: lax.scan(lambda c, _: (c, function(*args)), 0, length=1)[1][0]


WRAPPERS = [lambda function: function, partial(jit, inline=True), fuselet.checkpoint, in_scan]


def test_a_rule_that_calls_its_function_serves_every_order():
    f = custom_jvp(xp.exp)
    f.defjvp(lambda p, t: (f(*p), 2 * f(*p) * t[0]))
    for wrap in WRAPPERS:
        assert grad(grad(grad(wrap(f))))(0.0) == 8


def test_static_arguments_keywords_and_defaults():
    def make(lib):
        @partial(lib.custom_vjp, nondiff_argnames=["mode"])
        def f(tree, mode, scale=2.0):
            return {"y": mode(tree["a"]) * tree["b"] * scale, "n": 3}

        backward = lambda mode, scale, g: ({"a": mode(g["y"]) * scale, "b": None}, g["y"].sum())
        f.defvjp(lambda tree, mode, scale: (f(tree, mode, scale), scale), backward)

        def loss(a, b):
            first = f({"a": a, "b": b}, mode=lib.numpy.sin)["y"]
            return f(scale=b[0], tree={"a": first, "b": b}, mode=lib.numpy.cos)["y"].sum()

        return lib.grad(loss, (0, 1))

    agrees(make, normal(3), normal(3, seed=1))


def test_defjvps():
    def make(lib):
        f = lib.custom_jvp(lambda x, y, z: x * y * z)
        f.defjvps(lambda dx, out, x, y, z: dx * out, None, lambda dz, out, x, y, z: 5 * dz)
        return lambda *args: [lib.grad(f, argnums)(*args) for argnums in (0, 1, (0, 1, 2))]

    agrees(make, 2.0, 3.0, 4.0)


def test_integer_arguments_have_float0_tangents():
    f, seen = custom_jvp(lambda x, n: (x * n, n)), []
    f.defjvp(lambda p, t: seen.append(t[1].dtype) or (f(*p), (t[0] * p[1], t[1])))
    assert grad(lambda x: f(x, 3)[0])(1.0) == 3
    assert seen == [fuselet.dtypes.float0]


def test_symbolic_zeros():
    f, seen = custom_vjp(lambda x, y: (x * y, x + y)), []

    def forward(x, y):
        seen.append((x.perturbed, y.perturbed))
        return f(x.value, y.value), None

    f.defvjp(forward, lambda _, g: (seen.append(type(g[1])) or 7 * g[0], g[1]), symbolic_zeros=True)
    assert grad(lambda x: f(x, 2.0)[0])(1.0) == 7
    assert seen == [(True, False), SymbolicZero]


def test_python_control_flow_under_eager_grad():
    f = custom_vjp(lambda x: x if x > 0 else -x)
    f.defvjp(lambda x: (f(x), x), lambda x, g: (2 * g if x > 0 else 3 * g,))
    h = custom_jvp(lambda x: x if x > 0 else -x)
    h.defjvp(lambda p, t: (h(*p), 2 * t[0] if p[0] > 0 else 3 * t[0]))
    assert [grad(g)(x) for g in (f, h) for x in (1.0, -1.0)] == [2, 3, 2, 3]


def scaled_by_jvp(x, factor):
    f = custom_jvp(lambda x: x)
    f.defjvp(lambda p, t: (f(*p), jit(lambda dx: dx * factor, inline=True)(t[0])))
    return f(x)


def scaled_by_vjp(x, factor):
    f = custom_vjp(lambda x: x + 0 * factor)
    f.defvjp(lambda x: (f(x), None), lambda _, g: (g * factor,))
    return f(x)


def scaled_by_static_function(x, factor):
    f = custom_vjp(lambda scale, x: x, nondiff_argnums=(0,))
    f.defvjp(lambda scale, x: (x, None), lambda scale, _, g: (scale(g),))
    return f(partial(xp.multiply, factor), x)


@pytest.mark.parametrize("wrap", WRAPPERS)
@pytest.mark.parametrize("scaled", [scaled_by_jvp, scaled_by_vjp, scaled_by_static_function])
def test_rules_may_close_over_tracers(scaled, wrap):
    f, factors = wrap(scaled), xp.array([2.0, 3.0])
    assert grad(f)(1.0, 5.0) == jit(grad(f), inline=True)(1.0, 5.0) == 5
    assert vmap(grad(f), (None, 0))(1.0, factors).tolist() == [2, 3]
    assert grad(lambda x: vmap(f, (None, 0))(x, factors).sum())(1.0) == 5
    assert grad(lambda factor: grad(f)(1.0, factor) ** 2)(5.0) == 10


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_closed_over_value_is_differentiated_through_the_function(wrap):
    def outer(x, w):
        f = custom_vjp(lambda x: x * w * w)
        f.defvjp(lambda x: (f(x), None), lambda _, g: (7 * g,))
        return f(x)

    assert grad(wrap(outer), (0, 1))(2.0, 3.0) == (7, 12)


@pytest.mark.parametrize("size", [3, 40])
def test_a_rule_may_use_arrays_of_its_own(size):
    f = custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x * np.ones(size), None), lambda _, g: (g * np.arange(size),))
    assert grad(lambda x: jit(f)(x).sum())(xp.ones(size)).tolist() == list(range(size))


def test_zero_tangents_that_are_written_out_pass_through_a_reverse_rule():
    frozen = custom_jvp(lambda x: x)
    frozen.defjvp(lambda p, t: (p[0], xp.zeros_like(p[0])))
    for wrap in WRAPPERS:
        assert grad(wrap(lambda x: scaled_by_vjp(frozen(x), 2.0) + x))(1.0) == 1


def test_a_linear_function_may_be_its_own_rule():
    f = custom_jvp(lambda x: 2 * x[::-1])
    f.defjvp(lambda p, t: (f(*p), f(*t)))
    assert_close(grad(lambda x: vmap(f)(x)[0, 0])(xp.ones((1, 2))), np.float32([[0, 2]]))


def test_a_rule_may_use_a_named_axis():
    f = custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, g: (lax.psum(g, "i"),))
    loss = lambda x: (vmap(lambda x: f(x) ** 2, axis_name="i")(x)).sum()
    assert grad(loss)(xp.array([1.0, 2.0])).tolist() == [6, 6]


def test_hessian_through_a_reverse_rule():
    def make(lib):
        f = lib.custom_vjp(lambda x: (x**3).sum())
        f.defvjp(lambda x: ((x**3).sum(), x), lambda x, g: (g * x * x[::-1],))
        return lib.hessian(f)

    agrees(make, normal(3))


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_reverse_rule_has_no_forward_mode(wrap):
    with pytest.raises(TypeError, match="forward-mode"):
        float(fuselet.jvp(wrap(lambda x: scaled_by_vjp(x, 2.0)), (1.0,), (1.0,))[1])


@pytest.mark.parametrize(
    ("forward", "backward", "error", "message"),
    [
        (lambda x: x, None, TypeError, "must return a pair"),
        (lambda x: ((x, x), None), None, TypeError, "equal structure and types"),
        (lambda x: (x, None), lambda _, g: g, TypeError, "one cotangent per argument"),
        (lambda x: (x, None), lambda _, g: (g, g), TypeError, "one cotangent per argument"),
        (lambda x: (x, None), lambda _, g: (g[None],), ValueError, r"f32\[1\] for args\[0\]"),
    ],
)
def test_a_bad_reverse_rule_is_explained(forward, backward, error, message):
    f = custom_vjp(lambda x: x)
    f.defvjp(forward, backward)
    with pytest.raises(error, match=message):
        grad(jit(f, inline=True))(1.0)


def test_a_bad_or_missing_forward_rule_is_explained():
    f = custom_jvp(lambda x: x)
    with pytest.raises(AttributeError, match="defjvp"):
        f(1.0)
    f.defjvp(lambda p, t: (p[0], t[0][None]))
    with pytest.raises(TypeError, match="shapes must be equal"):
        grad(f)(1.0)


def test_a_container_is_never_built_from_none():
    class Row(list):
        pass

    def unflatten(_, children):
        assert children[0] is not None
        return Row(children)

    fuselet.tree_util.register_pytree_node(Row, lambda row: (row, None), unflatten)
    f = custom_vjp(lambda row: row[0])
    f.defvjp(lambda row: (row[0], None), lambda _, g: (Row([2 * g]),))
    assert grad(f)(Row([1.0])) == [2]


def observing():
    """`observe` reports the size of `x` as a cotangent, and `through` sends it none."""
    observe, through = custom_vjp(lambda x, seen: x), custom_vjp(lambda x, y: y)
    observe.defvjp(lambda x, seen: (x, abs(x)), lambda size, _: (None, size))
    through.defvjp(lambda x, y: (y, None), lambda _, g: (g, None))
    return observe, through


def in_cond(function):
    return lambda x, *rest: lax.cond(x > 0, function, lambda x, *_: x, x, *rest)


def in_vmap(function):
    return lambda x, *rest: vmap(lambda x: function(x, *rest))(x[None])[0]


@pytest.mark.parametrize("wrap", [*WRAPPERS, in_cond, in_vmap])
def test_a_backward_rule_runs_without_a_cotangent(wrap):
    observe, through = observing()
    inside = lambda x, seen: through(x, xp.sin(wrap(observe)(x, seen)))
    around = wrap(lambda x, seen: through(x, observe(x, seen)))
    for loss in inside, around:
        assert grad(loss, (0, 1))(xp.asarray(3.0), 0.0) == (1, 3)
        assert jit(grad(loss, 1), inline=True)(3.0, 0.0) == 3


def test_a_backward_rule_whose_result_is_unused_does_not_run():
    observe, _ = observing()
    assert grad(lambda x, seen: x + lax.stop_gradient(observe(x, seen)), 1)(3.0, 0.0) == 0


def test_a_backward_rule_counts_only_the_examples_that_take_its_branch():
    each = vmap(in_cond(observing()[0]), (0, None))
    assert grad(lambda seen: each(xp.asarray([3.0, -5.0, 4.0]), seen).sum())(0.0) == 7
