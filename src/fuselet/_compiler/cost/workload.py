"""What a vectorised body asks of the GPU: its accesses to memory, and its instructions.

An address is read as a number with digits, each of which moves at its own pace through the loop:

    x[4096 * (column % 64) + column // 64]      column % 64     moves at every column, by 4096
                                                column // 64    moves at every 64th column, by 1

That gives the sectors and cache lines that any patch of the loop touches, without enumerating it.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from fuselet._compiler.kernel_ir import expression as ir
from fuselet._compiler.kernel_ir.expression import ROW, Expression, KernelBody, KernelParameter
from fuselet._compiler.kernel_ir.index import Index, Term
from fuselet._compiler.kernel_ir.vectors import LANE, VECTOR, vectorized
from fuselet._core import dtypes
from fuselet._core.integers import power_of_two
from fuselet._primitives.arithmetic import Max, Min
from fuselet._primitives.elementwise import Comparison, Convert, Select
from fuselet._primitives.functions import Exp, Logistic

SECTOR = 32  # Memory moves in pieces of this many bytes.
_SPECIAL_INSTRUCTIONS, _EXP_INSTRUCTIONS = 3, 10  # A costlier operation has a special function.
_TWO_SPECIALS = "erfc", "logistic", "tanh"
_LOGIC = Comparison, Convert, Max, Min, Select
_COUNTERS = ROW, VECTOR, LANE
_ACCESS_INSTRUCTIONS = 2  # One computes the address.
_DIVISION_INSTRUCTIONS = 3  # For a constant divisor, with the multiply-add that uses the result.
_CORRECTED_PRODUCT = 4  # A float32 is divided by a constant in this way.

Patch = tuple[float, float, float]  # So many rows, by vectors, by lanes.


class Region(NamedTuple):
    """Where a parameter points: which of the kernel's arrays, at which element, and its size."""

    array: int
    start: int
    size: int


def regions(targets: Iterable[tuple[Hashable, int, int]]) -> tuple[Region, ...]:
    """Number the arrays, so that equal layers give equal regions."""
    numbers: dict[Hashable, int] = {}
    return tuple(Region(numbers.setdefault(x, len(numbers)), *rest) for x, *rest in targets)


class Digit(NamedTuple):
    stride: int  # In bytes.
    extent: int
    pace: Patch | None  # How far it moves per row, vector and lane. None if one thread runs it.
    is_random: bool = False  # True for a gather's index, whose neighbours may lie anywhere.

    def values(self, patch: Patch) -> tuple[float, float]:
        """How many values it takes in a patch, and the mean distance between them in bytes."""
        if self.pace is None:
            return self.extent, self.stride
        reach = changes = 1.0
        for pace, size in zip(self.pace, patch, strict=True):
            if pace >= 1:
                reach, changes = reach + pace * (size - 1), changes * size
            elif pace * size > 1:
                reach, changes = reach + pace * size - 1, changes * pace * size
        reach = min(reach, self.extent)
        count = min(reach, changes)
        return count, self.stride * (reach - 1) / (count - 1) if count > 1 else self.stride


def _pace(index: Index) -> Patch:
    paces = [[abs(weight) * pace for pace in _term_pace(term)] for term, weight in index.terms]
    rows, vectors, lanes = (sum(each[n] for each in paces) for n in range(3))
    return rows, vectors, lanes


@lru_cache(1 << 12)
def _term_pace(term: Term) -> Patch:
    if term.kind == "counter":
        rows, vectors, lanes = (float(term.base == name) for name in _COUNTERS)
    elif term.kind == "loaded":
        indices = (x.index for x in ir.ordered([term.base], stop="load") if x.index)
        paces = [_term_pace(inner) for index in indices for inner, _ in index.terms]
        rows, vectors, lanes = (
            min(1, max((pace[n] for pace in paces), default=0)) or float(name in term.counters)
            for n, name in enumerate(_COUNTERS)
        )
    else:
        divisor = term.size if term.kind == "quotient" else 1
        rows, vectors, lanes = (pace / divisor for pace in _pace(term.base))
    return rows, vectors, lanes


def _progressions(offsets: Sequence[int]) -> Iterator[Digit]:
    """Sorted offsets, such as the taps of a window, as nested arithmetic progressions."""
    while len(offsets) > 1:
        stride = offsets[1] - offsets[0]
        breaks = (n for n, offset in enumerate(offsets) if offset != offsets[0] + n * stride)
        count = next(breaks, len(offsets))
        yield Digit(stride, count, None)
        offsets = offsets[::count]


class Stream(NamedTuple):
    """The loads, or the stores, of one array whose addresses differ only by a constant."""

    digits: tuple[Digit, ...]  # The smallest stride comes first.
    width: int  # The bytes that a thread moves with one instruction.
    array_bytes: int
    counters: frozenset[str]
    start: int = 0
    members: int = 1  # The number of loads or stores.
    passes: int = 1  # How many of a row kernel's passes need it.
    is_store: bool = False
    is_atomic: bool = False

    def granules(self, patch: Patch, size: int, members: bool = True) -> float:
        """How many aligned pieces of `size` bytes a patch touches, with all members or with one."""
        span, runs, alignment = float(self.width), 1.0, math.gcd(size, self.start)
        for digit in self.digits:
            count, step = digit.values(patch) if members or digit.pace else (1, 0)
            if digit.is_random:
                runs *= min(count, max(1, digit.extent * min(1, digit.stride / size)))
            elif count > 1 and step <= max(size, span):
                span += (count - 1) * step
                continue
            else:
                runs *= count
            alignment = math.gcd(alignment, digit.stride)
        return runs * max(1, (span + size - alignment) / size)


class Workload:
    """A parameter beyond the `regions` lies in shared memory."""

    def __init__(self, body: KernelBody, regions: Sequence[Region], width: int) -> None:
        self.code = code = vectorized(body, width)
        self.regions = regions
        # These are counted by the counters that they depend on, which say how often they run.
        self.instructions: Counter[frozenset[str]] = Counter()
        self.repeated: Counter[frozenset[str]] = Counter()  # By a row kernel's later passes.
        self.logic: Counter[frozenset[str]] = Counter()  # The instructions that run at half rate,
        self.special: Counter[frozenset[str]] = Counter()  # and those of the special function unit.
        self.shared_accesses: Counter[frozenset[str]] = Counter()
        self._terms: set[Term] = set()
        self._offsets: dict[tuple[Stream, Hashable], set[int]] = defaultdict(set)
        for x in code.expressions:
            self._count_terms(x.index)
            # What follows from the lane alone is folded into constants when lanes are unrolled.
            count = instructions(x) if x.counters - {LANE} else 0
            is_function = x.kind == "apply" and not ir.divides_by_constant(x)
            if is_function and count > _SPECIAL_INSTRUCTIONS:
                self.special[x.counters] += 1 + (
                    getattr(x.detail, "function_name", x.detail.name) in _TWO_SPECIALS
                )
            elif x.kind == "inside" or isinstance(x.detail, _LOGIC) or x.kind in ("lane", "among"):
                self.logic[x.counters] += count
            count = min(count, _EXP_INSTRUCTIONS) if isinstance(x.detail, Exp | Logistic) else count
            self.instructions[x.counters] += count
            if VECTOR in x.counters and code.phases:
                self.repeated[x.counters] += count * max(0, code.passes(x) - 1)
            if x.kind == "load" and x.index:
                parameter, lanes = x.detail
                self._add(parameter, lanes, x.index, x.counters, passes=max(1, code.passes(x)))
        for level, parameter, offset, _, guard, combiner in code.stores:
            whole = None if combiner else code.whole(parameter, offset, guard)
            index = whole or offset
            self._count_terms(index)
            self.instructions[index.counters] += _ACCESS_INSTRUCTIONS
            is_atomic = bool(combiner) and level == "element"
            lanes = width if whole else 1
            self._add(parameter, lanes, index, index.counters, is_store=True, is_atomic=is_atomic)
        self.streams = [
            stream._replace(
                digits=tuple(
                    sorted((*stream.digits, *_progressions(sorted(offsets))), key=_stride)
                ),
                start=min(offsets),
                members=len(offsets),
            )
            for (stream, _), offsets in self._offsets.items()
        ]
        everything = code.rows, code.vectors, width
        self.touched = [SECTOR * stream.granules(everything, SECTOR) for stream in self.streams]
        self.invariants = cache(self._invariants)
        self.depth = max(code.depths.values(), default=0)

    @property
    def least_bytes(self) -> float:
        """What must pass between the memory and the GPU under any schedule."""
        everything = self.code.rows, self.code.vectors, self.code.width
        return sum(min(x.array_bytes, x.granules(everything, 1)) for x in self.streams)

    @property
    def operations(self) -> int:
        """The instructions of its arithmetic, without those for addresses and accesses."""
        sizes = {ROW: self.code.rows, VECTOR: self.code.vectors, LANE: self.code.width}
        arithmetic = (x for x in self.code.expressions if x.kind == "apply")
        reductions = len(self.code.at("column")) + sum(map(len, self.code.phases))
        applied = (instructions(x) * math.prod(sizes[n] for n in x.counters) for x in arithmetic)
        return sum(applied) + reductions * math.prod(sizes.values())

    def _invariants(self, counter: str) -> Counter[frozenset[str]]:
        """The values that a loop over a counter keeps in registers, by their own counters."""
        inside = (x for x in self.code.expressions if counter in x.counters)
        used = {part for x in inside for part in x.parts if counter not in part.counters}
        return Counter(x.counters for x in used if x.counters)

    def _count_terms(self, index: Index | None) -> None:
        for term, _ in index.terms if index else ():
            if term not in self._terms and isinstance(term.base, Index):
                self._terms.add(term)
                is_shift = term.size == power_of_two(term.size)
                self.instructions[term.counters] += 2 if is_shift else _DIVISION_INSTRUCTIONS
                self._count_terms(term.base)

    def _add(
        self,
        parameter: KernelParameter,
        lanes: int,
        index: Index,
        counters: frozenset[str],
        **traits: int,
    ) -> None:
        if parameter.number >= len(self.regions):
            self.shared_accesses[counters] += 1
            return
        (array, start, size), itemsize = self.regions[parameter.number], parameter.dtype.itemsize
        digits = tuple(
            Digit(abs(weight) * itemsize, term.high + 1, _term_pace(term), term.kind == "loaded")
            for term, weight in index.terms
        )
        stream = Stream(digits, lanes * itemsize, size * itemsize, counters)._replace(**traits)  # type: ignore[arg-type]
        gathers = tuple(ir.loaded_by(index))  # Each of several gathers goes somewhere else.
        self._offsets[stream, (array, gathers)].add((start + index.constant) * itemsize)


def _stride(digit: Digit) -> int:
    return digit.stride


def instructions(x: Expression) -> int:
    if isinstance(x.detail, Convert):  # Narrow floats are held as float32, so widening is free.
        if ir.in_bfloat16(x) or x.dtype == dtypes.widened(x.operands[0].dtype):
            return 0
        return 2 if x.dtype == dtypes.float16 else 1
    if ir.divides_by_constant(x):
        return _CORRECTED_PRODUCT
    if x.kind == "apply":
        return int(x.detail.cost) * (2 if x.operands[0].dtype.itemsize == 8 else 1)
    if x.kind in ("lane", "among"):  # A narrow element must be unpacked.
        return (x.dtype.itemsize < 4) + (x.kind == "among" and x.operands[-1] is not ir.TRUE)
    return {"constant": 0, "reduce": 0, "load": _ACCESS_INSTRUCTIONS}.get(x.kind, 1)


workload = lru_cache(512)(Workload)
