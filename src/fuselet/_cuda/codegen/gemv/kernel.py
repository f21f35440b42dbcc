"""A GEMV is bound by latency, so its kernel starts every load as early as it can.

A block loads its weights before the previous kernel has ended, so that their latency overlaps
that kernel and the prologue. The parts pass on their results in shared memory, and only
what other steps read is stored.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

from fuselet._compiler.kernel_ir.expression import KernelBody
from fuselet._compiler.kernel_ir.vectors import VECTOR, vector_width
from fuselet._compiler.plan import Launch, Pointer, Target
from fuselet._core.integers import ceiling
from fuselet._cuda.codegen.gemv.mainloop import AlongRows, DownColumns, finished
from fuselet._cuda.codegen.gemv.parts import Parts
from fuselet._cuda.codegen.row_reduce import write_as_prologue
from fuselet._cuda.codegen.scalar_ops import c_type
from fuselet._cuda.codegen.vectorize import Vectorized, finish_kernel, load_type
from fuselet._cuda.codegen.writer import Writer, pointer


class _GemvKernel:
    def __init__(self, parts: Parts, target: Target) -> None:
        self.parts, self.target = parts, target
        code = Vectorized(parts.product, vector_width(parts.product))
        self.maps = [(Vectorized(body, 1), first) for body, first in parts.epilogues]
        self.writer = Writer(max(x.offset_type for x in (code, *(x for x, _ in self.maps))))
        kind = DownColumns if code.at("column") else AlongRows
        self.product = kind(parts.product, code, self.writer, parts.weights, target)
        self.blocks = ceiling(parts.totals[0].size, self.product.span)
        self._write()
        staged = {value.made for value in parts.staged}
        parameters = [
            f"{c_type(slot.dtype)}* {pointer(slot)}" + "_kept" * (slot in staged)
            for slot in parts.parameters
        ]
        bounds = str(self.product.threads)
        self.kernel = finish_kernel("gemv", self.writer, parameters, bounds, waits=False)

    @contextmanager
    def _own_element(self, code: Vectorized, first: int) -> Iterator[None]:
        """A C++ block that runs if this thread's result is an element of an epilogue."""
        inside = f"finishes && own < {first + code.vectors}" + f" && own >= {first}" * bool(first)
        with self.writer.block(f"if ({inside})", VECTOR):
            self.writer.line(f"const {self.writer.offset_type} vector = own - {first};")
            yield

    def _run_prologue(self, body: KernelBody) -> None:
        writer = self.writer
        for made, size, readers, _ in self.parts.staged:
            kind = c_type(made.dtype)
            writer.line(f"alignas(16) __shared__ {kind} {pointer(made)}[{size}];")
            writer.line(*(f"{kind}* {pointer(s)} = {pointer(made)} + {k};" for s, k in readers))
        with writer.block(""):
            writer.line(
                *write_as_prologue(body, self.product.threads, self.target.tuning).splitlines()
            )
        writer.line("__syncthreads();")
        for made, size, _, is_kept in self.parts.staged:
            if is_kept:
                writer.line(f"copy_as_grid<{size}>({pointer(made)}_kept, {pointer(made)});")

    def _fetch_for_epilogues(self) -> None:
        """Issue the epilogues' loads early, so that their latency overlaps the mainloop."""
        writer, totals = self.writer, {s for x in self.parts.totals for s, _ in x.readers}
        for code, first in self.maps:
            loads = [x for x in code.streams(set()) if not x.parts and x.detail[0] not in totals]
            names = {load: writer.fresh("ahead") for load in loads}
            writer.line(*(f"{load_type(load)} {name}{{}};" for load, name in names.items()))
            with self._own_element(code, first):
                writer.line(*[f"{name} = {writer.formula(load)};" for load, name in names.items()])
            for load, name in names.items():
                writer.bind(load, name)

    def _run_epilogues(self) -> None:
        writer = self.writer
        writer.line("if (!finishes) return;")
        loads = [x for code, _ in self.maps for x in code.expressions if x.kind == "load"]
        for made, _, readers, is_kept in self.parts.totals:
            if is_kept:
                writer.line(f"{pointer(made)}[own] = {finished(made)}[threadIdx.x];")
            for load in loads:
                if load.detail[0] in dict(readers):
                    writer.bind(load, f"load<1>({finished(made)} + threadIdx.x)")
        for code, first in self.maps:
            with self._own_element(code, first):
                code.sweep(writer, (), code.stores)

    def _write(self) -> None:
        writer, offset, span = self.writer, self.writer.offset_type, self.product.span
        self.product.prefetch_weights()
        if self.parts.prologue:
            self._run_prologue(self.parts.prologue)
        else:
            writer.line("wait_for_predecessor();")
        writer.line(
            f"const {offset} own = {offset}(blockIdx.x) * {span} + threadIdx.x;",
            f"const bool finishes = threadIdx.x < {span} && own < {self.parts.totals[0].size};",
        )
        self._fetch_for_epilogues()
        self.product.accumulate()
        self._run_epilogues()


_gemv_kernel = lru_cache(256)(_GemvKernel)


def launch_gemv(parts: Parts, pointers: Sequence[Pointer], target: Target) -> Launch:
    made = _gemv_kernel(parts, target)
    return Launch(made.kernel, (made.blocks, 1, 1), made.product.threads, tuple(pointers))
