"""Which views the kernels take, and which kernels run a call: decode, sm90 or sm80."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from fuselet._compiler.backend import ExternKernel, Views
from fuselet._compiler.plan import Clear, Step, Strided, Target
from fuselet._composite.attention.options import Options
from fuselet._composite.attention.paged import PagedAttention
from fuselet._composite.attention.primitives import Attention, AttentionBackward, FusedAttention
from fuselet._core.primitive import Primitive
from fuselet._core.types import Type
from fuselet._cuda.kernels.attention import decode, sm80, sm90
from fuselet._cuda.kernels.attention.problem import Gradients, Problem


class Fp8Attention(Primitive):
    """An `Attention` with scales, on e4m3 `q`, `k` and `v[B, E, K, S]`, for Hopper's kernel."""

    options: Options
    results: tuple[Type, ...]

    def types(self, *operands: Type) -> Sequence[Type]:
        return self.results


class QuantisedCacheAttention(Fp8Attention):
    """From (q, k, v, *extras, scales of k, scales of v, [page table]), for the decoding kernel.

    `k` and `v` hold bytes, and each of their head vectors has a float32 scale.
    """


class TabledAttention(Primitive):
    """A call of attention, whose operands are followed by the `Problem.tables` of these `names`."""

    call: FusedAttention | Fp8Attention
    names: tuple[str, ...]
    results: tuple[Type, ...]

    def types(self, *operands: Type) -> Sequence[Type]:
        return self.results


def _problem(options: Options, views: Views, **rest: Any) -> Problem:
    """From the forward pass's operands and then its results."""
    out, lse, *peak = views[options.arity : options.saved]
    return Problem(options, options.named(views), out, lse, peak=next(iter(peak), None), **rest)


def _forward(
    primitive: Attention, operands: Views, results: Views, target: Target, **rest: Any
) -> Sequence[Step]:
    problem = _problem(primitive.options, [*operands, *results], **rest)
    if decode.suits(problem):
        return decode.forward(problem, target)
    if sm90.supports(problem, target):
        return sm90.forward(problem, target)
    return sm80.forward(problem, target)


def _fp8_forward(
    primitive: Fp8Attention, operands: Views, results: Views, target: Target, **rest: Any
) -> Sequence[Step]:
    return sm90.forward(_problem(primitive.options, [*operands, *results], **rest), target)


def _paged_forward(
    primitive: PagedAttention, operands: Views, results: Views, target: Target, **rest: Any
) -> Sequence[Step]:
    problem = _problem(
        primitive.options, [*operands[:-1], *results], page_table=operands[-1], **rest
    )
    return (decode if decode.suits(problem) else sm80).forward(problem, target)


def _quantised_forward(
    primitive: QuantisedCacheAttention, operands: Views, results: Views, target: Target
) -> Sequence[Step]:
    arity = primitive.options.arity
    table = next(iter(operands[arity + 2 :]), None)
    problem = _problem(primitive.options, [*operands[:arity], *results], page_table=table)
    return decode.forward(problem, target, operands[arity : arity + 2])


def _backward(
    primitive: AttentionBackward, operands: Views, results: Views, target: Target, **rest: Any
) -> Sequence[Step]:
    options = primitive.options
    dout, *dlse = operands[options.saved :]
    dq, dk, dv, *dbias = results
    gradients = Gradients(dout, dq, dk, dv, next(iter(dlse), None), next(iter(dbias), None))
    problem = _problem(options, operands, gradients=gradients, **rest)
    cleared = [Clear(view.pointer, 4 * math.prod(view.shape)) for view in dbias]
    if sm90.supports(problem, target):
        return [*cleared, *sm90.backward(problem, target)]
    return [*cleared, *sm80.backward(problem, target)]


def _has_aligned_heads(view: Strided, target: Target) -> bool:
    """Whether a view [batch, row, head, channel] can be moved 16 bytes at a time."""
    axes = zip(view.shape[:3], view.strides, strict=False)
    steps = [stride * view.dtype.itemsize for size, stride in axes if size > 1]
    # TMA needs positive strides, and copying the view costs less than doing without TMA.
    if target.is_hopper and view.dtype.itemsize <= 2 and any(step <= 0 for step in steps):
        return False
    return view.strides[3] == 1 and all(count % 16 == 0 for count in (view.pointer.offset, *steps))


def _reads(
    primitive: FusedAttention | Fp8Attention, position: int, view: Strided, target: Target
) -> bool:
    options = primitive.options
    is_backward = isinstance(primitive, AttentionBackward)
    heads = (0, 1, 2, options.arity, options.saved) if is_backward else (0, 1, 2)
    return position in heads and _has_aligned_heads(view, target)


def _quantised_reads(
    primitive: QuantisedCacheAttention, position: int, view: Strided, target: Target
) -> bool:
    extra = position - primitive.options.arity
    return extra < 2 if extra >= 0 else _reads(primitive, position, view, target)


def _writes(primitive: Primitive, position: int, view: Strided, target: Target) -> bool:
    count = 3 if isinstance(primitive, AttentionBackward) else 1
    return position < count and _has_aligned_heads(view, target)


def _tabled(
    primitive: TabledAttention, operands: Views, results: Views, target: Target
) -> Sequence[Step]:
    call, count = primitive.call, len(operands) - len(primitive.names)
    tables = dict(zip(primitive.names, operands[count:], strict=True))
    steps = ATTENTION_KERNELS[type(call)].steps
    return steps(call, operands[:count], results, target, tables=tables)


ATTENTION_KERNELS: dict[type[Primitive], ExternKernel] = {
    Attention: ExternKernel(_forward, _reads, _writes),
    Fp8Attention: ExternKernel(_fp8_forward, _reads, _writes),
    QuantisedCacheAttention: ExternKernel(_quantised_forward, _quantised_reads, _writes),
    PagedAttention: ExternKernel(_paged_forward, _reads, _writes),
    AttentionBackward: ExternKernel(_backward, _reads, _writes),
    TabledAttention: ExternKernel(
        _tabled,
        lambda primitive, *rest: _reads(primitive.call, *rest),
        lambda primitive, *rest: _writes(primitive.call, *rest),
    ),
}
