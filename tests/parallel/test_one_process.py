"""What needs no second process: collectives under `vmap`, launchers, options and bad input."""

import inspect
import re
import time
from functools import partial

import jax
import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import NamedSharding, P, data, lax, layers, nn, parallel, random
from fuselet._core.job import Job
from fuselet._cuda.libraries import nccl

MESH = fl.sharding.Mesh(np.arange(4), "i")
X = np.random.default_rng(0).normal(size=(4, 4, 8)).astype(np.float32)


@pytest.mark.parametrize(
    "collective",
    [
        lambda lax, x: lax.psum_scatter(x, "i"),
        lambda lax, x: lax.psum_scatter(x, "i", scatter_dimension=1, tiled=True),
        lambda lax, x: lax.all_to_all(x, "i", 0, 0),
        lambda lax, x: lax.all_to_all(x, "i", 1, 0, tiled=True),
        lambda lax, x: lax.ppermute(x, "i", [(0, 2), (2, 1), (1, 3), (3, 0)]),
    ],
)
def test_collectives_under_vmap_are_jax_s(collective):
    def results(library):
        value = partial(collective, library.lax)
        slope = library.grad(lambda x: (value(x) ** 3).sum())
        return [library.vmap(function, axis_name="i")(X) for function in (value, slope)]

    for got, wanted in zip(results(fl), results(jax), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("collective", "groups"),
    [
        (lambda lax: lax.psum, [[2], [3, 0, 1]]),
        (lambda lax: lax.pmean, [[2], [3, 0, 1]]),
        (
            lambda lax: lambda x, *a, **k: x * lax.pmax(lax.stop_gradient(x), *a, **k),
            [[2], [3, 0, 1]],
        ),
        (lambda lax: lambda x, *a, **k: x * lax.psum(1, *a, **k), [[3, 0], [1, 2]]),
        (lambda lax: partial(lax.all_gather, axis=1), [[3, 0], [1, 2]]),
        (lambda lax: partial(lax.psum_scatter, tiled=True), [[3, 0], [1, 2]]),
        (
            lambda lax: partial(lax.all_to_all, split_axis=0, concat_axis=1, tiled=True),
            [[3, 0], [1, 2]],
        ),
    ],
)
def test_each_group_of_ranks_acts_as_an_axis_of_jax_s(collective, groups):
    def results(library, x, **options):
        value = lambda x: collective(library.lax)(x, "i", **options)
        slope = library.grad(lambda x: (value(x) ** 3).sum())
        return [np.asarray(library.vmap(f, axis_name="i")(x)) for f in (value, slope)]

    ours = results(fl, X, axis_index_groups=groups)
    for group in groups:
        for got, wanted in zip(ours, results(jax, X[group]), strict=True):
            np.testing.assert_allclose(got[group], wanted, rtol=1e-5, atol=1e-5)


def test_nan_stays_within_its_group():
    total = fl.vmap(
        partial(lax.psum, axis_name="i", axis_index_groups=[[0], [1, 2]]), axis_name="i"
    )
    np.testing.assert_array_equal(total(np.float32([np.nan, 1, 2])), [np.nan, 3, 3])


@pytest.mark.parametrize("names", [("a", "b"), ("b", "a")])
def test_ppermute_numbers_the_ranks_of_several_axes_outermost_first(names):
    shift = lambda x: lax.ppermute(x, names, [(rank, rank + 1) for rank in range(5)])
    moved = fl.vmap(fl.vmap(shift, axis_name="b"), axis_name="a")(jnp.arange(1, 7).reshape(2, 3))
    assert moved.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_the_simulated_nccl_has_the_real_signatures():
    pytest.importorskip("nccl.bindings")
    pytest.importorskip("mpi4py")
    from simulator.nccl import Nccl

    real = nccl.bindings()
    for name in (name for name in vars(Nccl) if name[0] != "_"):
        declared = re.search(r"\((.*)\)", getattr(real, name).__doc__)[1]
        names = [parameter.split()[-1] for parameter in declared.split(",") if parameter]
        assert names == list(inspect.signature(getattr(Nccl, name)).parameters)[1:]
    assert {name: real.DataType[name.capitalize()] for name in nccl._TYPES} == nccl._TYPES
    assert (real.RedOp.Sum, real.DataType.Uint8) == (nccl._SUM, nccl._BYTE)
    assert len(bytes(real.UniqueId())) == 128


def test_rotary_positions_of_a_split_memory_count_over_all_ranks():
    rope = layers.RotaryEmbedding()
    layer = layers.MultiheadAttention(8, 2, cross=True, rope=rope, key=random.key(0))
    split = parallel.context_parallel(layer, "i", "all_gather")
    by_rank = lambda x: parallel.shard_sequence(x, 2).reshape(2, 2, 2, 8).swapaxes(0, 1)
    got = fl.vmap(split, axis_name="i")(by_rank(X[:2]), by_rank(X[2:]))
    np.testing.assert_allclose(got, by_rank(layer(X[:2], X[2:])), rtol=1e-4, atol=1e-8)


def test_queued_work_is_late_only_while_it_is_pending():
    members, pending = Job(1, 2, timeout=0.01), [True]
    members.queued(lambda: pending[0])
    time.sleep(0.02)
    assert "waited 0.01 s" in members.complaint()
    pending[0] = False
    assert members.complaint() is None


def test_constructors_split_as_the_functions_do():
    block = partial(layers.TransformerLayer, 16, 8, 4, activation="swiglu", key=random.key(0))
    made = block(parallel=parallel.TensorParallel("t"), context=("c", "a2a"))
    split, _ = parallel.tensor_parallel(parallel.context_parallel(block(), "c", "a2a"), "t")
    assert repr(made) == repr(split)
    assert all(map(np.array_equal, fl.tree.leaves(made), fl.tree.leaves(split)))


def test_a_fused_linear_gives_each_rank_its_share_of_each_part():
    make = partial(layers.Linear, 8, 12, split={"a": 8, "b": 4}, key=random.key(0))
    split = make(parallel=parallel.TensorParallel("i"))
    blocks = fl.tree.map(lambda w: w.reshape(2, -1, *w.shape[1:]), split)
    got, whole = fl.vmap(lambda m: m(X[0]), axis_name="i")(blocks), make()(X[0])
    np.testing.assert_allclose(got[1], whole[:, [4, 5, 6, 7, 10, 11]], atol=1e-5)
    np.testing.assert_array_equal(split.part("b")[0], make().part("b")[0])


def test_a_tracker_gives_fresh_keys_that_ranks_share_or_not():
    tracker = parallel.RNGTracker().add("model-parallel-rng", 1).add("data", 2)

    def draws(axis_name):
        draw = lambda _: random.uniform(tracker.fork(axis_name=axis_name)[0])
        return set(fl.vmap(draw, axis_name="i")(jnp.arange(4)).tolist())

    assert (len(draws(None)), len(draws("i"))) == (1, 4)
    first, later = fl.jit(parallel.RNGTracker.fork)(tracker)
    assert random.uniform(later.fork()[0]) != random.uniform(first)
    assert random.uniform(later.set_states(tracker.get_states()).fork()[0]) == random.uniform(first)
    assert not tracker.reset().get_states()
    with pytest.raises(ValueError, match="already in use"):
        tracker.add("other", 2)


def test_an_expert_drops_the_tokens_past_its_capacity():
    def mix(x):
        ids = jnp.zeros((4, 1), int)
        return parallel.expert_parallel(lambda r: 2 * r, x, ids, jnp.ones((4, 1)), 4, "i", 3)

    np.testing.assert_array_equal(fl.vmap(mix, axis_name="i")(X), 2 * X * [[1], [1], [1], [0]])


def traced(function, *args, out=P("i")):  # noqa: B008
    return fl.jit(fl.shard_map(function, mesh=MESH, in_specs=P("i"), out_specs=out)).trace(*args)


def in_groups(collective, *groups, **options):
    return traced(lambda x: collective(x, "i", axis_index_groups=groups), X, **options)


def three_heads():
    attention = layers.MultiheadAttention(24, 3, key=random.key(0))
    model, specs = parallel.tensor_parallel(attention, "i")
    call = lambda model, x: model(x)
    fl.shard_map(call, mesh=MESH, in_specs=(specs, P()), out_specs=P())(model, jnp.ones((2, 24)))


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: traced(jnp.sin, X[:3]), ValueError, "does not divide over the 4 ranks"),
        (lambda: traced(lambda x: parallel.reduce_scatter(x, "i"), X), ValueError, "not divide"),
        (three_heads, ValueError, "3 key heads do not divide over 4"),
        (lambda: traced(jnp.sin, X, out=P()), ValueError, "must be equal along the mesh axes"),
        (lambda: traced(jnp.sin, X, out=P("j")), ValueError, "must name axes"),
        (lambda: in_groups(lax.psum, [0, 1], [1, 2]), ValueError, "each of the 4 ranks once"),
        (lambda: in_groups(lax.all_gather, [0], [1, 2, 3]), ValueError, "of one size"),
        (lambda: in_groups(lax.psum, [0, 1], [2, 3], out=P()), ValueError, "must be equal along"),
        (lambda: traced(lambda x: lax.psum(x, "j"), X), NameError, "unbound axis name: j"),
        (lambda: traced(lambda x: lax.ppermute(x, "i", [(0, 1), (2, 1)]), X), ValueError, "unique"),
        (
            lambda: parallel.data_parallel(lambda w, x: w - x.sum(), MESH, "i").trace(1.0, X),
            ValueError,
            "lax.pmean",
        ),
        (
            lambda: traced(
                lambda q: nn.attention(q, q, q, window=1, context_axis="i"), X[..., None]
            ),
            NotImplementedError,
            "does not support window",
        ),
        (lambda: fl.make_mesh([2], ["i"]), ValueError, "mpiexec -n 2"),
        (lambda: fl.device_put(X, NamedSharding(MESH, P("i"))), RuntimeError, "mpiexec -n 4"),
        (lambda: parallel.shard_sequence(X, 4), ValueError, "two for each rank"),
        (lambda: parallel.initialize(process_id=2), ValueError, "rank 2 of 1"),
        (lambda: parallel.tensor_parallel(layers.ReLU(), "i"), ValueError, "nothing to split"),
        (
            lambda: data.DataLoader(X, 3, False, device=NamedSharding(MESH, P("i"))),
            ValueError,
            "must divide over 4",
        ),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
