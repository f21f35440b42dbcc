"""Places a rank's collectives, so that they overlap with its work and hold little memory.

    a = axis_sum x; b = axis_sum y    ->    a, b = split (axis_sum (concatenate x y))

A step averages its gradients after the whole backward pass. This merges the small sums into
buckets, and moves each up to where its last gradient is computed. The all-gather of a weight moves
up to where the weight before it is first used, so that two are in memory at a time.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from fuselet._core.array import Array
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._primitives.elementwise import Elementwise
from fuselet._primitives.movement import Reshape, View, concatenate, reshape, split
from fuselet._spmd.collectives import CollectiveSum, Prefetch
from fuselet._spmd.strategy import rule_of
from fuselet._transforms.edit import variables
from fuselet._transforms.stage import stage_closed

BUCKET_BYTES = 25 << 20  # PyTorch's default.


class _Sum(NamedTuple):
    equation: Equation
    ready: int
    earliest: int  # How many products come before it is ready.
    latest: int  # How many come before the place that the program gave it.


def is_product(equation: Equation) -> bool:
    rule = None if isinstance(equation.primitive, Elementwise | View) else rule_of(equation)
    return bool(equation.primitive.programs or (rule and rule.is_product))


def _merges(equation: Equation) -> bool:
    return isinstance(equation.primitive, CollectiveSum) and equation.primitive.bucketable


def _buckets(program: Program) -> Iterator[tuple[int, list[Equation]]]:
    """Each bucket, and the position of its last dependency that is not a view or pointwise.

    Sums share a bucket only if they have the same depth in sums, so none depends on another.
    """
    ready: dict[Variable, int] = defaultdict(lambda: -1)
    depths: dict[Variable, int] = defaultdict(int)
    alike: dict[Hashable, list[_Sum]] = defaultdict(list)
    products = list(accumulate(map(is_product, program.equations), initial=0))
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
            alike[depth, equation.primitive, type.dtype, type.weak_type].append(
                _Sum(equation, time, products[time + 1], products[position])
            )
    for sums in alike.values():
        yield from _filled(sorted(sums, key=lambda each: each.ready))


def _filled(sums: Sequence[_Sum]) -> Iterator[tuple[int, list[Equation]]]:
    """Buckets in order. Merging never makes a sum wait for a product that it came before."""
    bucket: list[_Sum] = []
    nbytes, deadline = 0, math.inf
    for each in sums:
        size = each.equation.inputs[0].type.nbytes
        if size >= BUCKET_BYTES:  # Merging would only copy it.
            yield each.ready, [each.equation]
            continue
        if nbytes >= BUCKET_BYTES or each.earliest > deadline:
            yield bucket[-1].ready, [x.equation for x in bucket]
            bucket, nbytes, deadline = [], 0, math.inf
        bucket.append(each)
        nbytes, deadline = nbytes + size, min(deadline, each.latest)
    if bucket:
        yield bucket[-1].ready, [x.equation for x in bucket]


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


def _prefetches(program: Program) -> Iterator[tuple[int, Equation]]:
    """Each all-gather of a weight, and the position after which it should start."""
    ready: dict[Variable, int] = defaultdict(lambda: -1)
    previous = -1
    for position, equation in enumerate(program.equations):
        light = isinstance(equation.primitive, Elementwise | View | Prefetch)
        time = max((ready[x] for x in variables(equation.inputs)), default=-1)
        if isinstance(equation.primitive, Prefetch):
            if equation.outputs[0].type.nbytes >= Prefetch.large_bytes:
                time, previous = max(time, previous), position
            yield time, equation
        ready.update(dict.fromkeys(equation.outputs, time if light else position))


def reordered(program: Program) -> Program:
    if not program.named_axes:
        return program
    due: dict[int, list[Equation]] = defaultdict(list)
    producers = dict(program.producers)
    for time, bucket in _buckets(program):
        steps = _as_one(bucket) if len(bucket) > 1 else bucket
        producers.update((y, step) for step in steps for y in step.outputs)
        due[time] += filter(_merges, steps)
    for time, gather in _prefetches(program):
        due[time].append(gather)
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
