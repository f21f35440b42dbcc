"""The cost model decides what is stored, and rewrites keep large programs off their cliffs."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as jnp
from compiler.comparing import bf16, check, integers, normal
from compiler.planning import census, plan_of
from fuselet import nn
from fuselet._compiler.plan import Target
from fuselet._compiler.tuning import Tuning

UNREVISED = Target(tuning=Tuning(revision_min_gain=np.inf))


def planned(function, *shapes, target=None):
    def run():
        arguments = [jnp.zeros(x, "int32" if len(x) == 1 else "float32") for x in shapes]
        return fl.jit(lambda *xs: function(*xs))(*arguments)

    return plan_of(run, target)


def shuffled_columns(x, ids):
    return x.T[ids] + 1


def test_a_transpose_is_stored_if_its_reader_would_waste_most_of_each_sector():
    shapes = (4096, 8192), (8192,)
    assert census(planned(shuffled_columns, *shapes, target=UNREVISED)) == {"pointwise": 1}
    assert census(planned(shuffled_columns, *shapes)) == {"tiled": 1, "pointwise": 1}


def test_every_layer_gets_the_revision_of_the_first():
    def layers(x, ids):
        for _ in range(5):
            x = shuffled_columns(x, ids).cumsum(1)
        return x

    assert census(planned(layers, (4096, 4096), (4096,)))["tiled"] == 5


def test_a_large_value_is_computed_again_if_that_takes_less_than_loading_it():
    def both_sums(x, y):
        z = jnp.log1p(jnp.exp(x[:, :1] * y[:, 0])) * jnp.tanh(x[:, 1:] + y[:, 1])
        return z.sum(0), z.max(1)

    shapes, slow_memory = [(8191, 2), (10_001, 2)], {"memory_rate": 3e5}
    unrevised = Target(tuning=UNREVISED.tuning, **slow_memory)
    assert planned(both_sums, *shapes, target=unrevised).arena_bytes > 300e6
    assert planned(both_sums, *shapes, target=Target(**slow_memory)).arena_bytes < 10e6


def test_any_revision_gives_the_same_values(tune):
    tune(large_elements=1, revision_near_floor=-9, revision_min_gain=-1e9)

    def loss(x, ids):
        return (nn.softmax(jnp.pad(x, 1), 0).T[ids] ** 2).sum()

    check(fl.value_and_grad(loss), normal(40, 50), integers(52, 70))


def energy(x, y):
    return jnp.exp(-((x[:, None] - y) ** 2).sum(-1)).sum()


def test_the_forces_between_all_pairs_store_nothing_for_each_pair():
    plan = planned(fl.grad(energy, (0, 1)), (9001, 3), (7001, 3))
    assert plan.arena_bytes < 9001 * 7001 // 4
    assert sum(step.arithmetic > 10 for step in plan.steps) == 2


@pytest.mark.parametrize("coordinates", [2, 3, 4])
def test_forces_by_coordinate_have_the_right_values(tune, coordinates):
    tune(launch_bound_elements=16)
    check(fl.grad(energy, (0, 1)), normal(70, coordinates), normal(101, coordinates))


def test_wide_rows_with_many_repeats_are_sorted_before_their_scatter():
    def sorts(rows, columns, **hints):
        plan = planned(
            lambda x, i: fl.ops.segment_sum(x, i, rows, **hints), (65536, columns), (65536,)
        )
        return any(kind.startswith("sort") for kind in census(plan))

    assert sorts(4096, 512)
    assert not sorts(4096, 512, indices_are_sorted=True)
    assert not any(sorts(*size) for size in [(60_000, 512), (4096, 16), (50, 512)])


@pytest.mark.parametrize("method", ["add", "max"])
def test_a_sorted_scatter_drops_what_is_out_of_range(tune, method):
    tune(scatter_sorted_min_elements=1, scatter_sorted_min_columns=1)
    arguments = normal(7, 12), integers(9, 10, 6, low=-9), normal(10, 6, 12)
    check(lambda x, i, u: getattr(x.at[i], method)(u), *arguments)


def test_short_pieces_of_a_concatenation_are_stored_by_one_kernel(tune):
    def joined(x, y):
        return jnp.concatenate([x, 2 * y], 1)

    assert census(planned(joined, (2**20, 7), (2**20, 3))) == {"pointwise": 1}
    tune(large_elements=1)
    check(joined, normal(99, 7), normal(99, 3))


def test_bfloat16_arithmetic_rounds_every_step_as_the_cpu_does(cuda_device):
    def chain(x, y):
        return ((x * y - x) * -y + y).astype(jnp.float32), (x + y) * (x - y) == 0

    every = np.arange(2**16, dtype=np.uint16).view(bf16)
    for y in (every, -every, np.random.default_rng(0).permutation(every)):
        with fl.default_device("cpu"):
            wanted = chain(jnp.asarray(every), jnp.asarray(y))
        for found, expected in zip(fl.jit(chain)(every, y), wanted, strict=True):
            np.testing.assert_array_equal(found, expected)
