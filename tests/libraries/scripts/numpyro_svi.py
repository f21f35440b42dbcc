"""NumPyro: variational inference, prediction, and the graph of a model."""

import json

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.infer import SVI, Predictive, Trace_ELBO, autoguide
from numpyro.infer.inspect import get_model_relations


def model(x, y=None):
    slope = numpyro.sample("slope", dist.Normal(0.0, 2.0))
    noise = numpyro.sample("noise", dist.Gamma(2.0, 2.0))
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(jax.jit(jnp.multiply)(slope, x), noise), obs=y)


x = jnp.linspace(-1, 1, 20)
y = 1.5 * x + 0.1 * jax.random.normal(jax.random.key(0), x.shape)
guide = autoguide.AutoMultivariateNormal(model)
svi = SVI(model, guide, numpyro.optim.Adam(0.05), Trace_ELBO())
fit = svi.run(jax.random.key(1), 10, x, y, progress_bar=False)
predicted = Predictive(model, guide=guide, params=fit.params, num_samples=2)(jax.random.key(2), x)
parents = get_model_relations(model, (x, y))["sample_sample"]
results = {
    "losses": fit.losses.tolist(),
    "predicted": predicted["y"][:, :3].tolist(),
    "parents": [len(parents[name]) for name in ("slope", "noise", "y")],
}
print(json.dumps(results))
