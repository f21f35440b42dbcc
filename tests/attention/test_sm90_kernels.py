"""Hopper's attention kernels against float64, launched without the compiler."""

from dataclasses import replace

import numpy as np
import pytest

from attention.sm90_steps import run
from fuselet._compiler.plan import Clear, Target
from fuselet._composite.attention.decomposition import Decomposition
from fuselet._composite.attention.options import Operands, Options
from fuselet._core import dtypes
from fuselet._core.array import as_array
from fuselet._cuda.kernels.attention import sm90
from fuselet._cuda.kernels.attention.problem import Gradients, Problem
from fuselet._cuda.kernels.attention.sm90 import tile_config
from fuselet._cuda.launch import scratch
from fuselet._cuda.rewrites.attention import bias_gradient, bias_gradient_shape, tables_of

TARGET = Target(sm_count=2)  # So that every block takes several tasks.
INTEGERS = {"mask": np.dtype(bool), "seeds": np.dtype(np.uint32)} | dict.fromkeys(
    ("q_lengths", "kv_lengths", "spans"), np.dtype(np.int32)
)


def scramble(x):
    x = (x ^ (x >> 16)) * np.uint32(0x7FEB352D)
    x = (x ^ (x >> 15)) * np.uint32(0x846CA68B)
    return x ^ (x >> 16)


def visibility(x, options):
    """Which pairs [B, H, T, S] are visible, and each query's position [B, 1, T, 1]."""
    query, key = np.arange(x.q.shape[1])[:, None], np.arange(x.k.shape[1])
    if x.spans is not None:
        first, end, position = np.moveaxis(x.spans, -1, 0)[:, :, None, :, None]
        return (first <= key) & (key < end), position
    queries = len(query) if x.q_lengths is None else x.q_lengths[:, None, None, None]
    keys = len(key) if x.kv_lengths is None else x.kv_lengths[:, None, None, None]
    position = query + (keys - queries) * options.bottom_right
    visible = (query < queries) & (key < keys) & (True if x.mask is None else x.mask)
    if options.left is not None:
        visible = visible & (key >= position - options.left)
    if options.right is not None:
        visible = visible & (key <= position + options.right)
    return visible, position


def reference(x, dout, options):
    """out, lse, dq, dk, dv and dbias."""
    group = x.q.shape[2] // x.k.shape[2]
    q, k, v, dout = (a.swapaxes(1, 2) for a in (x.q, x.k, x.v, dout))
    k, v = (a.repeat(group, 1) for a in (k, v))
    visible, position = visibility(x, options)
    scores = options.scale * q @ k.mT + (0 if x.bias is None else x.bias)
    if x.slopes is not None:
        scores -= x.slopes[..., None, None] * abs(position - np.arange(k.shape[2]))
    weights = np.exp(scores) * visible
    total = weights.sum(-1) + (0 if x.sinks is None else np.exp(x.sinks)[..., None])
    p, kept = weights / np.where(total, total, 1)[..., None], 1
    if options.dropout:
        query, key = (np.arange(size, dtype=np.uint32) for size in p.shape[2:])
        bits = scramble(scramble(x.seeds[..., None] + query)[..., None] ^ key * 0x9E3779B9)
        kept = (bits >= options.drop_below) * options.kept_scale
    out = p * kept @ v
    dscores = p * (dout @ v.mT * kept - (dout * out).sum(-1, keepdims=True))
    dq, dk, dv = options.scale * dscores @ k, options.scale * dscores.mT @ q, (p * kept).mT @ dout
    dk, dv = (a.reshape(len(a), -1, group, *a.shape[2:]).sum(2) for a in (dk, dv))
    out, dq, dk, dv = (a.swapaxes(1, 2) for a in (out, dq, dk, dv))
    with np.errstate(divide="ignore"):
        return out, np.log(total), dq, dk, dv, dscores


def tables_for(options, views, x):
    arrays = [
        as_array(a.astype(view.dtype)) for a, view in zip(x.present, views.present, strict=True)
    ]
    tables = tables_of(Decomposition(options, options.named(arrays)), by_key=True)
    return {name: np.asarray(table) for name, table in tables.items()}


def check(device, shape, options=None, dtype=dtypes.bfloat16, tiles=({}, {}), spread=1, **extras):
    """Run both passes for (B, T, S, H, K, D, E), compare, and return the results."""
    batches, queries, keys, heads, key_heads, depth, width = shape
    sizes = [(queries, heads, depth), (keys, key_heads, depth), (keys, key_heads, width)]
    rng = np.random.default_rng(shape)
    q, k, v, dout = (
        rng.normal(size=(batches, *size)).astype(dtype).astype(np.float64)
        for size in (*sizes, (queries, heads, width))
    )
    x = Operands(q * spread, k, v, **extras)
    options = Options(depth**-0.5, extras=x.extras, **(options or {}))
    kinds = dict.fromkeys("qkv", dtype) | INTEGERS
    views = Operands(
        *(
            None if a is None else scratch(a.shape, kinds.get(name, dtypes.float32))
            for name, a in x._asdict().items()
        )
    )
    out, dout_view, dq, dk, dv = (scratch(a.shape, dtype) for a in (dout, dout, q, k, v))
    dbias = views.bias and scratch(bias_gradient_shape(views.bias.shape))
    tables = tables_for(options, views, x)
    table_views = {name: scratch(a.shape, a.dtype) for name, a in tables.items()}
    lse, peak = (scratch((batches, heads, queries)) for _ in range(2))
    problem = Problem(options, views, out, lse, peak=views.bias and peak, tables=table_views)
    both = replace(problem, gradients=Gradients(dout_view, dq, dk, dv, dbias=dbias))
    assert sm90.supports(both, TARGET)
    forward_tiles = replace(tile_config.forward_tiles(problem), **tiles[0])
    backward_tiles = replace(tile_config.backward_tiles(both), **tiles[1])
    steps = [
        *sm90.forward(problem, TARGET, forward_tiles, cache_bytes=1 << 17),
        *([Clear(dbias.pointer, dbias.pointer.buffer.type.nbytes)] if dbias else []),
        *sm90.backward(both, TARGET, backward_tiles, cache_bytes=1 << 19),
    ]
    given = dict(zip([*views.present, dout_view], [*x.present, dout], strict=True))
    given |= {table_views[name]: a for name, a in tables.items()}
    results = run(device, steps, given, [out, lse, dq, dk, dv, *([dbias, peak] if dbias else [])])
    if dbias:
        results[1] += results.pop()
        results[5] = np.asarray(bias_gradient(as_array(results[5]), views.bias.shape))

    # A result has been through about four roundings to the dtype.
    tolerance = 2.0 ** (-6 if dtype == dtypes.bfloat16 else -9)
    names = ("out", "lse", "dq", "dk", "dv", "dbias")
    for name, actual, expected in zip(names, results, reference(x, dout, options), strict=False):
        bound = 1e-3 if name == "lse" else tolerance * abs(expected).max()
        np.testing.assert_allclose(actual, expected, 0, bound, equal_nan=False, err_msg=name)
    return results


CAUSAL = {"right": 0}


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2, 300, 300, 2, 2, 64, 64), CAUSAL),
        ((1, 270, 270, 4, 2, 128, 128), CAUSAL),
        ((1, 130, 530, 1, 1, 64, 64), {}),
        ((1, 140, 150, 2, 1, 80, 80), {}),
        ((1, 140, 140, 2, 1, 256, 256), CAUSAL),
        ((1, 70, 130, 1, 1, 192, 128), {}),
        ((2, 5, 3, 3, 1, 8, 24), {}),
        ((1, 100, 400, 1, 1, 64, 64), CAUSAL),
        ((1, 400, 100, 1, 1, 64, 64), {"right": 0, "bottom_right": True}),
        ((1, 520, 520, 1, 1, 32, 32), {"left": 70, "right": 9}),
    ],
    ids=str,
)
def test_sizes_and_windows(cuda_device, shape, options):
    check(cuda_device, shape, options)


def test_float16_with_scores_whose_maximum_keeps_growing(cuda_device):
    check(cuda_device, (1, 64, 700, 1, 1, 64, 64), dtype=dtypes.float16, spread=16)


@pytest.mark.parametrize(
    ("size", "tiles"),
    [
        (64, ({"warpgroups": 3}, {"key_stages": 1})),
        (128, ({"keys": 176, "query_stages": 1}, {"stages": 2})),
    ],
)
def test_other_tiles(cuda_device, size, tiles):
    check(cuda_device, (1, 400, 400, 1, 1, size, size), CAUSAL, tiles=tiles)


def test_lengths_and_sinks(cuda_device):
    lengths = {"q_lengths": np.array([200, 0, 77]), "kv_lengths": np.array([31, 140, 260])}
    sinks = np.array([[0.5], [-1.0], [2.0]])
    options = {"right": 0, "bottom_right": True}
    check(cuda_device, (3, 200, 260, 1, 1, 64, 64), options, sinks=sinks, **lengths)


@pytest.mark.parametrize("size", [64, 128, 256])
def test_options_of_each_pair(cuda_device, size):
    rng = np.random.default_rng(0)
    mask = rng.random((1, 1, 90, 140)) < 0.7
    mask[..., 3, :] = False
    extras = {
        "bias": rng.normal(size=(1, 2, 90, 140)),
        "slopes": np.array([[0.25, 0.01]]),
        "seeds": np.array([[7, 2**32 - 9]], np.uint32),
    }
    check(cuda_device, (1, 90, 140, 2, 1, size, size), {"dropout": 0.25}, mask=mask, **extras)


def test_packed_sequences_in_a_fixed_order_across_a_gap(cuda_device):
    query = np.arange(200)
    first, position = np.where(query < 90, 0, 300), np.where(query < 90, query, query + 210)
    spans = np.stack([first, position + 1, position], -1)[None]
    check(cuda_device, (1, 200, 410, 1, 1, 64, 64), {"deterministic": True}, spans=spans)


@pytest.mark.parametrize("size", [64, 128])
def test_a_fixed_order_gives_the_same_bits(cuda_device, size):
    options = {"left": 200, "right": 0, "deterministic": True}
    first, second = (check(cuda_device, (1, 400, 400, 2, 1, size, size), options) for _ in range(2))
    for a, b in zip(first, second, strict=True):
        np.testing.assert_array_equal(a, b)


def packed_problem(size, length=140):
    """Causal attention over slices of one [B, T, 3, H, D] array, with gradients packed alike."""
    qkv, dqkv = (scratch((2, length, 3, 2, size), dtypes.bfloat16) for _ in range(2))
    out, dout = (scratch((2, length, 2, size), dtypes.bfloat16) for _ in range(2))

    def slices(whole):
        strides = whole.strides[:2] + whole.strides[3:]
        starts = (whole.pointer + 2 * part * whole.strides[2] for part in range(3))
        return [replace(out, pointer=start, strides=strides) for start in starts]

    operands, gradients = Operands(*slices(qkv)), Gradients(dout, *slices(dqkv))
    problem = Problem(Options(0.1, right=0), operands, out, scratch((2, 2, length)), gradients)
    steps = [*sm90.forward(problem, TARGET), *sm90.backward(problem, TARGET)]
    return problem, steps, qkv, dqkv


def test_slices_of_a_packed_projection_are_read_and_written_in_place(cuda_device):
    problem, steps, qkv, dqkv = packed_problem(64)
    rng, dout = np.random.default_rng(0), problem.gradients.dout
    given = {x: rng.normal(size=x.shape).astype(x.dtype).astype(np.float64) for x in (qkv, dout)}
    (actual,) = run(cuda_device, steps, given, [dqkv])
    operands = Operands(*np.moveaxis(given[qkv], 2, 0))
    expected = np.stack(reference(operands, given[dout], problem.options)[2:5], 2)
    np.testing.assert_allclose(actual, expected, 0, 2**-6 * abs(expected).max())


@pytest.mark.parametrize("size", [64, 128])
def test_the_usual_kernels_do_not_spill(size):
    nvrtc = pytest.importorskip("nvrtc_report")
    kernels = [step.kernel for step in packed_problem(size)[1]]
    usages = nvrtc.Compiler().report(kernels, TARGET.architecture)
    assert [usage.stack_bytes for usage in usages.values()] == [0] * len(kernels)
