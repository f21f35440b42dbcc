"""Splits reductions over several blocks, and makes the body that combines their partial results.

    m[row] = sum(x[row, :]) / n      =>      partial[row, part] = sum(that part of x[row, :])
                                             m[row] = sum(partial[row, :]) / n

The second kernel adds the parts in a fixed order, so the result is deterministic.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from fuselet._compiler.kernel_ir import expression as ir
from fuselet._compiler.kernel_ir.expression import (
    COLUMN,
    ROW,
    KernelBody,
    KernelParameter,
    Store,
    Substitution,
)
from fuselet._compiler.kernel_ir.index import counter
from fuselet._core import dtypes

PART = "part"


class Split(NamedTuple):
    """Both bodies take the parameters of the whole body, and then the `partials`."""

    first: KernelBody
    second: KernelBody
    partials: tuple[KernelParameter, ...]


@lru_cache(512)
def can_split_rows(body: KernelBody) -> bool:
    """Whether nothing but the stores for each row needs the result of a row's reduction."""
    per_row = [store for store in body.stores if store.level == "row"]
    others = body._replace(stores=tuple(s for s in body.stores if s.level != "row"))
    if any(x.phase for x in others.expressions()) or any(s.level == "column" for s in body.stores):
        return False
    expressions = body._replace(stores=tuple(per_row)).expressions()
    if max((x.phase for x in expressions), default=0) != 1:
        return False
    # The first kernel may store its elements over an operand, which the second then cannot load.
    late = ir.ordered((x for s in per_row for x in (s.value, s.guard)), stop="reduce")
    return not (others.stores and any(x.kind == "load" for x in late))


@lru_cache(256)
def split_rows(body: KernelBody, parts: int) -> Split:
    """In the first body, the counter `PART` says which part of the row a block reduces."""
    reductions = [x for x in body.expressions() if x.kind == "reduce"]
    count, row = len(body.parameters), counter(ROW, body.rows) * parts
    partials = tuple(KernelParameter(count + n, x.dtype, 1) for n, x in enumerate(reductions))
    firsts, combined = [store for store in body.stores if store.level != "row"], Substitution({})
    for partial, x in zip(partials, reductions, strict=True):
        firsts.append(Store("row", partial, row + counter(PART, parts), x))
        combined.done[x] = ir.reduced(
            x.detail, ir.load(partial, x.dtype, row + counter(COLUMN, parts))
        )
    seconds = (combined.store(store) for store in body.stores if store.level == "row")
    parameters = (*body.parameters, *partials)
    return Split(
        KernelBody(body.rows, body.columns, parameters, tuple(firsts)),
        KernelBody(body.rows, parts, parameters, tuple(seconds)),
        partials,
    )


@lru_cache(256)
def split_columns(body: KernelBody, parts: int) -> Split:
    """The first body keeps its column stores, but each block stores them at its own part."""
    column, firsts, seconds = counter(COLUMN, body.columns), [], []
    partials: list[KernelParameter] = []
    for store in body.stores:
        if store.level == "column":
            number, wide = (
                len(body.parameters) + len(partials),
                dtypes.widened(store.parameter.dtype),
            )
            partials.append(partial := KernelParameter(number, wide, store.parameter.alignment))
            value = ir.load(partial, wide, counter(ROW, parts) * body.columns + column)
            seconds.append(store._replace(value=value))
            store = store._replace(parameter=partial)
        firsts.append(store)
    parameters = (*body.parameters, *partials)
    return Split(
        KernelBody(body.rows, body.columns, parameters, tuple(firsts)),
        KernelBody(parts, body.columns, parameters, tuple(seconds)),
        tuple(partials),
    )
