"""A linear system that a user's function solves, and that is differentiated implicitly."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import starmap

import numpy as np

from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.flags import split_list
from fuselet._core.primitive import Axis, Batched, Linear, Primitive, Tangents
from fuselet._core.program import Program
from fuselet._core.source import located
from fuselet._core.types import Type
from fuselet._primitives.arithmetic import sub
from fuselet._primitives.movement import all_mapped, or_zeros
from fuselet._transforms.batch import batch_program
from fuselet._transforms.jvp import jvp
from fuselet._transforms.stage import FlatFunction, stage, stage_closed
from fuselet._transforms.transpose import transpose

Solver = Callable[..., Sequence[Array]]  # Takes a linear function, and then the right-hand side.


class LinearSolve(Primitive):
    """The `x` with `matvec(x) == b`, and then whatever else `solve` returns.

    Every program takes the first `consts` operands, and then a vector in as many parts as `b` has.
    """

    consts: int
    matvec: Program
    solve: Program
    vecmat: Program | None = None
    transposed_solve: Program | None = None

    derivative_fields = ("matvec", "vecmat", "transposed_solve")

    @property
    def programs(self) -> Sequence[Program]:
        return (self.solve,)

    def types(self, *operands: Type) -> Sequence[Type]:
        return self.solve.output_types

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        return self.solve.run(*operands)

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        return self.solve(*operands)

    def decompose(self, *operands: Array) -> Sequence[Array]:
        return self.solve(*operands)

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        consts, b = split_list(primals, self.consts)
        changes, db = split_list(tangents, self.consts)
        results = self.bind(*primals)
        x, extras = split_list(results, len(b))
        rest = [or_zeros(d, part.type) for d, part in zip(db, b, strict=True)]
        if any(change is not None for change in changes):
            _, moved = jvp(self.matvec, [*consts, *x], [*changes, *[None] * len(x)])
            rest = [r if d is None else sub(r, d) for r, d in zip(rest, moved, strict=True)]
        return results, [*self.bind(*consts, *rest)[: len(b)], *[None] * len(extras)]

    def transpose(self, cotangents: Tangents, operands: Linear) -> Tangents:
        if self.vecmat is None or self.transposed_solve is None:
            advice = "Give it `transpose_solve`, or pass symmetric=True."
            raise TypeError(located(f"custom_linear_solve has no reverse mode here. {advice}"))
        consts, b = split_list(operands, self.consts)
        known = [x for x in consts if isinstance(x, Array)]
        if len(known) < len(consts):
            return super().transpose(cotangents, operands)
        other = LinearSolve(
            self.consts, self.vecmat, self.transposed_solve, self.matvec, self.solve
        )
        found = other.bind(*known, *map(or_zeros, cotangents, self.matvec.output_types))
        pairs = zip(found, b, strict=False)
        return [*[None] * self.consts, *(x if isinstance(y, Type) else None for x, y in pairs)]

    def batch(self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
        consts, b = split_list(operands, self.consts)
        flags, own = split_list(mapped, self.consts)

        def whole(program: Program) -> Program:
            everything = [True] * len(program.outputs)
            return batch_program(program, [*flags, *[True] * len(b)], axis, everything)[0]

        fields = {k: whole(x) for k, x in self.parameters.items() if isinstance(x, Program)}
        results = self.replace(**fields).bind(*consts, *all_mapped(b, own, axis.size))
        return results, [True] * len(results)


def linear_solve(
    matvec: FlatFunction,
    solve: Solver,
    transposed_solve: Solver | None,
    symmetric: bool,
    b: Sequence[Array],
) -> Sequence[Array]:
    """Stage the functions, and give them all the arrays that any of them closes over."""
    types = [x.type.strong for x in b]
    if not all(x.dtype in dtypes.INEXACT for x in types):
        raise TypeError(located(f"a linear system needs a right-hand side of floats, not {types}."))
    product, closed = stage(matvec, types, "`matvec`")

    def vecmat(*ys: Array) -> Sequence[Array]:
        found = transpose(product, [*closed, *types], ys)
        return list(map(or_zeros, found[len(closed) :], types))

    forward = partial(product, *closed)
    functions: list[FlatFunction] = [forward, partial(solve, forward)]
    if transposed_solve:
        backward: FlatFunction = forward if symmetric else vecmat
        functions += backward, partial(transposed_solve, backward)
    staged = [stage(function, types, "a linear solver") for function in functions]
    consts = list({id(x): x for _, captured in staged for x in captured}.values())
    places = {id(x): k for k, x in enumerate(consts)}

    def on_all(program: Program, captured: Sequence[Array]) -> Program:
        chosen = [*(places[id(x)] for x in captured), *range(-len(b), 0)]
        inputs = [*(x.type for x in consts), *types]
        return stage_closed(lambda *xs: program(*(xs[k] for k in chosen)), inputs)

    programs = dict(zip(LinearSolve._fields[1:], starmap(on_all, staged), strict=False))
    return LinearSolve(len(consts), **programs).bind(*consts, *b)
