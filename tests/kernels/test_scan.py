"""Running totals along any axis, in one pass and in three."""

import ml_dtypes
import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from compiler.comparing import bf16, check, integers, normal
from compiler.planning import census, plan_of
from fuselet._core import config
from fuselet._primitives.cumulative import cumulative


@pytest.mark.parametrize(
    ("shape", "axis", "reverse"),
    [
        *[((300, 3), 1, False), ((70, 4), 1, True), ((9, 200), 1, True), ((5, 1030), 1, False)],
        *[((3, 9000), 1, False), ((40_004,), 0, True), ((2, 20_001), 1, False)],
        *[((3, 50, 37), 1, True), ((2, 100), 0, False), ((2, 1300, 20), 1, True)],
        *[((9001, 2), 0, False), ((9000, 33), 0, True)],
        *(
            pytest.param(*case, marks=pytest.mark.gpu)
            for case in [
                ((10_000_000,), 0, False),
                ((64, 50_257), 1, True),
                ((4096, 4096), 0, True),
                ((4096, 4096), 1, False),
                ((1_000_003, 3), 0, False),
            ]
        ),
    ],
    ids=str,
)
def test_sums_are_exact_for_every_layout(cuda_device, shape, axis, reverse):
    check(lambda x: cumulative("sum", x, axis, reverse), integers(100, *shape, low=-100))


@pytest.mark.parametrize(
    ("kind", "dtype", "axis"),
    [
        ("sum", np.float64, 0),
        ("sum", np.int8, 1),
        ("product", np.float32, 1),
        ("product", np.int64, 0),
        ("max", np.float16, 0),
        ("max", ml_dtypes.float8_e4m3fn, 1),
        ("min", np.uint16, 1),
        ("min", np.bool_, 0),
    ],
)
def test_kinds_and_dtypes(cuda_device, kind, dtype, axis):
    whole = np.dtype(dtype).kind in "iub"
    x = integers(30, 40, 72) * 2 + 1 if whole else 1 + normal(40, 72) / 4
    with config.override(enable_x64=True):
        check(
            lambda x: cumulative(kind, x, axis), (x > 3 if dtype is np.bool_ else x).astype(dtype)
        )


def test_narrow_floats_are_summed_in_float32(cuda_device):
    got = fl.jit(lambda x: cumulative("sum", x, 0))(np.ones(70_000, bf16))
    want = np.arange(1, 70_001, dtype=np.float32).astype(bf16)
    np.testing.assert_array_equal(np.asarray(got), want)


def test_nan_spreads_only_onwards(cuda_device):
    x = normal(2, 300) - 10
    x[0, 131] = np.nan
    check(lambda x: cumulative("max", x, 1), x)


def test_an_operand_that_starts_off_alignment(cuda_device):
    check(lambda x: cumulative("sum", x[1:65], 0), normal(70))


@pytest.mark.gpu
def test_float_sums_repeat_exactly(cuda_device):
    x, scan = fl.device_put(normal(20_000_003)), fl.jit(xp.cumsum)
    first = np.asarray(scan(x))
    np.testing.assert_allclose(first, np.asarray(x, np.float64).cumsum(), rtol=0, atol=5e-3)
    assert all(np.array_equal(np.asarray(scan(x)), first) for _ in range(5))


def launches(function, *shapes):
    return census(plan_of(lambda: fl.jit(function)(*map(xp.zeros, shapes))))


def test_only_few_long_rows_take_three_passes():
    for shape, axis in ((4096, 4096), 1), ((4096, 4096), 0), ((5000,), 0):
        assert launches(lambda x, axis=axis: x.cumsum(axis), shape) == {"scan": 1}
    assert launches(xp.cumsum, (10_000_000,)) == {"scan_partials": 1, "scan": 2}


PRODUCERS = {
    "mask": lambda x, w: (x > 0).cumsum(1),
    "broadcast": lambda x, w: fl.lax.cumsum(abs(x) * w, 0, reverse=True),
    "slice": lambda x, w: (x[1:, 3:] - x[:-1, :-3]).cumsum(1),
    "narrowed": lambda x, w: fl.lax.cummax((2 * x).astype(bf16), 1),
    "no operand": lambda x, w: xp.arange(x.size).cumsum(),
    "split": lambda x, w: (x * x).ravel().cumsum(),
}


@pytest.mark.parametrize("name", PRODUCERS)
def test_a_pointwise_producer_runs_inside_the_scan(cuda_device, name):
    assert "pointwise" not in launches(PRODUCERS[name], (100, 404), (404,))
    check(PRODUCERS[name], normal(100, 404), normal(404))


def test_a_producer_with_other_readers_or_a_transpose_is_stored():
    for function in lambda x: (y := abs(x), y.cumsum(1)), lambda x: abs(x.T).cumsum(1):
        assert launches(function, (512, 512)) == {"pointwise": 1, "scan": 1}
