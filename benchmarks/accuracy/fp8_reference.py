"""How far FP8 moves the results of `llama_fp8` in another implementation: PyTorch on the CPU.

It takes the yardstick's three steps from the yardstick's weights, once in bfloat16 and once with
the rounding of current scaling written out, and prints the yardstick's distance between the two.
One block at a time is differentiated and updated, so that it fits in 20 GB.
"""

import os
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

os.environ |= {"LIB": "jax", "JAX_PLATFORMS": "cpu"}  # JAX only draws the weights.
sys.path.append(str(Path(__file__).parents[1] / "yardstick"))
import jax_style
from run import distance
from sizes import ADAMW
from sizes import LLAMA as c
from torch_style import rms_norm, swiglu

KV, HALF, STEPS = c.kv_heads * c.head_dim, c.head_dim // 2, 3
ANGLE = torch.arange(c.seq)[:, None, None] * 10000.0 ** (-torch.arange(HALF) / HALF)
CACHED_ELEMENTS = 1 << 18


def quantized(x, dtype):
    """FP8 values, which bfloat16 holds exactly, and their scale."""
    top, values = torch.finfo(dtype).max, torch.empty_like(x)
    multiplier = top / float(x.abs().max())
    pieces = (each.view(-1).split(CACHED_ELEMENTS) for each in (x, values))
    for given, rounded in zip(*pieces, strict=True):
        rounded.copy_((given.float() * multiplier).clamp(-top, top).to(dtype))
    return values, 1 / multiplier


class Product(torch.autograd.Function):
    @staticmethod
    def forward(saved, *operands):
        (x, a), (w, b) = (quantized(t.contiguous(), torch.float8_e4m3fn) for t in operands)
        saved.operands = x, a, w, b
        return x @ w * (a * b)

    @staticmethod
    def backward(saved, dy):
        (x, a, w, b), (dy, scale) = saved.operands, quantized(dy.contiguous(), torch.float8_e5m2)
        return dy @ w.T * (scale * b), x.flatten(0, 1).T @ dy.flatten(0, 1) * (scale * a)


def rope(x):
    (a, b), cos, sin = x.float().chunk(2, -1), ANGLE.cos(), ANGLE.sin()
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1).bfloat16()


def block(x, b, product):
    project = lambda x, weight: product(x, weight.bfloat16())
    qkv = project(rms_norm(x, b["n1"]), b["qkv"]).split([c.width, KV, KV], -1)
    q, k, v = (t.reshape(c.batch, c.seq, -1, c.head_dim) for t in qkv)
    heads = (t.transpose(1, 2) for t in (rope(q), rope(k), v))
    mixed = F.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True)
    x = x + project(mixed.transpose(1, 2).reshape(x.shape), b["out"])
    return x + project(swiglu(project(rms_norm(x, b["n2"]), b["up"])), b["down"])


def weights(rows, columns):
    return torch.tensor(np.array(jax_style.normal(rows, columns, std=0.02)), requires_grad=True)


def gain():
    return torch.ones(c.width, requires_grad=True)


def train(product):
    """The last loss, and the first block's first moments."""
    jax_style.reseed()
    table, w, hidden = weights(c.vocab, c.width), c.width, c.hidden
    shapes = {"qkv": (w, w + 2 * KV), "out": (w, w), "up": (w, 2 * hidden), "down": (hidden, w)}
    blocks = [
        {"n1": gain(), "n2": gain()} | {name: weights(*shape) for name, shape in shapes.items()}
        for _ in range(c.layers)
    ]
    norm, head = gain(), weights(c.width, c.vocab)
    draws = (np.array(jax_style.integers(c.vocab, c.batch, c.seq), np.int64) for _ in range(2))
    tokens, labels = map(torch.from_numpy, draws)
    lr, b1, b2, eps, decay = ADAMW.values()
    parameters = [table, norm, head, *(p for b in blocks for p in b.values())]
    optimizer = torch.optim.AdamW(parameters, lr, (b1, b2), eps, decay)

    def update():
        optimizer.step()  # Of the parameters that have gradients.
        optimizer.zero_grad()

    for _ in range(STEPS):
        with torch.no_grad():
            inputs = [table[tokens].bfloat16()]
            for b in blocks:
                inputs.append(block(inputs[-1], b, product))
        x, loss = inputs.pop().requires_grad_(), 0.0
        for row, wanted in enumerate(labels):
            logits = rms_norm(x[row], norm) @ head.bfloat16()
            share = F.cross_entropy(logits.float(), wanted) / c.batch
            share.backward()
            loss += share.item()
        for b in reversed(blocks):
            cotangent, x = x.grad, inputs.pop().requires_grad_()
            block(x, b, product).backward(cotangent)
            update()
        table[tokens].backward(x.grad.float())
        update()
    moments = {name: optimizer.state[p]["exp_avg"].numpy() for name, p in blocks[0].items()}
    return np.array(loss), moments


if __name__ == "__main__":
    plain, rounded = (jax_style.samples(train(x)) for x in (torch.matmul, Product.apply))
    print(f"Loss {plain[0][0]:.4f} in bfloat16 and {rounded[0][0]:.4f} in FP8")
    print(f"Distance {distance(rounded, plain):.2f}")
