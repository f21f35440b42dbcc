# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from fuselet._core.array import Array
from fuselet._core.device import Device
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet.quant._array import QuantizedArray, Quantizer, quantize, quantize_both
from fuselet.quant._context import autocast, quantized_model_init
from fuselet.quant._layouts import (
    fused_relu2_quantize,
    hadamard_transform,
    pack_fp4,
    saturating_cast,
    swizzle_scales,
    unpack_fp4,
    unswizzle_scales,
)
from fuselet.quant._matmul import MatmulScales
from fuselet.quant._model import LinearBase, _Model
from fuselet.quant._quantizers import (
    Float8BlockQuantizer,
    Float8CurrentScalingQuantizer,
    Float8Quantizer,
    MXFP8Quantizer,
    NVFP4Quantizer,
)
from fuselet.quant._recipes import (
    CustomRecipe,
    DelayedScaling,
    Float8BlockScaling,
    Float8CurrentScaling,
    MXFP8BlockScaling,
    NVFP4BlockScaling,
    Recipe,
)
from fuselet.quant._state import ScalingState

def attention(q: ArrayLike, k: ArrayLike, v: ArrayLike, **options: Any) -> Any:
    """`nn.attention`, in FP8 if the active recipe has `fp8_dpa`."""

def calibrate(fun: Callable[..., Any], model: _Model, *args: Any) -> tuple[Any, _Model]:
    """Run `fun(model, *args)` unquantised, and record the amaxes of inputs and weights."""

def dequantize(q: QuantizedArray, dtype: DTypeLike | None = None) -> Array:
    """The values of a quantised array, by default in the dtype that they came from."""

def fake_quantize(
    x: ArrayLike,
    forward: Quantizer | None = None,
    backward: Quantizer | None = None,
    *,
    key: Array | None = None,
) -> Array:
    """Quantise and decode `x` by `forward`, and its cotangent by `backward`. None skips either."""

def get_default_recipe(device: Device | None = None) -> Recipe:
    """MXFP8 where it is native, and otherwise current scaling, which needs no state."""

def init_state(model: _Model, recipe: Recipe, *, key: Array | None = None) -> _Model:
    """Give each linear layer a `ScalingState`, if the recipe needs one."""

def initial_weight(weight: Array) -> Array | QuantizedArray:
    """What a `LinearBase` keeps of a new weight: all of it, except in `quantized_model_init`."""

def is_bf16_available(return_reason: bool = False, *, device: Device | None = None) -> Any:
    """Whether tensor cores multiply bfloat16; with `return_reason`, also why not."""

def is_fp8_available(return_reason: bool = False, *, device: Device | None = None) -> Any:
    """Whether tensor cores multiply FP8 with one scale; with `return_reason`, also why not."""

def is_fp8_block_scaling_available(
    return_reason: bool = False, *, device: Device | None = None
) -> Any:
    """Whether tensor cores multiply FP8 blocks of 128; with `return_reason`, also why not."""

def is_mxfp8_available(return_reason: bool = False, *, device: Device | None = None) -> Any:
    """Whether tensor cores multiply MXFP8; with `return_reason`, also why not."""

def is_nvfp4_available(return_reason: bool = False, *, device: Device | None = None) -> Any:
    """Whether tensor cores multiply NVFP4; with `return_reason`, also why not."""

def linear(
    x: ArrayLike,
    weight: ArrayLike | QuantizedArray,
    bias: ArrayLike | None = None,
    *,
    recipe: Recipe | None = None,
    state: ScalingState | None = None,
) -> Array:
    """`x @ weight.T + bias` with quantised products, forward and backward, in the dtype of `x`."""

def matmul(
    a: ArrayLike | QuantizedArray,
    b: ArrayLike | QuantizedArray,
    c: ArrayLike | None = None,
    *,
    scales: MatmulScales | Mapping[str, ArrayLike] | None = None,
    alpha: ArrayLike = 1.0,
    beta: ArrayLike = 0.0,
    out_dtype: DTypeLike | None = None,
    return_amax: bool = False,
    fast_accum: bool = False,
) -> Any:
    """`alpha * a @ b + beta * c` in float32, for `a[..., M, K]` and `b[..., K, N]`."""

def quantize_model(
    model: _Model,
    recipe: Recipe | None = None,
    *,
    where: Callable[[str, Any], bool] | None = None,
    keep_master: bool = False,
) -> _Model:
    """Swap the weights of linear layers for frozen `QuantizedArray`s."""

def update_state(model: _Model, grads: Any) -> _Model:
    """Advance each `ScalingState` by the amaxes that the model's gradients carry."""

def value_and_grad(
    fun: Callable[..., Any], *, has_aux: bool = False, axis_name: Hashable = None
) -> Callable[..., Any]:
    """Make `(model, *args) -> (value, grads, model)`, with the model's scaling states advanced."""

__all__ = [
    "CustomRecipe",
    "DelayedScaling",
    "Float8BlockQuantizer",
    "Float8BlockScaling",
    "Float8CurrentScaling",
    "Float8CurrentScalingQuantizer",
    "Float8Quantizer",
    "LinearBase",
    "MXFP8BlockScaling",
    "MXFP8Quantizer",
    "MatmulScales",
    "NVFP4BlockScaling",
    "NVFP4Quantizer",
    "QuantizedArray",
    "Quantizer",
    "Recipe",
    "ScalingState",
    "attention",
    "autocast",
    "calibrate",
    "dequantize",
    "fake_quantize",
    "fused_relu2_quantize",
    "get_default_recipe",
    "hadamard_transform",
    "init_state",
    "initial_weight",
    "is_bf16_available",
    "is_fp8_available",
    "is_fp8_block_scaling_available",
    "is_mxfp8_available",
    "is_nvfp4_available",
    "linear",
    "matmul",
    "pack_fp4",
    "quantize",
    "quantize_both",
    "quantize_model",
    "quantized_model_init",
    "saturating_cast",
    "swizzle_scales",
    "unpack_fp4",
    "unswizzle_scales",
    "update_state",
    "value_and_grad",
]
