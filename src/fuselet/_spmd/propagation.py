"""Sharding propagation: a layout for every value, from those of the inputs and the constraints.

    x: [batch@data, d]   w: [d@data, f@model]   y = x @ w     ->    y: [batch@data, f@model]

A cut spreads from a value to its neighbours, forwards and backwards, wherever a sharding rule gives
their axes one label. A value keeps the first cut that reaches it along each mesh axis, so the order
settles conflicts: pointwise work comes before products, and activations before weights. That is why
`y` above keeps the batch split, and `w` is gathered along `data`, as FSDP means it to be.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import count
from typing import NamedTuple

from fuselet._control.barrier import Barrier
from fuselet._control.cond import Cond
from fuselet._control.scan.primitive import Scan
from fuselet._control.while_loop import While
from fuselet._core import dtypes
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._core.sharding_rule import Labels, ShardingRule, numbered
from fuselet._primitives.movement import Reshape
from fuselet._spmd.collectives import AxisSum, NamedAxis
from fuselet._spmd.layouts import Cut, Layout, admits, layout_of, ordered, reshaped
from fuselet._spmd.shards import Constrain, Global, Local
from fuselet._spmd.strategy import divides, rule_of


class Role(IntEnum):
    """What a value is computed from. A result has the least of its operands' roles."""

    UNEVEN = 0  # Something that differs between ranks, so it cannot be split among them.
    ACTIVATION = 1  # A product, a lookup or a loop's carry.
    INPUT = 2  # A sharded input.
    STATE = 3  # A sharded input with the shape of an output, as a weight in training has.
    CONSTANT = 4  # Nothing that is sharded.


class _Link(NamedTuple):
    """Values whose layouts bear on each other. Without a rule, one is the other reshaped."""

    values: Sequence[Atom]  # The operands, and then the results.
    operands: int
    rule: ShardingRule | None
    is_pointwise: bool
    position: int


class Propagation:
    """The layouts and roles of a program's values. No two of its loops may share a body.

    Inside a `shard_map`, the inputs that are `uneven` differ between the ranks of the axis `along`.
    """

    def __init__(
        self,
        program: Program,
        given: Sequence[Layout],
        uneven: Sequence[bool] = (),
        along: NamedAxis | None = None,
    ) -> None:
        self.layouts: dict[Atom, Layout] = defaultdict(tuple)
        self.roles: dict[Atom, Role] = defaultdict(lambda: Role.CONSTANT)
        self.rules: dict[int, ShardingRule] = {}  # By the `id` of an equation.
        self._open_axes: dict[Atom, Sequence[int]] = {}  # Other values may be cut along any axis.
        self._links: dict[Atom, list[tuple[_Link, int]]] = defaultdict(list)
        self._queue: list[tuple[tuple[int, ...], _Link, int, Cut, bool]] = []
        self._clock, self._along = count(), along
        self._output_shapes = {y.shape for y in program.output_types}
        for x, layout in zip(program.inputs, given, strict=True):
            self._fix(x, layout)
        self.roles.update(
            (x, Role.UNEVEN) for x, f in zip(program.inputs, uneven, strict=False) if f
        )
        self._visit(program)
        for value, layout in list(self.layouts.items()):
            for cut in layout:
                self._announce(value, cut)
        while self._queue:
            self._spread(*heapq.heappop(self._queue)[1:])

    def _fix(self, value: Atom, layout: Layout, open_axes: Sequence[int] = ()) -> None:
        self.layouts[value], self._open_axes[value] = layout, open_axes
        if layout and self.roles[value] is Role.CONSTANT:
            is_state = value.type.shape in self._output_shapes
            role = Role.STATE if is_state else Role.INPUT
            are_indices = value.type.dtype in (dtypes.int32, dtypes.int64)
            self.roles[value] = Role.ACTIVATION if are_indices else role

    def _link(
        self, operands: Sequence[Atom], results: Sequence[Atom], rule: ShardingRule | None
    ) -> None:
        values = [*operands, *results]
        is_pointwise = rule is None or (
            not (rule.reduced or rule.indexed or rule.is_product)
            and len({len(labels) for labels in (*rule.operands, *rule.results) if labels}) == 1
        )
        link = _Link(values, len(operands), rule, is_pointwise, next(self._clock))
        for slot, value in enumerate(values):
            if isinstance(value, Variable):
                self._links[value].append((link, slot))

    def _tie(self, sources: Sequence[Atom], copies: Sequence[Atom]) -> None:
        """Link values to those that they are passed on as: whole, row by row, or stacked."""
        for x, y in zip(sources, copies, strict=True):
            shared = numbered(min(x.type.ndim, y.type.ndim))
            sides: list[Labels] = [(None,) * (v.type.ndim - len(shared)) + shared for v in (x, y)]
            link = _Link([x, y], 1, ShardingRule(sides[:1], sides[1:]), True, next(self._clock))
            self._links[x].append((link, 0))
            self._links[y].append((link, 1))
            self.roles[y] = min(self.roles[x], self.roles[y])

    def _visit(self, program: Program) -> None:
        for equation in program.equations:
            primitive, inputs, outputs, _ = equation
            role = self._role_of_results(equation)
            if isinstance(primitive, Barrier):
                self._tie(inputs, outputs)
            elif isinstance(primitive, Scan):
                self._visit_scan(primitive, inputs, outputs, role)
            elif isinstance(primitive, While | Cond) and not self.is_uneven(equation):
                self._visit_control(primitive, inputs, outputs)
            else:
                self.roles.update(dict.fromkeys(outputs, role))
                if role is not Role.UNEVEN:
                    self._visit_operation(equation)

    def is_uneven(self, equation: Equation) -> bool:
        return self._role_of_results(equation) is Role.UNEVEN

    def _role_of_results(self, equation: Equation) -> Role:
        primitive = equation.primitive
        if self._along and self._along.name in primitive.named_axes:
            return Role.ACTIVATION if isinstance(primitive, AxisSum) else Role.UNEVEN
        return min((self.roles[x] for x in equation.inputs), default=Role.CONSTANT)

    def _visit_operation(self, equation: Equation) -> None:
        primitive, inputs, outputs, _ = equation
        match primitive:
            case Constrain(sharding=sharding):
                self._fix(outputs[0], layout_of(sharding), sharding.spec._unconstrained)
                self._link(inputs, outputs, None)
            case Local(sharding=sharding):
                self._fix(asked := Variable(inputs[0].type), layout_of(sharding))
                self._link(inputs, [asked], None)
            case Global(sharding=sharding):
                self._fix(outputs[0], layout_of(sharding))
            case Reshape():
                self._link(inputs, outputs, None)
            case _ if rule := rule_of(equation):
                self.rules[id(equation)] = rule
                self._link(inputs, outputs, rule)
                if rule.is_product or rule.indexed:
                    self.roles.update(dict.fromkeys(outputs, Role.ACTIVATION))

    def _visit_scan(
        self, scan: Scan, inputs: Sequence[Atom], outputs: Sequence[Atom], role: Role
    ) -> None:
        body, carries = scan.body, scan.parts(scan.body.inputs)[1]
        self.roles.update(dict.fromkeys(carries, min(role, Role.ACTIVATION)))
        self._tie(inputs, body.inputs)
        self._visit(body)
        self._tie(body.outputs[: scan.carries], carries)
        self._tie([*carries, *body.outputs[scan.carries :]], outputs)

    def _visit_control(
        self, control: While | Cond, inputs: Sequence[Atom], outputs: Sequence[Atom]
    ) -> None:
        if isinstance(control, Cond):
            for branch in control.branches:
                self._tie(inputs[1:], branch.inputs)
                self._visit(branch)
                self._tie(branch.outputs, outputs)
            return
        body, carries = control.body, control.body.inputs[control.consts :]
        self.roles.update(dict.fromkeys(carries, Role.ACTIVATION))
        self._tie(inputs, body.inputs)
        self._tie(body.inputs, control.condition.inputs)
        self._visit(control.condition)
        self._visit(body)
        self._tie(body.outputs, carries)
        self._tie(carries, outputs)

    def _announce(self, value: Atom, cut: Cut) -> None:
        """Queue the ways in which a value's new cut may spread, each with its urgency."""
        role = self.roles[value]
        for link, slot in self._links[value]:
            is_operand = slot < link.operands
            for forwards in (True, False) if is_operand and len(link.values) > 2 else [is_operand]:
                stage = 2 * (not link.is_pointwise) + (not forwards)
                urgency = stage, not is_operand, role, link.position, slot, next(self._clock)
                heapq.heappush(self._queue, (urgency, link, slot, cut, forwards))

    def _spread(self, link: _Link, slot: int, cut: Cut, forwards: bool) -> None:
        for other, new in self._counterparts(link, slot, cut):
            value = link.values[other]
            if (other >= link.operands) == forwards and self._accepts(value, new):
                self.layouts[value] = ordered([*self.layouts[value], new])
                self._announce(value, new)

    def _counterparts(self, link: _Link, slot: int, cut: Cut) -> Iterator[tuple[int, Cut]]:
        """The link's values that a cut would apply to, each with its own form of it."""
        shapes = [value.type.shape for value in link.values]
        if (rule := link.rule) is None:
            yield from ((1 - slot, new) for new in reshaped((cut,), shapes[slot], shapes[1 - slot]))
            return
        labels = [*rule.operands, *rule.results]
        if (label := labels[slot][cut.axis]) is None:
            # The work needs this axis whole, but a result of the operand's shape is cut again.
            for other in range(link.operands, len(labels)) if slot < link.operands else ():
                if shapes[other] == shapes[slot] and labels[other][cut.axis] is None:
                    yield other, cut
            return
        # A result that the same mesh axis splits otherwise shows that this cut will not be used.
        for value, own in zip(link.values[link.operands :], rule.results, strict=True):
            if any(x.along == cut.along and own[x.axis] != label for x in self.layouts[value]):
                return
        if divides(rule, shapes, cut._replace(axis=label)):
            for other, own in enumerate(labels):
                if label in own:
                    yield other, cut._replace(axis=own.index(label))

    def _accepts(self, value: Atom, cut: Cut) -> bool:
        is_open = cut.axis in self._open_axes.get(value, (cut.axis,))
        return is_open and self.roles[value] is not Role.UNEVEN and admits(self.layouts[value], cut)
