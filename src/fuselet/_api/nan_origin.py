"""Finding the operation behind a NaN or an infinity, by running a program again with NumPy.

Each floating-point element carries a mark: the number of the fault that made it bad, or zero. Marks
move as values do, so a NaN that `where` or a slice discards is never blamed.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from fuselet._control.barrier import Barrier
from fuselet._control.call import Call
from fuselet._control.cond import Cond
from fuselet._control.custom import Custom
from fuselet._control.scan.primitive import Scan
from fuselet._control.while_loop import While
from fuselet._core import dtypes
from fuselet._core.flags import split_list
from fuselet._core.program import Equation, Program
from fuselet._core.source import Source
from fuselet._primitives.elementwise import Elementwise, Select
from fuselet._primitives.indexing import DynamicSlice, DynamicUpdateSlice, Gather, Scatter
from fuselet._primitives.movement import Concatenate, Split, View

_MOVING = Barrier, Concatenate, DynamicSlice, DynamicUpdateSlice, Gather, Select, Split, View
_LATEST = np.iinfo(np.int32).max


@dataclass
class Fault:
    """The place where a NaN or an infinity first appeared."""

    what: str  # An operation, or the argument or constant that held the value already.
    source: Source | None
    loops: tuple[str, ...]
    cause: Fault | None = None  # For a NaN, the infinity that it was made from.
    reached_backward: bool = False


class Marked(NamedTuple):
    values: np.ndarray
    marks: np.ndarray


def is_nan(values: np.ndarray) -> np.ndarray:
    return np.asarray(values != values)


def is_infinite(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.isinf(values))


def _clean(values: np.ndarray) -> Marked:
    return Marked(values, np.broadcast_to(np.int32(0), values.shape))


def _earliest(marks: np.ndarray) -> int:
    return int(marks.min(initial=_LATEST, where=marks > 0)) % _LATEST


class NanTracer:
    """One run of a program, which collects its faults. The mark `n` stands for `faults[n - 1]`."""

    def __init__(self) -> None:
        self.faults: list[Fault] = []
        self._loops: tuple[str, ...] = ()

    def origin(self, result: Marked, bad: np.ndarray) -> Fault:
        """The earliest fault behind some elements of a result."""
        return self.faults[_earliest(result.marks[bad]) - 1]

    def given(self, values: np.ndarray, what: str, source: Source | None = None) -> Marked:
        """An array that no operation of the program made."""
        if values.dtype not in dtypes.INEXACT or np.isfinite(values).all():
            return _clean(values)
        return Marked(values, np.where(np.isfinite(values), 0, self._record(what, source)))

    def run(self, program: Program, arguments: Sequence[Marked]) -> list[Marked]:
        def read(xs: Sequence[Any], source: Source | None = None) -> list[Marked]:
            return [
                x if isinstance(x, Marked) else self.given(x._data, "a constant", source)
                for x in xs
            ]

        def apply(step: Equation, operands: list[Any]) -> list[Marked]:
            # A step without results is a print or another callback, which must not run twice.
            return self._apply(step, read(operands, step.source)) if step.outputs else []

        return read(program.interpret(arguments, apply))

    def _record(self, what: str, source: Source | None, cause: int = 0) -> np.int32:
        earlier = self.faults[cause - 1] if cause else None
        self.faults.append(Fault(what, source, self._loops, earlier))
        return np.int32(len(self.faults))

    def _apply(self, equation: Equation, operands: list[Marked]) -> list[Marked]:
        primitive = equation.primitive
        if isinstance(primitive, Call | Custom):
            return self.run(primitive.programs[0], operands)
        if isinstance(primitive, Cond):
            return self.run(primitive.branches[int(operands[0].values)], operands[1:])
        if isinstance(primitive, Scan):
            return self._scan(primitive, equation.source, operands)
        if isinstance(primitive, While):
            return self._while(primitive, equation.source, operands)
        results = [np.asarray(y) for y in primitive.run(*[x.values for x in operands])]
        if all(y.dtype not in dtypes.INEXACT or np.isfinite(y).all() for y in results):
            return list(map(_clean, results))
        if equation.source and equation.source.backward:
            for mark in {int(mark) for x in operands for mark in np.unique(x.marks)} - {0}:
                self.faults[mark - 1].reached_backward = True
        if isinstance(primitive, _MOVING) or (
            isinstance(primitive, Scatter) and primitive.combiner == "set"
        ):
            carried = [x.marks if x.values.dtype in dtypes.INEXACT else x.values for x in operands]
            moved = zip(results, primitive.run(*carried), strict=True)
            return [
                Marked(y, np.asarray(marks)) if y.dtype in dtypes.INEXACT else _clean(y)
                for y, marks in moved
            ]
        return [self._computed(equation, operands, y) for y in results]

    def _computed(self, equation: Equation, operands: list[Marked], y: np.ndarray) -> Marked:
        """Mark a result: a bad element inherits from operands that are bad in the same way."""
        if y.dtype not in dtypes.INEXACT:
            return _clean(y)
        floats = [x for x in operands if x.values.dtype in dtypes.INEXACT]

        def inherited(kinds: list[np.ndarray]) -> np.ndarray:
            marks = [np.where(kind, x.marks, 0) for kind, x in zip(kinds, floats, strict=True)]
            if not isinstance(equation.primitive, Elementwise):
                marks = [np.asarray(_earliest(each), np.int32) for each in marks]
            return np.broadcast_to(reduce(np.maximum, marks, np.zeros((), np.int32)), y.shape)

        nans = inherited([is_nan(x.values) for x in floats])
        infinities = inherited([is_infinite(x.values) for x in floats])
        marks = np.zeros(y.shape, np.int32)
        for bad, old in (is_nan(y), nans), (is_infinite(y), infinities):
            marks = np.where(bad, old, marks)
            if (new := bad & (old == 0)).any():
                cause = _earliest(infinities[new])
                marks[new] = self._record(equation.primitive.name, equation.source, cause)
        return Marked(y, marks)

    def _step(
        self, body: Program, step: int, source: Source | None, arguments: list[Marked]
    ) -> list[Marked]:
        outer, self._loops = self._loops, (f"step {step} of the loop at {source}", *self._loops)
        results = self.run(body, arguments)
        self._loops = outer
        return results

    def _scan(self, scan: Scan, source: Source | None, operands: list[Marked]) -> list[Marked]:
        consts, carries, xs = scan.parts(operands)
        ys = [
            Marked(np.empty(y.shape, dtypes.storage(y.dtype)), np.zeros(y.shape, np.int32))
            for y in scan.types()[scan.carries :]
        ]
        for step in range(scan.length)[:: -1 if scan.reverse else 1]:
            slices = [Marked(x.values[step, ...], x.marks[step, ...]) for x in xs]
            results = self._step(scan.body, step, source, consts + carries + slices)
            carries, slices = split_list(results, scan.carries)
            for y, made in zip(ys, slices, strict=True):
                y.values[step], y.marks[step] = made
        return carries + ys

    def _while(self, loop: While, source: Source | None, operands: list[Marked]) -> list[Marked]:
        consts, carries = split_list(operands, loop.consts)
        step = 0
        while self.run(loop.condition, consts + carries)[0].values:
            carries = self._step(loop.body, step, source, consts + carries)
            step += 1
        return carries
