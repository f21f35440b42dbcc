# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Callable, Hashable, Sequence
from typing import Any, overload

import numpy as np

from fuselet._api.constraints import _Tree as ___Tree
from fuselet._api.jit import _R
from fuselet._core.array import Array
from fuselet._core.types import Shape
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives.precision import Precision, PrecisionLike
from fuselet.lax import linalg as linalg
from fuselet.lax._arithmetic import RoundingMethod
from fuselet.lax._control_branches import _Result
from fuselet.lax._control_loops import _Carry
from fuselet.lax._control_prefixes import _Tree
from fuselet.lax._conversion import _Tree as __Tree
from fuselet.lax._convolution import ConvDimensionNumbers, ConvGeneralDilatedDimensionNumbers
from fuselet.lax._fourier import FftType
from fuselet.lax._functions import Accuracy, AccuracyMode, Tolerance
from fuselet.lax._gather import (
    GatherDimensionNumbers,
    GatherScatterMode,
    ScatterDimensionNumbers,
    scatter,
    scatter_add,
    scatter_max,
    scatter_min,
    scatter_mul,
    scatter_sub,
)
from fuselet.lax._parallel import _Groups
from fuselet.lax._products import DotDimensionNumbers
from fuselet.lax._ragged import RaggedDotDimensionNumbers
from fuselet.lax._result_shapes import Layouts
from fuselet.lax._windows import Computation, Padding

def abs(x: ArrayLike) -> Array:
    """The absolute value."""

def acos(x: ArrayLike) -> Array:
    """The inverse of `cos`."""

def acosh(x: ArrayLike) -> Array:
    """The inverse of `cosh`."""

def add(x: ArrayLike, y: ArrayLike) -> Array:
    """`x + y`."""

@overload
def all_gather(
    x: ArrayLike,
    axis_name: Hashable,
    *,
    axis_index_groups: _Groups = None,
    axis: int = 0,
    tiled: bool = False,
    to: str = "varying",
) -> Array:
    """All ranks' values of a pytree, stacked along a new `axis`, or joined along it if `tiled`."""

@overload
def all_gather(
    x: Any,
    axis_name: Hashable,
    *,
    axis_index_groups: _Groups = None,
    axis: int = 0,
    tiled: bool = False,
    to: str = "varying",
) -> Any:
    """All ranks' values of a pytree, stacked along a new `axis`, or joined along it if `tiled`."""

@overload
def all_to_all(
    x: ArrayLike,
    axis_name: Hashable,
    split_axis: int,
    concat_axis: int,
    *,
    axis_index_groups: _Groups = None,
    tiled: bool = False,
) -> Array:
    """Send each rank its part along `split_axis`, and lay those that arrive along `concat_axis`."""

@overload
def all_to_all(
    x: Any,
    axis_name: Hashable,
    split_axis: int,
    concat_axis: int,
    *,
    axis_index_groups: _Groups = None,
    tiled: bool = False,
) -> Any:
    """Send each rank its part along `split_axis`, and lay those that arrive along `concat_axis`."""

def approx_max_k(
    operand: ArrayLike,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> tuple[Array, Array]:
    """`top_k`, which is exact and so meets any `recall_target`."""

def approx_min_k(
    operand: ArrayLike,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> tuple[Array, Array]:
    """The `k` least elements along an axis, in ascending order, and their positions."""

def argmax(operand: ArrayLike, axis: int, index_dtype: DTypeLike) -> Array:
    """The position of the first maximum along an axis, or of the first NaN."""

def argmin(operand: ArrayLike, axis: int, index_dtype: DTypeLike) -> Array:
    """The position of the first minimum along an axis, or of the first NaN."""

def asin(x: ArrayLike) -> Array:
    """The inverse of `sin`."""

def asinh(x: ArrayLike) -> Array:
    """The inverse of `sinh`."""

def associative_scan(
    fn: Callable[[_Tree, _Tree], _Tree], elems: _Tree, reverse: bool = False, axis: int = 0
) -> _Tree:
    """All the running combinations of `elems` along an axis."""

def atan(x: ArrayLike) -> Array:
    """The inverse of `tan`."""

def atan2(x: ArrayLike, y: ArrayLike) -> Array:
    """The angle of the point `(y, x)`."""

def atanh(x: ArrayLike) -> Array:
    """The inverse of `tanh`."""

def axis_index(axis_name: Hashable) -> Array:
    """This rank's position along a named axis, or in row-major order along several."""

def axis_size(axis_name: Hashable) -> int:
    """How many ranks a named axis has, or several such axes together."""

def batch_matmul(lhs: ArrayLike, rhs: ArrayLike, precision: PrecisionLike = None) -> Array:
    """The matmul of two stacks of matrices."""

def bessel_i0e(x: ArrayLike) -> Array:
    """The modified Bessel function of order 0, times `exp(-abs(x))`."""

def bessel_i1e(x: ArrayLike) -> Array:
    """The modified Bessel function of order 1, times `exp(-abs(x))`."""

def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """The regularised incomplete beta function."""

def bitcast_convert_type(operand: ArrayLike, new_dtype: DTypeLike) -> Array:
    """The same bits in another dtype. Narrower elements lie along a last axis, low bits first."""

def bitwise_and(x: ArrayLike, y: ArrayLike) -> Array:
    """`x & y`."""

def bitwise_not(x: ArrayLike) -> Array:
    """`~x`."""

def bitwise_or(x: ArrayLike, y: ArrayLike) -> Array:
    """`x | y`."""

def bitwise_xor(x: ArrayLike, y: ArrayLike) -> Array:
    """`x ^ y`."""

def broadcast(operand: ArrayLike, sizes: Sequence[int], *, out_sharding: Any = None) -> Array:
    """Repeat an array along new leading axes."""

def broadcast_in_dim(
    operand: ArrayLike,
    shape: Sequence[int],
    broadcast_dimensions: Sequence[int],
    *,
    out_sharding: Any = None,
) -> Array:
    """Broadcast to `shape`, with axis `k` of the operand as axis `broadcast_dimensions[k]`."""

def broadcast_like(arr: ArrayLike, like_arr: ArrayLike) -> Array:
    """Broadcast an array to the shape of another."""

def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    """The shape to which NumPy's rules broadcast all the given ones."""

def broadcast_to_rank(x: ArrayLike, rank: int) -> Array:
    """Put axes of size 1 in front until there are `rank` axes."""

def broadcasted_iota(
    dtype: DTypeLike, shape: Sequence[int], dimension: int, *, out_sharding: Any = None
) -> Array:
    """An array in which each element holds its own position along one axis."""

def cbrt(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """The cube root."""

def ceil(x: ArrayLike) -> Array:
    """The least whole number that is at least `x`."""

def clamp(min: ArrayLike, x: ArrayLike, max: ArrayLike) -> Array:
    """`x` kept between two bounds. At a bound itself, the gradient is zero."""

def clz(x: ArrayLike) -> Array:
    """The number of zeros before the highest bit that is set."""

def collapse(operand: ArrayLike, start_dimension: int, stop_dimension: int | None = None) -> Array:
    """Merge a run of axes into one."""

def complex(x: ArrayLike, y: ArrayLike) -> Array:
    """`x + 1j * y`, for two arrays of float32 or of float64."""

def concatenate(operands: Array | Sequence[ArrayLike], dimension: int) -> Array:
    """Join arrays of one dtype along an axis."""

def cond(
    pred: ArrayLike,
    true_fun: Callable[..., _Result],
    false_fun: Callable[..., _Result],
    *operands: Any,
    operand: Any = ...,
) -> _Result:
    """Return `true_fun(*operands)` if the scalar `pred` holds, and else `false_fun(*operands)`."""

def conj(x: ArrayLike) -> Array:
    """The complex conjugate. Floats become complex."""

def conv(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """`conv_general_dilated` with channels first, and no dilation."""

def conv_dimension_numbers(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    dimension_numbers: ConvGeneralDilatedDimensionNumbers,
) -> ConvDimensionNumbers:
    """Layouts such as `("NHWC", "HWIO", "NHWC")` as positions. None means channels first."""

def conv_general_dilated(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Any = None,
) -> Array:
    """Slide the filters `rhs` over the images `lhs`, which have any number of spatial axes."""

def conv_general_dilated_local(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    filter_shape: Sequence[int],
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    precision: PrecisionLike = None,
) -> Array:
    """A convolution without shared weights: `rhs` has a matrix for each place of the output."""

def conv_general_dilated_patches(
    lhs: ArrayLike,
    filter_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """What a convolution sees at each place: all taps of the first channel, then of the next."""

def conv_general_permutations(dimension_numbers: tuple[str, str, str]) -> tuple[Sequence[int], ...]:
    """Layouts such as `("NHWC", "HWIO", "NHWC")` as the positions of their axes."""

def conv_general_shape_tuple(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    dimension_numbers: Layouts | None,
) -> tuple[int, ...]:
    """The shape of `conv_general_dilated`, whatever its number of feature groups."""

def conv_shape_tuple(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    strides: Sequence[int],
    pads: Padding,
    batch_group_count: int = 1,
) -> tuple[int, ...]:
    """The shape of a convolution with channels first."""

def conv_transpose(
    lhs: ArrayLike,
    rhs: ArrayLike,
    strides: Sequence[int],
    padding: Padding,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers = None,
    transpose_kernel: bool = False,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    use_consistent_padding: bool = False,
) -> Array: ...
def conv_transpose_shape_tuple(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    dimension_numbers: Layouts,
) -> tuple[int, ...]:
    """The shape of `conv_transpose`."""

def conv_with_general_padding(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None,
    rhs_dilation: Sequence[int] | None,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """`conv_general_dilated` with channels first."""

def convert_element_type(operand: ArrayLike, new_dtype: DTypeLike) -> Array:
    """The same values in another dtype. Floats become integers by truncation, and saturate."""

def cos(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """The cosine."""

def cosh(x: ArrayLike) -> Array:
    """The hyperbolic cosine."""

def cumlogsumexp(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running `logsumexp` along an axis."""

def cummax(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running maximum along an axis."""

def cummin(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running minimum along an axis."""

def cumprod(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running product along an axis."""

def cumsum(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running sum along an axis."""

def custom_linear_solve(
    matvec: Callable[..., Any],
    b: Any,
    solve: Callable[[Callable[..., Any], Any], Any],
    transpose_solve: Callable[[Callable[..., Any], Any], Any] | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> Any:
    """The `x` with `matvec(x) == b`, with derivatives in `b` and in what `matvec` closes over."""

def custom_root(
    f: Callable[..., Any],
    initial_guess: Any,
    solve: Callable[..., Any],
    tangent_solve: Callable[..., Any],
    has_aux: bool = False,
) -> Any:
    """The root `solve(f, initial_guess)`, with derivatives in the values that `f` closes over."""

def digamma(x: ArrayLike) -> Array:
    """The derivative of `lgamma`."""

def div(x: ArrayLike, y: ArrayLike) -> Array:
    """`x / y`. Integers are truncated towards zero."""

def dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    *,
    dimension_numbers: DotDimensionNumbers | None = None,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Any = None,
) -> Array:
    """The product of vectors or matrices; with `dimension_numbers`, the same as `dot_general`."""

def dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    dimension_numbers: DotDimensionNumbers,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sum products over pairs of axes: `((lhs_summed, rhs_summed), (lhs_batch, rhs_batch))`."""

def dtype(x: Any) -> np.dtype:
    """The dtype of an array, a number or a dtype."""

def dynamic_index_in_dim(
    operand: ArrayLike,
    index: ArrayLike,
    axis: int = 0,
    keepdims: bool = True,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """The elements at one computed position along an axis."""

def dynamic_slice(
    operand: ArrayLike,
    start_indices: Array | Sequence[ArrayLike],
    slice_sizes: Sequence[int],
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> Array:
    """A block of static sizes that starts at a computed position."""

def dynamic_slice_in_dim(
    operand: ArrayLike,
    start_index: ArrayLike,
    slice_size: int,
    axis: int = 0,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """`dynamic_slice` along one axis."""

def dynamic_update_index_in_dim(
    operand: ArrayLike,
    update: ArrayLike,
    index: ArrayLike,
    axis: int,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """As `dynamic_update_slice_in_dim`, but `update` may lack the axis."""

def dynamic_update_slice(
    operand: ArrayLike,
    update: ArrayLike,
    start_indices: Array | Sequence[ArrayLike],
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> Array:
    """The operand with the block at a computed position replaced by `update`."""

def dynamic_update_slice_in_dim(
    operand: ArrayLike,
    update: ArrayLike,
    start_index: ArrayLike,
    axis: int,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """`dynamic_update_slice` along one axis."""

def empty(shape: Sequence[int], dtype: DTypeLike, *, out_sharding: Any = None) -> Array:
    """An array whose values do not matter. They are zeros."""

def eq(x: ArrayLike, y: ArrayLike) -> Array:
    """`x == y`."""

def erf(x: ArrayLike) -> Array:
    """The error function."""

def erf_inv(x: ArrayLike) -> Array:
    """The inverse of `erf`."""

def erfc(x: ArrayLike) -> Array:
    """`1 - erf(x)`, accurate in the tail."""

def exp(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """`e ** x`."""

def exp2(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """`2 ** x`."""

def expand_dims(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Insert axes of size 1, at these positions of the result."""

def expm1(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """`exp(x) - 1`, accurate near zero."""

def fft(x: ArrayLike, fft_type: FftType | str, fft_lengths: Sequence[int]) -> Array:
    """The Fourier transform over the last one to three axes, whose lengths the signal has."""

def floor(x: ArrayLike) -> Array:
    """The greatest whole number that is at most `x`."""

def fori_loop(
    lower: ArrayLike,
    upper: ArrayLike,
    body_fun: Callable[[Any, _Carry], _Carry],
    init_val: _Carry,
    *,
    unroll: int | bool | None = None,
) -> _Carry:
    """Run `value = body_fun(i, value)` for `i` from `lower` up to `upper`, excluded."""

def full(
    shape: Sequence[int],
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    sharding: Any = None,
) -> Array:
    """An array that holds one value everywhere."""

def full_like(
    x: ArrayLike,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    shape: Sequence[int] | None = None,
    sharding: Any = None,
) -> Array:
    """As `full`, with the shape and dtype of `x` unless others are given."""

def gather(
    operand: ArrayLike,
    start_indices: ArrayLike,
    dimension_numbers: GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    *,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    mode: str | GatherScatterMode | None = None,
    fill_value: Any = None,
) -> Array:
    """Read a window of `slice_sizes` at each index. Indexing an array is simpler, and faster."""

def ge(x: ArrayLike, y: ArrayLike) -> Array:
    """`x >= y`."""

def gt(x: ArrayLike, y: ArrayLike) -> Array:
    """`x > y`."""

def igamma(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularised lower incomplete gamma function."""

def igammac(a: ArrayLike, x: ArrayLike) -> Array:
    """`1 - igamma(a, x)`, accurate in the tail."""

def imag(x: ArrayLike) -> Array:
    """The imaginary part of complex numbers."""

def index_in_dim(operand: ArrayLike, index: int, axis: int = 0, keepdims: bool = True) -> Array:
    """The elements at one static position along an axis."""

def index_take(src: ArrayLike, idxs: Sequence[ArrayLike], axes: Sequence[int]) -> Array:
    """The slices at `idxs`, which holds a vector of positions for each of `axes`. They wrap."""

def integer_pow(x: ArrayLike, y: int) -> Array:
    """`x ** y` for a static integer `y`, by repeated squaring."""

def iota(dtype: DTypeLike, size: int) -> Array:
    """The numbers from 0 to `size`, excluded."""

def is_finite(x: ArrayLike) -> Array:
    """Whether a float is neither infinite nor NaN."""

def le(x: ArrayLike, y: ArrayLike) -> Array:
    """`x <= y`."""

def lgamma(x: ArrayLike) -> Array:
    """The logarithm of the gamma function's absolute value."""

def log(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """The natural logarithm."""

def log1p(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """`log(1 + x)`, accurate near zero."""

def logistic(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """`1 / (1 + exp(-x))`."""

def lt(x: ArrayLike, y: ArrayLike) -> Array:
    """`x < y`."""

def map(f: Callable[[Any], _R], xs: Any, *, batch_size: int | None = None) -> _R:
    """Apply `f` to each slice of `xs` along the first axis, in turn, and stack the results."""

def max(x: ArrayLike, y: ArrayLike) -> Array:
    """The greater of two values, or NaN if either is."""

def min(x: ArrayLike, y: ArrayLike) -> Array:
    """The lesser of two values, or NaN if either is."""

def mul(x: ArrayLike, y: ArrayLike, *, out_dtype: DTypeLike | None = None) -> Array:
    """`x * y`, computed in `out_dtype` if that is given."""

def ne(x: ArrayLike, y: ArrayLike) -> Array:
    """`x != y`."""

def neg(x: ArrayLike) -> Array:
    """`-x`."""

def nextafter(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The float next to `x1` in the direction of `x2`."""

def optimization_barrier(operand: _Result, /) -> _Result:
    """Return a pytree unchanged, but keep the compiler from moving or sharing work across it."""

def pad(
    operand: ArrayLike, padding_value: ArrayLike, padding_config: Sequence[tuple[int, int, int]]
) -> Array:
    """Put a value `(before, after, between)` the elements of each axis. Negative widths cut."""

def padtype_to_pads(
    in_shape: Sequence[int],
    window_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: str,
) -> list[tuple[int, int]]:
    """The padding before and after each axis that "VALID", "SAME" or "SAME_LOWER" stands for."""

@overload
def pcast(x: ArrayLike, axis_name: Hashable, *, to: str) -> Array:
    """With `to="varying"`, make a shared pytree each rank's own: its gradient is not summed."""

@overload
def pcast(x: Any, axis_name: Hashable, *, to: str) -> Any:
    """With `to="varying"`, make a shared pytree each rank's own: its gradient is not summed."""

def platform_dependent(
    *args: Any,
    default: Callable[..., _Result] | None = None,
    **per_platform: Callable[..., _Result],
) -> _Result:
    """Call the function named for the default device, `cpu` or `cuda`, or else `default`."""

@overload
def pmax(x: ArrayLike, axis_name: Hashable, *, axis_index_groups: _Groups = None) -> Array:
    """The elementwise maximum of a pytree over all ranks."""

@overload
def pmax(x: Any, axis_name: Hashable, *, axis_index_groups: _Groups = None) -> Any:
    """The elementwise maximum of a pytree over all ranks."""

@overload
def pmean(x: ArrayLike, axis_name: Hashable, *, axis_index_groups: _Groups = None) -> Array:
    """The mean of a pytree over all ranks. Narrow types are summed in float32."""

@overload
def pmean(x: Any, axis_name: Hashable, *, axis_index_groups: _Groups = None) -> Any:
    """The mean of a pytree over all ranks. Narrow types are summed in float32."""

@overload
def pmin(x: ArrayLike, axis_name: Hashable, *, axis_index_groups: _Groups = None) -> Array:
    """The elementwise minimum of a pytree over all ranks."""

@overload
def pmin(x: Any, axis_name: Hashable, *, axis_index_groups: _Groups = None) -> Any:
    """The elementwise minimum of a pytree over all ranks."""

def polygamma(m: ArrayLike, x: ArrayLike) -> Array:
    """The derivative of `digamma` of order `m`, which is a whole float."""

def population_count(x: ArrayLike) -> Array:
    """The number of bits that are set."""

def pow(x: ArrayLike, y: ArrayLike) -> Array:
    """`x ** y` for floating-point `x`. The exponent may be an integer."""

@overload
def ppermute(x: ArrayLike, axis_name: Hashable, perm: Sequence[tuple[int, int]]) -> Array:
    """Send a pytree from the first rank of each pair to the second. Other ranks get zeros."""

@overload
def ppermute(x: Any, axis_name: Hashable, perm: Sequence[tuple[int, int]]) -> Any:
    """Send a pytree from the first rank of each pair to the second. Other ranks get zeros."""

def pshuffle(x: Any, axis_name: Hashable, perm: Sequence[int]) -> Any:
    """Give each rank `i` the pytree of the rank `perm[i]`."""

@overload
def psum(x: Array, axis_name: Hashable, *, axis_index_groups: _Groups = None) -> Array:
    """The sum of a pytree over all ranks. The sum of a Python number is a Python number."""

@overload
def psum(x: Any, axis_name: Hashable, *, axis_index_groups: _Groups = None) -> Any:
    """The sum of a pytree over all ranks. The sum of a Python number is a Python number."""

@overload
def psum_scatter(
    x: ArrayLike,
    axis_name: Hashable,
    *,
    scatter_dimension: int = 0,
    axis_index_groups: _Groups = None,
    tiled: bool = False,
) -> Array:
    """Each rank's own entry of the sum along `scatter_dimension`, or its block if `tiled`."""

@overload
def psum_scatter(
    x: Any,
    axis_name: Hashable,
    *,
    scatter_dimension: int = 0,
    axis_index_groups: _Groups = None,
    tiled: bool = False,
) -> Any:
    """Each rank's own entry of the sum along `scatter_dimension`, or its block if `tiled`."""

def pswapaxes(x: Any, axis_name: Hashable, axis: int, *, axis_index_groups: _Groups = None) -> Any:
    """Exchange the mapped axis with an axis of the same size."""

def ragged_dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    group_sizes: ArrayLike,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    group_offset: ArrayLike | None = None,
    out_sharding: Any = None,
) -> Array:
    """`[M, K]` times `[G, K, N]`: the first `group_sizes[0]` rows by `rhs[0]`, and so on."""

def ragged_dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    group_sizes: ArrayLike,
    ragged_dot_dimension_numbers: RaggedDotDimensionNumbers,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    group_offset: ArrayLike | None = None,
    out_sharding: Any = None,
) -> Array:
    """`dot_general` in which one axis of `lhs` is cut into groups."""

def real(x: ArrayLike) -> Array:
    """The real part of complex numbers."""

def reciprocal(x: ArrayLike) -> Array:
    """`1 / x`."""

@overload
def reduce(
    operands: ArrayLike,
    init_values: Any,
    computation: Computation,
    dimensions: Sequence[int],
    out_sharding: Any = None,
) -> Array:
    """Reduce some axes of an array, or of a pytree of arrays, with an associative function."""

@overload
def reduce(
    operands: Any,
    init_values: Any,
    computation: Computation,
    dimensions: Sequence[int],
    out_sharding: Any = None,
) -> Any:
    """Reduce some axes of an array, or of a pytree of arrays, with an associative function."""

def reduce_and(operand: ArrayLike, axes: Sequence[int]) -> Array:
    """The bits that all elements have, over some axes."""

def reduce_max(operand: ArrayLike, axes: Sequence[int]) -> Array:
    """The maximum over some axes."""

def reduce_min(operand: ArrayLike, axes: Sequence[int]) -> Array:
    """The minimum over some axes."""

def reduce_or(operand: ArrayLike, axes: Sequence[int]) -> Array:
    """The bits that any element has, over some axes."""

def reduce_precision(operand: ArrayLike, exponent_bits: int, mantissa_bits: int) -> Array:
    """Round to the nearest float with so many bits. That format has no subnormal numbers."""

def reduce_prod(operand: ArrayLike, axes: Sequence[int]) -> Array:
    """The product over some axes, in the operand's dtype."""

def reduce_sum(operand: ArrayLike, axes: Sequence[int], *, out_sharding: Any = None) -> Array:
    """The sum over some axes, in the operand's dtype."""

@overload
def reduce_window(
    operand: ArrayLike,
    init_value: Any,
    computation: Computation,
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    padding: Padding = "VALID",
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Array:
    """Reduce each window of an array, or of a pytree of arrays, starting from `init_value`."""

@overload
def reduce_window(
    operand: Any,
    init_value: Any,
    computation: Computation,
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    padding: Padding = "VALID",
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Any:
    """Reduce each window of an array, or of a pytree of arrays, starting from `init_value`."""

def reduce_window_shape_tuple(
    operand_shape: Sequence[int],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> tuple[int, ...]:
    """The shape of `reduce_window`."""

def reduce_xor(operand: ArrayLike, axes: Sequence[int]) -> Array:
    """The bits that an odd number of elements have, over some axes."""

def rem(x: ArrayLike, y: ArrayLike) -> Array:
    """The remainder of `x / y`, with the sign of `x`."""

def reshape(
    operand: ArrayLike,
    new_sizes: Sequence[int],
    dimensions: Sequence[int] | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """The same elements under another shape, after transposing by `dimensions` if given."""

def rev(operand: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Reverse the order of the elements along some axes."""

def round(x: ArrayLike, rounding_method: RoundingMethod = ...) -> Array:
    """The nearest whole number."""

def rsqrt(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """`1 / sqrt(x)`."""

def scan(
    f: Callable[[_Carry, Any], tuple[_Carry, _R]],
    init: _Carry,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    _split_transpose: bool = False,
) -> tuple[_Carry, _R]:
    """Run `carry, y = f(carry, x)` along the first axis of `xs`; return the carry and all `y`s."""

def scatter_apply(
    operand: ArrayLike,
    scatter_indices: ArrayLike,
    func: Callable[[Array], ArrayLike],
    dimension_numbers: ScatterDimensionNumbers,
    *,
    update_shape: Shape = ...,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    mode: str | GatherScatterMode | None = None,
) -> Array:
    """Apply a function in a window at each index. `update_shape` is that of a scatter's updates."""

def select(pred: ArrayLike, on_true: ArrayLike, on_false: ArrayLike) -> Array:
    """`on_true` where `pred` holds and `on_false` elsewhere. Only `pred` may be a scalar."""

def select_n(which: ArrayLike, *cases: ArrayLike) -> Array:
    """At each position, the case whose number `which` holds there."""

def shift_left(x: ArrayLike, y: ArrayLike) -> Array:
    """`x << y`."""

def shift_right_arithmetic(x: ArrayLike, y: ArrayLike) -> Array:
    """`x >> y`, filling with the top bit."""

def shift_right_logical(x: ArrayLike, y: ArrayLike) -> Array:
    """`x >> y`, filling with zeros."""

def sign(x: ArrayLike) -> Array:
    """-1 or 1 by the sign of `x`. Zeros and NaN stay as they are."""

def sin(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """The sine."""

def sinh(x: ArrayLike) -> Array:
    """The hyperbolic sine."""

def slice(
    operand: ArrayLike,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None = None,
) -> Array:
    """The elements from each start to each limit, which must lie within the operand."""

def slice_in_dim(
    operand: ArrayLike,
    start_index: int | None,
    limit_index: int | None,
    stride: int = 1,
    axis: int = 0,
) -> Array:
    """`slice` along one axis. Negative bounds count from the end."""

def sort(
    operand: ArrayLike | Sequence[ArrayLike],
    dimension: int = -1,
    is_stable: bool = True,
    num_keys: int = 1,
) -> Array | tuple[Array, ...]:
    """Sort an array, or several of one shape by the first `num_keys` of them. NaNs come last."""

def sort_key_val(
    keys: ArrayLike, values: ArrayLike, dimension: int = -1, is_stable: bool = True
) -> tuple[Array, Array]:
    """Sort `keys`, and put `values` in the same order."""

def split(operand: ArrayLike, sizes: Sequence[int], axis: int = 0) -> Sequence[Array]:
    """Cut an axis into pieces of the given sizes."""

def sqrt(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """The square root."""

def square(x: ArrayLike) -> Array:
    """`x * x`."""

def squeeze(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Remove axes of size 1."""

def stack(operands: Sequence[ArrayLike], axis: int = 0) -> Array:
    """Join arrays of one shape and dtype along a new axis."""

def stop_gradient(x: __Tree) -> __Tree:
    """The same pytree, which differentiation treats as a constant."""

def sub(x: ArrayLike, y: ArrayLike) -> Array:
    """`x - y`."""

def switch(
    index: ArrayLike, branches: Sequence[Callable[..., _Result]], *operands: Any, operand: Any = ...
) -> _Result:
    """Return `branches[index](*operands)`, with the index clamped into range. See `cond`."""

def tan(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """The tangent."""

def tanh(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """The hyperbolic tangent."""

def tile(operand: ArrayLike, reps: Sequence[int]) -> Array:
    """Repeat the whole array, along each axis as often as `reps` says."""

def top_k(operand: ArrayLike, k: int, *, axis: int = -1) -> tuple[Array, Array]:
    """The `k` greatest elements along an axis, in descending order, and their positions."""

def transpose(operand: ArrayLike, permutation: Sequence[int]) -> Array:
    """Axis `k` of the result is axis `permutation[k]` of the operand."""

def unstack(x: ArrayLike, axis: int = 0) -> tuple[Array, ...]:
    """The slices along an axis: the inverse of `stack`."""

def while_loop(
    cond_fun: Callable[[_Carry], ArrayLike], body_fun: Callable[[_Carry], _Carry], init_val: _Carry
) -> _Carry:
    """Run `value = body_fun(value)` for as long as `cond_fun(value)` holds."""

def with_sharding_constraint(x: ___Tree, shardings: Any) -> ___Tree:
    """The same values, sharded as a tree prefix of `NamedSharding`s or `PartitionSpec`s says."""

def zeta(x: ArrayLike, q: ArrayLike) -> Array:
    """The sum of `(q + k) ** -x` over all `k` from 0 on."""

__all__ = [
    "AccuracyMode",
    "ConvDimensionNumbers",
    "ConvGeneralDilatedDimensionNumbers",
    "DotDimensionNumbers",
    "FftType",
    "GatherDimensionNumbers",
    "GatherScatterMode",
    "Precision",
    "PrecisionLike",
    "RaggedDotDimensionNumbers",
    "RoundingMethod",
    "ScatterDimensionNumbers",
    "Tolerance",
    "abs",
    "acos",
    "acosh",
    "add",
    "all_gather",
    "all_to_all",
    "approx_max_k",
    "approx_min_k",
    "argmax",
    "argmin",
    "asin",
    "asinh",
    "associative_scan",
    "atan",
    "atan2",
    "atanh",
    "axis_index",
    "axis_size",
    "batch_matmul",
    "bessel_i0e",
    "bessel_i1e",
    "betainc",
    "bitcast_convert_type",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "broadcast",
    "broadcast_in_dim",
    "broadcast_like",
    "broadcast_shapes",
    "broadcast_to_rank",
    "broadcasted_iota",
    "cbrt",
    "ceil",
    "clamp",
    "clz",
    "collapse",
    "complex",
    "concatenate",
    "cond",
    "conj",
    "conv",
    "conv_dimension_numbers",
    "conv_general_dilated",
    "conv_general_dilated_local",
    "conv_general_dilated_patches",
    "conv_general_permutations",
    "conv_general_shape_tuple",
    "conv_shape_tuple",
    "conv_transpose",
    "conv_transpose_shape_tuple",
    "conv_with_general_padding",
    "convert_element_type",
    "cos",
    "cosh",
    "cumlogsumexp",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "custom_linear_solve",
    "custom_root",
    "digamma",
    "div",
    "dot",
    "dot_general",
    "dtype",
    "dynamic_index_in_dim",
    "dynamic_slice",
    "dynamic_slice_in_dim",
    "dynamic_update_index_in_dim",
    "dynamic_update_slice",
    "dynamic_update_slice_in_dim",
    "empty",
    "eq",
    "erf",
    "erf_inv",
    "erfc",
    "exp",
    "exp2",
    "expand_dims",
    "expm1",
    "fft",
    "floor",
    "fori_loop",
    "full",
    "full_like",
    "gather",
    "ge",
    "gt",
    "igamma",
    "igammac",
    "imag",
    "index_in_dim",
    "index_take",
    "integer_pow",
    "iota",
    "is_finite",
    "le",
    "lgamma",
    "linalg",
    "log",
    "log1p",
    "logistic",
    "lt",
    "map",
    "max",
    "min",
    "mul",
    "ne",
    "neg",
    "nextafter",
    "optimization_barrier",
    "pad",
    "padtype_to_pads",
    "pcast",
    "platform_dependent",
    "pmax",
    "pmean",
    "pmin",
    "polygamma",
    "population_count",
    "pow",
    "ppermute",
    "pshuffle",
    "psum",
    "psum_scatter",
    "pswapaxes",
    "ragged_dot",
    "ragged_dot_general",
    "real",
    "reciprocal",
    "reduce",
    "reduce_and",
    "reduce_max",
    "reduce_min",
    "reduce_or",
    "reduce_precision",
    "reduce_prod",
    "reduce_sum",
    "reduce_window",
    "reduce_window_shape_tuple",
    "reduce_xor",
    "rem",
    "reshape",
    "rev",
    "round",
    "rsqrt",
    "scan",
    "scatter",
    "scatter_add",
    "scatter_apply",
    "scatter_max",
    "scatter_min",
    "scatter_mul",
    "scatter_sub",
    "select",
    "select_n",
    "shift_left",
    "shift_right_arithmetic",
    "shift_right_logical",
    "sign",
    "sin",
    "sinh",
    "slice",
    "slice_in_dim",
    "sort",
    "sort_key_val",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "stop_gradient",
    "sub",
    "switch",
    "tan",
    "tanh",
    "tile",
    "top_k",
    "transpose",
    "unstack",
    "while_loop",
    "with_sharding_constraint",
    "zeta",
]
