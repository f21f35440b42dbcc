"""Scientific computing and classical methods."""

from jax_style import call, fl, lax, nn, trainer, xp

from programs.common import mlp, mlp_params, normal, size, workload


@workload()
def pinn():
    """A network fitted to a 3-D Poisson equation, by the trace of `hessian` at 32,768 points."""
    points, width = size((32_768, 128), (16, 8))

    def loss(p, inside, edge):
        u = lambda x: mlp(p, x, xp.tanh)[0]
        residual = lambda x: xp.trace(fl.hessian(u)(x)) + xp.prod(xp.sin(xp.pi * x))
        return xp.mean(fl.vmap(residual)(inside) ** 2) + xp.mean(fl.vmap(u)(edge) ** 2)

    params = mlp_params(3, width, width, width, 1)
    return trainer(loss, params, normal(points, 3), normal(points // 8, 3))


@workload()
def stencil():
    """100 steps of convection and diffusion on a 2,048-square grid: slices, `roll` and walls."""
    side, steps = size((2048, 100), (16, 5))

    def advance(_, fields):
        u, dye = fields
        inner = u[1:-1, 1:-1]
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * inner
        carried = inner * (u[1:-1, 2:] - u[1:-1, :-2])
        u = u.at[1:-1, 1:-1].set(inner + 0.2 * laplacian - 0.02 * carried)
        u = u.at[0].set(1.0).at[-1].set(0.0).at[:, 0].set(u[:, 1]).at[:, -1].set(u[:, -2])
        around = sum(xp.roll(dye, shift, axis) for shift in (1, -1) for axis in (0, 1))
        return u, dye + 0.2 * (around - 4 * dye) + 0.01 * (u - dye)

    solve = lambda *fields: lax.fori_loop(0, steps, advance, fields)
    return call(solve, normal(side, side), normal(side, side))


@workload()
def sinkhorn():
    """The gradient of a transport cost between 4,096 points, through 30 log-domain iterations."""
    points, features, epsilon = *size((4096, 64), (24, 4)), 0.1

    def cost(x, y):
        costs = ((x**2).sum(1)[:, None] + (y**2).sum(1) - 2 * x @ y.T) / features

        @fl.checkpoint
        def iterate(potentials, _):
            f = -epsilon * nn.logsumexp((potentials[1] - costs) / epsilon, 1)
            g = -epsilon * nn.logsumexp((f[:, None] - costs) / epsilon, 0)
            return (f, g), None

        (f, g), _ = lax.scan(iterate, (xp.zeros(points), xp.zeros(points)), length=30)
        return xp.sum(xp.exp((f[:, None] + g - costs) / epsilon) * costs) / points

    return call(fl.value_and_grad(cost), normal(points, features), normal(points, features))


@workload()
def gp_fit():
    """A Gaussian process on 2,048 points: its likelihood's gradient, by `cholesky` and `solve`."""
    points, features = size((2048, 8), (24, 3))

    def loss(p, x, y):
        z = x / xp.exp(p["lengths"])
        gram = xp.exp(p["scale"] - 0.5 * xp.sum((z[:, None] - z[None]) ** 2, -1))
        factor = xp.linalg.cholesky(gram + xp.exp(p["noise"]) * xp.eye(points))
        white = xp.linalg.solve(factor, y)
        return (0.5 * white @ white + xp.log(xp.diag(factor)).sum()) / points

    params = {"lengths": xp.zeros(features), "scale": xp.zeros(()), "noise": xp.full((), -1.0)}
    return call(fl.value_and_grad(loss), params, normal(points, features), normal(points))


@workload()
def kalman():
    """4,096 Kalman filters of six states over 100 steps, each with a 3x3 `solve`."""
    tracks, steps = size((4096, 100), (4, 6))

    def track(motion, sensor, readings):
        def update(state, reading):
            mean, spread = motion @ state[0], motion @ state[1] @ motion.T + 0.05 * xp.eye(6)
            surprise, doubt = reading - sensor @ mean, sensor @ spread @ sensor.T + xp.eye(3)
            gain = xp.linalg.solve(doubt, sensor @ spread).T
            mean, spread = mean + gain @ surprise, spread - gain @ doubt @ gain.T
            return (mean, (spread + spread.T) / 2), mean

        return lax.scan(update, (xp.zeros(6), xp.eye(6)), readings)

    def filters(motions, sensor, readings):
        return fl.vmap(track, (0, None, 0))(motions, sensor, readings)

    motions = xp.eye(6) + 0.1 * xp.eye(6, k=3) + normal(tracks, 6, 6, std=0.005)
    return call(filters, motions, xp.eye(3, 6), normal(tracks, steps, 3))
