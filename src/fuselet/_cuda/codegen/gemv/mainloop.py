"""How a block computes a few neighbouring results of a GEMV, for either layout of the matrix.

Its threads are `teams` of `across`, and a team reads neighbouring vectors. A thread takes several
steps along K at a time, and issues the loads for all of them before it uses any.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from fuselet._compiler.kernel_ir.expression import ROW, KernelBody, KernelParameter
from fuselet._compiler.kernel_ir.vectors import VECTOR, load_bytes
from fuselet._compiler.plan import Target
from fuselet._core.integers import ceiling, power_of_two
from fuselet._cuda.codegen.column_reduce import ColumnAccumulators
from fuselet._cuda.codegen.scalar_ops import FUNCTORS, c_type, identity, register_type
from fuselet._cuda.codegen.vectorize import Accumulator, Vectorized, load_type
from fuselet._cuda.codegen.writer import Writer, pointer

_LEAST_THREADS, _MOST_THREADS = 128, 512
_STEPS = 8  # With more, a block has fewer threads, and fits beside one of the previous kernel.
_LEAST_BYTES = 32  # A team reads at least one whole sector.
_HELD_REGISTERS = 64

Weights = Collection[KernelParameter]  # These may be loaded before the previous kernel ends.


def finished(slot: KernelParameter) -> str:
    """The array in shared memory where a block leaves its results for a parameter."""
    return f"{pointer(slot)}_block"


class Mainloop(ABC):
    across: int
    teams: int
    span: int  # The totals of a block.
    stride: int  # Of `counted`, from one step to the next.
    counted: str  # The counter that runs over the terms.
    terms: int  # How far it runs.

    def __init__(
        self, body: KernelBody, code: Vectorized, writer: Writer, weights: Weights, gpu: Target
    ) -> None:
        self._choose_shape(body, code, gpu)
        self.code, self.writer, self.threads = code, writer, self.across * self.teams
        self.held = {load: writer.fresh("held") for load in code.streams({self.counted})}
        self.early = [x for x in self.held if x.detail[0] in weights and not x.parts]
        registers = sum(ceiling(load_bytes([load]), 4) for load in self.held)
        steps = ceiling(self.terms, self.stride)
        self.rounds = ceiling(steps, max(1, _HELD_REGISTERS // max(registers, 1)))
        self.steps = ceiling(steps, self.rounds)

    @abstractmethod
    def _choose_shape(self, body: KernelBody, code: Vectorized, gpu: Target) -> None:
        """Set the sizes that are declared above."""

    @abstractmethod
    def _own_terms(self) -> tuple[str, str]:
        """The head of a block for threads that have totals, and a thread's first term."""

    @abstractmethod
    def _start(self) -> list[Accumulator]:
        """Declare the running totals."""

    @abstractmethod
    def _combine(self) -> None:
        """Combine the threads' totals, so that thread k can read the block's total k."""

    @contextmanager
    def _each_step(self, first: str) -> Iterator[None]:
        writer, (header, own) = self.writer, self._own_terms()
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

    def _fetch_weights(self, first: str) -> None:
        with self._each_step(first):
            for load in self.early:
                self.writer.line(f"{self.held[load]}[step] = {self.writer.loaded(load, True)};")

    def prefetch_weights(self) -> None:
        self.writer.line(
            f"const u32 team = threadIdx.x / {self.across}, place = threadIdx.x % {self.across};",
            *(f"{load_type(load)} {name}[{self.steps}];" for load, name in self.held.items()),
        )
        self._fetch_weights("0")

    def accumulate(self) -> None:
        writer, running, step = self.writer, self._start(), self.steps * self.stride
        with writer.block(f"for (u32 first = 0; first < {self.terms}; first += {step})", unroll=1):
            if self.rounds > 1:
                with writer.block("if (first)"):
                    self._fetch_weights("first")
            with self._each_step("first"):
                late = {x: name for x, name in self.held.items() if x not in self.early}
                writer.line(*[f"{name}[step] = {writer.value(x)};" for x, name in late.items()])
            writer.line("__syncwarp();")  # Or the assembler puts off some loads to save registers.
            with self._each_step("first"):
                for load, name in self.held.items():
                    writer.bind(load, f"{name}[step]")
                self.code.sweep(writer, running, ())
        for slot in (store.parameter for store in self.code.stores):
            writer.line(f"__shared__ {c_type(slot.dtype)} {finished(slot)}[{self.span}];")
        self._combine()


class DownColumns(Mainloop):
    """`x @ w`: each team takes other rows of the block's columns."""

    counted = ROW

    def _choose_shape(self, body: KernelBody, code: Vectorized, gpu: Target) -> None:
        vector_bytes = max((load_bytes([x]) for x in code.streams({ROW, VECTOR})), default=1)
        across = min(32, power_of_two(code.vectors))
        while across * vector_bytes > _LEAST_BYTES and ceiling(code.vectors, across) < gpu.sm_count:
            across //= 2
        teams = min(_MOST_THREADS // across, power_of_two(ceiling(body.rows, _STEPS)))
        self.across, self.teams = across, max(teams, code.width, _LEAST_THREADS // across)
        self.span, self.stride, self.terms = across * code.width, self.teams, body.rows

    def _own_terms(self) -> tuple[str, str]:
        offset = self.writer.offset_type
        vector = f"const {offset} vector = {offset}(blockIdx.x) * {self.across} + place"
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

    def _choose_shape(self, body: KernelBody, code: Vectorized, gpu: Target) -> None:
        self.across = min(_MOST_THREADS, max(8, power_of_two(ceiling(code.vectors, _STEPS))))
        teams = power_of_two(ceiling(body.rows, 2 * gpu.sm_count))
        self.teams = max(min(teams, _MOST_THREADS // self.across), _LEAST_THREADS // self.across)
        self.span, self.stride, self.terms = self.teams, self.across, code.vectors
        self.rows = body.rows

    def _own_terms(self) -> tuple[str, str]:
        offset = self.writer.offset_type
        row = f"const {offset} row = {offset}(blockIdx.x) * {self.teams} + team"
        return f"if ({row}; row < {self.rows})", "place"

    def _start(self) -> list[Accumulator]:
        reductions = (x for x in self.code.expressions if x.kind == "reduce")
        self.totals = {total: self.writer.fresh("total") for total in reductions}
        for x, name in self.totals.items():
            self.writer.line(f"{c_type(x.dtype)} {name} = {identity(x.detail, x.dtype)};")
        return [Accumulator(name, x.detail, x.operands[0]) for x, name in self.totals.items()]

    def _combine(self) -> None:
        writer = self.writer
        for total, name in self.totals.items():
            call = f"reduce_threads<{FUNCTORS[total.detail]}, {self.across}>"
            writer.line(
                f"__shared__ {c_type(total.dtype)} {name}_warps[{self.threads // 32}];",
                f"{name} = {call}({name}, {name}_warps);",
            )
        with writer.block("if (place == 0)", ROW):
            for total, name in self.totals.items():
                writer.bind(total, name)
            for _, slot, _, value, _, _ in self.code.stores:
                writer.line(f"{finished(slot)}[team] = {writer.narrowed(value, slot.dtype)};")
        writer.line("__syncthreads();")
