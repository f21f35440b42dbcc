"""Generates the epilogue of a GEMM or a convolution from the fusion group that reads its result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

from fuselet._compiler.fusion.group import Domain
from fuselet._compiler.kernel_ir.expression import COLUMN, ROW, Expression, KernelBody, Store
from fuselet._compiler.kernel_ir.index import counter
from fuselet._compiler.kernel_ir.split import split_columns
from fuselet._compiler.kernel_ir.vectors import VECTOR, load_bytes
from fuselet._compiler.plan import Launch, Pointer, Step, Target
from fuselet._cuda.codegen.scalar_ops import FUNCTORS, c_type
from fuselet._cuda.codegen.select import launch_body, launch_second, partial_buffers
from fuselet._cuda.codegen.vectorize import Accumulator, Vectorized, load_type, vector_type
from fuselet._cuda.codegen.writer import Writer, pointer
from fuselet._cuda.kernels.gemm import dense
from fuselet._primitives.movement import Reduction, Sum

# By the lanes of a vector, the registers that the kernel can spare to prefetch for each.
_FETCHED_BYTES = {8: 64, 4: 256, 2: 16, 1: 8}


def _method(writer: Writer, header: str) -> str:
    return f"  {header} const {{\n{writer.text(indent=2)}\n  }}\n"


def _combiner(body: KernelBody) -> type[Reduction]:
    return next((x.combiner for x in body.stores if x.level == "column" and x.combiner), Sum)


def _transposed(body: KernelBody) -> Store | None:
    """The store of bytes that makes the columns rows, if there is one."""
    offset = Domain(body.rows, body.columns).transposed
    found = (x for x in body.stores if x.offset is offset and x.parameter.dtype.itemsize == 1)
    return next(found, None) if min(body.rows, body.columns) > 1 else None


@lru_cache(128)
def _source(
    body: KernelBody, halves: tuple[int, ...], keeps_product: bool, lanes: int
) -> tuple[Sequence[str], str]:
    """The chief operations and the epilogue. The parameters `halves` stand for the result."""
    dtype, transposed = body.parameters[halves[0]].dtype, _transposed(body)
    lane = counter(COLUMN, body.columns) % lanes
    stores = (x._replace(offset=lane) if x is transposed else x for x in body.stores)
    code = Vectorized(body._replace(stores=tuple(stores)), lanes)
    given = {
        x: f"product{halves.index(x.detail[0].number)}"
        for x in code.streams(set())
        if x.detail[0].number in halves
    }
    fetched: dict[Expression, str] = {}
    for load in code.streams({ROW, VECTOR}) + code.streams({VECTOR}):
        if load not in given | fetched and load_bytes([*fetched, load]) <= _FETCHED_BYTES[lanes]:
            fetched[load] = f"ahead{len(fetched)}"

    fetch = Writer(code.offset_type, ROW, VECTOR)
    fetch.line(f"return {{{', '.join(map(fetch.value, fetched))}}};")

    finish = Writer(code.offset_type, ROW, VECTOR)
    for load, name in (given | {x: f"loaded.{name}" for x, name in fetched.items()}).items():
        finish.bind(load, name)
    sums = [
        Accumulator(f"sums[{k}][lane]", _combiner(body), store.value)
        for k, store in enumerate(code.at("column"))
    ]
    if transposed:  # Its store goes to registers, and the kernel transposes those.
        kind, name = c_type(transposed.parameter.dtype), pointer(transposed.parameter)
        finish.line("Vector<u8, 8> bytes;", f"{kind}* {name} = reinterpret_cast<{kind}*>(&bytes);")
    code.sweep(finish, sums, code.at("element"))
    for half in range(len(halves) * keeps_product):
        offset = (
            f"u64(row) * {len(halves) * body.columns} + {half * body.columns} + vector * {lanes}"
        )
        finish.line(f"store(kept + ({offset}), product{half});")

    members = [
        f"{c_type(s.dtype)}* {pointer(s)};" for s in body.parameters if s.number not in halves
    ]
    members += [f"{c_type(dtype)}* kept;"] * keeps_product
    if transposed:
        members.append(f"void* transposed() const {{ return {name}; }}")
        finish.line("return bytes;")
    loaded = " ".join(f"{load_type(load)} {name};" for load, name in fetched.items())
    place = f"{code.offset_type} row, {code.offset_type} vector"
    products = "".join(f"{vector_type(dtype, lanes)} product{k}, " for k in range(len(halves)))
    totals = f"f32 (&sums)[{max(1, len(sums))}][{lanes}]"
    return finish.chief_operations(), (
        f"struct Epilogue {{\n  {' '.join(members)}\n  struct Loaded {{ {loaded} }};\n"
        + _method(fetch, f"Loaded fetch({place})")
        + _method(finish, f"auto finish({place}, {products}const Loaded& loaded, {totals})")
        + "};"
    )


def launch_with_epilogue(
    launch: Callable[[dense.Fused], Sequence[Step]],
    body: KernelBody,
    pointers: Sequence[Pointer],
    halves: tuple[int, ...],
    kept: Pointer | None,
    target: Target,
) -> list[Step]:
    """Launch a GEMM or a convolution, run the body on its result, and store that in `kept`."""
    partials: list[Pointer] = []
    arguments = [address for number, address in enumerate(pointers) if number not in halves]
    operations, paired, dtype = list[str](), len(halves) == 2, body.parameters[halves[0]].dtype

    def epilogue(parts: int, lanes: int = 16 // dtype.itemsize) -> dense.Epilogue:
        operations[:], source = _source(body, halves, kept is not None, lanes)
        partials.extend(partial_buffers(split_columns(body, parts)))
        members = *arguments, *filter(None, [kept])
        combiner, transposes = FUNCTORS[_combiner(body)], bool(_transposed(body))
        return dense.Epilogue(source, members, tuple(partials), paired, combiner, transposes)

    (gemm,) = launch(dense.Fused(epilogue, paired))
    assert isinstance(gemm, Launch)
    title = "_".join([gemm.kernel.kind, *operations])
    steps: list[Step] = [replace(gemm, kernel=replace(gemm.kernel, title=title))]
    if not partials:
        return steps
    parts, pointers = partials[0].buffer.type.shape[0], [*pointers, *partials]
    split = split_columns(body, parts)
    if parts <= target.tuning.epilogue_one_pass_parts:
        return [*steps, launch_second(split, pointers, target)]
    second, used = split.second.pruned()
    return [*steps, *launch_body(second, [pointers[n] for n in used], target)]
