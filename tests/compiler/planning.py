"""A device that only plans, so that programs of any size can be examined from their types alone."""

import importlib
import sys
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

from fuselet._compiler.plan import Collective, GemmStep, Launch, Target, step_name, walk
from fuselet._core import config
from fuselet._core.array import Concrete
from fuselet._core.device import Device
from fuselet._cuda.backend import compile_program

YARDSTICK = Path(__file__).parents[2] / "benchmarks" / "yardstick"
NO_VALUES = object()


class Planner(Device):
    platform = device_kind = "gpu"

    def __init__(self, target):
        self.target, self.last = target, None

    def _results(self, types):
        return [Concrete(type, NO_VALUES, self) for type in types]

    def _upload(self, values):
        return NO_VALUES

    def _download(self, data, type):
        raise AssertionError("a planned array has no values")

    def _apply(self, primitive, operands):
        return self._results(primitive.types(*[operand.type for operand in operands]))

    def _compile(self, program, donated):
        def execute(arrays):
            self.last = program, donated
            return self._results(program.output_types)

        return execute


@contextmanager
def planning(target=None):
    """A context in which programs go to a `Planner`, with a user's settings."""
    planner = Planner(target or Target())
    with config.override(default_device=planner, default_matmul_precision=None):
        yield planner


def traced(run):
    """The last program that `run()` executes, and what it donates."""
    with planning() as planner:
        run()
    return planner.last


def plan_of(run, target=None):
    """The plan of the last program that `run()` executes."""
    with planning(target) as planner:
        run()
        return compile_program(*planner.last, planner.target)


def tuned(device, **thresholds):
    """A context in which a device plans with other thresholds."""
    tuning = replace(device.target.tuning, **thresholds)
    return mock.patch.object(device, "target", replace(device.target, tuning=tuning))


def workloads():
    if str(YARDSTICK) not in sys.path:
        sys.path.append(str(YARDSTICK))
    return importlib.import_module("jax_style")


def workload_plan(name, target=None):
    return plan_of(lambda: workloads().WORKLOADS[name]()(), target)


def kind(step):
    """A kernel's kind, or the class of another step."""
    return step.kernel.kind if isinstance(step, Launch) else type(step).__name__


def sent_bytes(step):
    """What a step sends from each rank to the others, if reductions go round a ring."""
    if not isinstance(step, Collective):
        return 0
    ranks, nbytes = len(step.groups[0]), step.count * step.dtype.itemsize
    if step.kind == "all_reduce":
        return 2 * nbytes * (ranks - 1) // ranks
    return nbytes if step.kind == "permute" else nbytes * (ranks - 1)


def census(plan):
    return Counter(map(kind, walk(plan.steps)))


def beside(plan):
    """Each collective, with the steps of the main stream that neither precede nor follow it."""
    behind, last = [], {}
    for number, step in enumerate(plan.steps):
        parents = [*step.after, *([last[step.stream]] if step.stream in last else [])]
        behind.append(set(parents).union(*(behind[n] for n in parents)))
        last[step.stream] = number
    main = [(n, step) for n, step in enumerate(plan.steps) if not step.stream]
    return [
        (step, [other for n, other in main if n not in behind[k] and k not in behind[n]])
        for k, step in enumerate(plan.steps)
        if isinstance(step, Collective)
    ]


def has_product(steps):
    return any(isinstance(s, GemmStep) or "gemm" in step_name(s) for s in steps)
