"""Batching (vmap): a function of one example runs on many, stacked along a leading axis.

y:f32[] = sum[axes=(0,)] x:f32[3]    ->    y:f32[8] = sum[axes=(1,)] x:f32[8,3]
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext

from fuselet._core import config
from fuselet._core.array import Array
from fuselet._core.flags import either
from fuselet._core.interpreter import Interpreter, pushed, state
from fuselet._core.primitive import Axis, Primitive, Tangents
from fuselet._core.program import Program
from fuselet._core.tangents import fill_nones, presence, present
from fuselet._core.tracer import Tracer
from fuselet._primitives.movement import all_mapped, stacked
from fuselet._transforms.stage import FlatFunction, stage_closed


class BatchTracer(Tracer):
    """One example of `whole`. Values that are the same for all examples are not wrapped."""

    __slots__ = ("whole",)

    def __init__(self, interpreter: Batcher, whole: Array) -> None:
        self.type = whole.type.with_shape(whole.shape[1:])
        self._interpreter, self.whole = interpreter, whole

    def _origin(self) -> str:
        return f"It has a value for each example that {self._interpreter.subject} maps over."


class Batcher(Interpreter):
    stages = False

    def __init__(self, axis: Axis, subject: str) -> None:
        self.axis, self.subject = axis, subject

    def wrap(self, arrays: Sequence[Array], mapped: Sequence[bool]) -> list[Array]:
        return [BatchTracer(self, x) if flag else x for x, flag in zip(arrays, mapped, strict=True)]

    def unwrap(self, arrays: Sequence[Array]) -> tuple[list[Array], list[bool]]:
        wholes = [x.whole if isinstance(x, BatchTracer) and self.owns(x) else x for x in arrays]
        return wholes, list(map(self.owns, arrays))

    def apply(self, primitive: Primitive, operands: Sequence[Array]) -> Sequence[Array]:
        wholes, mapped = self.unwrap(operands)
        name = self.axis.name
        if not any(mapped) and (name is None or name not in primitive.named_axes):
            return self.defer(primitive, operands)
        primitive.types(*[operand.type for operand in operands])  # Errors show the user's shapes.
        state.interpreter = self.parent
        try:
            results = self.wrap(*primitive.batch(wholes, mapped, self.axis))
            return self.remembered(primitive, operands, results)
        finally:
            state.interpreter = self


def batch(
    function: FlatFunction,
    arguments: Sequence[Array],
    mapped: Sequence[bool],
    axis: Axis,
    subject: str = "vmap",
) -> tuple[list[Array], list[bool]]:
    """Map a function over the first axis of the `mapped` arguments; say which results have it."""
    axes = (*config.context().axes, (axis.name, axis.size))
    scope = nullcontext() if axis.name is None else config.override(axes=axes)
    with scope, pushed(Batcher(axis, subject)) as batcher:
        return batcher.unwrap(function(*batcher.wrap(arguments, mapped)))


def batch_tangents(
    function: Callable[..., Tangents],
    arguments: Sequence[Array],
    mapped: Sequence[bool],
    axis: Axis,
    subject: str = "vmap",
) -> list[Array | None]:
    """As `batch`, for a function whose results may be None. All the others get the mapped axis."""
    nonzero: list[bool] = []

    def dense(*examples: Array) -> list[Array]:
        results = function(*examples)
        nonzero.extend(presence(results))
        return present(results)

    results = all_mapped(*batch(dense, arguments, mapped, axis, subject), axis.size)
    return fill_nones(nonzero, results)


def to_mapped(
    arrays: Sequence[Array], mapped: Sequence[bool], wanted: Sequence[bool], axis: Axis
) -> list[Array]:
    """Give the mapped axis to the arrays that need it and lack it."""
    triples = zip(arrays, mapped, wanted, strict=True)
    return [stacked(x, axis.size) if want and not has else x for x, has, want in triples]


def batch_program(
    program: Program, mapped: Sequence[bool], axis: Axis, forced: Sequence[bool] | None = None
) -> tuple[Program, list[bool]]:
    """A program over the mapped axis, and which outputs have that axis. `forced` ones always do."""
    forced = forced or [False] * len(program.outputs)

    def make() -> tuple[Program, list[bool]]:
        flags: list[bool] = []

        def over_axis(*arguments: Array) -> list[Array]:
            results, varying = batch(program, arguments, mapped, axis)
            flags.extend(either(varying, forced))
            return to_mapped(results, varying, forced, axis)

        types = [
            type.with_shape((axis.size, *type.shape)) if flag else type
            for type, flag in zip(program.input_types, mapped, strict=True)
        ]
        return stage_closed(over_axis, types), flags

    return program.derive(("batch", tuple(mapped), axis, tuple(forced)), make)
