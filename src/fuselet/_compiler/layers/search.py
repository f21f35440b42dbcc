"""Finds the layers of a program by its data flow, starting from a matmul that each has once.

    h1 = relu(h0 @ w0)                 roles:  (w0, w1, w2), (h1, h2, h3), ...
    h2 = relu(h1 @ w1)       =>
    h3 = relu(h2 @ w2)

A *role* is the same value in each layer. If alike equations read a role, or make it, their results
and operands are roles too. So it does not matter in which order an optimiser takes the layers.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from fuselet._compiler.fusion.repeat import RepeatedTask
from fuselet._composite.attention.primitives import FusedAttention
from fuselet._composite.convolution import Convolution
from fuselet._composite.scaled_matmul import ScaledMatmul
from fuselet._control.call import inlined
from fuselet._control.sharing import meaning
from fuselet._core.primitive import Primitive
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._primitives.arithmetic import Add
from fuselet._primitives.matmul import Matmul

_PRODUCTS = Matmul, ScaledMatmul, FusedAttention, Convolution
_MOST_UNLIKE = 2  # So many layers at each end may differ from the others.

Role = dict[int, Variable]  # By the layer's number.


def is_product(primitive: Primitive) -> bool:
    """Whether it is a matmul or the like, or has one in its body."""
    if isinstance(primitive, _PRODUCTS):
        return True
    return any(is_product(x.primitive) for body in primitive.programs for x in body.equations)


def _product_count(program: Program) -> int:
    each = ((program.equations[kind[0]].primitive, len(kind)) for kind in product_kinds(program))
    return sum(count * max(1, sum(map(_product_count, x.programs))) for x, count in each)


def product_kinds(program: Program) -> list[list[int]]:
    """The positions of the products of each kind, in the program's order."""
    return program.derive(product_kinds, lambda: _product_kinds(program))


def _product_kinds(program: Program) -> list[list[int]]:
    def origin(x: Atom) -> type | None:
        """A backward pass has matmuls of the same shapes, but it transposes their operands."""
        made = program.producers.get(x) if isinstance(x, Variable) else None
        return made and type(made.primitive)

    kinds: dict[Hashable, list[int]] = defaultdict(list)
    for n, (primitive, inputs, outputs, _) in enumerate(program.equations):
        may_be_one = isinstance(primitive, _PRODUCTS) or (primitive.programs and outputs)
        if may_be_one and is_product(primitive):
            kinds[meaning(primitive), *((x.type, origin(x)) for x in inputs)].append(n)
    return list(kinds.values())


def _literal(x: Atom) -> Hashable:
    return None if isinstance(x, Variable) else (x.type, x._data.tobytes())


def _are_alike(equation: Equation, model: Equation) -> bool:
    """Whether they differ only in which variables they read."""
    primitive, inputs, _, source = equation
    if source != model.source or len(inputs) != len(model.inputs):
        return False
    for x, y in zip(inputs, model.inputs, strict=True):
        if x.type is not y.type or type(x) is not type(y):
            return False
        if x is not y and type(x) is not Variable and _literal(x) != _literal(y):
            return False
    other = model.primitive
    return primitive is other or primitive == other or meaning(primitive) == meaning(other)


class Layers:
    """The roles in a program. `numbers` are the layers that are alike."""

    def __init__(self, program: Program, products: Sequence[int]) -> None:
        self.program, self.products = program, products
        self.numbers, self.middle = range(len(products)), len(products) // 2
        self.start = program.equations[products[self.middle]].outputs[0]
        self.places: dict[Variable, tuple[Role, int]] = {}  # The role, and the layer's number.
        self.steps: list[Mapping[int, int]] = []  # The position of an equation in each layer.
        self.positions = {y: n for n, x in enumerate(program.equations) for y in x.outputs}
        self.readers: dict[Variable, list[int]] = defaultdict(list)
        for n, equation in enumerate(program.equations):
            for x in equation.inputs:
                if isinstance(x, Variable):
                    self.readers[x].append(n)
        self._taken: set[Variable] = set()  # Those with a place, and those that layers share.
        self._unread: list[tuple[int, int, Role]] = []  # A heap of roles, the earliest first.

    def shifted(self, variable: Variable, shift: int) -> Variable:
        """The same value so many layers later. One that all layers share stays as it is."""
        place = self.places.get(variable)
        return place[0][place[1] + shift] if place else variable

    def _holds(self, test: Callable[[int], object]) -> bool:
        """Whether all layers pass a test, if need be after leaving some out at the ends."""
        if not (failed := [i for i in self.numbers if not test(i)]):
            return True
        start = max((i + 1 for i in failed if i < self.middle), default=self.numbers.start)
        stop = min((i for i in failed if i >= self.middle), default=self.numbers.stop)
        if max(start, len(self.products) - stop) > _MOST_UNLIKE:
            return False
        self.numbers = range(start, stop)
        return True

    def _add_role(self, role: Role, position: int) -> None:
        self.places.update({x: (role, i) for i, x in role.items()})
        self._taken.update(role.values())
        heapq.heappush(self._unread, (position, len(self.places), role))

    def _add_step(self, step: Mapping[int, int]) -> None:
        """Take the equations at some positions as the same one of each layer, if they are."""
        equations, position = self.program.equations, step[self.middle]
        model = equations[position]

        def is_alike(i: int) -> bool:
            is_free = i in step and self._taken.isdisjoint(equations[step[i]].outputs)
            return is_free and _are_alike(equations[step[i]], model)

        if not model.outputs or isinstance(model.primitive, RepeatedTask):
            return
        if len(set(step.values())) == len(step) and self._holds(is_alike):
            self.steps.append(step := {i: step[i] for i in self.numbers})
            for k in range(len(model.outputs)):
                self._add_role({i: equations[n].outputs[k] for i, n in step.items()}, position)

    def _follow_readers(self) -> None:
        """Going in the program's order makes each layer begin where the search began."""
        while self._unread:
            role = heapq.heappop(self._unread)[2]
            for k, n in enumerate(self.readers[role[self.middle]]):
                primitive, _, outputs, _ = self.program.equations[n]
                # A global norm adds up scalars of all layers, and is best fused as a whole.
                is_total = isinstance(primitive, Add) and outputs[0].type.size == 1
                if self._taken.isdisjoint(outputs) and not is_total:
                    each = ((i, self.readers[x]) for i, x in role.items())
                    self._add_step({i: found[k] for i, found in each if k < len(found)})

    def _follow_operand(self, operands: Role) -> bool:
        """Whether each layer reads the same shared value, or the same role at the same distance."""
        own, positions = operands[self.middle], self.positions
        if own is operands[self.middle + 1]:
            self._taken.add(own)
            return own not in self.places and self._holds(lambda i: operands[i] is own)
        if own not in self.places and own in positions:
            self._add_step({i: positions[x] for i, x in operands.items() if x in positions})
        if own not in self.places:
            if not self._holds(lambda i: operands[i] not in self._taken):
                return False
            self._add_role({i: operands[i] for i in self.numbers}, 0)
        (role, number), is_made = self.places[own], own in positions
        if number == self.middle and operands.items() <= role.items() and is_made:
            return True

        def is_in_place(i: int) -> bool:
            x, layer = operands[i], i + number - self.middle
            if layer not in role and x not in self._taken:  # It comes from beyond the last layer.
                role[layer], self.places[x] = x, (role, layer)
                self._taken.add(x)
            is_there = role.get(layer) is x and self.places[x][1] == layer
            return is_there and (is_made or x not in positions)

        return self._holds(is_in_place)

    def search(self) -> bool:
        """Find all that the layers repeat, and say whether they are wired alike."""
        equations = self.program.equations
        self._add_step(dict(enumerate(self.products)))
        for step in self.steps:  # The list grows.
            for k, x in enumerate(equations[step[self.middle]].inputs):
                self._follow_readers()
                if isinstance(x, Variable):
                    operands: Any = {i: equations[step[i]].inputs[k] for i in self.numbers}
                    if not self._follow_operand(operands):
                        return False
            self._follow_readers()
        return bool(self.steps)


def find_layers(program: Program, least: int) -> Layers | None:
    """The layers, if there are at least so many. The first may lack a product, as for `dx`."""
    if _product_count(program) < least:
        return None
    program = inlined(program)  # Optax, for one, corrects all layers' moments in an inner `jit`.
    kinds = [kind for kind in product_kinds(program) if len(kind) >= least]
    rarest = min(map(len, kinds), default=0)
    start = next((kind for kind in kinds if len(kind) <= rarest + 1), None)
    return layers if start and (layers := Layers(program, start)).search() else None
