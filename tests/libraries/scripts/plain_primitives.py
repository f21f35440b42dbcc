"""No library: primitives with JAX's tables of rules, a jaxpr interpreter, and checkify."""

import json

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import checkify
from jax.extend import core
from jax.interpreters import ad, batching, mlir

scale_p = core.Primitive("scale")
scale_p.def_impl(lambda x, y, *, factors: x * y * factors[0])
scale_p.def_abstract_eval(lambda x, y, *, factors: jax.core.ShapedArray(x.shape, x.dtype))
mlir.register_lowering(scale_p, mlir.lower_fun(scale_p.impl, multiple_results=False))


def transposed(cotangent, x, y, **params):
    if ad.is_undefined_primal(x):
        return scale_p.bind(cotangent, y, **params), None
    return None, scale_p.bind(x, cotangent, **params)


def batched(args, axes, **params):
    size = next(x.shape[axis] for x, axis in zip(args, axes, strict=True) if axis is not None)
    wholes = [batching.bdim_at_front(*pair, size) for pair in zip(args, axes, strict=True)]
    return jnp.moveaxis(scale_p.bind(*wholes, **params), 0, -1), wholes[0].ndim - 1


ad.defjvp(
    scale_p,
    lambda dx, x, y, **params: scale_p.bind(dx, y, **params),
    lambda dy, x, y, **params: scale_p.bind(x, dy, **params),
)
ad.primitive_transposes[scale_p] = transposed
batching.primitive_batchers[scale_p] = batched


def loss(x):
    step = lambda y, _: (jnp.sin(scale_p.bind(y, x, factors=(1.5,))), None)
    return lax.scan(step, x, length=3)[0].sum()


def inverse(f, y):
    opposite = {lax.exp_p: jnp.log, lax.tanh_p: jnp.arctanh}
    for equation in reversed(jax.make_jaxpr(f)(y).eqns):
        y = opposite[equation.primitive](y)
    return y


def guarded(xs):
    def step(total, x):
        checkify.check(x > -5, "{x} is too small", x=x)
        return total + lax.cond(x < 9, jnp.sqrt, lambda x: x, x), None

    return lax.scan(step, 0.0, xs)[0]


xs = jnp.linspace(0.1, 1.2, 6).reshape(2, 3)
traced = jax.make_jaxpr(loss)(xs[0])
run = jax.jit(checkify.checkify(guarded, checkify.user_checks | checkify.nan_checks))
messages = [run(jnp.array(x))[0].get() or "" for x in ([1.0, 4.0], [-7.0, -8.0], [-1.0, 4.0])]
mapped = checkify.checkify(jax.vmap(guarded))(jnp.array([[1.0], [-6.0]]))[0].get()
results = {
    "eager": float(loss(xs[0])),
    "gradients": jax.jit(jax.vmap(jax.grad(loss)))(xs).tolist(),
    "hessian": jax.hessian(loss)(xs[1]).tolist(),
    "replayed": float(core.jaxpr_as_fun(traced)(xs[1])[0]),
    "inverse": float(inverse(lambda x: lax.exp(lax.tanh(x)), 1.5)),
    "checks": [not messages[0], "-7.0 is too" in messages[1], "nan" in messages[2], "-6" in mapped],
}
print(json.dumps(results))
