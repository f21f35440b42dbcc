# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Callable
from typing import Any, NamedTuple

from fuselet._core.array import Array
from fuselet._core.pytree import PyTreeDef

class JoinPoint:
    def __init__(self, subtree: Any) -> None: ...
    def __iter__(self) -> Any: ...

class _OptimizerState(NamedTuple):
    packed_state: Any
    tree_def: PyTreeDef
    subtree_defs: tuple[PyTreeDef, ...]

class Optimizer(NamedTuple):
    init_fn: Callable[[Any], _OptimizerState]
    update_fn: Callable[[Any, Any, _OptimizerState], _OptimizerState]
    params_fn: Callable[[_OptimizerState], Any]

class OptimizerState(NamedTuple):
    packed_state: Any
    tree_def: PyTreeDef
    subtree_defs: tuple[PyTreeDef, ...]

def _optimizer(opt_maker: Callable[..., Any]) -> Callable[..., Optimizer]:
    """Turn a function that makes an optimiser of one array into one for pytrees."""

@_optimizer
def adagrad(step_size: Any, momentum: float = 0.9) -> Any:
    """Divide by the root of the sum of all squared gradients, and average the result."""

@_optimizer
def adam(step_size: Any, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-08) -> Any:
    """Adam, whose averages of the gradient and its square decay by `b1` and `b2`."""

@_optimizer
def adamax(step_size: Any, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-08) -> Any:
    """Adam, with a decaying maximum of the gradient's magnitude as its scale."""

@_optimizer
def momentum(step_size: Any, mass: float) -> Any:
    """Gradient descent with a velocity, of which `mass` remains after each step."""

@_optimizer
def nesterov(step_size: Any, mass: float) -> Any:
    """As `momentum`, but it looks one step ahead."""

@_optimizer
def rmsprop(step_size: Any, gamma: float = 0.9, eps: float = 1e-08) -> Any:
    """Divide by the root of a moving average of the squared gradients."""

@_optimizer
def rmsprop_momentum(
    step_size: Any, gamma: float = 0.9, eps: float = 1e-08, momentum: float = 0.9
) -> Any:
    """As `rmsprop`, with a velocity."""

@_optimizer
def sgd(step_size: Any) -> Any:
    """Plain gradient descent."""

@_optimizer
def sm3(step_size: Any, momentum: float = 0.9) -> Any:
    """As `adagrad`, but it bounds the squared gradients along each axis, to save memory."""

def clip_grads(grad_tree: Any, max_norm: float) -> Any:
    """Scale a tree down, so that its `l2_norm` is at most `max_norm`."""

_Schedule = Callable[[Any], Any]

def constant(step_size: float) -> _Schedule:
    """The same step size at every step."""

def exponential_decay(step_size: float, decay_steps: int, decay_rate: float) -> _Schedule:
    """A step size that is multiplied by `decay_rate` over each `decay_steps` steps."""

def inverse_time_decay(
    step_size: float, decay_steps: int, decay_rate: float, staircase: bool = False
) -> _Schedule:
    """`step_size / (1 + decay_rate * step / decay_steps)`; a staircase rounds the quotient down."""

def l2_norm(tree: Any) -> Array:
    """The Euclidean norm of all the elements of a tree."""

def make_schedule(scalar_or_schedule: Any) -> _Schedule:
    """A schedule as it is, or a `constant` one for a number."""

def optimizer(opt_maker: Callable[..., Any]) -> Callable[..., Optimizer]:
    """Turn a function that makes an optimiser of one array into one for pytrees."""

def pack_optimizer_state(marked_pytree: Any) -> _OptimizerState:
    """The inverse of `unpack_optimizer_state`."""

def piecewise_constant(boundaries: Any, values: Any) -> _Schedule:
    """The first value up to and including the first boundary, then the second, and so on."""

def polynomial_decay(
    step_size: float, decay_steps: int, final_step_size: float, power: float = 1.0
) -> _Schedule:
    """A step size that reaches `final_step_size` after `decay_steps` steps, and stays there."""

def unpack_optimizer_state(opt_state: _OptimizerState) -> Any:
    """A tree like the parameters, with a `JoinPoint` for the state of each."""

__all__ = [
    "JoinPoint",
    "Optimizer",
    "OptimizerState",
    "adagrad",
    "adam",
    "adamax",
    "clip_grads",
    "constant",
    "exponential_decay",
    "inverse_time_decay",
    "l2_norm",
    "make_schedule",
    "momentum",
    "nesterov",
    "optimizer",
    "pack_optimizer_state",
    "piecewise_constant",
    "polynomial_decay",
    "rmsprop",
    "rmsprop_momentum",
    "sgd",
    "sm3",
    "unpack_optimizer_state",
]
