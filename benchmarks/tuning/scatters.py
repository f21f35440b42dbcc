"""Times segment sums and maxima under other thresholds, for four distributions of their indices.

A row gives the microseconds of a call. A variant that leaves the plan as it is has no row.
"""

import timeit
from dataclasses import replace

import numpy as np

import fuselet as fl
import fuselet.numpy as xp
from fuselet._cuda.backend import compile_program

M = 2**20
# The reduction, the table's rows and columns, and the rows of updates.
CASES = [
    *[("sum", rows, 1, 16 * M) for rows in (2, 256, 30_000, 2 * M)],
    *[("sum", 100_000, columns, M) for columns in (3, 8, 64, 128)],
    *[("sum", 32, 12, M // 4), ("sum", 1000, 256, M // 4), ("sum", 50_257, 768, 32_768)],
    *[("max", 1000, 16, M), ("max", 100_000, 64, M), ("sum", 512, 4096, 16_384)],
]
VARIANTS = {
    "default": {},
    "no bins": {"scatter_bins_min_rows": 2**40},
    "more bins": {"scatter_bins_bytes": 128 << 10},
    "few copies": {"scatter_max_copies": 4, "scatter_least_copies": 1},
    "no strips": {"scatter_strip_bytes": 2**40},
    "short runs": {"scatter_max_steps": 4},
}
CALLS = 10


def distributions(rows, count):
    generator = np.random.default_rng(0)
    uniform, skewed = generator.integers(0, rows, count), generator.zipf(1.2, count) % rows
    return {"uniform": uniform, "sorted": np.sort(uniform), "Zipf": skewed, "equal": 0 * uniform}


def plans(case, target):
    name, rows, columns, count = case
    reduce = getattr(fl.ops, f"segment_{name}")
    types = fl.ShapeDtypeStruct((count, columns), "float32"), fl.ShapeDtypeStruct((count,), "int32")
    program, found = fl.jit(lambda x, ids: reduce(x, ids, rows)).trace(*types)._program, {}
    for label, changes in VARIANTS.items():
        tuning = replace(target.tuning, **changes)
        plan = compile_program(program, {}, replace(target, tuning=tuning))
        found.setdefault(tuple((x.kernel.name, x.grid) for x in plan.steps), (label, plan))
    return dict(found.values())


def microseconds(run, arguments):
    def batch():
        for _ in range(CALLS):
            results = run(arguments)
        fl.block_until_ready(results)

    return 1e6 * min(timeit.repeat(batch, number=1, repeat=3)) / CALLS


if __name__ == "__main__":
    device = fl.devices()[0]
    for case in CASES:
        _, rows, columns, count = case
        x = fl.random.normal(fl.random.key(0), (count, columns))
        indices = {name: xp.asarray(i, "int32") for name, i in distributions(rows, count).items()}
        print(case)
        for label, plan in plans(case, device.target).items():
            run = device.load(plan)
            times = (f"{name} {microseconds(run, [x, i]):7.1f}" for name, i in indices.items())
            print(f"  {label:12}", *times, sep="  ", flush=True)
