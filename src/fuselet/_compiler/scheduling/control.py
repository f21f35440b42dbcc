"""Loops and branches. A body is planned once, and then laid over its caller's buffers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from fuselet._compiler import plan
from fuselet._compiler.backend import ExternKernel
from fuselet._compiler.plan import (
    Buffer,
    Copy,
    Launch,
    Plan,
    Pointer,
    Step,
    Strided,
    Target,
    moved,
    pointers,
    walk,
)
from fuselet._control.cond import Cond
from fuselet._control.scan.primitive import Scan
from fuselet._control.while_loop import While
from fuselet._core import dtypes
from fuselet._core.primitive import Primitive
from fuselet._core.program import Program
from fuselet._core.types import Type

# Plans a body whose outputs have buffers of their own, or those of the inputs donated to them.
Planner = Callable[[Program, Mapping[int, int]], Plan]
Views = Sequence[Strided]
_ALIGNMENT = 16  # Bytes, for TMA, cuBLASLt's scales and the widest loads.


def _assumed_aligned(step: Step) -> Iterator[Pointer]:
    """The pointers whose buffers a step needs on a 16-byte boundary, whatever their size."""
    if isinstance(step, plan.GemmStep) and step.scales:
        yield from pointers(step)
    elif isinstance(step, Launch) and not step.kernel.any_alignment:
        yield from (x for x in pointers(step) if x.buffer.type.nbytes > _ALIGNMENT)


class _Body:
    def __init__(self, planned: Plan) -> None:
        self.plan = planned
        scratch = Pointer(Buffer(Type((planned.arena_bytes,), dtypes.uint8)))
        self.temporaries = {buffer: scratch + offset for buffer, offset in planned.offsets.items()}
        ends = (*planned.inputs, *planned.outputs)
        self.spares = {buffer: Pointer(Buffer(buffer.type)) for buffer in ends}
        self.aligned = {x.buffer for step in walk(planned.steps) for x in _assumed_aligned(step)}

    def _is_misplaced(self, buffer: Buffer, address: Pointer) -> bool:
        return buffer in self.aligned and address.offset % _ALIGNMENT != 0

    def steps(self, inputs: Sequence[Pointer], outputs: Sequence[Pointer]) -> list[Step]:
        """Run on these addresses. A carry has the same address as an input and as an output.

        A slice of a scan's stack goes by a spare buffer if it is not as aligned as a step needs.
        """
        places, fetches, copies = dict(self.temporaries), list[Step](), list[Step]()
        for buffer, address in zip(self.plan.inputs, inputs, strict=True):
            places[buffer] = self.spares[buffer] if self._is_misplaced(buffer, address) else address
            if places[buffer] != address:
                fetches.append(Copy(places[buffer], address, buffer.type.nbytes))
        taken = set(inputs)
        for buffer, address in zip(self.plan.outputs, outputs, strict=True):
            if buffer not in places:  # A carry that could not be updated in place goes by a spare.
                indirect = address in taken or self._is_misplaced(buffer, address)
                places[buffer] = self.spares[buffer] if indirect else address
            if places[buffer] != address and buffer.type.nbytes:
                copies.append(Copy(address, places[buffer], buffer.type.nbytes))
        return [*fetches, *moved(self.plan.steps, places), *copies]


def _addresses(views: Views) -> list[Pointer]:
    return [view.pointer for view in views]


def _carried(consts: int, carries: int) -> dict[int, int]:
    return {consts + k: k for k in range(carries)}


def _scan(
    planner: Planner, scan: Scan, operands: Views, results: Views, target: Target
) -> list[Step]:
    """Unrolled: every step has the same kernels, and addresses of its own."""
    body = _Body(planner(scan.body, _carried(scan.consts, scan.carries)))
    consts, carries = _addresses(operands[: scan.consts]), _addresses(results[: scan.carries])

    def rows(views: Views, time: int) -> list[Pointer]:
        sizes = (Type(view.shape[1:], view.dtype).nbytes for view in views)
        return [view.pointer + time * size for view, size in zip(views, sizes, strict=True)]

    steps: list[Step] = []
    for time in range(scan.length)[:: -1 if scan.reverse else 1]:
        xs, ys = (
            rows(operands[scan.consts + scan.carries :], time),
            rows(results[scan.carries :], time),
        )
        steps += body.steps([*consts, *carries, *xs], [*carries, *ys])
    return steps


def _while(
    planner: Planner, loop: While, operands: Views, results: Views, target: Target
) -> list[Step]:
    carries = _addresses(results)
    inputs = [*_addresses(operands[: loop.consts]), *carries]
    flag = Pointer(Buffer(Type((), dtypes.bool_)))
    test = _Body(planner(loop.condition, {})).steps(inputs, [flag])
    body = _Body(planner(loop.body, _carried(loop.consts, len(carries)))).steps(inputs, carries)
    return [*test, plan.WhileStep(flag, (*body, *test))]


def _cond(
    planner: Planner, cond: Cond, operands: Views, results: Views, target: Target
) -> list[Step]:
    index, *inputs = _addresses(operands)
    bodies = (_Body(planner(branch, {})) for branch in cond.branches)
    return [
        plan.SwitchStep(index, tuple(tuple(b.steps(inputs, _addresses(results))) for b in bodies))
    ]


def control_kernel(primitive: Primitive, count: int, planner: Planner) -> ExternKernel | None:
    """The routine for a loop or a branch with `count` operands."""
    if isinstance(primitive, Scan):
        updates = {k: primitive.consts + k for k in range(primitive.carries)}
        return ExternKernel(partial(_scan, planner), updates=updates)
    if isinstance(primitive, While):
        updates = {k: primitive.consts + k for k in range(count - primitive.consts)}
        return ExternKernel(partial(_while, planner), updates=updates)
    return ExternKernel(partial(_cond, planner)) if isinstance(primitive, Cond) else None
