"""The dense GEMM for Hopper, whose result goes to a generated epilogue instead of to memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from fuselet._compiler.plan import Argument, Launch, Pointer, Strided, Struct, Target, TensorMap
from fuselet._core.dtypes import DType, float8_e4m3fn, float32
from fuselet._core.integers import ceiling
from fuselet._cuda.codegen.scalar_ops import c_type
from fuselet._cuda.kernels.gemm.mainloop import (
    BLOCK,
    BLOCK_BYTES,
    HALF_FLOATS,
    Part,
    TileConfig,
    Work,
    block_k,
    cheapest,
    launch_mainloop,
)
from fuselet._cuda.launch import NULL, integers, tensor_map

MOST_SUMS = 4
_FLOAT_TILES = TileConfig(2, 2)
_LEAST_ROWS = 128  # In blocks. Any smaller M is tiled alike, so a new length needs no new kernel.


@dataclass(frozen=True)
class Epilogue:
    """What is done with the GEMM's result. With T the operands' element type, `source` defines

        struct Epilogue {
          ...  // One data member for each of `arguments`, in order, and at least one.
          struct Loaded { ... };
          Loaded fetch(u32 row, u32 vector) const;
          void finish(u32 row, u32 vector, Vector<T, 8> product, const Loaded& loaded,
                      f32 (&sums)[SUMS][8]) const;
        };

    Both functions work on the eight columns from `8 * vector`, and are called only within the
    result. `fetch` does nothing but load, since it runs well ahead and may run more than once.
    Eight `Loaded` are in registers at a time, so one should hold at most 64 bytes. `finish` runs
    once: it computes, stores, and adds to `sums`. SUMS is `max(1, len(sums))`.
    In float32, vectors have four columns, and a `Loaded` may hold 256 bytes.

    Each of `sums` points at float32 [parts(M, paired), columns], which receives partial sums over
    the rows. With the `combiner` Max, they are maxima of magnitudes. If `paired`, the result has
    N / 2 columns, and `finish` takes two vectors in place of `product`: those at column c and at
    column c + N / 2.

    If it `transposes`, `finish` returns eight bytes, and the kernel stores them in the matrix
    [columns, M] at `transposed()`. M must be a multiple of 4.
    """

    source: str
    arguments: tuple[Argument, ...]
    sums: tuple[Pointer, ...] = ()
    paired: bool = False
    combiner: str = "Sum"
    transposes: bool = False


class Scaled(NamedTuple):
    """The result of FP8 operands: its dtype, and the two scalars that it is multiplied by."""

    dtype: DType
    scales: tuple[Pointer, ...]


class Fused(NamedTuple):
    """A generated epilogue. `make` takes the number of partial sums that each column will have.

    It also takes the lanes of a vector, if they do not fill 16 bytes.
    """

    make: Callable[..., Epilogue]
    paired: bool


def supports(a: Strided, b: Strided, target: Target, paired: bool = False) -> bool:
    """Whether `steps` can multiply a[M, K] by b[K, N]. In float32 it uses TF32."""
    is_k_major = (_inner_axis(a), _inner_axis(b)) == (1, 0)
    return (
        target.is_hopper
        and a.dtype == b.dtype
        and (
            a.dtype in HALF_FLOATS
            or (is_k_major and a.dtype in (float8_e4m3fn, *[float32] * (not paired)))
        )
        and b.shape[1] % (16 if paired else 8) == 0
        and all(_inner_axis(view) is not None for view in (a, b))
    )


def parts(rows: int, paired: bool = False) -> int:
    """How many partial sums each column has."""
    return ceiling(rows, BLOCK * _row_blocks(paired))


def steps(
    a: Strided,
    b: Strided,
    epilogue: Epilogue,
    target: Target,
    tiles: TileConfig | None = None,
    scheduler: Part | None = None,
    scaled: Scaled | None = None,
) -> list[Launch]:
    """The steps that give `a @ b`, rounded to the operands' dtype, to the epilogue."""
    (rows, depth), halves = a.shape, 1 + epilogue.paired
    columns = b.shape[1] // halves
    work = Work(
        ceiling(rows, BLOCK), halves * ceiling(columns, BLOCK), ceiling(depth, block_k(a.dtype))
    )
    typical = replace(work, rows=max(work.rows, _LEAST_ROWS))
    tiles = (
        _FLOAT_TILES
        if a.dtype == float32
        else tiles or cheapest(_choices(epilogue.paired), typical, target)
    )
    down, across = tiles.cluster_shape
    orders = f"{int(_inner_axis(a) == 0)}, {int(_inner_axis(b) == 1)}"
    operands = Part(
        f"DenseOperands<Tiles, {orders}, {halves}>",
        "gemm/dense.cuh",
        (_map(a, BLOCK // across), _map(b, BLOCK // down), *integers(columns)),
    )
    if a.dtype == float32:
        output = _float_output(epilogue, rows, columns)
    else:
        output = epilogue_output(epilogue, rows, columns, tiles, work.rows < _LEAST_ROWS, scaled)
    return [launch_mainloop("gemm", a.dtype, work, tiles, operands, output, target, scheduler)]


def epilogue_output(
    epilogue: Epilogue,
    rows: int,
    columns: int,
    tiles: TileConfig,
    any_rows: bool = False,
    scaled: Scaled | None = None,
) -> Part:
    """The output that hands a result of this size to an epilogue.

    With `any_rows`, its type does not depend on whether the rows fill whole warps.
    """
    halves, sums = 1 + epilogue.paired, len(epilogue.sums)
    assert sums <= MOST_SUMS and (scaled or not epilogue.transposes)
    options = f"{int(any_rows or rows % 16 > 0)}, {epilogue.combiner}"
    options += f", {c_type(scaled.dtype)}, {int(epilogue.transposes)}" if scaled else ""
    pointers = *(epilogue.sums or [NULL]), *(scaled.scales if scaled else [NULL, NULL])
    sum_bytes = 4 * 4 * sums * BLOCK * tiles.column_blocks // halves
    return Part(
        f"EpilogueWriter<Tiles, Epilogue, {halves}, {sums}, {options}>",
        "gemm/epilogue.cuh",
        (Struct(epilogue.arguments), *integers(rows, columns // 8), *pointers),
        2 * (halves * BLOCK_BYTES + 1024 * ceiling(max(sum_bytes, 1), 1024)),
        epilogue.source,
    )


def _float_output(epilogue: Epilogue, rows: int, columns: int) -> Part:
    return Part(
        f"FloatEpilogueWriter<Tiles, Epilogue, {len(epilogue.sums)}>",
        "gemm/float_epilogue.cuh",
        (Struct(epilogue.arguments), *integers(rows, columns // 4), *(epilogue.sums or [NULL])),
        2 * 4 * BLOCK * BLOCK * _FLOAT_TILES.column_blocks,
        epilogue.source,
    )


def storing(out: Strided) -> Epilogue:
    """The epilogue that only stores the result, in rows of aligned vectors."""
    source = f"using Epilogue = StoreMatrix<{c_type(out.dtype)}>;"
    return Epilogue(source, (out.pointer, *integers(out.strides[0], of="i64")))


def _row_blocks(paired: bool) -> int:
    return 3 if paired else 2


def _choices(paired: bool) -> list[TileConfig]:
    height, widths = _row_blocks(paired), (2,) if paired else (3, 2, 1)
    tall = [TileConfig(height, width, 2, shares_a=True) for width in widths if width < height]
    return [TileConfig(height, width, cluster) for width in widths for cluster in (1, 2)] + tall


def _inner_axis(view: Strided) -> int | None:
    """The contiguous axis of a matrix, if TMA can read it."""
    if view.pointer.offset % 16 == 0 and all(0 < size < 2**31 for size in view.shape):
        for axis in (1, 0):
            pitch = view.strides[1 - axis]
            if (
                view.strides[axis] == 1
                and pitch >= view.shape[axis]
                and pitch % max(8, 16 // view.dtype.itemsize) == 0
            ):
                return axis
    return None


def _map(view: Strided, lines: int) -> TensorMap:
    axes = (1, 0) if _inner_axis(view) else (0, 1)
    return tensor_map(view, axes, (block_k(view.dtype), lines), tf32=view.dtype == float32)
