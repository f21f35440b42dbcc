"""Where the time of a workload goes: each kind of step, with its count, time and rate.

    profile_steps.py WORKLOAD ...

Steps are timed one by one with events, so tiny ones look about 2 us slower than in a graph.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

import other_models

import fuselet as fl
from fuselet._compiler.plan import Launch, step_bytes, step_name, step_operations

sys.path.append(str(Path(__file__).parent / "yardstick"))
import jax_style


def describe(step):
    """What equal steps share: a label, their operations if they are products, and their bytes."""
    shape = f" {step.grid[0]}x{step.grid[1]}x{step.threads}" if isinstance(step, Launch) else ""
    return step_name(step) + shape, step_operations(step), step_bytes(step)


def report(name, most):
    run = (jax_style.WORKLOADS | other_models.WORKLOADS)[name]()
    fl.block_until_ready([run() for _ in range(3)][-1])
    kinds = defaultdict(list)
    for step, microseconds in fl.devices()[0].profile(run):
        kinds[describe(step)].append(microseconds)
    print(f"{name}: {sum(map(sum, kinds.values())):.0f} us")
    ranked = sorted(kinds.items(), key=lambda item: -sum(item[1]))
    for (label, operations, touched), times in ranked[:most]:
        each = sum(times) / len(times)
        rate = f"{operations / each / 1e6:.0f} TF/s" if operations else f"{touched / 1e6:.0f} MB"
        print(f"{sum(times):7.0f} {len(times):3} x {each:7.1f} {label} {rate}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="+", metavar="WORKLOAD")
    parser.add_argument("--most", type=int, default=30, help="rows for each workload")
    arguments = parser.parse_args()
    for workload in arguments.names:
        report(workload, arguments.most)
