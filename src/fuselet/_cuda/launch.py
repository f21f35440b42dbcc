"""What every kernel needs on the way to a `Launch`: entry point, name, scratch and TMA descriptors.

A hand-written kernel is a C++ template in a `.cuh` file. `launch` instantiates it:

    launch("halve", "halve.cuh", "halve<8>(...)", {"f32* x": x, "u32 size": 1000}, 4, 32)

    extern "C" __global__ void __launch_bounds__(32) halve_1f3a9c(f32* x, u32 size) {
      wait_for_predecessor();
      halve<8>(x, size);
    }
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence

from fuselet._compiler.plan import (
    Argument,
    Buffer,
    Kernel,
    Launch,
    Pointer,
    Scalar,
    Strided,
    Struct,
    TensorMap,
)
from fuselet._core import dtypes
from fuselet._core.dtypes import DType
from fuselet._core.integers import ceiling
from fuselet._core.types import Shape, Type, dense_strides

ENTRY = "KERNEL"
NULL = Scalar("Q", 0)
_FORMATS = {"int": "i", "u32": "I", "i64": "q", "u64": "Q"}

# The keys are C++ declarations, such as "u32 rows". None stands for a null pointer.
Arguments = Mapping[str, Argument | int | None]


def named_kernel(
    kind: str,
    source: str,
    headers: Sequence[str] = (),
    operations: Sequence[str] = (),
    **traits: bool,
) -> Kernel:
    """A kernel from source whose entry point is called `KERNEL`. A hash makes its name unique."""
    title = "_".join((kind, *operations))
    name = f"{title}_{hashlib.blake2b(source.encode(), digest_size=5).hexdigest()}"
    headers = ("prelude/prelude.cuh", *headers)
    return Kernel(name, source.replace(ENTRY, name), headers, kind=kind, title=title, **traits)


def entry_point(parameters: Iterable[str], bounds: str, body: str, waits: bool = True) -> str:
    """Unless it `waits` at its start, the body must call `wait_for_predecessor` itself."""
    head = (
        f'extern "C" __global__ void __launch_bounds__({bounds}) {ENTRY}({", ".join(parameters)})'
    )
    wait = "  wait_for_predecessor();\n" if waits else ""
    return f"{head} {{\n{wait}{body}\n}}\n"


def launch(
    kind: str,
    headers: str | Sequence[str],
    call: str,
    arguments: Arguments,
    grid: int | tuple[int, int, int],
    threads: int,
    *,
    preamble: str = "",
    bounds: str = "",
    waits: bool = True,
    shared_bytes: int = 0,
    cluster: int = 1,
    **traits: bool,
) -> Launch:
    """A launch of the C++ statement `call`, in which `...` stands for all the arguments.

    `bounds` replaces the number of threads in `__launch_bounds__`. `traits` are those of `Kernel`.
    """
    parameters, values = [], []
    for declaration, value in arguments.items():
        is_struct = isinstance(value, Struct | TensorMap)
        parameters.append(f"const __grid_constant__ {declaration}" if is_struct else declaration)
        given = integers(value, of=declaration[:3])[0] if isinstance(value, int) else value
        values.append(given or NULL)
    names = ", ".join(declaration.split()[-1] for declaration in arguments)
    entry = entry_point(
        parameters, bounds or str(threads), f"  {call.replace('...', names)};", waits
    )
    headers = [headers] if isinstance(headers, str) else headers
    kernel = named_kernel(kind, preamble + entry, ("prelude/generated.cuh", *headers), (), **traits)
    grid = (grid, 1, 1) if isinstance(grid, int) else grid
    return Launch(
        kernel, grid, threads, tuple(values), shared_bytes, cluster, dependent_launch=True
    )


def clearing_launch(kind: str, words: Strided) -> Launch:
    """A `Clear` step would do too, but only a kernel lets its neighbours use dependent launch."""
    count = math.prod(words.shape) * words.dtype.itemsize // 4
    arguments: Arguments = {"int* counters": words.pointer, "int count": count}
    return launch(kind, (), "clear_words(...)", arguments, ceiling(count, 128), 128)


def constants(name: str, **members: str | int | bool) -> str:
    """The source of a C++ struct of compile-time constants. A string names a type."""

    def declaration(member: str, value: str | int | bool) -> str:
        if isinstance(value, str):
            return f"  using {member} = {value};\n"
        return f"  static constexpr {type(value).__name__} {member} = {str(value).lower()};\n"

    return f"struct {name} {{\n{''.join(map(declaration, members, members.values()))}}};\n"


def integers(*values: int, of: str = "int") -> tuple[Scalar, ...]:
    """Members of a `Struct`, of one C++ type."""
    return tuple(Scalar(_FORMATS[of], value) for value in values)


def address(view: Strided | None) -> Argument:
    return view.pointer if view else NULL


def scratch(shape: Shape, dtype: DType = dtypes.float32) -> Strided:
    """A dense view of a new buffer, which lives only as long as the steps that use it."""
    return Strided(Pointer(Buffer(Type(shape, dtype))), dtype, shape, dense_strides(shape))


def tensor_map(
    view: Strided, axes: Sequence[int], box: Sequence[int], tf32: bool = False
) -> TensorMap:
    """The TMA descriptor of a view. `axes` and `box` start at the contiguous axis.

    Kernels give at least four coordinates, so missing axes get size 1.
    """
    ones = (1,) * (4 - len(axes))
    sizes = (*(view.shape[axis] for axis in axes), *ones)
    steps = (*(view.strides[axis] * view.dtype.itemsize for axis in axes), *ones)
    # The driver checks the stride of an axis of size 1 too, although it is never used.
    strides = tuple(steps[n] if sizes[n] > 1 else 16 for n in range(1, len(sizes)))
    box = (*box, 1, 1)[: len(sizes)]
    return TensorMap(view.pointer, view.dtype, sizes, strides, box, tf32=tf32)


def vector_width(dtype: DType, row: int, pointers: Sequence[Pointer]) -> int:
    """The widest vector, up to 8 elements and 16 bytes, at which these dense rows are aligned."""
    starts = (pointer.offset // dtype.itemsize for pointer in pointers)
    return math.gcd(8, 16 // dtype.itemsize, row, *starts)
