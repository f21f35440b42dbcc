"""Additions that the library's product does on its way out: a bias, and a residual.

They are folded only into a sum that would be stored anyway. Otherwise its readers add for free,
and the product is left its widest choice of algorithms.
"""

from __future__ import annotations

from fuselet._compiler.lowering.graph import Graph
from fuselet._core import dtypes
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._core.types import Type
from fuselet._primitives.arithmetic import Add
from fuselet._primitives.matmul import Matmul
from fuselet._primitives.movement import Broadcast, Reshape
from fuselet._transforms.dce import without_dead_code


class MatmulPlus(Matmul):
    """A product of the first two operands, plus a bias, an addend or both, in that order."""

    has_bias: bool = False
    has_addend: bool = False


def _sole_maker(graph: Graph, atom: Atom, kind: type) -> Equation | None:
    """The equation behind any reshapes, if nothing else uses its result."""
    source = graph.sole_source(atom)
    return graph.producer(source, kind) if source else None


def _terms(graph: Graph, addition: Equation) -> list[Atom]:
    """The two or three terms of a sum. In `(a + b) + product`, `a + b` is one: it may cancel."""
    for inner, other in (addition.inputs, addition.inputs[::-1]):
        nested = _sole_maker(graph, inner, Add)
        if nested and any(_sole_maker(graph, term, Matmul) for term in nested.inputs):
            return [*nested.inputs, other]
    return list(addition.inputs)


def _as_bias(graph: Graph, term: Variable, product: Type) -> Atom | None:
    spread = graph.producer(graph.unshaped(term), Broadcast)
    if spread is None or not isinstance(spread.primitive, Broadcast):
        return None
    (bias,), rank = spread.inputs, len(spread.primitive.sizes)
    trailing = spread.primitive.axes == tuple(range(rank - bias.type.ndim, rank))
    return bias if trailing and bias.type.size == product.shape[-1] else None


def _feeds_hosted_maps(graph: Graph, product: Equation, total: Variable) -> bool:
    """Whether a product of our own could take the sum, and the maps after it, as its epilogue."""
    extern = graph.extern(product)
    if extern is None or total not in graph.mapped:
        return False
    operands = [graph.window(product, position).over() for position in range(2)]
    return extern.fuses_epilogue(product.primitive, operands, False, graph.target)


def _folded(graph: Graph, addition: Equation, materialized: set[Variable]) -> list[Equation] | None:
    terms = _terms(graph, addition)
    producers = [_sole_maker(graph, term, Matmul) for term in terms]
    found = [k for k, maker in enumerate(producers[:2]) if maker]
    product = producers[found[-1]] if found else None
    if product is None or product.inputs[0].type.dtype in dtypes.BYTE_FLOATS:
        return None
    result = Variable(product.outputs[0].type)
    biases, addends = [], []
    for term in terms[: found[-1]] + terms[found[-1] + 1 :]:
        if not isinstance(term, Variable):
            return None
        if (bias := _as_bias(graph, term, result.type)) is not None:
            biases.append(bias)
        elif graph.unshaped(term) in materialized:
            addends.append(term)
        else:
            return None
    if len(biases) > 1 or len(addends) > 1:
        return None
    if not addends and _feeds_hosted_maps(graph, product, addition.outputs[0]):
        return None
    fused = MatmulPlus(
        **product.primitive.parameters, has_bias=bool(biases), has_addend=bool(addends)
    )
    return [
        Equation(fused, (*product.inputs, *biases, *addends), (result,), product.source),
        addition._replace(primitive=Reshape(addition.outputs[0].type.shape), inputs=(result,)),
    ]


def fold_biases(graph: Graph, materialized: set[Variable]) -> Program | None:
    """The program with its epilogues folded, or None if it has none."""
    equations: list[Equation] = []
    for equation in graph.program.equations:
        candidate = isinstance(equation.primitive, Add) and equation.outputs[0] in materialized
        equations += (candidate and _folded(graph, equation, materialized)) or [equation]
    if len(equations) == len(graph.program.equations):
        return None
    return without_dead_code(Program(graph.program.inputs, equations, graph.program.outputs))
