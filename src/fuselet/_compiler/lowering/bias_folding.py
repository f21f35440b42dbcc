"""Folds a bias and a residual into the matmul before them, whose extern kernel adds them for free.

    y = x @ w + bias + residual      =>      y = matmul_plus(x, w, bias, residual)

This applies only if the sum is materialised. Otherwise its readers add for free, and a plain matmul
leaves the backend its widest choice of algorithms.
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
    """The matmul of the first two operands, plus a bias, an addend or both, in that order."""

    has_bias: bool = False
    has_addend: bool = False


def _sole_producer(graph: Graph, atom: Atom, kind: type) -> Equation | None:
    """The equation behind any reshapes, if nothing else uses its result."""
    source = graph.sole_source(atom)
    return graph.producer(source, kind) if source else None


def _terms(graph: Graph, addition: Equation) -> list[Atom]:
    """The terms of a sum. In `(a + b) + matmul`, `a + b` stays one term, since it may cancel."""
    for inner, other in (addition.inputs, addition.inputs[::-1]):
        nested = _sole_producer(graph, inner, Add)
        if nested and any(_sole_producer(graph, term, Matmul) for term in nested.inputs):
            return [*nested.inputs, other]
    return list(addition.inputs)


def _as_bias(graph: Graph, term: Variable, matmul: Type) -> Atom | None:
    broadcast = graph.producer(graph.unshaped(term), Broadcast)
    if broadcast is None or not isinstance(broadcast.primitive, Broadcast):
        return None
    (bias,), rank = broadcast.inputs, len(broadcast.primitive.sizes)
    trailing = broadcast.primitive.axes == tuple(range(rank - bias.type.ndim, rank))
    return bias if trailing and bias.type.size == matmul.shape[-1] else None


def _starts_epilogue(graph: Graph, matmul: Equation, biased: Variable) -> bool:
    """Whether the addition and the pointwise work after it could be the matmul's epilogue."""
    extern = graph.extern(matmul)
    if extern is None or biased not in graph.pointwise_operands:
        return False
    operands = [graph.operand_view(matmul, position).over() for position in range(2)]
    return extern.fuses_epilogue(matmul.primitive, operands, False, graph.target)


def _folded(graph: Graph, addition: Equation, materialized: set[Variable]) -> list[Equation] | None:
    terms = _terms(graph, addition)
    producers = [_sole_producer(graph, term, Matmul) for term in terms]
    found = [k for k, producer in enumerate(producers[:2]) if producer]
    matmul = producers[found[-1]] if found else None
    if matmul is None or matmul.inputs[0].type.dtype in dtypes.BYTE_FLOATS:
        return None
    result = Variable(matmul.outputs[0].type)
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
    if not addends and _starts_epilogue(graph, matmul, addition.outputs[0]):
        return None
    extras = {"has_bias": bool(biases), "has_addend": bool(addends)}
    fused = MatmulPlus(**matmul.primitive.parameters, **extras)
    return [
        Equation(fused, (*matmul.inputs, *biases, *addends), (result,), matmul.source),
        addition._replace(primitive=Reshape(addition.outputs[0].type.shape), inputs=(result,)),
    ]


def fold_biases(graph: Graph, materialized: set[Variable]) -> Program | None:
    """The program with its additions folded, or None if there is nothing to fold."""
    equations: list[Equation] = []
    for equation in graph.program.equations:
        candidate = isinstance(equation.primitive, Add) and equation.outputs[0] in materialized
        equations += (candidate and _folded(graph, equation, materialized)) or [equation]
    if len(equations) == len(graph.program.equations):
        return None
    return without_dead_code(Program(graph.program.inputs, equations, graph.program.outputs))
