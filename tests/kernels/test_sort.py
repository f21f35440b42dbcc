"""The merge sort gives NumPy's stable order, at every size where its launches change."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from compiler.comparing import check, normal
from compiler.planning import census, plan_of
from fuselet._core import config
from fuselet._primitives.sort import ArgSort


def assert_sorts(keys):
    with config.override(enable_x64=True):
        order = fl.jit(lambda x: ArgSort()(x))(fl.device_put(keys))
    np.testing.assert_array_equal(np.asarray(order), np.argsort(keys, kind="stable"))


def tied_keys(shape, dtype):
    """Keys with many ties, among them the greatest key, which also fills up the pieces."""
    random, top = np.random.default_rng(shape), np.iinfo(dtype).max
    pool = random.integers(0, top, shape[-1] // 3 + 2, dtype)
    pool[:2] = 0, top
    return random.choice(pool, shape)


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
@pytest.mark.parametrize(
    "shape",
    [
        *[(1,), (3, 2), (300, 8), (2, 25, 9), (70, 20), (37, 64), (3, 1000), (2, 1025)],
        *[(4096,), (4097,), (2, 8192), (2, 8193), (20_001,)],
        *(
            pytest.param(shape, marks=pytest.mark.gpu)
            for shape in [(100_000, 64), (200, 8192), (32, 50_257), (10_000_000,)]
        ),
    ],
    ids=str,
)
def test_order_is_stable(cuda_device, shape, dtype):
    assert_sorts(tied_keys(shape, dtype))


def test_rows_that_are_sorted_reversed_or_constant(cuda_device):
    rising = np.arange(9000, dtype=np.uint32)
    assert_sorts(np.stack([rising, rising[::-1], np.full_like(rising, 2**32 - 1)]))


def test_sorting_among_other_operations(cuda_device):
    check(lambda x: (xp.sort(2 * x, axis=0), fl.lax.top_k(x[1:], 2)), normal(33, 12))


def test_top_k_of_long_rows(cuda_device):
    check(lambda x: fl.lax.top_k(xp.round(8 * x).astype(xp.bfloat16), 50), normal(2, 5003))


def plan(*shape, dtype=np.uint32):
    with config.override(enable_x64=True):
        return plan_of(lambda: fl.jit(lambda x: ArgSort()(x))(xp.zeros(shape, dtype)))


def test_items_stay_in_registers():
    nvrtc = pytest.importorskip("nvrtc_report")
    kernels = [*plan(50_257).kernels[:2], *plan(50_257, dtype=np.uint64).kernels[:2]]
    usages = nvrtc.Compiler().report(kernels, "sm_90a")
    assert [usage[1:3] for usage in usages.values()] == [(0, 0)] * 4


def test_sizes_share_their_kernels():
    on_chip = [plan(4096, 8), plan(7, 1000), plan(512, 8192)]
    assert [census(each) for each in on_chip] == [{"sort_pieces": 1}] * 3
    assert len({kernel for each in on_chip for kernel in each.kernels}) == 1
    assert plan(8, 50_257).kernels == plan(10_000_000).kernels
