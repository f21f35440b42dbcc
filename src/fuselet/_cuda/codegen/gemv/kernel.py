"""A GEMV is bound by latency, so its kernel starts every load as early as it can.

A block loads its weights before the previous kernel has ended, so that their latency overlaps
that kernel and the prologue. The parts pass on their results in shared memory, and only
what other steps read is stored.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache

from fuselet._compiler.kernel_ir.expression import KernelBody, KernelParameter
from fuselet._compiler.kernel_ir.vectors import VECTOR
from fuselet._compiler.plan import Argument, Launch, Pointer, Target
from fuselet._core.integers import ceiling, rounded_up
from fuselet._cuda.codegen.gemv.mainloop import AlongRows, DownColumns, finished
from fuselet._cuda.codegen.gemv.parts import VECTOR_BYTES, Parts, ProductParts
from fuselet._cuda.codegen.gemv.shapes import Shape, choose_shapes, is_down_columns
from fuselet._cuda.codegen.row_reduce import write_as_prologue
from fuselet._cuda.codegen.scalar_ops import c_type
from fuselet._cuda.codegen.vectorize import Vectorized, finish_kernel, load_type
from fuselet._cuda.codegen.writer import Writer, pointer
from fuselet._cuda.launch import integers

_Maps = Sequence[tuple[Vectorized, int]]  # The epilogues, each with its first total.
_RING = "ring.cuh"


class _GemvKernel:
    def __init__(self, parts: Parts, target: Target) -> None:
        self.parts, self.target, self.shapes = parts, target, choose_shapes(parts, target)
        self.threads, self.blocks = self.shapes.threads, 0
        maps = [[(Vectorized(body, 1), k) for body, k in x.epilogues] for x in parts.products]
        codes = [x.code for x in self.shapes.each] + [code for each in maps for code, _ in each]
        self.writer = writer = Writer(max(code.offset_type for code in codes))
        self.shared_bytes = self._after_staged = self._declare_staged()
        for product, shape, epilogues in zip(parts.products, self.shapes.each, maps, strict=True):
            # A writer hoists scalars to its top, so each product's starts inside its branch.
            self.writer = Writer(writer.offset_type)
            self._write(product, shape, epilogues)
            count = ceiling(product.totals[0].size, shape.span)
            block = f"const {writer.offset_type} block = blockIdx.x - {self.blocks}"
            with writer.block(f"if ({block}; {f'block < {count}' if len(maps) > 1 else 'true'})"):
                writer.line(*self.writer.text(indent=0).splitlines())
            writer.costs |= self.writer.costs
            self.blocks += count
        staged = {value.made for value in parts.staged}
        parameters = [
            f"{c_type(slot.dtype)}* {pointer(slot)}" + "_kept" * (slot in staged)
            for slot in parts.parameters
        ]
        parameters.append("u32 hurries")
        bounds = f"{self.threads}, 2" if self.shapes.ring_bytes else str(self.threads)
        headers = [_RING] * bool(self.shapes.ring_bytes)
        self.kernel = finish_kernel(
            "gemv", writer, parameters, bounds, waits=False, headers=headers
        )

    def _shared(self, slot: KernelParameter, start: int) -> str:
        return f"reinterpret_cast<{c_type(slot.dtype)}*>(dynamic_shared<u8>() + {start})"

    def _declare_staged(self) -> int:
        """Lay the prologue's results behind the ring, and give their end."""
        end = self.shapes.ring_bytes
        for made, size, readers, _ in self.parts.staged:
            kind = c_type(made.dtype)
            self.writer.line(f"{kind}* {pointer(made)} = {self._shared(made, end)};")
            self.writer.line(
                *(f"{kind}* {pointer(s)} = {pointer(made)} + {k};" for s, k in readers)
            )
            end += rounded_up(size * made.dtype.itemsize, VECTOR_BYTES)
        return end

    def _copy_vectors(self, body: KernelBody) -> bool:
        end = self._after_staged
        for slot, count in (pair for pair in self.shapes.copied if pair[0] in body.parameters):
            width = min(slot.alignment, VECTOR_BYTES // slot.dtype.itemsize)
            call = f"copied_by_block<{count}, {width}, {self.threads}>"
            self.writer.line(
                f"{pointer(slot)} = {call}({self._shared(slot, end)}, {pointer(slot)});"
            )
            end += rounded_up(count * slot.dtype.itemsize, VECTOR_BYTES)
        self.shared_bytes = max(self.shared_bytes, end)
        return end > self._after_staged

    @contextmanager
    def _own_element(self, code: Vectorized, first: int) -> Iterator[None]:
        """A C++ block that runs if this thread's result is an element of an epilogue."""
        inside = f"finishes && own < {first + code.vectors}" + f" && own >= {first}" * bool(first)
        with self.writer.block(f"if ({inside})", VECTOR):
            self.writer.line(f"const {self.writer.offset_type} vector = own - {first};")
            yield

    def _get_vectors(self, product: ProductParts) -> None:
        """Wait for the previous kernel, and bring the GEMV's small operands on chip."""
        writer, prologue = self.writer, self.parts.prologue
        wait = "wait_for_predecessor_alone" if self.shapes.ring_bytes else "wait_for_predecessor"
        if prologue:
            with writer.block(""):
                text = write_as_prologue(prologue, self.threads, self.target.tuning)
                writer.line(*text.replace("wait_for_predecessor", wait).splitlines())
        else:
            writer.line(f"{wait}();")
        if self._copy_vectors(product.body) or prologue:
            writer.line("__syncthreads();")
        for made, size, _, is_kept in self.parts.staged:
            if is_kept:
                writer.line(f"copy_as_grid<{size}>({pointer(made)}_kept, {pointer(made)});")

    def _fetch_for_epilogues(self, product: ProductParts, maps: _Maps) -> None:
        """Issue the epilogues' loads early, so that their latency overlaps the mainloop."""
        writer, totals = self.writer, {s for x in product.totals for s, _ in x.readers}
        for code, first in maps:
            loads = [x for x in code.streams(set()) if not x.parts and x.detail[0] not in totals]
            names = {load: writer.fresh("ahead") for load in loads}
            writer.line(*(f"{load_type(load)} {name}{{}};" for load, name in names.items()))
            with self._own_element(code, first):
                writer.line(*[f"{name} = {writer.formula(load)};" for load, name in names.items()])
            for load, name in names.items():
                writer.bind(load, name)

    def _run_epilogues(self, product: ProductParts, maps: _Maps) -> None:
        writer = self.writer
        writer.line("if (!finishes) return;")
        loads = [x for code, _ in maps for x in code.expressions if x.kind == "load"]
        for made, _, readers, is_kept in product.totals:
            if is_kept:
                writer.line(f"{pointer(made)}[own] = {finished(made)}[threadIdx.x];")
            for load in loads:
                if load.detail[0] in dict(readers):
                    writer.bind(load, f"load<1>({finished(made)} + threadIdx.x)")
        for code, first in maps:
            with self._own_element(code, first):
                code.sweep(writer, (), code.stores)

    def _write(self, product: ProductParts, shape: Shape, maps: _Maps) -> None:
        writer, kind = self.writer, DownColumns if is_down_columns(shape.code) else AlongRows
        mainloop = kind(shape, self.threads, writer, self.parts.weights, self.target.tuning)
        mainloop.prefetch_weights()
        writer.line("if (hurries) start_successor();")
        self._get_vectors(product)
        writer.line(
            f"const {writer.offset_type} own = block * {shape.span} + threadIdx.x;",
            f"const bool finishes = threadIdx.x < {shape.span} && own < {product.totals[0].size};",
        )
        self._fetch_for_epilogues(product, maps)
        mainloop.accumulate()
        self._run_epilogues(product, maps)


_gemv_kernel = lru_cache(256)(_GemvKernel)


def launch_gemv(parts: Parts, pointers: Sequence[Pointer], target: Target) -> Launch:
    made = _gemv_kernel(parts, target)
    arguments: tuple[Argument, ...] = (*pointers, *integers(0, of="u32"))
    return Launch(made.kernel, (made.blocks, 1, 1), made.threads, arguments, made.shared_bytes)


def hurried(gemv: Launch) -> Launch:
    """The same launch, which lets the next kernel start before the previous one has ended."""
    return replace(gemv, arguments=(*gemv.arguments[:-1], *integers(1, of="u32")))


def has_ring(gemv: Launch) -> bool:
    return _RING in gemv.kernel.headers
