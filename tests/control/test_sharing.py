"""What is traced again, what is compiled again, and what the caches let go."""

import gc
import pickle
import weakref
from functools import partial, wraps

import numpy as np
import pytest

import fuselet
import fuselet.numpy as xp
from fuselet import custom_jvp, custom_vjp, grad, jit, lax, nn
from fuselet._core.device import default_device

MESH = fuselet.make_mesh((1,), ("i",))


def scanned(f):
    step = lambda x, _: (f(x), None)
    return lambda x: lax.scan(step, x, length=1)[0]


def counted(f):
    step = lambda _, x: f(x)
    return lambda x: lax.fori_loop(0, 1, step, x)


def mapped(f, **options):
    return lambda x: lax.map(f, x[None], **options)[0]


# Each makes its function objects once, so that calling the result twice can hit a cache.
LOOPS = {
    "scan": scanned,
    "fori_loop": counted,
    "cond": lambda f: lambda x: lax.cond(x > 0, f, xp.sin, x),
    "constant switch": lambda f: partial(lax.switch, 1, [xp.sin, f]),
}
RETRACED = {
    "map": mapped,
    "map in batches": partial(mapped, batch_size=2),
    "shard_map": partial(fuselet.shard_map, mesh=MESH, in_specs=fuselet.P(), out_specs=fuselet.P()),
}
BODIES = LOOPS | RETRACED | {"checkpoint": fuselet.checkpoint}


def each(wrappers):
    return pytest.mark.parametrize("wrap", wrappers.values(), ids=wrappers)


def with_jvp(factor):
    f = custom_jvp(lambda x: x)
    f.defjvp(lambda p, t: (f(*p), t[0] * factor()))
    return f


def with_vjp(factor):
    f = custom_vjp(lambda x: x)
    f.defvjp(lambda x: (f(x), None), lambda _, g: (g * factor(),))
    return f


def one():
    return xp.ones(())


@each(RETRACED)
def test_some_bodies_are_traced_at_every_call(wrap):
    f = wrap(lambda x: x * weight)
    for weight in 2.0, 5.0:
        assert f(one()) == weight


@each(LOOPS)
def test_a_body_sees_a_numpy_array_change_in_place(wrap):
    weights = np.ones(3, np.float32)
    f = wrap(lambda x: (x * weights[1:]).sum())
    assert f(one()) == 2
    weights *= 4
    assert f(one()) == 8


def test_a_body_that_makes_its_own_constants_is_traced_once():
    traces = []
    f = scanned(lambda x: traces.append(x.shape) or (x * np.arange(3, dtype=np.float32)).sum())
    assert (f(one()), f(one()), len(traces)) == (3, 3, 1)


def test_each_kind_of_control_flow_traces_a_function_for_itself():
    f, weight = lambda x: x * weight, 2.0
    assert lax.cond(one() > 0, f, f, one()) == 2
    weight = 5.0
    assert grad(fuselet.checkpoint(f))(one()) == 5


@each(BODIES)
@pytest.mark.parametrize("ruled", [with_jvp, with_vjp])
def test_a_new_body_reads_its_rules_afresh(wrap, ruled):
    f = ruled(lambda: strength)
    for strength in 0.25, 0.5:
        assert grad(wrap(lambda x: f(x)))(one()) == strength


@each(LOOPS)
def test_a_backward_rule_in_a_loop_or_branch_is_read_at_every_pullback(wrap):
    f = wrap(scanned(with_vjp(lambda: strength)))
    for strength in 0.25, 0.5:
        assert grad(f)(one()) == strength


def test_a_new_body_reads_the_backward_pass_of_an_operation_afresh():
    class Reversed(fuselet.fusion.Operation):
        def forward(self, x):
            return x, None

        def backward(self, _, dy):
            return (dy * strength,), None

    for strength in 0.25, 0.5:
        assert grad(scanned(Reversed()))(one()) == strength


def test_a_policy_is_asked_at_every_gradient():
    policy = lambda *_, **__: keeps
    f, saved = fuselet.checkpoint(lambda x: xp.sin(xp.sin(x)), policy=policy), []
    for keeps in False, True:  # noqa: B007
        saved.append(len(fuselet.tree.leaves(fuselet.vjp(f, xp.ones(3))[1])))
    assert saved == [1, 2]


@each(BODIES)
@pytest.mark.parametrize("ruled", [with_jvp, with_vjp])
def test_new_rules_that_do_the_same_compile_nothing(wrap, ruled, monkeypatch):
    slope = lambda: grad(wrap(ruled(lambda: 3.0)))(one()) + wrap(ruled(lambda: 3.0))(one())
    slope()
    monkeypatch.setattr(default_device(), "_compile", lambda *_: pytest.fail("It compiled again."))
    assert float(slope()) == 4


def test_the_librarys_own_rules_are_differentiated_once(monkeypatch):
    slope = lambda: grad(scanned(lambda x: nn.relu(x) + nn.silu(x) + xp.var(xp.stack([x, 2 * x]))))(
        one()
    )
    first = slope()
    monkeypatch.delattr(custom_jvp, "_differentiate")
    assert slope() == first


class Owner:
    """Holds an array, and functions that refer back to it."""

    def __init__(self, kind, wrap):
        self.weights = xp.ones(100)
        total = lambda: self.weights.sum()
        bodies = {
            "jvp": with_jvp(total),
            "vjp": with_vjp(total),
            "callback": lambda x: fuselet.debug.callback(lambda _: self, x) or x,
            "policy": fuselet.checkpoint(xp.sin, policy=lambda *_, **__: not self),
        }
        self.loss = wrap(bodies[kind])
        self.slope = jit(grad(self.loss), inline=True)


@each(BODIES)
@pytest.mark.parametrize("kind", ["jvp", "vjp", "callback", "policy"])
def test_what_the_users_code_holds_is_freed(wrap, kind):
    owner = Owner(kind, wrap)
    owner.loss(one()), grad(owner.loss)(one()), owner.slope(one())
    references = weakref.ref(owner), weakref.ref(owner.weights)
    del owner
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_a_wrapper_does_not_inherit_the_traces_of_its_function():
    f = lambda x: x
    assert jit(f)(1.0) == lax.cond(True, f, f, 1.0) == 1
    doubled = wraps(f)(lambda x: 2 * f(x))
    assert jit(doubled)(1.0) == lax.cond(True, doubled, doubled, 1.0) == 2


def test_a_partial_that_has_been_traced_can_be_pickled():
    double = partial(xp.multiply, 2.0)
    assert jit(double)(1.0) == jit(pickle.loads(pickle.dumps(double)))(1.0) == 2
