"""Scatters with atomics lose no update, however their indices collide."""

from dataclasses import replace

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
import nvrtc_report
from compiler.comparing import bf16, check, integers, normal
from compiler.planning import census, plan_of, tuned
from fuselet._compiler.plan import Target
from fuselet._core import config
from fuselet._primitives.indexing import Scatter

UFUNCS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
# Rows of the table, the shape of a row, and rows of updates.
SHAPES = [
    *[(2, (), 9000), (257, (), 9001), (300_000, (), 9000), (5, (), 70), (40, (2,), 5000)],
    *[(33, (3,), 4100), (32, (12,), 4099), (50_000, (2, 4), 4200), (700, (132,), 4096)],
    *[(3, (1031,), 50), (9, (768,), 40)],
]
LARGE = [(256, (), 2**22), (2**21, (), 2**22 + 1), (1000, (16,), 2**18), (9000, (64,), 2**16)]


def spread(kind, rows, count):
    """Indices, of which a few are out of range."""
    indices = {
        "uniform": lambda: integers(rows, count),
        "sorted": lambda: np.sort(integers(rows, count)),
        "skewed": lambda: np.random.default_rng(0).zipf(1.3, count) * 31 % rows,
        "equal": lambda: np.full(count, rows - 1),
    }[kind]().astype(np.int32)
    indices[5::97], indices[6::97] = -1, rows
    return indices


def assert_combined(combiner, x, updates):
    scatter = fl.jit(lambda *operands: Scatter(0, combiner)(*operands))
    for kind in ("uniform", "sorted", "skewed", "equal"):
        indices, want = spread(kind, len(x), len(updates)), x.copy()
        inside = (indices >= 0) & (indices < len(x))
        with np.errstate(invalid="ignore"):
            UFUNCS[combiner].at(want, indices[inside], updates[inside])
        np.testing.assert_array_equal(np.asarray(scatter(x, updates, indices)), want, kind)


@pytest.mark.parametrize("combiner", ["add", "max"])
@pytest.mark.parametrize(
    "shape", [*SHAPES, *[pytest.param(x, marks=pytest.mark.gpu) for x in LARGE]], ids=str
)
def test_each_update_in_range_counts_once(cuda_device, shape, combiner):
    rows, rest, count = shape
    x, updates = (integers(3, n, *rest, low=-2).astype(np.float32) for n in (rows, count))
    assert_combined(combiner, x, updates if combiner == "add" else normal(count, *rest))


@pytest.mark.table
@pytest.mark.parametrize("shape", [(7, (), 4100), (60_000, (4,), 4100), (7, (6,), 50)], ids=str)
@pytest.mark.parametrize("combiner", UFUNCS)
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint64", "float32", "float64"])
def test_every_dtype_and_combiner(cuda_device, dtype, combiner, shape):
    rows, rest, count = shape
    x, updates = (integers(100, n, *rest, low=-100) for n in (rows, count))
    if combiner == "mul":
        updates = np.where(updates < 0, -1, 1)
    with config.override(enable_x64=True):
        assert_combined(combiner, x.astype(dtype), updates.astype(dtype))


@pytest.mark.parametrize("count", [60, 5000])
def test_booleans(cuda_device, count):
    x, updates = integers(2, 900, 2) > 0, integers(9, count, 2) > 0
    assert_combined("min", x, updates)
    assert_combined("max", x, ~updates)


@pytest.mark.parametrize("combiner", ["min", "max"])
@pytest.mark.parametrize("shape", [(40, (), 60), (900, (4,), 5000), (70_000, (), 5000)], ids=str)
def test_an_extremum_keeps_nan_of_either_sign(cuda_device, shape, combiner):
    rows, rest, count = shape
    x, updates = normal(rows, *rest), normal(count, *rest)
    for values in x, updates:
        for start, special in enumerate([np.nan, -np.nan, np.inf, -np.inf]):
            values.reshape(-1)[start::23] = special
    assert_combined(combiner, x, updates)


@pytest.mark.parametrize("count", [8, 8000])
def test_the_signs_of_zeros(cuda_device, count):
    x, indices = np.float32([-0.0, -0.0, 0.0, -0.0]), np.arange(count, dtype=np.int32) % 3
    updates = np.float32([-0.0, 0.0, -0.0])[indices]
    for combiner, want in ("add", [1, 0, 0, 1]), ("max", [1, 0, 0, 1]), ("min", [1, 1, 1, 1]):
        got = fl.jit(lambda *operands, how=combiner: Scatter(0, how)(*operands))(
            x, updates, indices
        )
        np.testing.assert_array_equal(np.signbit(np.asarray(got)), want, combiner)


@pytest.mark.parametrize("count", [90, 4100])
def test_a_large_table_is_taken_in_strips(cuda_device, count):
    x, updates = (integers(3, n, 192).astype(np.float32) for n in (40, count))
    with tuned(cuda_device, scatter_strip_bytes=12_000):
        assert_combined("add", x, updates)
        plan = plan_of(
            lambda: fl.ops.segment_sum(updates, integers(9, count), 40), cuda_device.target
        )
    assert plan.steps[-1].grid[1] == 3


def test_narrow_sums_keep_their_small_terms(cuda_device):
    totals = fl.ops.segment_sum(xp.ones((8192, 8), bf16), xp.arange(8192) % 2, 2)
    np.testing.assert_array_equal(np.asarray(totals), np.full((2, 8), 4096, bf16))


def fused(x, indices):
    """Two scatters and a plain result, from one load."""
    y = xp.tanh(x)
    counts = xp.bincount((abs(y.ravel()) * 9).astype(np.int32), length=10)
    return fl.ops.segment_sum(y, indices, 30), counts, y


def test_scatters_share_a_kernel_with_their_producers(cuda_device):
    arguments = normal(4500, 8), integers(30, 4500)
    check(fused, *arguments)
    assert census(plan_of(lambda: fl.jit(fused)(*arguments)))["scatter"] == 1


def test_a_batch_of_histograms(cuda_device):
    check(fl.vmap(lambda x: xp.histogram(x, 20, (-2, 2))[0]), normal(50, 300))


def test_the_gradient_of_take_along_axis(cuda_device):
    gradient = fl.grad(lambda x, i, y: (xp.take_along_axis(x, i, 1) * y).sum())
    check(gradient, normal(600, 50), integers(50, 600, 8), normal(600, 8))


def normalised_sums(x, indices, rows):
    return fl.ops.segment_sum(fl.nn.softmax(x), indices, rows)


def test_wide_rows_are_scattered_by_the_kernel_that_reduces_them(cuda_device):
    check(lambda x, i: normalised_sums(x, i, 9), normal(20, 256), integers(9, 20))

    def kinds(width, rows):
        arguments = xp.zeros((2**16, width)), xp.zeros(2**16, np.int32), rows
        return fl.jit(normalised_sums, static_argnums=2)(*arguments)

    assert "scatter" not in census(plan_of(lambda: kinds(768, 50_000)))
    assert "scatter" in census(plan_of(lambda: kinds(768, 2)))
    assert "scatter" in census(plan_of(lambda: kinds(16, 50_000)))


@pytest.mark.parametrize("capability", [(8, 0), (8, 6), (9, 0), (10, 0)], ids=str)
def test_the_kernels_compile_and_fit(capability):
    def run(x, indices):
        tables = fl.ops.segment_max(x, indices, 1000), xp.zeros((10**6, 16)).at[indices].add(-x)
        return (
            *tables,
            xp.bincount(indices, length=24_000),
            xp.zeros(2**26).at[indices].set(x[:, 0]),
        )

    target = replace(Target(), capability=capability, shared_bytes=99 * 1024)
    plan = plan_of(lambda: fl.jit(run)(xp.zeros((2**20, 16)), xp.zeros(2**20, np.int32)), target)
    usages = nvrtc_report.Compiler().report(plan.kernels, target.architecture)
    assert len(usages) == len(plan.kernels)
    assert not any(usage.spilled_bytes or usage.stack_bytes for usage in usages.values())
    assert all(step.shared_bytes <= target.shared_bytes for step in plan.steps)
