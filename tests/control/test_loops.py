"""Loops and branches: types, errors, caches, and what a scan keeps for its derivative."""

import numpy as np
import pytest

import fuselet
import fuselet.numpy as xp
from control.reference import agrees, assert_close, normal, primitives, program_of
from fuselet import lax, nn
from fuselet._control.scan.primitive import Scan
from fuselet._control.while_loop import While
from fuselet._core.device import default_device


def test_a_chain_of_weak_carries_is_promoted():
    xs = xp.arange(1, 7, dtype=xp.float16)
    carry, _ = lax.scan(lambda c, x: ((x, *c[:3]), None), (0, 0.0, 0.0, 0), xs)
    assert_close(carry, [np.float16(n) for n in (6, 5, 4, 3)])


def test_a_weak_carry_of_while_is_promoted():
    agrees(lambda lib: lambda x: lib.lax.while_loop(lambda c: c < 5, lambda c: c + x, 0), 1.5)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: lax.scan(lambda c, x: ({"h": c["h"] + x}, x), {"h": 0.0}, xp.ones((2, 3))),
            TypeError,
            r"carry\['h'\] is f32\[\] going in, but f32\[3\] coming out",
        ),
        (lambda: lax.scan(lambda c, x: ([c], x), 0.0, xp.ones(2)), TypeError, "pytree structure"),
        (lambda: lax.scan(lambda c, x: c, 0.0, xp.ones(2)), TypeError, "must be a pair"),
        (lambda: lax.scan(lambda c, x: (c, x), 0.0), ValueError, "no `length`"),
        (lambda: lax.scan(lambda c, x: (c, x), 0.0, 1.0), ValueError, r"xs is f32\[\]"),
        (lambda: lax.scan(lambda c, x: (c, x), 0, xp.ones(2), 3), ValueError, "length is 3"),
        (lambda: lax.scan(lambda c, x: (c, x), {"a": "text"}, None, 3), TypeError, r"carry\['a'\]"),
        (lambda: lax.while_loop(lambda c: c, lambda c: c - 1, 3), TypeError, "boolean scalar"),
        (lambda: lax.while_loop(lambda c: c < 3, lambda c: c / 2, xp.int32(9)), TypeError, "i32"),
        (lambda: lax.fori_loop(0.0, 3, lambda i, c: c, 0), TypeError, "integer scalars"),
        (lambda: lax.fori_loop(xp.int8(0), 300, lambda i, c: c, 0), OverflowError, "int8"),
        (lambda: lax.fori_loop(0, 3, None, 0), TypeError, "callable"),
        (lambda: lax.cond(xp.ones(2) > 0, lambda: 1, lambda: 2), TypeError, "must be a scalar"),
        (
            lambda: lax.cond(True, lambda: (1, xp.ones(2)), lambda: (1, xp.ones(3))),
            TypeError,
            r"result\[1\] is f32\[2\] in true_fun",
        ),
        (lambda: lax.switch(0.5, [lambda: 1]), TypeError, "integer"),
        (lambda: lax.switch(0, []), ValueError, "at least one"),
        (lambda: lax.associative_scan(lax.add, xp.ones(3), axis=1), ValueError, "out of bounds"),
        (lambda: lax.psum(xp.ones(3), "rows"), NameError, "unbound axis name: rows"),
    ],
)
def test_bad_input_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    "run",
    [
        lambda f: lax.fori_loop(0, 4, f, 1.0),
        lambda f: lax.scan(f, 1.0, xp.ones(2)),
        lambda f: lax.cond(True, f, f, 0, 1.0),
    ],
)
def test_a_tracer_error_names_the_body_and_its_argument(run):
    def halve_if_large(first, value):
        return value / 2 if value > 10 else value

    with pytest.raises(fuselet.errors.TracerBoolConversionError, match="`value`.*`halve_if_large`"):
        run(halve_if_large)


def test_while_has_no_reverse_mode():
    with pytest.raises(ValueError, match="Use lax.scan"):
        fuselet.grad(lambda x: lax.while_loop(lambda c: c < 9, lambda c: c * x, x))(2.0)


def test_a_while_that_no_gradient_enters_is_no_obstacle():
    def f(x):
        count, same = lax.while_loop(lambda c: c[0] < c[1], lambda c: (c[0] + 1, c[1]), (0, x))
        return count * same

    assert fuselet.grad(f)(2.5) == 3


def test_a_linear_loop_with_a_counter_transposes():
    factorial = lambda x: lax.fori_loop(0, 3, lambda i, c: c * (i + 1.0), x)
    assert fuselet.linear_transpose(factorial, 1.0)(2.0) == (12,)


def test_static_bounds_make_a_scan():
    loop = lambda upper: lax.fori_loop(0, upper, lambda i, c: c + i, 0)
    assert primitives(program_of(lambda: loop(5)), Scan)
    assert primitives(program_of(loop, 5), While)
    assert [loop(5), loop(-2), fuselet.jit(loop)(5), fuselet.jit(loop)(-2)] == [10, 0, 10, 0]


@pytest.mark.parametrize("index", [np.int8(-3), np.uint8(255), np.uint32(2**31 + 1), 1])
def test_switch_clamps_its_index(index):
    choose = lambda i: lax.switch(i, [lambda: 10, lambda: 11, lambda: 12])
    assert choose(index) == fuselet.jit(choose)(index) == 10 + min(max(int(index), 0), 2)


@pytest.mark.parametrize("size", [0, 1, 2, 7, 8])
def test_associative_scan_of_matrices(size):
    agrees(lambda lib: lambda x: lib.lax.associative_scan(lib.numpy.matmul, x), normal(size, 2, 2))


def test_keys_are_carried_and_stacked():
    def draws(lib):
        def step(key, _):
            key, other = lib.random.split(key)
            return key, other

        keys = lambda: lib.lax.scan(step, lib.random.key(0), length=3)[1]
        return lambda: lib.random.key_data(keys())

    agrees(draws)


def test_disable_jit_runs_bodies_in_python():
    seen = []
    note = lambda x: seen.append(float(x)) or x
    with fuselet.disable_jit():
        carry, ys = lax.scan(lambda c, x: (c + note(x), c), 0.0, xp.arange(2.0), reverse=True)
        assert lax.while_loop(lambda c: c < 4, lambda c: note(c) + 1, 2) == 4
        assert lax.fori_loop(4, 6, lambda i, c: c + note(i), 0) == 9
        assert lax.cond(False, None, note, 6) == lax.switch(5, [None, note], 6) == 6
        assert lax.map(note, xp.array([7.0])).tolist() == [7]
    assert (carry, ys.tolist(), seen) == (1, [1, 0], [1, 0, 2, 3, 4, 5, 6, 6, 7])


def test_an_untaken_branch_gives_no_nan():
    def f(w, x):
        return lax.cond(x > 0, lambda: xp.sqrt(w * x), lambda: xp.log(-w * x))

    def total(w, xs):
        return fuselet.vmap(f, (None, 0))(w, xs).sum()

    for xs in ([4.0, -2.0, 1.0], [4.0, 1.0], [-1.0]):
        each = np.array([fuselet.grad(f, (0, 1))(3.0, x) for x in xs])
        for run in fuselet.grad(total, (0, 1)), fuselet.jit(fuselet.grad(total, (0, 1))):
            assert_close(run(3.0, xp.array(xs)), (each[:, 0].sum(), each[:, 1]))
        second = sum(fuselet.grad(fuselet.grad(f))(3.0, x) for x in xs)
        assert_close(fuselet.grad(fuselet.grad(total))(3.0, xp.array(xs)), np.asarray(second))


def test_a_narrow_gradient_is_summed_in_float32():
    def f(w):
        return lax.scan(lambda c, x: (c, w * x), 0, xp.ones(1024, xp.bfloat16))[1].astype("f").sum()

    assert fuselet.grad(f)(xp.bfloat16(1)) == 1024


def test_a_body_is_traced_once_per_signature():
    traces = []

    def step(carry, x):
        traces.append(x.shape)
        return carry + x, None

    for shape in (2,), (2,), (3,), (2,):
        lax.scan(step, xp.zeros(shape), xp.ones((4, *shape)))
    assert traces == [(2,), (3,)]


def test_a_body_that_comes_to_hold_a_tracer_is_traced_again():
    held = {}
    step = lambda i, c: c * held["w"]

    def cube(w):
        held["w"] = w
        return lax.fori_loop(0, 3, step, 1.0)

    assert (cube(2.0), fuselet.grad(cube)(2.0)) == (8, 12)


def test_repeated_eager_calls_compile_nothing(monkeypatch):
    def loss(w):
        step = lambda h, x: (lax.cond(x > 0, lambda: nn.relu(h * w), lambda: h), h)
        return fuselet.checkpoint(lambda h: lax.scan(step, h, xp.arange(3.0))[0])(w)

    def everything(w):
        lax.while_loop(lambda c: c < 3, lambda c: c + w, w)
        return fuselet.grad(loss)(lax.fori_loop(0, 2, lambda i, c: c * w, w))

    first, second = xp.array([2.0, 1.5])
    everything(first)
    compiled, device = [], type(default_device())
    original = device._compile
    monkeypatch.setattr(device, "_compile", lambda *args: compiled.append(args) or original(*args))
    assert float(everything(second)) == 3 * 1.5**6
    assert not compiled


def stacked_bytes(function, *args):
    """How much the first scan of a gradient stacks at each step."""
    forward = primitives(program_of(fuselet.value_and_grad(function), *args), Scan)[0]
    return sum(type.nbytes for type in forward.body.output_types[forward.carries :])


def test_a_scan_stacks_neither_invariants_nor_xs_nor_its_own_ys_again():
    def loss(w, xs):
        step = lambda h, x: (xp.tanh((h * x) @ xp.exp(w)),) * 2
        return (lax.scan(step, xs[0], xs)[1] ** 2).sum()

    assert stacked_bytes(loss, normal(8, 8), normal(5, 8)) == 8 * 4


def test_a_scan_stacks_one_value_for_a_chain_of_cheap_functions():
    def loss(w, xs):
        step = lambda _, x: (None, xp.tanh(xp.exp(nn.silu(x @ w)) ** 3).sum())
        return lax.scan(step, None, xs)[1].sum()

    assert stacked_bytes(loss, normal(8, 8), normal(5, 8)) == 8 * 4 + 4


def test_collectives_over_two_named_axes():
    def make(lib):
        def example(x):
            sums = lib.lax.psum(x, ("a", "b")), lib.lax.psum(x > 0, "a"), lib.lax.psum(2, "b")
            extremes = lib.lax.pmax(x, "a"), lib.lax.pmin(x, "b")
            gathered = lib.jit(lambda: lib.lax.all_gather(x, "a", tiled=True))()
            return sums, extremes, gathered, lib.lax.axis_index(("b", "a")), lib.lax.axis_size("a")

        return lib.vmap(lib.vmap(example, axis_name="b"), axis_name="a")

    agrees(make, normal(2, 3, 4))


@pytest.mark.parametrize("name", ["psum", "pmean", "all_gather"])
def test_a_gradient_inside_a_named_vmap(name):
    def make(lib):
        loss = lambda x: lib.numpy.sin(getattr(lib.lax, name)(x * x, "i") * x).sum()
        return lib.vmap(lib.grad(loss), axis_name="i")

    agrees(make, normal(3, 2))


def test_fori_loop_counts_between_floats():
    def total(upper):
        return lax.fori_loop(0.5, upper, lambda i, x: x + i, 0.0)

    assert total(3.0) == fuselet.jit(total)(3.0) == 0.5 + 1.5 + 2.5
    assert fuselet.grad(lambda x: lax.fori_loop(0.0, 2.0, lambda i, y: y * x, x))(2.0) == 12


@pytest.mark.parametrize("staged", [True, False])
def test_gradients_of_integers_pass_through_loops_and_sums(staged):
    params, xs = {"w": xp.ones(2), "n": xp.array([2, 3])}, xp.arange(3.0)

    def slopes(x):
        return fuselet.grad(lambda p: (p["w"] * p["n"] * x).sum(), allow_int=True)(params)

    def step(total, row):
        total = lax.cond(
            row["w"][0] > 0, lambda: fuselet.tree.map(xp.add, total, row), lambda: total
        )
        return total, row

    with fuselet.disable_jit(not staged):
        stacks = lax.map(slopes, xs), lax.map(slopes, xs, batch_size=2)
        total, again = lax.scan(step, fuselet.tree.map(xp.zeros_like, slopes(1.0)), stacks[0])
    for stack in (*stacks, again):
        assert (stack["n"].shape, stack["n"].dtype) == ((3, 2), fuselet.float0)
    mean = fuselet.tree.map(lambda a, b: sum([a, b]) / xp.array(6), total, total)
    moved = fuselet.tree.map(lambda p, g: p - xp.array(0.5) * g, params, mean)
    assert (moved["w"].tolist(), moved["n"].tolist()) == ([0, -0.5], [2, 3])
