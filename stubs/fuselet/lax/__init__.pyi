# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives.precision import Precision, PrecisionLike
from fuselet.lax._arithmetic import (
    RoundingMethod,
    abs,
    add,
    ceil,
    clamp,
    div,
    floor,
    integer_pow,
    max,
    min,
    mul,
    neg,
    nextafter,
    pow,
    reciprocal,
    rem,
    round,
    sign,
    square,
    sub,
)
from fuselet.lax._control_branches import _Result
from fuselet.lax._control_loops import _Carry
from fuselet.lax._control_maps import _Tree
from fuselet.lax._conversion import _Tree as __Tree
from fuselet.lax._conversion import bitcast_convert_type, convert_element_type
from fuselet.lax._convolution import (
    ConvDimensionNumbers,
    ConvGeneralDilatedDimensionNumbers,
    conv_general_dilated,
    conv_transpose,
)
from fuselet.lax._functions import (
    AccuracyMode,
    Tolerance,
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cbrt,
    cos,
    cosh,
    digamma,
    erf,
    erf_inv,
    erfc,
    exp,
    exp2,
    expm1,
    lgamma,
    log,
    log1p,
    logistic,
    rsqrt,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
)
from fuselet.lax._logic import (
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    clz,
    eq,
    ge,
    gt,
    is_finite,
    le,
    lt,
    ne,
    population_count,
    select,
    select_n,
    shift_left,
    shift_right_arithmetic,
    shift_right_logical,
)
from fuselet.lax._parallel import _Groups
from fuselet.lax._products import DotDimensionNumbers, batch_matmul, dot, dot_general
from fuselet.lax._ragged import ragged_dot
from fuselet.lax._reductions import (
    argmax,
    argmin,
    cummax,
    cummin,
    cumprod,
    cumsum,
    reduce_max,
    reduce_min,
    reduce_prod,
    reduce_sum,
)
from fuselet.lax._shapes import (
    broadcast,
    broadcast_in_dim,
    broadcast_to_rank,
    broadcasted_iota,
    collapse,
    concatenate,
    expand_dims,
    full,
    full_like,
    pad,
    reshape,
    rev,
    split,
    squeeze,
    transpose,
)
from fuselet.lax._slices import (
    dynamic_index_in_dim,
    dynamic_slice,
    dynamic_slice_in_dim,
    dynamic_update_index_in_dim,
    dynamic_update_slice,
    dynamic_update_slice_in_dim,
    index_in_dim,
    slice,
    slice_in_dim,
)
from fuselet.lax._sorting import sort, sort_key_val
from fuselet.lax._top_k import top_k
from fuselet.lax._windows import Computation, Padding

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

def associative_scan(
    fn: Callable[[_Tree, _Tree], _Tree], elems: _Tree, reverse: bool = False, axis: int = 0
) -> _Tree:
    """All the running combinations of `elems` along an axis, in a logarithmic number of rounds."""

def axis_index(axis_name: Hashable) -> Array:
    """This rank's position along a named axis, or in row-major order along several."""

def axis_size(axis_name: Hashable) -> int:
    """How many ranks a named axis has, or several such axes together."""

def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    """The shape to which NumPy's rules broadcast all the given ones."""

def cond(
    pred: ArrayLike,
    true_fun: Callable[..., _Result],
    false_fun: Callable[..., _Result],
    *operands: Any,
    operand: Any = ...,
) -> _Result:
    """Return `true_fun(*operands)` if the scalar `pred` holds, and else `false_fun(*operands)`."""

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

def fori_loop(
    lower: ArrayLike,
    upper: ArrayLike,
    body_fun: Callable[[Any, _Carry], _Carry],
    init_val: _Carry,
    *,
    unroll: int | bool | None = None,
) -> _Carry:
    """Run `value = body_fun(i, value)` for `i` from `lower` up to `upper`, excluded."""

def iota(dtype: DTypeLike, size: int) -> Array:
    """The numbers from 0 to `size`, excluded."""

def map(f: Callable[[Any], Any], xs: Any, *, batch_size: int | None = None) -> Any:
    """Apply `f` to each slice of `xs` along the first axis, in turn, and stack the results."""

def optimization_barrier(operand: _Result, /) -> _Result:
    """Return a pytree unchanged, but keep the compiler from moving or sharing work across it."""

def padtype_to_pads(
    in_shape: Sequence[int],
    window_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: str,
) -> list[tuple[int, int]]:
    """The padding before and after each axis that "VALID", "SAME" or "SAME_LOWER" stands for."""

def pcast(x: Any, axis_name: Hashable, *, to: str) -> Any:
    """With `to="varying"`, make a shared pytree each rank's own: its gradient is not summed."""

def pmax(x: Any, axis_name: Hashable, *, axis_index_groups: _Groups = None) -> Any:
    """The elementwise maximum of a pytree over all ranks."""

def pmean(x: Any, axis_name: Hashable, *, axis_index_groups: _Groups = None) -> Any:
    """The mean of a pytree over all ranks. Narrow types are summed in float32."""

def pmin(x: Any, axis_name: Hashable, *, axis_index_groups: _Groups = None) -> Any:
    """The elementwise minimum of a pytree over all ranks."""

def ppermute(x: Any, axis_name: Hashable, perm: Sequence[tuple[int, int]]) -> Any:
    """Send a pytree from the first rank of each pair to the second. Other ranks get zeros."""

def psum(x: Any, axis_name: Hashable, *, axis_index_groups: _Groups = None) -> Any:
    """The sum of a pytree over all ranks. The sum of a Python number is a Python number."""

def psum_scatter(
    x: Any,
    axis_name: Hashable,
    *,
    scatter_dimension: int = 0,
    axis_index_groups: _Groups = None,
    tiled: bool = False,
) -> Any:
    """Each rank's own entry of the sum along `scatter_dimension`, or its block if `tiled`."""

def reduce(
    operands: Any,
    init_values: Any,
    computation: Computation,
    dimensions: Sequence[int],
    out_sharding: Any = None,
) -> Any:
    """Reduce some axes of an array, or of a pytree of arrays, with an associative function."""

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

def scan(
    f: Callable[[_Carry, Any], tuple[_Carry, Any]],
    init: _Carry,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    _split_transpose: bool = False,
) -> tuple[_Carry, Any]:
    """Run `carry, y = f(carry, x)` along the first axis of `xs`; return the carry and all `y`s."""

def stop_gradient(x: __Tree) -> __Tree:
    """The same pytree, which differentiation treats as a constant."""

def switch(
    index: ArrayLike, branches: Sequence[Callable[..., _Result]], *operands: Any, operand: Any = ...
) -> _Result:
    """Return `branches[index](*operands)`, with the index clamped into range. See `cond`."""

def while_loop(
    cond_fun: Callable[[_Carry], ArrayLike], body_fun: Callable[[_Carry], _Carry], init_val: _Carry
) -> _Carry:
    """Run `value = body_fun(value)` for as long as `cond_fun(value)` holds."""

__all__ = [
    "AccuracyMode",
    "ConvDimensionNumbers",
    "DotDimensionNumbers",
    "Precision",
    "PrecisionLike",
    "RoundingMethod",
    "Tolerance",
    "abs",
    "acos",
    "acosh",
    "add",
    "all_gather",
    "all_to_all",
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
    "bitcast_convert_type",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "broadcast",
    "broadcast_in_dim",
    "broadcast_shapes",
    "broadcast_to_rank",
    "broadcasted_iota",
    "cbrt",
    "ceil",
    "clamp",
    "clz",
    "collapse",
    "concatenate",
    "cond",
    "conv",
    "conv_dimension_numbers",
    "conv_general_dilated",
    "conv_transpose",
    "conv_with_general_padding",
    "convert_element_type",
    "cos",
    "cosh",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "digamma",
    "div",
    "dot",
    "dot_general",
    "dynamic_index_in_dim",
    "dynamic_slice",
    "dynamic_slice_in_dim",
    "dynamic_update_index_in_dim",
    "dynamic_update_slice",
    "dynamic_update_slice_in_dim",
    "eq",
    "erf",
    "erf_inv",
    "erfc",
    "exp",
    "exp2",
    "expand_dims",
    "expm1",
    "floor",
    "fori_loop",
    "full",
    "full_like",
    "ge",
    "gt",
    "index_in_dim",
    "integer_pow",
    "iota",
    "is_finite",
    "le",
    "lgamma",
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
    "pmax",
    "pmean",
    "pmin",
    "population_count",
    "pow",
    "ppermute",
    "psum",
    "psum_scatter",
    "ragged_dot",
    "reciprocal",
    "reduce",
    "reduce_max",
    "reduce_min",
    "reduce_prod",
    "reduce_sum",
    "reduce_window",
    "rem",
    "reshape",
    "rev",
    "round",
    "rsqrt",
    "scan",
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
    "stop_gradient",
    "sub",
    "switch",
    "tan",
    "tanh",
    "top_k",
    "transpose",
    "while_loop",
]
