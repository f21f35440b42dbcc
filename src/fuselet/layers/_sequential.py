"""A chain of layers, which hands each the key, the state and the extra inputs that it asks for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Never, overload

from fuselet import random
from fuselet._core.array import Array
from fuselet._core.source import located
from fuselet._module import Module, field, fields_of
from fuselet.layers._fusions import fused
from fuselet.layers._needs import MakeExtraOutput, Needs, needs_of
from fuselet.layers._operations import Operation, count_extra_inputs


class Lambda(Module):
    """A function of one argument as a layer."""

    fn: Callable[[Any], Any] = field(static=True)

    def __call__(self, x: Any) -> Any:
        return self.fn(x)


class AddExtraInput(Module):
    """Adds the next of a `Sequential`'s extra inputs."""

    def __call__(self, x: Array, extra: Array) -> Array:
        return x + extra


def _needs(layer: Any) -> Needs:
    if isinstance(layer, Sequential):
        return Needs(sum(_needs(inner).inputs for inner in layer), True, True)
    if isinstance(layer, Operation):
        return Needs(count_extra_inputs(layer), False, False)
    return needs_of(type(layer).__call__)


def _emitted(layer: Any) -> int:
    """How many extra outputs a layer has."""
    if isinstance(layer, Sequential):
        return sum(map(_emitted, layer))
    return int(isinstance(layer, MakeExtraOutput))


class Sequential(Module):
    """Layers, or plain functions, applied one after another. It can be indexed and sliced.

    A layer whose `__call__` has a parameter `key` gets a key of its own. One with a parameter
    `state` gets the state and returns `(y, state)`. Its other required parameters are filled from
    the extra inputs, in order. A call returns `y`, or `(y, *extra_outputs)`, with the state last
    if one was given.

    >>> import fuselet.numpy as jnp
    >>> from fuselet import layers, random
    >>> linear = layers.Linear(8, 3, key=random.key(0))
    >>> model = layers.Sequential([linear, layers.Dropout(), jnp.tanh])
    >>> model(jnp.ones((5, 8)), key=random.key(1)).shape
    (5, 3)
    >>> sorted(model.state_dict())
    ['0.bias', '0.weight']
    """

    def __init__(self, layers: Iterable[Callable[..., Any]] = (), *more: Never) -> None:
        if more or not isinstance(layers, Iterable):
            raise TypeError(located("Sequential takes one list of layers: Sequential([a, b])."))
        for position, layer in enumerate(layers):
            if isinstance(layer, type) and issubclass(layer, Module):
                raise TypeError(located(f"layer {position} is a class: write {layer.__name__}()."))
            if not callable(layer):
                raise TypeError(located(f"layer {position} cannot be called: it is {layer!r}."))
            # Fields named by position give PyTorch's paths, such as `features.0.weight`.
            setattr(self, str(position), layer if isinstance(layer, Module) else Lambda(layer))

    @property
    def layers(self) -> tuple[Any, ...]:
        """The layers, in the order in which they are applied."""
        return tuple(layer for name, layer in fields_of(self).items() if name.isdigit())

    @overload
    def __call__(
        self, x: Any, *extra_inputs: Any, state: None = None, key: Array | None = None
    ) -> Array | Any: ...  # Plain functions among the layers may give something else.
    @overload
    def __call__(
        self, x: Any, *extra_inputs: Any, state: Any, key: Array | None = None
    ) -> tuple[Any, ...]: ...
    def __call__(
        self, x: Any, *extra_inputs: Any, state: Any = None, key: Array | None = None
    ) -> Any:
        if len(extra_inputs) != (wanted := _needs(self).inputs):
            raise TypeError(
                located(f"these layers take {wanted} extra inputs, but got {len(extra_inputs)}.")
            )
        inputs, outputs = iter(extra_inputs), []
        for position, layer in fused(self.layers):
            needs, options = _needs(layer), {}
            if needs.key:
                options["key"] = None if key is None else random.fold_in(key, position)
            if needs.state:
                options["state"] = state
            x = layer(x, *[next(inputs) for _ in range(needs.inputs)], **options)
            emitted = _emitted(layer)
            stateless_chain = state is None and isinstance(layer, Sequential)
            if emitted or (needs.state and not stateless_chain):
                x, *rest = x
                outputs += rest[:emitted]
                state = rest[emitted] if len(rest) > emitted else state
        results = x, *outputs, *([] if state is None else [state])
        return results if len(results) > 1 else x

    def add(self, layer: Callable[..., Any]) -> Sequential:
        """A new chain, with one more layer at its end."""
        return self._of([*self.layers, layer])

    def _of(self, layers: Iterable[Any]) -> Sequential:
        chain = Sequential(layers)
        return chain if self.training else chain.eval()

    @overload
    def __getitem__(self, index: slice) -> Sequential: ...
    @overload
    def __getitem__(self, index: int) -> Any: ...
    def __getitem__(self, index: int | slice) -> Any:
        return self._of(self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)
