"""The compiler's backend for NVIDIA GPUs: rewrite rules, extern kernels and generated kernels."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from fuselet._compiler.backend import ExternKernel, Overlap, Views
from fuselet._compiler.fusion.block_reduce import BlockReduce
from fuselet._compiler.fusion.gemm_epilogue import GemmWithEpilogue
from fuselet._compiler.fusion.gemv import Gemv
from fuselet._compiler.fusion.group import FusionGroup, pointers_to
from fuselet._compiler.fusion.multi_tensor import MultiTensorApply
from fuselet._compiler.fusion.prologue import WithPrologue
from fuselet._compiler.loop_kernels.select import FusedLoop, loop_kernel_rules
from fuselet._compiler.lowering.nodes import SkinnyProduct, Task
from fuselet._compiler.pipeline import Pipeline
from fuselet._compiler.plan import (
    Buffer,
    Collective,
    GemmStep,
    Host,
    Kernel,
    Plan,
    Pointer,
    Step,
    Swap,
    Target,
)
from fuselet._compiler.rewrites.rewriter import Rules
from fuselet._composite.attention.primitives import FusedAttention
from fuselet._composite.linalg.base import Factorization
from fuselet._composite.ragged import Ragged
from fuselet._composite.user_kernel import UserKernel
from fuselet._control.barrier import Alias
from fuselet._control.offload import Placement, ToDevice, ToHost
from fuselet._core.primitive import Primitive
from fuselet._core.program import Program, Variable
from fuselet._core.types import Type
from fuselet._cuda import dependent_launch
from fuselet._cuda.codegen.block_reduce import launch_block_reduce
from fuselet._cuda.codegen.gemv.kernel import launch_gemv
from fuselet._cuda.codegen.gemv.parts import parts_of
from fuselet._cuda.codegen.loop import FUSED_LOOP
from fuselet._cuda.codegen.pointwise import launch_multi_tensor
from fuselet._cuda.codegen.select import launch_body
from fuselet._cuda.codegen.transpose import launch_transpose
from fuselet._cuda.kernels.attention.select import ATTENTION_KERNELS
from fuselet._cuda.kernels.depthwise.select import NarrowConvolution, narrow_kernel
from fuselet._cuda.kernels.exact_scatter import EXACT_SCATTER, beats_sorting
from fuselet._cuda.kernels.gemm.conv.select import convolution_kernel
from fuselet._cuda.kernels.gemm.epilogue import launch_with_epilogue
from fuselet._cuda.kernels.gemm.gram import UPPER_GRAM, UpperGram
from fuselet._cuda.kernels.gemm.grouped import grouped_kernel
from fuselet._cuda.kernels.gemm.select import SCALED_MATMUL, CublasScaledMatmul, matmul_kernel
from fuselet._cuda.kernels.gemm.skinny import launch_skinny
from fuselet._cuda.kernels.linalg.select import factorization_kernel
from fuselet._cuda.kernels.prefixes import FUSED_PREFIXES, FusedPrefixes
from fuselet._cuda.kernels.repeats import HASHED_LOOKUPS, beats_a_table
from fuselet._cuda.kernels.scan import CUMULATIVE, launch_scan
from fuselet._cuda.kernels.scatter import ORDERED_SCATTER, needs_order
from fuselet._cuda.kernels.sort import SORT
from fuselet._cuda.kernels.user_kernel import USER_KERNEL
from fuselet._cuda.rewrites import (
    attention,
    convolution,
    depthwise,
    fast_math,
    fourier,
    fp8,
    linalg,
    matmul,
    prefixes,
    quantised_cache,
    reduction,
    scatter,
    stacked_cache,
)
from fuselet._primitives.cumulative import Cumulative
from fuselet._primitives.host import OnHost
from fuselet._primitives.indexing import LastLookup, Scatter
from fuselet._primitives.matmul import Matmul
from fuselet._primitives.sort import Sort
from fuselet._spmd.collectives import Exchange, PlacedExchange

Buffers = Mapping[Variable, Buffer]

# All collectives share a stream, since every rank must run them in one order. Each direction of
# offloading has its own stream, since a GPU has a DMA engine for each direction.
_COLLECTIVE_STREAM, _OUTWARD_STREAM, _INWARD_STREAM = 3, 8, 9


def _on_host(primitive: OnHost, operands: Views, results: Views, target: Target) -> list[Step]:
    def typed(views: Views) -> tuple[tuple[Pointer, Type], ...]:
        return tuple((view.pointer, Type(view.shape, view.dtype)) for view in views)

    return [Host(primitive.run, typed(operands), typed(results))]


def _exchange(exchange: Exchange, operands: Views, results: Views, target: Target) -> list[Step]:
    (x,), (y,), kind = operands, results, exchange.kind
    count = math.prod(x.shape[kind in ("reduce_scatter", "all_to_all") :])
    return [Collective(kind, exchange.groups, y.pointer, x.pointer, x.dtype, count, exchange.pairs)]


def _swap(move: Placement, operands: Views, results: Views, target: Target) -> list[Step]:
    (x,), (result,) = operands, results
    return [Swap(result.pointer, x.pointer, Type(x.shape, x.dtype).nbytes)]


_KERNELS: dict[type, ExternKernel] = {
    CublasScaledMatmul: SCALED_MATMUL,
    UpperGram: UPPER_GRAM,
    **ATTENTION_KERNELS,
    Sort: SORT,
    Cumulative: CUMULATIVE,
    FusedLoop: FUSED_LOOP,
    FusedPrefixes: FUSED_PREFIXES,
    UserKernel: USER_KERNEL,
    PlacedExchange: ExternKernel(_exchange, overlap=Overlap(_COLLECTIVE_STREAM, False)),
    Exchange: ExternKernel(_exchange, overlap=Overlap(_COLLECTIVE_STREAM)),
    OnHost: ExternKernel(_on_host),
    Alias: ExternKernel(lambda *_: ()),
}


def _group(task: FusionGroup, buffers: Buffers, target: Target) -> Sequence[Step]:
    body, arguments = task.body()
    pointers = pointers_to(arguments, buffers)
    if not task.reduces and (bytes_transposed := launch_transpose(body, pointers)):
        return [bytes_transposed]
    return launch_body(body, pointers, target)


def _block_reduce(task: BlockReduce, buffers: Buffers, target: Target) -> Sequence[Step]:
    body, arguments = task.body()
    return [launch_block_reduce(body, pointers_to(arguments, buffers))]


def _multi_tensor(task: MultiTensorApply, buffers: Buffers, target: Target) -> Sequence[Step]:
    parts = [(size, pointers_to(each, buffers)) for size, each in task.parts.values()]
    return list(launch_multi_tensor(task.body, parts))


def _gemv(task: Gemv, buffers: Buffers, target: Target) -> Sequence[Step]:
    parts, arguments = parts_of(task)
    return [launch_gemv(parts, pointers_to(arguments, buffers), target)]


def _gemm(task: GemmWithEpilogue, buffers: Buffers, target: Target) -> Sequence[Step]:
    body, arguments = task.group.body()
    halves = sorted((x.start, k) for k, x in enumerate(arguments) if x.variable is task.result)
    operands = [view.over(buffers[view.variable]) for view in task.call.operands]
    kept = Pointer(buffers[task.result]) if task.result in task.writes else None
    pointers, numbers = pointers_to(arguments, buffers), tuple(number for _, number in halves)
    call = task.call
    launch = partial(call.extern.steps, call.primitive, operands, [call.results[0].over()], target)
    return launch_with_epilogue(launch, body, pointers, numbers, kept, target)


def _scan(task: WithPrologue, buffers: Buffers, target: Target) -> Sequence[Step]:
    (body, arguments), scan, (result,) = task.group.body(), task.call.primitive, task.call.results
    assert isinstance(scan, Cumulative)
    out = result.over(buffers[result.variable])
    # The group's result stays on chip, so any buffer will do for it.
    given = {x: buffers[x] for x in task.reads} | {task.group.writes[0]: out.pointer.buffer}
    return launch_scan(scan, body, pointers_to(arguments, given), out, target)


_EMITTERS: dict[type, Callable[..., Sequence[Step]]] = {
    FusionGroup: _group,
    BlockReduce: _block_reduce,
    MultiTensorApply: _multi_tensor,
    Gemv: _gemv,
    SkinnyProduct: launch_skinny,
    GemmWithEpilogue: _gemm,
    WithPrologue: _scan,
}


class CudaBackend:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.early_rules: Rules = (
            *fp8.lowering_rules(target),
            *quantised_cache.RULES,
            *stacked_cache.RULES,
            *fourier.RULES,
            *attention.RULES,
            *depthwise.rules(target),
            *convolution.early_rules(target),
            *linalg.EARLY_RULES,
            *prefixes.EARLY_RULES,
        )
        self.late_rules: Rules = (
            *loop_kernel_rules(target, fast_math.RULES),
            *prefixes.LATE_RULES,
            *matmul.rules(target),
            *fp8.CASTS,
            *convolution.late_rules(target),
            *fourier.LATE_RULES,
            *fast_math.RULES,
            *linalg.late_rules(target),
            *reduction.rules(target),
            *scatter.rules(target),
            *matmul.PADDED_ROWS,
        )

    def kernel_for(self, primitive: Primitive, operands: Sequence[Type]) -> ExternKernel | None:
        tuning = self.target.tuning
        match primitive:
            case Scatter() if needs_order(primitive, operands[0]):
                is_exact = beats_sorting(tuning, primitive, *operands)
                return EXACT_SCATTER if is_exact else ORDERED_SCATTER
            case LastLookup() if beats_a_table(tuning, primitive, operands[0]):
                return HASHED_LOOKUPS
            case FusedAttention() if not primitive.options.fused:
                return None
            case NarrowConvolution():
                return narrow_kernel(self.target)
            case fourier.Cufft():
                return fourier.cufft_kernel(primitive)
            case Factorization() if not isinstance(primitive, OnHost):
                return factorization_kernel(primitive, operands, self.target)
            case Ragged():
                return grouped_kernel(primitive, operands, self.target)
            case ToHost():
                outward = Overlap(_OUTWARD_STREAM, lag=tuning.offload_lag)
                return ExternKernel(_swap, overlap=outward, pins_results=True)
            case ToDevice():
                inward = Overlap(_INWARD_STREAM, lead=tuning.offload_lead)
                return ExternKernel(_swap, overlap=inward)
        listed = (_KERNELS[kind] for kind in type(primitive).__mro__ if kind in _KERNELS)
        if found := next(listed, None):
            return found
        if isinstance(primitive, Matmul):
            return matmul_kernel(primitive, operands, self.target)
        return convolution_kernel(primitive, operands, self.target)

    def emit(self, task: Task, buffers: Buffers) -> Sequence[Step]:
        # A task writes nothing if all its readers turned out to read only padding.
        return _EMITTERS[type(task)](task, buffers, self.target) if task.writes else ()

    def link(self, tasks: Sequence[Task], stages: Sequence[list[Step]]) -> None:
        dependent_launch.link(tasks, stages, self.target)


def compile_program(
    program: Program,
    donated: Mapping[int, int],
    target: Target,
    on_kernel: Callable[[Kernel], object] | None = None,
    explained: bool = False,
    on_gemms: Callable[[Sequence[GemmStep]], object] | None = None,
) -> Plan:
    """Plan a program for a GPU, which need not be present. `Pipeline` describes the options."""
    return Pipeline(CudaBackend(target), on_kernel, explained, on_gemms).run(program, donated)
