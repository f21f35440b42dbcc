"""The plans of the yardstick's workloads for an H100, as a table. It needs no GPU.

With `--layers`, it times the tracing and planning of `gpt2_train` at those depths instead.
"""

import argparse
import dataclasses
import sys
import time
from pathlib import Path

from fuselet._compiler.plan import peak_bytes

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from compiler.planning import plan_of, workload_plan, workloads


def list_plans():
    print("| Workload | Steps | Distinct kernels of our own | Peak, GiB |")
    print("| --- | ---: | ---: | ---: |")
    for name in workloads().WORKLOADS:
        plan = workload_plan(name)
        peak = peak_bytes(plan) / 2**30
        print(f"| `{name}` | {len(plan.steps)} | {len(plan.kernels)} | {peak:.2f} |")


def time_planning(layers):
    workloads().GPT2 = dataclasses.replace(workloads().GPT2, layers=layers)
    starts = []

    def run():
        step = workloads().gpt2_train()
        starts.append(time.process_time())
        step()

    plan = plan_of(run)
    seconds = time.process_time() - starts[0]
    print(f"{layers:4} layers: {seconds:5.2f} s, {len(plan.kernels)} distinct kernels")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--layers", type=int, nargs="+")
    if depths := parser.parse_args().layers:
        for depth in depths:
            time_planning(depth)
    else:
        list_plans()
