"""The kernel of a whole loop: C++ for the statements that each thread, or each block, runs.

In a block, a barrier stands before each statement that touches what another has just written to
memory, or overwrites what another has just read. Items and terms are signed, since the compiler
folds a constant into an address only if the sum cannot wrap.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from fuselet._compiler.backend import ExternKernel, Views
from fuselet._compiler.kernel_ir.expression import TRUE, Expression
from fuselet._compiler.kernel_ir.index import ZERO, Index, Term, counter, flatten, unflatten
from fuselet._compiler.loop_kernels.kernel import LoopKernel
from fuselet._compiler.loop_kernels.select import FusedLoop
from fuselet._compiler.loop_kernels.share import TEAM, MatmulTerm
from fuselet._compiler.loop_kernels.statements import (
    COLUMN,
    ITEM,
    TERM,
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
    unrolling,
    walk,
)
from fuselet._compiler.plan import Clear, Launch, Step, Strided, Target
from fuselet._core import dtypes
from fuselet._core.integers import ceiling
from fuselet._core.types import dense_strides
from fuselet._cuda.codegen.scalar_ops import FUNCTORS, c_type, identity, register_type
from fuselet._cuda.codegen.writer import Writer
from fuselet._cuda.launch import entry_point, named_kernel, scratch
from fuselet._primitives.arithmetic import mul
from fuselet._primitives.movement import Sum

_POOL_BYTES, _BARRIER_BYTES = 256, 16  # The shared memory of a `Pool` and of a `Gathered`.


def _is_packed(slot: Slot) -> bool:
    """Whether it holds elements as they are in memory. Other registers hold them widened."""
    return slot.home != "registers" or slot.is_raw


def _overlap(a: Slot, b: Slot) -> bool:
    return a.home == b.home and a.start < b.start + b.nbytes and b.start < a.start + a.nbytes


class _StatementWriter(Writer):
    """Writes one statement. It shares no value with another, since slots change between them."""

    def __init__(self, kernel: _KernelWriter) -> None:
        super().__init__(kernel.offset_type, *kernel.counters)
        self.kernel, self.threads, self.costs = kernel, kernel.team_threads, kernel.costs

    def _scope(self, key: Expression | Term) -> list[Any]:
        """Nothing is hoisted, since one item may load what the one before has stored."""
        return self.blocks[-1:]

    def element(self, slot: Slot, offset: Index) -> str:
        if slot.home == "operand":
            return f"*({self.beyond(f'in{slot.number}', offset)})"
        if slot.home == "result":
            view = self.kernel.results[slot.number]
            if view.strides != dense_strides(view.shape):
                axes = zip(unflatten(offset, view.shape), view.strides, strict=True)
                offset = sum((at * stride for at, stride in axes), ZERO)
            return f"*({self.beyond(f'out{slot.number}', offset)})"
        if slot.home == "registers" and self.threads > 1 and slot.size > 1:
            row = (offset - counter(ITEM, slot.size)) // slot.size
            return f"s{slot.number}[{self.index(row * ceiling(slot.size, self.threads))} + turn]"
        at = self.index(offset + offset // slot.line * slot.padding if slot.padding else offset)
        if slot.home == "registers" or self.threads > 1:
            return f"s{slot.number}[{at}]"
        block, grid = self.kernel.loop.threads, self.kernel.blocks * self.kernel.loop.threads
        return f"s{slot.number}[({at}) * {block if slot.home == 'shared' else f'{grid}ull'}]"

    def raw(self, load: Expression) -> str:
        assert load.index is not None
        element = self.element(load.detail, load.index)
        zero = f"{(c_type if _is_packed(load.detail) else register_type)(load.dtype)}{{}}"
        return f"({self.value(*load.operands)} ? {element} : {zero})" if load.operands else element

    def loaded(self, load: Expression, from_l2: bool = False) -> str:
        return f"widen({self.raw(load)})" if _is_packed(load.detail) else self.raw(load)

    def store(self, fill: Fill, text: str, *conditions: str, is_packed: bool = False) -> None:
        slot = fill.slot
        text = f"narrow<{c_type(slot.dtype)}>({text})" if _is_packed(slot) > is_packed else text
        tests = [*conditions, *([self.value(fill.guard)] if fill.guard is not TRUE else [])]
        assignment = f"{self.element(slot, fill.offset)} = {text};"
        self.line(f"if ({' && '.join(tests)}) {assignment}" if tests else assignment)

    @contextmanager
    def items(self, fill: Fill, lanes: int = 1) -> Iterator[list[str]]:
        """The loop over a thread's items. It gives the conditions on which that thread stores."""
        threads, count, (unroll, _) = self.threads, fill.items, unrolling(fill, self.threads)
        is_shared = threads > 1 and fill.slot.home != "registers"
        if count == 1:  # Every thread computes a scalar, so its own loads must follow no store.
            is_update = is_shared and any(x.detail is fill.slot for x in fill.loads)
            with self.block("if (threadIdx.x == 0)") if is_update else nullcontext():
                yield ["threadIdx.x == 0"] * is_shared
        elif threads == 1 or fill.is_serial or isinstance(fill, PoolTeams):
            alone = "threadIdx.x == 0 && " * (threads > 1 and fill.is_serial)
            with self.block(
                f"for (u32 item = 0; {alone}item < {count}; ++item)", ITEM, unroll=unroll
            ):
                yield ["threadIdx.x == 0"] * is_shared
        else:
            each = threads // lanes
            header = f"for (int turn = 0; turn < {ceiling(count, each)}; ++turn)"
            number = f"turn * {each} + int(threadIdx.x / {lanes})"
            with self.block(header, ITEM, unroll=unroll):
                if lanes > 1:  # Every lane must take part in the shuffles.
                    self.line(f"const int item = min({number}, {count - 1});")
                    yield [f"threadIdx.x % {lanes} == 0", f"{number} < {count}"]
                    return
                self.line(f"const int item = {number};")
                if count % each:
                    # A register that is always assigned need not keep its value from the last step.
                    is_new = not is_shared and fill.guard is TRUE
                    is_new &= all(x.detail is not fill.slot for x in fill.loads)
                    cleared = f"{self.element(fill.slot, fill.offset)} = {{}}; " if is_new else ""
                    self.line(f"if (item >= {count}) {{ {cleared}continue; }}")
                yield []

    def fill(self, fill: Fill) -> None:
        value = fill.value
        is_copy = value.kind == "load" and _is_packed(value.detail) and _is_packed(fill.slot)
        with self.items(fill) as conditions:
            text = self.raw(value) if is_copy else self.value(value)
            self.store(fill, text, *conditions, is_packed=is_copy)

    def prefetch(self, fill: Prefetch) -> None:
        with self.items(fill):
            element = self.element(fill.slot, fill.offset)
            self.line(f"if ({self.value(fill.guard)}) prefetch_line(&{element});")

    def reduce(self, fill: Reduce) -> None:
        value, lanes, dtype = fill.value, fill.lanes, fill.value.dtype
        functor, wide = FUNCTORS[fill.reduction], dtypes.widened(dtype)
        is_square = value.detail == mul and value.operands[0] is value.operands[1]
        is_fused = isinstance(value.detail, MatmulTerm) or (is_square and dtype == dtypes.float32)
        with self.items(fill, lanes) as conditions:
            self.line(f"{register_type(dtype)} total = {identity(fill.reduction, dtype)};")
            header = f"for (int pass = 0; pass < {ceiling(fill.terms, lanes)}; ++pass)"
            with self.block(header, TERM, unroll=unrolling(fill, self.threads)[1]):
                self.line(f"const int term = pass * {lanes} + int(threadIdx.x % {lanes});")
                if fill.terms % lanes:
                    self.line(f"if (term >= {fill.terms}) continue;")
                if is_fused and fill.reduction is Sum:
                    factors = ", ".join(map(self.value, value.operands))
                    self.line(
                        f"total = {'fma' if wide.itemsize == 8 else 'fmaf'}({factors}, total);"
                    )
                else:
                    self.line(f"total = {functor}::combine(total, {self.value(value)});")
            if lanes > 1:
                self.line(f"total = reduce_lanes<{functor}, {lanes}>(total);")
            is_narrow = fill.slot.dtype in dtypes.NARROW_FLOATS
            rounded = f"rounded<{c_type(fill.slot.dtype)}>(total)" if is_narrow else "total"
            self.store(fill, rounded, *conditions)

    def pool(self, fill: PoolTeams) -> None:
        nothing = identity(fill.reduction, fill.value.dtype)
        is_member = "threadIdx.x == 0" if self.threads > 1 else f"thread < {self.kernel.teams}"
        with self.items(fill) as conditions:
            own = f"{is_member} && {self.value(fill.counts)} ? {self.value(fill.value)} : {nothing}"
            call = f"pool.reduce<{FUNCTORS[fill.reduction]}>({own}, {nothing})"
            self.line(f"const auto total = {call};")
            self.store(fill, "total", *conditions)

    def send(self, fill: Send) -> None:
        name = f"gathered{fill.slot.number}"
        self.line(f"s{fill.slot.number} = {name}.begin();")
        with self.items(fill) as conditions:
            call = f"{name}.send({self.element(fill.slot, fill.offset)}, {self.value(fill.value)});"
            self.line(f"if ({' && '.join(conditions)}) {call}" if conditions else call)
        self.line(f"{name}.wait();")

    def operand(self, name: str, first: str, value: Expression) -> None:
        with self.block(f"auto {name} = [&](int {first}, int term) -> f32", first, TERM):
            self.line(f"return {self.value(value)};")
        self.line(";")

    def multiply(self, fill: Multiply) -> None:
        options = fill.items, fill.columns, fill.terms, fill.parts, self.threads
        product = f"loop::Product<{', '.join(map(str, options))}>"
        fragments = f"held{fill.slot.number}" if fill.is_held else f"{product}::fragments(value)"
        if fill.is_held:
            start = _StatementWriter(self.kernel)
            start.operand(f"{fragments}_value", ITEM, fill.value)
            start.line(f"const auto {fragments} = {product}::hold({fragments}_value);")
            self.kernel.held[fill] = start.text(0).splitlines()
        else:
            self.operand("value", ITEM, fill.value)
        self.operand("factor", COLUMN, fill.factor)
        sizes = fill.parts, fill.columns, fill.items
        at = flatten(list(map(counter, ("part", COLUMN, ITEM), sizes)), sizes)
        with self.block(
            "auto out = [&](int part, int column, int item, f32 total)", "part", COLUMN, ITEM
        ):
            self.line(f"{self.element(fill.slot, at)} = total;")
        self.line(";", f"{product}::multiply({fragments}, factor, out);")


_FILLS: dict[type, Callable[..., None]] = {
    Fill: _StatementWriter.fill,
    Prefetch: _StatementWriter.prefetch,
    Reduce: _StatementWriter.reduce,
    PoolTeams: _StatementWriter.pool,
    Send: _StatementWriter.send,
    Multiply: _StatementWriter.multiply,
}


class _KernelWriter:
    def __init__(self, loop: LoopKernel, results: Views) -> None:
        self.loop, self.results = loop, results
        self.teams, self.team_threads = loop.teams.count, loop.teams.threads
        self.blocks = ceiling(self.teams * self.team_threads, loop.threads)
        spans = (sum(n * abs(s) for n, s in zip(x.shape, x.strides, strict=True)) for x in results)
        self.offset_type = "u32" if max(loop.largest, *spans) < 2**31 else "u64"
        self.counters, self.costs = [TEAM], dict[str, int]()
        self.sent = [slot for slot in loop.storage.slots if slot.is_sent]
        self.held: dict[Multiply, list[str]] = {}
        self.read: list[Slot] = []  # These two hold what has been touched since the last barrier.
        self.written: list[Slot] = []

    def barrier(self) -> list[str]:
        is_needed, self.read, self.written = bool(self.read or self.written), [], []
        return ["__syncthreads();"] * is_needed

    def _barrier_before(self, statement: Statement) -> list[str]:
        def common(slots: Sequence[Slot]) -> list[Slot]:
            return [x for x in slots if self.team_threads > 1 and x.home in ("shared", "scratch")]

        reads = common([load.detail for load in statement.loads])
        writes = common([statement.slot] if isinstance(statement, Fill) else [])
        pairs = [(reads + writes, self.written), (writes, self.read)]
        clashes = any(_overlap(a, b) for now, before in pairs for a in now for b in before)
        lines = self.barrier() if clashes else []
        writes = [] if isinstance(statement, Send) else writes  # It has a barrier of its own.
        self.read, self.written = self.read + reads, self.written + writes
        return lines

    def _braced(self, header: str, body: Sequence[Statement], *first: str) -> list[str]:
        lines = [*first, *self.lines(body), *self.barrier()]
        return [f"{header} {{", *(f"  {line}" for line in lines), "}"]

    def _control(self, statement: Statement, writer: _StatementWriter) -> list[str]:
        if isinstance(statement, LeaveUnless):
            return [f"if (!{writer.value(statement.condition)}) break;"]
        if isinstance(statement, Forever):
            return self._braced("for (;;)", statement.body)
        if isinstance(statement, Choice):
            number, (*others, last) = writer.value(statement.number), statement.branches
            headers = [f"{'else ' * (n > 0)}if ({number} == {n})" for n in range(len(others))]
            pairs = zip([*headers, "else" * bool(others)], [*others, last], strict=True)
            return [line for header, body in pairs for line in self._braced(header, body)]
        assert isinstance(statement, Repeat)
        name, step = statement.counter, statement.step
        self.counters += [name, step]
        first = [f"const int {step} = {_StatementWriter(self).index(statement.index)};"] * bool(
            step
        )
        header = f"for (int {name} = 0; {name} < {statement.count}; ++{name})"
        lines = self._braced(header, statement.body, *first)
        del self.counters[-2:]
        return ["#pragma unroll" + " 1" * (not statement.is_unrolled), *lines]

    def lines(self, statements: Sequence[Statement]) -> list[str]:
        lines = []
        for statement in statements:
            lines += self._barrier_before(statement)
            writer = _StatementWriter(self)
            if isinstance(statement, Fill):
                _FILLS[type(statement)](writer, statement)
            else:  # What decides the way is read before the barrier, and no hazard crosses that.
                for root in statement.roots():
                    writer.value(root)
                writer.line(*self.barrier())
                writer.line(*self._control(statement, writer))
            own = writer.text(0).splitlines()
            lines += own if len(own) == 1 else ["{", *(f"  {line}" for line in own), "}"]
        return lines

    def declarations(self) -> list[str]:
        storage, is_block = self.loop.storage, self.team_threads > 1
        lines = [f"const {self.offset_type} team = blockIdx.x;"]
        if not is_block:
            thread = f"{self.offset_type}(blockIdx.x) * {self.loop.threads} + threadIdx.x"
            lines = [f"const {self.offset_type} thread = {thread};"]
            if not self.loop.teams.pools:  # Otherwise a spare thread repeats the last one's work.
                lines.append(f"if (thread >= {self.teams}) return;")
            lines.append(f"const auto team = thread < {self.teams} ? thread : {self.teams - 1};")
        if storage.shared_bytes or self.loop.teams.pools:
            lines.append("u8* const shared = dynamic_shared<u8>();")
        if self.loop.teams.pools:
            words = f"reinterpret_cast<u32*>(shared + {self.shared_bytes - _POOL_BYTES})"
            lines.append(f"loop::Pool<{self.loop.threads}> pool{{posts, {words}}};")
        # The elements of a block's threads are interleaved, and in scratch memory those of all.
        places = {
            "shared": (self.loop.threads, "threadIdx.x", ""),
            "scratch": (
                self.blocks * self.loop.threads,
                "thread",
                f"{storage.scratch_bytes}ull * team + ",
            ),
        }
        for slot in storage.slots:
            type = (c_type if _is_packed(slot) else register_type)(slot.dtype)
            if slot.home == "registers":
                count = slot.rows * ceiling(slot.size, self.team_threads)
                lines.append(f"{type} s{slot.number}[{count}];")
                continue
            teams, own, base = places[slot.home]
            start = f"{base}{slot.start})" if is_block else f"{slot.start * teams}ull) + {own}"
            lines.append(f"{type}* s{slot.number} = ({type}*)({slot.home} + {start};")
        for n, slot in enumerate(self.sent):
            name, stride = f"gathered{slot.number}", slot.nbytes // 2 // slot.dtype.itemsize
            sizes = f"{self.loop.teams.cluster}, {slot.size}, {stride}"
            kind = f"loop::Gathered<{c_type(slot.dtype)}, {sizes}>"
            barriers = f"(Barrier*)(shared + {storage.shared_bytes + n * _BARRIER_BYTES})"
            lines += [f"{kind} {name}{{s{slot.number}, {barriers}}};", f"{name}.initialize();"]
        return lines

    @property
    def shared_bytes(self) -> int:
        teams = self.loop.threads // self.team_threads
        extra = _POOL_BYTES * self.loop.teams.pools + _BARRIER_BYTES * len(self.sent)
        return self.loop.storage.shared_bytes * teams + extra


def _steps(fused: FusedLoop, operands: Views, results: Views, target: Target) -> list[Step]:
    loop, writer = fused.kernel, _KernelWriter(fused.kernel, results)
    views = {f"const {c_type(x.dtype)}* __restrict__ in{k}": x for k, x in enumerate(operands)}
    views |= {f"{c_type(y.dtype)}* __restrict__ out{n}": y for n, y in enumerate(results)}
    steps: list[Step] = []
    if nbytes := loop.storage.scratch_bytes * writer.blocks * (loop.threads // loop.teams.threads):
        views["u8* scratch"] = scratch((nbytes,), dtypes.uint8)
    if loop.teams.pools:
        posts = views["u64* posts"] = scratch((2 * writer.blocks,), dtypes.uint64)
        steps += [Clear(posts.pointer, 8 * math.prod(posts.shape))] * (writer.blocks > 1)
    body, meeting = writer.lines(loop.statements), ["sync_cluster();"] * bool(writer.sent)
    held = [line for lines in writer.held.values() for line in lines]
    lines = [*writer.declarations(), *held, *meeting, *body, *meeting]
    source = entry_point(views, f"{loop.threads}, 1", "\n".join(f"  {line}" for line in lines))
    kind = "thread_loop" if loop.teams.threads == 1 else "block_loop"
    helped = any(isinstance(x, PoolTeams | Multiply) for x in walk(loop.statements))
    names = _StatementWriter(writer).chief_operations()
    headers = ["loop.cuh"] * (helped or loop.teams.pools) + ["loop_cluster.cuh"] * bool(meeting)
    endless = any(isinstance(x, Forever) for x in walk(loop.statements))
    kernel = named_kernel(
        kind, source, headers, names, any_alignment=True, slow_to_compile=True, may_not_end=endless
    )
    arguments = tuple(view.pointer for view in views.values())
    # No dependent launch: a load through `__restrict__` could move above the wait for it.
    shape = (writer.blocks, 1, 1), loop.threads
    return [
        *steps,
        Launch(
            kernel,
            *shape,
            arguments,
            writer.shared_bytes,
            loop.teams.cluster,
            cooperative=bool(steps),
        ),
    ]


def _can_write(loop: FusedLoop, position: int, view: Strided, target: Target) -> bool:
    """A stack may be written into a transpose of itself, if whole sectors stay together."""
    return view.strides[-1] == 1 and view.shape[-1] * view.dtype.itemsize >= 16


FUSED_LOOP = ExternKernel(_steps, can_write=_can_write)
