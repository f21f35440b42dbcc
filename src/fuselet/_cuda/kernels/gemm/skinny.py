"""The tensor-core kernel for a matmul with few rows, which reads its matrix once and in any form.

A warp takes a *strip* of the matrix's columns and a *slab* of K at each step. Lane
`4 * group + member` loads its patch of them straight into registers, one step ahead, and decodes it
there. Which k a lane holds is ours to choose as long as both operands agree, so a lane takes
neighbours along the axis that is contiguous. The warps that have the same slab each load a share of
the rows, and exchange them through shared memory in *chunks* of four words for each lane.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from fuselet._compiler.fusion.group import Parameters, pointers_to
from fuselet._compiler.kernel_ir import expression as ir
from fuselet._compiler.kernel_ir.expression import Expression, KernelParameter, Substitution
from fuselet._compiler.kernel_ir.index import Index, as_index, counter
from fuselet._compiler.kernel_ir.vectors import filled_widths, load_bytes
from fuselet._compiler.lowering.nodes import BATCH, DEPTH, LINE, SkinnyProduct
from fuselet._compiler.plan import Buffer, Launch, Pointer, Target
from fuselet._core.dtypes import DType
from fuselet._core.integers import ceiling, rounded_up
from fuselet._core.program import Variable
from fuselet._cuda.codegen.scalar_ops import c_type
from fuselet._cuda.codegen.vectorize import load_type, type_reaching
from fuselet._cuda.codegen.writer import Writer, pointer
from fuselet._cuda.kernels.gemm.fragments import FragmentWriter
from fuselet._cuda.kernels.gemm.skinny_ring import LOCAL, STAGE, THREAD, Ring, find_stream
from fuselet._cuda.kernels.gemm.skinny_tiles import (
    VECTOR_BYTES,
    blocks_per_sm,
    choose_tiles,
    may_stream,
    row_tiles,
    streaming_tiles,
)
from fuselet._cuda.launch import entry_point, named_kernel
from fuselet._primitives.elementwise import select

_MOST_AHEAD = 80  # The registers that a lane may load ahead.
_SPARE_REGISTERS = 24  # It needs this many beside its sums and its loads.
_STEP = "step"


class Problem(NamedTuple):
    """All that decides the kernel. The operands are expressions of `BATCH`, `LINE` and `DEPTH`."""

    rows: Expression
    matrix: Expression
    parameters: tuple[KernelParameter, ...]
    sizes: tuple[int, int, int, int]  # The batch, M, N and K.
    dtype: DType
    splits: int
    transposed: bool
    weights: frozenset[KernelParameter]  # These may be loaded before the previous kernel ends.


def _loads_in(roots: Iterable[Expression]) -> list[Expression]:
    return [x for x in ir.ordered(roots) if x.kind == "load"]


def _registers(loads: Iterable[Expression]) -> int:
    return sum(ceiling(load_bytes([load]), 4) for load in loads)


def _element_bytes(matrix: Expression, along: str) -> float:
    """The bytes that each element of the matrix loads contiguously along a counter."""
    loads = (x for x in _loads_in([matrix]) if x.counters >= {LINE, DEPTH})
    total = 0.0
    for load in loads:
        assert load.index is not None
        term, weight = load.index.terms[-1]
        if weight == 1 and term.counters == {along}:
            total += load.dtype.itemsize / (term.size if term.kind == "quotient" else 1)
    return total


def _within(index: Index, size: int, run: int) -> Expression:
    """A guard that neighbours in a run share as far as they can, so that they load as a vector."""
    unit = math.gcd(size, run)
    return ir.inside(index // unit, size // unit)


def _vectorized(elements: Iterable[Expression]) -> Substitution:
    """The substitution that turns the elements' loads into lanes of the widest vectors."""
    loads = _loads_in(elements)
    widths = filled_widths((x.detail, x.index, x.operands) for x in loads if x.index)
    place = Substitution({})
    for load in loads:
        assert load.index is not None
        width = widths[load.detail, load.index, load.operands]
        lane, guard = load.index.constant % width, ir.both(*map(place, load.operands))
        vector = ir.load((load.detail, width), load.dtype, place.index(load.index - lane), guard)
        place.done[load] = Expression("lane", load.dtype, None, (vector,), as_index(lane))
    return place


class _SkinnyKernel:
    def __init__(self, problem: Problem, target: Target) -> None:
        self.problem, (batch, m, n, k) = problem, problem.sizes
        self.chunk = VECTOR_BYTES // problem.matrix.dtype.itemsize
        by_n, by_k = (_element_bytes(problem.matrix, along) for along in (LINE, DEPTH))
        self.ring, sizes = None, {LINE: n, DEPTH: k}
        streams = may_stream(problem.sizes, problem.matrix.dtype, target)
        if streams and (stream := find_stream(problem.matrix, sizes)):
            tiles = streaming_tiles(stream.inner == DEPTH, stream.unit, self.chunk, target)
            self.ring = Ring(stream, tiles, sizes, len(problem.parameters))
        else:
            tiles = choose_tiles(problem.sizes, problem.splits, self.chunk, by_n, by_k)
        self.tiles, self.is_async = (
            tiles,
            bool(self.ring) and m >= target.tuning.skinny_wgmma_min_rows,
        )
        self.chunks = tiles.run * tiles.runs // self.chunk
        # Nibbles four apart lie in the two halves of a word, so they are decoded as a pair.
        self.order = sorted(range(self.chunk), key=lambda k: k % 4 * (0 < by_k < 1))
        groups, self.row_tiles = row_tiles(m)
        self.row_tiles += self.row_tiles % 2 * self.is_async  # `wgmma` takes rows by sixteens.
        self.steps = ceiling(k, tiles.depth)
        panels, stacks = ceiling(n, tiles.panel), ceiling(batch, tiles.stacked)
        # Each table has its fastest counter first.
        warps = {"strip": tiles.strips, "slab": tiles.slabs, "layer": tiles.stacked}
        self.in_block = {"member": 4, "group": 8} | warps
        self.in_grid = {"rows": groups, "panel": panels, "stack": stacks, "split": problem.splits}
        sizes = self.in_block | self.in_grid | {_STEP: self.steps}
        self.at = {name: counter(name, size) for name, size in sizes.items()}
        self.threads, self.blocks = (math.prod(x.values()) for x in (self.in_block, self.in_grid))
        self.turns = ceiling(self.chunks * self.row_tiles, tiles.strips)
        self._lay_out_shared_memory(target)
        self._lay_out_patches()
        self._write()

    def _lay_out_shared_memory(self, target: Target) -> None:
        """The rows of two steps come first, and then the ring. The slabs' sums replace both."""
        tiles, pieces = self.tiles, self.turns * self.tiles.strips
        if self.is_async:  # A `SharedTile` holds chunks in pairs.
            pieces = rounded_up(pieces, 2 * self.row_tiles)
        self.slab_words, own_steps = 128 * pieces, ceiling(self.steps, self.problem.splits)
        self.ring_start = end = 4 * min(2, own_steps) * tiles.slabs * self.slab_words
        if self.ring:
            self.resident = target.tuning.skinny_ring_blocks
            room = (target.shared_bytes // self.resident - 1024 - end) // self.ring.stage_bytes
            self.stages = max(2, min(room, own_steps + 1, target.tuning.skinny_ring_stages))
            end += self.stages * self.ring.stage_bytes
        exchanged = 2 * tiles.lines * 32 * tiles.strips * (tiles.slabs - 1)
        self.at_once = self.row_tiles if 4 * exchanged * self.row_tiles <= end else 1
        self.layer_words = max(end // 4, exchanged)

    def _chunk_of(
        self, operand: Expression, line: Index, has_line: Expression, chunk: Index
    ) -> Iterator[Expression]:
        """The elements of one line that this lane has in a chunk. Past the end of K they are 0."""
        tiles, at, per_run = self.tiles, self.at, self.tiles.run // self.chunk
        run = (at["slab"] * tiles.runs + chunk // per_run) * 4
        first = (run + at["member"]) * tiles.run + chunk % per_run * self.chunk
        for local in (first + offset for offset in self.order):
            k = at[_STEP] * tiles.depth + local
            places = {
                LINE: (line, has_line),
                DEPTH: (k, _within(k, self.problem.sizes[3], tiles.run)),
            }
            places[LOCAL[LINE]] = line - at["panel"] * tiles.panel, ir.TRUE
            yield _guarded(operand, places | {LOCAL[DEPTH]: (local, ir.TRUE)})

    def _lay_out_patches(self) -> None:
        problem, tiles, at = self.problem, self.tiles, self.at
        _, m, n, _ = problem.sizes
        self.left = ((at["panel"] * tiles.strips + at["strip"]) * 8 + at["group"]) * tiles.lines
        self.top = at["rows"] * 8 * self.row_tiles
        patches = []
        for piece in (at["strip"] + turn * tiles.strips for turn in range(self.turns)):
            row = self.top + piece % self.row_tiles * 8 + at["group"]
            chunk = piece // self.row_tiles
            needed = ir.both(ir.inside(row, m), ir.inside(chunk, self.chunks))
            patches.append(list(self._chunk_of(problem.rows, row, needed, chunk)))
        matrix = self.ring.rerouted(problem.matrix, self.stages) if self.ring else problem.matrix
        for chunk in map(as_index, range(self.chunks)):
            for line in (self.left + offset for offset in range(tiles.lines)):
                needed = _within(line, n, tiles.lines)
                patches.append(list(self._chunk_of(matrix, line, needed, chunk)))
        place = _vectorized(x for patch in patches for x in patch)
        patches = [list(map(place, patch)) for patch in patches]
        self.rows, self.matrix = patches[: self.turns], patches[self.turns :]

    def _loads_ahead(self) -> list[Expression]:
        """The loads of a step that wait for no other, as far as the registers reach."""
        loads = _loads_in(x for patch in self.matrix + self.rows for x in patch)
        ahead = [x for x in loads if [y for y in _loads_in([x]) if _STEP in y.counters] == [x]]
        ahead = [x for x in ahead if STAGE not in x.counters]
        while _registers(ahead) > _MOST_AHEAD:
            ahead.pop()
        return ahead

    def _write_counters(self, writer: Writer) -> None:
        for source, sizes in ("threadIdx.x", self.in_block), ("blockIdx.x", self.in_grid):
            stride = 1
            for name, size in sizes.items():
                writer.line(f"const {writer.offset_type} {name} = {source} / {stride} % {size};")
                stride *= size
        share = f"u64({self.steps}) * {{}} / {self.problem.splits}".format
        batch = f"stack * {self.tiles.stacked} + layer"
        writer.line(
            f"const u32 first = {share('split')}, last = {share('(split + 1)')};",
            f"const bool stores = slab == 0 && {batch} < {self.problem.sizes[0]};",
            f"const {writer.offset_type} batch = {batch} < {self.problem.sizes[0]} ? {batch} : 0;",
            f"u32* shared = dynamic_shared<u32>() + layer * {self.layer_words};",
        )

    def _fill_ring(self, writer: Writer, step: str) -> None:
        if self.ring:
            corner = {
                LINE: self.at["panel"] * self.tiles.panel,
                DEPTH: self.at[_STEP] * self.tiles.depth,
            }
            both = f"step = {step}, stage = (step - first) % {self.stages}"
            with writer.block(f"if (const {writer.offset_type} {both}; step < last)", _STEP, STAGE):
                self.ring.fill(writer, corner, self.stages, self.threads)
            writer.line("commit_copies();")

    def _start_ring(self, writer: Writer) -> None:
        with writer.block(f"for (u32 turn = 0; turn < {self.stages - 1}; ++turn)", unroll=1):
            self._fill_ring(writer, "first + turn")

    def _stage_rows(self, writer: FragmentWriter) -> None:
        tiles = self.tiles
        start = f"shared + ((turn - first) % 2 * {tiles.slabs} + slab) * {self.slab_words}"
        if self.is_async:
            sizes = f"{self.row_tiles}, {self.slab_words // (128 * self.row_tiles)}"
            kind = f"skinny::Rows<{c_type(self.problem.rows.dtype)}, {sizes}>"
            writer.line(f"auto& staged = *reinterpret_cast<{kind}*>({start});")
        else:
            writer.line(f"u32* staged = {start} + threadIdx.x % 32 * 4;")
        for turn, patch in enumerate(self.rows):
            piece, words = f"strip + {turn * tiles.strips}", writer.words(patch)
            if self.is_async:
                writer.line(f"staged.put({piece}, {words});")
            else:
                writer.line(f"store(staged + ({piece}) * 128, Vector<u32, 4>::of({words}));")
        if self.ring:
            writer.line(
                f"wait_copies<{self.stages - 2}>();", *["fence_async_shared();"] * self.is_async
            )
        writer.line("__syncthreads();" if tiles.strips > 1 or self.ring else "__syncwarp();")

    def _write_step(self, writer: FragmentWriter) -> None:
        tiles = self.tiles
        self._stage_rows(writer)
        if self.ring:  # Every warp is done with the previous step's stage.
            self._fill_ring(writer, f"turn + {self.stages - 1}")
        for chunk in range(self.chunks):
            lines = map(writer.words, self.matrix[chunk * tiles.lines :][: tiles.lines])
            rows = f", {chunk}" if self.is_async else f" + {128 * chunk * self.row_tiles}"
            writer.line(f"sums.add({{{', '.join(lines)}}}, staged{rows});")
        writer.line(*["sums.wait();"] * self.is_async)

    def _write_result(self, writer: Writer) -> None:
        problem, tiles, (batch, m, n, _) = self.problem, self.tiles, self.problem.sizes
        width = math.gcd(n, tiles.lines, VECTOR_BYTES // problem.dtype.itemsize)
        width = math.gcd(m, 2) if problem.transposed else width
        out = f"out + (u64(split) * {batch} + batch) * {m * n}"
        corner = ", ".join(map(writer.index, (self.top + self.at["member"] * 2, self.left)))
        call = f"write<{m}, {n}, {int(problem.transposed)}, {width}>({out}, {corner})"
        writer.line(f"sums.gather<{tiles.slabs}, {32 * tiles.strips}, {self.at_once}>(shared);")
        writer.line(f"if (stores) sums.{call};")

    def _write(self) -> None:
        problem, tiles = self.problem, self.tiles
        elements = (x for patch in self.matrix + self.rows for x in patch)
        expressions = [*ir.ordered(elements), *_loads_in([problem.matrix])]
        indices = [self.left, *(x.index for x in expressions if x.index)]
        writer = FragmentWriter(
            type_reaching(max(x.max_magnitude for x in indices)),
            BATCH,
            THREAD,
            *self.in_block,
            *self.in_grid,
        )
        ahead = {load: writer.fresh("ahead") for load in self._loads_ahead()}

        def fetch(step: str, loads: Iterable[Expression], early: bool = False) -> None:
            header = f"if (const {writer.offset_type} step = {step}; step < last)"
            with writer.block(header, _STEP):
                writer.line(*[f"{ahead[x]} = {writer.loaded(x, early)};" for x in loads])

        self._write_counters(writer)
        writer.line(*(f"{load_type(load)} {name}{{}};" for load, name in ahead.items()))
        early = [x for x in ahead if _loads_in([x]) == [x] and x.detail[0] in problem.weights]
        fetch("first", early, early=True)
        if self.ring:
            writer.line(f"const {writer.offset_type} thread = threadIdx.x;")
            self.ring.declare(writer, self.ring_start)
            if self.ring.stream.load.detail not in problem.weights:
                writer.line("wait_for_predecessor();")
            self._start_ring(writer)
        writer.line("wait_for_predecessor();")
        fetch("first", [x for x in ahead if x not in early])
        kind = "AsyncSums" if self.is_async else "Sums"
        types = ", ".join(c_type(x.dtype) for x in (problem.matrix, problem.rows))
        writer.line(f"skinny::{kind}<{types}, {self.row_tiles}, {tiles.lines}> sums{{}};")
        with writer.block("for (u32 turn = first; turn < last; ++turn)", unroll=1):
            writer.line(*(f"const auto held_{name} = {name};" for name in ahead.values()))
            fetch("turn + 1", ahead)
            stage = f", stage = (turn - first) % {self.stages}" if self.ring else ""
            with writer.block(
                f"if (const {writer.offset_type} step = turn{stage}; true)", _STEP, STAGE
            ):
                for load, name in ahead.items():
                    writer.bind(load, f"held_{name}")
                self._write_step(writer)
        self._write_result(writer)
        parameters = [f"const {c_type(x.dtype)}* {pointer(x)}" for x in problem.parameters]
        parameters.append(f"{c_type(problem.dtype)}* out")
        sums, warps = 2 * self.row_tiles * tiles.lines, 8 * blocks_per_sm(problem.sizes[1])
        fits = sums + 2 * _registers(ahead) + _SPARE_REGISTERS <= 2048 // warps
        resident = self.resident if self.ring else 32 * warps // self.threads if fits else 1
        bounds, header = f"{self.threads}, {resident}", f"gemm/skinny{'_sm90' * self.is_async}.cuh"
        source = entry_point(parameters, bounds, writer.text(), waits=False)
        self.kernel = named_kernel("skinny_gemm", source, [header], any_alignment=True)


def _guarded(operand: Expression, places: dict[str, tuple[Index, Expression]]) -> Expression:
    """An element of an operand, given each counter's index and whether that is in range."""
    place = Substitution({name: index for name, (index, _) in places.items()})
    for load in _loads_in([operand]):
        assert load.index is not None
        guards = [guard for name, (_, guard) in places.items() if name in load.counters]
        guard = ir.both(*guards, *map(place, load.operands))
        place.done[load] = ir.load(load.detail, load.dtype, place.index(load.index), guard)
    value, has_k = place(operand), places[DEPTH][1]
    if operand.kind == "load" and DEPTH in operand.counters:
        return value
    return ir.apply(select, value.dtype, has_k, value, ir.constant(0, value.dtype))


_skinny_kernel = lru_cache(256)(_SkinnyKernel)


def launch_skinny(
    task: SkinnyProduct, buffers: Mapping[Variable, Buffer], target: Target
) -> list[Launch]:
    parameters, matmul = Parameters(widest=VECTOR_BYTES), task.matmul
    rows, matrix = map(Substitution({}, parameters.load), task.operands)
    weights = frozenset(slot for x, slot in parameters.items() if x.variable in task.weights)
    options = matmul.dtype, matmul.splits, matmul.transposed, weights
    problem = Problem(rows, matrix, tuple(parameters.values()), task.sizes, *options)
    made = _skinny_kernel(problem, target)
    pointers = *pointers_to(list(parameters), buffers), Pointer(buffers[task.writes[0]])
    grid, shared_bytes = (made.blocks, 1, 1), 4 * made.layer_words * made.tiles.stacked
    return [Launch(made.kernel, grid, made.threads, pointers, shared_bytes, dependent_launch=True)]
