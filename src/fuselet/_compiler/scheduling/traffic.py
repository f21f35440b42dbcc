"""Count each step's bytes, and the time of its tensor-core work, for the profiler's floors.

    y = exp(table[ids])    counts the ids, one row of the table for each id, and y

An element counts once for all its loads and once for its store, as if the cache were perfect.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from fuselet._compiler.fusion.gemm_epilogue import GemmWithEpilogue
from fuselet._compiler.fusion.gemv import Gemv
from fuselet._compiler.fusion.group import Fused
from fuselet._compiler.fusion.multi_tensor import MultiTensorApply
from fuselet._compiler.fusion.prologue import WithPrologue
from fuselet._compiler.fusion.repeat import Repeat
from fuselet._compiler.kernel_ir.expression import ordered
from fuselet._compiler.kernel_ir.index import Index, Term
from fuselet._compiler.lowering.nodes import ExternCall, SkinnyProduct, Task
from fuselet._compiler.plan import Buffer, Step, Target, pointers
from fuselet._composite.attention.paged import PagedAttention
from fuselet._composite.attention.primitives import AttentionBackward, FusedAttention
from fuselet._composite.convolution import Convolution, FilterGradient
from fuselet._composite.ragged import RaggedMatmul
from fuselet._core.program import Variable
from fuselet._primitives.indexing import Scatter
from fuselet._primitives.matmul import Matmul


class _Range(NamedTuple):
    """So many elements, between two offsets. Equal ranges are taken to be the same elements."""

    elements: int
    low: int = 0
    high: int = 1 << 62
    is_guarded: bool = False
    shift: Hashable = ()  # What a dynamic slice adds to the offsets at run time.


def _values(term: Term) -> int:
    """The most values that a term takes. A gather's index takes one for each id that is loaded."""
    most, parts = term.high + 1, {term.base}
    if term.kind == "loaded":
        parts = {x.index for x in ordered([term.base], stop="load") if x.index}
    counts = (_range(x, most).elements if isinstance(x, Index) else most for x in parts)
    return min(most, math.prod(counts))


@lru_cache(1 << 12)
def _range(index: Index, iterations: int, is_guarded: bool = False) -> _Range:
    varying = Index([pair for pair in index.terms if pair[0].counters], index.constant)
    elements = min(iterations, math.prod(_values(term) for term, _ in varying.terms))
    return _Range(elements, varying.low, varying.high, is_guarded, (index - varying).terms)


def _extern_elements(call: ExternCall) -> list[int]:
    """How many elements of each operand, and then of each result, a call touches."""
    axes = (zip(x.type.shape, x.strides, strict=True) for x in (*call.operands, *call.results))
    counts = [math.prod(size for size, stride in each if stride or not size) for each in axes]
    primitive = getattr(call.primitive, "call", call.primitive)  # A backend may have wrapped it.
    match primitive, [view.type.shape for view in call.operands]:
        case Scatter(), _:  # It reads and writes only the rows that it updates.
            counts[0] = counts[-1] = min(counts[:2])
        case FusedAttention(options=options), [(batch, queries, *_), (rows, keys, *_), *rest]:
            is_paged = isinstance(primitive, PagedAttention)
            seen = keys * rest[options.arity - 2][1] if is_paged else keys
            if options.left is not None and options.right is not None:  # A sliding window.
                seen = min(seen, options.left + queries + options.right)
            counts[1:3] = (n * batch * seen // max(rows * keys, 1) for n in counts[1:3])
    return counts


def _accesses(task: Task) -> Iterator[tuple[Variable, bool, _Range]]:
    """Each load and store, with whether it is a store. Some of them never leave the chip."""
    match task:
        case ExternCall(operands=operands, results=results):
            counts = _extern_elements(task)
            for k, view in enumerate((*operands, *results)):
                yield view.variable, k >= len(operands), _Range(counts[k], view.start)
        case GemmWithEpilogue() | WithPrologue():
            yield from (*_accesses(task.call), *_accesses(task.group))
        case Gemv(groups=groups) | MultiTensorApply(parts=groups):
            yield from (access for group in groups for access in _accesses(group))
        case Repeat(model=model, names=names):
            yield from ((names[x], stores, at) for x, stores, at in _accesses(model) if x in names)
        case SkinnyProduct(writes=[result]):
            for load in task.loads:
                yield (
                    load.detail,
                    False,
                    _range(load.index, math.prod(task.sizes), bool(load.operands)),
                )
            yield result, True, _Range(result.type.size)
        case Fused():
            for node in task.nodes:
                iterations = node.size * node.length
                for load in node.loads:
                    yield load.detail, False, _range(load.index, iterations, bool(load.operands))
                stored = _range(node.index, node.size) if node.index else _Range(node.size)
                yield node.variable, True, stored
                if node.base and node.combiner:
                    yield node.base, False, stored


def _multiplies(call: ExternCall) -> float:
    """The multiply-adds that a call cannot do without."""
    shapes, result = [view.type.shape for view in call.operands], call.results[0].type
    match primitive := getattr(call.primitive, "call", call.primitive), shapes:
        case (Matmul() | RaggedMatmul(), [(*_, k), *_]):
            return result.size * k
        case Convolution(windows=windows), [_, (*filter, _)]:
            return result.size * math.prod(filter) / math.prod(x.spread for x in windows)
        case FilterGradient(), [image, (*pixels, _)]:
            return math.prod(result.shape[-len(image) :]) * math.prod(pixels)  # It may be in parts.
        case FusedAttention(options=options), [queries, (_, keys, *_), *_]:
            seen = keys if options.right is None else min(keys / 2, (options.left or keys) + 1)
            matmuls = 5 if isinstance(primitive, AttentionBackward) else 2
            return matmuls * math.prod(queries) * seen
    return 0


def _arithmetic(task: Task, target: Target) -> float:
    """Generated kernels get theirs from the cost model."""
    call = task.call if isinstance(task, GemmWithEpilogue) else task
    if not (isinstance(call, ExternCall) and call.operands and call.results):
        return 0
    return _multiplies(call) * call.operands[0].type.dtype.itemsize / target.mma_rate


def with_traffic(
    task: Task, steps: Sequence[Step], buffers: Mapping[Variable, Buffer], target: Target
) -> Sequence[Step]:
    """The steps of a task, each with its bytes. A scratch buffer counts once and in full."""
    if isinstance(task, ExternCall) and task.primitive.programs:
        return steps  # Those of a loop or a branch were counted when its body was planned.
    read, written = {*task.reads, *task.bases.values()}, set(task.writes)
    found: dict[tuple[Variable, bool, Hashable], set[_Range]] = defaultdict(set)
    for variable, is_store, accessed in _accesses(task):
        if variable in (written if is_store else read):
            found[variable, is_store, accessed.shift].add(accessed)
    nbytes: Counter[Buffer] = Counter()
    for (variable, _, _), ranges in found.items():
        # The guarded loads of a concatenation do not add up, since each one's range covers it all.
        plain = sum(x.elements for x in ranges if not x.is_guarded)
        span = max(x.high for x in ranges) - min(x.low for x in ranges) + 1
        elements = min(max(plain, *(x.elements for x in ranges)), span, variable.type.size)
        nbytes[buffers[variable]] += elements * variable.type.dtype.itemsize

    def traffic(step: Step) -> int:
        used = {pointer.buffer for pointer in pointers(step)} if len(steps) > 1 else nbytes
        return step.traffic or sum(nbytes.get(buffer, buffer.type.nbytes) for buffer in used)

    counts, arithmetic = list(map(traffic, steps)), _arithmetic(task, target)
    main = counts.index(max(counts)) if counts else None
    return [
        replace(step, traffic=count, arithmetic=step.arithmetic or arithmetic * (n == main))
        for n, (step, count) in enumerate(zip(steps, counts, strict=True))
    ]
