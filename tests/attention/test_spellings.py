"""Hand-written attention runs on the fused kernels, and keeps its values."""

import math
import re

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from attention import spellings
from fuselet import nn
from fuselet._compiler.plan import Target
from fuselet._compiler.tuning import Tuning
from fuselet._core import config
from fuselet._cuda.backend import compile_program

pytestmark = pytest.mark.filterwarnings("ignore:jit has traced")


@pytest.mark.table
@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(n, marks=pytest.mark.gpu) for n in range(8, 40))]
)
def test_random_spellings_on_the_kernels(cuda_device, seed):
    spellings.check(seed)


@pytest.mark.table
@pytest.mark.parametrize("seed", range(40, 240))
def test_random_spellings(seed):
    spellings.check(seed)


def test_memory_is_linear_in_length():
    """Masks of positions and of padding take no table of pairs, and other masks two bits a pair."""
    length, linear = 1 << 14, {"causal", "tril", "window", "keys", "pairs", "dead"}
    for seed in range(60):
        spelling = spellings.Spelling(seed, length)
        has_pairs = (
            spelling.dropout
            or spelling.bias == "heads"
            or (spelling.bias == "alibi" and (spelling.masks or spelling.map))
        )
        if has_pairs or not (set(spelling.masks) <= linear and spelling.is_combined):
            continue
        floats, data = (
            {name: fl.ShapeDtypeStruct(shape, dtype) for name, shape in shapes.items()}
            for shapes, dtype in zip(spelling.shapes(), (spelling.dtype, np.int32), strict=True)
        )
        traced = fl.jit(lambda *given, f=spelling.both_ways: f(*given)).trace(floats, data)
        plan = compile_program(traced._program, {}, Target())
        assert plan.arena_bytes < math.prod(spelling.sizes) * length * 2048, spelling


def test_dropout_stores_no_more_than_its_bits():
    def attend(q, k, v, key):
        weights = nn.softmax(q @ k.mT)
        return xp.where(fl.random.bernoulli(key, 0.9, weights.shape), weights / 0.9, 0) @ v

    heads, length = 1024, 196
    operands = [fl.ShapeDtypeStruct((heads, length, 64), xp.bfloat16)] * 3
    traced = fl.jit(attend).trace(*operands, fl.random.key(0))
    target = Target(tuning=Tuning(revision_min_share=1))  # In a whole model, no revision pays.
    assert compile_program(traced._program, {}, target).arena_bytes < heads * length**2 / 4


Q, K, V = np.random.default_rng(0).normal(size=(3, 2, 40, 16)).astype(np.float32)
CAUSAL = np.tri(40, dtype=bool)
NEAR_MISSES = {
    "not along the axis": lambda q, k, v: nn.softmax(q @ k.mT, 1) @ v,
    "not a boolean mask": lambda q, k, v: (nn.softmax(q @ k.mT) * v[:, :, :1]) @ v,
    "other than 0": lambda q, k, v: xp.where(CAUSAL, nn.softmax(q @ k.mT), 0.5) @ v,
    "cannot apply `erf`": lambda q, k, v: nn.softmax(fl.lax.erf(q @ k.mT)) @ v,
    "no pointwise": lambda q, k, v: nn.softmax((q @ k.mT).cumsum(-1)) @ v,
    "after a mask": lambda q, k, v: nn.softmax(xp.tanh(xp.where(CAUSAL, q @ k.mT, -9))) @ v,
    "before and after a map": lambda q, k, v: (
        nn.softmax(xp.tanh(q @ k.mT + v[:, None, :, 0]) - v[:, :1, :1] * abs(ahead())) @ v
    ),
    "both queries and keys": lambda q, k, v: nn.softmax(q @ k.mT * (CAUSAL + 1.0)) @ v,
    "few keys": lambda q, k, v: nn.softmax(q @ k[:, :8].mT) @ v[:, :8],
    "not float8": lambda q, k, v: nn.softmax(q @ k.mT).astype(xp.float8_e4m3fn).astype(v.dtype) @ v,
    "up to 256": lambda q, k, v: nn.softmax(q @ k.mT) @ xp.tile(v, 20),
    "cannot apply `maximum`": lambda q, k, v: (
        nn.softmax(xp.where((s := q @ k.mT) > s.max(-1, keepdims=True) - 3, s, -1e9)) @ v
    ),
}


def with_gradients(function):
    out, pull = fl.jit(lambda *qkv: fl.vjp(function, *qkv))(Q, K, V)
    return out, pull(xp.cos(out))


def assert_as_written(function, tolerance=2e-5):
    found = with_gradients(function)
    with config.override(disable_attention_fusion=True):
        assert not spellings.is_fused(function, Q, K, V)
        wanted = with_gradients(function)
    for x, y in zip(*map(fl.tree.leaves, (found, wanted)), strict=True):
        np.testing.assert_allclose(x, y, tolerance, tolerance, equal_nan=False)


@pytest.mark.parametrize("reason", NEAR_MISSES)
def test_a_near_miss_keeps_its_values_and_is_explained(reason):
    function = NEAR_MISSES[reason]
    assert_as_written(function, 0)
    report = fl.profiler.explain(fl.grad(lambda *qkv: function(*qkv).sum()), Q, K, V).report()
    assert re.search(rf"Attention at test_spellings.py:\d+ is not fused: .*{reason}", report)


def masked(q, k, fill=-1e9):
    return xp.where(CAUSAL[::-1] & (np.arange(40) > 4), q @ k.mT / 4, fill)


def ahead():
    return xp.arange(40) - xp.arange(40)[:, None]


UNUSUAL = {
    "a mild fill": lambda q, k, v: nn.softmax(masked(q, k, -1.0)) @ v,
    "a fill that is an array": lambda q, k, v: nn.softmax(masked(q, k, v[:, :, :1])) @ v,
    "a bias on either side": lambda q, k, v: (
        nn.softmax(xp.where(CAUSAL, q @ k.mT / 4 + v[:, None, :, 0], -2) - v[:, None, :, 1]) @ v
    ),
    "a scale after the mask": lambda q, k, v: nn.softmax(-masked(q, k, 1e9) / 2) @ v,
    "empty rows zeroed": lambda q, k, v: (nn.softmax(masked(q, k)) * CAUSAL[::-1]) @ v,
    "no maximum": lambda q, k, v: (e := xp.exp(q @ k.mT / 4)) / e.sum(-1, keepdims=True) @ v,
    "two axes of keys": lambda q, k, v: xp.einsum(
        "bqxy,bxye->bqe",
        nn.softmax(xp.einsum("bqd,bxyd->bqxy", q, k.reshape(2, 5, 8, 16)) / 4, (2, 3)),
        v.reshape(2, 5, 8, 16),
    ),
    "shared queries": lambda q, k, v: nn.softmax(xp.einsum("qd,bkd->bqk", q[0], k) / 4) @ v,
    "shared keys": lambda q, k, v: nn.softmax(q @ k[0].T / 4) @ v,
    "one vector": lambda q, k, v: nn.softmax(k[0] @ q[0, 0] / 4) @ v[0, :, 0],
    "a factor for each key": lambda q, k, v: nn.softmax(q @ k.mT / (4 + v[:, None, :, 0] ** 2)) @ v,
    "causal ALiBi": lambda q, k, v: (
        nn.softmax(
            xp.where(xp.tri(40, dtype=bool), q @ k.mT / 4 + v[:, :1, :1] / 8 * ahead(), -1e9)
        )
        @ v
    ),
    "a signed distance": lambda q, k, v: nn.softmax(q @ k.mT / 4 - v[:, :1, :1] / 8 * ahead()) @ v,
    "scaled values": lambda q, k, v: 3 * nn.softmax(q @ k.mT / 4) @ (v / 2),
    "in a scan": lambda q, k, v: fl.lax.scan(
        lambda x, _: (nn.softmax(masked(x, k)) @ v, None), q, length=2
    )[0],
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_spellings(name):
    assert spellings.is_fused(UNUSUAL[name], Q, K, V)
    assert_as_written(UNUSUAL[name])


@pytest.mark.table
@pytest.mark.parametrize("name", ["a mild fill", "a bias on either side", "empty rows zeroed"])
def test_fills_on_the_kernels(cuda_device, name):
    assert_as_written(UNUSUAL[name])


@pytest.mark.parametrize(("dtype", "tolerance"), [(xp.float32, 1e-3), (xp.bfloat16, 0.03)])
def test_the_gradient_of_slopes_on_the_kernels(cuda_device, dtype, tolerance):
    """It is the only call whose kernels write a table and read none."""

    def loss(slopes):
        q, k, v = (xp.asarray(x, dtype).swapaxes(0, 1)[None] for x in (Q, K, V))
        return nn.attention(q, k, v, causal=True, alibi_slopes=slopes).astype(xp.float32).sum()

    found = fl.jit(fl.grad(loss))(np.float32([0.25, 0.125]))
    with config.override(default_device=fl.devices("cpu")[0]):
        wanted = np.asarray(fl.jit(fl.grad(loss))(np.float32([0.25, 0.125])))
    np.testing.assert_allclose(found, wanted, 0, tolerance * abs(wanted).max())


def test_the_probabilities_may_have_other_readers():
    def both(q, k, v):
        weights = nn.softmax(masked(q, k))
        return weights @ v + (weights**2).sum(-1, keepdims=True)

    assert_as_written(both)


def test_every_transformation_sees_the_values_of_the_source():
    def attend(q, k, v):
        return nn.softmax(masked(q, k)) @ v

    @fl.custom_jvp
    def with_rule(v):
        return attend(Q, K, v)

    with_rule.defjvp(lambda primals, tangents: (with_rule(*primals), attend(Q, K, *tangents)))
    assert_as_written(lambda q, k, v: fl.jvp(attend, (q, k, v), (v, q, k))[1], 1e-4)
    assert_as_written(lambda q, k, v: fl.grad(lambda k: (attend(q, k, v) ** 2).sum())(k), 1e-4)
    assert_as_written(lambda q, k, v: fl.vmap(fl.grad(lambda q: attend(q, k, v).sum()))(q[:, None]))
    assert_as_written(lambda q, k, v: fl.linear_transpose(lambda v: attend(q, k, v), v)(q)[0], 1e-4)
    assert_as_written(lambda q, k, v: with_rule(v))


@pytest.mark.parametrize(
    ("dtype", "queries"), [(xp.bfloat16, 400), (xp.float32, 150), (xp.float32, 2)]
)
@pytest.mark.parametrize("deterministic", [False, pytest.param(True, marks=pytest.mark.table)])
def test_tiles_that_a_mask_empties_are_never_read(cuda_device, dtype, queries, deterministic):
    """With an additive mask, NaN in a key that was read would reach every score of its rows."""
    rng = np.random.default_rng(0)
    q, k, v = (rng.normal(size=(n, 16)).astype(dtype) for n in (queries, 640, 640))
    is_read = np.isin(np.arange(640) // 128, [1, 3] if queries > 16 else [2, 3])
    added = np.where(is_read, 0, -1e9).astype(dtype)

    def results(k):
        out, pull = fl.vjp(lambda q, k, v: nn.softmax(q @ k.T / 4 + added) @ v, q, k, v)
        return out, *pull(out)[: 3 * (queries > 16)]

    with config.override(deterministic=deterministic):
        spoiled = fl.jit(results)(np.where(is_read[:, None], k, np.nan).astype(dtype))
    with config.override(default_device=fl.devices("cpu")[0]):
        for found, wanted in zip(spoiled, fl.jit(results)(k), strict=True):
            found, wanted = (np.asarray(x, np.float32) for x in (found, wanted))
            np.testing.assert_allclose(found, wanted, 0, 0.02 * abs(wanted).max(), equal_nan=False)
