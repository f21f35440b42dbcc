"""Operations one step above the primitives, under JAX's names. Unlike NumPy's, none promotes."""

# isort: skip_file
# fmt: off
from fuselet._api.constraints import with_sharding_constraint
from fuselet._primitives.precision import Precision, PrecisionLike
from fuselet.lax import linalg
from fuselet.lax._arithmetic import (
    RoundingMethod, abs, add, ceil, clamp, div, floor, integer_pow, max, min, mul, neg, nextafter,
    pow, reciprocal, rem, round, sign, square, sub,
)
from fuselet.lax._complex import complex, conj, imag, real
from fuselet.lax._control_branches import cond, optimization_barrier, platform_dependent, switch
from fuselet.lax._control_loops import fori_loop, scan, while_loop
from fuselet.lax._control_maps import map
from fuselet.lax._control_prefixes import associative_scan
from fuselet.lax._control_roots import custom_linear_solve, custom_root
from fuselet.lax._conversion import bitcast_convert_type, convert_element_type, dtype, stop_gradient
from fuselet.lax._convolution import (
    ConvDimensionNumbers, ConvGeneralDilatedDimensionNumbers, conv, conv_dimension_numbers,
    conv_general_dilated, conv_transpose, conv_with_general_padding,
)
from fuselet.lax._fourier import FftType, fft
from fuselet.lax._functions import (
    AccuracyMode, Tolerance, acos, acosh, asin, asinh, atan, atan2, atanh, cbrt, cos, cosh, digamma,
    erf, erf_inv, erfc, exp, exp2, expm1, lgamma, log, log1p, logistic, rsqrt, sin, sinh, sqrt, tan,
    tanh,
)
from fuselet.lax._gather import (
    GatherDimensionNumbers, GatherScatterMode, ScatterDimensionNumbers, gather, index_take, scatter,
    scatter_add, scatter_apply, scatter_max, scatter_min, scatter_mul, scatter_sub,
)
from fuselet.lax._integrals import bessel_i0e, bessel_i1e, betainc, igamma, igammac
from fuselet.lax._logic import (
    bitwise_and, bitwise_not, bitwise_or, bitwise_xor, clz, eq, ge, gt, is_finite, le, lt, ne,
    population_count, select, select_n, shift_left, shift_right_arithmetic, shift_right_logical,
)
from fuselet.lax._parallel import (
    all_gather, all_to_all, axis_index, axis_size, pcast, pmax, pmean, pmin, ppermute, pshuffle,
    psum, psum_scatter, pswapaxes,
)
from fuselet.lax._patches import conv_general_dilated_local, conv_general_dilated_patches
from fuselet.lax._products import DotDimensionNumbers, batch_matmul, dot, dot_general
from fuselet.lax._ragged import RaggedDotDimensionNumbers, ragged_dot, ragged_dot_general
from fuselet.lax._reductions import (
    argmax, argmin, cumlogsumexp, cummax, cummin, cumprod, cumsum, reduce_and, reduce_max,
    reduce_min, reduce_or, reduce_prod, reduce_sum, reduce_xor,
)
from fuselet.lax._result_shapes import (
    conv_general_permutations, conv_general_shape_tuple, conv_shape_tuple,
    conv_transpose_shape_tuple, reduce_window_shape_tuple,
)
from fuselet.lax._rounding import reduce_precision
from fuselet.lax._shapes import (
    broadcast, broadcast_in_dim, broadcast_like, broadcast_shapes, broadcast_to_rank,
    broadcasted_iota, collapse, concatenate, empty, expand_dims, full, full_like, iota, pad,
    reshape, rev, split, squeeze, stack, tile, transpose, unstack,
)
from fuselet.lax._slices import (
    dynamic_index_in_dim, dynamic_slice, dynamic_slice_in_dim, dynamic_update_index_in_dim,
    dynamic_update_slice, dynamic_update_slice_in_dim, index_in_dim, slice, slice_in_dim,
)
from fuselet.lax._sorting import sort, sort_key_val
from fuselet.lax._top_k import approx_max_k, approx_min_k, top_k
from fuselet.lax._windows import padtype_to_pads, reduce, reduce_window
from fuselet.lax._zeta import polygamma, zeta

__all__ = [
    "AccuracyMode", "ConvDimensionNumbers", "ConvGeneralDilatedDimensionNumbers",
    "DotDimensionNumbers", "FftType", "GatherDimensionNumbers", "GatherScatterMode", "Precision",
    "PrecisionLike", "RaggedDotDimensionNumbers", "RoundingMethod", "ScatterDimensionNumbers",
    "Tolerance", "abs", "acos", "acosh", "add", "all_gather", "all_to_all", "approx_max_k",
    "approx_min_k", "argmax", "argmin", "asin", "asinh", "associative_scan", "atan", "atan2",
    "atanh", "axis_index", "axis_size", "batch_matmul", "bessel_i0e", "bessel_i1e", "betainc",
    "bitcast_convert_type", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "broadcast",
    "broadcast_in_dim", "broadcast_like", "broadcast_shapes", "broadcast_to_rank",
    "broadcasted_iota", "cbrt", "ceil", "clamp", "clz", "collapse", "complex", "concatenate",
    "cond", "conj", "conv", "conv_dimension_numbers", "conv_general_dilated",
    "conv_general_dilated_local", "conv_general_dilated_patches", "conv_general_permutations",
    "conv_general_shape_tuple", "conv_shape_tuple", "conv_transpose", "conv_transpose_shape_tuple",
    "conv_with_general_padding", "convert_element_type", "cos", "cosh", "cumlogsumexp", "cummax",
    "cummin", "cumprod", "cumsum", "custom_linear_solve", "custom_root", "digamma", "div", "dot",
    "dot_general", "dtype", "dynamic_index_in_dim", "dynamic_slice", "dynamic_slice_in_dim",
    "dynamic_update_index_in_dim", "dynamic_update_slice", "dynamic_update_slice_in_dim", "empty",
    "eq", "erf", "erf_inv", "erfc", "exp", "exp2", "expand_dims", "expm1", "fft", "floor",
    "fori_loop", "full", "full_like", "gather", "ge", "gt", "igamma", "igammac", "imag",
    "index_in_dim", "index_take", "integer_pow", "iota", "is_finite", "le", "lgamma", "linalg",
    "log", "log1p", "logistic", "lt", "map", "max", "min", "mul", "ne", "neg", "nextafter",
    "optimization_barrier", "pad", "padtype_to_pads", "pcast", "platform_dependent", "pmax",
    "pmean", "pmin", "polygamma", "population_count", "pow", "ppermute", "pshuffle", "psum",
    "psum_scatter", "pswapaxes", "ragged_dot", "ragged_dot_general", "real", "reciprocal", "reduce",
    "reduce_and", "reduce_max", "reduce_min", "reduce_or", "reduce_precision", "reduce_prod",
    "reduce_sum", "reduce_window", "reduce_window_shape_tuple", "reduce_xor", "rem", "reshape",
    "rev", "round", "rsqrt", "scan", "scatter", "scatter_add", "scatter_apply", "scatter_max",
    "scatter_min", "scatter_mul", "scatter_sub", "select", "select_n", "shift_left",
    "shift_right_arithmetic", "shift_right_logical", "sign", "sin", "sinh", "slice", "slice_in_dim",
    "sort", "sort_key_val", "split", "sqrt", "square", "squeeze", "stack", "stop_gradient", "sub",
    "switch", "tan", "tanh", "tile", "top_k", "transpose", "unstack", "while_loop",
    "with_sharding_constraint", "zeta",
]
