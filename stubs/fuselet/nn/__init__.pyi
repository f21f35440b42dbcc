# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Hashable, Sequence
from typing import Any, Literal

from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet.lax._products import DotDimensionNumbers
from fuselet.lax._softmax import log_softmax, logsumexp, softmax
from fuselet.nn import initializers as initializers
from fuselet.nn._activations import (
    celu,
    elu,
    gelu,
    glu,
    hard_sigmoid,
    hard_silu,
    hard_swish,
    hard_tanh,
    identity,
    leaky_relu,
    log1mexp,
    log_sigmoid,
    mish,
    relu,
    relu6,
    selu,
    sigmoid,
    silu,
    soft_sign,
    softplus,
    sparse_plus,
    sparse_sigmoid,
    squareplus,
    swish,
    tanh,
)
from fuselet.nn._attention import attention, dot_product_attention, scaled_dot_product_attention
from fuselet.nn._attention_positions import rope
from fuselet.nn._gated import (
    clamped_swiglu,
    geglu,
    qgeglu,
    qgelu,
    reglu,
    scaled_clamped_qgeglu,
    scaled_swiglu,
    sigmoid_glu,
    sreglu,
    srelu,
    swiglu,
)
from fuselet.nn._images import adaptive_avg_pool2d, avg_pool2d, conv2d, max_pool2d
from fuselet.nn._linear import dropout, embedding, linear
from fuselet.nn._losses import (
    accuracy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    l1_loss,
    mse_loss,
    nll_loss,
)
from fuselet.nn._normalization import l2_normalize, layer_norm
from fuselet.nn._scaled import BlockScaleConfig, scaled_matmul
from fuselet.nn._statistics import logmeanexp, standardize

def alibi_slopes(num_heads: int) -> Array:
    """The slopes of ALiBi for each head: a geometric series, in float32."""

def flash_attention(q: ArrayLike, k: ArrayLike, v: ArrayLike, causal: bool = False) -> Array:
    """`scaled_dot_product_attention` without dropout."""

def get_scaled_dot_general_config(
    mode: Literal["nvfp4", "mxfp8"], global_scale: Array | None = None
) -> BlockScaleConfig:
    """The configuration of a format. NVFP4's values are decoded by `global_scale`, 1 by default."""

def one_hot(
    x: Any, num_classes: int, *, dtype: DTypeLike | None = None, axis: int | Hashable = -1
) -> Array:
    """1 at each label's position along a new axis, and 0 elsewhere. Other labels give all zeros."""

def rms_norm(x: ArrayLike, weight: ArrayLike | None = None, eps: float = 1e-06) -> Array:
    """`x * rsqrt(mean(x**2) + eps) * weight`, over the axes of `weight` or else the last one."""

def scaled_dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    dimension_numbers: DotDimensionNumbers,
    preferred_element_type: DTypeLike = ...,
    configs: Sequence[BlockScaleConfig] | None = None,
    implementation: Literal["cudnn"] | None = None,
) -> Array: ...

__all__ = [
    "BlockScaleConfig",
    "accuracy",
    "adaptive_avg_pool2d",
    "alibi_slopes",
    "attention",
    "avg_pool2d",
    "binary_cross_entropy_with_logits",
    "celu",
    "clamped_swiglu",
    "conv2d",
    "cross_entropy",
    "dot_product_attention",
    "dropout",
    "elu",
    "embedding",
    "flash_attention",
    "geglu",
    "gelu",
    "get_scaled_dot_general_config",
    "glu",
    "hard_sigmoid",
    "hard_silu",
    "hard_swish",
    "hard_tanh",
    "identity",
    "initializers",
    "l1_loss",
    "l2_normalize",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log1mexp",
    "log_sigmoid",
    "log_softmax",
    "logmeanexp",
    "logsumexp",
    "max_pool2d",
    "mish",
    "mse_loss",
    "nll_loss",
    "one_hot",
    "qgeglu",
    "qgelu",
    "reglu",
    "relu",
    "relu6",
    "rms_norm",
    "rope",
    "scaled_clamped_qgeglu",
    "scaled_dot_general",
    "scaled_dot_product_attention",
    "scaled_matmul",
    "scaled_swiglu",
    "selu",
    "sigmoid",
    "sigmoid_glu",
    "silu",
    "soft_sign",
    "softmax",
    "softplus",
    "sparse_plus",
    "sparse_sigmoid",
    "squareplus",
    "sreglu",
    "srelu",
    "standardize",
    "swiglu",
    "swish",
    "tanh",
]
