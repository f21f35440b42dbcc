"""The merge sort and the radix sort give NumPy's stable order, and keep the bits of the keys."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from compiler.comparing import check, integers, normal
from compiler.planning import census, plan_of, tuned
from fuselet._core import config, dtypes
from fuselet._primitives.sort import Sort

ON_CHIP, LONG = (3, 700), (9001,)


def assert_sorts(sort, *operands):
    with config.override(enable_x64=True):
        results = fl.jit(sort.bind)(*map(fl.device_put, operands))
    with np.errstate(invalid="ignore"):
        wanted = sort.run(*operands)
    for got, want in zip(results, wanted, strict=True):
        assert got.dtype == want.dtype
        np.testing.assert_array_equal(np.asarray(got).view(np.uint8), want.view(np.uint8))


def tied_keys(shape, dtype):
    """Any bit patterns, with many ties. Among them are the zeros, the extremes and NaNs."""
    random, bits = np.random.default_rng(shape), np.dtype(f"u{np.dtype(dtype).itemsize}")
    top = {dtypes.bool_: 1, dtypes.float4_e2m1fn: 15}.get(np.dtype(dtype), np.iinfo(bits).max)
    pool = random.integers(0, top, shape[-1] // 3 + 8, bits, endpoint=True)
    pool[:4] = 0, top, top // 2, top // 2 + 1
    pool[4:6] = np.array(dtypes.extremes(np.dtype(dtype)), dtype).view(bits)
    common = random.random(shape) < 0.1
    return np.where(common, random.choice(pool[:6], shape), random.choice(pool, shape)).view(dtype)


@pytest.mark.parametrize("kept", [(True, False), (False, True)], ids=["keys", "positions"])
@pytest.mark.parametrize(
    "shape",
    [
        *[(1,), (3, 2), (300, 8), (2, 25, 9), (70, 20), (37, 64), (3, 1000), (2, 1025)],
        *[(4608,), (2, 4609), (8704,), (2, 8705), (16_384,), (70_001,)],
        *(
            pytest.param(shape, marks=pytest.mark.gpu)
            for shape in [(100_000, 64), (200, 8192), (300, 17_000), (32, 50_257), (5_000_001,)]
        ),
    ],
    ids=str,
)
def test_order_is_stable(cuda_device, shape, kept):
    assert_sorts(Sort(kept=kept), tied_keys(shape, np.float32))


@pytest.mark.parametrize(
    ("dtype", "filler"), [(np.float32, -np.inf), (np.float32, 0), (np.float64, 0.5), (np.int8, 3)]
)
def test_rows_that_are_nearly_all_one_key(cuda_device, dtype, filler):
    """Each row has another number of exceptions, up to more than their list holds."""
    shape = 6, 12_345
    keys, random = tied_keys(shape, dtype), np.random.default_rng(0)
    for row, count in zip(keys, [0, 1, 50, 512, 513, 3000], strict=True):
        row[random.permutation(len(row))[count:]] = filler
    assert_sorts(Sort(kept=(True, False)), keys)
    assert_sorts(Sort(descending=True), keys, integers(1000, *shape))
    assert_sorts(Sort(kept=(False, True)), keys)


@pytest.mark.parametrize("shape", [ON_CHIP, LONG], ids=str)
@pytest.mark.parametrize("dtype", sorted(dtypes.COMPUTED - dtypes.COMPLEX, key=str), ids=str)
@pytest.mark.table
def test_every_type_of_key(cuda_device, dtype, shape):
    assert_sorts(Sort(kept=(True, False)), tied_keys(shape, dtype))
    assert_sorts(Sort(descending=True), tied_keys(shape, dtype))


@pytest.mark.parametrize("shape", [ON_CHIP, LONG], ids=str)
@pytest.mark.parametrize(
    ("key", "payload"), [(dtypes.bfloat16, np.float64), (np.int64, np.int8), (np.int8, np.uint16)]
)
def test_keys_carry_a_payload(cuda_device, key, payload, shape):
    payloads = np.arange(np.prod(shape)).reshape(shape).astype(payload)
    assert_sorts(Sort(descending=key is np.int64), tied_keys(shape, key), payloads)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_threads_of_large_sorts_take_more_keys(cuda_device, dtype):
    with tuned(cuda_device, sort_large_elements=1):
        for shape in (5, 100), (2, 20_001):
            assert_sorts(Sort(), tied_keys(shape, dtype))


def test_rows_that_are_sorted_reversed_or_constant(cuda_device):
    rising = np.arange(*LONG, dtype=np.uint32)
    assert_sorts(Sort(), np.stack([rising, rising[::-1], np.full_like(rising, 2**32 - 1)]))


def test_sorting_among_other_operations(cuda_device):
    check(lambda x: (xp.sort(2 * x, axis=0), fl.lax.top_k(x[1:], 2)), normal(33, 12))
    check(lambda x: xp.lexsort(x), integers(3, 5, 200))


def test_top_k_of_long_rows(cuda_device):
    check(lambda x: fl.lax.top_k(xp.round(8 * x).astype(xp.bfloat16), 50), normal(2, 5003))


def plan(function, *shape, dtype=np.float32):
    with config.override(enable_x64=True):
        return plan_of(lambda: fl.jit(function)(xp.zeros(shape, dtype)))


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
def test_items_stay_in_registers(architecture):
    nvrtc = pytest.importorskip("nvrtc_report")
    cases = (xp.sort, np.float32), (xp.argsort, np.float32), (xp.argsort, np.float64)
    plans = [plan(f, n, dtype=dtype) for f, dtype in cases for n in (8000, 10_000_000)]
    kernels = {kernel: None for each in plans for kernel in each.kernels}
    usages = nvrtc.Compiler().report(list(kernels), architecture)
    assert {usage[1:3] for usage in usages.values()} == {(0, 0)}


def test_sizes_share_their_kernels():
    on_chip = [plan(xp.sort, *shape) for shape in ((65536, 100), (1000, 1000), (2, 8192))]
    assert [census(each) for each in on_chip] == [{"sort_merge": 1}] * 3
    assert len({kernel for each in on_chip for kernel in each.kernels}) == 1
    assert plan(xp.sort, 100, 50_257).kernels == plan(xp.sort, 10_000_000).kernels


def test_values_and_payloads_need_no_gather():
    def launches(function, dtype):
        return census(plan(function, 1_000_000, dtype=dtype))

    once = {"sort_clear": 1, "sort_count": 1}
    assert launches(xp.sort, np.float32) == {**once, "sort_radix": 4}
    assert launches(lambda x: fl.lax.sort_key_val(x, x), np.float16) == {**once, "sort_radix": 2}


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("size", [0, 1, 1000, 1024, 70_001])
def test_many_queries_search_a_packed_table(size, side):
    table, queries = np.sort(integers(5000, size)), integers(5010, 2**18, low=-10)
    found = fl.jit(lambda *xs: xp.searchsorted(*xs, side))(table, queries)
    np.testing.assert_array_equal(found, np.searchsorted(table, queries, side))


@pytest.mark.parametrize("dtype", [np.float32, np.int8, bool])
@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_the_extremes_of_a_large_array_are_found_in_one_pass(cuda_device, name, dtype):
    x = np.round(normal(256, 4096))
    x[:, 7], x[:9, 8], x[9:, 8] = -np.inf, -0.0, 0.0
    x[[200, 100], 7:10:2] = np.nan
    with np.errstate(invalid="ignore"):
        x = x.astype(dtype)
    for axis in 0, None:
        np.testing.assert_array_equal(getattr(xp, name)(x, axis), getattr(np, name)(x, axis))
    moved = fl.profiler.explain(fl.jit(lambda x: getattr(xp, name)(x, 0)), x).bytes_moved
    assert moved < 1.9 * x.nbytes
