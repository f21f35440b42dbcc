"""Merges each node with its producers and with other readers of its operands, the largest first.

    m = x.max(1)                              one kernel, which loads each row of x once,
    s = exp(x - m).sum(1)            =>       and keeps m and s on chip
    y = exp(x - m) / s

A reader fuses with a producer if it needs only what the same threads have just computed. Indices
are interned, so that test is a comparison of two objects.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection, Container, Iterable, Sequence
from functools import reduce
from itertools import chain, pairwise
from operator import or_

from fuselet._compiler.fusion.block_reduce import block_layout_of, joined
from fuselet._compiler.fusion.group import Domain, FusionGroup
from fuselet._compiler.fusion.profit import Profit
from fuselet._compiler.kernel_ir.expression import ordered
from fuselet._compiler.kernel_ir.index import Index
from fuselet._compiler.lowering.nodes import KEPT, FusionNode, Task
from fuselet._compiler.plan import Target
from fuselet._compiler.tuning import Tuning
from fuselet._core.program import Variable

_RECENT = 6  # A node is tried with this many earlier readers of an operand, or neighbours.
_MOST_WRITERS = 16  # The readers of a concatenation of more pieces depend on them by a `Junction`.


class Junction(Task):
    """A task that does nothing. Through it, m readers depend on n writers by m + n edges."""

    def __init__(self, last_writer: Task) -> None:
        self.position, self.source = last_writer.position, last_writer.source
        self.reads, self.writes, self.bases = (), (), {}


def drop_unread(tasks: Sequence[Task], outputs: Collection[Variable]) -> None:
    """Stop storing the values that only their own kernel reads, so that they stay on chip."""
    needed = {*outputs, *chain.from_iterable((*t.reads, *t.bases.values()) for t in tasks)}
    for task in tasks:
        task.keep_only(needed)


def _elements(task: Task) -> int:
    return task.domain.rows * task.domain.columns if isinstance(task, FusionGroup) else 0


def _shared_domain(first: FusionGroup, second: FusionGroup) -> Domain | None:
    if second.reduces and not first.reduces:
        first, second = second, first
    if not first.reduces or second.reduces:
        return first.domain if first.domain == second.domain else None
    rows, columns = first.domain
    per_row = first.reduces_rows and second.domain.columns == rows
    return first.domain if per_row or second.domain.columns == rows * columns else None


def _fits_on_chip(nodes: Sequence[FusionNode], domain: Domain, tuning: Tuning) -> bool:
    expressions = sum(node.expression_count for node in nodes)
    if len(nodes) > tuning.fusion_max_nodes or expressions > tuning.fusion_max_expressions:
        return False
    sums = sum(node.is_column_reduction for node in nodes)
    if not sums or all(domain.level(node) != "row" for node in nodes):
        return sums <= 4
    width = domain.columns * (1 if domain.columns % 8 == 0 else 4)  # Odd rows have narrow vectors.
    is_narrow = width <= tuning.fusion_max_columns_with_sums
    return is_narrow and sums * width <= tuning.fusion_max_column_sums


def _reads_in_place(reader: FusionGroup, writer: FusionGroup, domain: Domain) -> bool:
    """Whether the reader needs only what the same threads have just computed."""
    for node in reader.nodes:
        if node.base in writer.made or not domain.can_overwrite(node, writer.nodes):
            return False
        for variable, index in domain.accesses(node, writer.made):
            producer = writer.made[variable]
            is_aligned = index is domain.counters(producer)[KEPT]
            if producer.index or producer.is_column_reduction or not is_aligned:
                return False
    return True


def _share_a_load(first: FusionGroup, second: FusionGroup, domain: Domain) -> bool:
    """Whether both load the same elements in each iteration, so that fusing saves a pass."""
    common = set(first.reads) & set(second.reads)
    loads: list[set[tuple[Variable, Index]]] = [set(), set()]
    for group, found in zip((first, second), loads, strict=True):
        for node in group.nodes:
            for x, index in domain.accesses(node, common):
                found.add((x, domain.element if domain.gathers_from_row(node, x, index) else index))
    return any(index.counters == domain.element.counters for _, index in loads[0] & loads[1])


def _share_work(first: FusionGroup, second: FusionGroup) -> bool:
    """Whether reductions along the same axis compute something alike for each of their terms."""
    works = [
        {
            (x, node.is_column_reduction)
            for node in group.nodes
            for x in (ordered([node.value]) if node.reduction else ())
            if x.kind == "apply" and len(x.counters) == 2
        }
        for group in (first, second)
    ]
    return not works[0].isdisjoint(works[1])


class Fuser:
    """The dependency graph of the tasks, in which merges replace several tasks by one."""

    def __init__(self, target: Target, updated: Container[Variable], profit: Profit) -> None:
        self.target, self.tuning, self.profit = target, target.tuning, profit
        self.updated = updated  # An update is to overwrite each of these.
        self.users: dict[Variable, list[Task]] = defaultdict(list)  # Of those arrays.
        self.updates: dict[Variable, Task] = {}
        self.producers: dict[Task, set[Task]] = {}
        self.consumers: dict[Task, set[Task]] = {}
        self.bits: dict[Task, int] = {}  # A task has one bit for each of its nodes and calls.
        self.known_ancestors: dict[Task, int] = {}  # If a task is here, so are its ancestors.
        self.merged_into: dict[Task, Task] = {}
        self.writers: dict[Variable, list[Task]] = defaultdict(list)
        self.readers: dict[Variable, deque[Task]] = defaultdict(lambda: deque(maxlen=_RECENT))
        self.last_effect: list[Task] = []
        self.count = 0

    def current(self, tasks: Iterable[Task]) -> list[Task]:
        found = []
        for task in tasks:
            while task in self.merged_into:
                task = self.merged_into[task]
            found.append(task)
        return list(dict.fromkeys(found))

    def _link(self, task: Task, bits: int, producers: set[Task], consumers: set[Task]) -> None:
        self.bits[task], self.producers[task], self.consumers[task] = bits, producers, consumers
        for producer in producers:
            self.consumers[producer].add(task)
        for consumer in consumers:
            self.producers[consumer].add(task)
        self._forget_ancestors(consumers)

    def _forget_ancestors(self, tasks: Iterable[Task]) -> None:
        pending = list(tasks)
        while pending:
            if self.known_ancestors.pop(later := pending.pop(), None) is not None:
                pending.extend(self.consumers[later])

    def ancestors(self, task: Task) -> int:
        """The bits of all the tasks that a task depends on.

        They are computed on demand. Merges go through the program in order, and updating all later
        tasks after each merge would take quadratic time.
        """
        known, pending = self.known_ancestors, [task]
        while pending:
            producers = self.producers[last := pending.pop()]
            if last in known:
                continue
            if missing := [producer for producer in producers if producer not in known]:
                pending += [last, *missing]
            else:
                known[last] = reduce(or_, (known[x] | self.bits[x] for x in producers), 0)
        return known[task]

    def replace(self, parts: Sequence[Task], whole: Task) -> None:
        producers = set().union(*map(self.producers.pop, parts)).difference(parts)
        consumers = set().union(*map(self.consumers.pop, parts)).difference(parts)
        for producer in producers:
            self.consumers[producer].difference_update(parts)
        for consumer in consumers:
            self.producers[consumer].difference_update(parts)
        for part in parts:
            self.merged_into[part] = whole
            self.known_ancestors.pop(part, None)
        self._link(whole, sum(map(self.bits.pop, parts)), producers, consumers)

    def would_form_cycle(self, start: Task, end: Task) -> bool:
        """Whether `end` depends on `start` through a third task, which forbids merging them."""
        others = (task for task in self.producers[end] if task is not start)
        return any(self.ancestors(task) & self.bits[start] for task in others)

    def joint_domain(self, first: FusionGroup, second: FusionGroup) -> Domain | str:
        """The domain of one kernel that does the work of both, or the reason that there is none."""
        domain = _shared_domain(first, second)
        if domain is None:
            return "their loops have different shapes"
        nodes = [*first.nodes, *second.nodes]
        transposed = (node for node in nodes if node.stores_transposed)
        if domain.rows > 1 and any(domain.level(node) == "element" for node in transposed):
            return "a transposed copy is made by tiles, not by rows"
        if any(node.contends for node in nodes) and (first.reduces or second.reduces):
            return "a scatter whose updates may collide has a kernel of its own kind"
        if not _fits_on_chip(nodes, domain, self.tuning):
            return "together they would not fit on chip"
        for one, other in (first, second), (second, first):
            if self.would_form_cycle(one, other):
                return "a third step has to run between them"
            if not _reads_in_place(one, other, domain):
                return "one reads elements that other threads write"
        return domain

    def merge(self, first: Task, second: Task, *, for_launches: bool = False) -> FusionGroup | None:
        (first,), (second,) = self.current([first]), self.current([second])
        if not (isinstance(first, FusionGroup) and isinstance(second, FusionGroup)):
            return None
        if first is second or isinstance(domain := self.joint_domain(first, second), str):
            return None
        adjacent = first in self.producers[second] or second in self.producers[first]
        saves = for_launches or adjacent or _share_a_load(first, second, domain)
        if not (saves or _share_work(first, second)):
            return None
        if not self.profit.merge_pays(first, second, domain):
            return None
        self.replace([first, second], merged := FusionGroup([*first.nodes, *second.nodes], domain))
        return merged

    def add_all(self, work: Sequence[FusionNode | Task]) -> None:
        """Add and merge the nodes. Small groups merge last, since a merge may block another."""
        sizes = (unit.size * unit.length for unit in work if isinstance(unit, FusionNode))
        small, postponed = max(sizes, default=0) // self.tuning.negligible_group_ratio, []
        for unit in work:
            if isinstance(unit, FusionNode):
                self.profit.orient(unit)
            for pair in self._add(unit):
                if all(_elements(task) <= small for task in self.current(pair)):
                    postponed.append(pair)
                else:
                    self.merge(*pair)
        for pair in postponed:
            self.merge(*pair)
        self._merge_block_reductions()

    def _merge_block_reductions(self) -> None:
        """Fuse each reduction of blocks that span rows with the other work on its matrix."""
        for first in self.tasks():
            block_layout = block_layout_of(first) if isinstance(first, FusionGroup) else None
            if not (block_layout and first in self.producers and (matrix := block_layout.matrix)):
                continue
            assert isinstance(first, FusionGroup)
            if (fused := joined(matrix, first, self.tuning)) is None:
                continue
            task: Task = first
            if fused.stores_transposed:
                self.replace([first], task := fused)
            for other in self._sharing(task, block_layout.size):
                if self.would_form_cycle(task, other) or self.would_form_cycle(other, task):
                    continue
                if (whole := joined(fused, other, self.tuning)) and whole.stores_transposed:
                    self.replace([task, other], task := (fused := whole))

    def _sharing(self, task: Task, size: int) -> list[FusionGroup]:
        """The groups that write or read one of a task's arrays of at least `size` elements."""
        arrays = [x for x in (*task.reads, *task.writes) if x.type.size >= size]
        users = self.current(user for x in arrays for user in (*self.writers[x], *self.readers[x]))
        return [user for user in users if isinstance(user, FusionGroup) and user is not task]

    def _awaited(self, variable: Variable) -> list[Task]:
        """The tasks that the readers of a variable depend on."""
        if len(writers := self.writers[variable]) > _MOST_WRITERS:
            junction = Junction(writers[-1])
            self._link(junction, 1 << self.count, set(self.current(writers)), set())
            self.count += 1
            writers[:] = [junction]
        return writers

    def _add(self, unit: FusionNode | Task) -> list[tuple[Task, Task]]:
        """Add a task, and pair it with its candidates for merging, the best first."""
        task: Task = FusionGroup([unit], Domain.of(unit)) if isinstance(unit, FusionNode) else unit
        needed = sorted([*task.reads, *task.bases.values()], key=lambda x: -x.type.nbytes)
        producers = [writer for variable in needed for writer in self._awaited(variable)]
        siblings = [reader for variable in needed for reader in reversed(self.readers[variable])]
        if task.has_effects:
            producers, self.last_effect = producers + self.last_effect, [task]
        self._link(task, 1 << self.count, set(self.current(producers)), set())
        self.count += 1
        self._order_updates(task)
        for variable in task.writes:
            self.writers[variable].append(task)
        if not isinstance(task, FusionGroup):
            return []
        for variable in task.reads:
            if variable.type.size > 1:
                self.readers[variable].append(task)
        return [(other, task) for other in self.current([*producers, *siblings])]

    def _order_updates(self, task: Task) -> None:
        """Have each update wait for the other users of its array, unless they wait for it."""
        for x in filter(self.updated.__contains__, (*task.reads, *task.bases.values())):
            if x in task.bases.values():
                self.updates[x] = task
            self.users[x].append(task)
            for update in self.current([self.updates[x]] if x in self.updates else []):
                for user in self.current(self.users[x] if update is task else [task]):
                    if user is not update and not self.ancestors(user) & self.bits[update]:
                        self.producers[update].add(user)
                        self.consumers[user].add(update)
                        self._forget_ancestors([update])

    def merge_neighbours(self) -> None:
        """Merge nearby small groups of one size, to save a launch even if they share no data.

        Reductions that need only inputs and each other go first, and merge at any distance. So the
        tables of each layer's mask take a few launches in all, and are out of the layers' way.
        """
        early, alike = 0, defaultdict[Domain, list[Task]](list)
        for group in self._small_groups():
            if group.reduces and not self.ancestors(group) & ~early:
                early |= self.bits[group]
                alike[group.domain].append(group)
        batched = [group for groups in alike.values() if len(groups) > 1 for group in groups]
        for earlier, later in pairwise(batched):
            self.merge(earlier, later, for_launches=True)
        recent, done = deque[Task](maxlen=_RECENT), set(self.current(batched))
        for task in self._small_groups():
            if task not in done:
                for other in self.current(reversed(recent)):
                    task = self.merge(other, task, for_launches=True) or task
                recent.append(task)

    def _small_groups(self) -> list[FusionGroup]:
        most = self.tuning.launch_bound_elements
        groups = (
            x for x in self.tasks() if isinstance(x, FusionGroup) and 0 < _elements(x) <= most
        )
        return [group for group in groups if not any(node.is_gemv for node in group.nodes)]

    def tasks(self) -> list[Task]:
        return sorted(self.producers, key=self.rank)

    def rank(self, task: Task) -> tuple[int, int]:
        return task.position, self.bits[task].bit_length()
