"""The table of routines: which primitives are not fused, and what runs them instead."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fuselet._codegen import attention, offload
from fuselet._codegen.cumulative import CUMULATIVE
from fuselet._codegen.exact_scatter import EXACT_SCATTER, beats_sorting
from fuselet._codegen.matmul import MATMUL, SCALED_MATMUL
from fuselet._codegen.ordered_scatter import ORDERED_SCATTER, needs_order
from fuselet._codegen.product.convolution import convolution_routine
from fuselet._codegen.product.ragged import ragged_routine
from fuselet._codegen.routine import Routine
from fuselet._codegen.sorting import ARG_SORT
from fuselet._codegen.user_kernel import USER_KERNEL
from fuselet._compiler.plan import Collective, Host, Pointer, Step, Strided, Target
from fuselet._compiler.scaled import LibraryProduct
from fuselet._control.attention import Fused
from fuselet._control.barrier import Barrier
from fuselet._control.exchange import Exchange
from fuselet._control.user_kernel import UserKernel
from fuselet._core.primitive import Primitive
from fuselet._core.types import Type
from fuselet._primitives.cumulative import Cumulative
from fuselet._primitives.host import OnHost
from fuselet._primitives.indexing import Scatter
from fuselet._primitives.matmul import Matmul
from fuselet._primitives.ragged import Ragged
from fuselet._primitives.sort import ArgSort

_COLLECTIVE_STREAM = 3  # One for all, since every rank must run them in one order.


def _on_host(
    primitive: OnHost, operands: Sequence[Strided], results: Sequence[Strided], target: Target
) -> list[Step]:
    def typed(views: Sequence[Strided]) -> tuple[tuple[Pointer, Type], ...]:
        return tuple((view.pointer, Type(view.shape, view.dtype)) for view in views)

    return [Host(primitive.run, typed(operands), typed(results))]


def _exchange(
    exchange: Exchange, operands: Sequence[Strided], results: Sequence[Strided], target: Target
) -> list[Step]:
    (x,), (y,), kind = operands, results, exchange.kind
    count = math.prod(x.shape[kind in ("reduce_scatter", "all_to_all") :])
    return [Collective(kind, exchange.groups, y.pointer, x.pointer, x.dtype, count, exchange.pairs)]


_ROUTINES: dict[type, Routine] = {
    Exchange: Routine(_exchange, stream=_COLLECTIVE_STREAM),
    Matmul: MATMUL,
    LibraryProduct: SCALED_MATMUL,
    ArgSort: ARG_SORT,
    Cumulative: CUMULATIVE,
    OnHost: Routine(_on_host),
    Barrier: Routine(lambda *_: ()),  # The memory planner gives its results its operands' buffers.
    **attention.ROUTINES,
    **offload.ROUTINES,
    UserKernel: USER_KERNEL,
}


def find_routine(primitive: Primitive, operands: Sequence[Type], target: Target) -> Routine | None:
    if isinstance(primitive, Scatter) and needs_order(primitive, operands[0]):
        return EXACT_SCATTER if beats_sorting(primitive, *operands) else ORDERED_SCATTER
    if isinstance(primitive, Fused) and not primitive.options.fused:
        return None
    if isinstance(primitive, Ragged):
        return ragged_routine(primitive, operands, target)
    listed = (_ROUTINES[kind] for kind in type(primitive).__mro__ if kind in _ROUTINES)
    return next(listed, None) or convolution_routine(primitive, operands, target)
