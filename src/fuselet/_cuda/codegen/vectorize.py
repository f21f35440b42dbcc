"""What all schedules share: the C++ with which a thread loads, computes and stores one vector."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import NamedTuple

from fuselet._compiler.kernel_ir.expression import TRUE, Expression, KernelBody, Store
from fuselet._compiler.kernel_ir.index import ZERO
from fuselet._compiler.kernel_ir.vectors import LANE, VectorBody, vectorized
from fuselet._compiler.plan import Kernel
from fuselet._core.dtypes import DType
from fuselet._cuda.codegen.scalar_ops import FUNCTORS, c_type, register_type
from fuselet._cuda.codegen.writer import Writer, pointer
from fuselet._cuda.launch import entry_point, named_kernel
from fuselet._primitives.movement import Reduction
from fuselet._primitives.packing import Saturate

_REDUCTION_RANK = 1000  # A kernel is named after its reductions before any other operation.
_NARROW_REACH = 1 << 31  # From here on, offsets take 64 bits.


def offset_type(body: KernelBody, expressions: Sequence[Expression]) -> str:
    indices = [x.index for x in expressions if x.index] + [s.offset for s in body.stores]
    return type_reaching(max(body.rows * body.columns, *(x.max_magnitude for x in indices)))


def type_reaching(reach: int) -> str:
    return "u32" if reach < _NARROW_REACH else "u64"


class Accumulator(NamedTuple):
    """An accumulator: the C++ variable, and what is reduced into it at each element."""

    target: str
    reduction: type[Reduction]
    value: Expression
    fuses: bool = False  # Whether the value is a product that needs no rounding before its sum.


class Counter(NamedTuple):
    """A counter's C++ value in terms of `step`, and its limit if a step may pass that."""

    name: str
    value: str
    limit: str | int | None
    least: str = ""  # A step with a lower value does not count.


def stepping(
    writer: Writer, name: str, tile: str, span: int, within: str, limit: str | int
) -> Counter:
    """A counter that goes through the `span` values from `tile`, of which there must be enough.

    The last tile is moved back to end at the limit. Unlike clamping each step, that leaves the
    steps' addresses a constant apart.
    """
    start, offset = writer.fresh("start"), writer.offset_type
    writer.line(f"const {offset} {start} = min({offset}({tile}), {offset}({limit} - {span}));")
    return Counter(name, f"{start} + {within}", None, tile)


class Vectorized(VectorBody):
    """A vectorised body that can write itself as C++."""

    def __init__(self, body: KernelBody, width: int) -> None:
        vars(self).update(vars(vectorized(body, width)))
        self.offset_type = offset_type(body._replace(stores=tuple(self.stores)), self.expressions)

    def prefetch(self, writer: Writer, counters: set[str]) -> None:
        """Prefetch into L2 the loads that depend only on `counters`, while earlier kernels run.

        In a small kernel, a miss on a norm's weights is much of the time. It is no use for a
        whole matrix: decoding on an H200 took 0.53 ms with weights prefetched, and 0.34 without.
        """
        for load in self.streams(set()):
            if load.index and not load.parts and load.counters <= counters:
                address = f"{pointer(load.detail[0])} + ({writer.index(load.index)})"
                writer.line(f"prefetch_line({address});")

    @contextmanager
    def _each_step(
        self,
        writer: Writer,
        steps: int,
        counters: Sequence[Counter],
        held: Mapping[Expression, str],
        begin: Callable[[], object],
    ) -> Iterator[None]:
        """Counters past their limits are clamped, since ptxas would wait for loads in a branch."""
        offset = self.offset_type
        with ExitStack() as blocks:
            enter = blocks.enter_context
            enter(writer.block(f"for (u32 step = 0; step < {steps}; ++step)", unroll=0))
            for name, value, limit, _ in counters:
                if limit and steps == 1:
                    head = f"if (const {offset} {name} = {value}; {name} < {limit})"
                    enter(writer.block(head, name))
                    continue
                clamped = f"min({offset}({value}), {offset}({limit} - 1))" if limit else value
                writer.line(f"const {offset} {name} = {clamped};")
                enter(writer.block("", name))
            for load, name in held.items():
                writer.bind(load, name)
            begin()
            yield

    @staticmethod
    def condition(counters: Sequence[Counter], steps: int) -> str:
        """Under which a step counts."""
        limits = [f"{x.value} < {x.limit}" for x in counters if x.limit and steps > 1]
        return " && ".join(limits + [f"{x.value} >= {x.least}" for x in counters if x.least])

    def held(
        self,
        writer: Writer,
        loads: Sequence[Expression],
        steps: int,
        counters: Sequence[Counter],
        begin: Callable[[], object] = lambda: None,
    ) -> dict[Expression, str]:
        """Write the `loads` of some steps into arrays. The result names those of `step`."""
        held: dict[Expression, str] = {}
        # A gather's indices come in an earlier round than its values, so that no step waits alone.
        for group in ([x for x in loads if self.depths[x] == depth] for depth in (1, 2)):
            names = {load: writer.fresh("held") for load in group}
            lanes = {load: f"[{self.width}]" * (LANE in load.counters) for load in group}
            writer.line(*(f"{load_type(x)} {names[x]}[{steps}]{lanes[x]};" for x in group))
            places = {x: f"{names[x]}[step]" + "[lane]" * bool(lanes[x]) for x in group}
            with self._each_step(writer, steps, counters, held, begin) if group else nullcontext():
                writer.line(*[f"{places[x]} = {writer.value(x)};" for x in group if not lanes[x]])
                if any(lanes.values()):
                    with self.each_lane(writer):
                        writer.line(
                            *[f"{places[x]} = {writer.value(x)};" for x in group if lanes[x]]
                        )
            held |= places
        return held

    @contextmanager
    def unrolled(
        self,
        writer: Writer,
        loads: Sequence[Expression],
        steps: int,
        counters: Sequence[Counter],
        begin: Callable[[], object] = lambda: None,
    ) -> Iterator[str]:
        """A loop over `step` that issues the `loads` of all steps before it uses the first.

        It gives the condition under which a step counts. `begin` starts each step.
        """
        held = self.held(writer, loads, steps, counters, begin) if steps > 1 else {}
        with self._each_step(writer, steps, counters, held, begin):
            yield self.condition(counters, steps)

    def each_lane(self, writer: Writer) -> AbstractContextManager[None]:
        return writer.block(f"for (u32 lane = 0; lane < {self.width}; ++lane)", LANE, unroll=0)

    def sweep(
        self,
        writer: Writer,
        totals: Sequence[Accumulator],
        stores: Sequence[Store],
        condition: str = "",
        counts: str | None = None,
    ) -> None:
        """Compute one vector, and where `condition` holds, update the accumulators and store.

        If `counts` is given, that is the condition for the accumulators.
        """
        starts = {s: self.whole(s.parameter, s.offset, s.guard) for s in stores}
        arrays = {store: writer.fresh("out") for store, start in starts.items() if start}
        for store, array in arrays.items():
            writer.line(f"{register_type(store.parameter.dtype)} {array}[{self.width}];")
        with self.each_lane(writer):
            for target, reduction, value, fuses in totals:
                writer.value(value)
                writer.costs[FUNCTORS[reduction].lower()] = _REDUCTION_RANK
                update = (
                    f"{target} = {FUNCTORS[reduction]}::combine({target}, {writer.value(value)});"
                )
                if fuses:
                    factors = ", ".join(map(writer.value, value.operands))
                    update = f"{target} = fmaf({factors}, {target});"
                writer.line(_provided(condition if counts is None else counts) + update)
            # All lines are written before any store, since a store may overwrite what they load.
            writer.line(
                *[
                    f"{arrays[store]}[lane] = {_lane_value(writer, store.value)};"
                    if store in arrays
                    else single_store(writer, store, condition)
                    for store in stores
                ]
            )
        lines = []
        for store, array in arrays.items():
            address = writer.address(store.parameter, starts[store] or ZERO)
            maker = "saturated" if isinstance(store.value.detail, Saturate) else "of"
            vector = f"{vector_type(store.parameter.dtype, self.width)}::{maker}({array})"
            action = f"store({address}, {vector});"
            if store.combiner:
                action = f"atomic_combine<{FUNCTORS[store.combiner]}>({address}, {array});"
            lines.append(_provided(condition, _guard(writer, store)) + action)
        writer.line(*lines)

    def parameters(self) -> list[str]:
        return [f"{c_type(slot.dtype)}* {pointer(slot)}" for slot in self.slots]


def vector_type(dtype: DType, width: int) -> str:
    return f"Vector<{c_type(dtype)}, {width}>"


def load_type(load: Expression) -> str:
    return vector_type(load.dtype, load.detail[1])


def _lane_value(writer: Writer, value: Expression) -> str:
    """A lane before rounding. Packing the vector rounds it, two lanes at a time."""
    saturates = isinstance(value.detail, Saturate)
    return writer.value(value.operands[0]) if saturates else writer.unrounded(value)


def _provided(*conditions: str) -> str:
    needed = " && ".join(filter(None, conditions))
    return f"if ({needed}) " if needed else ""


def _guard(writer: Writer, store: Store) -> str:
    return "" if store.guard is TRUE else writer.value(store.guard)


def single_store(writer: Writer, store: Store, condition: str) -> str:
    """The statement that stores one element, after writing what that needs."""
    address = writer.address(store.parameter, store.offset)
    if store.combiner:
        action = (
            f"atomic_combine<{FUNCTORS[store.combiner]}>({address}, {writer.value(store.value)});"
        )
    else:
        action = f"*({address}) = {writer.narrowed(store.value, store.parameter.dtype)};"
    return _provided(condition, _guard(writer, store)) + action


def finish_kernel(
    stem: str,
    writer: Writer,
    parameters: Sequence[str],
    bounds: str,
    preamble: str = "",
    *,
    waits: bool = True,
    headers: Sequence[str] = (),
) -> Kernel:
    """If not `waits`, the kernel calls `wait_for_predecessor` itself."""
    source = preamble + entry_point(parameters, bounds, writer.text(), waits)
    return named_kernel(
        stem,
        source,
        ["prelude/generated.cuh", *headers],
        writer.chief_operations(),
        any_alignment=True,
    )
