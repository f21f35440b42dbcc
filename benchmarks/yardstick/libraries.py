"""Flax, Equinox and Diffrax as their users write them: `run.py --suite libraries`.

For fuselet, `run.py` sets up the import alias first, and the libraries run unmodified.
"""

import jax
import jax.numpy as jnp
import optax
from programs.common import integers, normal, registry, size

WORKLOADS, TOLERANCE, workload = registry()
xent = optax.softmax_cross_entropy_with_integer_labels


def optimiser():
    return optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(3e-4))


def stepping(update, state, *batch):
    def step():
        nonlocal state
        state, loss = update(state, *batch)
        return loss

    return step


@workload()
def linen_gpt():
    """Six layers of GPT-2 with linen's own attention, and a clipped AdamW step."""
    import flax.linen as nn
    from flax.training.train_state import TrainState

    batch, length, width, heads, layers, vocab = size(
        (16, 1024, 768, 12, 6, 50257), (2, 8, 16, 2, 2, 51)
    )
    half = {"dtype": jnp.bfloat16}

    class GPT(nn.Module):
        @nn.compact
        def __call__(self, tokens):
            embed, mask = nn.Embed(vocab, width, **half), nn.make_causal_mask(tokens)
            x = embed(tokens) + nn.Embed(length, width, **half)(jnp.arange(length))
            for _ in range(layers):
                y = nn.LayerNorm(**half)(x)
                x += nn.MultiHeadDotProductAttention(heads, **half)(y, mask=mask)
                y = nn.gelu(nn.Dense(4 * width, **half)(nn.LayerNorm(**half)(x)))
                x += nn.Dense(width, **half)(y)
            return embed.attend(nn.LayerNorm(**half)(x)).astype(jnp.float32)

    def update(state, tokens, labels):
        loss = lambda params: xent(state.apply_fn(params, tokens), labels).mean()
        value, grads = jax.value_and_grad(loss)(state.params)
        return state.apply_gradients(grads=grads), value

    tokens, labels = (integers(vocab, batch, length) for _ in "xy")
    params = jax.jit(GPT().init)(jax.random.key(0), tokens)
    state = TrainState.create(apply_fn=GPT().apply, params=params, tx=optimiser())
    state = state.replace(step=jnp.zeros((), jnp.int32))
    return stepping(jax.jit(update, donate_argnums=0), state, tokens, labels)


@workload()
def nnx_cnn():
    """Four convolutions with batch norm and dropout, in float32, under `nnx.jit`."""
    from flax import nnx

    batch, side, width = size((256, 64, 64), (4, 16, 4))
    rngs, parts = nnx.Rngs(0), []
    for n, m in (3, width), (width, 2 * width), (2 * width, 2 * width), (2 * width, 4 * width):
        parts += nnx.Conv(n, m, (3, 3), rngs=rngs), nnx.BatchNorm(m, rngs=rngs), nnx.relu
        parts.append(lambda x: nnx.avg_pool(x, (2, 2), (2, 2)))
    head = nnx.Dropout(0.1, rngs=rngs), nnx.Linear(4 * width, 10, rngs=rngs)
    model = nnx.Sequential(*parts, lambda x: x.mean((1, 2)), *head)
    state = nnx.Optimizer(model, optimiser(), wrt=nnx.Param)

    @nnx.jit
    def update(model, state, x, labels):
        loss, grads = nnx.value_and_grad(lambda model: xent(model(x), labels).mean())(model)
        state.update(model, grads)
        return loss

    x, labels = normal(batch, side, side, 3), integers(10, batch)
    return lambda: update(model, state, x, labels)


@workload()
def equinox_encoder():
    """Three encoder layers written for one example, mapped over tokens and over the batch."""
    import equinox as eqx

    batch, length, width, heads = size((32, 512, 512, 8), (2, 8, 16, 2))

    def layer(key):
        first, second = jax.random.split(key)
        mlp = eqx.nn.MLP(width, width, 4 * width, 1, jax.nn.gelu, key=second)
        attention = eqx.nn.MultiheadAttention(heads, width, key=first)
        return eqx.nn.LayerNorm(width), attention, eqx.nn.LayerNorm(width), mlp

    def encode(layers, x):
        for first, attention, second, mlp in layers:
            y = jax.vmap(first)(x)
            x += attention(y, y, y)
            x += jax.vmap(mlp)(jax.vmap(second)(x))
        return x

    @eqx.filter_jit
    def update(state, x, target):
        loss = lambda layers: ((jax.vmap(lambda x: encode(layers, x))(x) - target) ** 2).mean()
        value, grads = eqx.filter_value_and_grad(loss)(state[0])
        updates, moments = optimiser().update(grads, state[1], eqx.filter(state[0], eqx.is_array))
        return (eqx.apply_updates(state[0], updates), moments), value

    layers = [layer(key) for key in jax.random.split(jax.random.key(0), 3)]
    state = layers, optimiser().init(eqx.filter(layers, eqx.is_array))
    return stepping(update, state, *(normal(batch, length, width) for _ in "xy"))


@workload()
def diffrax_ensemble():
    """8,192 predator-prey systems, each solved with its own adaptive steps."""
    import diffrax

    def solve(rates, start):
        field = lambda t, y, r: jnp.stack([y[0] * (r[0] - y[1]), y[1] * (y[0] - r[1])])
        return diffrax.diffeqsolve(
            diffrax.ODETerm(field),
            diffrax.Tsit5(),
            0.0,
            size(20.0, 1.0),
            0.1,
            start,
            rates,
            stepsize_controller=diffrax.PIDController(1e-5, 1e-5),
        ).ys

    inputs = [0.5 + jax.nn.sigmoid(normal(size(8192, 4), 2)) for _ in "ry"]
    solve_all = jax.jit(jax.vmap(solve))
    return lambda: solve_all(*inputs)
