"""The speed fuzzer: times the kernels of random programs, and ranks them by time over floor.

    cliffs.py FIRST_SEED LAST_SEED [--workers N] [--json FILE]

A kernel's floor is the greater of its least bytes at the memory's rate and its arithmetic. Kernels
that take under 50 microseconds are left out of the ranking. To look into one, plan its program:
`explain(program.function(), *program.types())` for `program = Program.numbered(seed)`.
"""

import argparse
import functools
import itertools
import json
import math
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from random_programs import Program

import fuselet as fl
import fuselet.numpy as jnp
from fuselet._compiler.plan import Launch, step_floor

LEAST_MICROSECONDS = 50
POOL = 2**22 + 1
turn = None  # Workers compile at the same time, and take turns at the GPU.


@functools.cache
def _pool(dtype):
    return jnp.asarray(np.random.default_rng(0).standard_normal(POOL, np.float32)).astype(dtype)


@functools.partial(fl.jit, static_argnums=1)
def _repeated(pool, size, start):
    return pool[(start + jnp.arange(size)) % POOL]


def operands(program):
    """A function that makes a program's arguments. Whatever it needs is compiled by then."""

    starts = itertools.count(0, 1001)

    def pool(shape, dtype):
        return _repeated(_pool(dtype), math.prod(shape), next(starts)).reshape(shape)

    for x in program.types():
        if x.dtype != jnp.int32:
            _repeated.lower(_pool(x.dtype.name), math.prod(x.shape), 0).compile()
    return lambda: program.arguments(pool)


def timed_steps(function, arguments):
    """Each step of a compiled function, with the shortest of three timings."""
    runs = [fl.devices()[0].profile(lambda: function(*arguments)) for _ in range(3)]
    return [(each[0][0], min(time for _, time in each)) for each in zip(*runs, strict=True)]


def measure(seed):
    program, target = Program.numbered(seed), fl.devices()[0].target
    function, arguments = program.function().lower(*program.types()).compile(), operands(program)
    with turn:
        steps = timed_steps(function, arguments())
    return [
        {
            "seed": seed,
            "kind": step.kernel.kind,
            "kernel": f"{step.kernel.title} {'x'.join(map(str, step.grid[:2]))}x{step.threads}",
            "microseconds": round(time, 1),
            "floor": round(step_floor(step, target), 1),
        }
        for step, time in steps
        if isinstance(step, Launch)
    ]


def _start(lock):
    global turn
    turn = lock


def in_workers(function, seeds, workers):
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, context, _start, (context.Lock(),)) as pool:
        return [row for rows in pool.map(function, seeds) for row in rows]


def report(rows, worst=30):
    def ratio(row):
        return row["microseconds"] / max(row["floor"], 0.1)

    ranked = sorted((x for x in rows if x["microseconds"] > LEAST_MICROSECONDS), key=ratio)[::-1]
    for row in ranked[:worst]:
        print(f"{ratio(row):6.1f}x {row['microseconds']:8.0f} us  {row['kernel']}")
        print(f"{'':20}{Program.numbered(row['seed'])}")
    for kind in (*sorted({row["kind"] for row in ranked}), "all"):
        ratios = np.array([ratio(row) for row in ranked if kind in (row["kind"], "all")])
        print(
            f"{kind:16}{len(ratios):5} kernels: median {np.median(ratios):.2f}x,",
            f"{np.mean(ratios <= 2):.1%} within 2x, {np.sum(ratios > 5)} over 5x,",
            f"worst {ratios.max():.1f}x",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("seeds", type=int, nargs=2)
    parser.add_argument("--workers", type=int, default=12)
    parser.add_argument("--json")
    options = parser.parse_args()
    rows = in_workers(measure, range(*options.seeds), options.workers)
    if options.json:
        with open(options.json, "w") as file:
            json.dump(rows, file)
    report(rows)


if __name__ == "__main__":
    main()
