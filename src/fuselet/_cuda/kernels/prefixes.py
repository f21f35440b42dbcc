"""`associative_scan` as one kernel, with its combiner and the work that makes its operands."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from fuselet._compiler.backend import ExternKernel, Views
from fuselet._compiler.kernel_ir import expression as ir
from fuselet._compiler.kernel_ir.expression import Expression, KernelParameter
from fuselet._compiler.kernel_ir.index import ZERO, counter, flatten
from fuselet._compiler.loop_kernels.lowering import Scope
from fuselet._compiler.lowering.elements import Place
from fuselet._compiler.plan import Step, Struct, Target
from fuselet._core import dtypes
from fuselet._core.integers import ceiling, rounded_up
from fuselet._core.primitive import Primitive
from fuselet._core.program import Program
from fuselet._core.types import Type
from fuselet._cuda.codegen.scalar_ops import c_type, register_type
from fuselet._cuda.codegen.writer import Writer, pointer
from fuselet._cuda.launch import Arguments, clearing_launch, constants, launch, scratch

_THREADS, _MOST_ACROSS, _LONGEST_RUN = 256, 32, 15
_TILE_BYTES, _SHARED_BYTES = 30 << 10, 48 << 10  # Six blocks fit an SM, unless the tuple is long.
_COUNTERS = "outer", "position", "column"


class FusedPrefixes(Primitive):
    """A `Prefixes` whose programs are lowered. `operands` makes the arrays that it scans."""

    axis: int
    reverse: bool
    combiner: Program
    finish: Program
    operands: Program

    def types(self, *operands: Type) -> Sequence[Type]:
        return [y.with_shape(self.operands.output_types[0].shape) for y in self.finish.output_types]


def _state_bytes(state: Sequence[Type]) -> int:
    """A state's members are declared the widest first, so only its end is padded."""
    sizes = [4 if x.dtype in dtypes.FLOATS - {dtypes.float64} else x.dtype.itemsize for x in state]
    return rounded_up(sum(sizes), max(4, *sizes))


def tile_for(state: Sequence[Type], length: int, inner: int) -> dict[str, int] | None:
    """The constants that `prefixes.cuh` describes, if a tile of such tuples fits."""
    nbytes, across = _state_bytes(state), ceiling(inner, ceiling(inner, _MOST_ACROSS))
    across = min(inner, rounded_up(across, 8))
    longest = max(1, min(_LONGEST_RUN, _TILE_BYTES // (_THREADS * nbytes)))
    for most in reversed(range(1, longest + 1, 2)):
        down = min(_THREADS // across, max(ceiling(length, most), 32 // across))
        run = min(most, ceiling(length, down) | 1)
        levels = ceiling(length, down * run).bit_length()
        if (down * (run + 2) + levels) * across * nbytes <= _SHARED_BYTES:
            return {"ACROSS": across, "DOWN": down, "RUN": run, "LEVELS": levels}
    return None


def _scalars(program: Program, names: str, writer: Writer, target: Target) -> list[Expression]:
    """The outputs of a program whose inputs are the members of the states with these names."""
    count = len(program.inputs) // len(names)
    leaves = [ir.load(x, x.type.dtype, ZERO) for x in program.inputs]
    for n, leaf in enumerate(leaves):
        writer.bind(leaf, f"{names[n // count]}.v{n % count}")
    scope = Scope(program, [partial(lambda leaf, _: leaf, leaf) for leaf in leaves], target)
    return [scope.element(y, Place(ZERO)) for y in program.outputs]


def _loaded(slot: KernelParameter, at: Place) -> Expression:
    vector = ir.load((slot, 1), slot.dtype, at.offset, at.guard)
    return Expression("lane", slot.dtype, None, (vector,), ZERO)


def _source(scan: FusedPrefixes, sizes: Sequence[int], offset: str, target: Target) -> str:
    """The struct `Scan`, whose members are the pointers to the operands and then to the results."""
    state, results = scan.combiner.output_types, scan.finish.output_types
    slots = [KernelParameter(k, x.dtype, 1) for k, x in enumerate(scan.operands.input_types)]
    order = sorted(range(len(state)), key=lambda k: -dtypes.widened(state[k].dtype).itemsize)

    def returning(writer: Writer, values: Sequence[Expression]) -> str:
        writer.line(f"return {{{', '.join(writer.value(values[k]) for k in order)}}};")
        return writer.text(2)

    fetch, combine, finish = Writer(offset, *_COUNTERS), Writer(offset), Writer(offset)
    scope = Scope(scan.operands, [partial(_loaded, slot) for slot in slots], target)
    at = Place(flatten(list(map(counter, _COUNTERS, sizes)), tuple(sizes)))
    coordinates = ", ".join(f"{offset} {name}" for name in _COUNTERS)
    for n, y in enumerate(_scalars(scan.finish, "a", finish, target)):
        finish.line(f"out{n}[at] = {finish.narrowed(y, y.dtype)};")
    methods = {
        f"State fetch({coordinates}) const": returning(
            fetch, [scope.element(x, at) for x in scan.operands.outputs]
        ),
        "static State combine(State a, State b)": returning(
            combine, _scalars(scan.combiner, "ab", combine, target)
        ),
        f"void finish({offset} at, State a) const": finish.text(2),
    }
    members = " ".join(f"{register_type(state[k].dtype)} v{k};" for k in order)
    lines = [
        f"struct alignas({max(4, state[order[0]].dtype.itemsize)}) State {{ {members} }};",
        *(f"const {c_type(slot.dtype)}* {pointer(slot)};" for slot in slots),
        *(f"{c_type(y.dtype)}* out{n};" for n, y in enumerate(results)),
        *(f"{header} {{\n{body}\n  }}" for header, body in methods.items()),
    ]
    return "struct Scan {\n" + "".join(f"  {line}\n" for line in lines) + "};\n"


def _steps(scan: FusedPrefixes, operands: Views, results: Views, target: Target) -> list[Step]:
    shape, state = results[0].shape, scan.combiner.output_types
    sizes = math.prod(shape[: scan.axis]), shape[scan.axis], math.prod(shape[scan.axis + 1 :])
    outer, length, inner = sizes
    tile = tile_for(state, length, inner)
    assert tile is not None
    largest = max(x.type.size for x in (*scan.operands.inputs, *scan.operands.producers))
    offset = "u32" if largest < 2**31 else "u64"
    tiles = ceiling(length, tile["DOWN"] * tile["RUN"])
    blocks = tiles * outer * ceiling(inner, tile["ACROSS"])
    posts = scratch((blocks, _state_bytes(state) // 4, tile["ACROSS"]), dtypes.uint64)
    preamble = constants("Tile", Offset=offset, REVERSE=bool(scan.reverse), **tile)
    extents = f"OUTER = {outer}, LENGTH = {length}, INNER = {inner}"
    preamble += f"struct Layout : Tile {{ static constexpr Offset {extents}; }};\n"
    preamble += _source(scan, sizes, offset, target)
    arguments: Arguments = {
        "Scan scan": Struct(tuple(x.pointer for x in (*operands, *results))),
        "u64* posts": posts.pointer if tiles > 1 else None,
    }
    call, threads = "prefixes::Block<Layout, Scan>{...}.run()", tile["ACROSS"] * tile["DOWN"]
    step = launch("prefixes", "prefixes.cuh", call, arguments, blocks, threads, preamble=preamble)
    return [*[clearing_launch("clear_posts", posts)] * (tiles > 1), step]


FUSED_PREFIXES = ExternKernel(_steps)
