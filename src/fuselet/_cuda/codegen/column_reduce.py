"""Column reductions, such as `x.sum(0)`: bias gradients, batch norm, a vector times a matrix.

A block is a few vectors wide, and its teams of threads take different rows. A thread always owns
the same columns, and accumulates them in registers. If several blocks share the rows, a second
kernel combines their partial results in a fixed order, so the result is deterministic.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from fuselet._compiler.kernel_ir import expression as ir
from fuselet._compiler.kernel_ir.expression import COLUMN, ROW, KernelBody, KernelParameter, Store
from fuselet._compiler.kernel_ir.index import counter
from fuselet._compiler.plan import Argument, Buffer, Kernel, Launch, Pointer, Target
from fuselet._core import dtypes
from fuselet._core.dtypes import DType
from fuselet._core.integers import ceiling, power_of_two
from fuselet._core.types import Type
from fuselet._cuda.codegen.pointwise import offset_argument
from fuselet._cuda.codegen.scalar_ops import FUNCTORS, identity, register_type
from fuselet._cuda.codegen.vectorize import (
    VECTOR,
    Accumulator,
    Vectorized,
    finish_kernel,
    load_type,
    vector_width,
)
from fuselet._cuda.codegen.writer import Writer, pointer


class ColumnAccumulators:
    """`chunks` vectors of accumulators per column store. `partial` ones are stored unrounded."""

    def __init__(self, code: Vectorized, writer: Writer, chunks: int, partial: bool) -> None:
        self.code, self.writer, self.chunks = code, writer, chunks
        self.stores = {writer.fresh("totals"): store for store in code.at("column")}
        self.retyped: dict[KernelParameter, DType] = {}
        for name, store in self.stores.items():
            dtype = store.parameter.dtype
            writer.line(f"{register_type(dtype)} {name}[{chunks}][{code.width}];")
            start = identity(store.combiner, dtype)
            writer.line(*(f"fill({name}[{chunk}], {start});" for chunk in range(chunks)))
            if partial:
                self.retyped[store.parameter] = dtypes.widened(dtype)

    def running(self, chunk: str, condition: str = "") -> list[Accumulator]:
        return [
            Accumulator(f"{name}[{chunk}][lane]", store.combiner, store.value, condition)
            for name, store in self.stores.items()
            if store.combiner
        ]

    def store(self, threads: int, across: int, first_vector: str, part: str) -> None:
        """Chunk k of a thread is vector `first_vector + k * across + threadIdx.x % across`."""
        if not self.stores:
            return
        width, columns = self.code.width, self.code.vectors * self.code.width
        itemsize = max(dtypes.widened(s.parameter.dtype).itemsize for s in self.stores.values())
        words = 1 if threads == across else ceiling(threads * width * itemsize, 8)
        self.writer.line(f"__shared__ u64 meeting[{words}];")
        for name, store in self.stores.items():
            assert store.combiner is not None
            call = f"store_columns<{FUNCTORS[store.combiner]}, {threads}, {across}>"
            for chunk in range(self.chunks):
                first = f"({first_vector} + {chunk * across}) * {width}"
                out = f"{pointer(store.parameter)} + u64({part}) * {columns} + {first}"
                self.writer.line(f"{call}({out}, {columns} - {first}, {name}[{chunk}], meeting);")


_IN_FLIGHT = 8  # Vectors that a thread loads before it uses the first.


class _Shape(NamedTuple):
    across: int  # Threads side by side.
    teams: int
    parts: int  # Blocks down the rows.


def _shape(rows: int, vectors: int, width: int, target: Target, one_pass: bool) -> _Shape:
    wide = min(32, power_of_two(vectors))
    across = wide
    while across * width > 16 and ceiling(vectors, across) < target.sm_count:
        across //= 2
    if one_pass or rows * across * width <= target.tuning.column_one_pass_elements:
        teams = min(512 // across, power_of_two(ceiling(rows, 4)))
        return _Shape(across, max(teams, 32 // across), 1)
    teams = 256 // wide
    wanted = ceiling(target.tuning.column_blocks_per_sm * target.sm_count, ceiling(vectors, wide))
    return _Shape(
        wide, teams, min(wanted, ceiling(rows, teams * target.tuning.column_min_rows_per_thread))
    )


@lru_cache(512)
def _kernel(body: KernelBody, target: Target, one_pass: bool) -> tuple[Kernel, _Shape, int, str]:
    code = Vectorized(body, vector_width(body))
    across, teams, parts = shape = _shape(body.rows, code.vectors, code.width, target, one_pass)
    writer, offset = Writer(code.offset_type), code.offset_type
    totals = ColumnAccumulators(code, writer, 1, parts > 1)
    streams = code.streams({ROW})
    depth = max(1, min(4, _IN_FLIGHT // max(len(streams), 1)))
    steps = f"for (u32 step = 0; step < {depth}; ++step)"
    in_range = f"if (const {offset} row = first + step * {teams}; row < rows)"
    start = f"{offset} first = blockIdx.y * {teams * depth} + threadIdx.x / {across}"
    writer.line(
        f"const {offset} vector = {offset}(blockIdx.x) * {across} + threadIdx.x % {across};"
    )
    with (
        writer.block(f"if (vector < {code.vectors})", VECTOR),
        writer.block(
            f"for ({start}; first < rows; first += gridDim.y * {teams * depth})", unroll=1
        ),
    ):
        names = {load: writer.fresh("held") for load in streams}
        for load, name in names.items():
            writer.line(f"{load_type(load)} {name}[{depth}];")
        with writer.block(steps, unroll=0), writer.block(in_range, ROW):
            for load, name in names.items():
                writer.line(f"{name}[step] = {writer.value(load)};")
        with writer.block(steps, unroll=0), writer.block(in_range, ROW):
            for load, name in names.items():
                writer.bind(load, f"{name}[step]")
            code.sweep(writer, totals.running("0"), code.at("element"))
    totals.store(across * teams, across, f"blockIdx.x * {across}", "blockIdx.y")
    parameters = [*code.parameters(totals.retyped), f"{offset} rows"]
    kernel = finish_kernel("column_reduce", writer, parameters, str(across * teams))
    return kernel, shape, ceiling(code.vectors, across), offset


def launch_column_reduce(
    body: KernelBody, pointers: Sequence[Pointer], target: Target, one_pass: bool = False
) -> list[Launch]:
    kernel, shape, blocks, offset_type = _kernel(body, target, one_pass)

    def launch(pointers: Sequence[Pointer]) -> Launch:
        arguments: tuple[Argument, ...] = (*pointers, offset_argument(offset_type, body.rows))
        grid = blocks, shape.parts, 1
        return Launch(kernel, grid, shape.across * shape.teams, arguments, dependent_launch=True)

    return in_parts(body, pointers, shape.parts, launch, target)


def in_parts(
    body: KernelBody,
    pointers: Sequence[Pointer],
    parts: int,
    launch: Callable[[Sequence[Pointer]], Launch],
    target: Target,
) -> list[Launch]:
    """Launch a kernel that leaves partial column reductions, and then one that combines them."""
    totals = [store for store in body.stores if store.level == "column"]
    if parts == 1 or not totals:
        return [launch(pointers)]
    redirected, partials = list(pointers), partial_buffers(totals, parts, body.columns)
    for store, partial in zip(totals, partials, strict=True):
        redirected[store.parameter.number] = partial
    results = [pointers[store.parameter.number] for store in totals]
    return [launch(redirected), *combine_parts(totals, partials, results, target)]


def partial_buffers(totals: Sequence[Store], parts: int, columns: int) -> list[Pointer]:
    return [
        Pointer(Buffer(Type((parts, columns), dtypes.widened(s.parameter.dtype)))) for s in totals
    ]


def combine_parts(
    totals: Sequence[Store], partials: Sequence[Pointer], results: Sequence[Pointer], target: Target
) -> list[Launch]:
    """Finish column stores from buffers of `[parts, columns]`."""
    parts, columns = partials[0].buffer.type.shape
    column, count = counter(COLUMN, columns), len(totals)
    element = counter(ROW, parts) * columns + column
    sources = [
        KernelParameter(k, dtypes.widened(s.parameter.dtype), s.parameter.alignment)
        for k, s in enumerate(totals)
    ]
    stores = [
        Store(
            "column",
            store.parameter._replace(number=count + source.number),
            column,
            ir.load(source, source.dtype, element),
            combiner=store.combiner,
        )
        for store, source in zip(totals, sources, strict=True)
    ]
    body = KernelBody(
        parts, columns, (*sources, *(store.parameter for store in stores)), tuple(stores)
    )
    return launch_column_reduce(body, [*partials, *results], target, one_pass=True)
