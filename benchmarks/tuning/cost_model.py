"""Times random kernels under many schedules, and fits the cost model's rates to the timings.

cost_model.py record FIRST_SEED LAST_SEED     on a GPU, rewrites timings.csv
cost_model.py fit                             anywhere, prints the `Rates` for tuning.py
"""

import csv
import hashlib
import os
import random
import sys
from ast import literal_eval
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import cliffs
import numpy as np
from random_programs import Program

from fuselet._compiler.cost import model
from fuselet._compiler.cost.schedules import Schedule, candidates
from fuselet._compiler.fusion import profit
from fuselet._compiler.plan import Launch, Target
from fuselet._compiler.tuning import Rates
from fuselet._cuda import backend
from fuselet._cuda.codegen import select

TIMINGS = Path(__file__).with_name("timings.csv")
H200 = Target(memory_rate=4.33e6, cache_bytes=30 << 20)  # The card of the committed timings.
EVENTS = 1.7  # The microseconds that timing adds to a step.
HARD, EASY_SHARE = 1.4, 0.25  # Of the kernels within this factor of their floor, a share is timed.
PLAUSIBLE = 2.2  # Only schedules that are estimated within this factor of the best are timed.


def key(body, regions):
    """A name for a body that is the same in every process."""
    parts = [(x.kind, x.dtype.name, x.index) for x in body.expressions()]
    text = repr((body.rows, body.columns, regions, parts, [s.offset for s in body.stores]))
    return hashlib.blake2b(text.encode(), digest_size=4).hexdigest()


def _variants(body, regions, target):
    """The schedules to time: the model's choice, its next best, and some at random."""
    choice, draw = model.cheapest(body, regions, target), random.Random(key(body, regions))
    is_hard = not choice.is_within(HARD) and choice.microseconds > 20
    if any(store.combiner for store in body.stores if store.level == "element"):
        return []  # A scatter's time depends on its indices, of which the model knows nothing.
    if not (is_hard or draw.random() < EASY_SHARE):
        return []
    times = {x: model.estimate(body, regions, x, target) for x in candidates(body, target)}
    others = sorted(
        (x for x in times if times[x] <= PLAUSIBLE * choice.microseconds), key=times.get
    )
    best, drawn = others[: 3 * is_hard], draw.sample(others, min(len(others), 1 + 3 * is_hard))
    variants = list(dict.fromkeys([choice.schedule, *best, *drawn]))
    return draw.sample(variants, len(variants))


def with_variants(program):
    """The program with each kernel run under several schedules, and what to make of its timings."""
    chosen, launch_body = {}, select.launch_body

    def launch_all(body, pointers, target):
        regions, launches = select.regions_of(pointers), []
        choice = model.cheapest(body, regions, target)
        for schedule in _variants(body, regions, target):
            with mock.patch.object(
                select, "cheapest", return_value=choice._replace(schedule=schedule)
            ):
                first, *rest = launch_body(body, pointers, target)
            chosen[first.kernel.name, first.grid] = key(body, regions), schedule, 1 + len(rest)
            launches += first, *rest
        return launches or launch_body(body, pointers, target)

    def rows(steps):
        found = {}
        for n, (step, _) in enumerate(steps):
            if isinstance(step, Launch) and (step.kernel.name, step.grid) in chosen:
                name, schedule, count = chosen[step.kernel.name, step.grid]
                found[name, *schedule] = sum(time - EVENTS for _, time in steps[n : n + count])
        return [(program.seed, *row, round(time, 1)) for row, time in found.items()]

    os.environ["FUSELET_PLAN_CACHE"] = "0"
    with mock.patch.object(backend, "launch_body", launch_all):
        return program.function().lower(*program.types()).compile(), rows


def record(seed):
    program = Program.numbered(seed)
    (function, rows), arguments = with_variants(program), cliffs.operands(program)
    with cliffs.turn:
        return rows(cliffs.timed_steps(function, arguments()))


def timings(seeds=None, path=TIMINGS):
    """(body, regions, schedule, microseconds) for each timed body that the compiler still makes."""
    by_seed = {}
    with open(path) as file:
        for row in csv.DictReader(file):
            seed, name, time = (row.pop(column) for column in ("seed", "body", "microseconds"))
            fields = {k: x if k in ("kind", "home") else literal_eval(x) for k, x in row.items()}
            by_seed.setdefault(int(seed), []).append((name, Schedule(**fields), float(time)))
    for seed in (seed for seed in by_seed if seeds is None or seed in seeds):
        bodies = bodies_of(Program.numbered(seed))
        yield from ((*bodies[name], *rest) for name, *rest in by_seed[seed] if name in bodies)


def bodies_of(program, final=False):
    """By key, the bodies of a program's kernels, and unless `final` those that fusion weighed."""
    bodies = {}

    def noting(choose, body, regions, target):
        bodies[key(body, regions)] = body, regions
        return choose(body, regions, target)

    traced = program.function().trace(*program.types())
    cheapest = partial(noting, model.cheapest)
    with (
        mock.patch.object(select, "cheapest", cheapest),
        mock.patch.object(profit, "cheapest", model.cheapest if final else cheapest),
        mock.patch.object(profit, "usual", model.usual if final else partial(noting, model.usual)),
    ):
        backend.compile_program(traced._program, {}, H200)
    return bodies


def errors(rows, target=H200):
    """Estimate over time for each timing, and the chosen schedule over the best for each body."""
    estimates = [model.estimate(*row[:3], target) for row in rows]
    by_body = {}
    for (body, regions, _, time), estimate in zip(rows, estimates, strict=True):
        by_body.setdefault((body, regions), []).append((estimate, time))
    regrets = [min(each)[1] / min(t for _, t in each) for each in by_body.values() if each[1:]]
    return np.array(estimates) / [row[3] for row in rows], np.array(regrets)


def is_modelled(row):
    """A scatter's time depends on its indices, of which the model knows nothing."""
    return not model.demand(*row[:3], H200).atomics


def fit(rows):
    from scipy.optimize import least_squares

    demands = model.Demand(*np.array([model.demand(*row[:3], H200) for row in rows]).T)
    times = np.array([row[3] for row in rows])

    def residuals(logarithms):
        estimates = demands.microseconds(Rates(*np.exp(logarithms)), H200.memory_rate)
        # A rate that the timings say little about stays near its present value.
        return np.r_[np.log(estimates / times), 0.3 * (logarithms - np.log(Rates()))]

    fitted = least_squares(residuals, np.log(Rates()), loss="soft_l1", f_scale=0.2)
    return Rates(*(float(f"{x:.3g}") for x in np.exp(fitted.x)))


def main(command, *seeds):
    if command == "record":
        rows = cliffs.in_workers(record, range(*map(int, seeds)), workers=14)
        with open(TIMINGS, "w", newline="") as file:
            header = ("seed", "body", *Schedule._fields, "microseconds")
            csv.writer(file, lineterminator="\n").writerows([header, *rows])
        return
    rows = list(filter(is_modelled, timings()))
    print(rates := fit(rows))
    ratios, regrets = errors(rows, replace(H200, tuning=replace(H200.tuning, rates=rates)))
    print(f"{len(rows)} timings, {np.mean(abs(np.log(ratios)) < np.log(1.5)):.1%} within 1.5x")
    print(f"{np.mean(regrets < 1.2):.1%} of the choices are within 1.2x of the best")


if __name__ == "__main__":
    main(*sys.argv[1:])
