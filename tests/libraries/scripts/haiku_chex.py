"""Haiku with chex: a recurrent classifier with state, lifted transformations and assertions."""

import json

import chex
import haiku as hk
import jax
import jax.numpy as jnp
import optax


@chex.dataclass(frozen=True)
class Batch:
    frames: chex.Array
    labels: chex.Array


@hk.transform_with_state
def network(frames):
    x = hk.BatchNorm(True, True, 0.9)(hk.Conv1D(6, 3)(frames), is_training=True)
    x = hk.remat(hk.MultiHeadAttention(2, 3, w_init=hk.initializers.VarianceScaling()))(x, x, x)
    core = hk.LSTM(5)
    outputs, _ = hk.dynamic_unroll(core, x, core.initial_state(len(x)), time_major=False)
    last = hk.dropout(hk.next_rng_key(), 0.1, outputs[:, -1])
    return hk.vmap(hk.nets.MLP([8, 3]), split_rng=False)(last)


@jax.jit
@chex.assert_max_traces(n=1)
def step(params, state, batch, key):
    def loss_of(params):
        logits, new = network.apply(params, state, key, batch.frames)
        chex.assert_shape(logits, (6, 3))
        chex.assert_type(logits, float)
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels).mean(), new

    (loss, state), grads = jax.value_and_grad(loss_of, has_aux=True)(params)
    return jax.tree.map(lambda w, g: w - 0.5 * g, params, grads), state, loss


keys = hk.PRNGSequence(0)
batch = Batch(frames=jax.random.normal(next(keys), (6, 4, 2)), labels=jnp.arange(6) % 3)
first, state = network.init(next(keys), batch.frames)
params, losses = first, []
for _ in range(3):
    params, state, loss = step(params, state, batch, next(keys))
    losses.append(float(loss))
chex.assert_trees_all_equal_shapes_and_dtypes(first, params)
chex.assert_tree_all_finite(params)


@jax.jit
def logarithm(x):
    chex.assert_tree_all_finite(jnp.log(x))
    return jnp.log(x)


checked, caught = chex.chexify(logarithm, async_check=False), 0
try:
    checked(-jnp.ones(2))
except AssertionError as error:
    caught = int("assert_tree_all_finite" in str(error))
with chex.fake_pmap_and_jit():
    total = jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")(jnp.arange(3.0))
results = {"losses": losses, "caught": caught, "total": total.tolist()}
print(json.dumps(results | {"logarithm": float(checked(2.0))}))
