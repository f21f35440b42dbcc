"""The rewrite engine. It traces a program again, tries rules on each equation, and shares repeats.

    a = exp(x)                a = exp(x)
    b = exp(x)        =>      y = a + a
    y = a + b

A rule is ordinary array code, so whatever it emits passes through the rules in its turn.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from fuselet._control.cond import Cond
from fuselet._control.scan.primitive import Scan
from fuselet._control.while_loop import While
from fuselet._core.array import Array
from fuselet._core.interpreter import pushed, state
from fuselet._core.primitive import Primitive
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._core.types import Type
from fuselet._primitives.indexing import Scatter
from fuselet._primitives.movement import Reshape
from fuselet._transforms.dce import without_dead_code
from fuselet._transforms.stage import StagedTracer, Stager

# A rule returns the results that replace an equation's, or None to let the next rule try.
Rule = Callable[..., Array | Sequence[Array] | None]
Rules = Sequence[tuple[Any, Rule]]  # Each rule comes with the classes of primitives that it takes.
# Maps values of an earlier program to what they are now, apart from their shapes. A rewrite that is
# given one brings it up to date, and drops the values that are gone.
Images = dict[Variable, Variable]
_Primitive = TypeVar("_Primitive", bound=Primitive)


class Op(NamedTuple, Generic[_Primitive]):
    """An equation that has been recorded, in a form that rules can match on."""

    primitive: _Primitive
    operands: list[Array]


class Rewriter(Stager):
    """Applies the first rule that matches, and records equal equations only once."""

    def __init__(self, rules: Rules) -> None:
        super().__init__("the compiler")
        self.rules = rules
        self.rules_by_class: dict[type, list[Rule]] = {}
        self.recorded: dict[Hashable, Sequence[Array]] = {}
        self.producers: dict[Variable, Equation] = {}
        self.uses: dict[Variable, int] = defaultdict(int)  # Counted in the original program.

    def apply(self, primitive: Primitive, operands: Sequence[Array]) -> Sequence[Array]:
        kind = type(primitive)
        if (rules := self.rules_by_class.get(kind)) is None:
            rules = [rule for base, rule in self.rules if issubclass(kind, base)]
            self.rules_by_class[kind] = rules
        for rule in rules:
            better = rule(self, primitive, *operands)
            if better is not None:
                return [better] if isinstance(better, Array) else better
        if primitive.has_effects:
            return self.record(primitive, operands)
        key = primitive, *map(self._identity, operands)
        if (results := self.recorded.get(key)) is None:
            results = self.recorded[key] = self.record(primitive, operands)
        return results

    def record(self, primitive: Primitive, operands: Sequence[Array]) -> Sequence[Array]:
        results = super().record(primitive, operands)
        equation = self.equations[-1]
        for variable in equation.outputs:
            self.producers[variable] = equation
        return results

    def _identity(self, array: Array) -> Hashable:
        atom = self.atom(array)
        return atom if isinstance(atom, Variable) else (atom.dtype, atom._data.tobytes())

    def _array(self, atom: Atom) -> Array:
        return StagedTracer(self, atom) if isinstance(atom, Variable) else atom

    def producer(self, array: Array, kind: type[_Primitive]) -> Op[_Primitive] | None:
        """The equation that computed an array, if its primitive is of the given class."""
        equation = self.producers.get(array.variable) if isinstance(array, StagedTracer) else None
        if equation is None or not isinstance(equation.primitive, kind):
            return None
        return Op(equation.primitive, list(map(self._array, equation.inputs)))

    def is_shared(self, array: Array) -> bool:
        return isinstance(array, StagedTracer) and self.uses[array.variable] > 1

    def replay(self, program: Program) -> dict[Variable, Array]:
        """As `Program.interpret`, but it gives all values. Freeing them takes a sixth longer."""
        values: dict[Variable, Array] = {x: self.input(x.type) for x in program.inputs}
        uses, outer = program.use_counts, state.source
        try:
            for primitive, inputs, outputs, source in program.equations:
                state.source = source or outer
                operands = [values[x] if isinstance(x, Variable) else x for x in inputs]
                for old, new in zip(outputs, self.apply(primitive, operands), strict=True):
                    values[old] = new
                    if isinstance(new, StagedTracer):
                        self.uses[new.variable] += uses[old]
        finally:
            state.source = outer
        return values


def follow(images: Images, values: Mapping[Variable, Array], new: Program) -> None:
    """Bring images up to date, given what each old variable became while `new` was traced."""
    for original, old in list(images.items()):
        del images[original]
        if isinstance(value := values.get(old), StagedTracer):
            x = value.variable
            while (made := new.producers.get(x)) and isinstance(made.primitive, Reshape):
                if not isinstance(source := made.inputs[0], Variable):
                    break
                x = source
            images[original] = x


def rewrite(program: Program, rules: Rules, images: Images | None = None) -> Program:
    with pushed(Rewriter(rules)) as rewriter:
        values = rewriter.replay(program)
        results = [values[x] if isinstance(x, Variable) else x for x in program.outputs]
        rewritten, captured = rewriter.finish(results)
    assert not captured, "a rule captured an array"
    follow(images or {}, values, rewritten)
    return without_dead_code(rewritten)


def rewrite_deeply(program: Program, rules: Rules, images: Images | None = None) -> Program:
    """Like `rewrite`, but it also rewrites the bodies of loops and branches."""

    def rewritten(field: object) -> object:
        if isinstance(field, Program):
            return rewrite_deeply(field, rules)
        return tuple(map(rewritten, field)) if isinstance(field, tuple) else field

    def descend(rewriter: Rewriter, control: Primitive, *operands: Array) -> Sequence[Array]:
        fields = {name: rewritten(field) for name, field in control.parameters.items()}
        return rewriter.record(control.replace(**fields), operands)

    return rewrite(program, (*rules, ((Scan, While, Cond), descend)), images)


def decomposition(has_kernel: Callable[[Primitive, Sequence[Type]], object]) -> tuple[type, Rule]:
    """The rule that decomposes a primitive, unless it has a kernel of its own."""

    def decompose(_: Rewriter, primitive: Primitive, *operands: Array) -> Sequence[Array] | None:
        if type(primitive).decompose is Primitive.decompose:
            return None
        # A scatter decomposes into simpler scatters, which may then have a kernel.
        if not isinstance(primitive, Scatter) and has_kernel(primitive, [x.type for x in operands]):
            return None
        return primitive.decompose(*operands)

    return Primitive, decompose
