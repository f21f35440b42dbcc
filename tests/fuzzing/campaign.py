"""Many cases, in processes that may fail.

A kernel that faults spoils its process's CUDA context for good, and a compiler may crash or hang.
So a worker says what it is about to do, and the cases that it leaves undone go to a new one.
"""

import multiprocessing
import os
import tempfile
from contextlib import suppress
from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np

import fuselet as fl
import simulator
from fuselet._cuda.backend import compile_program
from fuselet._cuda.libraries.errors import CompilationError
from fuzzing.cases import Case


def _case(number, options):
    case = Case.numbered(number).ending_in(options.ending)
    return case.in_layers() if options.layers else case


def outcomes(numbers, options, work):
    """Each case's number, with what went wrong or None. More reports of a failure may follow."""
    waiting, context = list(numbers), multiprocessing.get_context("spawn")
    while waiting:
        ours, theirs = context.Pipe(duplex=False)
        with tempfile.TemporaryDirectory() as folder, ours:
            worker = context.Process(target=work, args=(waiting, options, folder, theirs))
            worker.start()
            theirs.close()
            suspect, fate, count = None, "hung", len(waiting)
            try:
                while ours.poll(options.patience):
                    kind, suspect, *report = ours.recv()
                    if kind == "result":
                        waiting = [number for number in waiting if number != suspect]
                        yield suspect, *report
            except EOFError:
                worker.join(options.patience)
                fate = f"ended with the status {worker.exitcode}"
            finally:
                worker.kill()
                worker.join()
        if suspect in waiting:
            waiting.remove(suspect)
            yield suspect, f"{_case(suspect, options)}\nIts process {fate}."
        elif len(waiting) == count:
            raise RuntimeError(f"a worker {fate} before it had run a case.")


def check_cases(numbers, options, folder, pipe):
    """What a worker does. It stops early if a case has left the device unusable."""
    os.environ["JAX_PLATFORMS"] = "cpu"
    if options.simulate:
        os.environ["FUSELET_CACHE_DIR"] = folder  # Thousands of kernels would crowd out the user's.
    device = _device(options)
    check = Case.check_against_jax if options.jax else lambda case: case.check_compiled(device)
    cases = {n: _case(n, options) for n in numbers}
    comparisons, kernels = {}, []
    for number, case in cases.items() if options.simulate else ():
        pipe.send(("start", number))
        with suppress(Exception):  # `check` will meet it again.
            comparisons[number] = _unloaded_comparison(case, device, kernels)
    if kernels:
        pipe.send(("start", None))
        with suppress(CompilationError):  # Likewise.
            device.compiler.compile(kernels, device.target.architecture)
    for number, case in cases.items():
        pipe.send(("start", number))
        problem = _failure(comparisons.pop(number, None) or (lambda case=case: check(case)))
        pipe.send(("result", number, problem and f"{case}\n{problem}"))
        if problem:
            smaller = _shrunk(check, case, device)
            if smaller != case:
                pipe.send(("result", number, f"So does {smaller}"))
            if not _is_sound(device):
                return


def _device(options):
    if not options.simulate:
        return fl.devices("cpu" if options.jax else "gpu")[0]
    target = replace(simulator.SMALL, capability=divmod(options.architecture, 10))
    return simulator.device(target, order=simulator.Order(options.reverse, options.reverse))


def _unloaded_comparison(case, device, kernels):
    """Only plan, and add to the kernels: g++ builds hundreds at once in a fifth of the time."""

    def plan_only(program, donated):
        plan = compile_program(program, donated, device.target)
        kernels.extend(plan.kernels)
        loaded = cache(lambda: device.load(plan))
        return lambda arrays: loaded()(arrays)

    with mock.patch.object(device, "_compile", plan_only):
        return case.comparison(device)


def _failure(check, *arguments):
    try:
        check(*arguments)
    except Exception as error:
        lines = (line for line in str(error).splitlines() if line and not line.startswith("Case("))
        return f"{type(error).__name__}: " + "\n".join(lines)[:400]
    return None


def _is_sound(device):
    def probe():
        assert (fl.device_put(np.int32([1, 2]), device) * 2).tolist() == [2, 4]

    return not _failure(probe)


def _shrunk(check, case, device):
    """Leave out steps, transformations and settings for as long as the case still fails."""
    for field in "lowered", "stack", "steps", "donated":
        for item in getattr(case, field)[::-1]:
            if not _is_sound(device):  # Then every case would fail.
                return case
            rest = list(getattr(case, field))
            rest.remove(item)
            if _failure(check, smaller := replace(case, **{field: tuple(rest)})):
                case = smaller
    return case
