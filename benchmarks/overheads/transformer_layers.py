"""What `fuselet.layers` costs beside a hand-written GPT-2, and a paged KV cache beside a dense one.

The two sides of each case alternate in one process. Name some of `train`, `generate`, `paged` and
`toolkit` to run only those. `SIZE=tiny` shrinks everything.
"""

import itertools
import statistics
import sys
from pathlib import Path

import numpy as np

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import data, layers, nn, optim, random

sys.path.append(str(Path(__file__).parents[1] / "yardstick"))
import jax_style
from run import seconds
from sizes import ADAMW, GPT2, TINY

ROUNDS = 1 if TINY else 3
STEPS = 80  # At its power limit, a GPU's clock swings by a tenth within a second.
WARM_UP = 1 if TINY else 32  # Enough for the addresses of a replayed graph to settle.
PAGE_SIZE, PAGED_BATCH = 16, 2 if TINY else 64
NEW_TOKENS = 3 if TINY else 512
NORMAL = nn.initializers.normal(0.02)
MATRICES = {"qkv": "attention.qkv", "out": "attention.out", "up": "mlp.up", "down": "mlp.down"}


def gpt2(dtype):
    sizes = GPT2.vocab, GPT2.seq, GPT2.width, GPT2.heads, GPT2.layers, GPT2.hidden
    config = layers.GPTConfig(*sizes, compute_dtype=jnp.bfloat16)
    return layers.GPT(config, dtype=dtype, key=random.key(0))


def timer(step, calls, units=1):
    """A function that measures the seconds for each of the `units` of work in a step."""
    calls = 1 if TINY else calls
    seconds(step, fl.block_until_ready, min(WARM_UP, 2 * calls))
    return lambda: seconds(step, fl.block_until_ready, calls) / units


def with_weights(model, params):
    state = {"tokens.weight": params["tokens"], "positions.weight": params["places"]}
    for layer, block in enumerate(params["blocks"]):
        for theirs, ours in MATRICES.items():
            state[f"blocks.{layer}.{ours}.weight"] = block[theirs][0].T
    return model.load_state_dict(model.state_dict() | state)


def train():
    """Both have the same weights and batch: at its power limit, a GPU's speed depends on them."""
    jax_style.reseed()
    theirs = jax_style.gpt2_train()
    jax_style.reseed()
    model = with_weights(gpt2(jnp.float32), jax_style.gpt2_params())
    batch = [jax_style.integers(GPT2.vocab, GPT2.batch, GPT2.seq) for _ in range(2)]
    ours = jax_style.trainer(layers.GPT.compute_loss, model, *batch)
    print(f"first losses: {float(theirs()[0]):.4f} and {float(ours()[0]):.4f}")
    return {"gpt2_train": timer(theirs, STEPS), "layers": timer(ours, STEPS)}


def generate():
    """For each token, with the prompt's cost shared out. On average the cache is half full."""
    model = gpt2(jnp.bfloat16)
    prompt = jax_style.integers(GPT2.vocab, 1, (GPT2.seq - NEW_TOKENS) // 2)
    ours = timer(lambda: model.generate(prompt, NEW_TOKENS, temperature=0), 2, NEW_TOKENS)
    return {"gpt2_decode": timer(jax_style.gpt2_decode(), NEW_TOKENS), "generate": ours}


def decoder(model, page_size):
    """One token for each sequence, from a half-full cache whose pages lie interleaved."""

    @fl.jit(donate_argnums=2)
    def decode(model, tokens, cache):
        logits, stepped = model(tokens, cache=cache)
        # With its old structure the cache accepts the same step again, so no `pre_step` is timed.
        cache = fl.tree.unflatten(fl.tree.structure(cache), fl.tree.leaves(stepped))
        return logits[:, -1].argmax(-1), cache

    tokens = jax_style.integers(GPT2.vocab, PAGED_BATCH, PAGE_SIZE)
    cache, ids = model.create_cache(PAGED_BATCH, page_size=page_size), range(PAGED_BATCH)
    for _ in range(GPT2.seq // 2 // PAGE_SIZE):
        _, cache = decode(model, tokens, cache.pre_step(dict.fromkeys(ids, PAGE_SIZE)))
    cache, tokens = cache.pre_step(dict.fromkeys(ids, 1)), tokens[:, :1]

    def step():
        nonlocal cache
        chosen, cache = decode(model, tokens, cache)
        return chosen

    return timer(step, 200)


def paged():
    model = gpt2(jnp.bfloat16)
    return {"dense": decoder(model, None), "paged": decoder(model, PAGE_SIZE)}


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


def toolkit():
    """GPT-2 assembled from the basic layers, trained by `optim` and fed by `DataLoader`."""
    theirs, ours = jax_style.gpt2_train(), toolkit_train(loaded_batches())
    return {"gpt2_train": timer(theirs, STEPS), "toolkit": timer(ours, STEPS)}


CASES = {
    "train": (train, 0.03),
    "generate": (generate, 0.15),
    "paged": (paged, 0.15),
    "toolkit": (toolkit, 0.03),
}


def is_within(timers, tolerance):
    times = {name: [] for name in timers}
    for _, (name, measure) in itertools.product(range(ROUNDS), timers.items()):
        times[name].append(1e3 * measure())
    for name, each in times.items():
        print(f"{name:12}{statistics.median(each):9.3f} ms  ({min(each):.3f} to {max(each):.3f})")
    baseline, ours = map(statistics.median, times.values())
    print(f"{name} takes {ours / baseline - 1:+.1%}, and may take {tolerance:+.0%}\n")
    return ours <= (1 + tolerance) * baseline


def main():
    if unknown := set(sys.argv[1:]) - set(CASES):
        return f"unknown cases {sorted(unknown)}: choose from {list(CASES)}"
    chosen = [CASES[name] for name in sys.argv[1:] or CASES]
    passed = [is_within(build(), tolerance) for build, tolerance in chosen]
    return int(not all(passed) and not TINY)


if __name__ == "__main__":
    sys.exit(main())
