"""Optimisers as three functions: `init(params)`, `update(step, grads, state)`, `get_params(state)`.

Each is written for one array, and `optimizer` extends it to pytrees. A step size is a number or a
function of the step.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce, wraps
from typing import Any, NamedTuple

from fuselet import numpy as xp
from fuselet._api.registration import register_pytree_node
from fuselet._core import pytree
from fuselet._core.array import Array
from fuselet._core.pytree import PyTreeDef
from fuselet._core.source import located

__all__ = [
    "JoinPoint", "Optimizer", "OptimizerState", "adagrad", "adam", "adamax", "clip_grads",
    "constant", "exponential_decay", "inverse_time_decay", "l2_norm", "make_schedule", "momentum",
    "nesterov", "optimizer", "pack_optimizer_state", "piecewise_constant", "polynomial_decay",
    "rmsprop", "rmsprop_momentum", "sgd", "sm3", "unpack_optimizer_state",
]  # fmt: skip

_Schedule = Callable[[Any], Any]


class OptimizerState(NamedTuple):
    """For each parameter, the leaves and the structure of its state; and the parameters' tree."""

    packed_state: Any
    tree_def: PyTreeDef
    subtree_defs: tuple[PyTreeDef, ...]


register_pytree_node(
    OptimizerState,
    lambda state: ((state.packed_state,), state[1:]),
    lambda structures, children: OptimizerState(children[0], *structures),
)


class Optimizer(NamedTuple):
    """The three functions of an optimiser."""

    init_fn: Callable[[Any], OptimizerState]
    update_fn: Callable[[Any, Any, OptimizerState], OptimizerState]
    params_fn: Callable[[OptimizerState], Any]


class JoinPoint:
    """A leaf that holds the state of one parameter, as its `subtree`."""

    def __init__(self, subtree: Any) -> None:
        self.subtree = subtree

    def __iter__(self) -> Any:
        yield self.subtree


def _packed(states: Sequence[Any], structure: PyTreeDef) -> OptimizerState:
    flat = [pytree.flatten(state) for state in states]
    return OptimizerState(tuple(x for x, _ in flat), structure, tuple(x for _, x in flat))


def _states(state: OptimizerState) -> list[Any]:
    return list(map(PyTreeDef.unflatten, state.subtree_defs, state.packed_state))


def optimizer(opt_maker: Callable[..., Any]) -> Callable[..., Optimizer]:
    """Turn a function that makes an optimiser of one array into one for pytrees."""

    @wraps(opt_maker)
    def make(*args: Any, **kwargs: Any) -> Optimizer:
        start, advance, parameter = opt_maker(*args, **kwargs)

        def init(params: Any) -> OptimizerState:
            leaves, structure = pytree.flatten(params)
            return _packed(list(map(start, leaves)), structure)

        def update(step: Any, grads: Any, state: OptimizerState) -> OptimizerState:
            leaves, structure = pytree.flatten(grads)
            if structure != state.tree_def:
                problem = f"the gradients are a {structure}, but the parameters a {state.tree_def}."
                raise TypeError(located(problem))
            pairs = zip(leaves, _states(state), strict=True)
            new = _packed([advance(step, *pair) for pair in pairs], structure)
            if new.subtree_defs != state.subtree_defs:
                raise TypeError(
                    located("an optimiser's update changed the structure of its state.")
                )
            return new

        def get_params(state: OptimizerState) -> Any:
            return state.tree_def.unflatten(map(parameter, _states(state)))

        return Optimizer(init, update, get_params)

    return make


def _with_buffers(count: int, step_size: Any, rule: Callable[..., tuple[Any, ...]]) -> Any:
    """An optimiser whose state is the parameter, then buffers that start at zero.

    `rule(step, rate, gradient, *buffers)` gives what to subtract, then the new buffers.
    """
    schedule = make_schedule(step_size)

    def update(step: Any, gradient: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        change, *buffers = rule(step, schedule(step), gradient, *state[1:])
        return state[0] - change, *buffers

    return lambda x: (x, *[xp.zeros_like(x) for _ in range(count)]), update, lambda state: state[0]


def _inverse_root(x: Array) -> Array:
    return xp.where(x > 0, 1 / xp.sqrt(x), 0.0)


def _unbiased(average: Array, decay: float, step: Any) -> Array:
    return average / (1 - xp.asarray(decay, average.dtype) ** (step + 1))


@optimizer
def sgd(step_size: Any) -> Any:
    """Plain gradient descent."""
    schedule = make_schedule(step_size)
    return lambda x: x, lambda step, gradient, x: x - schedule(step) * gradient, lambda x: x


@optimizer
def momentum(step_size: Any, mass: float) -> Any:
    """Gradient descent with a velocity, of which `mass` remains after each step."""

    def rule(step: Any, rate: Any, gradient: Array, velocity: Array) -> tuple[Array, ...]:
        velocity = mass * velocity + gradient
        return rate * velocity, velocity

    return _with_buffers(1, step_size, rule)


@optimizer
def nesterov(step_size: Any, mass: float) -> Any:
    """As `momentum`, but it looks one step ahead."""

    def rule(step: Any, rate: Any, gradient: Array, velocity: Array) -> tuple[Array, ...]:
        velocity = mass * velocity + gradient
        return rate * (mass * velocity + gradient), velocity

    return _with_buffers(1, step_size, rule)


@optimizer
def adagrad(step_size: Any, momentum: float = 0.9) -> Any:
    """Divide by the root of the sum of all squared gradients, and average the result."""

    def rule(step: Any, rate: Any, gradient: Array, total: Array, mean: Array) -> tuple[Array, ...]:
        total = total + xp.square(gradient)
        mean = (1 - momentum) * (gradient * _inverse_root(total)) + momentum * mean
        return rate * mean, total, mean

    return _with_buffers(2, step_size, rule)


@optimizer
def rmsprop(step_size: Any, gamma: float = 0.9, eps: float = 1e-8) -> Any:
    """Divide by the root of a moving average of the squared gradients."""

    def rule(step: Any, rate: Any, gradient: Array, squares: Array) -> tuple[Array, ...]:
        squares = squares * gamma + xp.square(gradient) * (1 - gamma)
        return rate * gradient / xp.sqrt(squares + eps), squares

    return _with_buffers(1, step_size, rule)


@optimizer
def rmsprop_momentum(
    step_size: Any, gamma: float = 0.9, eps: float = 1e-8, momentum: float = 0.9
) -> Any:
    """As `rmsprop`, with a velocity."""

    def rule(
        step: Any, rate: Any, gradient: Array, squares: Array, last: Array
    ) -> tuple[Array, ...]:
        squares = squares * gamma + xp.square(gradient) * (1 - gamma)
        change = momentum * last + rate * gradient / xp.sqrt(squares + eps)
        return change, squares, change

    return _with_buffers(2, step_size, rule)


@optimizer
def adam(step_size: Any, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> Any:
    """Adam, whose averages of the gradient and its square decay by `b1` and `b2`."""

    def rule(
        step: Any, rate: Any, gradient: Array, mean: Array, squares: Array
    ) -> tuple[Array, ...]:
        mean = (1 - b1) * gradient + b1 * mean
        squares = (1 - b2) * xp.square(gradient) + b2 * squares
        scale = xp.sqrt(_unbiased(squares, b2, step)) + eps
        return rate * _unbiased(mean, b1, step) / scale, mean, squares

    return _with_buffers(2, step_size, rule)


@optimizer
def adamax(step_size: Any, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> Any:
    """Adam, with a decaying maximum of the gradient's magnitude as its scale."""

    def rule(step: Any, rate: Any, gradient: Array, mean: Array, peak: Array) -> tuple[Array, ...]:
        mean, peak = (1 - b1) * gradient + b1 * mean, xp.maximum(b2 * peak, xp.abs(gradient))
        return rate * _unbiased(mean, b1, step) / (peak + eps), mean, peak

    return _with_buffers(2, step_size, rule)


@optimizer
def sm3(step_size: Any, momentum: float = 0.9) -> Any:
    """As `adagrad`, but it bounds the squared gradients along each axis, to save memory."""
    schedule = make_schedule(step_size)

    def init(x: Array) -> tuple[Any, ...]:
        flat = xp.atleast_1d(x)
        return x, xp.zeros_like(flat), [xp.zeros(size, flat.dtype) for size in flat.shape]

    def update(step: Any, gradient: Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        (x, mean, bounds), gradient = state, xp.atleast_1d(gradient)
        others = [tuple(k for k in range(mean.ndim) if k != axis) for axis in range(mean.ndim)]
        total = reduce(xp.minimum, map(xp.expand_dims, bounds, others)) + xp.square(gradient)
        mean = (1 - momentum) * (gradient * _inverse_root(total)) + momentum * mean
        change = xp.reshape(schedule(step) * mean, xp.shape(x))
        return x - change, mean, [xp.max(total, axes) for axes in others]

    return init, update, lambda state: state[0]


def constant(step_size: float) -> _Schedule:
    """The same step size at every step."""
    return lambda step: step_size


def exponential_decay(step_size: float, decay_steps: int, decay_rate: float) -> _Schedule:
    """A step size that is multiplied by `decay_rate` over each `decay_steps` steps."""
    return lambda step: step_size * decay_rate ** (step / decay_steps)


def inverse_time_decay(
    step_size: float, decay_steps: int, decay_rate: float, staircase: bool = False
) -> _Schedule:
    """`step_size / (1 + decay_rate * step / decay_steps)`; a staircase rounds the quotient down."""
    periods = xp.floor if staircase else lambda x: x
    return lambda step: step_size / (1 + decay_rate * periods(step / decay_steps))


def polynomial_decay(
    step_size: float, decay_steps: int, final_step_size: float, power: float = 1.0
) -> _Schedule:
    """A step size that reaches `final_step_size` after `decay_steps` steps, and stays there."""

    def schedule(step: Any) -> Any:
        left = 1 - xp.minimum(step, decay_steps) / decay_steps
        return left**power * (step_size - final_step_size) + final_step_size

    return schedule


def piecewise_constant(boundaries: Any, values: Any) -> _Schedule:
    """The first value up to and including the first boundary, then the second, and so on."""
    edges, rates = xp.array(boundaries), xp.array(values)
    if edges.ndim != 1 or rates.shape != (edges.size + 1,):
        raise ValueError(located("piecewise_constant needs one more value than boundaries."))
    return lambda step: rates[xp.sum(step > edges)]


def make_schedule(scalar_or_schedule: Any) -> _Schedule:
    """A schedule as it is, or a `constant` one for a number."""
    if not callable(scalar_or_schedule) and xp.ndim(scalar_or_schedule):
        raise TypeError(located("a step size is a number or a function of the step."))
    return scalar_or_schedule if callable(scalar_or_schedule) else constant(scalar_or_schedule)


def l2_norm(tree: Any) -> Array:
    """The Euclidean norm of all the elements of a tree."""
    return xp.sqrt(sum(xp.vdot(x, x) for x in pytree.flatten(tree)[0]))


def clip_grads(grad_tree: Any, max_norm: float) -> Any:
    """Scale a tree down, so that its `l2_norm` is at most `max_norm`."""
    norm = l2_norm(grad_tree)
    return pytree.tree_map(lambda x: xp.where(norm < max_norm, x, x * (max_norm / norm)), grad_tree)


def unpack_optimizer_state(opt_state: OptimizerState) -> Any:
    """A tree like the parameters, with a `JoinPoint` for the state of each."""
    return opt_state.tree_def.unflatten(map(JoinPoint, _states(opt_state)))


def pack_optimizer_state(marked_pytree: Any) -> OptimizerState:
    """The inverse of `unpack_optimizer_state`."""
    points, structure = pytree.flatten(marked_pytree)
    return _packed([point.subtree for point in points], structure)


def __dir__() -> list[str]:
    return __all__
