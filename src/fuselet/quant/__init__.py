"""FP8 and FP4: quantised arrays, their matmuls, and recipes for training with them.

Every format gives the same bytes on every device. A matmul uses tensor cores that support the
format. Without those, its operands are decoded and multiplied in a wider dtype.
"""

from fuselet.quant._array import QuantizedArray, Quantizer, dequantize, quantize, quantize_both
from fuselet.quant._context import (
    autocast,
    get_default_recipe,
    is_bf16_available,
    is_fp8_available,
    is_fp8_block_scaling_available,
    is_mxfp8_available,
    is_nvfp4_available,
    quantized_model_init,
)
from fuselet.quant._layouts import (
    fused_relu2_quantize,
    hadamard_transform,
    pack_fp4,
    saturating_cast,
    swizzle_scales,
    unpack_fp4,
    unswizzle_scales,
)
from fuselet.quant._linear import fake_quantize, linear
from fuselet.quant._matmul import MatmulScales, matmul
from fuselet.quant._model import (
    LinearBase,
    calibrate,
    init_state,
    initial_weight,
    quantize_model,
    update_state,
    value_and_grad,
)
from fuselet.quant._operands import attention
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
