"""Layers with a custom backward pass, and fused operations that replace a run of layers.

An ordinary layer can act as an operation too. Its residuals are its inputs, and its backward pass
is its VJP at those inputs. `jit` removes the forward work that this repeats.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from fuselet._api.autodiff import vjp, zero_tangent
from fuselet._api.custom import custom_vjp
from fuselet._core import config, pytree
from fuselet._core.array import as_array
from fuselet._core.source import located
from fuselet._module import Module, named_leaves
from fuselet.layers._needs import MakeExtraOutput, needs_of


class Operation(Module):
    """A layer with a `forward` and a `backward` of its own.

    >>> from fuselet import fusion, grad
    >>> class ReverseGradient(fusion.Operation):
    ...     def forward(self, x):
    ...         return x, None
    ...
    ...     def backward(self, residuals, dy):
    ...         return (-dy,), None
    >>> float(grad(ReverseGradient())(2.0))
    -1.0
    """

    def forward(self, *xs: Any) -> tuple[Any, Any]:
        """The result, and the residuals: any pytree that `backward` needs."""
        raise NotImplementedError(located(f"{type(self).__name__} does not define `forward`."))

    def backward(self, residuals: Any, dy: Any) -> tuple[Any, Any]:
        """A tuple with each input's gradient, and the gradients of the parameters.

        The latter are None, a dict by dotted path, or a module like this one.
        """
        raise NotImplementedError(located(f"{type(self).__name__} does not define `backward`."))

    def __call__(self, *xs: Any) -> Any:
        return _apply(config.context().quantization, self, xs)


class FusedOperation(Operation):
    """Stands for the layers `ops`, and overrides `forward`, `backward` or both.

    Its inputs are the first layer's and then the extra inputs of the others. Its residuals and its
    parameter gradients are tuples, with an entry for each of `ops`.
    """

    _may_repeat = True

    ops: tuple[Any, ...]

    def __init__(self, ops: Iterable[Any]) -> None:
        self.ops = tuple(inner for op in ops for inner in layers_in(op))
        if not self.ops:
            raise ValueError(located("a FusedOperation stands for at least one layer."))
        for op in self.ops:
            needs = needs_of(type(op).__call__)
            if needs.key or needs.state or isinstance(op, MakeExtraOutput):
                reason = "it has a key, a state or an extra output"
                raise ValueError(located(f"a {type(op).__name__} cannot be fused: {reason}."))

    def forward(self, *xs: Any) -> tuple[Any, Any]:
        return run_forward(self.ops, xs)

    def backward(self, residuals: Any, dy: Any) -> tuple[Any, Any]:
        return run_backward(self.ops, residuals, dy)


def layers_in(op: Any) -> tuple[Any, ...]:
    """The layers that a fused operation stands for; any other stands for itself."""
    return op.ops if isinstance(op, FusedOperation) else (op,)


def count_extra_inputs(op: Any) -> int:
    """How many inputs a layer takes beyond the first."""
    if isinstance(op, FusedOperation):
        return sum(map(count_extra_inputs, op.ops))
    return needs_of(type(op).forward if isinstance(op, Operation) else type(op).__call__).inputs


def _pair(op: Any, method: str, returned: Any) -> tuple[Any, Any]:
    if not (isinstance(returned, tuple | list) and len(returned) == 2):
        wanted = "(y, residuals)" if method == "forward" else "(dxs, parameter gradients)"
        raise TypeError(located(f"{type(op).__name__}.{method} must return {wanted}."))
    first, second = returned
    if isinstance(op, FusedOperation):
        second = (None,) * len(op.ops) if second is None else second
        if not isinstance(second, tuple | list) or len(second) != len(op.ops):
            entries = f"an entry for each of its {len(op.ops)} layers"
            raise TypeError(located(f"{type(op).__name__}.{method} must return {entries}."))
    return first, second


def _forward(op: Any, xs: Sequence[Any]) -> tuple[Any, Any]:
    return _pair(op, "forward", op.forward(*xs)) if isinstance(op, Operation) else (op(*xs), xs)


def _backward(op: Any, residuals: Any, dy: Any) -> tuple[tuple[Any, ...], Any]:
    if not isinstance(op, Operation):
        gradient, *shares = vjp(lambda layer, *xs: layer(*xs), op, *residuals)[1](dy)
        return tuple(shares), gradient
    dxs, gradient = _pair(op, "backward", op.backward(residuals, dy))
    return tuple(dxs) if isinstance(dxs, tuple | list) else (dxs,), gradient


def run_forward(ops: Sequence[Any], xs: Sequence[Any]) -> tuple[Any, tuple[Any, ...]]:
    """Run layers and fused operations in order. Returns the result and each layer's residuals."""
    x, extras = xs[0], iter(xs[1:])
    residuals: list[Any] = []
    for op in ops:
        x, saved = _forward(op, (x, *islice(extras, count_extra_inputs(op))))
        residuals += saved if isinstance(op, FusedOperation) else [saved]
    return x, tuple(residuals)


def run_backward(ops: Sequence[Any], residuals: Sequence[Any], dy: Any) -> tuple[Any, Any]:
    """The gradients of the inputs, and those of each layer's parameters."""
    end = len(residuals)
    extras: tuple[Any, ...] = ()
    gradients: tuple[Any, ...] = ()
    for op in reversed(ops):
        fused, start = isinstance(op, FusedOperation), end - len(layers_in(op))
        (dy, *shares), own = _backward(op, residuals[start:end] if fused else residuals[start], dy)
        end, extras, gradients = start, (*shares, *extras), (*(own if fused else [own]), *gradients)
    return (dy, *extras), gradients


def _by_path(op: Any, gradient: Any) -> Mapping[str, Any]:
    if not isinstance(op, FusedOperation):
        return named_leaves(gradient)
    layers = enumerate(map(named_leaves, gradient))
    return {f"ops.{k}.{path}": x for k, leaves in layers for path, x in leaves.items()}


def _as_module(op: Operation, gradient: Any) -> Any:
    """Parameter gradients in the form of the module, with zeros for those left out."""
    given, leaves = _by_path(op, gradient), named_leaves(op)
    if unknown := [path for path in given if path not in leaves]:
        known = f"its parameters are {list(leaves)}"
        raise ValueError(located(f"{type(op).__name__}.backward names {unknown}, but {known}."))
    return pytree.flatten(op)[1].unflatten(
        [given[k] if k in given else zero_tangent(as_array(x).type) for k, x in leaves.items()]
    )


def _primal(quantization: Any, op: Operation, xs: tuple[Any, ...]) -> Any:
    return _forward_rule(quantization, op, xs)[0]


def _forward_rule(quantization: Any, op: Operation, xs: tuple[Any, ...]) -> tuple[Any, Any]:
    with config.override(quantization=quantization):
        y, residuals = _forward(op, xs)
    return y, (op, xs, residuals)


def _backward_rule(quantization: Any, saved: Any, dy: Any) -> tuple[Any, ...]:
    op, xs, residuals = saved
    with config.override(quantization=quantization):
        dxs, gradient = _backward(op, residuals, dy)
    if len(dxs) != len(xs):
        counts = f"{len(dxs)} gradients for {len(xs)} inputs"
        raise TypeError(located(f"{type(op).__name__}.backward returned {counts}."))

    def or_zeros(x: Any, dx: Any) -> Any:
        return pytree.tree_map(lambda x: zero_tangent(as_array(x).type), x) if dx is None else dx

    return _as_module(op, gradient), tuple(map(or_zeros, xs, dxs))


_apply = custom_vjp(_primal, nondiff_argnums=(0,))
_apply.defvjp(_forward_rule, _backward_rule)
