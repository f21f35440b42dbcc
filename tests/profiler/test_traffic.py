"""A step's bytes are those that it reads and writes, and not the sizes of its buffers."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from fuselet import lax, nn, profiler
from fuselet._core import config

MIB = 2**20
ROW = 4 * 1024  # The bytes of one row of the arrays below.


def array(*shape, dtype=np.float32):
    return fl.ShapeDtypeStruct(shape, dtype)


STACK, TABLE = array(16, 256, 1024), array(50_000, 1024)
LAYER = 256 * ROW
IDS, INDEX = array(64, dtype=np.int32), array(dtype=np.int32)


def moved(f, *args, donate=()):
    with fl.default_device("cpu"):
        return profiler.explain(fl.jit(f, donate_argnums=donate), *args).bytes_moved


def rotate_half(x):
    return x * 2 + xp.concatenate([-x[..., 64:], x[..., :64]], -1)


def laplacian(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: xp.exp(x[3]), 2 * LAYER),
        (lambda x: x[3] + x[9], 3 * LAYER),
        (lambda x: xp.exp(x[:, :, :64]), 2 * LAYER),
        (lambda x: xp.exp(x[::16]), 2 * LAYER),
        (lambda x: nn.softmax(x[3]), 2 * LAYER),  # Three passes over a row load it once.
        (lambda x: x[3] * x[0, 0], 2 * LAYER + ROW),
        (lambda x: rotate_half(x[:4, :, :256].reshape(4, 256, 2, 128)), 2 * LAYER),
        (lambda x: laplacian(x[3]), 2 * LAYER),
        (lambda x: xp.concatenate([xp.exp(x[0]), xp.sin(x[5])]), 4 * LAYER),
    ],
)
def test_a_generated_kernel_counts_the_slices_that_it_touches(function, expected):
    assert moved(function, STACK) == pytest.approx(expected, rel=0.01)


def test_a_slice_at_a_traced_offset_counts_once_wherever_it_lies():
    at = lambda x, i: lax.dynamic_index_in_dim(x, i, keepdims=False)
    assert moved(lambda x, i: xp.exp(at(x, i)), STACK, INDEX) == 2 * LAYER + 4
    assert moved(lambda x, i: at(x, i) * at(x, i + 1), STACK, INDEX) == 3 * LAYER + 4
    stencil = moved(lambda x, i: laplacian(at(x, i)), STACK, INDEX)
    assert stencil == pytest.approx(2 * LAYER, rel=0.01)


def test_a_gemm_counts_the_views_that_it_multiplies():
    assert moved(lambda x: x[2].T @ x[7], STACK) == 2 * LAYER + 1024 * ROW


def test_a_gemm_with_an_epilogue_does_not_count_what_stays_on_chip():
    x, weights = array(8192, 1024, dtype=xp.bfloat16), array(4, 1024, 4096, dtype=xp.bfloat16)
    with fl.default_device("cpu"):
        (step,) = profiler.explain(lambda x, w: xp.tanh(x @ w[1]), x, weights).steps
    assert (step.name, step.bytes) == ("gemm_tanh", (16 + 8 + 64) * MIB)


def test_a_gemv_counts_one_layer_of_stacked_weights():
    assert moved(lambda w, x: w[3] @ x, STACK, array(1024)) == LAYER + ROW + 4 * 256


def test_a_gather_counts_its_rows_and_not_the_table():
    assert moved(lambda table, ids: xp.exp(table[ids]), TABLE, IDS) == 2 * 64 * ROW + 4 * 64
    picked = lambda x, ids: x - xp.take_along_axis(x, ids[:, None], 1) * x.sum(1, keepdims=True)
    assert moved(picked, array(64, 1024), IDS) == 2 * 64 * ROW + 4 * 64
    scaled = moved(lambda x, ids, scales: x * scales[ids, None], array(64, 1024), IDS, array(10**6))
    assert scaled == pytest.approx(2 * 64 * ROW, rel=0.01)
    many = array(100_000, dtype=np.int32)  # Each row of the table counts at most once.
    assert moved(lambda table, ids: table[ids], array(8, 1024), many) == 100_008 * ROW + 400_000


def test_an_update_in_place_counts_the_part_that_changes():
    update = lambda x, y, i: lax.dynamic_update_index_in_dim(x, y, i, 0)
    operands = STACK, array(256, 1024), INDEX
    assert moved(update, *operands, donate=0) == 2 * LAYER + 4
    assert moved(update, *operands) == 2 * 16 * LAYER + 2 * LAYER + 4  # It is copied first.


def test_a_result_that_overwrites_its_operand_counts_both_ways():
    assert moved(xp.exp, STACK, donate=0) == 2 * 16 * LAYER


def test_a_scatter_counts_the_rows_that_it_updates():
    operands = TABLE, IDS, array(64, 1024)
    put = lambda x, i, y: x.at[i].set(y, unique_indices=True)
    assert moved(put, *operands, donate=0) == 2 * 64 * ROW + 4 * 64
    add = lambda x, i, y: x.at[i].add(y)
    assert moved(add, *operands, donate=0) == 3 * 64 * ROW + 4 * 64
    with config.override(deterministic=True):  # This sorts, and has scratch buffers.
        assert 3 * 64 * ROW < moved(add, *operands, donate=0) < 8 * 64 * ROW


QUERY = array(2, 1, 8, 128, dtype=xp.bfloat16)
KEY = 2 * 2 * 8 * 128 * 2  # The keys and values of one position, in both sequences.


def test_attention_counts_its_layer_of_the_kv_cache_once():
    cache = array(12, 2, 2, 8192, 8, 128, dtype=xp.bfloat16)
    attend = lambda q, cache: nn.dot_product_attention(q, cache[5, 0], cache[5, 1])
    assert moved(attend, QUERY, cache) == pytest.approx(8192 * KEY, rel=0.01)


def test_attention_counts_only_a_sliding_window():
    cache = array(2, 65536, 8, 128, dtype=xp.bfloat16)
    attend = lambda q, k, v: nn.dot_product_attention(q, k, v, local_window_size=(4095, 0))
    assert moved(attend, QUERY, cache, cache) == pytest.approx(4096 * KEY, rel=0.02)


def test_paged_attention_counts_the_listed_pages_and_not_the_pool():
    pool, table = array(4096, 64, 8, 128, dtype=xp.bfloat16), array(2, 64, dtype=np.int32)
    attend = lambda q, k, v, table: nn.attention(q, k, v, page_table=table)
    assert moved(attend, QUERY, pool, pool, table) == pytest.approx(4096 * KEY, rel=0.02)


@pytest.mark.parametrize("length", [512, 16_384], ids=["unrolled", "a loop"])
@pytest.mark.usefixtures("launched_loops")
def test_a_scan_counts_each_row_once(length):
    def running(xs):
        return lax.scan(lambda total, x: (xp.tanh(total + x),) * 2, xs[0], xs)[1]

    # A step reads a row and the carry, and writes both. A loop also clears its result first.
    xs = array(length, 4 * MIB // length)
    assert 4 * 16 * MIB <= moved(running, xs) <= 6.1 * 16 * MIB


def test_a_switch_counts_its_heaviest_branch():
    def choose(i, x):
        return lax.switch(i, [lambda x: x[0], lambda x: x[1] + x[2] + x[3], lambda x: -x[4]], x)

    assert moved(choose, INDEX, STACK) == pytest.approx(4 * LAYER, abs=16)


def test_empty_arrays_move_nothing():
    assert moved(lambda x: xp.exp(x[:0]), STACK) == 0
    assert moved(xp.matmul, array(256, 0), array(0, 1024)) == LAYER
