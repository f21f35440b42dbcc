"""Plans loops and branches. A body is planned once, and then bound to its caller's buffers.

    h = scan(lambda h, x: tanh(h + x), h, xs)      =>      launch(h, xs + 0)
                                                           launch(h, xs + 1024)  ...

A scan is unrolled in this way. A while loop or a branch becomes one step that holds other steps.
If a branch's result or a scan's stack has the address of the operand that it is an update of, the
body is planned with that operand donated.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from fuselet._compiler import plan
from fuselet._compiler.backend import ExternKernel, Views
from fuselet._compiler.lowering.graph import UPDATES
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
from fuselet._core.program import Program, Variable
from fuselet._core.types import Type
from fuselet._primitives.movement import Reshape

# Plans a body. Each output gets its own buffer, or that of the input that is donated to it.
Planner = Callable[[Program, Mapping[int, int]], Plan]
_ALIGNMENT = 16  # Extern kernels and the widest vector loads assume this alignment, in bytes.


def _assumed_aligned(step: Step) -> Iterator[Pointer]:
    """The pointers whose buffers a step needs to be aligned."""
    if isinstance(step, plan.LibraryStep) or (isinstance(step, plan.GemmStep) and step.scales):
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


def _sources(program: Program) -> dict[int, int]:
    """Maps each output that is an input, unchanged or updated in part, to that input."""
    sources: dict[Variable, int] = {x: k for k, x in enumerate(program.inputs)}
    for primitive, inputs, outputs, _ in program.equations:
        is_update = isinstance(primitive, (Reshape, *UPDATES))
        for n, k in ({0: 0} if is_update else _updates(primitive, len(inputs))).items():
            if isinstance(x := inputs[k], Variable) and x in sources:
                sources[outputs[n]] = sources[x]
    results = enumerate(program.outputs)
    return {n: sources[y] for n, y in results if isinstance(y, Variable) and y in sources}


def _updates(primitive: Primitive, count: int) -> dict[int, int]:
    """Maps results of a loop or a branch to the operands that they could overwrite."""
    pairs: list[tuple[int, int]] = []
    if isinstance(primitive, While):
        pairs += enumerate(range(primitive.consts, count))
    elif isinstance(primitive, Scan):
        first, carries = primitive.consts, primitive.carries
        pairs += enumerate(range(first, first + carries))
        pairs += [(n, k) for n, k in _sources(primitive.body).items() if k >= first + carries]
    elif isinstance(primitive, Cond):
        pairs += [(n, k + 1) for body in primitive.branches for n, k in _sources(body).items()]
    updates: dict[int, int] = {}
    taken: set[int] = set()
    for n, k in pairs:
        if n not in updates and k not in taken:
            updates[n] = k
            taken.add(k)
    return updates


def _shared(operands: Views, results: Views) -> dict[int, int]:
    """Maps each operand that has the address of a result to that result."""
    places = {view.pointer: n for n, view in enumerate(results)}
    return {k: places[view.pointer] for k, view in enumerate(operands) if view.pointer in places}


def _scan(
    planner: Planner, scan: Scan, operands: Views, results: Views, target: Target
) -> list[Step]:
    consts, homes = _addresses(operands[: scan.consts]), _addresses(results[: scan.carries])
    inputs = [*operands[: scan.consts], *results[: scan.carries], *operands[len(consts + homes) :]]
    body = _Body(planner(scan.body, _shared(inputs, results)))
    # A carry that is not updated in place goes back and forth between two buffers.
    ends = zip(homes, body.plan.inputs[scan.consts :], body.plan.outputs, strict=False)
    carries, others = homes, [home if y is x else body.spares[y] for home, x, y in ends]

    def rows(views: Views, time: int) -> list[Pointer]:
        sizes = (Type(view.shape[1:], view.dtype).nbytes for view in views)
        return [view.pointer + time * size for view, size in zip(views, sizes, strict=True)]

    steps: list[Step] = []
    for time in range(scan.length)[:: -1 if scan.reverse else 1]:
        xs = rows(operands[scan.consts + scan.carries :], time)
        ys = rows(results[scan.carries :], time)
        steps += body.steps([*consts, *carries, *xs], [*others, *ys])
        carries, others = others, carries
    strays = ((home, now) for home, now in zip(homes, carries, strict=True) if home != now)
    return steps + [Copy(home, now, n) for home, now in strays if (n := now.buffer.type.nbytes)]


def _while(
    planner: Planner, loop: While, operands: Views, results: Views, target: Target
) -> list[Step]:
    carries = _addresses(results)
    inputs = [*_addresses(operands[: loop.consts]), *carries]
    flag = Pointer(Buffer(Type((), dtypes.bool_)))
    test = _Body(planner(loop.condition, {})).steps(inputs, [flag])
    donated = {loop.consts + n: n for n in range(len(carries))}
    body = _Body(planner(loop.body, donated)).steps(inputs, carries)
    return [*test, plan.WhileStep(flag, (*body, *test), loop.parameters.get("trip_count"))]


def _cond(
    planner: Planner, cond: Cond, operands: Views, results: Views, target: Target
) -> list[Step]:
    index, *inputs = _addresses(operands)
    donated, outputs = _shared(operands[1:], results), _addresses(results)
    bodies = (_Body(planner(branch, donated)) for branch in cond.branches)
    return [plan.SwitchStep(index, tuple(tuple(body.steps(inputs, outputs)) for body in bodies))]


def control_kernel(primitive: Primitive, count: int, planner: Planner) -> ExternKernel | None:
    """The extern kernel for a loop or a branch with `count` operands."""
    if not isinstance(primitive, Scan | While | Cond):
        return None
    updates = _updates(primitive, count)
    if isinstance(primitive, While):
        return ExternKernel(partial(_while, planner), updates=updates)
    if isinstance(primitive, Cond):
        return ExternKernel(partial(_cond, planner), updates=updates, uncopied=list(updates))
    stacks = [n for n in updates if n >= primitive.carries]
    return ExternKernel(partial(_scan, planner), updates=updates, uncopied=stacks)
