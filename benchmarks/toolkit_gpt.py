"""GPT-2 from `layers` and `optim`, fed by `DataLoader`, timed beside the yardstick's `gpt2_train`.

The two take turns in one process. `SIZE=tiny` shrinks both.
"""

import itertools
import statistics
import sys
from pathlib import Path

import numpy as np

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import data, layers, nn, optim, random

sys.path.append(str(Path(__file__).with_name("yardstick")))
import jax_style
from run import seconds
from sizes import ADAMW, GPT2, TINY

ROUNDS, CALLS = (1, 2) if TINY else (3, 80)  # At its power limit, a GPU changes its clock.
WARM_UP = 3 if TINY else 32  # Enough for the addresses of a replayed graph to settle.
TOLERANCE = 0.03
NORMAL = nn.initializers.normal(0.02)


class Block(layers.Module):
    def __init__(self, key):
        keys = iter(random.split(key, 4))
        linear = lambda n, m: layers.Linear(n, m, weight_init=NORMAL, key=next(keys))
        width, hidden = GPT2.width, GPT2.hidden
        self.attention_norm, self.mlp_norm = layers.LayerNorm(width), layers.LayerNorm(width)
        self.qkv, self.out = linear(width, 3 * width), linear(width, width)
        self.up, self.down = linear(width, hidden), linear(hidden, width)

    def __call__(self, x):
        qkv = jnp.split(self.qkv(self.attention_norm(x)), 3, -1)
        q, k, v = (part.reshape(*x.shape[:2], GPT2.heads, -1) for part in qkv)
        x = x + self.out(nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape))
        return x + self.down(nn.gelu(self.up(self.mlp_norm(x))))


class Model(layers.Module):
    def __init__(self, key):
        first, second, *keys = random.split(key, 2 + GPT2.layers)
        self.tokens = layers.Embedding(GPT2.vocab, GPT2.width, weight_init=NORMAL, key=first)
        self.places = NORMAL(second, (GPT2.seq, GPT2.width))
        self.blocks = layers.Sequential([Block(key) for key in keys])
        self.norm = layers.LayerNorm(GPT2.width)

    def loss(self, tokens, labels):
        x = self.blocks((self.tokens(tokens) + self.places).astype(jnp.bfloat16))
        return nn.cross_entropy(nn.linear(self.norm(x), self.tokens.weight), labels)


def loaded_batches():
    text = np.random.RandomState(0).randint(GPT2.vocab, size=(128 * GPT2.batch, GPT2.seq + 1))
    dataset = data.TensorDataset(text[:, :-1], text[:, 1:])
    loader = data.DataLoader(dataset, GPT2.batch, key=random.key(1))
    return itertools.chain.from_iterable(map(loader.epoch, itertools.count()))


def toolkit_train(batches):
    lr, b1, b2, eps, decay = ADAMW.values()
    optimizer = optim.adamw(lr, b1, b2, eps, weight_decay=decay)

    @fl.jit(donate_argnums=(0, 1))
    def update(model, state, batch):
        loss, grads = fl.value_and_grad(Model.loss)(model, *batch)
        updates, state = optimizer.update(grads, state, model)
        return optim.apply_updates(model, updates), state, loss

    model = Model(random.key(0))
    state = optimizer.init(model)

    def step():
        nonlocal model, state
        model, state, loss = update(model, state, next(batches))
        return loss

    return step


def main():
    steps = {"yardstick": jax_style.gpt2_train(), "toolkit": toolkit_train(loaded_batches())}
    for step in steps.values():
        seconds(step, fl.block_until_ready, WARM_UP)
    times = {name: [] for name in steps}
    for _, (name, step) in itertools.product(range(ROUNDS), steps.items()):
        times[name].append(1e3 * seconds(step, fl.block_until_ready, CALLS))
    for name, each in times.items():
        print(f"{name:10}{statistics.median(each):8.2f} ms  ({min(each):.2f} to {max(each):.2f})")
    excess = statistics.median(times["toolkit"]) / statistics.median(times["yardstick"]) - 1
    print(f"the toolkit takes {excess:+.1%}, and may take {TOLERANCE:+.0%}")
    if fl.default_backend() == "gpu":
        print("graphs:", fl.devices()[0].graph_stats())
    return int(excess > TOLERANCE and not TINY)


if __name__ == "__main__":
    sys.exit(main())
