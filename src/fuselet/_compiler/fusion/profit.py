"""Asks the cost model whether a merge pays, and which way round a reduction should run.

s = x.sum(1)                =>      one kernel for x: f32[4096, 1024], but three for
y = x / s[:, None]                  x: f32[2, 4194304], whose two rows would leave most SMs idle
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Hashable, Sequence
from dataclasses import replace
from itertools import compress

from fuselet._compiler.cost.model import Choice, cheapest, usual
from fuselet._compiler.cost.workload import Region, regions
from fuselet._compiler.fusion.group import Domain, FusionGroup
from fuselet._compiler.kernel_ir.expression import KernelBody
from fuselet._compiler.kernel_ir.index import Index
from fuselet._compiler.lowering.nodes import FusionNode, Task
from fuselet._compiler.plan import Target
from fuselet._core.program import Variable

_MAX_LOOKAHEAD = 3
_NEAR_FLOOR = 1.6  # A kernel within this factor of its floor is left as it is.
_FAR_FROM_FLOOR = 2.0

Unit = FusionNode | Task
_Kernel = tuple[KernelBody, tuple[Region, ...], Target]


def _form(index: Index | None) -> Hashable:
    """An index without the variables that it loads from."""
    return index and tuple((term.order, term.high, weight) for term, weight in index.terms)


def has_own_kernel(node: FusionNode) -> bool:
    """Whether it may yet go to a quantiser's kernel, of which the model knows nothing."""
    layout = node.block_layout
    return node.stores_transposed or bool(layout and (layout.matrix or not node.reduction))


class Profit:
    def __init__(self, work: Sequence[Unit], outputs: Container[Variable], target: Target) -> None:
        self.outputs, self.target, self.tuning = outputs, target, target.tuning
        self.readers: dict[Variable, list[Unit]] = defaultdict(list)
        for unit in work:
            bases = unit.bases.values() if isinstance(unit, Task) else [unit.base]
            for variable in filter(None, (*unit.reads, *bases)):
                self.readers[variable].append(unit)
        self.shapes: dict[FusionNode, int] = {}
        self.shape_numbers: dict[Hashable, int] = {}
        self.kernels: dict[Hashable, _Kernel] = {}

    def _shape(self, node: FusionNode) -> int:
        """A number that the same node of each repeated layer shares."""
        if node not in self.shapes:
            loads = tuple((_form(x.index), x.detail.type) for x in node.loads)
            key = node.variable.type, node.length, node.expression_count, _form(node.index), loads
            self.shapes[node] = self.shape_numbers.setdefault(key, len(self.shape_numbers))
        return self.shapes[node]

    def _kernel(self, nodes: Sequence[FusionNode], domain: Domain) -> _Kernel:
        """The kernel of some nodes, which store whatever other work reads."""
        nodes, own = sorted(nodes, key=lambda node: node.position), set(nodes)
        stored = tuple(
            x.variable in self.outputs or not own.issuperset(self.readers[x.variable])
            for x in nodes
        )
        key = domain, stored, *((self._shape(x), x.is_column_reduction) for x in nodes)
        if key not in self.kernels:
            group = FusionGroup(nodes, domain)
            group.writes = [x.variable for x in compress(nodes, stored)] or group.writes
            body, arguments = group.body()
            where = regions((x, start, x.type.size) for x, start in arguments)
            self.kernels[key] = body, where, self.target
        return self.kernels[key]

    def _is_small(self, domain: Domain) -> bool:
        return domain.rows * domain.columns <= self.tuning.unestimated_elements

    def is_estimated(self, group: FusionGroup) -> bool:
        return group.domain.rows * group.domain.columns > self.tuning.large_elements

    def choice(self, group: FusionGroup) -> Choice:
        return cheapest(*self._kernel(group.nodes, group.domain))

    def merge_pays(self, first: FusionGroup, second: FusionGroup, domain: Domain) -> bool:
        nodes = [*first.nodes, *second.nodes]
        if self._is_small(domain) or any(map(has_own_kernel, nodes)):
            return True
        together = self._kernel(nodes, domain)
        if usual(*together).is_within(_NEAR_FLOOR):
            return True
        apart = [self._kernel(x.nodes, x.domain) for x in (first, second)]
        margin = self.tuning.fusion_margin
        if usual(*together).microseconds <= margin * sum(usual(*x).floor for x in apart):
            return True
        # Far from its floor, a kernel tends to be slower than its estimate.
        merged = cheapest(*together)
        margin = margin if merged.is_within(_FAR_FROM_FLOOR) else 1 / margin
        return merged.microseconds <= margin * sum(cheapest(*x).microseconds for x in apart)

    def orient(self, node: FusionNode) -> None:
        """Make a reduction one along rows or one down columns, whichever is faster.

        Only a row kernel can fuse the work that needs its results, so short rows get a bonus.
        """
        if not node.reduction or node.is_gemv or has_own_kernel(node) or node.size == 1:
            return
        if self._is_small(Domain.of(node)):
            return
        is_short = node.is_column_reduction and node.length <= self.tuning.short_row_max_length
        now = self._kernel([node], Domain.of(node))
        if not is_short and usual(*now).is_within(_NEAR_FLOOR):
            return
        turned = replace(node, is_column_reduction=not node.is_column_reduction)
        time = cheapest(*self._kernel([turned], Domain.of(turned))).microseconds
        margin = self.tuning.fusion_margin ** (2 if is_short and self._is_broadcast(node) else -2)
        if time < cheapest(*now).microseconds * margin:
            node.is_column_reduction = turned.is_column_reduction

    def _is_broadcast(self, reduction: FusionNode) -> bool:
        """Whether its results go back to each of its elements, as in a softmax or a norm."""
        pending, elements = [reduction], reduction.size * reduction.length
        for _ in range(_MAX_LOOKAHEAD):
            readers = (x for node in pending for x in self.readers[node.variable])
            pending = [x for x in readers if isinstance(x, FusionNode)]
            if any(x.size * x.length == elements for x in pending):
                return True
            pending = [x for x in pending if x.size == reduction.size]
        return False
