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
        *[((9001, 2), 0, False)],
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


def test_only_few_long_rows_take_three_passes():
    def launches(shape, axis):
        scan = fl.jit(lambda x: cumulative("sum", x, axis))
        return census(plan_of(lambda: scan(xp.zeros(shape)))).total()

    assert launches((4096, 4096), 0) == launches((4096, 4096), 1) == launches((5000,), 0) == 1
    assert launches((10_000_000,), 0) == 3
