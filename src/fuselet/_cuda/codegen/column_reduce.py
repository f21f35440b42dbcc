"""Column reductions, such as `x.sum(0)`: bias gradients, batch norm, a vector times a matrix.

A block is a few vectors wide, and its teams of threads take different rows. A thread always owns
the same columns, and accumulates them in registers. If several blocks share the rows, a second
kernel combines their partial results in a fixed order, so the result is deterministic.

The last rows come first, since the kernel that wrote or read the array has left those in L2.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from fuselet._compiler.cost.schedules import Schedule
from fuselet._compiler.kernel_ir.expression import (
    ROW,
    Expression,
    KernelBody,
    Store,
    divides_by_constant,
    value_of,
)
from fuselet._compiler.kernel_ir.vectors import LANE, VECTOR
from fuselet._compiler.plan import Kernel, Launch, Pointer
from fuselet._core import dtypes
from fuselet._core.integers import ceiling
from fuselet._cuda.codegen.scalar_ops import FUNCTORS, identity, literal, register_type
from fuselet._cuda.codegen.vectorize import (
    Accumulator,
    Counter,
    Vectorized,
    finish_kernel,
    stepping,
)
from fuselet._cuda.codegen.writer import Writer, pointer
from fuselet._cuda.launch import integers
from fuselet._primitives.reduction import Maximum, Minimum

_MOST_TOGETHER = 8  # So many sums of each thread pass through shared memory at once.


def _undivided(store: Store) -> tuple[Expression, float | None]:
    """The value to accumulate, and the divisor for the total if it has one.

    A division by a positive constant, such as a temperature, keeps the order of values.
    """
    if store.combiner in (Maximum, Minimum) and divides_by_constant(store.value):
        dividend, divisor = store.value.operands
        if value_of(divisor) > 0:
            return dividend, value_of(divisor)
    return store.value, None


class ColumnAccumulators:
    """`chunks` vectors of accumulators per column store."""

    def __init__(self, code: Vectorized, writer: Writer, chunks: int) -> None:
        self.code, self.writer, self.chunks = code, writer, chunks
        self.stores = {writer.fresh("totals"): store for store in code.at("column")}
        for name, store in self.stores.items():
            dtype = store.parameter.dtype
            writer.line(f"{register_type(dtype)} {name}[{chunks}][{code.width}];")
            start = identity(store.combiner, dtype)
            writer.line(*(f"fill({name}[{chunk}], {start});" for chunk in range(chunks)))

    def running(self, chunk: str) -> list[Accumulator]:
        return [
            Accumulator(f"{name}[{chunk}][lane]", store.combiner, _undivided(store)[0])
            for name, store in self.stores.items()
            if store.combiner
        ]

    def store(self, threads: int, across: int, first_vector: str, part: str) -> None:
        """Chunk k of a thread is vector `first_vector + k * across + threadIdx.x % across`."""
        if not self.stores:
            return
        width, columns = self.code.width, self.code.vectors * self.code.width
        itemsize = max(dtypes.widened(s.parameter.dtype).itemsize for s in self.stores.values())
        together = self.chunks if self.chunks * width <= _MOST_TOGETHER else 1
        words = 1 if threads == across else ceiling(threads * together * width * itemsize, 8)
        self.writer.line(f"__shared__ u64 meeting[{words}];")
        for name, store in self.stores.items():
            assert store.combiner is not None
            if divisor := _undivided(store)[1]:
                self.writer.line(f"divide_all({name}, {literal(divisor, dtypes.float32)});")
            call = f"store_columns<{FUNCTORS[store.combiner]}, {threads}, {across}, {together}>"
            for chunk in range(0, self.chunks, together):
                first = f"({first_vector} + {chunk * across}) * {width}"
                out = f"{pointer(store.parameter)} + u64({part}) * {columns} + {first}"
                self.writer.line(f"{call}({out}, {columns} - {first}, {name} + {chunk}, meeting);")


@lru_cache(512)
def _kernel(body: KernelBody, schedule: Schedule) -> tuple[Kernel, str]:
    code, (_, _, across, teams, steps, *_) = Vectorized(body, schedule.width), schedule
    writer, offset = Writer(code.offset_type), code.offset_type
    sums = ColumnAccumulators(code, writer, chunks := schedule.chunks)
    span, team = teams * steps, f"threadIdx.x / {across}"
    is_stepping = steps > 1 and code.rows >= span
    start = f"{offset} first = blockIdx.y * {span}" + f" + {team}" * (not is_stepping)
    loop = f"for ({start}; first < rows; first += gridDim.y * {span})"
    left, chunk = f"{offset}(blockIdx.x) * {across * chunks}", f"step % {chunks}"
    writer.line(
        f"const {offset} {'own' if chunks > 1 else VECTOR} = {left} + threadIdx.x % {across};"
    )
    down = f"step / {chunks} * {teams}"
    limit = code.vectors if code.vectors % (across * chunks) else None
    vectors = [Counter(VECTOR, f"own + {chunk} * {across}", limit)] * (chunks > 1)
    with writer.block("") if vectors else writer.block(f"if (vector < {code.vectors})", VECTOR):
        # NVRTC does not hoist a load out of a condition, as an all-pairs reduction needs.
        fixed = [x for x in code.loads(VECTOR if vectors else LANE) if ROW not in x.counters]
        held = code.held(writer, fixed, chunks, vectors) if fixed else {}

        def begin() -> None:
            for load, name in held.items():
                writer.bind(load, name.replace("step", chunk))

        with writer.block(loop, unroll=1):
            if is_stepping:
                top = f"(rows - 1) / {span} * {span} - first" if sums.stores else "first"
                writer.line(f"const {offset} top = {top};")
                rows = stepping(writer, ROW, "top", span, f"{team} + {down}", "rows")
            else:
                rows = Counter(ROW, f"first + {down}", "rows")
            count, counters = steps * chunks, [rows, *vectors]
            counts = code.condition([rows], count)  # The sums of columns past the end are dropped.
            with code.unrolled(writer, code.loads(ROW), count, counters, begin) as live:
                code.sweep(writer, sums.running(chunk), code.at("element"), live, counts)
    sums.store(schedule.threads, across, f"blockIdx.x * {across * chunks}", "blockIdx.y")
    # Unless it is told that it has room, ptxas saves registers by waiting for some loads early.
    bounds = f"{schedule.threads}, {max(1, 512 // schedule.threads)}"
    parameters = [*code.parameters(), f"{offset} rows"]
    return finish_kernel(
        "column_reduce" if sums.stores else "pointwise", writer, parameters, bounds
    ), offset


def launch_column_reduce(
    body: KernelBody, pointers: Sequence[Pointer], schedule: Schedule
) -> Launch:
    kernel, offset_type = _kernel(body, schedule._replace(parts=1))
    grid = (
        ceiling(body.columns, schedule.width * schedule.across * schedule.chunks),
        schedule.parts,
        1,
    )
    (rows,) = integers(body.rows, of=offset_type)
    return Launch(kernel, grid, schedule.threads, (*pointers, rows), dependent_launch=True)
