"""Transformers in training, prefill and decoding."""

import math
from functools import partial

from jax_style import (
    FUSED,
    bf16,
    call,
    cross_entropy,
    dense,
    f32,
    fl,
    lax,
    nn,
    random,
    rms_norm,
    trainer,
    xp,
)

from programs.common import (
    affine,
    einsum,
    integers,
    kernel,
    mlp,
    mlp_params,
    norm,
    normal,
    size,
    squared_error,
    workload,
)


def flax_transformer(dtype, batch, length):
    width, heads, layers, vocab = size((1024, 16, 3, 32_000), (32, 2, 2, 101))
    depth = width // heads

    def attention(b, x, mask, key):
        q, k, v = (einsum("btd,dhk->bthk", x, b[name]) for name in ("query", "key", "value"))
        q = q / xp.sqrt(depth).astype(dtype)
        scores = xp.einsum("...qhd,...khd->...hqk", q, k)
        weights = nn.softmax(xp.where(mask, scores, xp.finfo(dtype).min)).astype(dtype)
        keep = random.bernoulli(key, 0.9, (1, 1, length, length))
        weights = weights * (keep.astype(dtype) / xp.asarray(0.9, dtype))
        return einsum("bthk,hkd->btd", xp.einsum("...hqk,...khd->...qhd", weights, v), b["out"])

    def dropout(key, x):
        return lax.select(random.bernoulli(key, 0.9, x.shape), x / 0.9, xp.zeros_like(x))

    def loss(p, tokens, labels, key):
        real, place = tokens > 0, xp.arange(length)
        mask = (real[:, :, None] & real[:, None, :] & (place[:, None] >= place))[:, None]
        x = xp.take(p["tokens"].astype(dtype), tokens, axis=0) + p["places"].astype(dtype)
        for b in p["blocks"]:
            key, *keys = random.split(key, 4)
            x = x + dropout(keys[0], attention(b, norm(x, *b["norm1"]), mask, keys[1]))
            x = x + dropout(keys[2], mlp(b["wide"], norm(x, *b["norm2"]), nn.gelu))
        return cross_entropy(dense(norm(x, *p["norm"]), p["tokens"].T), labels)

    w = partial(normal, std=0.02)
    block = lambda: (
        {name: w(width, heads, depth) for name in ("query", "key", "value")}
        | {
            "out": w(heads, depth, width),
            "wide": mlp_params(width, 4 * width, width),
            "norm1": affine(width),
            "norm2": affine(width),
        }
    )
    params = {
        "tokens": w(vocab, width),
        "places": w(length, width),
        "norm": affine(width),
        "blocks": [block() for _ in range(layers)],
    }
    return trainer(loss, params, *(integers(vocab, batch, length) for _ in "xy"), random.key(0))


@workload(0.1)
def flax_bf16():
    """A language model with Flax's attention, masks and dropout: bfloat16, 2,048 positions."""
    return flax_transformer(bf16, *size((4, 2048), (2, 32)))


@workload()
def flax_f32():
    """The same model in float32, at 512 positions."""
    return flax_transformer(f32, *size((16, 512), (2, 16)))


@workload(0.1)
def t5_encoder():
    """Three T5 encoder layers, with a learned bias for each bucket of relative position."""
    batch, length, width, heads, hidden = size((32, 512, 768, 12, 2048), (2, 24, 32, 2, 64))

    def buckets():
        gap = xp.arange(length) - xp.arange(length)[:, None]
        far = 8 + (xp.log(xp.maximum(abs(gap), 1) / 8) / math.log(16) * 8 + 1e-4).astype(xp.int32)
        return 16 * (gap > 0) + xp.where(abs(gap) < 8, abs(gap), xp.minimum(far, 15))

    def loss(p, x, lengths, target):
        padding = xp.where(xp.arange(length) < lengths[:, None], 0.0, -1e10)[:, None, None]
        bias = (p["bias"][buckets()].transpose(2, 0, 1)[None] + padding).astype(bf16)
        for b in p["blocks"]:
            y = rms_norm(x, b["norm1"])
            q, k, v = (dense(y, b[name]).reshape(batch, length, heads, -1) for name in "qkv")
            weights = nn.softmax((xp.einsum("bqhd,bkhd->bhqk", q, k) + bias).astype(f32))
            mixed = xp.einsum("bhqk,bkhd->bqhd", weights.astype(bf16), v)
            x = x + dense(mixed.reshape(x.shape), b["out"])
            y = rms_norm(x, b["norm2"])
            x = x + dense(nn.gelu(dense(y, b["gate"])) * dense(y, b["up"]), b["down"])
        return squared_error(x, target)

    block = lambda: (
        {name: kernel(width, width) for name in ("k", "v", "out")}
        | {
            "q": normal(width, width, std=heads**0.5 / width),
            "gate": kernel(width, hidden),
            "up": kernel(width, hidden),
            "down": kernel(hidden, width),
            "norm1": xp.ones(width),
            "norm2": xp.ones(width),
        }
    )
    params = {"bias": normal(32, heads), "blocks": [block() for _ in range(3)]}
    x, target = (normal(batch, length, width, dtype=bf16) for _ in "xy")
    return trainer(loss, params, x, length - integers(length // 2, batch), target)


# The sizes of Llama 3.2 1B.
WIDTH, HEADS, GROUPS, DEPTH, HIDDEN, VOCAB = size(
    (2048, 32, 8, 64, 8192, 128_256), (32, 4, 2, 8, 64, 211)
)


def llama_params(layers, stacked=False):
    def block(*stack):
        w = lambda n, m: normal(*stack, n, m, std=n**-0.5, dtype=bf16)
        return {
            "q": w(WIDTH, WIDTH),
            "k": w(WIDTH, GROUPS * DEPTH),
            "v": w(WIDTH, GROUPS * DEPTH),
            "out": w(WIDTH, WIDTH),
            "gate": w(WIDTH, HIDDEN),
            "up": w(WIDTH, HIDDEN),
            "down": w(HIDDEN, WIDTH),
            "norm1": xp.ones((*stack, WIDTH), bf16),
            "norm2": xp.ones((*stack, WIDTH), bf16),
        }

    return {
        "tokens": normal(VOCAB, WIDTH, std=0.02, dtype=bf16),
        "norm": xp.ones(WIDTH, bf16),
        "blocks": block(layers) if stacked else [block() for _ in range(layers)],
    }


def llama_block(b, x, places, attend, adapters=()):
    def project(name, y):
        out = y @ b[name]
        return out + 2 * mlp(adapters[name], y, lambda y: y) if name in adapters else out

    def rope(y):
        angle = places[..., None] / 500_000 ** (xp.arange(0, DEPTH, 2) / DEPTH)
        angle = xp.concatenate([angle, angle], -1)[..., None, :]
        turned = xp.concatenate([-y[..., DEPTH // 2 :], y[..., : DEPTH // 2]], -1)
        return (y * xp.cos(angle) + turned * xp.sin(angle)).astype(y.dtype)

    y = rms_norm(x, b["norm1"])
    q, k, v = (project(name, y).reshape(*x.shape[:2], -1, DEPTH) for name in "qkv")
    x = x + project("out", attend(rope(q), rope(k), v).reshape(x.shape))
    y = rms_norm(x, b["norm2"])
    return x + (nn.silu(y @ b["gate"]) * (y @ b["up"])) @ b["down"]


def llama_logits(p, x):
    return (rms_norm(x, p["norm"]) @ p["tokens"].T).astype(f32)


@workload(0.05)
def llama_decode():
    """One token for 32 sequences of unequal length: a KV cache, then top-k and top-p sampling."""
    batch, length, layers = size((32, 2048, 4), (4, 16, 2))

    def sample(key, logits):
        logits = logits / 0.7
        logits = xp.where(logits < lax.top_k(logits, 50)[0][:, -1:], -xp.inf, logits)
        ordered = xp.sort(logits)[:, ::-1]
        kept = (xp.cumsum(nn.softmax(ordered), -1) < 0.9).sum(-1, keepdims=True)
        cutoff = xp.take_along_axis(ordered, kept, -1)
        return random.categorical(key, xp.where(logits < cutoff, -xp.inf, logits)), cutoff

    @partial(fl.jit, donate_argnums=1)
    def decode(p, cache, tokens, places, key):
        def attend(old, q, *new):
            k, v = (
                a.at[xp.arange(batch), places].set(n[:, 0]) for a, n in zip(old, new, strict=True)
            )
            updated.append((k, v))
            q = q.reshape(batch, 1, GROUPS, -1, DEPTH)
            scores = xp.einsum("btkgh,bskh->bkgts", q, k, preferred_element_type=f32)
            seen = (xp.arange(length) <= places[:, None])[:, None, None, None]
            weights = nn.softmax(xp.where(seen, scores * DEPTH**-0.5, -1e30)).astype(bf16)
            return xp.einsum("bkgts,bskh->btkgh", weights, v)

        x, updated = p["tokens"][tokens][:, None], []
        for b, old in zip(p["blocks"], cache, strict=True):
            x = llama_block(b, x, places[:, None], partial(attend, old))
        logits = llama_logits(p, x[:, 0])
        return updated, logits, *sample(key, logits)

    entry = lambda: normal(batch, length, GROUPS, DEPTH, dtype=bf16)
    params, cache = llama_params(layers), [(entry(), entry()) for _ in range(layers)]
    inputs = integers(VOCAB, batch), length // 2 + integers(length // 2, batch), random.key(0)

    def step():
        nonlocal cache
        cache, logits, _, cutoff = decode(params, cache, *inputs)
        return logits, cutoff

    return step


@workload(0.1)
def llama_token():
    """One greedy token through all 16 layers at batch 1, with 512 tokens in the cache."""
    length, layers = size((1024, 16), (16, 2))

    @partial(fl.jit, donate_argnums=1)
    def decode(p, cache, token, place):
        def attend(old, q, *new):
            k, v = (a.at[:, place].set(n[:, 0]) for a, n in zip(old, new, strict=True))
            updated.append((k, v))
            return nn.dot_product_attention(q, k, v, key_value_seq_lengths=(place + 1)[None])

        x, updated = p["tokens"][token][None, None], []
        for b, old in zip(p["blocks"], cache, strict=True):
            x = llama_block(b, x, place[None, None], partial(attend, old))
        logits = llama_logits(p, x[0, 0])
        return updated, logits, logits.argmax()

    entry = lambda: normal(1, length, GROUPS, DEPTH, dtype=bf16)
    params, cache = llama_params(layers), [(entry(), entry()) for _ in range(layers)]
    inputs = xp.asarray(1, xp.int32), xp.asarray(length // 2, xp.int32)

    def step():
        nonlocal cache
        cache, logits, _ = decode(params, cache, *inputs)
        return logits

    return step


@workload(0.05)
def llama_prefill():
    """Four prompts of 2,048 tokens through four layers, giving the last logits and a KV cache."""
    batch, length, layers = size((4, 2048, 4), (2, 16, 2))

    def prefill(p, tokens):
        def attend(q, k, v):
            empty = xp.zeros((batch, length + length // 4, GROUPS, DEPTH), bf16)
            cache.append([lax.dynamic_update_slice(empty, new, (0, 0, 0, 0)) for new in (k, v)])
            return nn.dot_product_attention(q, k, v, is_causal=True, implementation=FUSED)

        x, cache = p["tokens"][tokens], []
        for b in p["blocks"]:
            x = llama_block(b, x, xp.arange(length), attend)
        return llama_logits(p, x[:, -1]), cache

    return call(prefill, llama_params(layers), integers(VOCAB, batch, length))
