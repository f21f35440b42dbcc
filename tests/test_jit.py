"""`jit`: its cache, static and donated arguments, and the generated path of repeated calls."""

import copy
import dataclasses
import gc
import inspect
import pickle
import warnings
import weakref
from collections import OrderedDict, namedtuple

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp

equal = np.testing.assert_array_equal
Point = namedtuple("Point", "x y")


@fl.tree_util.register_dataclass
@dataclasses.dataclass
class Scaled:
    value: object
    scale: object = fl.tree.static()


def warmed(function, *args, **kwargs):
    """Call a function until its shortcut is what runs."""
    for _ in range(3):
        result = function(*args, **kwargs)
    return result


def test_traces_once_per_signature():
    double = fl.jit(lambda x: 2 * x)
    for size in (2, 3, 2, 3, 2, 3, 3):
        equal(double(xp.ones(size)), np.full(size, 2))
    assert double.trace_count == 2


def test_a_repeated_call_does_not_flatten(monkeypatch):
    step = fl.jit(lambda p, rate, *, n: {"w": p["w"] * rate * n}, static_argnames="n")
    arguments = {"w": xp.ones(2), "rest": [Point(xp.ones(1), None), Scaled(np.ones(2), (1, "a"))]}
    warmed(step, arguments, 1.0, n=2)
    monkeypatch.setattr("fuselet._core.pytree.flatten", None)
    equal(step(arguments, 4.0, n=2)["w"], [8, 8])


def test_shortcut_notices_every_change_of_the_arguments():
    a, b = xp.ones(2), xp.arange(2.0)
    trees = [
        {"a": a, "b": b}, {"a": a, "c": b}, {"a": a}, {"a": a, "b": b, "c": a}, {"a": a, "b": None},
        {"a": a, "b": b.astype(xp.int32)}, {"a": a, "b": xp.ones(3)}, {"a": a, "b": [b]},
        {"a": a, "b": 1}, {"a": a, "b": 1.0}, {"a": a, "b": True}, {"a": a, "b": np.arange(2)},
        {"a": a, "b": np.ones(3)}, OrderedDict(a=a, b=b), (a, b), [a, b], Point(a, b), (a, b, a),
        Scaled(a, 1), Scaled(a, 1.0), Scaled(a, (1, 2)), Scaled(a, (1,)), a, None,
        {'"]; raise SystemExit #': a},
    ]  # fmt: skip
    identity = fl.jit(lambda tree: tree)
    for tree in trees * 2:
        expected = repr(fl.tree.map(xp.asarray, tree))
        assert [repr(identity(tree)) for _ in range(3)] == [expected] * 3


def test_keyword_and_positional_calls_agree():
    subtract = fl.jit(lambda x, y=1.0: x - y)
    x, y = xp.ones(2), xp.zeros(2)
    equal(warmed(subtract, x), [0, 0])
    equal(warmed(subtract, x, y), [1, 1])
    equal(warmed(subtract, y=x, x=y), [-1, -1])
    equal(warmed(subtract, y, y=x), [-1, -1])


@pytest.mark.parametrize("options", [{"static_argnums": 1}, {"static_argnames": "n"}])
def test_static_argument_by_position_or_name(options):
    head = fl.jit(**options)(lambda x, n: x[:n])
    for n in (1, 2):
        assert warmed(head, xp.ones(4), n).shape == warmed(head, xp.ones(4), n=n).shape == (n,)


def test_equal_static_values_of_other_types_or_signs_are_apart():
    seen = []
    note = fl.jit(lambda s: seen.append(repr(s)), static_argnums=0)
    values = [1, 1.0, True, 0.0, -0.0, (1,), (1.0,), np.float32(0.0), np.float32(-0.0)]
    for value in values * 2:
        warmed(note, value)
    assert seen == list(map(repr, values))


def test_static_object_that_changes_its_hash_is_traced_again():
    @dataclasses.dataclass(unsafe_hash=True)
    class Model:
        factor: int

        @fl.jit(static_argnums=0)
        def apply(self, x):
            return self.factor * x

    model = Model(2)
    assert warmed(model.apply, 1.0) == 2
    model.factor = 3
    assert model.apply(1.0) == 3


def test_settings_are_part_of_the_key():
    ones = fl.jit(lambda: xp.ones(1))
    assert warmed(ones).dtype == np.float32
    with fl.enable_x64():
        assert ones().dtype == np.float64
    assert ones().dtype == np.float32


def test_captured_tracer_is_not_cached():
    box = {}
    scale = fl.jit(lambda x: x * box["factor"])

    def outer(factor):
        box["factor"] = factor
        return scale(3.0) * factor

    assert [fl.grad(outer)(v) for v in (1.0, 2.0)] == [6, 12]


def test_jit_made_again_shares_the_cache_and_clear_caches_empties_it():
    calls = []

    def note(x):
        calls.append(x)

    for _ in range(4):
        fl.jit(note)(1.0)
    assert len(calls) == 1
    fl.clear_caches()
    fl.jit(note)(1.0)
    assert len(calls) == 2


def test_donated_arrays_are_deleted_on_every_path():
    step = fl.jit(lambda state, x: (state[0] + x, state[1] + 1), donate_argnames="state")
    state, x = (xp.zeros(3), 0), xp.ones(3)
    for _ in range(6):
        old, state = state, step(state, x)
        assert old[0].is_deleted() and not x.is_deleted()
    equal(state[0], [6, 6, 6])
    assert state[1] == 6
    with pytest.raises(RuntimeError, match=r"test_jit.py:\d+: .* donated"):
        step(old, x)


def test_donation_spares_copies_and_shared_scalars():
    bump = fl.jit(lambda x: x + 1, donate_argnums=0)
    x = xp.zeros(4)
    for _ in range(4):
        equal(bump(copy.copy(x)), np.ones(4))
        assert bump(1.0) == 2


def test_closure_over_a_deleted_array_is_reported():
    weight = xp.ones(2)
    apply = fl.jit(lambda x: x * weight)
    warmed(apply, 1.0)
    weight.delete()
    with pytest.raises(RuntimeError, match="deleted"):
        apply(1.0)


def test_arguments_and_results_are_freed_without_the_garbage_collector():
    loss = lambda p: fl.nn.relu(fl.lax.scan(lambda c, x: (c * x, c), p["w"][0], p["w"])[1]).sum()
    gc.disable()
    try:
        for function in [fl.grad(loss), fl.vmap(lambda p: p), *[fl.jit(fl.grad(loss))] * 3]:
            params = {"w": xp.ones(3)}
            result = function(params)
            references = [weakref.ref(params["w"]), weakref.ref(result["w"])]
            del params, result
            assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def test_donation_pairs_matching_subtrees():
    def step(state, x):
        params, moments = state
        return x * 2, (fl.tree.map(xp.sin, params), fl.tree.map(xp.cos, moments))

    leaf = fl.ShapeDtypeStruct((4,), xp.float32)
    tree = {"a": leaf, "b": leaf}
    traced = fl.jit(step, donate_argnums=0).trace((tree, tree), leaf)
    assert traced._donated == {0: 1, 1: 2, 2: 3, 3: 4}
    reordered = fl.jit(lambda x, tree: (tree, x), donate_argnums=(0, 1)).trace(leaf, tree)
    assert reordered._donated == {0: 2, 1: 0, 2: 1}


def test_lower_and_compile_ahead_of_time():
    power = fl.jit(lambda x, n: x**n, static_argnums=1)
    lowered = power.lower(fl.ShapeDtypeStruct((2,), xp.float32), 2)
    assert lowered.out_info == fl.ShapeDtypeStruct((2,), xp.float32)
    assert "f32[2]" in lowered.as_text()
    equal(lowered.compile()(xp.array([2.0, 3.0])), [4, 9])
    with pytest.raises(TypeError, match=r"compiled for float32\[2\], called with float32\[3\]"):
        lowered.compile()(xp.ones(3))
    power(xp.ones(2), 2)
    assert power.trace_count == 1


@fl.jit
def documented(x, factor=2):
    """Scale."""
    return x * factor


def test_keeps_name_signature_and_identity():
    assert (documented.__name__, documented.__doc__) == ("documented", "Scale.")
    assert str(inspect.signature(documented)) == "(x, factor=2)"
    assert copy.deepcopy(documented) is documented
    assert pickle.loads(pickle.dumps(fl.jit(abs)))(-2.0) == 2


def test_disable_jit_and_compile_time_evaluation_give_values():
    branch = fl.jit(lambda x: x if x > 0 else -x)
    with fl.disable_jit():
        assert branch(xp.array(-2.0)) == 2

    @fl.jit
    def head(x):
        with fl.ensure_compile_time_eval():
            count, doubled = int(xp.arange(3).sum()), 2 * x
        return doubled[:count]

    equal(head(xp.ones(5)), [2, 2, 2])


def test_fifth_trace_warns_once_and_names_the_change():
    total = fl.jit(lambda batch: batch["x"].sum())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for size in range(1, 8):
            total({"x": np.ones((2, size), np.float32)})
    (warning,) = caught
    assert "batch['x']: f32[2,4] -> f32[2,5]" in str(warning.message)
    assert warning.filename == __file__


def test_fresh_lambdas_warn():
    with pytest.warns(fl.errors.RetraceWarning, match="fresh lambda"):
        for _ in range(5):
            fl.jit(lambda x: x + 1)(1.0)


def test_eager_functions_tell_scalars_apart_without_tracing_for_each_value(monkeypatch):
    x = xp.array([True, False])
    assert [(x + s).dtype for s in (1, 1.0, True)] == [np.int32, np.float32, np.bool_]
    monkeypatch.setattr("fuselet._api.eager_jit.stage", None)
    equal(x + 2.5, [3.5, 2.5])
