"""Attention as people write it by hand, in random spellings.

`python -m attention.spellings 0 500` checks those seeds on the default device.
"""

import sys
from functools import partial

import numpy as np

import fuselet as fl
import fuselet.numpy as xp
from fuselet import lax, nn, random
from fuselet._core import config
from fuselet._core.dtypes import bfloat16, float16, float32, float64

MASKS = "causal", "tril", "window", "constant", "keys", "pairs", "segments", "dead", "prefix"
MAPS = {
    "cap": lambda x: 3 * xp.tanh(x / 3),
    "clip": lambda x: xp.clip(x, -64, 64) + 0.5,
    "softsign": lambda x: 4 * x / (1 + abs(x)),
    "sigmoid": lambda x: 5 * nn.sigmoid(x),
}
SOFTMAXES = {
    "library": nn.softmax,
    "by hand": lambda x: (e := xp.exp(x - x.max(-1, keepdims=True))) / e.sum(-1, keepdims=True),
    "widened": lambda x: nn.softmax(x.astype(xp.promote_types(x.dtype, float32))),
    "logarithm": lambda x: xp.exp(nn.log_softmax(x)),
    "transposed": lambda x: nn.softmax(x.swapaxes(-1, -2), -2).swapaxes(-1, -2),
}


class Spelling:
    """One function of `floats` and `data`. The seed decides all but a given length."""

    def __init__(self, seed, length=None):
        rng = self.rng = np.random.default_rng(seed)

        def pick(*choices):
            return choices[rng.integers(len(choices))]

        self.dtype = pick(bfloat16, bfloat16, float16, float32)
        self.sizes = pick(1, 2), pick(1, 2), pick(1, 1, 2)  # The batch, key heads and group.
        self.depth, self.width = pick((16, 16), (64, 64), (20, 12))
        drawn = int(rng.integers(33, 200))
        self.keys = length or drawn
        self.queries = pick(self.keys, self.keys, self.keys, self.keys - 20, 1)
        self.form = pick("einsum", "matmul", "flat", "grouped", "heads", "examples", "swapped")
        self.scale = pick("q", "k", "scores", "both", "array")
        self.map = pick(None, None, None, *MAPS)
        self.bias = pick(None, None, None, "heads", "keys", "alibi")
        self.masks = [pick(*MASKS) for _ in range(pick(0, 1, 1, 1, 2))]
        self.ways = [pick("where", "where", "unless", "add", "arithmetic") for _ in self.masks]
        fills = -np.inf, float(xp.finfo(self.dtype).min), -3e4 if self.dtype == float16 else -1e9
        self.fills = [pick(*fills) for _ in self.masks]
        self.is_combined, self.bias_place = pick(True, False), pick(0, 1, 2)
        self.softmax = pick("library", "library", "where", *SOFTMAXES)
        self.dropout = pick(None, None, None, "shared", "where")
        self.outer = pick(None, None, "checkpoint", "jit")

    def __str__(self):
        return str({name: x for name, x in vars(self).items() if name != "rng"})

    def shapes(self):
        """Those of `floats`, and of `data`."""
        (batch, key_heads, group), queries, keys = self.sizes, self.queries, self.keys
        heads = key_heads * group
        floats = {
            "q": (batch, queries, heads, self.depth),
            "k": (batch, keys, key_heads, self.depth),
            "v": (batch, keys, key_heads, self.width),
            "cotangent": (batch, queries, heads, self.width),
        }
        biases = {"heads": (heads, queries, keys), "keys": (heads, 1, keys)}
        floats |= {"bias": biases[self.bias]} if self.bias in biases else {}
        return floats, {"tokens": (batch, keys)}

    def arguments(self):
        floats, data = self.shapes()
        drawn = {name: self.rng.normal(size=x).astype(self.dtype) for name, x in floats.items()}
        runs = np.sort(self.rng.integers(0, 3, data["tokens"], np.int32))  # Padding comes first.
        return drawn, {"tokens": runs}

    def visible(self, name, tokens):
        """It broadcasts to `[..., heads, queries, keys]`."""
        queries, keys = self.queries, self.keys
        i, j = xp.arange(keys - queries, keys)[:, None], xp.arange(keys)
        own, theirs = tokens[..., None, -queries:, None], tokens[..., None, None, :]
        return {
            "causal": lambda: j <= i,
            "tril": lambda: xp.tril(xp.ones((queries, keys)), keys - queries) != 0,
            "window": lambda: abs(i - j) < 20,
            "constant": lambda: xp.triu(xp.ones((keys + 1, keys), bool))[:queries],
            "keys": lambda: theirs > 0,
            "pairs": lambda: (own > 0) & (theirs > 0) & ~(i < j),
            "segments": lambda: own == theirs,
            "dead": lambda: j < i - 3,
            "prefix": lambda: (j <= i) | (j < 9),
        }[name]()

    def weights(self, scores, bias, tokens, heads):
        """From the products `[..., heads, queries, keys]`. `heads` numbers them."""
        dtype = scores.dtype
        if self.scale == "scores":
            scores = scores / xp.sqrt(self.depth).astype(dtype)
        if self.scale == "array":
            scores = scores * (0.125 * (1 + heads % 2)).astype(dtype)
        if self.bias == "alibi":
            distance = abs(xp.arange(self.queries)[:, None] - xp.arange(self.keys))
            bias = (-distance * 2.0 ** (-4 - heads)).astype(dtype)
        is_inner = (
            bias is not None and self.bias_place == 0 and not {"add", "arithmetic"} & {*self.ways}
        )
        scores, bias = (scores + bias, None) if is_inner else (scores, bias)
        scores = MAPS[self.map](scores) if self.map else scores
        masks = [self.visible(name, tokens) for name in self.masks]
        if self.softmax == "where" and masks:
            scores = scores if bias is None else bias + scores
            return nn.softmax(scores, where=masks[0] & masks[-1])
        masks = [masks[0] & masks[-1]] if masks and self.is_combined else masks
        for n, (mask, way, fill) in enumerate(zip(masks, self.ways, self.fills, strict=False)):
            if bias is not None and self.bias_place < n + 2:
                scores, bias = scores + bias, None
            if way == "where":
                scores = xp.where(mask, scores, fill)
            elif way == "unless":
                scores = xp.where(~mask, fill, scores)
            elif way == "add" or fill == -np.inf:
                scores += xp.where(mask, 0, fill).astype(dtype)
            else:
                scores -= (1 - mask.astype(dtype)) * -fill
        scores = scores if bias is None else scores + bias
        return SOFTMAXES.get(self.softmax, nn.softmax)(scores).astype(dtype)

    def dropped(self, weights):
        if self.dropout == "where":
            return xp.where(
                random.bernoulli(random.key(1), float32.type(0.75), weights.shape),
                weights / 0.75,
                0,
            )
        if self.dropout == "shared":
            keep = random.bernoulli(random.key(2), float32.type(0.5), weights.shape[-2:])
            return weights * (keep.astype(weights.dtype) / 0.5)
        return weights

    def attend(self, floats, tokens):
        q, k, v = (floats[name] for name in "qkv")
        (batch, key_heads, group), bias = self.sizes, floats.get("bias")
        factors = {"q": (0.25, 1), "k": (1, 0.25), "both": (0.5, 0.5)}.get(self.scale, (1, 1))
        q, k = q * factors[0], k / (1 / factors[1])
        heads = xp.arange(key_heads * group)[:, None, None]

        def weigh(scores, bias=bias, tokens=tokens, heads=heads):
            return self.dropped(self.weights(scores, bias, tokens, heads))

        if self.form == "grouped":
            split = q.reshape(*q.shape[:2], key_heads, group, -1)
            scores = xp.einsum("btkgd,bskd->bkgts", split, k)
            weights = weigh(scores.reshape(batch, -1, *scores.shape[3:])).reshape(scores.shape)
            return xp.einsum("bkgts,bske->btkge", weights, v).reshape(*q.shape[:3], -1)
        k, v = (xp.repeat(x, group, 2) for x in (k, v))
        if self.form == "einsum":
            return xp.einsum("bhqk,bkhe->bqhe", weigh(xp.einsum("bqhd,bkhd->bhqk", q, k)), v)
        if self.form == "swapped":
            weights = weigh(xp.einsum("bkhd,bqhd->bhkq", k, q).swapaxes(2, 3))
            return lax.dot_general(v, weights, ((1, 3), ((0, 2), (0, 1)))).transpose(0, 3, 1, 2)
        if self.form in ("matmul", "flat"):
            q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
            stack = q.shape[:2] if self.form == "matmul" else (-1,)
            a, b, c = (x.reshape(*stack, *x.shape[2:]) for x in (q, k, v))
            weights = weigh((a @ b.mT).reshape(*q.shape[:3], -1))
            out = weights.reshape(*stack, *weights.shape[2:]) @ c
            return out.reshape(*q.shape[:3], -1).swapaxes(1, 2)

        def head(q, k, v, bias, number, tokens):
            return weigh((q @ k.T)[None], bias, tokens, number)[0] @ v

        def example(q, k, v, tokens):
            if self.form == "heads":
                return fl.vmap(partial(head, tokens=tokens), (1, 1, 1, 0, 0), 1)(
                    q, k, v, bias, heads
                )
            return xp.einsum(
                "hqk,khe->qhe", weigh(xp.einsum("qhd,khd->hqk", q, k), bias, tokens), v
            )

        return fl.vmap(example)(q, k, v, tokens)

    def both_ways(self, floats, data):
        """The output and the gradients, by name."""
        wrap = {None: lambda f: f, "checkpoint": fl.checkpoint, "jit": fl.jit}[self.outer]
        moving = {name: x for name, x in floats.items() if name != "cotangent"}
        out, pull = fl.vjp(wrap(lambda moving: self.attend(moving, data["tokens"])), moving)
        return {"out": out, **pull(floats["cotangent"])[0]}

    def results(self, floats, data):
        found = fl.jit(lambda *given: self.both_ways(*given))(floats, data)
        return {name: np.asarray(x).astype(float64) for name, x in found.items()}


def is_fused(function, *arguments):
    """Whether no matmul is left."""
    text = str(fl.jit(lambda *given: function(*given)).trace(*arguments)._program)
    return "attention" in text and "matmul" not in text


def check(seed, length=None):
    """It is fused, and its error against float64 is at most twice the plain composition's."""
    spelling = Spelling(seed, length)
    floats, data = spelling.arguments()
    assert is_fused(spelling.both_ways, floats, data), spelling
    with config.override(default_matmul_precision="highest"):
        fused = spelling.results(floats, data)
    cpu = fl.devices("cpu")[0]
    with config.override(default_device=cpu, disable_attention_fusion=True):
        plain = spelling.results(floats, data)
        with config.override(enable_x64=True):
            exact = spelling.results({name: x.astype(float64) for name, x in floats.items()}, data)
    np.testing.assert_array_equal(np.isnan(fused["out"]), np.isnan(plain["out"]), str(spelling))
    for name, wanted in exact.items():
        # An empty row gives NaN in all three. In the source, that spreads through the gradients.
        known = np.isfinite(plain[name]) & np.isfinite(wanted)
        norm, error, allowed, apart = (
            np.linalg.norm(x[known])
            for x in (wanted, fused[name] - wanted, plain[name] - wanted, fused[name] - plain[name])
        )
        # If each query sees one key, the terms of a gradient cancel, and their size is the scale.
        norm = norm or np.linalg.norm(exact["v"][np.isfinite(exact["v"])])
        assert error <= 2 * allowed + 2e-6 * norm, f"{name} of {spelling}"
        # A huge additive mask rounds the scores of an empty row away, but not in float64.
        assert spelling.dtype != float32 or apart <= 1e-5 * norm, f"{name} of {spelling}"


if __name__ == "__main__":
    for number in range(*map(int, sys.argv[1:3])):
        try:
            check(number, *map(int, sys.argv[3:]))
        except AssertionError as error:
            print(number, error, flush=True)
        print(number, end="\r", flush=True)
