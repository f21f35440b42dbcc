"""Integrate an ensemble of Lorenz systems that start close together, and plot how they spread.

python examples/ode_ensemble.py --plot lorenz.png

It is plain `vmap` over `scan`. On a GPU the loops become one kernel, with a thread per system.
"""

import argparse
import time
from functools import partial

import numpy as np
from matplotlib.figure import Figure

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import Array, lax, random

DT, STEPS_PER_FRAME = 0.002, 10


def slope(state: Array) -> Array:
    x, y, z = state
    return jnp.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])


def runge_kutta(_: Array, state: Array) -> Array:
    a = slope(state)
    b = slope(state + DT / 2 * a)
    c = slope(state + DT / 2 * b)
    return state + DT / 6 * (a + 2 * b + 2 * c + slope(state + DT * c))


def trajectory(start: Array, frames: int) -> Array:
    def frame(state: Array, _: None) -> tuple[Array, Array]:
        return lax.fori_loop(0, STEPS_PER_FRAME, runge_kutta, state), state

    return lax.scan(frame, start, length=frames)[1]


def plot(paths: np.ndarray, file: str) -> None:
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    attractor, spread = figure.subplots(1, 2)
    attractor.plot(paths[0, :, 0], paths[0, :, 2], linewidth=0.5, color="grey")
    attractor.scatter(paths[:, -1, 0], paths[:, -1, 2], s=1)
    attractor.set(title="One path, and where all systems end", xlabel="x", ylabel="z")
    times = np.arange(paths.shape[1]) * DT * STEPS_PER_FRAME
    spread.semilogy(times, np.linalg.norm(paths.std(0), axis=-1))
    spread.set(title="The spread of the ensemble", xlabel="time")
    figure.savefig(file, dpi=150)


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--systems", type=int, default=8192)
    parser.add_argument("--frames", type=int, default=1000, help="of ten steps each")
    parser.add_argument("--plot", default="lorenz.png", help="the image to write")
    options = parser.parse_args()
    if options.systems < 2 or options.frames < 1:
        parser.error("there must be at least 2 systems and 1 frame")

    starts = jnp.array([-8.0, 8.0, 27.0]) + 1e-3 * random.normal(
        random.key(0), (options.systems, 3)
    )
    solve = fl.jit(fl.vmap(partial(trajectory, frames=options.frames)))
    for call in "first", "second":
        began = time.perf_counter()
        paths = fl.block_until_ready(solve(starts))
        print(f"The {call} call took {1e3 * (time.perf_counter() - began):.2f} ms.")
    plot(np.asarray(paths), options.plot)
    print(f"Wrote {options.plot}.")


if __name__ == "__main__":
    main()
