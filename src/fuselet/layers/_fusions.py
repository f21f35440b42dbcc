"""The rules by which a `Sequential` replaces runs of its layers, for each direction separately."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

from fuselet._core.caches import clear_caches
from fuselet._core.source import located
from fuselet.layers._operations import FusedOperation, layers_in, run_backward, run_forward
from fuselet.quant import _context

Rule = Callable[..., Sequence[Any]]


class Registration:
    """A rule that applies until `remove` is called."""

    def __init__(self, rule: Rule, registry: list[Registration], prepend: bool) -> None:
        if not callable(rule):
            raise TypeError(located(f"a fusion rule is `rule(ops, *, recipe)`, not {rule!r}."))
        self.rule, self._registry = rule, registry
        registry.insert(0 if prepend else len(registry), self)
        clear_caches()

    def remove(self) -> None:
        """Stop applying the rule. Removing it again does nothing."""
        if self in self._registry:
            self._registry.remove(self)
            clear_caches()


_forward: list[Registration] = []
_backward: list[Registration] = []


def register_forward_fusion(rule: Rule, prepend: bool = False) -> Registration:
    """Make every `Sequential` run `rule(ops, recipe=...)` in place of `ops` in the forward pass.

    The rule returns the list with some runs replaced by `FusedOperation`s. Rules apply in the order
    of registration, or this one first with `prepend`. Functions are traced again afterwards.
    """
    return Registration(rule, _forward, prepend)


def register_backward_fusion(rule: Rule, prepend: bool = False) -> Registration:
    """As `register_forward_fusion`, for the backward pass. The layers come in forward order."""
    return Registration(rule, _backward, prepend)


class _Regrouped(FusedOperation):
    """A run of layers that is grouped differently in the forward and the backward pass."""

    forwards: tuple[Any, ...]
    backwards: tuple[Any, ...]

    def __init__(self, forwards: Sequence[Any], backwards: Sequence[Any]) -> None:
        super().__init__(forwards)
        self.forwards, self.backwards = tuple(forwards), tuple(backwards)

    def forward(self, *xs: Any) -> tuple[Any, Any]:
        return run_forward(self.forwards, xs)

    def backward(self, residuals: Any, dy: Any) -> tuple[Any, Any]:
        return run_backward(self.backwards, residuals, dy)


def _by_start(registry: Sequence[Registration], layers: Sequence[Any]) -> dict[int, Any]:
    """The operations that the rules return, each keyed by the position of its first layer."""
    ops: Sequence[Any] = layers
    wanted = [id(layer) for op in layers for layer in layers_in(op)]
    for registration in registry:
        ops = registration.rule(list(ops), recipe=_context.current().recipe)
        if ops is None or [id(layer) for op in ops for layer in layers_in(op)] != wanted:
            name = getattr(registration.rule, "__name__", registration.rule)
            duty = "return the layers that it got, in order, with runs inside FusedOperations"
            raise ValueError(located(f"the fusion rule `{name}` must {duty}."))
    return dict(zip(accumulate((len(layers_in(op)) for op in ops), initial=0), ops, strict=False))


def fused(layers: Sequence[Any]) -> list[tuple[int, Any]]:
    """The layers to call, with their positions. Runs that overlap become one operation."""
    if not (_forward or _backward):
        return list(enumerate(layers))
    # Numbers count the layers inside each FusedOperation. A cut is a boundary in both directions.
    own, forwards, backwards = (_by_start(rules, layers) for rules in ((), _forward, _backward))
    positions = {start: position for position, start in enumerate(own)}
    cuts = [start for start in own if start in forwards and start in backwards]
    parts = []
    for start, end in pairwise([*cuts, sum(len(layers_in(op)) for op in layers)]):
        sides = [[op for at, op in s.items() if start <= at < end] for s in (forwards, backwards)]
        untouched = all(len(side) == 1 and side[0] is own[start] for side in sides)
        parts.append((positions[start], own[start] if untouched else _Regrouped(*sides)))
    return parts
