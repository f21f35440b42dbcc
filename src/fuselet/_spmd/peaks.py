"""Peaks: cotangents that combine by their maximum, as the amaxes that FP8 layers report do.

Transposition adds the cotangents of a value that is used several times: by several calls, steps of
a scan, examples of a `vmap` or ranks. A backward rule may mark a cotangent as a peak instead. The
backward pass then runs under an interpreter that follows the peaks, and turns their sums into
maxima. Peaks are never negative, so a zero is neutral for them too.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from enum import IntEnum

from fuselet._control.call import Call
from fuselet._control.checkpoint import Name
from fuselet._control.cond import Cond
from fuselet._control.custom import Custom
from fuselet._control.scan.primitive import Scan
from fuselet._core import dtypes
from fuselet._core.array import Array, Literal
from fuselet._core.interpreter import Interpreter, pushed, using
from fuselet._core.primitive import Primitive, Tangents
from fuselet._core.program import Program
from fuselet._primitives.arithmetic import Add, maximum
from fuselet._primitives.indexing import Scatter
from fuselet._primitives.movement import Sum
from fuselet._primitives.reduction import reduce_max
from fuselet._spmd.collectives import AxisSum
from fuselet._spmd.variance import FixReplication, axis_max
from fuselet._transforms.stage import stage_closed

as_peak = Name("<peak>")


def expecting_peaks(x: Array) -> Array:
    """`x`, whose tangent tells the backward pass that a rule will return a peak for it."""

    def rule(primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        return primals, [as_peak(tangents[0])]

    return Custom(lambda x: [x], rule, 0, "expecting_peaks").bind(x)[0]


def combining_peaks(linear: Program) -> AbstractContextManager[object]:
    """The scope in which to transpose a program. Only one that expects peaks pays for them."""
    return pushed(_Follower()) if _has_mark(linear) else nullcontext()


def _has_mark(program: Program) -> bool:
    return any(
        equation.primitive == as_peak
        if type(equation.primitive) is Name
        else any(map(_body_has_mark, equation.primitive.programs))
        for equation in program.equations
    )


def _body_has_mark(body: Program) -> bool:
    return body.derive("has peaks", lambda: _has_mark(body))


class _Kind(IntEnum):
    """What a value holds. A result has the greatest of its operands' kinds."""

    ZEROS = 0
    PEAKS = 1
    OTHER = 2


_Kinds = Sequence[_Kind]


class _Follower(Interpreter):
    def __init__(self) -> None:
        # Each array is kept, so that no other can take its id.
        self.known: dict[int, tuple[Array, _Kind]] = {}

    def kind(self, x: Array) -> _Kind:
        if id(x) in self.known:
            return self.known[id(x)][1]
        return _Kind.ZEROS if isinstance(x, Literal) and not x._data else _Kind.OTHER

    def note(self, arrays: Sequence[Array], kinds: _Kinds) -> None:
        for x, kind in zip(arrays, kinds, strict=False):
            if kind is not _Kind.OTHER and x.dtype in dtypes.FLOATS:
                self.known[id(x)] = x, kind

    def apply(self, primitive: Primitive, operands: Sequence[Array]) -> Sequence[Array]:
        given = list(map(self.kind, operands))
        with using(self.parent):
            if primitive.programs:
                primitive, kinds = _through(primitive, given)
                results = primitive.bind(*operands)
            else:
                kind = _kind_of_results(primitive, operands, given)
                combine = _by_maximum if kind is _Kind.PEAKS else Primitive.bind
                results = combine(primitive, *operands)
                kinds = [kind] * len(results)
        self.note(results, kinds)
        return results


def _kind_of_results(primitive: Primitive, operands: Sequence[Array], given: _Kinds) -> _Kind:
    if primitive == as_peak:
        return _Kind.PEAKS
    if isinstance(primitive, FixReplication):
        return given[0]
    floats = [kind for x, kind in zip(operands, given, strict=True) if x.dtype in dtypes.FLOATS]
    return max(floats, default=_Kind.OTHER)


def _by_maximum(primitive: Primitive, *operands: Array) -> Sequence[Array]:
    match primitive:
        case Add():
            return [maximum(*operands)]
        case Sum():
            return [maximum(reduce_max(operands[0], primitive.axes), 0)]
        case AxisSum():
            return [axis_max(operands[0], primitive.axis)]
        case Scatter(combiner="add"):
            primitive = primitive.replace(combiner="max")
        case FixReplication():
            primitive = primitive.replace(by_maximum=True)
    return primitive.bind(*operands)


def _through(primitive: Primitive, given: list[_Kind]) -> tuple[Primitive, _Kinds]:
    """The primitive with maxima in its bodies, and the kinds of its results as far as known."""
    if _Kind.PEAKS not in given and not any(map(_body_has_mark, primitive.programs)):
        return primitive, ()
    match primitive:
        case Call():
            body, kinds = _followed(primitive.program, given)
            return primitive.replace(program=body), kinds
        case Cond():
            bodies, rows = zip(*(_followed(b, given[1:]) for b in primitive.branches), strict=True)
            return Cond(bodies), list(map(max, zip(*rows, strict=True)))
        case Scan():
            consts, carries, xs = primitive.parts(given)
            while True:
                body, kinds = _followed(primitive.body, consts + carries + xs)
                raised = list(map(max, zip(carries, kinds, strict=False)))
                if raised == carries:
                    return primitive.replace(body=body), [*carries, *kinds[len(carries) :]]
                carries = raised
    return primitive, ()


def _followed(program: Program, given: _Kinds) -> tuple[Program, _Kinds]:
    def make() -> tuple[Program, _Kinds]:
        kinds: list[_Kind] = []

        def run(*arguments: Array) -> list[Array]:
            with pushed(_Follower()) as follower:
                follower.note(arguments, given)
                results = program(*arguments)
            kinds.extend(map(follower.kind, results))
            return results

        return stage_closed(run, program.input_types), kinds

    return program.derive(("peaks", *given), make)
