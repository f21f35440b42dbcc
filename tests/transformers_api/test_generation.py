"""Uneven prompts, stop tokens and top-p, and the KV cache in a loop of the user's."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import lax, layers, nn, random
from fuselet.layers._generation import _from_nucleus
from transformers_api import formulas

PROMPTS = [[5, 7, 9, 1], [2], [8, 8, 3]]
NEW = 5


@pytest.fixture(scope="module")
def model():
    config = layers.LlamaConfig(23, 16, 16, 2, 1, 16, num_kv_heads=1)
    return formulas.randomised(layers.Llama(config, key=random.key(0))).eval()


@pytest.fixture(scope="module")
def greedy(model):
    """Each prompt's tokens, from a loop that has no cache."""
    rows, run = [list(row) for row in PROMPTS], fl.jit(layers.Llama.__call__)
    for _ in range(NEW):
        best = np.asarray(run(model, np.array([(row * 9)[:9] for row in rows]))).argmax(-1)
        rows = [[*row, int(own[len(row) - 1])] for row, own in zip(rows, best, strict=True)]
    return rows


def lists(rows):
    return [row.tolist() for row in rows]


class Wrapped(layers.Module):
    """A model that has only the public methods."""

    inner: layers.Llama

    def __call__(self, tokens, cache):
        return self.inner(tokens, cache=cache)

    def create_cache(self, batch, length):
        return self.inner.create_cache(batch, length)


def test_uneven_prompts(model, greedy):
    assert lists(model.generate(PROMPTS, NEW, 0, page_size=4)) == greedy
    assert lists(layers.generate(Wrapped(model), PROMPTS, NEW, 0)) == greedy
    assert lists(model.generate(PROMPTS, 0, 0)) == PROMPTS


@pytest.mark.parametrize("stopping_rows", [1, 3])
def test_rows_end_at_a_stop_token_and_the_loop_with_the_last(model, greedy, stopping_rows):
    added = [row[-NEW:] for row in greedy]
    stops, seen = [new[1] for new in added[:stopping_rows]], []
    counts = [next((n + 1 for n, x in enumerate(new) if x in stops), NEW) for new in added]
    rows = model.generate(PROMPTS, NEW, 0, stop_tokens=stops, on_tokens=seen.append)
    assert lists(rows) == [[*x, *new[:n]] for x, new, n in zip(PROMPTS, added, counts, strict=True)]
    assert len(seen) == max(counts)
    padded = fl.jit(lambda model: model.generate(PROMPTS, NEW, 0, stop_tokens=stops))(model)
    assert lists(padded) == [(row + row[-1:] * 9)[:9] for row in lists(rows)]


@pytest.mark.parametrize("top_k", [0, 5])
def test_top_p_keeps_the_fewest_tokens_that_reach_it(model, top_k):
    logits = np.asarray(model(np.array([[4]])))[0, 0] / 2
    order = np.argsort(-logits)[: top_k or None]
    chances = np.exp(logits[order]) / np.exp(logits[order]).sum()
    kept = order[: np.searchsorted(chances.cumsum(), 0.6) + 1]
    drawn = model.generate(np.full((500, 1), 4), 1, 2.0, top_k, top_p=0.6, key=random.key(0))
    assert 1 < len(kept) < len(order) and set(drawn[:, 1].tolist()) == set(kept.tolist())


@pytest.mark.parametrize("page_size", [None, 4])
@pytest.mark.parametrize("on_host", [False, True])
def test_a_cache_is_carried_by_scan(model, greedy, page_size, on_host):
    lengths, cache = np.array([4, 1, 3]), model.create_cache(3, 9, page_size=page_size)
    cache = cache.pre_step(dict(enumerate(lengths))) if on_host else cache.advance(lengths, 4)
    logits, cache = model(np.array([(row * 4)[:4] for row in PROMPTS]), cache=cache)

    def step(carry, _):
        cache, tokens = carry
        logits, cache = model(tokens[:, None], cache=cache)
        return (cache.advance(), logits[:, 0].argmax(-1)), (tokens, jnp.isnan(logits).any((1, 2)))

    start = cache.advance(), logits[np.arange(3), lengths - 1].argmax(-1)
    _, (tokens, spoiled) = lax.scan(step, start, length=7)
    assert tokens[:NEW].T.tolist() == [row[-NEW:] for row in greedy]
    np.testing.assert_array_equal(spoiled, lengths + np.arange(7)[:, None] >= 9)


@pytest.mark.parametrize(("counts", "length"), [([6, 3], 6), ([4, 3], 3)])
def test_a_traced_step_that_does_not_fit_gives_nan(model, counts, length):
    @fl.jit
    def step(counts):
        cache = model.create_cache(2, 4).advance(counts, length)
        return model(np.ones((2, length), int), cache=cache)

    logits, cache = step(np.array(counts))
    assert np.isnan(logits[0, 0]).all() and np.isfinite(logits[1]).all()
    assert cache.pre_step({1: 1}).lengths.tolist() == [4, 0]
    with pytest.raises(ValueError, match="sequence 0 outgrew"):
        cache.pre_step({0: 0})


@pytest.mark.parametrize("page_size", [None, 4])
def test_generation_over_an_fp8_cache(model, greedy, page_size):
    rows = model.generate(PROMPTS, NEW, 0, page_size=page_size, cache_dtype=jnp.float8_e4m3fn)
    assert [row.tolist() for row in rows] == greedy


@pytest.mark.parametrize("page_size", [None, 8])
@pytest.mark.parametrize("dtype", [jnp.float8_e4m3fn, jnp.float8_e5m2])
def test_an_fp8_cache_scales_each_token_and_head(dtype, page_size):
    rng = np.random.default_rng(0)
    k, v = rng.normal(size=(2, 2, 21, 2, 16)) * 10.0 ** rng.integers(-9, 9, (2, 2, 21, 2, 1))
    v[0, 3] = 0
    cache = layers.KVCache.create(1, 2, 24, 2, 16, dtype=dtype, page_size=page_size)
    cache = cache.pre_step({0: 21, 1: 21}).step(0, k, v)
    for stored, x in zip(cache.to_dense(0), (k, v), strict=True):
        error = np.abs(stored[:, :21] - x)
        assert (error <= float(jnp.finfo(dtype).eps) / 2 * np.abs(x).max(-1, keepdims=True)).all()

    q, k, v = rng.normal(size=(3, 2, 21, 2, 16)) * np.reshape([1e4, 1e-4, 1e5], (3, 1, 1, 1, 1))
    cache = cache.reset().pre_step({0: 20, 1: 20}).step(0, k[:, :20], v[:, :20])
    cache = cache.pre_step({0: 1, 1: 1}).step(0, k[:, 20:], v[:, 20:])
    wanted = nn.attention(q[:, 20:], *(x[:, :21] for x in cache.to_dense(0)))
    np.testing.assert_allclose(cache.attend(0, q[:, 20:]), wanted, atol=1)
    np.testing.assert_allclose(wanted, nn.attention(q[:, 20:], k, v), atol=3e4)


def test_bad_input_is_named(model):
    cache = model.create_cache(2, 4)
    cases = {
        "prompt 1 must be": lambda: model.generate([[1], []], 2, 0),
        "must be integers": lambda: model.generate([[1.5], [2, 3]], 2, 0),
        "`top_p` must be": lambda: model.generate(PROMPTS, 2, 0, top_p=0),
        "`stop_tokens` must be": lambda: model.generate(PROMPTS, 2, 0, stop_tokens="end"),
        "create_cache": lambda: layers.generate(model.norm, PROMPTS, 2, 0),
        "would have 5 tokens": lambda: cache.advance(4, 4).advance(),
        "would have 6 tokens": lambda: cache.advance(6, 6),
        "from 0 to length=1": lambda: cache.advance(2),
        "one integer or 2": lambda: cache.advance(np.ones(3, int)),
        "need 4 pages": lambda: model.create_cache(2, 4, page_size=2, num_pages=3).advance(),
    }
    for message, call in cases.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()


@pytest.mark.parametrize("top_p", [0.02, 0.5, 0.95])
def test_top_p_draws_what_a_sort_would(top_p):
    scores, key = np.random.default_rng(0).integers(-9, 9, (64, 300)) / np.float32(3), random.key(1)
    chances = np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)
    above = ((scores[:, None] > scores[..., None]) * chances[:, None]).sum(-1)
    wanted = random.categorical(key, np.where(above < top_p, scores, -np.inf))
    assert _from_nucleus(key, jnp.asarray(scores), top_p).tolist() == wanted.tolist()
