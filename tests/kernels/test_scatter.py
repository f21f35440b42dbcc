"""Under `deterministic`, floating-point scatters combine their updates in a fixed order."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from compiler.comparing import bf16, check, integers, normal
from compiler.planning import census, plan_of
from fuselet._core import config
from fuselet._primitives.indexing import Scatter


@pytest.fixture(autouse=True)
def deterministic():
    with config.override(deterministic=True):
        yield


def add_rows(x, updates, *indices):
    return Scatter(0, "add")(x, updates, *indices)


@pytest.mark.parametrize(
    ("rows", "picks", "rest"),
    [
        *[(5, 1, (3,)), (5, 0, (4,)), (50, 32, (8,)), (3, 33, ()), (40, 300, (2, 6))],
        *[(2, 5000, ()), (700, 1100, (4,))],
        pytest.param(50_304, 16_384, (768,), marks=pytest.mark.gpu),
        pytest.param(3, 3_000_000, (), marks=pytest.mark.gpu),
    ],
    ids=str,
)
def test_each_update_in_range_is_added_once(cuda_device, rows, picks, rest):
    x, updates = (integers(9, n, *rest, low=-8).astype(np.float32) for n in (rows, picks))
    indices = integers(rows + 1, picks, low=-1)
    got = fl.jit(add_rows)(x, updates, indices)
    inside = (indices >= 0) & (indices < rows)
    np.add.at(x, indices[inside], updates[inside])
    np.testing.assert_array_equal(np.asarray(got), x)


def test_short_runs_are_added_in_the_order_of_their_updates(cuda_device):
    x, updates, indices = normal(4, 8), normal(30, 8), integers(4, 30)
    got = fl.jit(add_rows)(x, updates, indices)
    np.add.at(x, indices, updates)
    np.testing.assert_array_equal(np.asarray(got), x)


def test_long_runs_repeat_bit_for_bit(cuda_device):
    arguments = normal(4, 8), normal(3000, 8), integers(4, 3000)
    check(add_rows, *arguments)
    assert len({np.asarray(fl.jit(add_rows)(*arguments)).tobytes() for _ in range(3)}) == 1


def test_batches_and_several_indices_of_both_widths(cuda_device):
    first, second = integers(5, 3, 9, 10, low=-1), integers(7, 3, 9, 10).astype(np.int64)
    second[0, 0] += 2**32
    x, updates = normal(3, 4, 6, 2, dtype=np.float64), normal(3, 9, 10, 2, dtype=np.float64)
    with config.override(enable_x64=True):
        check(lambda *operands: Scatter(1, "add")(*operands), x, updates, first, second)


def test_products(cuda_device):
    factors = 1 + normal(200, 3) / 16
    check(lambda x, y, at: x.at[at].multiply(y), normal(4, 3), factors, integers(3, 200))


def test_updates_that_are_the_array_itself(cuda_device):
    check(lambda x, at: add_rows(*[2 * x] * 2, at), normal(300, 4), integers(300, 300))


def test_the_gradient_of_a_narrow_embedding(cuda_device):
    gradient = fl.grad(lambda table, tokens, y: (table[tokens] * y).sum())
    check(gradient, normal(20, 8, dtype=bf16), integers(20, 4, 30), normal(4, 30, 8, dtype=bf16))


def test_only_scatters_that_could_vary_are_sorted():
    def is_sorted(scatter, dtype):
        def run():
            operands = xp.zeros(9, dtype), xp.zeros(5, dtype), xp.zeros(5, np.int32)
            fl.jit(lambda *operands: scatter(*operands))(*operands)

        return "scatter_ordered" in census(plan_of(run))

    assert is_sorted(Scatter(0, "add"), np.float32)
    assert is_sorted(Scatter(0, "mul"), bf16)
    assert not is_sorted(Scatter(0, "add"), np.int32)
    assert not is_sorted(Scatter(0, "max"), np.float32)
    assert not is_sorted(Scatter(0, "add", unique=True), np.float32)
    with config.override(deterministic=False):
        assert not is_sorted(Scatter(0, "add"), np.float32)
