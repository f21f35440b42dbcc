"""Gradient bucketing: merge all-reduces and reduce-scatters into a few large, early ones.

    a = axis_sum x; b = axis_sum y    ->    a, b = split (axis_sum (concatenate x y))

A step averages its gradients after the whole backward pass. This moves each bucket up to where its
last gradient is computed, so that it overlaps with the rest of the pass.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from fuselet._core.array import Array
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._primitives.elementwise import Elementwise
from fuselet._primitives.movement import Reshape, View, concatenate, reshape, split
from fuselet._spmd.collectives import CollectiveSum
from fuselet._transforms.edit import variables
from fuselet._transforms.stage import stage_closed

BUCKET_BYTES = 25 << 20  # PyTorch's default.


def _merges(equation: Equation) -> bool:
    return isinstance(equation.primitive, CollectiveSum) and equation.primitive.bucketable


def _buckets(program: Program) -> Iterator[tuple[int, list[Equation]]]:
    """Each bucket, and the position of its last dependency that is not a view or pointwise.

    Sums share a bucket only if they have the same depth in sums, so none depends on another.
    """
    ready: dict[Variable, int] = defaultdict(lambda: -1)
    depths: dict[Variable, int] = defaultdict(int)
    alike: dict[Hashable, list[Equation]] = defaultdict(list)
    least = 0  # Sums on either side of an effect never share a bucket.
    for position, equation in enumerate(program.equations):
        inputs = variables(equation.inputs)
        if equation.primitive.has_effects:
            least = max(depths.values(), default=0) + 1
        depth = max([least, *(depths[x] for x in inputs)]) + _merges(equation)
        light = _merges(equation) or isinstance(equation.primitive, Elementwise | View)
        time = max((ready[x] for x in inputs), default=-1) if light else position
        depths.update(dict.fromkeys(equation.outputs, depth))
        ready.update(dict.fromkeys(equation.outputs, time))
        if _merges(equation):
            type = equation.inputs[0].type
            alike[depth, equation.primitive, type.dtype, type.weak_type].append(equation)
    for sums in alike.values():
        sums.sort(key=lambda equation: ready[equation.outputs[0]])
        bucket, nbytes = [], 0
        for equation in sums:
            bucket.append(equation)
            nbytes += equation.inputs[0].type.nbytes
            if nbytes >= BUCKET_BYTES or equation is sums[-1]:
                yield ready[equation.outputs[0]], bucket
                bucket, nbytes = [], 0


def _as_one(bucket: Sequence[Equation]) -> list[Equation]:
    """Equations that give the results of all the bucket's sums from a single one."""
    collective, source = bucket[0].primitive, bucket[0].source
    assert isinstance(collective, CollectiveSum)
    rows = (collective.axis.size,) * collective.stacked[0]
    results = [equation.outputs[0] for equation in bucket]
    sizes = [result.type.size for result in results]

    def together(*terms: Array) -> list[Array]:
        flat = [reshape(x, (*rows, size)) for x, size in zip(terms, sizes, strict=True)]
        return list(split(collective(concatenate(flat, len(rows))), sizes, 0))

    operands = [equation.inputs[0] for equation in bucket]
    body = stage_closed(together, [x.type for x in operands])
    names: dict[Atom, Atom] = dict(zip(body.inputs, operands, strict=True))
    steps = [
        Equation(e.primitive, tuple(names.get(x, x) for x in e.inputs), e.outputs, source)
        for e in body.equations
    ]
    pairs = zip(body.outputs, results, strict=True)
    return steps + [Equation(Reshape(y.type.shape), (x,), (y,), source) for x, y in pairs]


def bucketed(program: Program) -> Program:
    due: dict[int, list[Equation]] = defaultdict(list)
    producers = dict(program.producers)
    for time, bucket in _buckets(program):
        steps = _as_one(bucket) if len(bucket) > 1 else bucket
        producers.update((y, step) for step in steps for y in step.outputs)
        due[time] += filter(_merges, steps)
    done: dict[int, Equation] = {}

    def emit(*equations: Equation) -> None:
        pending = list(reversed(equations))
        while pending:
            needed = (producers[x] for x in variables(pending[-1].inputs) if x in producers)
            if missing := [equation for equation in needed if id(equation) not in done]:
                pending += reversed(missing)
            else:
                done.setdefault(id(pending[-1]), pending[-1])
                pending.pop()

    for position, equation in enumerate(program.equations):
        own = producers[equation.outputs[0]] if _merges(equation) else equation
        emit(*due[position - 1], own)
    return Program(program.inputs, list(done.values()), program.outputs)
