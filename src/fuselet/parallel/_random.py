"""Named streams of random keys, which ranks either share or have for themselves."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from fuselet import lax, random
from fuselet._core.array import Array
from fuselet._core.source import located
from fuselet._module import Module, field


class RNGTracker(Module):
    """A pytree of keys by name. Its methods return the next tracker."""

    states: dict[str, Array] = field(trainable=False, default_factory=dict)
    seeds: tuple[int, ...] = field(static=True, default=())

    def add(self, name: str, seed: int) -> RNGTracker:
        """A tracker with one more stream. Its name and its seed must both be new."""
        if name in self.states or seed in self.seeds:
            raise ValueError(located(f"the name {name!r} or the seed {seed} is already in use."))
        return RNGTracker(self.states | {name: random.key(seed)}, (*self.seeds, seed))

    def fork(
        self, name: str = "model-parallel-rng", axis_name: Hashable = None
    ) -> tuple[Array, RNGTracker]:
        """A fresh key from a stream. With an `axis_name`, each rank along it gets its own."""
        if name not in self.states:
            raise KeyError(located(f"there is no stream {name!r}: add it to {list(self.states)}."))
        state, key = random.split(self.states[name])
        if axis_name is not None:
            key = random.fold_in(key, lax.axis_index(axis_name))
        return key, self.set_states(self.states | {name: state})

    def get_states(self) -> dict[str, Array]:
        """The current key of each name."""
        return dict(self.states)

    def set_states(self, states: Mapping[str, Array]) -> RNGTracker:
        """A copy that holds these keys, as `get_states` gave them."""
        return RNGTracker(dict(states), self.seeds)

    def reset(self) -> RNGTracker:
        """A tracker without streams."""
        return RNGTracker()
