"""Decides whether a loop runs as one kernel, and which teams run it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fuselet._compiler.loop_kernels.candidates import candidates
from fuselet._compiler.loop_kernels.examples import SUPPORTED, Spreader, nested_equations
from fuselet._compiler.loop_kernels.kernel import LoopKernel, build
from fuselet._compiler.loop_kernels.operands import with_producers
from fuselet._compiler.loop_kernels.timing import as_launches, least_time
from fuselet._compiler.loops.as_while import CountedWhile
from fuselet._compiler.lowering.nodes import ExternCall, Task
from fuselet._compiler.plan import Target
from fuselet._compiler.rewrites.rewriter import Rewriter, Rules
from fuselet._control.scan.primitive import Scan
from fuselet._control.while_loop import AnyRunning, While
from fuselet._core.array import Array
from fuselet._core.primitive import Primitive
from fuselet._core.program import Equation, Program
from fuselet._core.types import Type
from fuselet._primitives.reduction import Maximum
from fuselet._transforms.edit import fresh

_BUSY_ELEMENTS = 4096  # A step with this many elements has the threads to compute its own xs.


class FusedLoop(Primitive):
    """A loop that is one kernel, with the work that makes its operands."""

    kernel: LoopKernel
    results: tuple[Type, ...]

    opaque_fields = ("kernel",)

    def types(self, *operands: Type) -> Sequence[Type]:
        return self.results


def _alone(loop: Scan | While, operands: Sequence[Type]) -> Program:
    inputs, outputs = tuple(fresh(operands)), tuple(fresh(loop.types(*operands)))
    return Program(inputs, [Equation(loop, inputs, outputs, None)], outputs)


def _obstacle(program: Program) -> str | None:
    for primitive, inputs, outputs, _ in nested_equations(program):
        if not isinstance(primitive, SUPPORTED):
            return f"`{primitive.name}` cannot run inside a kernel"
        if not (outputs and all(x.type.size for x in (*inputs, *outputs))):
            return "it has empty arrays"
        if isinstance(primitive, Scan) and not primitive.length:
            return "it has a scan of no steps"
    return None


def plan_loop(
    program: Program, operands: Program, rules: Rules, target: Target
) -> LoopKernel | str:
    """The fastest kernel for a program of one loop, or else why launches are better."""
    if obstacle := _obstacle(program):
        return obstacle
    tuning, launches = target.tuning, as_launches(program, target)
    best, limit = None, launches * tuning.loop_max_time_ratio
    allowed = [
        x for x in candidates(program, target) if x.threads * x.cluster >= tuning.loop_min_team
    ]
    for teams in sorted(allowed, key=lambda teams: least_time(program, teams, target)):
        if least_time(program, teams, target) < limit:
            kernel = build(program, operands, teams, rules, target)
            best, limit = (kernel, kernel.time) if kernel and kernel.time < limit else (best, limit)
    if best:
        return best
    if count := math.prod(axis.size for axis in Spreader(program).example_axes()) - 1:
        return f"each of its {count + 1:,} examples is too much work or code for one block"
    return "its steps mix all their elements, and are too much work or code for one block"


def note_loops(tasks: Sequence[Task], target: Target) -> None:
    """Say of each loop that launches kernels at every step why it is not one kernel."""
    for task in tasks:
        if isinstance(task, ExternCall) and isinstance(task.primitive, Scan | While):
            program = _alone(task.primitive, [x.type for x in task.operands])
            found = plan_loop(program, Program(program.inputs, (), program.inputs), (), target)
            reason = found if isinstance(found, str) else "launches were estimated to be faster"
            task.note = f"the loop is not one kernel: {reason}"


def loop_kernel_rules(target: Target, inner_rules: Rules) -> Rules:
    """`inner_rules` are the backend's own for the elementwise work in a kernel."""

    def fuse(rewriter: Rewriter, loop: Scan | While, *given: Array) -> Sequence[Array] | None:
        program = _alone(loop, [x.type for x in given])
        if isinstance(loop, CountedWhile) or _obstacle(program):
            return None
        xs = loop.parts(range(len(given)))[2] if isinstance(loop, Scan) else []
        busy = [k for k in xs if loop.body.input_types[k].size >= _BUSY_ELEMENTS]
        operands, arguments = with_producers(rewriter, given, busy)
        kernel = plan_loop(program, operands, inner_rules, target)
        if isinstance(kernel, str):
            return None
        return FusedLoop(kernel, program.output_types).bind(*arguments)

    return ((Scan, While), fuse), (AnyRunning, lambda _, any, x: Maximum(any.axes)(x))
