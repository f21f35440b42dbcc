"""Cuts three layers out of a program, so that the middle one is fused between its neighbours.

    h1 = relu(h0 @ w0)                 h1 = elsewhere()
    ...                      =>        h2 = relu(h1 @ w1);  h3 = ...;  h4 = relu(h3 @ w3)
    h5 = relu(h4 @ w4)                 elsewhere(h4)

The window also has the pointwise work behind the values that all layers share, such as a mask.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fuselet._compiler.layers.search import Layers, product_kinds
from fuselet._control.call import Call
from fuselet._control.custom import Custom
from fuselet._control.offload import Placement
from fuselet._core import dtypes
from fuselet._core.primitive import Primitive
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._core.types import Type
from fuselet._primitives.elementwise import Elementwise
from fuselet._primitives.indexing import DynamicSlice, Gather
from fuselet._primitives.movement import Concatenate, Iota, Split, View
from fuselet._transforms.edit import variables

SMALL = 16  # A layer may trade values of so many elements with the rest, such as a key or a norm.
_INLINED = Elementwise, View, Concatenate, Split, Iota, Gather, DynamicSlice
_TOKEN = Type((), dtypes.bool_)


class Elsewhere(Primitive):
    """Stands for work outside the window. A token passes from each to the next, to order them."""

    results: tuple[Type, ...]

    def types(self, *operands: Type) -> Sequence[Type]:
        return _TOKEN, *self.results


class Window(NamedTuple):
    program: Program
    donated: Mapping[int, int]


def _is_inlined(primitive: Primitive) -> bool:
    """Whether its readers may compute its results themselves."""
    if isinstance(primitive, Call | Custom):
        return all(_is_inlined(x.primitive) for x in primitive.programs[0].equations)
    return isinstance(primitive, _INLINED)


def _with_shared_work(layers: Layers, own: set[int]) -> set[int]:
    equations, found = layers.program.equations, set(own)
    pending = [x for n in own for x in variables(equations[n].inputs) if x not in layers.places]
    while pending:
        if (n := layers.positions.get(pending.pop())) is None or n in found:
            continue
        operands = variables(equations[n].inputs)
        if _is_inlined(equations[n].primitive) and layers.places.keys().isdisjoint(operands):
            found.add(n)
            pending += operands
    return found


def _ordered(
    layers: Layers, inside: set[int], given: Sequence[Variable], sent: Sequence[Variable]
) -> list[Equation]:
    """The equations. Any value from outside may depend on all that was sent out before it."""
    equations, last = [], len(layers.program.equations)
    arrivals: dict[int, list[Variable]] = {last: []}
    for x in given:
        arrivals.setdefault(layers.positions[x], []).append(x)
    waiting: list[Variable] = []
    for n in sorted(inside.union(arrivals)):
        if n in inside:
            equations.append(layers.program.equations[n])
            waiting += [y for y in equations[-1].outputs if y in sent]
        else:
            outside, token = Elsewhere(tuple(x.type for x in arrivals[n])), Variable(_TOKEN)
            equations.append(Equation(outside, tuple(waiting), (token, *arrivals[n]), None))
            waiting = [token]
    return equations


def cut_window(layers: Layers, donated: Mapping[int, int]) -> Window | None:
    """None if a large array would pass between the middle layer and the rest of the program.

    The window would have to store it, and the whole program might not.
    """
    program, middle = layers.program, layers.middle
    own = {step[i] for step in layers.steps for i in range(middle - 1, middle + 2)}
    primitives = (program.equations[n].primitive for n in own)
    if any(x.has_effects or isinstance(x, Placement) for x in primitives):
        return None
    inside = _with_shared_work(layers, own)
    made = dict.fromkeys(y for n in sorted(inside) for y in program.equations[n].outputs)
    read = dict.fromkeys(x for n in sorted(inside) for x in variables(program.equations[n].inputs))
    given = [x for x in read if x not in made and x in layers.positions]
    sent = [y for y in made if y in layers.places and not inside.issuperset(layers.readers[y])]
    traded = (x for x in (*given, *sent) if x in layers.places and x.type.size > SMALL)
    if any(layers.places[x][1] == middle for x in traded):
        return None
    products = (y for kind in product_kinds(program) for y in program.equations[kind[0]].outputs)
    largest = max((x.type for x in (*program.inputs, *products)), key=lambda type: type.size)
    if any(x.type.size > largest.size for x in given if x not in layers.places):
        return None

    equations = _ordered(layers, inside, given, sent)
    inputs = {x: k for k, x in enumerate(x for x in program.inputs if x in read)}
    kept = (y for y in variables(program.outputs) if y in made and y in layers.places)
    outputs: dict[Atom, int] = {y: n for n, y in enumerate(dict.fromkeys(kept))}
    pairs = ((program.inputs[k], program.outputs[n]) for k, n in donated.items())
    # Some thresholds are shares of the largest stored array, so the window gets one, unread.
    return Window(
        Program([*inputs, Variable(largest)], equations, [*outputs, equations[-1].outputs[0]]),
        {inputs[x]: outputs[y] for x, y in pairs if x in inputs and y in outputs},
    )
