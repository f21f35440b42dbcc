"""distrax's distributions and bijectors as the target of BlackJAX's samplers."""

import json

import blackjax
import distrax
import jax
import jax.numpy as jnp

key = jax.random.key(0)
normal = distrax.MultivariateNormalTri(jnp.array([0.5, -1.0]), jnp.array([[1.0, 0.0], [0.4, 0.7]]))
flow = distrax.Transformed(normal, distrax.Block(distrax.Lambda(jnp.sinh), 1))
policy = distrax.Categorical(logits=jnp.array([[0.1, 0.5, -1.0], [2.0, 0.0, 0.3]]))
draws, densities = flow.sample_and_log_prob(seed=key, sample_shape=3)


def chain(sampler, steps=4):
    def step(state, key):
        state, _ = sampler.step(key, state)
        return state, state.position

    return jax.lax.scan(step, sampler.init(jnp.ones(2)), jax.random.split(key, steps))[1].tolist()


results = {
    "draws": draws.tolist(),
    "densities": [densities.tolist(), flow.log_prob(draws).tolist()],
    "actions": policy.sample(seed=key, sample_shape=4).tolist(),
    "entropy": policy.entropy().tolist(),
    "divergence": float(normal.kl_divergence(distrax.MultivariateNormalDiag(jnp.zeros(2)))),
    "cdfs": [float(distrax.Gamma(2.0, 3.0).cdf(0.4)), float(distrax.Beta(2.0, 3.0).cdf(0.4))],
    "nuts": chain(blackjax.nuts(flow.log_prob, 0.3, jnp.eye(2) + 0.1, max_num_doublings=3)),
    "mala": chain(blackjax.mala(normal.log_prob, 0.2)),
}
print(json.dumps(results))
