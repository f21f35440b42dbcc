"""Training steps of other models, with other idioms and odd sizes: `run.py --suite models`."""

from itertools import pairwise

import jax_style
from jax_style import (
    bf16,
    cross_entropy,
    dense,
    f32,
    integers,
    lax,
    layer_norm,
    nn,
    normal,
    random,
    trainer,
    tree,
    xp,
)
from sizes import CNN, GPT2, TINY

WIDTH, HEADS, HIDDEN = GPT2.width, GPT2.heads, GPT2.hidden
IMAGES, SIDE, CLASSES = (8, 64, 10) if TINY else (64, 224, 1000)
LAYOUT = "NHWC", "HWIO", "NHWC"


def linear(inputs, outputs):
    return normal(inputs, outputs, std=0.02), xp.zeros(outputs)


def norm(width=WIDTH):
    return xp.ones(width), xp.zeros(width)


def encoder_block():
    projections = {name: linear(WIDTH, WIDTH) for name in ("q", "k", "v", "out")}
    feed_forward = {"up": linear(WIDTH, HIDDEN), "down": linear(HIDDEN, WIDTH)}
    return projections | feed_forward | {"ln1": norm(), "ln2": norm()}


def heads(block, x):
    return [dense(x, *block[name]).reshape(*x.shape[:2], HEADS, -1) for name in "qkv"]


def feed_forward(block, x):
    return dense(nn.gelu(dense(x, *block["up"]), approximate=False), *block["down"])


def convolve(x, kernel, stride=1):
    return lax.conv_general_dilated(
        x, kernel.astype(x.dtype), (stride, stride), "SAME", dimension_numbers=LAYOUT
    )


def pictures():
    return normal(IMAGES, SIDE, SIDE, 3, dtype=bf16), integers(CLASSES, IMAGES)


def vit_train():
    """ViT-B/16: a class token, and 197 positions, which JAX's cuDNN path refuses."""

    def loss(p, images, labels):
        patches = convolve(images, p["patch"], 16).reshape(IMAGES, -1, WIDTH)
        token = xp.broadcast_to(p["token"].astype(bf16), (IMAGES, 1, WIDTH))
        x = xp.concatenate([token, patches], 1) + p["places"].astype(bf16)
        for b in p["blocks"]:
            mixed = nn.dot_product_attention(*heads(b, layer_norm(x, *b["ln1"])))
            x = x + dense(mixed.reshape(x.shape), *b["out"])
            x = x + feed_forward(b, layer_norm(x, *b["ln2"]))
        return cross_entropy(dense(layer_norm(x[:, 0], *p["ln"]), *p["head"]), labels)

    params = {
        "patch": normal(16, 16, 3, WIDTH, std=0.02),
        "token": normal(WIDTH, std=0.02),
        "places": normal(1 + (SIDE // 16) ** 2, WIDTH, std=0.02),
        "blocks": [encoder_block() for _ in range(GPT2.layers)],
        "ln": norm(),
        "head": linear(WIDTH, CLASSES),
    }
    return trainer(loss, params, *pictures())


def bert_train():
    """BERT-base: attention by hand under a padding mask, dropout, and a loss on one-hot labels."""
    batch, length, vocab = (4, 24, 101) if TINY else (32, 384, 30_522)

    def dropout(key, x):
        return xp.where(random.bernoulli(key, 0.9, x.shape), x / 0.9, 0)

    def loss(p, tokens, lengths, labels, key):
        real = xp.arange(length) < lengths[:, None]
        x = layer_norm((p["tokens"][tokens] + p["places"]).astype(bf16), *p["ln"])
        for n, b in enumerate(p["blocks"]):
            first, second = random.split(random.fold_in(key, n))
            q, k, v = (t.transpose(0, 2, 1, 3) for t in heads(b, x))
            scores = (q @ k.swapaxes(-1, -2)).astype(f32) * q.shape[-1] ** -0.5
            weights = nn.softmax(xp.where(real[:, None, None], scores, -1e9)).astype(bf16)
            mixed = (weights @ v).transpose(0, 2, 1, 3).reshape(x.shape)
            x = layer_norm(x + dropout(first, dense(mixed, *b["out"])), *b["ln1"])
            x = layer_norm(x + dropout(second, feed_forward(b, x)), *b["ln2"])
        logits = dense(x, p["tokens"].T, p["bias"]).astype(f32)
        losses = -(nn.one_hot(labels, vocab) * nn.log_softmax(logits)).sum(-1)
        return (losses * real).sum() / real.sum()

    params = {
        "tokens": normal(vocab, WIDTH, std=0.02),
        "places": normal(length, WIDTH, std=0.02),
        "ln": norm(),
        "blocks": [encoder_block() for _ in range(GPT2.layers)],
        "bias": xp.zeros(vocab),
    }
    tokens, labels = (integers(vocab, batch, length) for _ in range(2))
    return trainer(loss, params, tokens, 1 + integers(length, batch), labels, random.key(0))


def gpt2_scanned():
    """GPT-2 as a scan over stacked layers, with its true vocabulary."""
    vocab = 509 if TINY else 50_257

    def loss(p, tokens, labels):
        def layer(x, block):
            return jax_style.gpt2_block(block, x, jax_style.causal), None

        x, _ = lax.scan(layer, (p["tokens"][tokens] + p["places"]).astype(bf16), p["blocks"])
        logits = xp.einsum("btd,vd->btv", layer_norm(x, *p["ln"]), p["tokens"].astype(bf16))
        return -xp.take_along_axis(nn.log_softmax(logits.astype(f32)), labels[..., None], -1).mean()

    params = jax_style.gpt2_params()
    params["tokens"] = params["tokens"][:vocab]
    params["blocks"] = tree.map(lambda *layers: xp.stack(layers), *params["blocks"])
    return trainer(loss, params, *(integers(vocab, GPT2.batch, GPT2.seq) for _ in range(2)))


def gru_train():
    """A language model of one GRU layer."""
    batch, steps, width, vocab = (4, 8, 20, 51) if TINY else (50, 200, 300, 10_001)

    def loss(p, tokens, labels):
        def cell(h, x):
            reset, keep, new = xp.split(dense(x, *p["input"]), 3, -1)
            past = xp.split(h @ p["state"], 3, -1)
            keep = nn.sigmoid(keep + past[1])
            h = keep * h + (1 - keep) * xp.tanh(new + nn.sigmoid(reset + past[0]) * past[2])
            return h, h

        _, states = lax.scan(cell, xp.zeros((batch, width)), p["tokens"][tokens].swapaxes(0, 1))
        return cross_entropy(dense(states.swapaxes(0, 1), *p["head"]), labels)

    params = {
        "tokens": normal(vocab, width),
        "input": linear(width, 3 * width),
        "state": normal(width, 3 * width, std=width**-0.5),
        "head": linear(width, vocab),
    }
    return trainer(loss, params, *(integers(vocab, batch, steps) for _ in range(2)))


def resnet_train():
    """ResNet-26: a 7x7 stem, overlapping pooling, and two bottleneck blocks at each size."""
    first = 8 if TINY else 64

    def layer(side, inputs, outputs, gain=1.0):
        kernel = normal(side, side, inputs, outputs, std=(side**2 * inputs) ** -0.5)
        return kernel, gain * xp.ones(outputs), xp.zeros(outputs)

    def normalized(x, kernel, gain, bias, stride=1):
        y = convolve(x, kernel, stride).astype(f32)
        y = (y - y.mean((0, 1, 2))) * lax.rsqrt(y.var((0, 1, 2)) + 1e-5)
        return (y * gain + bias).astype(bf16)

    def loss(p, images, labels):
        x = nn.relu(normalized(images, *p["stem"], 2))
        x = lax.reduce_window(x, -xp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        for n, (narrow, middle, wide, shortcut) in enumerate(p["blocks"]):
            stride = 2 if n and shortcut else 1
            y = nn.relu(normalized(nn.relu(normalized(x, *narrow)), *middle, stride))
            x = nn.relu(
                normalized(y, *wide) + (normalized(x, *shortcut, stride) if shortcut else x)
            )
        return cross_entropy(dense(x.mean((1, 2)), *p["head"]), labels)

    blocks, inputs = [], first
    for n in range(8):
        width = first << n // 2
        # With a last gain of 1, rounding to bfloat16 alone moves the gradients by half their norm.
        path = layer(1, inputs, width), layer(3, width, width), layer(1, width, 4 * width, 0.1)
        blocks.append((*path, None if n % 2 else layer(1, inputs, 4 * width)))
        inputs = 4 * width
    params = {"stem": layer(7, 3, first), "blocks": blocks, "head": linear(inputs, CLASSES)}
    return trainer(loss, params, *pictures())


def cnn_float32():
    """Four convolutions as a tutorial has them: float32, biases, and labels picked by `arange`."""
    batch, side, width = CNN
    widths = [3, width, width, 2 * width, 2 * width]

    def loss(p, x, labels):
        for n, (kernel, bias) in enumerate(p["layers"]):
            x = nn.relu(convolve(x, kernel) + bias)
            if n % 2:
                x = lax.reduce_window(x, 0.0, lax.add, (1, 2, 2, 1), (1, 2, 2, 1), "VALID") / 4
        return -nn.log_softmax(dense(x.mean((1, 2)), *p["head"]))[xp.arange(batch), labels].mean()

    layers = [(normal(3, 3, n, m, std=(4 * n) ** -0.5), xp.zeros(m)) for n, m in pairwise(widths)]
    params = {"layers": layers, "head": linear(2 * width, 10)}
    return trainer(loss, params, normal(batch, side, side, 3), integers(10, batch))


BUILDERS = vit_train, bert_train, gpt2_scanned, gru_train, resnet_train, cnn_float32
WORKLOADS = {builder.__name__: builder for builder in BUILDERS}
# The transformers take the tolerance of `gpt2_train` in `run.py`, and ResNet that of `cnn_train`.
TOLERANCE = {"vit_train": 0.1, "bert_train": 0.1, "gpt2_scanned": 0.1, "resnet_train": 0.6}
