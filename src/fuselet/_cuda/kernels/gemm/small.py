"""GEMMs too small for cuBLASLt's tiles, as in a step of a recurrent cell.

Our kernel spreads one over the whole GPU, uses dependent launch, and needs no autotuning.
"""

from __future__ import annotations

import math

from fuselet._compiler.plan import GemmStep, Launch, Strided, Struct, Target
from fuselet._core import dtypes
from fuselet._core.integers import ceiling, power_of_two
from fuselet._cuda.codegen.scalar_ops import c_type
from fuselet._cuda.kernels.gemm.dense import Epilogue
from fuselet._cuda.launch import NULL, Arguments, address, integers, launch

_ROWS = _STEP = 16  # As in `gemm/small.cuh`.
_MOST_WARPS = 16
_MOST_BLOCKS_ALONG = 65535


def supports(a: Strided, b: Strided, tf32: bool) -> bool:
    batch, rows, _ = a.shape
    fits_tf32 = a.dtype in (dtypes.bfloat16, dtypes.float16) or (a.dtype == dtypes.float32 and tf32)
    near = all(x.pointer.buffer.type.size < 2**31 for x in (a, b))
    return fits_tf32 and near and max(batch, rows // _ROWS) < _MOST_BLOCKS_ALONG


def _operand(view: Strided, lines: int, held: int) -> tuple[str, Struct]:
    """`lines` is the operand's M or N axis, along which a thread holds `held` elements."""
    k_major = view.strides[3 - lines] == 1
    inner = 3 - lines if k_major else lines
    pitch, itemsize = view.strides[3 - inner], view.dtype.itemsize
    extents = view.pointer.offset // itemsize, view.pointer.buffer.type.size, view.shape[inner]
    width = math.gcd(4 if k_major else held, pitch, view.strides[0], *extents)
    numbers = integers(view.shape[lines], pitch, view.strides[0])
    return f"{c_type(view.dtype)}, {int(k_major)}, {width}", Struct((view.pointer, *numbers))


def _output(step: GemmStep, epilogue: Epilogue | None) -> tuple[str, Struct]:
    out, element = step.out, c_type(step.out.dtype)
    if epilogue:
        return f"Finisher<{element}, Epilogue>", Struct(epilogue.arguments)
    flags = ", ".join(str(int(x is not None)) for x in (step.bias, step.addend))
    sizes = integers(out.strides[1], out.strides[0], *out.shape[1:])
    fields = out.pointer, step.bias or NULL, address(step.addend), *sizes
    return f"Result<{element}, {flags}>", Struct(fields)


def launch_small(step: GemmStep, target: Target, epilogue: Epilogue | None = None) -> Launch:
    (batch, rows, depth), columns = step.a.shape, step.b.shape[2]

    def grid(tiles: int) -> tuple[int, int, int]:
        return ceiling(columns, 8 * tiles), ceiling(rows, _ROWS), batch

    tiles = next((n for n in (4, 2) if math.prod(grid(n)) >= target.sm_count // 3), 1)
    warps = min(power_of_two(ceiling(depth, 2 * _STEP)), _MOST_WARPS)
    steps = 4 if depth > 2 * _STEP * warps and tiles < 4 else 2
    (a_type, a), (b_type, b) = _operand(step.a, 1, 2), _operand(step.b, 2, tiles)
    kind, output = _output(step, epilogue)
    arguments: Arguments = {
        f"small_gemm::Operand<{a_type}> a": a,
        f"small_gemm::Operand<{b_type}> b": b,
        f"small_gemm::{kind} out": output,
        "int k": depth,
    }
    call = f"small_gemm::multiply<{tiles}, {warps}, {steps}>(...)"
    return launch(
        "small_gemm",
        "gemm/small.cuh",
        call,
        arguments,
        grid(tiles),
        32 * warps,
        preamble=epilogue.source + "\n" if epilogue else "",
        bounds=f"{32 * warps}, 1",  # To save registers, ptxas would wait for some loads early.
        waits=False,
        any_alignment=True,
    )
