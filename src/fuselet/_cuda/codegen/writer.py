"""C++ for the kernel IR. Each expression is written once, in the outermost block it can be in."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from fuselet._compiler.kernel_ir.expression import (
    Expression,
    KernelParameter,
    constant,
    divides_by_constant,
    in_bfloat16,
    value_of,
)
from fuselet._compiler.kernel_ir.index import Index, Term
from fuselet._compiler.rewrites.chains import Chain
from fuselet._core import dtypes
from fuselet._core.dtypes import DType
from fuselet._cuda.codegen.scalar_ops import (
    c_type,
    conversion,
    formula,
    literal,
    operation_name,
    register_type,
)
from fuselet._primitives.arithmetic import Mul
from fuselet._primitives.bits import BitAnd
from fuselet._primitives.elementwise import Bitcast, Comparison, Convert, Select
from fuselet._primitives.packing import Saturate


def pointer(slot: KernelParameter) -> str:
    return f"p{slot.number}"


def _subtracts(index: Index) -> bool:
    return index.constant < 0 or any(weight < 0 for _, weight in index.terms)


def _integer_factor(factor: Expression, text: str) -> str:
    """Hide how a factor was computed.

    NVRTC 13.0 turns sums of integer products into `dp4a`. In doing so it drops the sign extension
    of a field that is narrower than a byte, such as `(x << 4) >> 4`.
    """
    while isinstance(factor.detail, Convert):
        (factor,) = factor.operands
    return f"hardware::opaque({text})" if factor.kind == "apply" else text


@dataclass
class _Block:
    counters: frozenset[str]
    renewed: frozenset[str] = frozenset()  # The counters that this block gives new values.
    lines: list[str] = field(default_factory=list)
    names: dict[Expression | Term, str] = field(default_factory=dict)


class Writer:
    """Collects the lines of a kernel. A counter is a C++ variable of its own name.

    Counters are unsigned. An offset that is negative is guarded, and never used.
    """

    def __init__(self, offset_type: str, *counters: str) -> None:
        self.offset_type = offset_type
        self.blocks = [_Block(frozenset(counters))]
        self.count = 0
        self.costs: dict[str, int] = {}  # Of the operations that have been written, by name.

    def line(self, *lines: str) -> None:
        self.blocks[-1].lines.extend(lines)

    @contextmanager
    def block(self, header: str, *counters: str, unroll: int | None = None) -> Iterator[None]:
        """A block in which more counters have values. `unroll` is a factor, or 0 for all."""
        outer = self.blocks[-1].counters
        self.blocks.append(_Block(outer.union(counters), outer.intersection(counters)))
        yield
        inner = self.blocks.pop().lines
        if unroll is not None:
            self.line(f"#pragma unroll {unroll or ''}".strip())
        self.line(f"{header} {{".strip(), *(f"  {line}" for line in inner), "}")

    def text(self, indent: int = 1) -> str:
        return "\n".join("  " * indent + line for line in self.blocks[0].lines)

    def chief_operations(self) -> list[str]:
        """The three costliest operations in order of first use, which name the kernel."""
        costliest = sorted(self.costs, key=lambda name: -self.costs[name])[:3]
        return [name for name in self.costs if name in costliest] or ["copy"]

    def fresh(self, stem: str) -> str:
        self.count += 1
        return f"{stem}{self.count}"

    def bind(self, expression: Expression, name: str) -> None:
        """Within the current block, declare that a C++ name holds the value of an expression."""
        self.blocks[-1].names[expression] = name

    def _scope(self, key: Expression | Term) -> list[_Block]:
        """The blocks in which all of a key's counters have their present values."""
        renewing = (n for n, b in enumerate(self.blocks) if not b.renewed.isdisjoint(key.counters))
        return self.blocks[max(renewing, default=0) :]

    def _known(self, key: Expression | Term) -> str | None:
        return next((b.names[key] for b in reversed(self._scope(key)) if key in b.names), None)

    def _define(self, key: Expression | Term, kind: str, text: str) -> str:
        block = next(block for block in self._scope(key) if key.counters <= block.counters)
        block.names[key] = name = self.fresh("at" if isinstance(key, Term) else "v")
        block.lines.append(f"const {kind} {name} = {text};")
        return name

    def _term(self, term: Term) -> str:
        if term.kind == "counter":
            # A lane counts in 32 bits, and its product with a weight must not wrap there.
            return f"u64({term.base})" if self.offset_type == "u64" else str(term.base)
        if name := self._known(term):
            return name
        if term.kind == "loaded":
            return self._define(term, self.offset_type, self.value(term.base))
        base = self.index(term.base)
        sign = "/" if term.kind == "quotient" else "%"
        base = base if term.base.sole_term else f"{self.offset_type}({base})"
        return self._define(term, self.offset_type, f"{base} {sign} {term.size}")

    def index(self, index: Index) -> str:
        terms = [self._term(t) + (f" * {w}" if w != 1 else "") for t, w in index.terms]
        if index.constant or not terms:
            terms.append(str(index.constant))
        text = " + ".join(terms).replace("+ -", "- ")
        # NVRTC 13.0 widens the terms of an unsigned sum apart, which is wrong if a part wrapped.
        return f"i32({text})" if self.offset_type == "u32" and _subtracts(index) else text

    def value(self, root: Expression) -> str:
        """The name of an expression, whose missing parts are written first."""
        pending = [root]
        while pending:
            expression = pending[-1]
            if expression.kind == "constant" or self._known(expression):
                pending.pop()
                continue
            missing = [x for x in expression.parts if x.kind != "constant" and not self._known(x)]
            if missing:
                pending.extend(reversed(missing))
            else:
                kind = "auto" if expression.kind == "load" else register_type(expression.dtype)
                self._define(expression, kind, self.formula(expression))
        if root.kind == "constant":
            return literal(value_of(root), root.dtype)
        return self._known(root) or ""

    def address(self, slot: KernelParameter, index: Index) -> str:
        return self.beyond(pointer(slot), index)

    def beyond(self, start: str, index: Index) -> str:
        """A signed sum cannot wrap, so NVRTC moves its constants into the instruction."""
        reach = abs(index.constant) + sum(abs(weight) * term.high for term, weight in index.terms)
        if self.offset_type == "u64" or reach >= 1 << 31 or not index.terms:
            return f"{start} + ({self.index(index)})"
        terms = [f"i32({self._term(t)})" + (f" * {w}" if w != 1 else "") for t, w in index.terms]
        return f"{start} + ({' + '.join(terms)})" + f" + {index.constant}" * bool(index.constant)

    def loaded(self, load: Expression, from_l2: bool = False) -> str:
        """The formula of a load. One that precedes `wait_for_predecessor` must be `from_l2`."""
        assert load.index is not None
        slot, width = load.detail
        vector = f"load<{width}{', true' * from_l2}>({self.address(slot, load.index)})"
        nothing = f"Vector<{c_type(load.dtype)}, {width}>{{}}"
        return f"{self.value(*load.operands)} ? {vector} : {nothing}" if load.operands else vector

    def formula(self, expression: Expression) -> str:
        kind, dtype, detail = expression.kind, expression.dtype, expression.detail
        operands = [self.value(operand) for operand in expression.operands]
        if expression.index is not None:
            index = self.index(expression.index)
            if kind == "load":
                return self.loaded(expression)
            if kind == "lane":
                return f"{operands[0]}.get({index})"
            if kind == "among":
                nothing = literal(value_of(constant(0, dtype)), dtype)
                return (
                    f"{operands.pop()} ? element_among({index}, {', '.join(operands)}) : {nothing}"
                )
            if kind == "inside":
                return f"{self.offset_type}({index}) < {detail}"
            return f"{c_type(dtype)}({index})"
        assert kind == "apply", "a reduction is bound to a name by its schedule"
        old = expression.operands[0].dtype
        if exact := in_bfloat16(expression):
            both = ", ".join(map(self.value, exact.operands))
            return f"hardware::{operation_name(exact.detail)}_bf16({both})"
        if isinstance(detail, Convert):
            return conversion(operands[0], old, dtype)
        if isinstance(detail, Bitcast) and isinstance(expression.operands[0].detail, Saturate):
            return f"widen(bit_cast<{c_type(dtype)}>({self.narrowed(expression.operands[0], old)}))"
        if isinstance(detail, Bitcast):
            return f"widen(bit_cast<{c_type(dtype)}>(narrow<{c_type(old)}>({operands[0]})))"
        if isinstance(detail, Mul) and dtype in dtypes.INTEGERS and dtype.itemsize <= 4:
            operands = list(map(_integer_factor, expression.operands, operands))
        if isinstance(detail, Mul) and dtype == dtypes.float32:
            for mask, other in zip(expression.operands, operands[::-1], strict=True):
                if isinstance(mask.detail, Convert) and mask.operands[0].dtype == dtypes.bool_:
                    return f"hardware::masked({other}, {self.value(mask.operands[0])})"
        for each in detail.operations if isinstance(detail, Chain) else [detail]:
            if not isinstance(each, Comparison | BitAnd):  # These are mostly guards.
                self.costs[operation_name(each)] = 0 if isinstance(each, Select) else each.cost
        if divides_by_constant(expression):
            return f"op::div_by_constant({', '.join(operands)})"
        return formula(detail, operands)

    def narrowed(self, value: Expression, dtype: DType) -> str:
        """A value in its storage type, without a round trip through the wider register type."""
        if isinstance(value.detail, Saturate):
            return f"saturate<{c_type(dtype)}>({self.value(value.operands[0])})"
        if value.kind == "lane" and value.index and value.dtype == dtype in dtypes.BYTE_FLOATS:
            return f"{self.value(value.operands[0])}.stored({self.index(value.index)})"
        return f"narrow<{c_type(dtype)}>({self.unrounded(value)})"

    def unrounded(self, value: Expression) -> str:
        """A value without its final rounding, which the store that follows does anyway."""
        rounds = isinstance(value.detail, Convert) and value.dtype in dtypes.NARROW_FLOATS
        if rounds and (self._known(value.operands[0]) or not self._known(value)):
            return f"f32({self.value(value.operands[0])})"
        return self.value(value)
