"""The loop passes keep every value, and leave a step only what depends on the step before."""

import numpy as np
import pytest

import fuselet
import fuselet.numpy as xp
from control.reference import assert_close, normal, primitives
from fuselet import lax, nn
from fuselet._compiler.loops import optimize_loops
from fuselet._compiler.loops.as_while import scan_as_while
from fuselet._compiler.rewrites.algebra import ALGEBRA
from fuselet._compiler.rewrites.rewriter import rewrite
from fuselet._compiler.tuning import Tuning
from fuselet._control.cond import Cond
from fuselet._control.scan.primitive import Scan
from fuselet._control.while_loop import While
from fuselet._core.primitive import Primitive
from fuselet._core.types import Type
from fuselet._primitives.elementwise import Convert
from fuselet._primitives.functions import Exp
from fuselet._primitives.indexing import Scatter
from fuselet._primitives.matmul import Matmul
from fuselet._primitives.movement import Broadcast, Reduction
from fuselet._transforms.stage import stage_closed

STEPS, BATCH, INPUTS, WIDTH = 5, 2, 3, 4


def expanded(program):
    def inside(rewriter, primitive, *operands):
        bodies = tuple(map(expanded, primitive.programs))
        names = {Scan: ["body"], While: ["condition", "body"]}.get(type(primitive))
        fields = dict(zip(names, bodies, strict=True)) if names else {"branches": bodies}
        return rewriter.record(primitive.replace(**fields), operands)

    expand = lambda _, primitive, *operands: primitive.decompose(*operands)
    return rewrite(program, [((Scan, While, Cond), inside), (Primitive, expand), *ALGEBRA])


def staged(function, *args):
    types = [Type(x.shape, np.dtype(x.dtype)) for x in args]
    return expanded(stage_closed(lambda *xs: fuselet.tree.leaves(function(*xs)), types))


def optimized(function, *args, tolerance=2e-5):
    """The improved program of a function, once its results have been checked."""
    program = staged(function, *args)
    better = optimize_loops(program, Tuning())
    with np.errstate(all="ignore"):  # As on a device: a branch that is not taken may divide by 0.
        assert_close(better.run(*args), program.run(*args), tolerance)
    return better


def per_step(program, kind):
    return [len(primitives(scan.body, kind)) for scan in primitives(program, Scan)]


def lstm(w, b, xs):
    def cell(carry, x):
        h, c = carry
        i, f, g, o = xp.split(xp.concatenate([x, h], -1) @ w + b, 4, -1)
        c = nn.sigmoid(f) * c + nn.sigmoid(i) * xp.tanh(g)
        h = nn.sigmoid(o) * xp.tanh(c)
        return (h, c), h

    zeros = xp.zeros((*xs.shape[1:-1], b.size // 4), xs.dtype)
    return lax.scan(cell, (zeros, zeros), xs)[1]


def column_vectors(w, b, xs):
    def cell(h, x):
        return (xp.tanh(w.T[:WIDTH] @ xp.concatenate([h, x]) + b[:WIDTH]),) * 2

    run = lambda sequence: lax.scan(cell, xp.zeros(WIDTH), sequence, reverse=True)[1]
    return fuselet.vmap(run, 1)(xs)


def two_weights_and_a_readout(w, b, xs):
    def cell(h, x):
        h = xp.tanh(xp.sin(x) @ w[:INPUTS, :WIDTH] + h @ w[INPUTS:, :WIDTH] + b[:WIDTH])
        return h, nn.softmax(h @ w[INPUTS:, WIDTH:])

    return lax.scan(cell, xp.zeros((BATCH, WIDTH)), xs)[1]


def indexed_by_a_counter(w, b, xs):
    step = lambda i, h: xp.tanh(xp.concatenate([xs[i], h], 1) @ w[:, :WIDTH] + b[:WIDTH])
    return lax.fori_loop(0, STEPS, step, xp.zeros((BATCH, WIDTH)))


def reparametrized(w, b, xs):
    def cell(h, x):
        u = w[INPUTS:] @ w[INPUTS:].T
        u = xp.tril(u) / xp.linalg.norm(u, axis=0) * b[:WIDTH]
        return (xp.tanh(h @ u + x[:, :1]),) * 2

    return lax.scan(cell, xp.zeros((BATCH, WIDTH)), xs)[1]


def training(model, argnums):
    return fuselet.value_and_grad(
        lambda *args: (model(*args).astype("float32") ** 2).mean(), argnums
    )


ARGUMENTS = 0.5 * normal(INPUTS + WIDTH, 4 * WIDTH), normal(4 * WIDTH), normal(STEPS, BATCH, INPUTS)
MODELS = [lstm, column_vectors, two_weights_and_a_readout, indexed_by_a_counter, reparametrized]


@pytest.mark.parametrize("model", MODELS)
def test_a_recurrent_step_keeps_one_product(model):
    assert per_step(optimized(model, *ARGUMENTS), Matmul) == [1]


@pytest.mark.parametrize("model", MODELS)
def test_a_training_step_keeps_one_product_each_way(model):
    better = optimized(training(model, (0, 1)), *ARGUMENTS)
    assert per_step(better, Matmul) == [1, 1]
    assert per_step(better, Reduction) == [0, 0]


@pytest.mark.parametrize("model", MODELS)
def test_the_gradient_of_the_inputs_is_right_too(model):
    better = optimized(training(model, (0, 1, 2)), *ARGUMENTS)
    assert per_step(better, Matmul)[0] == 1


@pytest.mark.parametrize("argnums", [(0, 1), (0, 1, 2)])
def test_an_lstm_multiplies_only_by_its_recurrent_weights(argnums):
    better = optimized(training(lstm, argnums), *ARGUMENTS)
    weights = [
        step.inputs[1].type.shape
        for scan in primitives(better, Scan)
        for step in scan.body.equations
        if isinstance(step.primitive, Matmul)
    ]
    assert weights == [(WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]


@pytest.mark.parametrize("model", [lstm, indexed_by_a_counter])
def test_the_compiled_gradient_is_right(model, cuda_device):
    step = training(model, (0, 1, 2))
    assert_close(fuselet.jit(step)(*ARGUMENTS), staged(step, *ARGUMENTS).run(*ARGUMENTS))


@pytest.mark.usefixtures("launched_loops")
def test_a_long_compiled_scan_is_right(cuda_device):
    xs = np.arange(5000, dtype=np.int32)
    total, before = fuselet.jit(lambda xs: lax.scan(lambda c, x: (c + x, c), 0, xs))(xs)
    assert (int(total), before.tolist()) == (xs.sum(), (xs.cumsum() - xs).tolist())


@pytest.mark.parametrize("shape", [(STEPS, INPUTS), (STEPS, 2, BATCH, INPUTS)])
def test_batch_axes_do_not_matter(shape):
    better = optimized(training(lstm, (0, 1, 2)), *ARGUMENTS[:2], normal(*shape))
    assert per_step(better, Matmul) == [1, 1]


def test_narrow_floats_stay_within_rounding():
    narrow = [x.astype(xp.bfloat16) for x in ARGUMENTS]
    assert per_step(optimized(training(lstm, (0, 1)), *narrow, tolerance=2**-7), Matmul) == [1, 1]


def test_a_loop_loads_narrow_weights_and_not_a_wide_copy():
    def scaled(gain, state):
        return lax.scan(lambda x, _: (x * gain.astype(x.dtype), None), state, length=STEPS)[0]

    for stored, used in (xp.bfloat16, xp.float32), (xp.float32, xp.bfloat16):
        better = optimized(scaled, normal(WIDTH).astype(stored), normal(WIDTH).astype(used))
        assert per_step(better, Convert) == [stored == xp.bfloat16]


def test_a_narrow_sum_keeps_its_rounding():
    def total(xs):
        return lax.scan(lambda s, x: (s + x.sum(), None), xp.zeros((), xs.dtype), xs)[0]

    optimized(total, np.ones((300, 1), xp.bfloat16), tolerance=0)


LARGE = np.random.default_rng(0).integers(900_000, 1_000_000, (512, 2, 4)).astype(np.float32)
HUGE = np.full((64, 2, 4), 2e37, np.float32)
WRITTEN_SUMS = {
    "difference of sums": (lambda x: x.sum(0) - (x - 1).sum(0), LARGE),
    "difference of products": (lambda x: x.T @ (x * 0 + 1) - (x - 1).T @ (x * 0 + 1), LARGE),
    "scaled sum": (lambda x: x.sum(0) / 64, HUGE),
    "scaled product": (lambda x: x.T @ (x * 0 + 1) / 64, HUGE),
    "alternating signs": (
        lambda x: x.sum(0),
        8 * HUGE * np.resize(np.float32([1, -1]), (64, 1, 1)),
    ),
    "rounded product": (
        lambda x: (x.T @ x).astype(x.dtype).astype("float32"),
        normal(64, 2, 4).astype("bfloat16"),
    ),
}


@pytest.mark.parametrize(("term", "xs"), WRITTEN_SUMS.values(), ids=WRITTEN_SUMS)
def test_a_sum_that_the_user_wrote_keeps_its_order_and_rounding(cuda_device, term, xs):
    terms = np.stack([term(x) for x in xs])
    total = lambda xs: lax.scan(lambda s, x: (s + term(x), None), xp.zeros(terms.shape[1:]), xs)[0]
    np.testing.assert_allclose(fuselet.jit(total)(xs), terms.cumsum(0)[-1], rtol=1e-6)


@pytest.mark.parametrize(
    ("term", "xs", "slope"),
    [
        (lambda w, x: (w * x).sum() - (w * (x - 1)).sum(), LARGE, 1024),
        (lambda w, x: ((w / 64) * x).sum(), HUGE, 4e37),
        (lambda w, x: (x @ (w / 64)).sum(), HUGE, 4e37),
    ],
)
def test_a_gradient_over_the_steps_neither_cancels_nor_overflows(cuda_device, term, xs, slope):
    loss = lambda w, xs: lax.scan(lambda s, x: (s + term(w, x), None), 0.0, xs)[0]
    found = fuselet.jit(fuselet.grad(loss))(np.zeros(4, np.float32), xs)
    np.testing.assert_allclose(found, np.full(4, slope), rtol=1e-5)


def test_an_embedding_gradient_becomes_one_scatter():
    def loss(table, tokens):
        step = lambda h, token: (xp.tanh(h + table[token]), None)
        return lax.scan(step, xp.zeros((2, 3)), tokens)[0].sum()

    tokens = np.array([[0, 1], [1, 1], [4, 0]], np.int32)
    assert per_step(optimized(fuselet.grad(loss), normal(5, 3), tokens), Scatter) == [0, 0]


def test_a_sum_that_is_read_stays_in_the_loop():
    running = lambda w, xs: lax.scan(lambda s, x: (s + x.T @ x, s), w, xs)
    assert per_step(optimized(running, normal(3, 3), normal(4, 2, 3)), Matmul) == [1]


def test_invariants_leave_nested_loops_but_broadcasts_stay():
    def nested(w, x):
        def outer(x):
            return lax.scan(lambda h, _: (h * xp.exp(w), None), x, length=3)[0] + 1

        return lax.while_loop(lambda x: xp.abs(x).sum() < 30 + xp.exp(w[0]), outer, x)

    better = optimized(nested, np.abs(normal(3)), np.abs(normal(2, 3)))
    (loop,) = primitives(better, While)
    assert not primitives(loop.body, Exp) + primitives(loop.condition, Exp)
    assert per_step(better, Broadcast) == [1]


@pytest.mark.parametrize(("steps", "batch", "width"), [(8, 8192, 1024), (4_000_000, 8, 64)])
def test_large_steps_and_long_scans_are_left_alone(steps, batch, width):
    def layers(w, x):
        return lax.scan(lambda h, _: (h @ w + 1, None), x, length=steps)[0].sum()

    def projected(w, xs):
        return lax.scan(lambda h, x: (xp.maximum(h, x @ w), None), xp.zeros((batch, width)), xs)[0]

    shaped = lambda *shape: fuselet.ShapeDtypeStruct(shape, "float32")
    narrow = staged(projected, shaped(1, width), shaped(steps, batch, 1))
    assert per_step(optimize_loops(narrow, Tuning()), Matmul) == [1]
    trained = staged(fuselet.grad(layers), shaped(width, width), shaped(batch, width))
    assert per_step(optimize_loops(trained, Tuning()), Matmul) == [1, 2]


def test_a_checkpointed_step_stacks_nothing_more():
    def loss(w, xs):
        step = fuselet.checkpoint(lambda h, x: (xp.tanh(h @ w + x), None))
        return lax.scan(step, xs[0], xs)[0].sum()

    backward = primitives(optimized(fuselet.grad(loss), normal(3, 3), normal(4, 2, 3)), Scan)[1]
    assert len(backward.body.outputs) == backward.carries


def test_effects_stay_in_order():
    seen = []

    def noisy(w, xs):
        def step(total, x):
            fuselet.debug.callback(seen.append, (x @ w).sum())
            fuselet.debug.callback(seen.append, w.sum())
            return total + x.T @ x, None

        return lax.scan(step, w, xs)[0]

    optimized(noisy, normal(3, 3), normal(4, 2, 3))
    assert len(seen) == 16
    assert_close(seen[:8], seen[8:])


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [1, 4])
def test_scan_as_while(length, reverse):
    def run(w, xs):
        step = lambda h, x: (xp.sin(h @ w + x), (h, x.sum()))
        return lax.scan(step, w[0], xs, reverse=reverse)

    args = normal(3, 3), normal(length, 3)
    program = stage_closed(
        lambda *xs: fuselet.tree.leaves(run(*xs)), [xp.asarray(x).type for x in args]
    )
    looped = rewrite(program, [(Scan, lambda _, *rest: scan_as_while(*rest))])
    assert not primitives(looped, Scan)
    assert_close(looped.run(*args), program.run(*args))
