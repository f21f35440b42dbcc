"""Plans loops and branches. A body is planned once, and then bound to its caller's buffers.

    h = scan(lambda h, x: tanh(h + x), h, xs)      =>      launch(h, xs + 0)
                                                           launch(h, xs + 1024)  ...

A scan is unrolled in this way. A while loop or a branch becomes one step that holds other steps.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from fuselet._compiler import plan
from fuselet._compiler.backend import ExternKernel, Views
from fuselet._compiler.plan import (
    Buffer,
    Copy,
    Launch,
    Plan,
    Pointer,
    Step,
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

# Plans a body. Each output gets its own buffer, or that of the input that is donated to it.
Planner = Callable[[Program, Mapping[int, int]], Plan]
_ALIGNMENT = 16  # Extern kernels and the widest vector loads assume this alignment, in bytes.


def _assumed_aligned(step: Step) -> Iterator[Pointer]:
    """The pointers whose buffers a step needs to be aligned."""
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
        """The steps for these addresses. A carry has the same address as an input and as an output.

        A slice of a scan's stack is copied through a spare buffer if it is misaligned for a step.
        """
        places, fetches, copies = dict(self.temporaries), list[Step](), list[Step]()
        for buffer, address in zip(self.plan.inputs, inputs, strict=True):
            places[buffer] = self.spares[buffer] if self._is_misplaced(buffer, address) else address
            if places[buffer] != address:
                fetches.append(Copy(places[buffer], address, buffer.type.nbytes))
        taken = set(inputs)
        for buffer, address in zip(self.plan.outputs, outputs, strict=True):
            if buffer not in places:  # A carry that is not updated in place needs a spare too.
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
    body = _Body(planner(scan.body, _carried(scan.consts, scan.carries)))
    consts, carries = _addresses(operands[: scan.consts]), _addresses(results[: scan.carries])

    def rows(views: Views, time: int) -> list[Pointer]:
        sizes = (Type(view.shape[1:], view.dtype).nbytes for view in views)
        return [view.pointer + time * size for view, size in zip(views, sizes, strict=True)]

    steps: list[Step] = []
    for time in range(scan.length)[:: -1 if scan.reverse else 1]:
        xs = rows(operands[scan.consts + scan.carries :], time)
        ys = rows(results[scan.carries :], time)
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
    return [*test, plan.WhileStep(flag, (*body, *test), loop.parameters.get("trip_count"))]


def _cond(
    planner: Planner, cond: Cond, operands: Views, results: Views, target: Target
) -> list[Step]:
    index, *inputs = _addresses(operands)
    bodies, outputs = (_Body(planner(branch, {})) for branch in cond.branches), _addresses(results)
    return [plan.SwitchStep(index, tuple(tuple(body.steps(inputs, outputs)) for body in bodies))]


def control_kernel(primitive: Primitive, count: int, planner: Planner) -> ExternKernel | None:
    """The extern kernel for a loop or a branch with `count` operands."""
    if isinstance(primitive, Scan):
        updates = {k: primitive.consts + k for k in range(primitive.carries)}
        return ExternKernel(partial(_scan, planner), updates=updates)
    if isinstance(primitive, While):
        updates = {k: primitive.consts + k for k in range(count - primitive.consts)}
        return ExternKernel(partial(_while, planner), updates=updates)
    return ExternKernel(partial(_cond, planner)) if isinstance(primitive, Cond) else None
