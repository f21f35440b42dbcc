"""Writes one team's share of a loop as statements.

    h = scan(lambda h, x: h * x, h, xs)     =>     h = load;  ahead = xs[0:16]
                                                   for chunk:  now = ahead;  ahead = the next 16
                                                       for x in now:  h = h * x

Each step would otherwise wait for its own load. A carry has one slot, which updates overwrite.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from fuselet._compiler.kernel_ir import expression as ir
from fuselet._compiler.kernel_ir.expression import TRUE, Expression, Substitution, both, inside
from fuselet._compiler.kernel_ir.index import ZERO, Index, counter, flatten, unflatten
from fuselet._compiler.loop_kernels.share import (
    WARP,
    AllGather,
    Numbers,
    Pool,
    Teams,
    TensorProduct,
)
from fuselet._compiler.loop_kernels.statements import (
    COLUMN,
    ITEM,
    TERM,
    UNROLLED_ITEMS,
    Choice,
    Fill,
    Forever,
    LeaveUnless,
    Multiply,
    PoolTeams,
    Prefetch,
    Reduce,
    Repeat,
    Send,
    Slot,
    Statement,
)
from fuselet._compiler.loop_kernels.stored import Stored, is_long_reduction, term_count
from fuselet._compiler.loop_kernels.timing import code_size
from fuselet._compiler.lowering.elements import Lowering, Place, combined, interleaved
from fuselet._compiler.lowering.graph import Graph
from fuselet._compiler.lowering.nodes import SCATTERS
from fuselet._compiler.plan import Target
from fuselet._control.cond import Cond
from fuselet._control.scan.primitive import Scan
from fuselet._control.while_loop import While
from fuselet._core import dtypes
from fuselet._core.integers import ceiling
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._core.types import Type
from fuselet._primitives.arithmetic import minimum
from fuselet._primitives.elementwise import select
from fuselet._primitives.indexing import DynamicUpdateSlice, Scatter
from fuselet._primitives.movement import Concatenate, Reduction, Slice, replaced

Reader = Callable[[Place], Expression]
Writer = Callable[[Index, Expression, int], None]  # It takes an offset, a value and the items.
_SHORT_LOOP = 16  # A loop of up to this many steps is unrolled whole, if its code is small.
_UNROLLED_CODE = 1500  # The instructions that unrolling a loop may lead to.
_CHUNKS_IN_L2 = 3
_MOST_AHEAD, _MOST_REGISTERS_AHEAD, _BYTES_IN_FLIGHT = 32, 64, 4 << 20


def _floor_power(count: int) -> int:
    return 1 << max(count, 1).bit_length() - 1


def read(slot: Slot, at: Place) -> Expression:
    is_safe = inside(at.offset, slot.rows * slot.size) is TRUE
    return ir.load(slot, slot.dtype, at.offset, TRUE if is_safe else at.guard)


class Scope(Lowering):
    """The elements of one program's values. An input or a stored value has a reader."""

    def __init__(self, program: Program, given: Sequence[Reader | Slot], target: Target) -> None:
        super().__init__(Graph(program, lambda *_: None, target), set())
        self.readers: dict[Atom, Reader] = {}
        self.slots: dict[Atom, Slot] = {}  # Only the program itself reads these.
        for x, source in zip(program.inputs, given, strict=True):
            self.define(x, source)

    def define(self, x: Variable, source: Reader | Slot) -> None:
        self.readers[x] = partial(read, source) if isinstance(source, Slot) else source
        if isinstance(source, Slot):
            self.slots[x] = source

    def reader(self, x: Atom) -> Reader:
        return partial(self.element, x)

    def element(self, atom: Atom, at: Place) -> Expression:
        if isinstance(atom, Variable) and atom in self.readers:
            return self.readers[atom](Place(ZERO) if atom.type.size == 1 else at)
        return super().element(atom, at)

    def slot_of(self, atom: Atom | None) -> Slot | None:
        return self.slots.get(atom) if isinstance(atom, Variable) else None


class Builder:
    def __init__(self, teams: Teams, target: Target) -> None:
        self.teams, self.target, self.threads = teams, target, teams.threads
        self.statements: list[Statement] = []
        self.loops = 0

    @contextmanager
    def body(self) -> Iterator[list[Statement]]:
        outer, self.statements = self.statements, []
        yield self.statements
        self.statements = outer

    def slot(self, type: Type) -> Slot:
        return Slot(type.dtype, type.size, line=next((n for n in type.shape[::-1] if n > 1), 1))

    def fill(self, slot: Slot, reader: Reader) -> Slot:
        at = counter(ITEM, size := slot.rows * slot.size)
        self.statements.append(Fill(slot, size, at, reader(Place(at))))
        return slot

    def program(
        self, program: Program, given: Sequence[Reader | Slot], stacks: Mapping[int, Writer] = {}
    ) -> tuple[Scope, Stored]:
        """Run a program's equations. It may overwrite the slots that it is given.

        If it is one scan, that writes the stacks at some positions straight to their writers.
        """
        scope, stored = Scope(program, given, self.target), Stored(program)
        for position, equation in enumerate(program.equations):
            primitive, inputs, outputs, _ = equation
            y = outputs[0]

            def owned(k: int, position: int = position, inputs: Sequence[Atom] = inputs) -> Slot:
                """A slot with an operand's values, to overwrite."""
                taken = scope.slot_of(stored.dies_at(position, k))
                return taken or self.fill(self.slot(inputs[k].type), scope.reader(inputs[k]))

            results: Sequence[Slot]
            if isinstance(primitive, Numbers):
                scope.define(y, partial(self.numbers, primitive))
            if y not in stored.values or isinstance(primitive, Numbers):
                continue
            if isinstance(primitive, Scan):
                results = self.scan(scope, equation, owned, stacks)
            elif isinstance(primitive, While):
                results = self.repeat(scope, equation, owned)
            elif isinstance(primitive, Cond):
                results = self.branch(scope, equation, partial(stored.dies_at, position))
            elif isinstance(primitive, Scatter | DynamicUpdateSlice):
                results = [self.update(scope, equation, owned(0))]
            elif isinstance(primitive, Concatenate):
                results = [self.pieces(scope, equation, primitive.axis)]
            elif isinstance(primitive, AllGather):
                results = [self.send(scope, equation, primitive)]
            elif isinstance(primitive, TensorProduct):
                results = [self.multiply(scope, equation)]
            elif isinstance(primitive, Pool) or is_long_reduction(equation):
                results = [self.reduce(scope, equation)]
            else:
                results = [self.fill(self.slot(y.type), partial(scope.computed, y))]
            for result, slot in zip(outputs, results, strict=True):
                scope.define(result, slot)
        return scope, stored

    def numbers(self, iota: Numbers, at: Place) -> Expression:
        counting = dtypes.int32 if iota.whole.type.size <= 2**31 else dtypes.int64
        number = Expression("number", counting, index=self.teams.offset(iota.whole, at.offset))
        return ir.converted(number, iota.share.dtype)

    def finish(self, scope: Scope, stored: Stored, slots: Sequence[Slot]) -> None:
        """Move a program's first outputs to slots, all at once, since they may read those slots."""
        moves = []
        for y, slot in zip(stored.program.outputs, slots, strict=False):
            now = scope.slot_of(stored.unshaped(y))
            if now is None or (now is not slot and now in slots):
                now = self.fill(self.slot(y.type), scope.reader(y))
            moves += [(slot, now)] * (now is not slot)
        for slot, now in moves:
            self.fill(slot, partial(read, now))

    def pieces(self, scope: Scope, equation: Equation, axis: int) -> Slot:
        (y,), start = equation.outputs, 0
        slot = self.slot(y.type)
        for x in equation.inputs:
            at = unflatten(item := counter(ITEM, x.type.size), x.type.shape)
            offset = flatten(replaced(at, axis, at[axis] + start), y.type.shape)
            self.statements.append(Fill(slot, x.type.size, offset, scope.element(x, Place(item))))
            start += x.type.shape[axis]
        return slot

    def send(self, scope: Scope, equation: Equation, gather: AllGather) -> Slot:
        _, (x,), (y,), _ = equation
        slot, item = replace(self.slot(y.type), is_sent=True), counter(ITEM, x.type.size)
        offset, value = self.teams.in_cluster(gather.whole, item), scope.element(x, Place(item))
        self.statements.append(Send(slot, x.type.size, offset, value))
        return slot

    def multiply(self, scope: Scope, equation: Equation) -> Slot:
        _, (left, right), (y,), _ = equation
        slot, (parts, columns, lines), terms = self.slot(y.type), y.type.shape, left.type.shape[1]

        def element(x: Atom, name: str) -> Expression:
            at = list(map(counter, (name, TERM), x.type.shape))
            return scope.element(x, Place.of(at, x.type.shape, TRUE))

        value, factor = element(left, ITEM), element(right, COLUMN)
        self.statements.append(
            Multiply(
                slot, lines, ZERO, value, factor=factor, columns=columns, terms=terms, parts=parts
            )
        )
        return slot

    def reduce(self, scope: Scope, equation: Equation) -> Slot:
        primitive, (x,), (y,), _ = equation
        slot, size, shape = self.slot(y.type), y.type.size, x.type.shape
        item = counter(ITEM, size)
        if isinstance(primitive, Pool):
            own = self.fill(self.slot(y.type), scope.reader(x))
            value, counts = read(own, Place(item)), self.teams.leads(primitive.whole)
            pool = PoolTeams(slot, size, item, value, reduction=primitive.reduction, counts=counts)
            self.statements.append(pool)
            return slot
        assert isinstance(primitive, Reduction)
        kind, terms = type(primitive), term_count(equation)
        along = tuple(shape[axis] for axis in primitive.axes)

        def term(item: Index, number: Index, guard: Expression = TRUE) -> Expression:
            at = interleaved(
                primitive.axes, unflatten(number, along), unflatten(item, y.type.shape)
            )
            return scope.element(x, Place.of(at, shape, guard))

        def reduced(into: Slot, value: Expression, terms: int, lanes: int) -> None:
            items, lanes = into.size, min(lanes, WARP, _floor_power(terms))
            self.statements.append(
                Reduce(
                    into,
                    items,
                    counter(ITEM, items),
                    value,
                    reduction=kind,
                    terms=terms,
                    lanes=lanes,
                )
            )

        spare = _floor_power(self.threads // size)
        if (warps := min(spare // WARP, _floor_power(terms // (2 * WARP)))) < 2:
            reduced(
                slot, term(item, counter(TERM, terms)), terms, min(spare, _floor_power(terms // 6))
            )
            return slot
        # Several warps share each result, and leave their parts for one of them.
        wide, each = dtypes.widened(slot.dtype), ceiling(terms, warps)
        part, parts = counter(ITEM, size * warps), Slot(wide, size * warps)
        number = part % warps * each + counter(TERM, each)
        found = inside(number, terms)
        clamped = ir.as_position(_at_most(number, terms - 1), terms) if terms % warps else number
        value = ir.converted(term(part // warps, clamped), wide)
        nothing = ir.constant(primitive.identity(wide), wide)
        reduced(parts, ir.apply(select, wide, found, value, nothing), each, WARP)
        reduced(slot, read(parts, Place(item * warps + counter(TERM, warps))), warps, 1)
        return slot

    def update(self, scope: Scope, equation: Equation, slot: Slot) -> Slot:
        primitive, (x, updates, *indices), _, _ = equation
        at, shape = Place(counter(ITEM, updates.type.size)), x.type.shape
        coordinates, value = at.coordinates(updates.type.shape), scope.element(updates, at)
        guard, collides = TRUE, False
        if isinstance(primitive, Scatter):
            to, guard = scope.addressed(primitive.batch_axes, shape, indices, coordinates, TRUE)
            lookups = indices[0].type.shape[primitive.batch_axes :]
            collides = not primitive.unique and any(count > 1 for count in lookups)
            if combiner := SCATTERS[primitive.combiner]:
                value = combined(combiner, [read(slot, Place(flatten(to, shape), guard)), value])
        else:
            to = scope.shifted(coordinates, indices, updates.type.shape, shape)
        fill = Fill(slot, updates.type.size, flatten(to, shape), value, guard, collides)
        self.statements.append(fill)
        return slot

    def branch(
        self, scope: Scope, equation: Equation, dying: Callable[[int], Variable | None]
    ) -> list[Slot]:
        """A result takes over the slot of an operand that some branch returns unchanged."""
        cond, (index, *operands), outputs, _ = equation
        given: list[Reader | Slot] = [scope.reader(x) for x in operands]
        slots = [self.slot(y.type) for y in outputs]
        taken: set[int] = set()
        for program in cond.programs:
            for n, y in enumerate(program.outputs):
                k = next((k for k, x in enumerate(program.inputs) if x is y), None)
                is_free = k is not None and n not in taken and not isinstance(given[k], Slot)
                if k is not None and is_free and (slot := scope.slot_of(dying(k + 1))):
                    given[k] = slots[n] = slot
                    taken.add(n)
        branches = []
        for program in cond.programs:
            with self.body() as body:
                self.finish(*self.program(program, given), slots)
            branches.append(body)
        self.statements.append(Choice(scope.element(index, Place(ZERO)), branches))
        return slots

    def repeat(self, scope: Scope, equation: Equation, owned: Callable[[int], Slot]) -> list[Slot]:
        loop, inputs, _, _ = equation
        assert isinstance(loop, While)
        consts = [scope.reader(x) for x in inputs[: loop.consts]]
        carries = [owned(k) for k in range(loop.consts, len(inputs))]
        with self.body() as body:
            test, _ = self.program(loop.condition, [*consts, *(partial(read, x) for x in carries)])
            body.append(LeaveUnless(test.element(loop.condition.outputs[0], Place(ZERO))))
            self.finish(*self.program(loop.body, [*consts, *carries]), carries)
        self.statements.append(Forever(body))
        return carries

    def scan(
        self,
        scope: Scope,
        equation: Equation,
        owned: Callable[[int], Slot],
        writers: Mapping[int, Writer],
    ) -> list[Slot]:
        scan, inputs, _, _ = equation
        assert isinstance(scan, Scan)
        self.loops += 1
        name, (consts, carried, xs) = f"step{self.loops}", scan.parts(range(len(inputs)))
        step, carries = counter(name, scan.length), list(map(owned, carried))
        given: list[Reader | Slot] = [*(scope.reader(inputs[k]) for k in consts), *carries]
        stacks = [self.slot(type) for type in scan.body.output_types[scan.carries :]]

        def row(x: Atom, at: Place) -> Expression:
            return scope.element(
                x, Place(step * (x.type.size // scan.length) + at.offset, at.guard)
            )

        given += [partial(row, inputs[k]) for k in xs]
        program, rows = _with_slices_given(scan.body, len(xs)), Scope(scan.body, given, self.target)
        with self.body() as fetches:
            del given[len(given) - len(xs) :]
            for x in program.inputs[len(given) :]:
                is_small = x.type.size <= (
                    UNROLLED_ITEMS if self.threads == 1 else 8 * self.threads
                )
                given.append(
                    self.fill(self.slot(x.type), rows.reader(x)) if is_small else rows.reader(x)
                )
        with self.body() as body:
            inner, stored = self.program(program, given)
            for n, stack in enumerate(stacks, scan.carries):
                stack.rows, item = scan.length, counter(ITEM, stack.size)
                value = inner.element(scan.body.outputs[n], Place(item))
                if n in writers:
                    writers[n](step * stack.size + item, value, stack.size)
                else:
                    body.append(Fill(stack, stack.size, step * stack.size + item, value))
            self.finish(inner, stored, carries)
        self.steps(scan, name, [x for x in fetches if isinstance(x, Fill)], body)
        return carries + stacks

    def steps(self, scan: Scan, name: str, fetches: list[Fill], body: list[Statement]) -> None:
        """Repeat a scan's body, with what its fetches read from global memory loaded ahead."""
        length, code = scan.length, code_size([*fetches, *body], self.threads) + 1

        def time(count: Index) -> Index:
            return length - 1 - count if scan.reverse else count

        def plain(start: int, is_unrolled: bool) -> None:
            index, turn = time(counter(f"{name}_turn", length - start) + start), f"{name}_turn"
            whole = [*fetches, *body]
            self.statements.append(Repeat(turn, length - start, whole, is_unrolled, name, index))

        loads = [(x, fetch.items) for fetch in fetches for x in fetch.loads if _is_far(x, name)]
        is_short = length <= _SHORT_LOOP and length * code <= _UNROLLED_CODE
        registers = sum(ceiling(n, self.threads) * ceiling(x.dtype.itemsize, 4) for x, n in loads)
        if is_short or not 0 < registers <= _MOST_REGISTERS_AHEAD:
            return plain(0, is_short)
        wanted = _BYTES_IN_FLIGHT // (4 * registers * self.teams.count * self.threads)
        limits = _MOST_AHEAD, _MOST_REGISTERS_AHEAD // registers, _UNROLLED_CODE // code, length
        wanted = (
            min(wanted, 8 * WARP // self.threads) if self.threads > 1 else wanted
        )  # Its steps are slow.
        depth = max(1, min(*limits, max(wanted, 1 + (self.threads < 8 * WARP))))
        depth = next((n for n in range(depth, 2 * depth // 3, -1) if length % n == 0), depth)
        chunks, within = length // depth, f"{name}_within"
        chunk, turn = counter(f"{name}_chunk", chunks), counter(within, depth)
        ahead, now = (
            {x: Slot(x[0].dtype, x[1], depth, is_raw=True) for x in loads} for _ in range(2)
        )

        def place(items: int) -> Index:
            return turn * items + counter(ITEM, items)

        def in_chunk(number: Index) -> Substitution:
            def guarded(slot: Slot, dtype: dtypes.DType, at: Index, own: Expression) -> Expression:
                return ir.load(slot, dtype, at, both(inside(number, chunks), own))

            return Substitution({name: time(number * depth + turn)}, guarded)

        def loading(number: Index) -> Repeat:
            at = in_chunk(number)
            fills = [Fill(slot, n, place(n), at(x)) for (x, n), slot in ahead.items()]
            return Repeat(within, depth, fills, True)

        def prefetching(number: Index) -> Repeat:
            far = [(in_chunk(number)(x), n) for x, n in ahead]
            hints = [
                Prefetch(x.detail, n, x.index, TRUE, both(*x.operands)) for x, n in far if x.index
            ]
            return Repeat(within, depth, hints, True)

        def fetched(fetch: Fill) -> Fill:
            at, early = Place(place(fetch.items)), Substitution({})
            early.done = {x: read(slot, at) for (x, n), slot in now.items() if n == fetch.items}
            return Fill(fetch.slot, fetch.items, fetch.offset, early(fetch.value))

        arrivals = [
            Fill(now[x], x[1], place(x[1]), read(ahead[x], Place(place(x[1])))) for x in now
        ]
        index = time(chunk * depth + turn)
        # If registers cannot cover the memory's latency, they need only cover that of L2.
        lacks_registers = self.threads == 1 and wanted > depth and chunks > 2 * _CHUNKS_IN_L2
        each = [
            Repeat(within, depth, arrivals, True),
            loading(chunk + 1),
            *([prefetching(chunk + _CHUNKS_IN_L2)] if lacks_registers else []),
            Repeat(within, depth, [*map(fetched, fetches), *body], True, name, index),
        ]
        self.statements += [loading(ZERO), Repeat(f"{name}_chunk", chunks, each)]
        return plain(chunks * depth, False) if length % depth else None


def _with_slices_given(body: Program, count: int) -> Program:
    """The body with each of its last inputs replaced by its slices, if it reads nothing else."""
    first, slices = len(body.inputs) - count, defaultdict[Atom, list[Variable]](list)
    for primitive, inputs, outputs, _ in body.equations:
        if isinstance(primitive, Slice) and isinstance(inputs[0], Variable):
            slices[inputs[0]] += outputs
    parts = [
        y
        for x in body.inputs[first:]
        for y in (slices[x] if len(slices[x]) == body.use_counts[x] else [x])
    ]
    equations = [equation for equation in body.equations if equation.outputs[0] not in parts]
    return Program([*body.inputs[:first], *parts], equations, body.outputs)


def _is_far(load: Expression, step: str) -> bool:
    """Whether it reads global memory at each step, at an address that is known in advance."""
    is_direct = not any(x.kind == "load" for x in ir.ordered(load.parts))
    return load.detail.is_global and is_direct and step in load.counters


def _at_most(number: Index, most: int) -> Expression:
    value = Expression("number", dtypes.int32, index=number)
    return ir.apply(minimum, dtypes.int32, value, ir.constant(most, dtypes.int32))
