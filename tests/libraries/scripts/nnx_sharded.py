"""Flax NNX: a transformer under each kind of sharding, on as many devices as there are."""

import json

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax.sharding import AxisType, NamedSharding, PartitionSpec


class Transformer(nnx.Module):
    def __init__(self, fsdp, model, rngs):
        def init(*names):
            return nnx.with_partitioning(nnx.initializers.normal(0.3), names)

        self.embed = nnx.Embed(32, 16, embedding_init=init(model, fsdp), rngs=rngs)
        self.norm = nnx.LayerNorm(16, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(
            4,
            16,
            kernel_init=init(fsdp, model, None),
            out_kernel_init=init(model, None, fsdp),
            dropout_rate=0.1,
            decode=False,
            rngs=rngs,
        )
        self.up = nnx.Linear(16, 32, kernel_init=init(fsdp, model), rngs=rngs)
        self.down = nnx.Linear(32, 16, kernel_init=init(model, fsdp), rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)

    def __call__(self, tokens):
        x = self.embed(tokens)
        x += self.attention(self.norm(x), mask=nnx.make_causal_mask(tokens), deterministic=False)
        x += self.dropout(self.down(nnx.gelu(self.up(x))))
        return self.embed.attend(x)


@nnx.jit
def step(model, optimizer, tokens):
    def loss_of(model):
        targets = jnp.roll(tokens, -1, 1)
        return optax.softmax_cross_entropy_with_integer_labels(model(tokens), targets).mean()

    loss, grads = nnx.value_and_grad(loss_of)(model)
    optimizer.update(model, grads)
    return loss, optax.tree.norm(grads)


def trained(shape, fsdp, across):
    mesh = jax.make_mesh(shape, ("data", "model"), (AxisType.Auto,) * 2)
    with jax.set_mesh(mesh):
        model = nnx.jit(lambda: Transformer(fsdp, across, nnx.Rngs(0)))()
        optimizer = nnx.Optimizer(model, optax.sgd(0.1, momentum=0.9), wrt=nnx.Param)
        tokens = jax.random.randint(jax.random.key(1), (8, 8), 0, 32)
        tokens = jax.device_put(tokens, NamedSharding(mesh, PartitionSpec("data")))
        history = [[float(x) for x in step(model, optimizer, tokens)] for _ in range(3)]
    wanted = NamedSharding(mesh, PartitionSpec(fsdp, across)).shard_shape((16, 32))
    assert model.up.kernel[...].addressable_shards[0].data.shape == wanted
    return history


count = jax.device_count()
pair = min(count, 2)
results = {
    "data": trained((count, 1), None, None),
    "fsdp": trained((count, 1), "data", None),
    "tensor": trained((1, count), None, "model"),
    "both": trained((count // pair, pair), "data", "model"),
}
print(json.dumps(results))
