"""The time of small calls without `jit`, which is all the host's. Pass words to choose some."""

import sys
import timeit
from itertools import count

import numpy as np

import fuselet as fl
import fuselet.numpy as jnp

# `i()` is an index that keeps changing, and `t()` a float that never repeats.
CALLS = """
x + x
x @ x
-x
x * 0.5
1 - x
x * t()
x * np.float32(2)
x ** 2
x > 0
x + host
jnp.where(mask, x, 0.0)
jnp.clip(x, 0, 1)
x.sum(0)
x.mean(axis=-1, keepdims=True)
x.max(axis=(0, 1))
x[3]
x[3, 1:5]
x[-1, -1]
x[i() % 64]
long[(n := i()) : n + 8]
x[np.int64(3)]
x[:, 3]
x[:, i() % 64]
x[::2, ::-1]
x[..., None]
x[3, 1:5] + 1
x[i() % 64] + 1
x[rows]
x[rows, rows]
x[:, rows]
x[[1, 2, 3]]
x[mask]
x.at[3].set(0.0)
x.at[i() % 64, 2].add(1.0)
x.at[rows].add(1.0)
list(x)
x.reshape(-1)
x.reshape(8, 8, 64)
jnp.expand_dims(x, 0)
x.T
x.swapaxes(0, 1)
x.astype(jnp.bfloat16)
x.astype("float32")
jnp.concatenate([x, x], axis=1)
jnp.stack([x, x])
jnp.split(x, 2)
jnp.einsum("ij,jk->ik", x, x)
float(x.sum())
x[3, 4].item()
bool(scalar > 0)
np.asarray(x)
jnp.asarray(host)
jnp.zeros((64, 64))
jnp.ones_like(x)
jnp.full((64, 64), 2.5)
jnp.arange(64)
jnp.eye(64)
fl.nn.relu(x)
fl.nn.gelu(x)
fl.nn.softmax(x, axis=-1)
fl.random.normal(key, (64, 64))
fl.random.fold_in(key, i())
tuple(fl.random.split(key))
fl.grad(lambda x: (x * x).sum())(x)
fl.grad(lambda w: jnp.tanh(jnp.tanh(x @ w) @ w).mean())(x)
fl.grad(lambda w: -fl.nn.log_softmax(fl.nn.gelu(x @ w + 1))[:, 0].mean())(x)
fl.vmap(lambda row: jnp.tanh(row * 2).sum())(x)
""".strip().splitlines()


def steps(words=()):
    """A function for each call that holds one of the words, which has been compiled."""
    host = np.linspace(-1, 1, 64 * 64, dtype=np.float32).reshape(64, 64)
    x, counter = jnp.asarray(host), count()
    names = {"np": np, "fl": fl, "jnp": jnp, "host": host, "x": x, "mask": x > 0}
    names |= {"scalar": x.sum(), "rows": jnp.arange(8), "long": jnp.zeros(2**17)}
    names |= {"key": fl.random.key(0), "i": lambda: next(counter) % 100_000}
    names |= {"t": lambda: next(counter) * 0.5}
    for call in CALLS:
        if not words or any(word in call for word in words):
            step = eval(f"lambda: {call}", names)
            for _ in range(70):
                step()
            yield call, step


def main():
    for call, step in steps(sys.argv[1:]):
        best = min(timeit.repeat(step, number=200, repeat=5)) / 200
        print(f"{1e6 * best:8.1f} us  {call}")


if __name__ == "__main__":
    main()
