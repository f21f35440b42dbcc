"""Flax: FP8 layers, whose scales come back as gradients, and a sharded model on one device."""

import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from flax.linen import fp8_ops
from flax.training.train_state import TrainState
from jax.sharding import Mesh, NamedSharding, PartitionSpec


class Net(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Dense(16, dot_general_cls=fp8_ops.Fp8DirectDotGeneralOp)(x)
        return fp8_ops.Fp8Einsum()("bi,oi->bo", x, self.param("w", nn.initializers.ones, (4, 16)))


x = jnp.round(4 * jax.random.normal(jax.random.key(0), (16, 16)))
variables = Net().init(jax.random.key(1), x)
state = TrainState.create(apply_fn=Net().apply, params=variables, tx=optax.sgd(0.0))


@jax.jit
def step(state):
    return state.apply_gradients(grads=jax.grad(lambda v: state.apply_fn(v, x).sum())(state.params))


scales = step(step(state)).params[fp8_ops.OVERWRITE_WITH_GRADIENT]["Dense_0"]

mesh = Mesh(np.array(jax.devices()[:1]).reshape(1, 1), ("data", "model"))
rows = NamedSharding(mesh, PartitionSpec("data"))
with jax.set_mesh(mesh):
    init = nnx.with_partitioning(nnx.initializers.lecun_normal(), (None, "model"))
    layer = nnx.Linear(16, 2, kernel_init=init, rngs=nnx.Rngs(0))
    y = jax.jit(lambda x: layer(x).sum(0), in_shardings=rows)(jax.device_put(x, rows))
print(json.dumps({"scales": [float(x.max()) for x in jax.tree.leaves(scales)], "y": y.tolist()}))
