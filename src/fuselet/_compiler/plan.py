"""What the compiler hands to the runtime: buffers, and the steps that fill them.

A plan holds kernel sources, sizes and offsets, but no addresses and no library handles. So it can
be made and inspected on a machine without a GPU. Steps on the same stream run in order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import numpy as np

from fuselet._compiler.tuning import Tuning
from fuselet._core.dtypes import DType
from fuselet._core.job import Kind, Pairs
from fuselet._core.source import Source
from fuselet._core.types import Shape, Type

CLOCKS = 1755  # An H100 has this many in a microsecond, and other cards are within a third of it.


@dataclass(frozen=True)
class Target:
    """The limits of the GPU that a plan is made for. The defaults describe an H100."""

    capability: tuple[int, int] = (9, 0)
    sm_count: int = 132
    shared_bytes: int = 227 * 1024  # The most shared memory that one block may use.
    memory_rate: float = 3.0e6  # The bytes that a large copy moves in a microsecond.
    cache_bytes: int = 25 << 20  # Half of L2, whose two partitions duplicate much of their data.
    tuning: Tuning = field(default=Tuning(), repr=False)

    @property
    def architecture(self) -> str:
        """The name that NVRTC takes. The `a` enables instructions that only this generation has."""
        major, minor = self.capability
        return f"sm_{major}{minor}" + ("a" if major in (9, 10) else "")

    @property
    def mma_rate(self) -> float:
        """The tensor cores' peak multiply-adds in a microsecond, times the bytes of an operand."""
        per_clock = {(8, 0): 1024, (9, 0): 2048, (10, 0): 4096}.get(self.capability, 512)
        return 2 * per_clock * CLOCKS * self.sm_count

    @property
    def is_hopper(self) -> bool:
        return self.capability == (9, 0)


@dataclass(frozen=True, eq=False)
class Buffer:
    """Device memory for one dense array. Two buffers are the same only if they are one object."""

    type: Type
    pinned: bool = False  # True for page-locked host memory, which the GPU can access.


@dataclass(frozen=True)
class Pointer:
    """An address, as a buffer and an offset in bytes."""

    buffer: Buffer
    offset: int = 0

    def __add__(self, count: int) -> Pointer:
        return Pointer(self.buffer, self.offset + count)


@dataclass(frozen=True)
class Strided:
    """A strided view of a buffer. Strides count elements, and are 0 along a broadcast axis."""

    pointer: Pointer
    dtype: DType
    shape: Shape
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Scalar:
    """A number passed by value, with its `struct` format: "i", "I", "q", "Q", "f" or "d"."""

    format: str
    value: int | float


@dataclass(frozen=True)
class TensorMap:
    """A 128-byte TMA descriptor, passed by value. The innermost axis comes first."""

    pointer: Pointer
    dtype: DType
    sizes: tuple[int, ...]
    strides: tuple[int, ...]  # In bytes, for every axis but the innermost.
    box: tuple[int, ...]
    swizzle: Literal[0, 32, 64, 128] = 128
    tf32: bool = False  # Whether loads round to TF32. The tensor cores would only truncate.


@dataclass(frozen=True)
class Struct:
    """Arguments passed as one C struct, each aligned as C aligns it."""

    members: tuple[Argument, ...]


Argument = Pointer | Scalar | TensorMap | Struct


@dataclass(frozen=True)
class Kernel:
    """CUDA source that defines `extern "C" __global__ void NAME(...)`.

    Kernels with different sources have different names. Several are compiled as one program, each
    in a namespace of its own. So a source has no `#include`, and lists its `headers` instead.
    """

    name: str
    source: str
    headers: tuple[str, ...] = ("prelude/prelude.cuh",)
    slow_to_compile: bool = False  # Such a kernel is compiled first, and alone.
    # True if the width of each access divides the size of its buffer. The buffer may then be a
    # slice of a scan's stack; other kernels need their buffers on a 16-byte boundary.
    any_alignment: bool = False
    may_not_end: bool = False  # True if it holds a loop of unknown length.
    kind: str = ""  # Its schedule or algorithm, such as "row_reduce".
    title: str = ""  # Its kind and its chief operations, such as "row_reduce_max_exp_sum".


@dataclass(frozen=True, kw_only=True)
class Step:
    """One unit of work. It also waits for the steps in `after`, which are on other streams."""

    stream: int = 0
    after: tuple[int, ...] = ()  # Positions in the same sequence of steps.
    source: Source | None = None
    note: str = ""  # Why it was not fused. Only `explain` asks for this.
    # The bytes that it reads and writes. The pipeline counts them, unless the kernel's author has.
    traffic: int = 0
    arithmetic: float = 0  # The microseconds that its arithmetic takes at the GPU's peak rate.


@dataclass(frozen=True)
class Launch(Step):
    """Run a generated or hand-written kernel."""

    kernel: Kernel
    grid: tuple[int, int, int]
    threads: int
    arguments: tuple[Argument, ...]
    shared_bytes: int = 0  # Dynamic shared memory.
    cluster: int = 1  # Blocks per cluster, along x.
    # The kernel calls `wait_for_predecessor()` before it touches memory that other steps write or
    # read, so on GPUs with dependent launch it may start before the previous step has ended.
    dependent_launch: bool = False
    cooperative: bool = False  # Its blocks wait for each other, so all must be resident at once.
    carveout: int | None = None  # The percentage of an SM's L1 that it wants as shared memory.


# The elements of an operand that share a scale: all, one row, or a block of so many rows by K.
Scaling = Literal["tensor", "row", "1x128", "128x128", "1x32", "1x16"]


@dataclass(frozen=True)
class GemmStep(Step):
    """cuBLASLt's `out = a @ b + addend + bias`.

    Shapes are a[B, M, K], b[B, K, N], out and addend [B, M, N], and bias[N]. In `a` and `b` one of
    the last two strides is 1; in `out` and `addend` the last one is. `addend` may be `out` itself.
    `bias` is dense and has the dtype of `out`. FP8 and packed FP4 operands may have `scales`, which
    are laid out as cuBLASLt reads them.
    """

    a: Strided
    b: Strided
    out: Strided
    addend: Strided | None = None
    bias: Pointer | None = None
    tf32: bool = True  # Whether float32 operands may be rounded for the tensor cores.
    scales: tuple[Pointer, ...] = ()  # One for `a` and one for `b`, as in `scalings`.
    scalings: tuple[Scaling, ...] = ()
    fast: bool = False  # Whether FP8 may use fast accumulation, which keeps fewer bits.


@dataclass(frozen=True)
class LibraryStep(Step):
    """Call a routine of a library that loads at first use, such as cuSOLVER or cuFFT."""

    library: str
    routine: str
    options: tuple[Any, ...]  # Sizes, dtypes and flags, from which the call is prepared.
    pointers: tuple[Pointer, ...]


@dataclass(frozen=True)
class Copy(Step):
    """Copy bytes within the device."""

    destination: Pointer
    origin: Pointer
    nbytes: int


@dataclass(frozen=True)
class Swap(Copy):
    """Copy bytes to or from pinned host memory."""


@dataclass(frozen=True)
class Clear(Step):
    """Set bytes to zero."""

    destination: Pointer
    nbytes: int


@dataclass(frozen=True)
class Host(Step):
    """Call Python on copies of dense operands and store its results. It splits the CUDA graph."""

    function: Callable[..., Sequence[np.ndarray]]
    operands: tuple[tuple[Pointer, Type], ...]
    results: tuple[tuple[Pointer, Type], ...]


@dataclass(frozen=True)
class Collective(Step):
    """One call of NCCL among this rank's group. `count` elements go to or come from each rank."""

    kind: Kind
    groups: tuple[tuple[int, ...], ...]
    destination: Pointer
    origin: Pointer
    dtype: DType
    count: int
    pairs: Pairs = ()


@dataclass(frozen=True)
class WhileStep(Step):
    """Run `body` for as long as the byte at `condition` is not zero. The body updates that byte."""

    condition: Pointer
    body: tuple[Step, ...]
    trip_count: int | None = None  # It is known for a scan that is too long to unroll.


@dataclass(frozen=True)
class SwitchStep(Step):
    """Run the branch chosen by the int32 at `index`, which is known to be in range."""

    index: Pointer
    branches: tuple[tuple[Step, ...], ...]


@dataclass(frozen=True)
class Plan:
    """A compiled program.

    An output may be a buffer of `inputs` or `constants`, or appear twice. If it is in `overwritten`
    it is a donated input that the steps update in place; otherwise two arrays come to share it.
    Every other buffer that is neither a constant nor pinned is in the arena, at its offset.
    """

    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    output_types: tuple[Type, ...]  # A reshaped result has another type than its buffer.
    steps: tuple[Step, ...]
    constants: Mapping[Buffer, Any] = field(default_factory=dict)  # An Array or a NumPy array.
    overwritten: frozenset[Buffer] = frozenset()
    offsets: Mapping[Buffer, int] = field(default_factory=dict)
    arena_bytes: int = 0

    @property
    def kernels(self) -> list[Kernel]:
        """The distinct kernels, in order of first use."""
        launches = (step for step in walk(self.steps) if isinstance(step, Launch))
        return list({step.kernel.name: step.kernel for step in launches}.values())

    @property
    def may_not_end(self) -> bool:
        loops = (step for step in walk(self.steps) if isinstance(step, WhileStep))
        return any(not x.trip_count for x in loops) or any(x.may_not_end for x in self.kernels)


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    """Every step, including those inside loops and branches."""
    for step in steps:
        yield step
        if isinstance(step, WhileStep):
            yield from walk(step.body)
        elif isinstance(step, SwitchStep):
            for branch in step.branches:
                yield from walk(branch)


_RECORDS = (Step, Strided, TensorMap, Struct)  # Beside tuples, only these hold pointers.
_HOLDERS = (Pointer, tuple, *_RECORDS)
_Part = TypeVar("_Part")


def pointers(part: object) -> Iterator[Pointer]:
    """Every pointer in a step, an argument, or a tuple of them."""
    pending = [part]
    while pending:
        if not isinstance(part := pending.pop(), _HOLDERS):
            continue
        if isinstance(part, Pointer):
            yield part
        elif isinstance(part, _RECORDS):
            pending += reversed(vars(part).values())
        else:
            pending += reversed(part)


def moved(part: _Part, places: Mapping[Buffer, Pointer]) -> _Part:
    """A step, an argument, or a tuple of them, with some buffers replaced by other addresses."""
    result: Any = part
    if isinstance(part, Pointer) and part.buffer in places:
        result = places[part.buffer] + part.offset
    elif isinstance(part, tuple) and not isinstance(part, Source):
        result = tuple([moved(x, places) if isinstance(x, _HOLDERS) else x for x in part])
    elif isinstance(part, _RECORDS):  # `replace` would take three times as long.
        fields = vars(result := object.__new__(type(part)))
        fields |= vars(part)
        fields |= {name: moved(x, places) for name, x in fields.items() if isinstance(x, _HOLDERS)}
    return result


def step_name(step: Step) -> str:
    """A name for users. That of a GEMM has its sizes, [B x] M x K x N, and its transposes."""
    if isinstance(step, GemmStep):
        sizes = "x".join(map(str, (*step.a.shape, step.b.shape[2]))).removeprefix("1x")
        orders = "".join("NT"[x.strides[2] != 1] for x in (step.a, step.b))
        extras = "+bias" * bool(step.bias) + "+addend" * bool(step.addend)
        return f"matmul {sizes} {orders}{extras}"
    if isinstance(step, Launch):
        return step.kernel.title
    if isinstance(step, LibraryStep):
        return f"{step.library} {step.routine}"
    if isinstance(step, WhileStep) and step.trip_count:
        return f"loop of {step.trip_count} iterations"
    kind = step.kind if isinstance(step, Collective) else type(step).__name__
    return kind.lower().removesuffix("step")


def step_floor(step: Step, target: Target) -> float:
    """The microseconds that a step would take if only its bytes or its arithmetic held it up."""
    if isinstance(step, WhileStep):
        return (step.trip_count or 1) * sum(step_floor(each, target) for each in step.body)
    return max(step_bytes(step) / target.memory_rate, step.arithmetic)


def step_bytes(step: Step) -> int:
    """The bytes that a step reads and writes in the GPU's memory.

    A loop of unknown length counts as one iteration, and a switch as the branch with most bytes.
    """
    match step:
        case WhileStep():
            return (step.trip_count or 1) * sum(map(step_bytes, step.body))
        case SwitchStep():
            return max(sum(map(step_bytes, branch)) for branch in step.branches)
        case Swap() | Clear():
            return step.nbytes
    return 2 * step.nbytes if isinstance(step, Copy) else step.traffic


def peak_bytes(plan: Plan) -> int:
    """The memory of one call: arguments, constants, results and temporaries."""
    held = {*plan.inputs, *plan.constants, *plan.outputs}
    return plan.arena_bytes + sum(buffer.type.nbytes for buffer in held)
