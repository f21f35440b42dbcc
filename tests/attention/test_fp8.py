"""Attention with FP8 products: the composition against float64, and the kernel against that."""

import numpy as np
import pytest

import fuselet
import fuselet.numpy as xp
from attention.mixes import Mix, random_mix
from compiler.planning import census, plan_of
from fuselet import nn, quant, random
from fuselet._compiler.plan import Target
from fuselet._core.dtypes import bfloat16, float8_e4m3fn, float16, float32

pytestmark = pytest.mark.filterwarnings("ignore:jit has traced")

in_fp8 = quant.autocast(quant.Float8CurrentScaling(fp8_dpa=True))
attention = in_fp8(quant.attention)


class Fp8Mix(Mix):
    def attend(self, floats, indices):
        return attention(**floats, **indices, **self.settings, key=random.key(7))


def normal(seed, *shape, spread=1.0):
    values = spread * np.random.default_rng(seed).standard_normal(shape)
    return values.astype(bfloat16).astype(np.float64)


def distance(found, expected):
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def e4m3(x):
    return x.astype(float32).astype(float8_e4m3fn).astype(np.float64)


def rounded(x):
    multiplier = 2 ** np.floor(np.log2(448 / abs(x).max()))
    return e4m3(x * multiplier) / multiplier


def uneven_mix(queries, keys, heads, key_heads, depth, width, indices=None, **settings):
    """Each operand has a size of its own, so that a scale in the wrong place is far off."""
    floats = {
        "q": normal(0, 2, queries, heads, depth, spread=20),
        "k": normal(1, 2, keys, key_heads, depth, spread=0.06),
        "v": normal(2, 2, keys, key_heads, width, spread=3),
    }
    return Fp8Mix(bfloat16, floats, indices or {}, settings, normal(3, 2, queries, heads, width))


def test_the_composition_follows_the_definition():
    mix = uneven_mix(40, 40, 2, 2, 32, 32, causal=True)
    q, k, v = (rounded(x).swapaxes(1, 2) for x in mix.floats.values())
    scores = np.where(np.tri(40), q @ k.mT / np.sqrt(32) / np.log(2), -np.inf)
    weights = 2 ** (scores - np.ceil(scores.max(-1, keepdims=True)) + 8)
    total = weights.sum(-1, keepdims=True)
    with fuselet.default_device("cpu"):
        out, lse = attention(**mix.arguments()[0], causal=True, return_lse=True)
    assert distance(out.swapaxes(1, 2), e4m3(weights) @ v / total) < 2**-8
    assert distance(out.swapaxes(1, 2), weights @ v / total) > 0.015
    np.testing.assert_allclose(lse.swapaxes(1, 2), np.log((2**scores).sum(-1)), atol=1e-5)


def test_gradients_pass_straight_through():
    mix = uneven_mix(60, 60, 4, 2, 32, 32, causal=True)
    found, exact = mix.results(), Mix(**vars(mix)).results(float32)
    for name, expected in exact.items():
        assert 0.02 < distance(found[name], expected) < 0.12, name


def assert_matches_the_composition(mix):
    """Leaving the weights unrounded would move the output by 0.02, and a wrong key by far more."""
    if not fuselet.devices()[0].target.is_hopper:
        pytest.skip("needs a Hopper GPU")
    found = mix.results()
    with fuselet.default_device("cpu"):
        for name, expected in mix.results().items():
            allowed = 0.01 if name == "out" else 0.02
            assert distance(found[name], expected) < allowed, f"{name} of {mix}"


@pytest.mark.parametrize(
    ("sizes", "settings"),
    [
        ((150, 270, 2, 1, 64, 64), {"causal": True, "align": "bottom_right"}),
        pytest.param((256, 256, 2, 2, 128, 128), {"causal": True}, marks=pytest.mark.table),
        pytest.param((70, 530, 1, 1, 192, 128), {}, marks=pytest.mark.table),
        pytest.param((5, 3, 3, 1, 8, 24), {"scale": -0.3}, marks=pytest.mark.table),
        pytest.param((70, 210, 1, 1, 76, 44), {"dropout": 0.25}, marks=pytest.mark.table),
        pytest.param((2100, 4096, 4, 2, 128, 128), {}, marks=pytest.mark.gpu),
    ],
    ids=str,
)
def test_sizes(cuda_device, sizes, settings):
    assert_matches_the_composition(uneven_mix(*sizes, **settings))


@pytest.mark.table
@pytest.mark.parametrize("seed", range(8))
def test_mixes_of_options(cuda_device, seed):
    mix = random_mix(seed, (bfloat16, float16)[seed % 2], 200, (24, 64))
    mix.floats.pop("bias", None)
    assert_matches_the_composition(Fp8Mix(**vars(mix)))


@pytest.mark.table
def test_mapped_examples_keep_their_own_scales(cuda_device):
    x = xp.asarray(normal(0, 2, 1, 40, 1, 64) * np.reshape([1, 2**-20], (2, 1, 1, 1, 1)), bfloat16)
    found = fuselet.vmap(lambda x: attention(x, x, x))(x)
    for mapped, alone in zip(found, x, strict=True):
        assert distance(mapped, attention(alone, alone, alone)) < 2**-8


@pytest.mark.table
def test_rows_that_see_nothing_give_zeros_whatever_the_scales(cuda_device):
    tiny, v = xp.full((1, 40, 1, 64), 1e-30, bfloat16), xp.ones((1, 40, 1, 64), bfloat16)
    out = attention(tiny, tiny, v, q_lengths=[30], causal=True)
    np.testing.assert_array_equal(np.asarray(out, float32)[0, :, 0, 0], np.arange(40) < 30)


def planned(size=128, dtype=bfloat16, target=None, attend=attention, **options):
    def run():
        q, k, v = (xp.full((4, 2048, 8, size), n, dtype) for n in range(3))
        fuselet.jit(lambda q, k, v: attend(q, k, v, **options))(q, k, v)

    return plan_of(run, target)


def test_hopper_multiplies_bytes_and_turns_the_values_by_tiles():
    counts = census(planned())
    assert (counts["attention_fp8"], counts["attention"], counts["transpose"]) == (1, 0, 1)


@pytest.mark.parametrize(
    "call",
    [
        {"target": Target((8, 9))},
        {"size": 256},
        {"dtype": float32},
        {"bias": np.ones(2048, float32)},
        {"attend": in_fp8(nn.attention)},
    ],
    ids=lambda call: next(iter(call)),
)
def test_other_calls_keep_the_wide_kernels(call):
    kinds = set(census(planned(**call)))
    assert kinds & {"attention", "attention_forward"}
    assert "attention_fp8" not in kinds


@pytest.mark.parametrize("size", [pytest.param(64, marks=pytest.mark.table), 128])
def test_the_kernel_does_not_spill(size):
    nvrtc = pytest.importorskip("nvrtc_report")
    kernels = [kernel for kernel in planned(size, causal=True).kernels if kernel.slow_to_compile]
    (usage,) = nvrtc.Compiler().report(kernels, Target().architecture).values()
    assert usage.stack_bytes == 0
