# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Literal, overload

from fuselet._core.array import Array
from fuselet._core.device import Device
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet.quant._array import QuantizedArray, Quantizer
from fuselet.quant._context import autocast, quantized_model_init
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

def attention(q: ArrayLike, k: ArrayLike, v: ArrayLike, **options: Any) -> Array | Any:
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

def fused_relu2_quantize(
    x: ArrayLike, sf_scale: ArrayLike, sf_vec_size: int = 16
) -> tuple[Array, Array]: ...
def get_default_recipe(device: Device | None = None) -> Recipe:
    """MXFP8 where it is native, and otherwise current scaling, which needs no state."""

def hadamard_transform(x: ArrayLike, axis: int = -1, *, inverse: bool = False) -> Array:
    """Mix each run of 16 along an axis by an orthogonal matrix, which spreads outliers."""

def init_state(model: _Model, recipe: Recipe, *, key: Array | None = None) -> _Model:
    """Give each linear layer a `ScalingState`, if the recipe needs one."""

def initial_weight(weight: Array) -> Array | QuantizedArray:
    """What a `LinearBase` keeps of a new weight: all of it, except in `quantized_model_init`."""

@overload
def is_bf16_available(
    return_reason: Literal[False] = False, *, device: Device | None = None
) -> bool:
    """Whether tensor cores multiply bfloat16; with `return_reason`, also why not."""

@overload
def is_bf16_available(
    return_reason: Literal[True], *, device: Device | None = None
) -> tuple[bool, str]:
    """Whether tensor cores multiply bfloat16; with `return_reason`, also why not."""

@overload
def is_bf16_available(return_reason: bool = False, *, device: Device | None = None) -> Any:
    """Whether tensor cores multiply bfloat16; with `return_reason`, also why not."""

@overload
def is_fp8_available(
    return_reason: Literal[False] = False, *, device: Device | None = None
) -> bool:
    """Whether tensor cores multiply FP8 with one scale; with `return_reason`, also why not."""

@overload
def is_fp8_available(
    return_reason: Literal[True], *, device: Device | None = None
) -> tuple[bool, str]:
    """Whether tensor cores multiply FP8 with one scale; with `return_reason`, also why not."""

@overload
def is_fp8_available(return_reason: bool = False, *, device: Device | None = None) -> Any:
    """Whether tensor cores multiply FP8 with one scale; with `return_reason`, also why not."""

@overload
def is_fp8_block_scaling_available(
    return_reason: Literal[False] = False, *, device: Device | None = None
) -> bool:
    """Whether tensor cores multiply FP8 blocks of 128; with `return_reason`, also why not."""

@overload
def is_fp8_block_scaling_available(
    return_reason: Literal[True], *, device: Device | None = None
) -> tuple[bool, str]:
    """Whether tensor cores multiply FP8 blocks of 128; with `return_reason`, also why not."""

@overload
def is_fp8_block_scaling_available(
    return_reason: bool = False, *, device: Device | None = None
) -> Any:
    """Whether tensor cores multiply FP8 blocks of 128; with `return_reason`, also why not."""

@overload
def is_mxfp8_available(
    return_reason: Literal[False] = False, *, device: Device | None = None
) -> bool:
    """Whether tensor cores multiply MXFP8; with `return_reason`, also why not."""

@overload
def is_mxfp8_available(
    return_reason: Literal[True], *, device: Device | None = None
) -> tuple[bool, str]:
    """Whether tensor cores multiply MXFP8; with `return_reason`, also why not."""

@overload
def is_mxfp8_available(return_reason: bool = False, *, device: Device | None = None) -> Any:
    """Whether tensor cores multiply MXFP8; with `return_reason`, also why not."""

@overload
def is_nvfp4_available(
    return_reason: Literal[False] = False, *, device: Device | None = None
) -> bool:
    """Whether tensor cores multiply NVFP4; with `return_reason`, also why not."""

@overload
def is_nvfp4_available(
    return_reason: Literal[True], *, device: Device | None = None
) -> tuple[bool, str]:
    """Whether tensor cores multiply NVFP4; with `return_reason`, also why not."""

@overload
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
    """`x @ weight.T + bias` with quantised matmuls, forward and backward, in the dtype of `x`."""

@overload
def matmul(
    a: ArrayLike | QuantizedArray,
    b: ArrayLike | QuantizedArray,
    c: ArrayLike | None = None,
    *,
    scales: MatmulScales | Mapping[str, ArrayLike] | None = None,
    alpha: ArrayLike = 1.0,
    beta: ArrayLike = 0.0,
    out_dtype: DTypeLike | None = None,
    return_amax: Literal[False] = False,
    fast_accum: bool = False,
) -> Array:
    """`alpha * a @ b + beta * c` in float32, for `a[..., M, K]` and `b[..., K, N]`."""

@overload
def matmul(
    a: ArrayLike | QuantizedArray,
    b: ArrayLike | QuantizedArray,
    c: ArrayLike | None = None,
    *,
    scales: MatmulScales | Mapping[str, ArrayLike] | None = None,
    alpha: ArrayLike = 1.0,
    beta: ArrayLike = 0.0,
    out_dtype: DTypeLike | None = None,
    return_amax: Literal[True],
    fast_accum: bool = False,
) -> tuple[Array, Array]:
    """`alpha * a @ b + beta * c` in float32, for `a[..., M, K]` and `b[..., K, N]`."""

@overload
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

def pack_fp4(x: ArrayLike) -> Array:
    """Two FP4 values a byte along the last axis, the first in the low bits. Others are rounded."""

def quantize(
    x: ArrayLike,
    quantizer: Quantizer,
    *,
    axis: int = -1,
    multiplier: ArrayLike | None = None,
    key: Array | None = None,
    axis_name: Hashable = None,
) -> QuantizedArray:
    """Encode `x` with blocks along `axis`. With `axis_name`, mapped examples share one amax."""

def quantize_both(
    x: ArrayLike,
    quantizer: Quantizer,
    *,
    multiplier: ArrayLike | None = None,
    key: Array | None = None,
    axis_name: Hashable = None,
) -> tuple[QuantizedArray, QuantizedArray]:
    """`x` quantised along its last axis, and along the one before: rowwise and columnwise."""

def quantize_model(
    model: _Model,
    recipe: Recipe | None = None,
    *,
    where: Callable[[str, Any], bool] | None = None,
    keep_master: bool = False,
) -> _Model:
    """Swap the weights of linear layers for frozen `QuantizedArray`s."""

def saturating_cast(x: ArrayLike, dtype: DTypeLike) -> Array:
    """Round to the nearest finite FP8 or FP4 value, where `astype` might give NaN or infinity."""

def swizzle_scales(scale: ArrayLike) -> Array:
    """One-byte scales `[..., rows, blocks]` as the flat tiles of 128 by 4 that cuBLASLt reads."""

def unpack_fp4(data: ArrayLike) -> Array:
    """The float4_e2m1fn values of packed bytes."""

def unswizzle_scales(flat: ArrayLike, rows: int, cols: int) -> Array:
    """Undo `swizzle_scales`. If `flat` holds several matrices, they are stacked."""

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
