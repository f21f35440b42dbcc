# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Hashable, Sequence
from typing import Any, Literal, overload

from fuselet._core.array import Array
from fuselet._core.axes import Axes
from fuselet._core.choices import ContextExchange, Padding, Reduction, Variance
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet.lax._products import DotDimensionNumbers
from fuselet.nn import initializers as initializers
from fuselet.nn._activations import hard_swish, swish
from fuselet.nn._images import Sizes
from fuselet.nn._interpolate import Factors, Mode
from fuselet.nn._rope_scaling import Llama3Scaling, RopeScaling, YarnScaling
from fuselet.nn._scaled import BlockScaleConfig

def accuracy(logits: ArrayLike, targets: ArrayLike, ignore_index: int = -100) -> Array:
    """The fraction of rows whose largest logit is at their target, among those not ignored."""

def adaptive_avg_pool2d(x: ArrayLike, output_size: Sizes = 1) -> Array:
    """Means over bins. Bin i of n over length L spans `floor(i L / n)` to `ceil((i + 1) L / n)`."""

def alibi_slopes(num_heads: int) -> Array:
    """The slopes of ALiBi for each head: a geometric series, in float32."""

@overload
def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    *,
    scale: float | None = None,
    softcap: float | None = None,
    causal: bool = False,
    window: int | tuple[int, int] | None = None,
    align: Literal["top_left", "bottom_right"] = "top_left",
    mask: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    alibi_slopes: ArrayLike | None = None,
    sinks: ArrayLike | None = None,
    q_lengths: ArrayLike | None = None,
    kv_lengths: ArrayLike | None = None,
    cu_seqlens_q: ArrayLike | None = None,
    cu_seqlens_kv: ArrayLike | None = None,
    page_table: ArrayLike | None = None,
    layout: Literal["bshd", "sbhd", "thd"] = "bshd",
    dropout: float = 0.0,
    key: ArrayLike | None = None,
    context_axis: Hashable = None,
    context_comm: ContextExchange = "p2p",
    return_lse: Literal[False] = False,
) -> Array:
    """`dot_product_attention` with more options, on the same kernels. `v` may have its own size."""

@overload
def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    *,
    scale: float | None = None,
    softcap: float | None = None,
    causal: bool = False,
    window: int | tuple[int, int] | None = None,
    align: Literal["top_left", "bottom_right"] = "top_left",
    mask: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    alibi_slopes: ArrayLike | None = None,
    sinks: ArrayLike | None = None,
    q_lengths: ArrayLike | None = None,
    kv_lengths: ArrayLike | None = None,
    cu_seqlens_q: ArrayLike | None = None,
    cu_seqlens_kv: ArrayLike | None = None,
    page_table: ArrayLike | None = None,
    layout: Literal["bshd", "sbhd", "thd"] = "bshd",
    dropout: float = 0.0,
    key: ArrayLike | None = None,
    context_axis: Hashable = None,
    context_comm: ContextExchange = "p2p",
    return_lse: Literal[True],
) -> tuple[Array, Array]:
    """`dot_product_attention` with more options, on the same kernels. `v` may have its own size."""

@overload
def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    *,
    scale: float | None = None,
    softcap: float | None = None,
    causal: bool = False,
    window: int | tuple[int, int] | None = None,
    align: Literal["top_left", "bottom_right"] = "top_left",
    mask: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    alibi_slopes: ArrayLike | None = None,
    sinks: ArrayLike | None = None,
    q_lengths: ArrayLike | None = None,
    kv_lengths: ArrayLike | None = None,
    cu_seqlens_q: ArrayLike | None = None,
    cu_seqlens_kv: ArrayLike | None = None,
    page_table: ArrayLike | None = None,
    layout: Literal["bshd", "sbhd", "thd"] = "bshd",
    dropout: float = 0.0,
    key: ArrayLike | None = None,
    context_axis: Hashable = None,
    context_comm: ContextExchange = "p2p",
    return_lse: bool = False,
) -> Any:
    """`dot_product_attention` with more options, on the same kernels. `v` may have its own size."""

def avg_pool2d(
    x: ArrayLike, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0
) -> Array:
    """The mean of each window of the last two axes, counting the zeros of the padding."""

def binary_cross_entropy_with_logits(
    logits: ArrayLike, targets: ArrayLike, reduction: Reduction = "mean"
) -> Array:
    """`softplus(logits) - logits * targets` for targets from 0 to 1, without its cancellation."""

def celu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""

def clamped_swiglu(
    x: ArrayLike,
    *,
    limit: float = 7.0,
    alpha: float = ...,
    linear_offset: float = 1.0,
    interleave: int | None = None,
) -> Array: ...
def conv1d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes | Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """`conv2d` for sequences `x[..., in, length]`."""

def conv2d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes | Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """Correlate images `x[..., in, H, W]` with `weight[out, in / groups, height, width]`."""

def conv3d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes | Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """`conv2d` for volumes `x[..., in, depth, height, width]`."""

def conv_transpose2d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Array:
    """The transpose of `conv2d` with the same geometry, for `weight[in, out / groups, H, W]`."""

def cross_entropy(
    logits: ArrayLike,
    targets: ArrayLike,
    label_smoothing: float = 0.0,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    *,
    weight: ArrayLike | None = None,
) -> Array:
    """The cross entropy of `softmax(logits[..., classes])` and the class numbers `targets[...]`."""

@overload
def dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    query_seq_lengths: ArrayLike | None = None,
    key_value_seq_lengths: ArrayLike | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: Literal["xla", "cudnn"] | None = None,
    return_residual: Literal[False] = False,
) -> Array: ...
@overload
def dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    query_seq_lengths: ArrayLike | None = None,
    key_value_seq_lengths: ArrayLike | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: Literal["xla", "cudnn"] | None = None,
    return_residual: Literal[True],
) -> tuple[Array, Array]: ...
@overload
def dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    query_seq_lengths: ArrayLike | None = None,
    key_value_seq_lengths: ArrayLike | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: Literal["xla", "cudnn"] | None = None,
    return_residual: bool = False,
) -> Any: ...
def dropout(x: ArrayLike, p: float, *, key: ArrayLike | None, training: bool = True) -> Array:
    """Zero each element with probability `p`, and divide the others by `1 - p`."""

def elu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

def embedding(weight: ArrayLike, indices: ArrayLike, padding_idx: int | None = None) -> Array:
    """The rows of `weight` at `indices`. The row `padding_idx` gets no gradient."""

def flash_attention(q: ArrayLike, k: ArrayLike, v: ArrayLike, causal: bool = False) -> Array:
    """`scaled_dot_product_attention` without dropout."""

def geglu(x: ArrayLike, *, interleave: int | None = None) -> Array:
    """`gelu(a) * b`, for the halves `a` and `b` of the last axis."""

def gelu(x: ArrayLike, approximate: bool = True) -> Array:
    """`x` times the normal CDF of `x`, or its approximation by `tanh`."""

def get_scaled_dot_general_config(
    mode: Literal["nvfp4", "mxfp8"], global_scale: Array | None = None
) -> BlockScaleConfig:
    """The configuration of a format. NVFP4's values are decoded by `global_scale`, 1 by default."""

def glu(x: ArrayLike, axis: int = -1) -> Array:
    """The first half of an axis, times the sigmoid of the second."""

def group_norm(
    x: ArrayLike,
    num_groups: int,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-05,
) -> Array:
    """Normalise each example of `x[batch, channels, *space]` over each group of its channels."""

def hard_sigmoid(x: ArrayLike) -> Array:
    """`relu6(x + 3) / 6`."""

def hard_silu(x: ArrayLike) -> Array:
    """`x * hard_sigmoid(x)`."""

def hard_tanh(x: ArrayLike) -> Array:
    """`x` clipped to [-1, 1]. Its derivative at both ends is 1."""

def identity(x: ArrayLike) -> Array:
    """`x` itself."""

def interpolate(
    x: ArrayLike,
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: Mode = "nearest",
    align_corners: bool = False,
) -> Array:
    """`x[batch, channels, *space]` at a new `size`, or at its own times `scale_factor`."""

def l1_loss(pred: ArrayLike, target: ArrayLike, reduction: Reduction = "mean") -> Array:
    """The absolute error, whose derivative at 0 is 0. `reduction` is "mean", "sum" or "none"."""

def l2_normalize(x: ArrayLike, axis: int | Sequence[int] = -1, eps: float = 1e-06) -> Array:
    """`x * rsqrt(sum(x**2) + eps)` along `axis`."""

def layer_norm(
    x: ArrayLike,
    shape: int | Sequence[int],
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-05,
) -> Array:
    """`(x - mean) * rsqrt(variance + eps) * weight + bias` over the last axes, of size `shape`."""

def leaky_relu(x: ArrayLike, negative_slope: ArrayLike = 0.01) -> Array:
    """`x`, times `negative_slope` where it is negative."""

def linear(x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None) -> Array:
    """`x @ weight.T + bias`, for `x[..., in]` and `weight[out, in]`."""

def log1mexp(x: ArrayLike) -> Array:
    """`log(1 - exp(-x))`, for `x` that is not negative."""

def log_sigmoid(x: ArrayLike) -> Array:
    """`log(sigmoid(x))`."""

def log_softmax(x: ArrayLike, axis: Axes = -1, where: ArrayLike | None = None) -> Array:
    """The logarithm of `softmax`, finite even where that underflows. Outside `where`, -inf."""

def logmeanexp(
    x: ArrayLike, axis: Axes = None, where: ArrayLike | None = None, keepdims: bool = False
) -> Array:
    """`log(mean(exp(x)))` without overflow."""

@overload
def logsumexp(
    a: ArrayLike,
    axis: Axes = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: Literal[False] = False,
    where: ArrayLike | None = None,
) -> Array:
    """`log(sum(b * exp(a)))` without overflow."""

@overload
def logsumexp(
    a: ArrayLike,
    axis: Axes = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    *,
    return_sign: Literal[True],
    where: ArrayLike | None = None,
) -> tuple[Array, Array]:
    """`log(sum(b * exp(a)))` without overflow."""

@overload
def logsumexp(
    a: ArrayLike,
    axis: Axes = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: ArrayLike | None = None,
) -> Any:
    """`log(sum(b * exp(a)))` without overflow."""

def max_pool2d(
    x: ArrayLike, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0
) -> Array:
    """The largest value in each window of the last two axes. `stride` defaults to the window."""

def mish(x: ArrayLike) -> Array:
    """`x * tanh(softplus(x))`."""

def mse_loss(pred: ArrayLike, target: ArrayLike, reduction: Reduction = "mean") -> Array:
    """The squared error. `reduction` is "mean", "sum" or "none"."""

def nll_loss(
    log_probs: ArrayLike,
    targets: ArrayLike,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    *,
    weight: ArrayLike | None = None,
) -> Array:
    """Minus the log-probability of each target. The other arguments are `cross_entropy`'s."""

def one_hot(
    x: Any, num_classes: int, *, dtype: DTypeLike | None = None, axis: int | Hashable = -1
) -> Array:
    """1 at each label's position along a new axis, and 0 elsewhere. Other labels give all zeros."""

def qgeglu(x: ArrayLike, *, interleave: int | None = None) -> Array:
    """`qgelu(a) * b`, for the halves `a` and `b` of the last axis."""

def qgelu(x: ArrayLike) -> Array:
    """The quick GELU, `x * sigmoid(1.702 * x)`."""

def reglu(x: ArrayLike, *, interleave: int | None = None) -> Array:
    """`relu(a) * b`, for the halves `a` and `b` of the last axis."""

def relu(x: ArrayLike) -> Array:
    """`max(x, 0)`. Its derivative at 0 is 0."""

def relu6(x: ArrayLike) -> Array:
    """`x` clipped to [0, 6]. Its derivative at both ends is 0."""

def rms_norm(x: ArrayLike, weight: ArrayLike | None = None, eps: float = 1e-06) -> Array:
    """`x * rsqrt(mean(x**2) + eps) * weight`, over the axes of `weight` or else the last one."""

def rope(
    x: ArrayLike,
    positions: ArrayLike | None = None,
    *,
    base: float = 10000.0,
    fraction: float = 1.0,
    interleaved: bool = False,
    interpolation: float = 1.0,
    scaling: RopeScaling | None = None,
) -> Array:
    """Rotary position embedding (RoPE) of `x[..., length, heads, channels]`."""

def scaled_clamped_qgeglu(
    x: ArrayLike,
    scales: ArrayLike,
    *,
    limit: float = 7.0,
    alpha: float = ...,
    linear_offset: float = 1.0,
    interleave: int | None = None,
) -> Array:
    """`clamped_swiglu(x) * scales[..., None]`."""

def scaled_dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    dimension_numbers: DotDimensionNumbers,
    preferred_element_type: DTypeLike = ...,
    configs: Sequence[BlockScaleConfig] | None = None,
    implementation: Literal["cudnn"] | None = None,
) -> Array: ...
def scaled_dot_product_attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    causal: bool = False,
    dropout_p: float = 0.0,
    *,
    mask: ArrayLike | None = None,
    scale: float | None = None,
    key: ArrayLike | None = None,
) -> Array:
    """Flash attention on arrays that are `[batch, heads, length, channels]`."""

def scaled_matmul(
    lhs: ArrayLike,
    rhs: ArrayLike,
    lhs_scales: ArrayLike,
    rhs_scales: ArrayLike,
    preferred_element_type: DTypeLike = ...,
) -> Array:
    """`[B, M, K]` times `[B, N, K]` to `[B, M, N]`, with scales `[B, M, S]` and `[B, N, S]`."""

def scaled_swiglu(x: ArrayLike, scales: ArrayLike, *, interleave: int | None = None) -> Array:
    """`swiglu(x) * scales[..., None]`."""

def selu(x: ArrayLike) -> Array:
    """`elu` with the two constants that keep a mean of 0 and a variance of 1."""

def sigmoid(x: ArrayLike) -> Array:
    """`1 / (1 + exp(-x))`."""

def sigmoid_glu(x: ArrayLike, *, interleave: int | None = None) -> Array:
    """`sigmoid(a) * b`, for the halves `a` and `b` of the last axis. `glu` gates `b` instead."""

def silu(x: ArrayLike) -> Array:
    """`x * sigmoid(x)`."""

def soft_sign(x: ArrayLike) -> Array:
    """`x / (|x| + 1)`."""

def softmax(x: ArrayLike, axis: Axes = -1, where: ArrayLike | None = None) -> Array:
    """`exp(x)`, scaled to sum to 1 along `axis`. Entries outside `where` are 0."""

def softplus(x: ArrayLike) -> Array:
    """`log(1 + exp(x))`."""

def sparse_plus(x: ArrayLike) -> Array:
    """0 up to -1, `x` from 1, and `(x + 1)**2 / 4` between."""

def sparse_sigmoid(x: ArrayLike) -> Array:
    """`(x + 1) / 2` clipped to [0, 1]: the derivative of `sparse_plus`."""

def squareplus(x: ArrayLike, b: ArrayLike = 4) -> Array:
    """`(x + sqrt(x**2 + b)) / 2`."""

def sreglu(x: ArrayLike, *, interleave: int | None = None) -> Array:
    """`srelu(a) * b`, for the halves `a` and `b` of the last axis."""

def srelu(x: ArrayLike) -> Array:
    """`max(x, 0)**2`."""

def standardize(
    x: ArrayLike,
    axis: Axes = -1,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    epsilon: ArrayLike = 1e-05,
    where: ArrayLike | None = None,
    *,
    algorithm: Variance = "fast",
) -> Array:
    """`(x - mean) / sqrt(variance + epsilon)`, with statistics from the entries in `where`."""

def swiglu(x: ArrayLike, *, interleave: int | None = None) -> Array:
    """`silu(a) * b`, for the halves `a` and `b` of the last axis."""

def tanh(x: ArrayLike, /) -> Array:
    """The hyperbolic tangent."""

__all__ = [
    "BlockScaleConfig",
    "Llama3Scaling",
    "RopeScaling",
    "YarnScaling",
    "accuracy",
    "adaptive_avg_pool2d",
    "alibi_slopes",
    "attention",
    "avg_pool2d",
    "binary_cross_entropy_with_logits",
    "celu",
    "clamped_swiglu",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose2d",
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
    "group_norm",
    "hard_sigmoid",
    "hard_silu",
    "hard_swish",
    "hard_tanh",
    "identity",
    "initializers",
    "interpolate",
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
