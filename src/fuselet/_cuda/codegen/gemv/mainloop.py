"""How a block computes a few neighbouring results of a GEMV, for either layout of the matrix.

A thread takes several steps along K in each round, and issues the loads for all of them before it
uses any. Its slots in the ring are its own, so they need no barrier.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from fuselet._compiler.kernel_ir.expression import ROW, Expression, KernelParameter
from fuselet._compiler.kernel_ir.vectors import LANE, VECTOR, load_bytes
from fuselet._compiler.tuning import Tuning
from fuselet._core import dtypes
from fuselet._core.integers import ceiling
from fuselet._cuda.codegen.column_reduce import ColumnAccumulators
from fuselet._cuda.codegen.gemv.parts import VECTOR_BYTES
from fuselet._cuda.codegen.gemv.shapes import Shape, of_matrix, passes, streams, terms_and_stride
from fuselet._cuda.codegen.scalar_ops import FUNCTORS, c_type, identity, register_type
from fuselet._cuda.codegen.vectorize import Accumulator, load_type
from fuselet._cuda.codegen.writer import Writer, pointer
from fuselet._primitives.arithmetic import Mul
from fuselet._primitives.elementwise import Convert
from fuselet._primitives.movement import Sum

Weights = Collection[KernelParameter]  # These may be loaded before the previous kernel ends.


def finished(slot: KernelParameter) -> str:
    """The array in shared memory where a block leaves its results for a parameter."""
    return f"{pointer(slot)}_block"


def _fused(total: Accumulator) -> Accumulator:
    """The product of two narrow floats is exact in float32, so its sum takes one instruction."""
    value = total.value
    if not (total.reduction is Sum and isinstance(value.detail, Mul)):
        return total
    sources = [x.operands[0] if isinstance(x.detail, Convert) else x for x in value.operands]
    is_exact = all(x.dtype in dtypes.FLOATS and x.dtype.itemsize <= 2 for x in sources)
    return total._replace(fuses=is_exact and value.dtype == dtypes.float32)


class Mainloop(ABC):
    counted: str  # The counter that runs over the terms.

    def __init__(
        self, shape: Shape, threads: int, writer: Writer, weights: Weights, tuning: Tuning
    ) -> None:
        self.tuning = tuning
        self.code, self.across, self.span, self.steps, self.ring = shape
        self.writer, self.threads = writer, threads
        self.terms, self.stride = terms_and_stride(shape, threads)
        self.rounds = ceiling(self.terms, self.steps * self.stride)
        self.turns = passes(shape, threads) * self.rounds
        self.held = {load: writer.fresh("held") for load in streams(self.code)}
        early = [x for x in self.held if x.detail[0] in weights and not x.parts]
        self.early = of_matrix(self.code) if self.ring else early

    @abstractmethod
    def _own_terms(self, turn: str) -> tuple[str, str]:
        """The head of a block for threads that have totals, and a thread's first term."""

    @abstractmethod
    def _start(self) -> list[Accumulator]:
        """Declare the running totals."""

    def _end_turn(self) -> None:  # noqa: B027 (only a team that takes several rows needs it)
        """Finish the totals that this turn completes, if `_combine` does not."""

    @abstractmethod
    def _combine(self) -> None:
        """Combine the threads' totals, so that thread k can read the block's total k."""

    @contextmanager
    def _each_step(self, turn: str) -> Iterator[None]:
        writer, (header, own) = self.writer, self._own_terms(turn)
        first = f"({turn}) % {self.rounds} * {self.steps * self.stride}"
        term = f"const {writer.offset_type} {self.counted} = {first} + step * {self.stride} + {own}"
        # A test for each step would part the steps by branches, and so keep them from overlapping.
        whole = self.rounds * self.steps * self.stride == self.terms
        test = "true" if whole else f"{self.counted} < {self.terms}"
        with (
            writer.block(header, ROW if self.counted == VECTOR else VECTOR),
            writer.block(f"for (u32 step = 0; step < {self.steps}; ++step)", unroll=0),
            writer.block(f"if ({term}; {test})", self.counted),
        ):
            yield

    def _slots(self) -> Iterable[tuple[Expression, str]]:
        """Where each early load of a step lies in the ring."""
        chunks, before = load_bytes(self.early) // VECTOR_BYTES, 0
        for load in self.early:
            chunk = f"(turn % {self.ring} * {self.steps} + step) * {chunks} + {before}"
            yield load, f"ring.from({chunk})"
            before += load_bytes([load]) // VECTOR_BYTES

    def _fetch_weights(self, turn: str) -> None:
        writer = self.writer
        with self._each_step(turn):
            if not self.ring:
                for load in self.early:
                    writer.line(f"{self.held[load]}[step] = {writer.loaded(load, True)};")
                return
            for load, place in self._slots():
                assert load.index is not None
                slot, width = load.detail
                source = writer.address(slot, load.index)
                writer.line(f"{place}.fetch<{width}>({source});")

    def prefetch_weights(self) -> None:
        writer = self.writer
        writer.line(
            f"const u32 team = threadIdx.x / {self.across}, place = threadIdx.x % {self.across};",
            *(f"{load_type(load)} {name}[{self.steps}];" for load, name in self.held.items()),
        )
        if not self.ring:
            return self._fetch_weights("0")
        writer.line(f"const Ring<{self.threads}> ring(dynamic_shared<u8>());")
        with writer.block(f"for (u32 turn = 0; turn < {self.ring}; ++turn)", unroll=0):
            self._fetch_weights("turn")
            writer.line("commit_copies();")

    def _swaps_halves(self) -> bool:
        return False

    def _read_step(self) -> None:
        writer, swaps = self.writer, self._swaps_halves()
        for load, place in self._slots() if self.ring else ():
            writer.line(f"{place}.read{'_swapped' * swaps}({self.held[load]}[step]);")

        def loaded(x: Expression) -> str:
            if not (swaps and x.index and x.detail[1] > 1):
                return writer.value(x)
            return f"load_swapped<{x.detail[1]}>({writer.address(x.detail[0], x.index)})"

        late = {x: name for x, name in self.held.items() if x not in self.early}
        writer.line(*[f"{name}[step] = {loaded(x)};" for x, name in late.items()])

    def accumulate(self) -> None:
        writer, running = self.writer, list(map(_fused, self._start()))
        for slot in (store.parameter for store in self.code.stores):
            writer.line(f"__shared__ {c_type(slot.dtype)} {finished(slot)}[{self.span}];")
        with writer.block(f"for (u32 turn = 0; turn < {self.turns}; ++turn)", unroll=1):
            if self.ring:
                last = max(0, self.turns - self.tuning.gemv_ring_lead_rounds)
                writer.line(f"if (turn == {last}) start_successor();")
                writer.line(f"wait_copies<{self.ring - 1}>();")
            elif self.rounds > 1:
                with writer.block("if (turn)"):
                    self._fetch_weights("turn")
            with self._each_step("turn"):
                self._read_step()
            writer.line("__syncwarp();")  # Or the assembler puts off some loads to save registers.
            with self._each_step("turn"):
                for load, name in self.held.items():
                    writer.bind(load, f"{name}[step]")
                self.code.sweep(writer, running, ())
            if self.ring:
                with writer.block(f"if (turn + {self.ring} < {self.turns})"):
                    self._fetch_weights(f"turn + {self.ring}")
                writer.line("commit_copies();")
            self._end_turn()
        self._combine()


class DownColumns(Mainloop):
    """`x @ w`: each team takes other rows of the block's columns."""

    counted = ROW

    def _own_terms(self, turn: str) -> tuple[str, str]:
        vector = f"const {self.writer.offset_type} vector = block * {self.across} + place"
        return f"if ({vector}; vector < {self.code.vectors})", "team"

    def _start(self) -> list[Accumulator]:
        self.totals = ColumnAccumulators(self.code, self.writer, 1)
        return self.totals.running("0")

    def _combine(self) -> None:
        for name, store in self.totals.stores.items():
            assert store.combiner is not None
            kind, count = register_type(store.parameter.dtype), self.threads // 32 * self.span
            call = f"store_columns<{FUNCTORS[store.combiner]}, {self.threads}, {self.across}, 1>"
            self.writer.line(
                f"__shared__ {kind} {name}_warps[{count}];",
                f"{call}({finished(store.parameter)}, {self.span}, {name}, {name}_warps);",
            )


class AlongRows(Mainloop):
    """`x @ w.T`: each team takes a row."""

    counted = VECTOR

    def _swaps_halves(self) -> bool:
        """With weights of bytes, a thread takes 32 bytes of `x`, whose plain loads would conflict.

        A sum may take its lanes in any order, if they serve only to pick from whole vectors.
        """
        code = self.code
        if not self.ring or any(x.detail[1] != load_bytes([x]) for x in self.early):
            return False
        by_lane = (x for x in code.expressions if x.index and LANE in x.index.counters)
        picked = {
            x.operands[0] if x.kind == "lane" and x.index is code.lane else x for x in by_lane
        }
        vectors = {x for x in self.held if x.detail[1] > 1}
        return picked == vectors and all(x.detail[1] == VECTOR_BYTES for x in vectors)

    def _own_row(self, turn: str) -> str:
        return f"(({turn}) / {self.rounds} * {self.threads // self.across} + team)"

    def _own_terms(self, turn: str) -> tuple[str, str]:
        own = self._own_row(turn) if self.turns > self.rounds else "team"
        row = f"const {self.writer.offset_type} row = block * {self.span} + {own}"
        tests = [f"{own} < {self.span}"] * bool(self.span % (self.threads // self.across))
        tests += [f"row < {self.code.rows}"] * bool(self.code.rows % self.span)
        return f"if ({row}; {' && '.join(tests) or 'true'})", "place"

    def _start(self) -> list[Accumulator]:
        reductions = (x for x in self.code.expressions if x.kind == "reduce")
        self.totals = {total: self.writer.fresh("total") for total in reductions}
        for x, name in self.totals.items():
            self.writer.line(f"{c_type(x.dtype)} {name} = {identity(x.detail, x.dtype)};")
        return [Accumulator(name, x.detail, x.operands[0]) for x, name in self.totals.items()]

    def _finish_row(self, turn: str) -> None:
        writer, own = self.writer, self._own_row(turn)
        for total, name in self.totals.items():
            call = f"reduce_threads<{FUNCTORS[total.detail]}, {self.across}>"
            writer.line(
                f"__shared__ {c_type(total.dtype)} {name}_warps[{self.threads // 32}];",
                f"{name} = {call}({name}, {name}_warps);",
            )
        with writer.block(f"if (place == 0 && {own} < {self.span})", ROW):
            for total, name in self.totals.items():
                writer.bind(total, name)
            for _, slot, _, value, _, _ in self.code.stores:
                writer.line(f"{finished(slot)}[{own}] = {writer.narrowed(value, slot.dtype)};")

    def _end_turn(self) -> None:
        if self.turns > self.rounds:
            with self.writer.block(f"if ((turn + 1) % {self.rounds} == 0)"):
                self._finish_row("turn")
                for x, name in self.totals.items():
                    self.writer.line(f"{name} = {identity(x.detail, x.dtype)};")

    def _combine(self) -> None:
        if self.turns == self.rounds:
            self._finish_row("0")
        self.writer.line("__syncthreads();")
