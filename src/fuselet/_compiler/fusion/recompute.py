"""Asks the cost model whether a value is better stored or computed again by each of its readers.

    y = x.T[ids]      =>      t = x.T         (a tiled kernel, which reads whole sectors)
                              y = t[ids]

The first choice comes from counting instructions, which takes no time but cannot see how a kernel
will go through memory. So each kernel that comes out far from its floor, or that stores more than
it reads, is fused again with one of its values decided the other way. The fastest way is kept.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property

from fuselet._compiler.cost.model import Choice
from fuselet._compiler.fusion.fuser import Fuser
from fuselet._compiler.fusion.group import FusionGroup
from fuselet._compiler.fusion.profit import Profit, Unit, has_own_kernel
from fuselet._compiler.lowering.graph import Graph
from fuselet._compiler.lowering.materialize import required
from fuselet._core.program import Variable
from fuselet._primitives.elementwise import Elementwise
from fuselet._primitives.movement import Broadcast, Reshape
from fuselet._transforms.edit import variables

_MOST_GROWTH = 1.25  # A padded array is a little larger than its source.
_MOST_TRIALS = 8  # For each kernel.
_MOST_INLINED = 64  # A longer chain of operations stays cut where it is.

# The work of the equations at some positions, given the values that are materialised.
Builder = Callable[[set[Variable], Iterable[int]], Sequence[Unit]]


def _groups(fuser: Fuser) -> list[FusionGroup]:
    groups = (task for task in fuser.tasks() if isinstance(task, FusionGroup))
    return [x for x in groups if not any(n.is_gemv or has_own_kernel(n) for n in x.nodes)]


class _Reviser:
    def __init__(self, graph: Graph, materialized: set[Variable], fuser: Fuser, build: Builder):
        self.graph, self.materialized, self.build = graph, materialized, build
        self.profit, self.groups, self.tuning = fuser.profit, _groups(fuser), graph.tuning
        self.owners = {x: group for group in self.groups for x in group.made}

    @cached_property
    def required(self) -> set[Variable]:
        return required(self.graph)

    @cached_property
    def positions(self) -> dict[Variable, int]:
        return {x: n for n, e in enumerate(self.graph.program.equations) for x in e.outputs}

    @cached_property
    def consumers(self) -> dict[Variable, list[Variable]]:
        found: dict[Variable, list[Variable]] = defaultdict(list)
        for _, inputs, outputs, _ in self.graph.program.equations:
            for x in variables(inputs):
                found[x].extend(outputs)
        return found

    def _operands(self, value: Variable) -> Sequence[Variable]:
        return variables(self.graph.producers[value].inputs)

    def _reached(
        self, starts: Iterable[Variable], step: Callable[[Variable], Sequence[Variable]]
    ) -> list[Variable]:
        """The values that steps lead to, up to and including the nearest materialised ones."""
        found: dict[Variable, None] = {}
        pending = [y for x in starts for y in step(x)]
        while pending:
            if (x := pending.pop()) not in found:
                found[x] = None
                pending += () if x in self.materialized else step(x)
        return list(found)

    def _may_store(self, group: FusionGroup) -> Iterator[Variable]:
        """The values on either side of a change of index. Each costs about one more array."""
        inlined = [
            x for x in self._reached(group.made, self._operands) if x not in self.materialized
        ]
        largest = max(x.type.nbytes for x in (*group.reads, *group.made))
        most = min(_MOST_GROWTH * largest, self.tuning.revision_max_bytes)
        for value in (*group.made, *inlined):
            primitive, inputs, *_ = self.graph.producers[value]
            if not isinstance(primitive, Elementwise | Reshape):
                for x in map(self.graph.unshaped, (value, *variables(inputs))):
                    if x not in self.materialized and not self.graph.producer(x, Broadcast):
                        yield from [x] * (x.type.size > 1 and x.type.nbytes <= most)

    def _may_recompute(self, value: Variable) -> bool:
        if value not in self.owners or value in self.required:
            return False
        both_ways = (
            self._reached([value], x) for x in (self._operands, self.consumers.__getitem__)
        )
        return sum(map(len, both_ways)) <= _MOST_INLINED

    def _expansions(self, group: FusionGroup) -> list[Variable]:
        """The results that are much larger than all that their kernel reads."""
        read = sum(x.type.nbytes for x in group.reads)
        return [x for x in group.made if x.type.nbytes > 2 * read and self._may_recompute(x)]

    def _options(self, group: FusionGroup) -> list[Variable]:
        recomputed = filter(self._may_recompute, (*group.made, *group.reads))
        options = dict.fromkeys([*self._may_store(group), *recomputed])
        return sorted(options, key=lambda x: -x.type.size)[:_MOST_TRIALS]

    def _affected(self, value: Variable) -> set[FusionGroup] | None:
        """The kernels that read a value, and those that its own could join. None if one of its
        readers is not for the model to judge."""
        readers = [
            x for x in self._reached([value], self.consumers.__getitem__) if x in self.materialized
        ]
        if not all(x in self.owners for x in readers):
            return None
        sources = (value, *self._reached([value], self._operands))
        return {self.owners[x] for x in (*readers, *sources) if x in self.owners}

    def _microseconds(self, groups: Collection[FusionGroup], changed: set[Variable]) -> float:
        nodes = {node for group in groups for node in group.nodes}
        made = {node.variable for node in nodes}
        outside = (x for x in made if not nodes.issuperset(self.profit.readers[x]))
        needed = {*outside, *filter(self.profit.outputs.__contains__, made)}
        work = self.build(
            self.materialized ^ changed, sorted(self.positions[x] for x in made | changed)
        )
        fuser = Fuser(self.graph.target, (), Profit(work, needed, self.graph.target))
        fuser.add_all(work)
        return sum(fuser.profit.choice(x).microseconds for x in _groups(fuser))

    def _best(self, options: Sequence[Variable]) -> int | None:
        """Which of the options gains most, if any gains enough."""
        gains: dict[int, float] = {}
        times: dict[frozenset[FusionGroup], float] = {}
        for n, value in enumerate(options):
            if groups := frozenset(self._affected(value) or ()):
                now = times[groups] = times.get(groups) or self._microseconds(groups, set())
                gains[n] = now - self._microseconds(groups, {value}) - self._least_gain(now)
        best = max(gains, key=gains.__getitem__, default=None)
        return best if best is not None and gains[best] > 0 else None

    def _least_gain(self, microseconds: float) -> float:
        return self.tuning.revision_min_gain + self.tuning.revision_min_share * microseconds

    def changes(self) -> set[Variable]:
        alike: dict[Choice, list[FusionGroup]] = defaultdict(list)  # Such as repeated layers.
        for group in filter(self.profit.is_estimated, self.groups):
            alike[self.profit.choice(group)].append(group)
        least = self._least_gain(sum(x.microseconds * len(groups) for x, groups in alike.items()))
        changed, taken = set[Variable](), set[FusionGroup]()
        for choice in sorted(alike, key=lambda x: x.floor - x.microseconds):
            groups, is_slow = alike[choice], not choice.is_within(self.tuning.revision_near_floor)
            at_stake = (choice.microseconds - choice.floor * is_slow) * len(groups)
            options = self._options if is_slow else self._expansions
            if at_stake < least or groups[0] in taken:
                continue
            if (best := self._best(options(groups[0]))) is None:
                continue
            for value in (x for group in groups for x in options(group)[best : best + 1]):
                if (affected := self._affected(value)) and taken.isdisjoint(affected):
                    changed.add(value)
                    taken |= affected
        return changed


def better_choices(
    graph: Graph, materialized: set[Variable], fuser: Fuser, build: Builder
) -> set[Variable]:
    """The values to decide the other way. No two of them affect the same kernel."""
    return _Reviser(graph, materialized, fuser, build).changes()
