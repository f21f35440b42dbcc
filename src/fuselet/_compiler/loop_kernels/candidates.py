"""The teams that could run a loop: threads, blocks of one or a few examples, and clusters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fuselet._compiler.loop_kernels.examples import (
    ExampleAxis,
    Spreader,
    can_pool,
    nested_equations,
)
from fuselet._compiler.loop_kernels.share import MMA_COLUMNS, WARP, Teams
from fuselet._compiler.lowering.graph import UPDATES
from fuselet._compiler.plan import Target
from fuselet._control.scan.primitive import Scan
from fuselet._control.while_loop import While
from fuselet._core.integers import ceiling, power_of_two
from fuselet._core.program import Program, Variable
from fuselet._primitives.matmul import Matmul
from fuselet._primitives.movement import Iota, View

_MOST_THREADS = 512
_FEW_ELEMENTS = 16  # If no share of an array is larger, a block would have nothing to divide.
_MIN_CLUSTER_WEIGHTS = 1 << 14  # One block's registers hold fewer than this with ease.


def _computed(program: Program) -> Iterator[Variable]:
    """The values that a step works through."""
    for primitive, _, outputs, _ in nested_equations(program):
        if isinstance(primitive, Scan | While):
            yield from (y for y in primitive.body.outputs if isinstance(y, Variable))
        elif not isinstance(primitive, (View, Iota, *UPDATES)):
            yield from outputs


def _innermost_last(program: Program, axes: Sequence[ExampleAxis]) -> tuple[ExampleAxis, ...]:
    """Neighbouring threads should take neighbouring elements of the largest result."""
    results = sorted(program.equations[0].outputs, key=lambda y: -y.type.size)
    return tuple(sorted(axes, key=lambda axis: [-axis.strides.get(y, 1 << 62) for y in results]))


def candidates(program: Program, target: Target) -> Iterator[Teams]:
    spreader = Spreader(program)
    found = spreader.example_axes()
    apart = [axis for axis in found if not axis.must_pool]
    choices = {tuple(map(id, each)): each for each in (found, apart, found[:1], apart[:1])}
    products = [e.inputs for e in nested_equations(program) if isinstance(e.primitive, Matmul)]
    computed = list(_computed(program))

    def largest(teams: Teams) -> int:
        return max((teams.type(y).size for y in computed), default=1)

    def blocks(axes: tuple[ExampleAxis, ...], takes: tuple[int, ...]) -> Iterator[Teams]:
        size = power_of_two(largest(Teams(axes, takes, WARP)))
        widths = (min(max(size // turns, WARP), _MOST_THREADS) for turns in (1, 4))
        return (Teams(axes, takes, width) for width in dict.fromkeys(widths))

    for chosen in filter(can_pool, choices.values()):
        axes = _innermost_last(program, chosen)
        yield (threads := Teams(axes, (1,) * len(axes), 1))
        if largest(threads) <= _FEW_ELEMENTS and (axes or not found):
            if len(chosen) == len(found) and not threads.pools:
                return
            continue
        takes = [1]
        if chosen and threads.pools:
            fewest = ceiling(threads.count, target.sm_count)
            takes += [next((n for n in range(fewest, 2 * fewest) if chosen[0].size % n == 0), 1)]
        shared = [
            pair for pair in products if not (chosen and all(x in chosen[0].strides for x in pair))
        ]
        if chosen and shared:
            # The examples of a block are the columns of its matmuls with shared weights.
            most = MMA_COLUMNS * (2 if threads.count > 4 * MMA_COLUMNS * target.sm_count else 1)
            takes += [next(n for n in range(most, 0, -1) if chosen[0].size % n == 0)]
        weights = sum(
            max(x.type.size for x in pair if not (chosen and x in chosen[0].strides))
            for pair in shared
        )
        has_clusters = target.is_hopper and weights >= _MIN_CLUSTER_WEIGHTS and not threads.pools
        units = spreader.cluster_axis(axes) if has_clusters else None
        for take in dict.fromkeys(takes):
            each = tuple(take if axis is chosen[0] else 1 for axis in axes)
            yield from blocks(axes, each)
            for count in (2, 4, 8) if units else ():
                if units and units.size % count == 0:
                    yield from blocks((*axes, units), (*each, units.size // count))
