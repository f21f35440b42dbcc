# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet.optim._accumulation import MultiSteps
from fuselet.optim._base import GradientTransformation, OptState, Rate, Schedule, _Tree
from fuselet.optim._clipping import _Tree as __Tree

def adam(
    learning_rate: Rate,
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.999,
    eps: ArrayLike = 1e-08,
    eps_root: ArrayLike = 0.0,
    mu_dtype: DTypeLike | None = None,
    *,
    nesterov: bool = False,
    weight_decay: Rate = 0.0,
    amsgrad: bool = False,
) -> GradientTransformation:
    """Adam. Weight decay is added to the gradient, and so is scaled with it."""

def adamw(
    learning_rate: Rate,
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.999,
    eps: ArrayLike = 1e-08,
    eps_root: ArrayLike = 0.0,
    mu_dtype: DTypeLike | None = None,
    weight_decay: Rate = 0.0001,
    mask: Any = None,
    *,
    nesterov: bool = False,
    amsgrad: bool = False,
) -> GradientTransformation:
    """Adam with decoupled weight decay, a step of `-learning_rate * weight_decay * params`."""

def add_decayed_weights(weight_decay: Rate = 0.0, mask: Any = None) -> GradientTransformation:
    """Add `weight_decay * params`, where `mask` is true. The factor may be a schedule."""

def amsgrad(
    learning_rate: Rate,
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.999,
    eps: ArrayLike = 1e-08,
    eps_root: ArrayLike = 0.0,
    mu_dtype: DTypeLike | None = None,
) -> GradientTransformation:
    """Adam with the largest second moment so far, taken after its bias is corrected."""

def apply_updates(params: _Tree, updates: Any) -> _Tree:
    """`params + updates`, leaf by leaf. Dtypes are kept, and so are fields that are not trained."""

def chain(*args: Any) -> GradientTransformation:
    """Apply transformations, ours or optax's, one after another. The state is a tuple of theirs."""

def clip_by_global_norm(max_norm: ArrayLike) -> GradientTransformation:
    """`clip_grad_norm` as a transformation, to put first in a chain."""

def clip_grad_norm(grads: __Tree, max_norm: ArrayLike) -> tuple[__Tree, Array]:
    """The gradients, scaled down if their global norm exceeds `max_norm`, and that norm."""

def constant_schedule(value: ArrayLike) -> Schedule:
    """The same value at every step."""

def cosine_decay_schedule(
    init_value: ArrayLike, decay_steps: int, alpha: ArrayLike = 0.0, exponent: ArrayLike = 1.0
) -> Schedule:
    """Half a cosine wave, from `init_value` down to `alpha * init_value`."""

def cosine_onecycle_schedule(
    transition_steps: int,
    peak_value: ArrayLike,
    pct_start: float = 0.3,
    div_factor: float = 25.0,
    final_div_factor: float = 10000.0,
) -> Schedule:
    """A cosine up from `peak_value / div_factor`, then down to `final_div_factor` times less."""

def ema(
    decay: ArrayLike, debias: bool = True, accumulator_dtype: DTypeLike | None = None
) -> GradientTransformation: ...
def exponential_decay(
    init_value: ArrayLike,
    transition_steps: int,
    decay_rate: float,
    transition_begin: int = 0,
    staircase: bool = False,
    end_value: ArrayLike | None = None,
) -> Schedule:
    """Multiply by `decay_rate` every `transition_steps`, smoothly or in stairs, to `end_value`."""

def get_lr(state: OptState) -> Array:
    """The injected learning rate. For a schedule it is the rate of the latest step."""

def global_norm(updates: Any) -> Array:
    """The Euclidean norm of all the trained leaves of a tree, in at least float32."""

def inject_hyperparams(
    inner_factory: Callable[..., Any],
    static_args: str | Iterable[str] = ...,
    hyperparam_dtype: DTypeLike | None = None,
) -> Callable[..., GradientTransformation]:
    """Wrap an optimiser factory, so that its numeric arguments live in `state.hyperparams`."""

def join_schedules(schedules: Sequence[Schedule], boundaries: Sequence[int]) -> Schedule:
    """One schedule after another. Each counts its steps from the boundary where it takes over."""

def linear_schedule(
    init_value: ArrayLike, end_value: ArrayLike, transition_steps: int, transition_begin: int = 0
) -> Schedule:
    """A straight line between two values, which starts at step `transition_begin`."""

def masked(inner: GradientTransformation, mask: Any) -> GradientTransformation: ...
def num_steps(state: OptState) -> Array:
    """How many steps the optimiser has taken. Gradients that were only accumulated do not count."""

def piecewise_constant_schedule(
    init_value: ArrayLike, boundaries_and_scales: Mapping[int, float] | None = None
) -> Schedule:
    """From each boundary on, the value is multiplied by that boundary's scale."""

def reduce_on_plateau(
    factor: float = 0.1,
    patience: ArrayLike = 10,
    rtol: float = 0.0001,
    atol: float = 0.0,
    cooldown: ArrayLike = 0,
    accumulation_size: ArrayLike = 1,
    min_scale: ArrayLike = 0.0,
) -> GradientTransformation:
    """Scale the updates down by `factor` after `patience` values in a row that are no better."""

def rmsprop(
    learning_rate: Rate,
    decay: ArrayLike = 0.9,
    eps: ArrayLike = 1e-08,
    initial_scale: ArrayLike = 0.0,
    eps_in_sqrt: bool = True,
    centered: bool = False,
    momentum: ArrayLike | None = None,
    nesterov: bool = False,
    bias_correction: bool = False,
    *,
    weight_decay: Rate = 0.0,
) -> GradientTransformation:
    """RMSprop. PyTorch's defaults are `rmsprop(1e-2, 0.99, eps_in_sqrt=False)`."""

def scale_by_learning_rate(learning_rate: Rate) -> GradientTransformation:
    """Multiply by minus the rate, which is a number or a schedule of the steps taken so far."""

def set_lr(state: OptState, lr: ArrayLike) -> OptState:
    """The state with another injected learning rate."""

def sgd(
    learning_rate: Rate,
    momentum: ArrayLike | None = None,
    nesterov: bool = False,
    accumulator_dtype: DTypeLike | None = None,
    *,
    dampening: ArrayLike = 0.0,
    weight_decay: Rate = 0.0,
) -> GradientTransformation:
    """Gradient descent along `b = momentum * b + (1 - dampening) * g`, which starts as `g`."""

def warmup_cosine_decay_schedule(
    init_value: ArrayLike,
    peak_value: ArrayLike,
    warmup_steps: int,
    decay_steps: int,
    end_value: ArrayLike = 0.0,
    exponent: ArrayLike = 1.0,
) -> Schedule:
    """Linear warm-up to the peak, then cosine decay to `end_value`. `decay_steps` counts both."""

__all__ = [
    "GradientTransformation",
    "MultiSteps",
    "OptState",
    "Schedule",
    "adam",
    "adamw",
    "add_decayed_weights",
    "amsgrad",
    "apply_updates",
    "chain",
    "clip_by_global_norm",
    "clip_grad_norm",
    "constant_schedule",
    "cosine_decay_schedule",
    "cosine_onecycle_schedule",
    "ema",
    "exponential_decay",
    "get_lr",
    "global_norm",
    "inject_hyperparams",
    "join_schedules",
    "linear_schedule",
    "masked",
    "num_steps",
    "piecewise_constant_schedule",
    "reduce_on_plateau",
    "rmsprop",
    "scale_by_learning_rate",
    "set_lr",
    "sgd",
    "warmup_cosine_decay_schedule",
]
