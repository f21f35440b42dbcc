"""The fused kernels through the whole compiler, on a real or a simulated GPU."""

import numpy as np
import pytest

import fuselet
import fuselet.numpy as xp
from attention.mixes import Mix, random_mix
from fuselet import nn
from fuselet._core import config
from fuselet._core.dtypes import bfloat16, float16, float32, float64, uint32
from fuselet._primitives.matmul import Matmul
from fuselet.nn import _attention_call

pytestmark = pytest.mark.filterwarnings("ignore:jit has traced")

DTYPES = (bfloat16, float16, float32)
EVERY_SIZE = (8, 16, 24, 40, 64, 80, 96, 128, 160, 192, 256)


def on_cpu(**settings):
    return config.override(default_device=fuselet.devices("cpu")[0], **settings)


def with_tf32(product):
    """A product that rounds float32 operands, as it does on a GPU."""

    def rounded(x):
        return ((x.view(uint32) + 0x1000) >> 13 << 13).view(float32) if x.dtype == float32 else x

    return lambda self, a, b: product(self, rounded(a), rounded(b))


def assert_as_accurate_as_the_composition(mix, monkeypatch):
    """The root mean square error against float64 is at most twice the composition's."""
    with config.override(default_matmul_precision=None):
        fused = mix.results()
    monkeypatch.setattr(_attention_call, "why_not_fused", lambda q, v: "this is the reference")
    if mix.dtype == float32:
        monkeypatch.setattr(Matmul, "numpy", with_tf32(Matmul.numpy))
    with on_cpu():
        plain = mix.results()
    with on_cpu(enable_x64=True):
        exact = mix.results(float64)
    for name, expected in exact.items():
        error, allowed = (np.linalg.norm(found[name] - expected) for found in (fused, plain))
        assert error <= 2 * allowed, f"{name} of {mix}"


@pytest.mark.table
@pytest.mark.parametrize("seed", range(8))
def test_small_mixes(cuda_device, monkeypatch, seed):
    mix = random_mix(seed, DTYPES[seed % 3], 150, (8, 24, 64), few_queries=seed % 4 == 3)
    assert_as_accurate_as_the_composition(mix, monkeypatch)


@pytest.mark.gpu
@pytest.mark.table
@pytest.mark.parametrize("seed", range(100, 124))
def test_large_mixes(cuda_device, monkeypatch, seed):
    mix = random_mix(seed, DTYPES[seed % 3], 900, EVERY_SIZE, few_queries=seed % 4 == 3)
    assert_as_accurate_as_the_composition(mix, monkeypatch)


@pytest.mark.parametrize(("dtype", "few"), [(bfloat16, False), (float32, False), (float16, True)])
def test_a_soft_cap(cuda_device, monkeypatch, dtype, few):
    mix = random_mix(1, dtype, 150, (64,), few_queries=few)
    mix.settings["softcap"] = 1.5
    assert_as_accurate_as_the_composition(mix, monkeypatch)


def test_highest_precision_keeps_six_digits(cuda_device):
    mix = random_mix(8, float32, 150, (64,))
    found = mix.results()
    with on_cpu(enable_x64=True):
        for name, expected in mix.results(float64).items():
            assert np.linalg.norm(found[name] - expected) < 2e-6 * np.linalg.norm(expected), name


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(bfloat16).astype(float64)


@pytest.mark.parametrize("length", [0, 1, 130, 600])
def test_decoding_reads_no_further_than_the_length(cuda_device, length):
    q, k, v = normal(0, 1, 1, 4, 64), normal(1, 1, 600, 2, 64), normal(2, 1, 600, 2, 64)
    with on_cpu():
        expected = nn.attention(q, k[:, :length], v[:, :length])
    k[:, length:] = v[:, length:] = np.nan
    found = nn.attention(*(xp.asarray(x, bfloat16) for x in (q, k, v)), kv_lengths=[length])
    np.testing.assert_allclose(np.asarray(found, float32), expected, 1e-2, 1e-2, equal_nan=False)


@pytest.mark.parametrize("capacity", [600, 3000])
def test_decoding_takes_a_length_that_the_previous_kernel_writes(cuda_device, capacity):
    q, k, v = normal(0, 1, 1, 10, 64), *(normal(n, 1, capacity, 1, 64) for n in (1, 2))
    attend = fuselet.jit(lambda seen, *qkv: nn.attention(*qkv, kv_lengths=seen.sum(-1)))
    for length in capacity, 3, capacity // 2:
        with on_cpu():
            expected = nn.attention(q, k[:, :length], v[:, :length])
        found = attend(np.arange(8192)[None] < length, *(x.astype(bfloat16) for x in (q, k, v)))
        np.testing.assert_allclose(np.asarray(found, float32), expected, 1e-2, 1e-2)


def test_deterministic_gradients_repeat_bit_for_bit(cuda_device):
    floats = {name: normal(seed, 2, 260, 1, 32) for seed, name in enumerate("qkv")}
    mix = Mix(bfloat16, floats | {"bias": normal(3, 1, 260)}, cotangent=floats["k"])
    with config.override(deterministic=True):
        first, second = mix.results(), mix.results()
    for name, x in first.items():
        assert np.isfinite(x).all()
        np.testing.assert_array_equal(x, second[name])


@pytest.mark.gpu
def test_very_long_sequences_run_in_both_directions(cuda_device):
    length = 131_072
    q, v = xp.zeros((1, length, 1, 64), bfloat16), xp.ones((1, length, 1, 64), bfloat16)
    out, pull = fuselet.vjp(lambda *qkv: nn.attention(*qkv, causal=True), q, q, v)
    np.testing.assert_allclose(np.asarray(out, float32), 1, 1e-2)
    # Query i weighs each of its keys by 1 / (i + 1).
    weights = np.cumsum(1 / np.arange(length, 0, -1))[::-1]
    np.testing.assert_allclose(np.asarray(pull(v)[2], float32)[0, :, 0, 0], weights, 1e-2)
