"""The quantised linear layer, with its three GEMMs: forward, input gradient and weight gradient.

Blocks run along the contracted axis, so each tensor is quantised rowwise for one GEMM and
columnwise for another. The backward pass keeps only the columnwise input and weight.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from functools import partial
from typing import Any, NamedTuple

from fuselet import _formats, nn, random, tree
from fuselet import numpy as jnp
from fuselet._api.custom import custom_vjp
from fuselet._api.custom_site import SymbolicZero
from fuselet._composite.scaled_matmul import NotDifferentiable
from fuselet._core.array import Array, as_array
from fuselet._core.dtypes import DType
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.packing import largest
from fuselet._spmd.peaks import as_peak, expecting_peaks
from fuselet.nn._linear import as_floats, parameter
from fuselet.quant import _context
from fuselet.quant._array import QuantizedArray, Quantizer
from fuselet.quant._layouts import as_wide_floats
from fuselet.quant._matmul import Operand, gemm
from fuselet.quant._quantizers import Float8Quantizer, quantize_keeping_overflow, shared_amax
from fuselet.quant._recipes import CustomRecipe, Recipe, Role
from fuselet.quant._state import ScalingState, moments_of

Copies = tuple[Operand, Operand]  # Rowwise and columnwise.


class _Casting(NamedTuple):
    """How one call quantises its tensors."""

    recipe: Recipe
    axis_name: Hashable = None
    unattended: bool = False  # True under a plain `grad`, which may never advance the state.

    def copy(self, x: Array, role: Role, state: ScalingState | None, axis: int) -> Operand:
        quantizer = self.recipe.quantizer(role, wgrad=axis == -2 and role is not Role.WEIGHT)
        if quantizer is None:
            return x
        options: dict[str, Any] = {"axis": axis, "axis_name": self.axis_name}
        if state is not None and isinstance(quantizer, Float8Quantizer):
            options["multiplier"] = self.multiplier(x, role, state, largest(quantizer.dtype))
        if state is not None and state.key is not None:
            options["key"] = random.fold_in(state.key, 2 * role.value - axis + 1)
        return quantize_keeping_overflow(NotDifferentiable()(x), quantizer, **options)

    def multiplier(self, x: Array, role: Role, state: ScalingState, top: float) -> Array:
        """The state's multiplier, or one from the tensor's amax if the history may stay empty."""
        if not self.unattended:
            return state.multiplier[role.value]
        own = _formats.multiplier_for(shared_amax(x, self.axis_name), top, pow2=True)
        return jnp.where(state.amax_history[role.value, 0] > 0, state.multiplier[role.value], own)

    def copies(self, x: Array, role: Role, state: ScalingState | None) -> Copies:
        rowwise = self.copy(x, role, state, -1)
        return rowwise, _transposed(rowwise) or self.copy(x, role, state, -2)


def _transposed(x: Operand) -> QuantizedArray | None:
    return x.quantizer.transposed(x) if isinstance(x, QuantizedArray) else None


class _Call(NamedTuple):
    casting: _Casting
    observes: bool
    advancing: bool
    weight_dtype: DType


class _Operands(NamedTuple):
    """A layer's operands, or their cotangents. The last two cotangents return the amaxes."""

    x: Array
    weight: Any  # None if it exists only in quantised form.
    ready: Copies | None = None
    state: ScalingState | None = None
    observed: Array | None = None
    moments: Array | None = None


@partial(custom_vjp, nondiff_argnums=(0,))
def _project(call: _Call, operands: _Operands) -> Array:
    x, weight, ready, state, *_ = operands
    kept = ready[0] if ready else call.casting.copy(weight, Role.WEIGHT, state, -1)
    rows = call.casting.copy(x, Role.X, state, -1)
    return gemm(rows, kept, x.dtype, call.casting.recipe.fast_forward)


def _amax(call: _Call, x: Array | None) -> Array:
    return jnp.zeros((), jnp.float32) if x is None else shared_amax(x, call.casting.axis_name)


def _forward(call: _Call, given: Any) -> tuple[Array, Any]:
    x, weight, ready, state, *_ = tree.map(lambda leaf: leaf.value, given)
    attended = call.advancing and state is not None and given.observed.perturbed
    casting = call.casting._replace(unattended=not attended)
    if weight is not None and given.weight.perturbed:  # An optimiser may have changed it since.
        ready = None
    rows, columns = casting.copies(x, Role.X, state)
    weights = ready or casting.copies(weight, Role.WEIGHT, state)
    y = gemm(rows, weights[0], x.dtype, casting.recipe.fast_forward)
    amaxes = [_amax(call, x), _amax(call, weight)] if call.observes else []
    return y, (None if weight is None else columns, weights[1], state, amaxes, attended)


def _backward(call: _Call, saved: Any, dy: Array | SymbolicZero) -> tuple[_Operands]:
    x, weight, state, amaxes, attended = saved
    dy = jnp.zeros(dy.shape, dy.dtype) if isinstance(dy, SymbolicZero) else dy
    rows, columns = call.casting._replace(unattended=not attended).copies(dy, Role.GRAD, state)
    dx = gemm(rows, weight.mT, dy.dtype)
    dw = None if x is None else gemm(columns.mT, x.mT, call.weight_dtype)
    if state is None:
        return (_Operands(dx, dw),)
    seen = (
        jnp.stack([*amaxes, _amax(call, dy)]) if call.observes else jnp.zeros_like(state.observed)
    )
    moments = None if attended else as_peak(moments_of(seen))
    return (_Operands(dx, dw, observed=as_peak(seen), moments=moments),)


_project.defvjp(_forward, _backward, symbolic_zeros=True)


def _check_state(recipe: Recipe, state: ScalingState | None) -> None:
    lacks_key = recipe._needs_key and (state is None or state.key is None)
    if lacks_key or (recipe._needs_history and (state is None or not state.recipe._needs_history)):
        advice = "Call quant.init_state(model, recipe), or pass state=ScalingState.initial(recipe)."
        raise ValueError(located(f"{type(recipe).__name__} needs a scaling state. {advice}"))


def project(
    x: ArrayLike,
    weight: ArrayLike | QuantizedArray,
    bias: ArrayLike | None,
    recipe: Recipe | None,
    state: ScalingState | None,
    ready: Copies | None = None,
) -> Array:
    """`linear`, with the weight's quantised copies if they were made beforehand."""
    now = _context.current()
    recipe = now.recipe if recipe is None else _context.checked_recipe(recipe)
    observes = state is not None and state.recipe._needs_history
    if now.calibrating:
        recipe, ready = CustomRecipe() if observes else None, None
    if isinstance(weight, QuantizedArray):
        master, ready, recipe = (
            None,
            (weight, _transposed(weight) or weight),
            recipe or CustomRecipe(),
        )
    elif recipe is None:
        return nn.linear(x, weight, bias)
    else:
        master = weight = as_wide_floats("`weight`", weight)
    x = as_wide_floats("`x`", as_floats(x))
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        shapes = f"{x.shape} and {weight.shape}"
        raise ValueError(located(f"linear needs x[..., in] and weight[out, in], not {shapes}."))
    _check_state(recipe, state)
    axis_name = now.amax_axis_name if getattr(recipe, "reduce_amax", True) else None
    call = _Call(_Casting(recipe, axis_name), observes, now.advancing, weight.dtype)
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    reports = (expecting_peaks(state.observed), state.amax_history[:, -1]) if state else ()
    y = _project(call, _Operands(rows, master, ready, state, *reports))
    y = y.reshape(*x.shape[:-1], weight.shape[0])
    return y if bias is None else y + parameter("bias", bias, weight.shape[:1], x)


def linear(
    x: ArrayLike,
    weight: ArrayLike | QuantizedArray,
    bias: ArrayLike | None = None,
    *,
    recipe: Recipe | None = None,
    state: ScalingState | None = None,
) -> Array:
    """`x @ weight.T + bias` with quantised matmuls, forward and backward, in the dtype of `x`.

    The recipe is `autocast`'s unless one is given, and without any this is `nn.linear`. Gradients
    pass straight through the rounding. A quantised weight is used as it is, and gets no gradient.
    """
    return project(x, weight, bias, recipe, state)


def _round_trip(x: Array, quantizer: Quantizer | None, key: Array | None) -> Array:
    return x if quantizer is None else quantize_keeping_overflow(x, quantizer, key=key).dequantize()


@partial(custom_vjp, nondiff_argnums=(0, 1))
def _faked(
    forward: Quantizer | None, backward: Quantizer | None, x: Array, keys: tuple[Any, Any]
) -> Array:
    return _round_trip(x, forward, keys[0])


# The rules call the function itself, so that higher derivatives pass straight through too.
_faked.defvjp(
    lambda forward, backward, x, keys: (_faked(forward, backward, x, keys), keys),
    lambda forward, backward, keys, dy: (_faked(backward, forward, dy, keys[::-1]), None),
)


def fake_quantize(
    x: ArrayLike,
    forward: Quantizer | None = None,
    backward: Quantizer | None = None,
    *,
    key: Array | None = None,
) -> Array:
    """Quantise and decode `x` by `forward`, and its cotangent by `backward`. None skips either."""
    keys = (None, None) if key is None else tuple(random.split(key))
    return _faked(forward, backward, as_array(x), keys)
