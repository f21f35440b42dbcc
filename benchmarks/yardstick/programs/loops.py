"""Loops of many small steps: ODEs, recurrences, root finding and sampling."""

from jax_style import call, f32, fl, lax, nn, random, xp

from programs.common import integers, normal, size, workload


@workload()
def ode_rk4():
    """8,192 Van der Pol oscillators, each for 1,000 Runge-Kutta steps, with a gradient."""
    systems, steps, dt = *size((8192, 1000), (8, 10)), 0.005

    def solve(mu, y):
        slope = lambda y: xp.array([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]])

        def advance(y, _):
            a = slope(y)
            b = slope(y + dt / 2 * a)
            c = slope(y + dt / 2 * b)
            return y + dt / 6 * (a + 2 * b + 2 * c + slope(y + dt * c)), None

        return lax.scan(advance, y, length=steps)[0][0]

    return call(fl.vmap(fl.value_and_grad(solve)), nn.sigmoid(normal(systems)), normal(systems, 2))


@workload()
def linear_rnn():
    """A gated linear recurrence over 2,048 steps, written as a plain `scan`, with its gradients."""
    steps, batch, width = size((2048, 8, 1536), (12, 2, 8))

    def loss(gates, inputs):
        def advance(h, pair):
            keep = nn.sigmoid(pair[0])
            h = keep * h + (1 - keep) * pair[1]
            return h, h

        return (lax.scan(advance, xp.zeros((batch, width)), (gates, inputs))[1] ** 2).mean()

    return call(fl.value_and_grad(loss, (0, 1)), *(normal(steps, batch, width) for _ in "xy"))


@workload()
def newton():
    """65,536 Kepler equations, each solved to tolerance by a `while_loop` under `vmap`."""

    def solve(mean, eccentricity):
        miss = lambda angle: angle - eccentricity * xp.sin(angle) - mean
        improve = lambda angle: angle - 0.25 * miss(angle) / fl.grad(miss)(angle)
        return lax.while_loop(lambda angle: abs(miss(angle)) > 1e-4, improve, mean)

    count = size(65_536, 16)
    return call(fl.vmap(solve), normal(count), 0.8 * nn.sigmoid(normal(count)))


@workload()
def hmc():
    """1,024 chains on a logistic regression: ten transitions of 16 leapfrog steps each."""
    chains, rows, features, rate = size((1024, 1000, 25, 0.005), (8, 40, 5, 0.02))

    def sample(starts, keys, x, y):
        def energy(w):
            logits = x @ w
            return xp.sum(xp.logaddexp(0.0, logits) - y * logits) + 0.5 * xp.sum(w**2)

        def leapfrog(_, state):
            w, momentum, slope = state
            momentum = momentum - rate / 2 * slope
            w = w + rate * momentum
            slope = fl.grad(energy)(w)
            return w, momentum - rate / 2 * slope, slope

        def transition(w, key):
            first, second = random.split(key)
            kick, (before, slope) = random.normal(first, w.shape), fl.value_and_grad(energy)(w)
            new, momentum, _ = lax.fori_loop(0, 16, leapfrog, (w, kick, slope))
            change = before - energy(new) + 0.5 * (kick @ kick - momentum @ momentum)
            w = xp.where(xp.log(random.uniform(second)) < change, new, w)
            return w, (w, xp.minimum(1.0, xp.exp(change)))

        chain = lambda w, key: lax.scan(transition, w, random.split(key, 10))[1]
        draws, acceptance = fl.vmap(chain)(starts, keys)
        return draws.mean(0), draws.std(0), acceptance.mean(0)

    data = normal(rows, features), integers(2, rows).astype(f32)
    keys = random.split(random.key(0), chains)
    return call(sample, normal(chains, features, std=0.1), keys, *data)
