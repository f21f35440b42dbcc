"""Under `deterministic`, many narrow float32 updates are added as integers, in any order."""

import math

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from compiler.comparing import bf16, check, integers, normal
from compiler.planning import census, plan_of
from fuselet._compiler.plan import Target
from fuselet._core import config
from fuselet._primitives.indexing import Scatter
from nvrtc_report import Compiler

ROWS, PICKS = 1025, 4096
LARGEST, SMALLEST = np.finfo(np.float32).max, np.finfo(np.float32).smallest_subnormal


@pytest.fixture(autouse=True)
def deterministic():
    with config.override(deterministic=True):
        yield


def add_rows(x, updates, *indices):
    return Scatter(0, "add")(x, updates, *indices)


def added(x, updates, indices):
    return np.asarray(fl.jit(add_rows)(x, updates, indices))


def planned(rows, picks, columns=1, dtype=np.float32, combiner="add", target=None):
    def run():
        x, updates = (xp.zeros((n, columns), dtype) for n in (rows, picks))
        fl.jit(lambda *xs: Scatter(0, combiner)(*xs), donate_argnums=0)(
            x, updates, xp.zeros(picks, np.int32)
        )

    return plan_of(run, target)


@pytest.mark.parametrize(
    ("rows", "picks", "rest"),
    [
        *[(ROWS, PICKS, ()), (400, 5001, (3,)), (300, 9000, (2, 2)), (20_000, PICKS, (1,))],
        pytest.param(50_304, 3_000_000, (1,), marks=pytest.mark.gpu),
    ],
    ids=str,
)
def test_each_update_in_range_is_added_once(cuda_device, rows, picks, rest):
    x, updates = (integers(9, n, *rest, low=-8).astype(np.float32) for n in (rows, picks))
    indices = integers(rows + 1, picks, low=-1)
    got = added(x, updates, indices)
    inside = (indices >= 0) & (indices < rows)
    np.add.at(x, indices[inside], updates[inside])
    np.testing.assert_array_equal(got, x)


@pytest.mark.parametrize("spread", [1, 30])
def test_sums_of_any_magnitude_are_rounded_once_in_any_order(cuda_device, spread):
    indices, scales = integers(ROWS, 3 * PICKS), integers(90, ROWS, low=-150)
    exponents = scales[indices] + integers(spread, 3 * PICKS)
    x, updates = np.ldexp(normal(ROWS), scales), np.ldexp(normal(3 * PICKS), exponents)
    want = np.float32([math.fsum([x[row], *updates[indices == row]]) for row in range(ROWS)])
    order = np.random.default_rng(0).permutation(3 * PICKS)
    for got in added(x, updates, indices), added(x, updates[order], indices[order]):
        assert got.tobytes() == want.tobytes()


@pytest.mark.parametrize("sign", [1, -1])
def test_totals_have_room_for_every_update(cuda_device, sign):
    for exponent in range(40):  # One of them is the last of its range.
        update = np.float32(sign * (2**24 - 1) * 2.0**exponent)
        got = added(np.zeros(ROWS, np.float32), np.full(PICKS, update), np.full(PICKS, 7, np.int32))
        assert got[7] == PICKS * update


SPECIAL = [  # An element, its updates, and their sum.
    (-0.0, [], -0.0),
    (-0.0, [-0.0, -0.0], -0.0),
    (-0.0, [-0.0, 0.0], 0.0),
    (0.0, [-0.0], 0.0),
    (-1.0, [1.0], 0.0),
    (0.0, [-1.0, 1.0], 0.0),
    (SMALLEST, [0.0, SMALLEST], 2 * SMALLEST),
    (1.0, [1e30, -1e30, 2.0], 3.0),
    (1e30, [-1e30, 1e-30], 1e-30),
    (0.0, [LARGEST, LARGEST, -LARGEST], LARGEST),
    (-LARGEST, [-LARGEST], -np.inf),
    (np.inf, [1.0, np.inf], np.inf),
    (1.0, [-np.inf, 5.0, 0.0], -np.inf),
    (np.inf, [-np.inf], np.nan),
    (1.0, [np.inf, -np.inf, np.nan], np.nan),
    (1.0, [2.0, -np.nan], np.nan),
    (np.nan, [1.0], np.nan),
]


def test_zeros_infinities_and_nans(cuda_device):
    x, want = np.ones((2, ROWS), np.float32)
    x[: len(SPECIAL)], _, want[: len(SPECIAL)] = zip(*SPECIAL, strict=True)
    updates, indices = np.full(PICKS, np.nan, np.float32), np.full(PICKS, -1, np.int32)
    pairs = [(update, row) for row, case in enumerate(SPECIAL) for update in case[1]]
    updates[: len(pairs)], indices[: len(pairs)] = zip(*pairs, strict=True)
    got = added(x, updates, indices)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got), np.signbit(want))
    assert added(x, updates[::-1], indices[::-1]).tobytes() == got.tobytes()


def test_batches_and_several_indices_of_both_widths(cuda_device):
    first, second = integers(21, 3, 40, 50, low=-1), integers(31, 3, 40, 50).astype(np.int64)
    second[0, 0] += 2**32
    x, updates = normal(3, 20, 30, 2), normal(3, 40, 50, 2)
    with config.override(enable_x64=True):
        check(lambda *operands: Scatter(1, "add")(*operands), x, updates, first, second)


def test_updates_that_are_the_array_itself(cuda_device):
    check(lambda x, at: add_rows(*[2 * x] * 2, at), normal(PICKS), integers(PICKS, PICKS))


def test_every_turn_of_a_loop_starts_from_clear_totals(cuda_device):
    def repeat(x, updates, at):
        return fl.lax.fori_loop(0, 3, lambda _, x: x.at[at].add(updates), x)

    check(repeat, normal(ROWS), normal(PICKS), integers(ROWS, PICKS))


def test_only_many_narrow_float32_additions_go_unsorted():
    exact = {"scatter_clear": 1, "scatter_exact": 1, "scatter_finish": 1}
    assert census(planned(50_304, 2**20)) == exact
    assert census(planned(ROWS, PICKS, 4)) == exact
    assert "scatter_exact" in census(planned(ROWS, PICKS, dtype=bf16))
    sorted_ones = [
        planned(ROWS, PICKS, 768),
        planned(ROWS, 100),
        planned(10, 2**20),
        planned(2**18, PICKS),
        planned(2**24, 2**24),
        planned(ROWS, PICKS, combiner="mul"),
    ]
    with config.override(enable_x64=True):
        sorted_ones.append(planned(ROWS, PICKS, dtype=np.float64))
    assert all("scatter_ordered" in census(plan) for plan in sorted_ones)


@pytest.mark.parametrize("capability", [(8, 0), (9, 0), (10, 0)], ids=str)
def test_the_kernels_keep_to_registers(capability):
    target = Target(capability)
    kernels = planned(50_304, 2**28, 3, target=target).kernels
    usage = Compiler().report(kernels, target.architecture)
    assert len(usage) == 3
    assert not any(used.spilled_bytes or used.stack_bytes for used in usage.values())
