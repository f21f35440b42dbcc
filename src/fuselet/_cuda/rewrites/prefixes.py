"""Prepares an `associative_scan` for its kernel, which takes over the pointwise work before it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fuselet._compiler.loop_kernels.operands import with_producers
from fuselet._compiler.rewrites.algebra import ALGEBRA
from fuselet._compiler.rewrites.complex_pairs import COMPLEX_PAIRS
from fuselet._compiler.rewrites.rewriter import Rewriter, Rules, decomposition, rewrite
from fuselet._composite.prefixes import Prefixes
from fuselet._core.array import Array
from fuselet._cuda.kernels.prefixes import FusedPrefixes, tile_for

_MOST_LOADS = 1.5
_LOWERING = (*COMPLEX_PAIRS, *ALGEBRA, decomposition(lambda *_: None))


def _fused(rewriter: Rewriter, scan: Prefixes, *xs: Array) -> Sequence[Array]:
    # The members of a tuple mostly come from the same few arrays, so they are weighed together.
    operands, arguments = with_producers(rewriter, xs, range(len(xs)), greedy=True)
    if sum(x.type.nbytes for x in arguments) > _MOST_LOADS * sum(x.type.nbytes for x in xs):
        operands, arguments = with_producers(rewriter, xs, range(len(xs)))
    combiner, finish = (rewrite(program, _LOWERING) for program in (scan.combiner, scan.finish))
    return FusedPrefixes(scan.axis, scan.reverse, combiner, finish, operands).bind(*arguments)


def _in_pairs(rewriter: Rewriter, scan: Prefixes, *xs: Array) -> Sequence[Array] | None:
    """A very long tuple does not fit in shared memory."""
    length, *inner = xs[0].shape[scan.axis :]
    fits = xs[0].size and tile_for(scan.combiner.output_types, length, math.prod(inner))
    return None if fits else scan.in_pairs(*xs)


EARLY_RULES: Rules = ((Prefixes, _in_pairs),)
LATE_RULES: Rules = ((Prefixes, _fused),)
