"""Puts the template's tasks in place of the equations of every inner layer.

Tasks take over the definitions of the values that they store. Whatever else is still needed keeps
its own equation, so the new program is right however the tasks are chosen. It is used only if the
inner layers are left with no work of note.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from operator import attrgetter

from fuselet._compiler.fusion.repeat import RepeatedTask
from fuselet._compiler.layers.search import Layers, is_product
from fuselet._compiler.layers.template import Placed, Template
from fuselet._compiler.layers.window import SMALL
from fuselet._compiler.rewrites.needed_rows import needed_parts
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._primitives.movement import View

_ORDER = attrgetter("order")


def _merged(program: Program, replacements: Iterable[Placed]) -> Program | None:
    """The equations that are needed, in order. None if a value is unknown or needs itself."""
    originals = [Placed((n, 0), equation) for n, equation in enumerate(program.equations)]
    definitions = {y: x for x in (*originals, *replacements) for y in x.equation.outputs}
    given, unknown = set(program.inputs), Placed((0, 0), program.equations[0])

    def sources(atoms: Iterable[Atom]) -> list[Placed]:
        made = (x for x in atoms if isinstance(x, Variable) and x not in given)
        return sorted((definitions.get(x, unknown) for x in made), key=_ORDER, reverse=True)

    effects = [x for x in originals if x.equation.primitive.has_effects]
    awaited = {id(later): [earlier] for earlier, later in pairwise(effects)}
    needed: dict[int, tuple[Placed, list[Placed]]] = {}
    pending = effects + sources(program.outputs)
    while pending:
        if id(placed := pending.pop()) not in needed:
            before = sources(placed.equation.inputs) + awaited.get(id(placed), [])
            needed[id(placed)] = placed, before
            pending += before
    if id(unknown) in needed:
        return None

    done: dict[int, Equation] = {}
    started: set[int] = set()
    pending = sorted((placed for placed, _ in needed.values()), key=_ORDER, reverse=True)
    while pending:
        key = id(placed := pending.pop())
        if missing := [x for x in needed[key][1] if id(x) not in done]:
            if key in started:
                return None
            started.add(key)
            pending += [placed, *missing]
        elif key not in done:
            primitive, inputs, outputs, source = placed.equation
            own = (y if definitions[y] is placed else Variable(y.type) for y in outputs)
            done[key] = Equation(primitive, inputs, tuple(own), source)
    return Program(program.inputs, list(done.values()), program.outputs)


def _repeats_work(layers: Layers, copied: Program) -> bool:
    """Whether the middle layer keeps work on large arrays, or any inner layer a product."""
    equations, kept = layers.program.equations, {id(x.inputs) for x in copied.equations}
    for step in layers.steps:
        primitive, inputs, outputs, _ = equations[step[layers.middle]]
        is_large = any(y.type.size > SMALL for y in outputs)
        if is_large and inputs and id(inputs) in kept and not isinstance(primitive, View):
            return True
        # Only the first and the last of the alike layers keep their equations.
        each = (id(equations[step[i]].inputs) in kept for i in layers.numbers)
        if is_product(primitive) and sum(each) > 2:
            return True
    return False


def wastes_rows(rewritten: Program) -> bool:
    """Whether a slice that moves back through the rows of the outer layers stops at a copy."""
    tasks = (x for x in rewritten.equations if isinstance(x.primitive, RepeatedTask))
    return any(map(needed_parts(rewritten).get, (y for task in tasks for y in task.outputs)))


def with_copies(template: Template) -> Program | None:
    """The shorter program, or None if it would be slower."""
    layers = template.layers
    shifts = (i - layers.middle for i in layers.numbers[1:-1])
    tasks = (x for shift in shifts for x in template.equations(shift))
    copied = _merged(layers.program, (*template.shared_equations(), *tasks))
    if copied is None or len(copied.equations) >= len(layers.program.equations):
        return None
    return None if _repeats_work(layers, copied) else copied
