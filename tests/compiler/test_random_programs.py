"""The fuzzer: random programs agree between the compiled path, the NumPy backend and JAX.

`tests/fuzzing` makes the programs, and `python -m fuzzing` runs more of them.
"""

import ast
import importlib
import pkgutil
import re
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import simulator
from compiler.planning import Planner, kind
from fuselet._compiler import plan
from fuselet._compiler.fusion import fuser, group
from fuselet._compiler.lowering import elements
from fuselet._compiler.plan import Step, walk
from fuselet._compiler.scheduling import memory
from fuselet._core.primitive import Primitive
from fuselet._cuda import backend
from fuselet._cuda.backend import compile_program
from fuselet._primitives.elementwise import Convert
from fuselet._transforms.stage import Stager
from fuzzing.cases import Case

CASES = range(400)
# A mesh of one rank does without these, so they are left to `tests/parallel`.
BETWEEN_PROCESSES = {"Exchange", "Collective", "Local", "Global"}
BETWEEN_PROCESSES |= {"Constrain", "Inspect", "PlacedExchange", "Prefetch"}


@pytest.mark.table
@pytest.mark.parametrize("number", CASES)
def test_the_compiled_path_agrees_with_numpy(cuda_device, number):
    Case.numbered(number).check_compiled(cuda_device)


@pytest.mark.table
@pytest.mark.parametrize("number", CASES[-24:])
def test_calls_without_jit_agree_with_numpy(cuda_device, number):
    case = Case.numbered(number)
    case.assert_agree(case.run_eagerly(cuda_device), case.run("cpu"))


@pytest.mark.table
@pytest.mark.parametrize("number", CASES[:100])
def test_numpy_agrees_with_jax(number):
    Case.numbered(number).check_against_jax()


@settings(max_examples=10, suppress_health_check=list(HealthCheck))
@given(st.randoms(use_true_random=False).map(Case.drawn))
def test_a_case_that_hypothesis_can_shrink(cuda_device, case):
    case.check_compiled(cuda_device)


def test_alike_maps_whose_results_nothing_reads_are_not_batched(cuda_device):
    names = "reduce", "pad", "reshape", "scatter", "functions", "join", "functions"
    seeds = 691754, 383083, 795957, 624929, 390344, 730546, 596537
    steps, lowered = tuple(zip(names, seeds, strict=True)), ("materialising",)
    Case(85837, (24,), ("float32",), steps, ("grad",), (), lowered, False).check_compiled(
        cuda_device
    )


def test_a_row_kernel_whose_reductions_nothing_reads(cuda_device):
    names, seeds = ("tensor_cores", "reduce", "halves"), (113937, 445171, 161533)
    steps = (*zip(names, seeds, strict=True), ("ragged", 506408), ("pad", 798064))
    Case(932695, (1, 16, 130), ("float32",), steps, (), (0,), (), False).check_compiled(cuda_device)


def planned(case):
    trace = case.traced()
    device = Planner(simulator.SMALL)
    with case.settings(device):
        return compile_program(trace._program, trace._donated, device.target)


def primitives():
    """The classes that have no subclasses, among those that tracing can make."""
    for package in (
        f"fuselet.{name}" for name in ("_primitives", "_control", "_composite", "_spmd")
    ):
        for module in pkgutil.walk_packages(
            importlib.import_module(package).__path__, f"{package}."
        ):
            for value in vars(importlib.import_module(module.name)).values():
                is_primitive = isinstance(value, type) and issubclass(value, Primitive)
                if is_primitive and not value.__subclasses__():
                    yield value.__name__


def kernel_names(tree):
    """The words that a module may give as the first argument of `named_kernel` or the like."""
    nodes = list(ast.walk(tree))
    for call in (node for node in nodes if isinstance(node, ast.Call) and node.args):
        if (name := ast.unparse(call.func)) == "step" or name.endswith(
            ("kernel", "launch", "launch_mainloop")
        ):
            places = [first := call.args[0]]
            for node in nodes if isinstance(first, ast.Name) else ():
                if isinstance(node, ast.Assign) and first.id in ast.unparse(node.targets[0]):
                    places.append(node.value)
            if not isinstance(first, ast.Call):
                yield from re.findall(r"'([a-z]\w+)'", " ".join(map(ast.unparse, places)))


def schedules():
    """Every kind of step and of kernel. They are read from the source, so none is forgotten."""
    classes = (value for value in vars(plan).values() if isinstance(value, type))
    yield from {each.__name__ for each in classes if issubclass(each, Step)} - {"Step", "Launch"}
    root = Path(backend.__file__).parent
    for path in [*root.glob("codegen/**/*.py"), *root.glob("kernels/**/*.py")]:
        yield from kernel_names(ast.parse(path.read_text()))
    yield from ("attention_dq", "attention_dk", "attention_dv", "attention_dk_dv", "flip")
    yield from ("bias", "addend", "tensor", "row", "1x128", "128x128")  # Of cuBLASLt's products.


def kinds(step):
    yield kind(step)
    if isinstance(step, plan.GemmStep):
        yield from step.scalings
        yield from (name for name in ("bias", "addend") if getattr(step, name))


def test_every_primitive_and_every_schedule_is_reached():
    listed = set(schedules())
    # No `jit` has an `EagerCall`, and only the adapter for JAX's libraries makes a `Macro`.
    unmet = {*primitives(), *listed} - BETWEEN_PROCESSES - {"EagerCall", "Macro"}
    record = Stager.record

    def noting(stager, primitive, operands):
        unmet.discard(type(primitive).__name__)
        return record(stager, primitive, operands)

    with mock.patch.object(Stager, "record", noting):
        for case in map(Case.numbered, CASES):
            if unmet & listed:
                met = {name for step in walk(planned(case).steps) for name in kinds(step)}
                assert met <= listed, f"`schedules` does not find {sorted(met - listed)}"
                unmet -= met
            elif unmet:
                case.traced()
    assert not unmet, f"add a step to tests/fuzzing that makes {sorted(unmet)}"


def lay_out_on_top(stages, elsewhere):
    offsets, size = memory.lay_out(stages, elsewhere)
    return dict.fromkeys(offsets, 0), size


def shifted_a_step_short(lowering, at, starts, block, whole, shifted=elements.Lowering.shifted):
    shorter = tuple(max(size, extent - 1) for size, extent in zip(block, whole, strict=True))
    return shifted(lowering, at, starts, block, shorter)


def never_rounding(lowering, value, at, computed=elements.Lowering.computed):
    made = computed(lowering, value, at)
    if isinstance(made.detail, Convert) and made.dtype.itemsize == 4:
        (narrow,) = made.operands
        if isinstance(narrow.detail, Convert) and narrow.operands[0].dtype == made.dtype:
            return narrow.operands[0]
    return made


def overwritable_when_alike(task, result):
    return [x for x in task.reads if x.type.nbytes == result.type.nbytes]


BUGS = {
    "live buffers overlap": mock.patch("fuselet._compiler.pipeline.lay_out", lay_out_on_top),
    "a reader joins any producer": mock.patch.object(fuser, "_reads_in_place", lambda *_: True),
    "a block stops short": mock.patch.object(elements.Lowering, "shifted", shifted_a_step_short),
    "a cast is dropped": mock.patch.object(elements.Lowering, "computed", never_rounding),
    "an operand is overwritten early": mock.patch.object(
        group.FusionGroup, "overwritable", overwritable_when_alike
    ),
}


def summary(made):
    return [kernel.name for kernel in made.kernels], made.arena_bytes, [*made.offsets.values()]


@pytest.mark.table
@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug, monkeypatch):
    """On the simulator, where a wild kernel harms nothing. Crashes of the compiler do not count."""
    monkeypatch.setenv("FUSELET_PLAN_CACHE", "0")  # It would hide the bug, or keep it for others.
    device = simulator.device()
    for case in sorted(map(Case.numbered, CASES), key=lambda case: len(case.steps)):
        made = planned(case)
        if made.may_not_end or any(isinstance(step, plan.WhileStep) for step in walk(made.steps)):
            continue  # A wrong value could keep its loop running for ever.
        sound = summary(made)
        with BUGS[bug]:
            try:
                if summary(planned(case)) == sound:
                    continue
                got = case.run(device)
            except Exception:
                continue
        try:
            case.assert_agree(got, case.run("cpu"))
        except AssertionError:
            return
    pytest.fail("no program gave a wrong answer")
