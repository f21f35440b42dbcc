"""Makes one equation of arithmetic that a program repeats at its end, as an optimiser does.

    a = 0.9 * m;  b = 0.1 * g;  m2 = a + b      =>      m2 = chain(0.9, m, 0.1, g)

Over half of a training step's equations are its parameters' updates. Each update would become one
kernel anyway, and the later passes now handle a few equations for it instead of dozens.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np

from fuselet._core import dtypes
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._primitives.arithmetic import Add, Div, Mul, Neg, Sub
from fuselet._primitives.elementwise import Elementwise
from fuselet._primitives.functions import Rsqrt, Sqrt

_ARITHMETIC = frozenset({Add, Div, Mul, Neg, Rsqrt, Sqrt, Sub})  # No later rule changes these.
_LEAST_REPEATS = 8
_MOST_OPERATIONS = 32

# The number of an operand, or the class of a primitive followed by the trees of its operands.
Tree = int | tuple[Any, ...]
_Value = TypeVar("_Value")


class Chain(Elementwise):
    """Several float32 operations, each of which rounds as it does alone."""

    tree: Tree

    def folded(self, apply: Callable[..., _Value], operand: Callable[[int], _Value]) -> _Value:
        """Its value, given `apply(primitive, *values)` and the value of each operand."""

        def value(tree: Tree) -> _Value:
            return (
                operand(tree) if isinstance(tree, int) else apply(tree[0](), *map(value, tree[1:]))
            )

        return value(self.tree)

    def numpy(self, *operands: np.ndarray) -> np.ndarray:
        return self.folded(lambda primitive, *xs: primitive.numpy(*xs), operands.__getitem__)

    @cached_property
    def operations(self) -> list[Elementwise]:
        return self.folded(lambda last, *earlier: [*itertools.chain(*earlier), last], lambda _: [])

    @cached_property
    def cost(self) -> int:  # type: ignore[override]
        return sum(operation.cost for operation in self.operations)


_chain = lru_cache(256)(Chain)


def _last_arithmetic(program: Program) -> dict[Variable, Equation]:
    """The float32 arithmetic that leads to nothing but more of it and to outputs, last first."""
    found: dict[Variable, Equation] = {}
    read: set[int] = set()  # By any other equation.
    for equation in reversed(program.equations):
        primitive, inputs, outputs, _ = equation
        is_last = type(primitive) in _ARITHMETIC and id(outputs[0]) not in read
        if is_last and outputs[0].type.dtype == dtypes.float32 and outputs[0].type.size > 1:
            found[outputs[0]] = equation
        else:
            read.update(map(id, inputs))
    return found


def with_chains(program: Program) -> Program:
    last, uses = _last_arithmetic(program), program.use_counts
    alike: dict[Tree, list[tuple[Equation, list[Atom], list[Variable]]]] = defaultdict(list)
    taken: set[Variable] = set()

    def grown(equation: Equation, operands: list[Atom], inner: list[Variable]) -> Tree:
        branches: list[Tree] = []
        for x in equation.inputs:
            is_own = isinstance(x, Variable) and x in last and uses[x] == 1
            if is_own and len(inner) < _MOST_OPERATIONS:
                assert isinstance(x, Variable)
                inner.append(x)
                branches.append(grown(last[x], operands, inner))
            else:
                branches.append(len(operands))
                operands.append(x)
        return type(equation.primitive), *branches

    for result, equation in last.items():
        if result not in taken:
            operands: list[Atom] = []
            inner: list[Variable] = []
            tree = grown(equation, operands, inner)
            taken.update(inner)
            if inner:
                alike[tree].append((equation, operands, inner))
    changes: dict[int, Equation | None] = {}
    for tree, members in alike.items():
        for root, operands, inner in members if len(members) >= _LEAST_REPEATS else ():
            changes[id(root)] = Equation(_chain(tree), tuple(operands), root.outputs, root.source)
            changes.update((id(last[x]), None) for x in inner)
    if not changes:
        return program
    equations = (changes.get(id(equation), equation) for equation in program.equations)
    return Program(program.inputs, list(filter(None, equations)), program.outputs)
