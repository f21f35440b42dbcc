"""NaN and infinity reach the results that see them, and no others."""

import numpy as np
import pytest

import fuselet
import fuselet.numpy as xp
from attention.mixes import Mix, random_mix
from fuselet import nn, quant
from fuselet._core import config
from fuselet._core.dtypes import bfloat16, float16, float32

POISONS = np.nan, np.inf, -np.inf


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    if request.param == "gpu":
        yield request.getfixturevalue("cuda_device")
    else:
        with config.override(default_device=fuselet.devices("cpu")[0]):
            yield


def assert_close(found, wanted, name):
    np.testing.assert_allclose(found, wanted, rtol=0.03, atol=0.03, equal_nan=False, err_msg=name)


def plain_mix(dtype, queries, keys, size, leading=(1,), **settings):
    rng = np.random.default_rng(size)
    draw = lambda n, heads: rng.normal(size=(*leading, n, heads, size)).astype(dtype).astype(float)
    floats = {"q": draw(queries, 2), "k": draw(keys, 1), "v": draw(keys, 1)}
    return Mix(dtype, floats, settings=settings, cotangent=draw(queries, 2))


def assert_isolated(mix, first_query, first_key):
    """Spoiling all that belongs to the tokens from these on leaves the earlier ones alone."""
    clean = mix.results()
    ends = {"q": first_query, "out": first_query, "k": first_key, "v": first_key}
    for name, x in [*mix.floats.items(), ("out", mix.cotangent)]:
        if name in ends:
            tail = x[..., ends[name] :, :, :]
            tail[...] = np.resize(POISONS, tail.shape)
    spoiled = mix.results()
    for name, end in ends.items():
        assert_close(spoiled[name][..., :end, :, :], clean[name][..., :end, :, :], name)
    return clean, spoiled


SHAPES = [
    (bfloat16, 40, 64),
    (float32, 40, 24),
    (float16, 5, 80),
    pytest.param(bfloat16, 150, 136, marks=pytest.mark.table),
    pytest.param(float16, 150, 128, marks=pytest.mark.table),
    pytest.param(float32, 20, 264, marks=pytest.mark.filterwarnings("ignore:.*stores its scores")),
]


@pytest.mark.parametrize(("dtype", "queries", "size"), SHAPES)
def test_padding_reaches_no_result(device, dtype, queries, size):
    mix = plain_mix(dtype, queries, 300, size)
    mix.indices = {"q_lengths": np.array([queries - 3]), "kv_lengths": np.array([277])}
    clean, spoiled = assert_isolated(mix, queries - 3, 277)
    for name in clean:
        assert_close(spoiled[name], clean[name], name)


@pytest.mark.parametrize(("dtype", "queries", "size"), SHAPES[:3])
def test_a_packed_neighbour_keeps_its_overflow(device, dtype, queries, size):
    mix = plain_mix(dtype, queries, 50, size, (), layout="thd", causal=True)
    mix.indices = {
        "cu_seqlens_q": np.array([0, 3, queries]),
        "cu_seqlens_kv": np.array([0, 21, 50]),
    }
    _, spoiled = assert_isolated(mix, 3, 21)
    assert np.isnan(spoiled["out"][3:]).all()


@pytest.mark.parametrize("form", ["mask", "bias"])
@pytest.mark.parametrize("queries", [4, 40])
def test_a_mask_or_a_bias_of_minus_infinity_hides_everything(device, form, queries):
    mix = plain_mix(bfloat16, queries, 50, 32)
    visible = (np.arange(queries)[:, None] < 3) == (np.arange(50) < 21)
    if form == "mask":
        mix.indices["mask"] = visible
    else:
        mix.floats["bias"] = np.where(visible, 0, -np.inf)
    clean, spoiled = assert_isolated(mix, 3, 21)
    if form == "bias":
        assert_close(spoiled["bias"][:3], clean["bias"][:3], form)
        assert not spoiled["bias"][~visible].any()


@pytest.mark.parametrize("implementation", [None, "xla"])
def test_an_infinite_value_reaches_its_channel_of_the_later_queries(device, implementation):
    q, k, v = plain_mix(bfloat16, 40, 40, 16).arguments()[0].values()
    attend = lambda v: nn.dot_product_attention(
        q, k, v, is_causal=True, implementation=implementation
    ).astype(float32)
    wanted = np.array(attend(v))
    wanted[0, 30:, :, 5] = -np.inf
    assert_close(attend(v.at[0, 30, 0, 5].set(-np.inf)), wanted, "out")


def test_padding_decides_no_scale_in_fp8(device):
    q, k, v = plain_mix(bfloat16, 40, 40, 64).arguments()[0].values()
    attend = lambda filler: quant.attention(
        q, *(x.at[:, 29:].set(filler) for x in (k, v * 1000)), kv_lengths=xp.array([29])
    ).astype(float32)
    assert xp.linalg.norm(attend(np.nan) - attend(0)) < 0.03 * xp.linalg.norm(attend(0))


@pytest.mark.table
@pytest.mark.parametrize("seed", range(24))
def test_random_options_spoil_what_they_spoil_on_the_cpu(cuda_device, seed):
    mix = random_mix(seed, (bfloat16, float32)[seed % 2], 150, (8, 64), few_queries=seed % 4 == 3)
    mix.settings.pop("dropout", None)  # Whether a dropped pair counts as hidden is left open.
    mix.settings["causal"] = True
    rng = np.random.default_rng(seed)
    for x in [*map(mix.floats.get, "qkv"), mix.cotangent]:
        x.flat[rng.integers(x.size)] = np.nan
    found = mix.results()
    with config.override(default_device=fuselet.devices("cpu")[0]):
        wanted = mix.results()
    for name in wanted:
        scale = np.nanmax(abs(wanted[name]), initial=1)
        np.testing.assert_allclose(found[name], wanted[name], atol=0.03 * scale, err_msg=f"{mix}")
