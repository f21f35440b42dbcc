"""Random mixes of attention's options, and a float64 reference that loops over the sequences."""

from dataclasses import dataclass, field

import numpy as np

import fuselet
import fuselet.numpy as xp
from fuselet import nn, random

DIFFERENTIABLE = ("q", "k", "v", "bias")  # Those with enough elements to compare errors.


@dataclass
class Mix:
    """A call of `nn.attention`. Floats are held in float64, but are exact in `dtype`."""

    dtype: object
    floats: dict
    indices: dict = field(default_factory=dict)  # Masks, lengths and offsets.
    settings: dict = field(default_factory=dict)
    cotangent: np.ndarray = None

    def __str__(self):
        shapes = {name: x.shape for name, x in (self.floats | self.indices).items()}
        return f"{np.dtype(self.dtype)} {shapes} {self.settings}"

    def attend(self, floats, indices):
        return nn.attention(**floats, **indices, **self.settings, key=random.key(7))

    def both_ways(self, floats, indices, cotangent):
        """The output, and the gradients by name."""
        moving = {name: x for name, x in floats.items() if name in DIFFERENTIABLE}
        out, pull = fuselet.vjp(lambda moving: self.attend(floats | moving, indices), moving)
        return {"out": out, **pull(cotangent)[0]}

    def arguments(self, dtype=None):
        """What `both_ways` takes. A narrow call has its per-head values in float32."""
        dtype = dtype or self.dtype
        wide = np.promote_types(dtype, np.float32)
        floats = {n: xp.asarray(x, dtype if x.ndim > 1 else wide) for n, x in self.floats.items()}
        indices = {name: xp.asarray(x) for name, x in self.indices.items()}
        return floats, indices, xp.asarray(self.cotangent, dtype)

    def results(self, dtype=None):
        found = fuselet.jit(self.both_ways)(*self.arguments(dtype))
        return {name: np.asarray(x).astype(np.float64) for name, x in found.items()}


def random_mix(seed, dtype, longest, sizes, *, few_queries=False, dropout=True):
    rng = np.random.default_rng(seed)

    def maybe(chance=0.3):
        return rng.random() < chance

    def normal(*shape):
        return rng.standard_normal(shape).astype(dtype).astype(np.float64)

    def table_shape():
        return [size if maybe(0.6) else 1 for size in (batch, heads, queries)] + [keys]

    layout = rng.choice(["bshd", "bshd", "sbhd", "thd"]).item()
    batch = 1 if layout == "thd" else rng.integers(1, 3)
    key_heads = rng.integers(1, 3)
    heads = key_heads * rng.integers(1, 4)
    queries = rng.integers(2, 17) if few_queries else rng.integers(longest // 4, longest)
    keys = queries if maybe() and not few_queries else rng.integers(longest // 4, longest)
    size = rng.choice(sizes)
    value_size = rng.choice(sizes) if maybe() else size

    def tokens(count, heads, channels):
        leading = {"bshd": (batch, count), "sbhd": (count, batch), "thd": (count,)}[layout]
        return normal(*leading, heads, channels)

    floats = {
        "q": tokens(queries, heads, size),
        "k": tokens(keys, key_heads, size),
        "v": tokens(keys, key_heads, value_size),
    }
    mix = Mix(dtype, floats, cotangent=tokens(queries, heads, value_size))
    mix.settings = {"layout": layout, "causal": maybe(0.5)}
    if maybe():
        mix.settings["align"] = "bottom_right"
    if maybe():
        mix.settings["window"] = tuple(
            -1 if maybe() else int(rng.integers(4, longest // 2)) for _ in "lr"
        )
    if maybe(0.2):
        mix.settings["scale"] = float(rng.choice([-0.125, 0.0625]))
    if maybe() and dropout:
        mix.settings["dropout"] = 0.25
    if maybe():
        floats["bias"] = normal(*table_shape())
    if maybe():
        floats["alibi_slopes"] = 2.0 ** -rng.integers(4, 9, heads)
    if maybe():
        floats["sinks"] = normal(heads)
    if maybe():
        mix.indices["mask"] = rng.random(table_shape()) < 0.7
    for side, total in (("q", queries), ("kv", keys)):
        room = np.full(batch, total)
        if layout == "thd":
            mix.indices[f"cu_seqlens_{side}"] = offsets = np.sort(rng.integers(0, total + 1, 4))
            offsets[-1] = total - maybe()
            offsets[:] = np.minimum(offsets, offsets[-1])
            offsets[0] *= maybe(0.2)
            room = np.diff(offsets)
        if maybe():
            mix.indices[f"{side}_lengths"] = rng.integers(room // 2, room + 1)
    if maybe():
        mix.settings["softcap"] = 1.5
    return mix


def reference(mix):
    """The output and the log-sum-exp of a mix without dropout."""
    given, layout = mix.floats | mix.indices | mix.settings, mix.settings["layout"]
    arrange = {"bshd": np.asarray, "sbhd": lambda x: x.swapaxes(0, 1), "thd": lambda x: x[None]}
    q, k, v = (arrange[layout](given[name]) for name in "qkv")
    (batch, queries, heads, size), keys = q.shape, k.shape[1]
    k, v = (np.repeat(x, heads // x.shape[2], 2) for x in (k, v))
    scores = np.einsum("bthd,bshd->bhts", q, k) * given.get("scale", size**-0.5)
    if cap := given.get("softcap"):
        scores = cap * np.tanh(scores / cap)
    scores += given.get("bias", 0)

    visible = np.zeros(scores.shape, bool)
    left, right = (np.inf if side < 0 else side for side in given.get("window", (-1, -1)))
    q_offsets = given.get("cu_seqlens_q")
    for n in range(batch if q_offsets is None else len(q_offsets) - 1):
        tokens = []
        for side, total in (("q", queries), ("kv", keys)):
            start, stop = (
                (0, total) if q_offsets is None else given[f"cu_seqlens_{side}"][n : n + 2]
            )
            stop = start + given[f"{side}_lengths"][n] if f"{side}_lengths" in given else stop
            tokens.append(slice(start, stop))
        position, key = (np.arange(span.stop - span.start) for span in tokens)
        position += len(key) - len(position) if given.get("align") == "bottom_right" else 0
        ahead = key - position[:, None]
        block = (n if q_offsets is None else 0, slice(None), *tokens)
        visible[block] = (-left <= ahead) & (ahead <= (0 if given["causal"] else right))
        scores[block] -= given.get("alibi_slopes", np.zeros(heads))[:, None, None] * abs(ahead)

    weights = np.exp(scores) * (visible & given.get("mask", True))
    mass = weights.sum(-1) + np.exp(given.get("sinks", np.full(heads, -np.inf)))[:, None]
    out = np.einsum("bhts,bshd->bthd", weights / np.maximum(mass, 1e-300)[..., None], v)
    with np.errstate(divide="ignore"):
        lse = np.log(mass).swapaxes(1, 2)
    return [x[0] if layout == "thd" else arrange[layout](x) for x in (out, lse)]
