"""Attention through a page table is attention over the gathered pages."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from compiler.planning import plan_of
from fuselet import nn
from fuselet._compiler.plan import Target
from nvrtc_report import Compiler

RULES = {"causal": True, "align": "bottom_right"}


def operands(queries, page_size, keys, dtype="float32"):
    """Two rows whose pages are shuffled through a pool that has some to spare."""
    rng, pages = np.random.default_rng(0), -(-keys // page_size)
    pool = 2 * pages + 3, page_size, 2
    shapes = (2, queries, 4, 16), (*pool, 16), (*pool, 24)
    q, k, v = (xp.asarray(rng.standard_normal(shape), dtype) for shape in shapes)
    return q, k, v, rng.permutation(pool[0])[: 2 * pages].reshape(2, pages)


def paged(q, k, v, table, **options):
    return nn.attention(q, k, v, page_table=table, **RULES, **options)


def gathered(q, k, v, table, **options):
    k, v = (pool[table].reshape(len(table), -1, *pool.shape[2:]) for pool in (k, v))
    return nn.attention(q, k, v, **RULES, **options)


@pytest.mark.parametrize(
    ("queries", "page_size", "keys", "dtype"),
    [
        (1, 16, 700, "bfloat16"),
        pytest.param(3, 5, 60, "float32", marks=pytest.mark.table),
        pytest.param(2, 1, 9, "float16", marks=pytest.mark.table),
        (40, 7, 150, "float32"),
    ],
)
def test_the_kernels_follow_the_table(cuda_device, queries, page_size, keys, dtype):
    q, k, v, table = operands(queries, page_size, keys, dtype)
    lengths = np.array([keys - 1, keys // 3])
    expected = gathered(q, k, v, table, kv_lengths=lengths)
    table[1, keys // 3 // page_size + 1 :] = 2**30  # Pages past a row's end are never read.
    np.testing.assert_array_equal(paged(q, k, v, table, kv_lengths=lengths), expected)


def test_pages_outside_the_pool_are_clamped(cuda_device):
    q, k, v, _ = operands(1, 16, 32, "bfloat16")
    expected = gathered(q, k, v, np.array([[0, 6], [6, 1]]))
    np.testing.assert_array_equal(paged(q, k, v, np.array([[-9, 7], [2**30, 1]])), expected)


def test_gradients_and_vmap():
    q, k, v, table = operands(3, 4, 10)

    def results(attend):
        gradients = fl.grad(lambda *qkv: (attend(*qkv, table) ** 2).sum(), (0, 1, 2))(q, k, v)
        tables = np.stack([table, table[::-1]])
        return *gradients, fl.vmap(attend, (None, None, None, 0))(q, k, v, tables)

    for found, expected in zip(results(paged), results(gathered), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_bad_tables_are_named():
    q, k, v, table = operands(3, 4, 10)
    with pytest.raises(ValueError, match=r"page_table must be integers \[batch, pages\]"):
        paged(q, k, v, table[0])
    with pytest.raises(ValueError, match="need the same pages"):
        paged(q, k, v[1:], table)
    with pytest.raises(ValueError, match="need one batch size"):
        paged(q, k, v, table[:1])


@pytest.mark.table
@pytest.mark.parametrize("size", [64, 128])
@pytest.mark.parametrize("queries", [1, 256])
def test_the_kernels_compile_without_spills(queries, size):
    def run():
        q, k = (xp.zeros((*rows, 12, size), xp.bfloat16) for rows in ((64, queries), (4096, 16)))
        paged(q, k, k + 1, xp.zeros((64, 64), xp.int32), kv_lengths=xp.zeros(64, xp.int32))

    usage = Compiler().report(plan_of(run).kernels, Target().architecture)
    assert usage and not any(used.spilled_bytes for used in usage.values())
