"""Arrays of more than 2^31 elements, and indices as wrong as their dtypes allow."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from compiler.comparing import bf16, check, normal
from compiler.planning import kind, plan_of
from fuselet import lax
from fuselet._compiler.plan import Launch, Scalar, walk
from fuselet._core import config
from fuselet._cuda.runtime.arguments import flatten
from fuzzing.cases import thresholds_lowered

ROWS, COLUMNS = 2**21 + 8, 2048  # More than 2^32 elements.
GENERATED = {"pointwise", "row_reduce", "column_reduce"}
FUNCTIONS = {
    "pointwise": lambda x, i: -x,
    "transpose": lambda x, i: x.T + 1,
    "row_reduce": lambda x, i: fl.nn.softmax(x),
    "column_reduce": lambda x, i: x.max(0),
    "total": lambda x, i: x.sum(),
    "gather": lambda x, i: x[i],
    "flat gather": lambda x, i: x.ravel()[i],
    "scatter": lambda x, i: x.at[i].set(1),
    "block": lambda x, i: lax.dynamic_slice(x.ravel(), [i[0]], [8]),
    "concatenate": lambda x, i: xp.concatenate([x, -x], 1),
    "cumsum": lambda x, i: x.ravel().cumsum(),
    "sort": lambda x, i: xp.sort(x),
    "epilogue": lambda x, i: xp.tanh(x @ x[:COLUMNS]),
    "attention": lambda x, i: fl.nn.dot_product_attention(*[x.reshape(8, -1, 16, 128)] * 3),
    "convolution": lambda x, i: lax.conv_general_dilated(
        x.reshape(-1, 8, 4, 64),
        x[:18].reshape(3, 3, 64, 64),
        (1, 1),
        "SAME",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_launches_are_within_limits_and_offsets_are_wide(name):
    def run():
        fl.jit(FUNCTIONS[name])(xp.zeros((ROWS, COLUMNS), bf16), xp.zeros(100, int))

    launches = [step for step in walk(plan_of(run).steps) if isinstance(step, Launch)]
    for step in launches:
        assert step.grid[0] < 2**31 and max(step.grid[1:]) < 2**16
        flatten(step.arguments, leaves := [])
        for number in (leaf for leaf in leaves if isinstance(leaf, Scalar)):
            assert number.value <= {"i": 2**31 - 1, "I": 2**32 - 1}.get(number.format, np.inf)
    generated = [step.kernel.source for step in launches if kind(step) in GENERATED]
    assert launches and (not generated or any("u64" in source for source in generated))


def test_positions_past_32_bits_in_an_array_that_is_never_stored(cuda_device):
    def corners(row, at):
        rows = lax.broadcasted_iota(np.int32, (70_001, 70_001), 0)
        flat = (rows * 3 + row).ravel()
        block = lax.dynamic_slice(flat, [at], [4])
        return flat[-3:], flat[2**32 + 5], block, flat[xp.stack([at, -at])]

    def strided(row):
        return xp.broadcast_to(row, (200_000, len(row))).ravel()[::139_999]

    row = np.arange(70_001, dtype=np.int32)
    expected = np.arange(0, 200_000 * 70_001, 139_999) % 70_001
    np.testing.assert_array_equal(fl.jit(strided)(row), expected)

    def value(*positions):
        return [3 * (p % 70_001**2 // 70_001) + p % 70_001 for p in positions]

    found = fl.jit(corners)(row, np.int32(-7))
    wanted = value(-3, -2, -1), value(2**32 + 5)[0], value(-7, -6, -5, -4), value(-7, 7)
    assert tuple(each.tolist() for each in found) == wanted


def test_a_lane_with_a_negative_weight_among_wide_offsets(cuda_device):
    with thresholds_lowered(["wide offsets"], cuda_device):
        check(lambda x: x[::-1, ::-1] + x.T, normal(8, 8))


@pytest.mark.parametrize(("function", "error"), [(xp.argmax, OverflowError), (xp.sort, ValueError)])
def test_positions_that_int32_cannot_hold_are_refused(function, error):
    with pytest.raises(error, match="enable_x64|limit"):
        fl.eval_shape(function, fl.ShapeDtypeStruct((2**31 + 8,), np.int8))


@pytest.mark.table
@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize("deterministic", [False, True])
def test_the_wildest_indices_stay_inside(cuda_device, dtype, deterministic):
    """The simulator raises for any access outside an array."""

    def everything(x, i):
        promised = {"mode": "promise_in_bounds"}
        return (
            x[i],
            x[i, i[::-1]],
            xp.take(x, i, 1, fill_value=1),
            xp.take_along_axis(x, i[None], 1, **promised),
            x.at[i].add(1, **promised),
            x.at[:, i].set(2, unique_indices=True, **promised),
            fl.ops.segment_sum(x[: len(i)], i, 3),
            [lax.dynamic_update_slice(x, -x[:2, :2], [k, k]) for k in i[:2]],
            [lax.dynamic_slice(x, [k, k], [2, 2]) for k in i[:2]],
        )

    limits = np.iinfo(dtype)
    indices = np.array([limits.min, limits.max, limits.max // 2 + 1, 40, 1], dtype)
    with config.override(enable_x64=limits.bits == 64, deterministic=deterministic):
        check(everything, normal(9, 40), indices)


@pytest.mark.gpu
def test_a_real_array_of_more_than_four_billion_elements(cuda_device):
    shape = ROWS, COLUMNS
    rows, columns = np.arange(ROWS) % 7, np.arange(COLUMNS) % 5

    @fl.jit
    def make(a, b):
        return (a[:, None] + b).astype(np.int8)

    x, last = make(rows, columns), rows[-1] + columns
    assert x.shape == shape
    equal, picks = np.testing.assert_array_equal, np.array([ROWS - 1, 0])
    equal(x[picks], rows[picks, None] + columns)
    equal(x.ravel()[-COLUMNS:], last)
    equal((-x)[-1], -last)
    equal(x.T[:, -1], last)
    equal(x.sum(1), rows * COLUMNS + columns.sum())
    equal(x.sum(0), rows.sum() + columns * ROWS)
    equal(x.at[picks].add(1)[-1], last + 1)
    equal(x.at[-1, -1].set(99).max(), 99)
    equal(xp.concatenate([x[:8], x])[-1], last)
    equal(lax.cummax(x, 1)[-1], np.maximum.accumulate(last))
    halves = x[: 2**20 + 8].astype(bf16)
    equal((halves @ xp.eye(COLUMNS, dtype=bf16))[-1].astype(int), rows[2**20 + 7] + columns)
