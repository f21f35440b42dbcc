"""The held-out loss of an unmodified Flax GPT after 500 steps on the text of Python's library.

    python -m fuselet benchmarks/accuracy/flax_fp8.py
    python -m fuselet --fp8 benchmarks/accuracy/flax_fp8.py

Both runs have the same weights and batches.
"""

import argparse
import sysconfig
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

BATCH, LENGTH, WIDTH, HEADS, LAYERS, HELD_OUT = 32, 256, 512, 8, 4, 8
HALF = {"dtype": jnp.bfloat16}


class GPT(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        x = nn.Embed(256, WIDTH, **HALF)(tokens) + nn.Embed(LENGTH, WIDTH, **HALF)(
            jnp.arange(LENGTH)
        )
        for _ in range(LAYERS):
            y, mask = nn.LayerNorm(**HALF)(x), nn.make_causal_mask(tokens)
            x += nn.MultiHeadDotProductAttention(HEADS, **HALF)(y, mask=mask)
            y = nn.gelu(nn.Dense(4 * WIDTH, **HALF)(nn.LayerNorm(**HALF)(x)))
            x += nn.Dense(WIDTH, **HALF)(y)
        return nn.Dense(256, **HALF)(nn.LayerNorm(**HALF)(x)).astype(jnp.float32)


def batches(count, seed):
    """No two batches share any text."""
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    sources += sorted(Path(np.__file__).parent.rglob("*.py"))
    text = np.frombuffer(b"".join(map(Path.read_bytes, sources)), np.uint8)
    rows = text[: len(text) // (LENGTH + 1) * (LENGTH + 1)].reshape(-1, LENGTH + 1)
    chosen = np.random.default_rng(seed).choice(rows, (count, BATCH), replace=False)
    return chosen.astype(np.int32)


@jax.jit
def loss(params, batch):
    logits = GPT().apply(params, batch[:, :-1])
    return optax.softmax_cross_entropy_with_integer_labels(logits, batch[:, 1:]).mean()


def train(steps, seed):
    rate = optax.warmup_cosine_decay_schedule(0, 1e-3, steps // 10, steps, 1e-4)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(rate, b2=0.95))

    @jax.jit
    def update(params, state, batch):
        updates, state = optimizer.update(jax.grad(loss)(params, batch), state, params)
        return optax.apply_updates(params, updates), state

    held_out, training = np.split(batches(HELD_OUT + steps, seed), [HELD_OUT])
    params = jax.jit(GPT().init)(jax.random.key(seed), held_out[0, :, :-1])
    state = jax.jit(optimizer.init)(params)
    for batch in training:
        params, state = update(params, state, batch)
    return np.mean([loss(params, batch) for batch in held_out])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    args = parser.parse_args()
    for seed in args.seeds:
        print(f"seed {seed}: held-out loss {train(args.steps, seed):.4f}", flush=True)
