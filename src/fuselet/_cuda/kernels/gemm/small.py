"""Products too small for cuBLASLt's tiles, as in a step of a recurrent cell.

Our kernel spreads one over the whole GPU, starts before its predecessor has ended, and needs no
tuning.
"""

from __future__ import annotations

import math

from fuselet._compiler.plan import GemmStep, Launch, Scalar, Strided, Struct, Target
from fuselet._core import dtypes
from fuselet._core.integers import ceiling, power_of_two
from fuselet._cuda.codegen.scalar_ops import c_type
from fuselet._cuda.launch import named_kernel

_ROWS = _STEP = 16  # As in `gemm/small.cuh`.
_MOST_WARPS = 16
_MOST_BLOCKS_ALONG = 65535

_SOURCE = """
using A = small_product::Operand<{a}>;
using B = small_product::Operand<{b}>;
extern "C" __global__ void __launch_bounds__(32 * {warps})
KERNEL(A a, B b, small_product::Result<{out}> out, int depth) {{
  small_product::multiply<{tiles}, {warps}, {steps}>(a, b, out, depth);
}}
"""


def supports(step: GemmStep) -> bool:
    (batch, rows, _), dtype = step.a.shape, step.a.dtype
    fits_tf32 = dtype in (dtypes.bfloat16, dtypes.float16) or (
        dtype == dtypes.float32 and step.tf32
    )
    near = all(x.pointer.buffer.type.size < 2**31 for x in (step.a, step.b, step.out))
    launchable = max(batch, rows // _ROWS) < _MOST_BLOCKS_ALONG
    return fits_tf32 and near and launchable


def _operand(view: Strided, lines: int, held: int) -> tuple[str, Struct]:
    """`lines` is the axis that is not summed over, and a thread holds so many of them."""
    along_depth = view.strides[3 - lines] == 1
    inner = 3 - lines if along_depth else lines
    pitch, itemsize = view.strides[3 - inner], view.dtype.itemsize
    extents = view.pointer.offset // itemsize, view.pointer.buffer.type.size, view.shape[inner]
    width = math.gcd(4 if along_depth else held, pitch, view.strides[0], *extents)
    numbers = (Scalar("i", number) for number in (view.shape[lines], pitch, view.strides[0]))
    return f"{c_type(view.dtype)}, {int(along_depth)}, {width}", Struct((view.pointer, *numbers))


def launch(step: GemmStep, target: Target) -> Launch:
    (batch, rows, depth), columns = step.a.shape, step.b.shape[2]

    def grid(tiles: int) -> tuple[int, int, int]:
        return ceiling(columns, 8 * tiles), ceiling(rows, _ROWS), batch

    tiles = next((n for n in (4, 2) if math.prod(grid(n)) >= target.sm_count // 3), 1)
    warps = min(power_of_two(ceiling(depth, 2 * _STEP)), _MOST_WARPS)
    steps = 4 if depth > 2 * _STEP * warps and tiles < 4 else 2
    (a_type, a), (b_type, b) = _operand(step.a, 1, 2), _operand(step.b, 2, tiles)
    shape = {"tiles": tiles, "warps": warps, "steps": steps}
    source = _SOURCE.format(a=a_type, b=b_type, out=c_type(step.out.dtype), **shape)
    null, out = Scalar("Q", 0), step.out
    extras = step.bias or null, step.addend.pointer if step.addend else null
    result = Struct(
        (out.pointer, *extras, Scalar("i", out.strides[1]), Scalar("i", out.strides[0]))
    )
    kernel = named_kernel("small_gemm", source, ("gemm/small.cuh",), any_alignment=True)
    return Launch(
        kernel, grid(tiles), 32 * warps, (a, b, result, Scalar("i", depth)), dependent_launch=True
    )
