"""Writes one rank's program, once every value has a layout.

Each primitive runs on the blocks that its strategy names, and collectives bring those about. One
without a sharding rule gets its operands all-gathered, so the result is always right.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import reduce
from typing import Any, cast

from fuselet._control.barrier import Barrier
from fuselet._control.cond import Cond
from fuselet._control.scan.primitive import Scan
from fuselet._control.while_loop import While
from fuselet._core import dtypes
from fuselet._core.array import Array, Literal
from fuselet._core.device import default_device
from fuselet._core.interpreter import state
from fuselet._core.primitive import Primitive
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._core.sharding import SingleDeviceSharding
from fuselet._core.sharding_rule import ShardingRule
from fuselet._core.types import Type
from fuselet._primitives.arithmetic import Add, add
from fuselet._primitives.elementwise import Convert, convert
from fuselet._primitives.movement import Broadcast, Iota, Reshape, Sum, Transpose, reshape
from fuselet._primitives.promotion import widen
from fuselet._spmd.collectives import AllGather, AxisSum, NamedAxis
from fuselet._spmd.layouts import Layout, block_shape, layout_of, reshaped, sharding_like
from fuselet._spmd.ordering import reordered
from fuselet._spmd.propagation import Propagation, Role
from fuselet._spmd.recomputing import with_recomputed_operands
from fuselet._spmd.shards import Constrain, Global, Inspect, Local, resharded
from fuselet._spmd.strategy import OwnBlocks, applied, choose, unreduced
from fuselet._spmd.values import Computed, Derived, Terms, Value, Weight, because, on_first_rank
from fuselet._transforms.dce import without_dead_code
from fuselet._transforms.stage import stage_closed

_FOR_BODY = "as the result of a loop or a branch"
_PATIENCE = 6  # In products. That covers the gradients of attention's three projections.


def _shifted(layout: Layout, by: int) -> Layout:
    return tuple(cut._replace(axis=cut.axis + by) for cut in layout if cut.axis + by >= 0)


def _as_value(x: Value | Array) -> Value:
    return x if isinstance(x, Value) else Computed(x.type, (), {(): x})


def _is_zero(value: Value) -> bool:
    if isinstance(value, Derived):
        return value.is_zero
    block = value.blocks.get(()) if isinstance(value, Computed) else None
    return isinstance(block, Literal) and not any(block._data.tobytes())


class RankProgram:
    """Writes one rank's form of one program. The body of a loop or a branch has its own."""

    def __init__(self, program: Program, found: Propagation, carries: slice = slice(0)) -> None:
        self.program, self.found, self.layouts = program, found, found.layouts
        self.latest: list[tuple[Weight, Layout]] = []
        self.strategies: dict[Hashable, Layout] = {}  # Layers repeat, so these are chosen once.
        self.products = 0  # How many there have been.
        self.births: dict[Value, int] = {}  # How many there were before each sum.
        self.carries = carries  # The inputs that are a scan's carries.
        # For each carry in which each rank adds up only its own terms, the axes of those ranks.
        self.unsummed: dict[int, Sequence[NamedAxis]] = {}

    def run(self, given: Sequence[Layout], wanted: Sequence[Layout], need: str) -> Program:
        inputs = self.program.inputs

        def on_blocks(*blocks: Array) -> list[Array]:
            values = list(map(self.computed, inputs, blocks, given))
            results = list(map(_as_value, self.program.interpret(values, self.apply)))
            outputs = []
            for n, (y, value) in enumerate(zip(self.program.outputs, results, strict=True)):
                made = self.program.producers.get(y) if isinstance(y, Variable) else None
                with because("", made.source if made else state.source):
                    outputs.append(self.output(n, value, values[self.carries], wanted[n], need))
            return outputs

        shapes = map(block_shape, (x.type.shape for x in inputs), given)
        types = list(map(Type.with_shape, self.program.input_types, shapes))
        local = without_dead_code(stage_closed(on_blocks, types))
        return reordered(with_recomputed_operands(local))

    def output(
        self, n: int, y: Value, carries: Sequence[Value], layout: Layout, need: str
    ) -> Array:
        """A result's block. A carry that only gathers sums is added up once, after its scan."""
        if isinstance(y, Terms) and y.rest and y.rest == carries[n : n + 1] and y.cuts == layout:
            ends = self.program.inputs[self.carries][n], self.program.outputs[n]
            if all(map(self.is_used_once, ends)):
                self.unsummed[n] = y.axes
                return add(carries[n].block(layout, need), convert(y.term, y.type.dtype))
        return y.block(layout, need)

    def computed(self, y: Atom, block: Array, layout: Layout) -> Value:
        if self.found.roles[y] in (Role.INPUT, Role.STATE):
            return Weight(y.type, self.layouts[y], {layout: block}, self.latest)
        return Computed(y.type, self.layouts[y], {layout: block})

    def apply(self, equation: Equation, given: list[Value | Array]) -> Sequence[Value]:
        primitive, _, outputs, _ = equation
        operands, rule = list(map(_as_value, given)), self.found.rules.get(id(equation))
        need = f"for {primitive.name}"
        is_even = not self.found.is_uneven(equation)
        match primitive:
            case Constrain():
                layout = self.layouts[outputs[0]]
                block = operands[0].block(layout, "as a constraint asks")
                return [self.computed(outputs[0], block, layout)]
            case Local(sharding=sharding):
                return [_as_value(operands[0].block(layout_of(sharding), "for shard_map"))]
            case Global(sharding=sharding):
                return [self.computed(outputs[0], operands[0].block((), need), layout_of(sharding))]
            case AxisSum(axis=axis) if any(x.along == axis for x in self.layouts[outputs[0]]):
                term = operands[0].block((), need)
                return [self.terms(self.blank(outputs[0]), term, (), [axis])]
            case Inspect(callback=callback):
                callback(
                    sharding_like(operands[0].layout) or SingleDeviceSharding(default_device())
                )
                return []
            case Barrier():
                layouts = [self.layouts[y] for y in outputs]
                return self.with_layouts(equation, primitive, operands, layouts, layouts)
            case Scan():
                return self.scan(equation, primitive, operands)
            case While() | Cond() if is_even:
                return self.control(equation, primitive, operands)
        is_linear = is_even and isinstance(primitive, Add | Convert | Reshape | Transpose)
        if is_linear and (terms := self.as_terms(equation, operands)):
            return [terms]
        if is_even and isinstance(primitive, Reshape):
            return [self.reshape(outputs[0], operands[0])]
        if rule and isinstance(primitive, Broadcast | Iota | Transpose):
            return [self.view(equation, rule, operands)]
        if rule:
            return self.by_rule(equation, rule, operands)
        need += ", which has no sharding rule" * is_even
        results = primitive.bind(*(x.block((), need) for x in operands))
        return [self.computed(y, block, ()) for y, block in zip(outputs, results, strict=True)]

    def as_terms(self, equation: Equation, operands: Sequence[Value]) -> Terms | None:
        """Move and add the terms of sums over ranks, so that fewer collectives add them up."""
        primitive, inputs, (y, *_), _ = equation
        pairs = zip(inputs, operands, strict=True)
        sums = [x for v, x in pairs if isinstance(x, Terms) and self.is_used_once(v)]
        if not sums or len({(x.cuts, x.axes) for x in sums}) > 1:
            return None
        first, result = sums[0], self.blank(y)
        if isinstance(primitive, Add):
            # Terms that would be scattered take more memory than their sum, so none waits for long.
            age = max(self.products - self.births[x] for x in sums)
            if result.layout != first.cuts and age > _PATIENCE:
                return None
            rest = [x for x in operands if x not in sums] + [x for each in sums for x in each.rest]
            terms = [convert(x.term, y.type.dtype) if sums[1:] else x.term for x in sums]
            term = reduce(primitive, terms)
            return self.terms(result, term, first.cuts, first.axes, rest)
        if first.rest:
            return None
        if isinstance(primitive, Convert):  # The terms still travel in their own dtype.
            if (
                dtypes.widened(first.type.dtype) != y.type.dtype
                or first.term.dtype != first.type.dtype
            ):
                return None
            cuts, term = first.cuts, first.term
        elif isinstance(primitive, Transpose):
            cuts, term = applied(first.cuts, primitive.order), primitive(first.term)
        elif len(cuts := reshaped(first.cuts, first.type.shape, y.type.shape)) == len(first.cuts):
            term = reshape(first.term, block_shape(y.type.shape, cuts))
        else:
            return None
        return self.terms(result, term, cuts, first.axes)

    def is_used_once(self, x: Atom) -> bool:
        return isinstance(x, Variable) and self.program.use_counts[x] == 1

    def blank(self, y: Atom) -> Value:
        return Value(y.type, self.layouts[y])

    def terms(self, *arguments: Any) -> Terms:
        self.births[made := Terms(*arguments)] = self.products
        return made

    def reshape(self, y: Variable, x: Value) -> Value:
        old, new = x.type.shape, y.type.shape

        def make(layout: Layout, need: str) -> Array:
            before = reshaped(layout, new, old)
            if len(before) < len(layout):  # Then the blocks are moved under the new shape.
                before = reshaped(reshaped(x.layout, old, new), new, old) or before
            kept = reshaped(before, old, new)
            return resharded(reshape(x.block(before, need), block_shape(new, kept)), kept, layout)

        return Derived(y.type, self.layouts[y], make, _is_zero(x))

    def view(self, equation: Equation, rule: ShardingRule, operands: Sequence[Value]) -> Value:
        (y,), (labels,) = equation.outputs, rule.results

        def make(layout: Layout, need: str) -> Array:
            strategy = tuple(cut._replace(axis=cast(int, labels[cut.axis])) for cut in layout)
            return _on_blocks(equation, rule, strategy, operands, need)[0]

        return Derived(y.type, self.layouts[y], make, any(map(_is_zero, operands)))

    def by_rule(
        self, equation: Equation, rule: ShardingRule, operands: Sequence[Value]
    ) -> list[Value]:
        atoms, name = (*equation.inputs, *equation.outputs), equation.primitive.name
        layouts = [*(x.layout for x in operands), *(self.layouts[y] for y in equation.outputs)]
        key = equation.primitive, *(x.type for x in atoms), *layouts
        if (strategy := self.strategies.get(key)) is None:
            strategy = self.strategies[key] = choose(rule, [x.type for x in atoms], layouts)
        blocks = _on_blocks(equation, rule, strategy, operands, f"for {name}")
        self.products += rule.is_product
        values: list[Value] = []
        for y, labels, block in zip(equation.outputs, rule.results, blocks, strict=True):
            layout, axes = applied(strategy, labels), unreduced(strategy, rule, labels)
            if axes and rule.combine is None:
                values.append(self.terms(self.blank(y), block, layout, axes))
                continue
            for along in axes:
                assert rule.combine is not None
                with because(f"{y.type} is a {name} over a sharded axis", state.source):
                    block = rule.combine(AllGather(along, varies=False)(block))
            values.append(self.computed(y, block, layout))
        return values

    def with_layouts(
        self,
        equation: Equation,
        primitive: Primitive,
        operands: Sequence[Value],
        given: Sequence[Layout],
        made: Sequence[Layout],
    ) -> list[Value]:
        pairs = zip(operands, given, strict=True)
        blocks = primitive.bind(*(x.block(layout, f"for {primitive.name}") for x, layout in pairs))
        return list(map(self.computed, equation.outputs, blocks, made))

    def body(self, program: Program, given: Sequence[Layout], wanted: Sequence[Layout]) -> Program:
        return RankProgram(program, self.found).run(given, wanted, _FOR_BODY)

    def scan(self, equation: Equation, scan: Scan, operands: Sequence[Value]) -> list[Value]:
        consts, _, xs = scan.parts([x.layout for x in operands])
        carries = [self.layouts[x] for x in scan.parts(scan.body.inputs)[1]]
        rows = [_shifted(layout, -1) for layout in xs]
        ys = [self.layouts[y] for y in scan.body.outputs[scan.carries :]]
        inner = RankProgram(scan.body, self.found, slice(scan.consts, scan.consts + scan.carries))
        local = scan.replace(body=inner.run(consts + carries + rows, carries + ys, _FOR_BODY))
        xs, stacks = ([_shifted(layout, 1) for layout in side] for side in (rows, ys))
        blocks = [
            x.block(n, "for scan") for x, n in zip(operands, consts + carries + xs, strict=True)
        ]
        for n, axes in inner.unsummed.items():
            blocks[scan.consts + n] = on_first_rank(blocks[scan.consts + n], axes)
        made = zip(equation.outputs, local.bind(*blocks), carries + stacks, strict=True)
        return [
            self.terms(self.blank(y), block, layout, inner.unsummed[n])
            if n in inner.unsummed
            else self.computed(y, block, layout)
            for n, (y, block, layout) in enumerate(made)
        ]

    def control(
        self, equation: Equation, control: While | Cond, operands: Sequence[Value]
    ) -> list[Value]:
        given, local = [x.layout for x in operands], control
        if isinstance(control, Cond):
            made = [self.layouts[y] for y in equation.outputs]
            local = Cond(tuple(self.body(x, given[1:], made) for x in control.branches))
        else:
            made = [self.layouts[x] for x in control.body.inputs[control.consts :]]
            given[control.consts :] = made
            test, body = (
                self.body(control.condition, given, [()]),
                self.body(control.body, given, made),
            )
            local = control.replace(condition=test, body=body)
        return self.with_layouts(equation, local, operands, given, made)


def _on_blocks(
    equation: Equation, rule: ShardingRule, strategy: Layout, operands: Sequence[Value], need: str
) -> Sequence[Array]:
    pairs = zip(operands, rule.operands, strict=True)
    blocks = [x.block(applied(strategy, labels), need) for x, labels in pairs]
    if not strategy:
        return equation.primitive.bind(*blocks)
    if rule.addend is not None and not _is_zero(operands[rule.addend]):
        axes = unreduced(strategy, rule, rule.results[0])
        blocks[rule.addend] = on_first_rank(blocks[rule.addend], axes)
    if isinstance(equation.primitive, Sum) and unreduced(strategy, rule, rule.results[0]):
        blocks = list(map(widen, blocks))  # Narrow floats accumulate in float32 across ranks too.
    own = OwnBlocks(strategy, rule, [y.type for y in equation.outputs])
    with because(f"{equation.primitive.name} works along a sharded axis", state.source):
        return equation.primitive.on_blocks(own, *blocks)
