"""Generates the epilogue of our dense GEMM from the fusion group that reads its result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from fuselet._compiler.backend import Views
from fuselet._compiler.kernel_ir.expression import ROW, Expression, KernelBody
from fuselet._compiler.kernel_ir.split import split_columns
from fuselet._compiler.kernel_ir.vectors import VECTOR, load_bytes
from fuselet._compiler.plan import Pointer, Step, Target
from fuselet._cuda.codegen.scalar_ops import c_type
from fuselet._cuda.codegen.select import launch_second, partial_buffers
from fuselet._cuda.codegen.vectorize import Accumulator, Vectorized, load_type, vector_type
from fuselet._cuda.codegen.writer import Writer, pointer
from fuselet._cuda.kernels.gemm import dense
from fuselet._primitives.movement import Sum

# By the lanes of a vector, the registers that the kernel can spare to prefetch for each.
_FETCHED_BYTES = {8: 64, 4: 256}


def _method(writer: Writer, header: str) -> str:
    return f"  {header} const {{\n{writer.text(indent=2)}\n  }}\n"


@lru_cache(128)
def _source(body: KernelBody, halves: tuple[int, ...], keeps_product: bool) -> tuple[str, str]:
    """The kernel's title and the epilogue. The parameters `halves` stand for the GEMM's result."""
    dtype = body.parameters[halves[0]].dtype
    code = Vectorized(body, lanes := 16 // dtype.itemsize)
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
        Accumulator(f"sums[{k}][lane]", Sum, store.value)
        for k, store in enumerate(code.at("column"))
    ]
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
    loaded = " ".join(f"{load_type(load)} {name};" for load, name in fetched.items())
    place = f"{code.offset_type} row, {code.offset_type} vector"
    products = "".join(f"{vector_type(dtype, lanes)} product{k}, " for k in range(len(halves)))
    totals = f"f32 (&sums)[{max(1, len(sums))}][{lanes}]"
    return "_".join(["gemm", *finish.chief_operations()]), (
        f"struct Epilogue {{\n  {' '.join(members)}\n  struct Loaded {{ {loaded} }};\n"
        + _method(fetch, f"Loaded fetch({place})")
        + _method(finish, f"void finish({place}, {products}const Loaded& loaded, {totals})")
        + "};"
    )


def launch_with_epilogue(
    operands: Views,
    body: KernelBody,
    pointers: Sequence[Pointer],
    halves: tuple[int, ...],
    kept: Pointer | None,
    target: Target,
) -> list[Step]:
    """Multiply the operands, run the body on the result, and store the result in `kept`."""
    paired = len(halves) == 2
    split = split_columns(body, dense.parts(body.rows, paired))
    partials = partial_buffers(split)
    arguments = [address for number, address in enumerate(pointers) if number not in halves]
    title, source = _source(body, halves, kept is not None)
    epilogue = dense.Epilogue(source, (*arguments, *filter(None, [kept])), tuple(partials), paired)
    (gemm,) = dense.steps(operands[0], operands[1], epilogue, target)
    steps: list[Step] = [replace(gemm, kernel=replace(gemm.kernel, title=title))]
    return [*steps, launch_second(split, [*pointers, *partials], target)] if partials else steps
