"""NumPy's functions on fuselet arrays, with the signatures, dtypes and gradients of `jax.numpy`."""

# isort: skip_file
# fmt: off
from numpy import (
    array_str, can_cast, complexfloating, dtype, e, euler_gamma, floating, generic,
    get_printoptions, index_exp, inexact, inf, integer, iterable, nan, newaxis, number, pi,
    printoptions, s_, save, savez, set_printoptions, signedinteger, unsignedinteger,
)
from numpy.exceptions import ComplexWarning

from fuselet._core.array import Array as ndarray
from fuselet._core.promotion import promote_types
from fuselet.numpy import _methods, _ufuncs, fft, linalg
from fuselet.numpy._arithmetic import (
    absolute, add, ceil, clip, copysign, divmod, fabs, float_power, floor, floor_divide, fmax, fmin,
    fmod, heaviside, maximum, minimum, modf, multiply, negative, positive, power, reciprocal,
    remainder, rint, round, sign, square, subtract, true_divide, trunc,
)
from fuselet.numpy._calculus import diff, ediff1d, gradient, trapezoid, unwrap
from fuselet.numpy._complex import angle, conjugate, imag, iscomplex, isreal, real
from fuselet.numpy._conversion import (
    array, array_repr, asarray, astype, copy, from_dlpack, frombuffer, fromiter, load,
)
from fuselet.numpy._creation import (
    arange, empty, empty_like, eye, full, full_like, geomspace, identity, indices, ix_, linspace,
    logspace, meshgrid, ones, ones_like, tri, zeros, zeros_like,
)
from fuselet.numpy._curves import interp, polyval
from fuselet.numpy._digits import frexp, gcd, lcm, ldexp, packbits, spacing, unpackbits
from fuselet.numpy._editing import choose, insert, piecewise, place, put, trim_zeros
from fuselet.numpy._einsum import einsum, einsum_path
from fuselet.numpy._grids import c_, fromfunction, mgrid, ogrid, r_
from fuselet.numpy._joining import (
    append, array_split, block, column_stack, concat, concatenate, dsplit, dstack, hsplit, hstack,
    repeat, resize, roll, split, stack, tile, unstack, vsplit, vstack,
)
from fuselet.numpy._logic import (
    allclose, array_equal, array_equiv, bitwise_and, bitwise_count, bitwise_or, bitwise_xor, equal,
    greater, greater_equal, invert, isclose, isfinite, isinf, isnan, isneginf, isposinf, left_shift,
    less, less_equal, logical_and, logical_not, logical_or, logical_xor, nan_to_num, not_equal,
    right_shift, signbit,
)
from fuselet.numpy._math import (
    arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh, cbrt, cos, cosh, deg2rad, exp, exp2,
    expm1, hypot, log, log10, log1p, log2, logaddexp, logaddexp2, nextafter, rad2deg, sin, sinc,
    sinh, sqrt, tan, tanh,
)
from fuselet.numpy._matrices import (
    diag, diag_indices, diag_indices_from, diagflat, diagonal, fill_diagonal, mask_indices, trace,
    tril, tril_indices, tril_indices_from, triu, triu_indices, triu_indices_from, vander,
)
from fuselet.numpy._moments import mean, std, var
from fuselet.numpy._nan_reductions import (
    nanargmax, nanargmin, nancumprod, nancumsum, nanmax, nanmean, nanmin, nanprod, nanstd, nansum,
    nanvar,
)
from fuselet.numpy._padding import pad
from fuselet.numpy._polynomials import (
    poly, polyadd, polyder, polydiv, polyfit, polyint, polymul, polysub, roots,
)
from fuselet.numpy._products import (
    cross, dot, inner, kron, matmul, matvec, outer, tensordot, vdot, vecdot, vecmat,
)
from fuselet.numpy._quantiles import (
    median, nanmedian, nanpercentile, nanquantile, percentile, quantile,
)
from fuselet.numpy._reductions import (
    all, any, argmax, argmin, count_nonzero, cumprod, cumsum, cumulative_prod, cumulative_sum, max,
    min, prod, ptp, sum,
)
from fuselet.numpy._selecting import (
    argwhere, compress, delete, extract, flatnonzero, nonzero, put_along_axis, ravel_multi_index,
    select, take, take_along_axis, unravel_index, where,
)
from fuselet.numpy._sets import (
    intersect1d, isin, setdiff1d, setxor1d, union1d, unique, unique_all, unique_counts,
    unique_inverse, unique_values,
)
from fuselet.numpy._shapes import (
    atleast_1d, atleast_2d, atleast_3d, broadcast_arrays, broadcast_shapes, broadcast_to,
    expand_dims, flip, fliplr, flipud, matrix_transpose, moveaxis, permute_dims, ravel, reshape,
    rollaxis, rot90, squeeze, swapaxes, transpose,
)
from fuselet.numpy._sliding import convolve, correlate
from fuselet.numpy._sorting import (
    argpartition, argsort, digitize, lexsort, partition, searchsorted, sort, sort_complex,
)
from fuselet.numpy._statistics import (
    average, bincount, corrcoef, cov, histogram, histogram2d, histogram_bin_edges, histogramdd,
)
from fuselet.numpy._tapers import bartlett, blackman, hamming, hanning, i0, kaiser
from fuselet.numpy._types import (
    bfloat16, bool_, cdouble, complex128, complex64, complex_, csingle, double, finfo, float16,
    float32, float4_e2m1fn, float64, float8_e4m3fn, float8_e4m3fnuz, float8_e5m2, float8_e5m2fnuz,
    float8_e8m0fnu, float_, iinfo, int16, int32, int4, int64, int8, int_, iscomplexobj, isdtype,
    isrealobj, isscalar, issubdtype, ndim, result_type, shape, single, size, uint, uint16, uint32,
    uint4, uint64, uint8,
)
from fuselet.numpy._ufuncs import frompyfunc, ufunc
from fuselet.numpy._vectorize import apply_along_axis, apply_over_axes, vectorize

abs = absolute
acos = arccos
acosh = arccosh
amax = max
amin = min
around = round
asin = arcsin
asinh = arcsinh
atan = arctan
atan2 = arctan2
atanh = arctanh
bitwise_invert = invert
bitwise_left_shift = left_shift
bitwise_not = invert
bitwise_right_shift = right_shift
bool = bool_
conj = conjugate
degrees = rad2deg
divide = true_divide
mod = remainder
pow = power
radians = deg2rad

_methods.attach()
_ufuncs.attach()

__all__ = [  # noqa: RUF022
    "ComplexWarning", "abs", "absolute", "acos", "acosh", "add", "all", "allclose", "amax", "amin",
    "angle", "any", "append", "apply_along_axis", "apply_over_axes", "arange", "arccos", "arccosh",
    "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "argmax", "argmin", "argpartition",
    "argsort", "argwhere", "around", "array", "array_equal", "array_equiv", "array_repr",
    "array_split", "array_str", "asarray", "asin", "asinh", "astype", "atan", "atan2", "atanh",
    "atleast_1d", "atleast_2d", "atleast_3d", "average", "bartlett", "bfloat16", "bincount",
    "bitwise_and", "bitwise_count", "bitwise_invert", "bitwise_left_shift", "bitwise_not",
    "bitwise_or", "bitwise_right_shift", "bitwise_xor", "blackman", "block", "bool", "bool_",
    "broadcast_arrays", "broadcast_shapes", "broadcast_to", "c_", "can_cast", "cbrt", "cdouble",
    "ceil", "choose", "clip", "column_stack", "complex128", "complex64", "complex_",
    "complexfloating", "compress", "concat", "concatenate", "conj", "conjugate", "convolve", "copy",
    "copysign", "corrcoef", "correlate", "cos", "cosh", "count_nonzero", "cov", "cross", "csingle",
    "cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "deg2rad", "degrees", "delete",
    "diag", "diag_indices", "diag_indices_from", "diagflat", "diagonal", "diff", "digitize",
    "divide", "divmod", "dot", "double", "dsplit", "dstack", "dtype", "e", "ediff1d", "einsum",
    "einsum_path", "empty", "empty_like", "equal", "euler_gamma", "exp", "exp2", "expand_dims",
    "expm1", "extract", "eye", "fabs", "fft", "fill_diagonal", "finfo", "flatnonzero", "flip",
    "fliplr", "flipud", "float16", "float32", "float4_e2m1fn", "float64", "float8_e4m3fn",
    "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu", "float_", "float_power",
    "floating", "floor", "floor_divide", "fmax", "fmin", "fmod", "frexp", "from_dlpack",
    "frombuffer", "fromfunction", "fromiter", "frompyfunc", "full", "full_like", "gcd", "generic",
    "geomspace", "get_printoptions", "gradient", "greater", "greater_equal", "hamming", "hanning",
    "heaviside", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd", "hsplit",
    "hstack", "hypot", "i0", "identity", "iinfo", "imag", "index_exp", "indices", "inexact", "inf",
    "inner", "insert", "int16", "int32", "int4", "int64", "int8", "int_", "integer", "interp",
    "intersect1d", "invert", "isclose", "iscomplex", "iscomplexobj", "isdtype", "isfinite", "isin",
    "isinf", "isnan", "isneginf", "isposinf", "isreal", "isrealobj", "isscalar", "issubdtype",
    "iterable", "ix_", "kaiser", "kron", "lcm", "ldexp", "left_shift", "less", "less_equal",
    "lexsort", "linalg", "linspace", "load", "log", "log10", "log1p", "log2", "logaddexp",
    "logaddexp2", "logical_and", "logical_not", "logical_or", "logical_xor", "logspace",
    "mask_indices", "matmul", "matrix_transpose", "matvec", "max", "maximum", "mean", "median",
    "meshgrid", "mgrid", "min", "minimum", "mod", "modf", "moveaxis", "multiply", "nan",
    "nan_to_num", "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean",
    "nanmedian", "nanmin", "nanpercentile", "nanprod", "nanquantile", "nanstd", "nansum", "nanvar",
    "ndarray", "ndim", "negative", "newaxis", "nextafter", "nonzero", "not_equal", "number",
    "ogrid", "ones", "ones_like", "outer", "packbits", "pad", "partition", "percentile",
    "permute_dims", "pi", "piecewise", "place", "poly", "polyadd", "polyder", "polydiv", "polyfit",
    "polyint", "polymul", "polysub", "polyval", "positive", "pow", "power", "printoptions", "prod",
    "promote_types", "ptp", "put", "put_along_axis", "quantile", "r_", "rad2deg", "radians",
    "ravel", "ravel_multi_index", "real", "reciprocal", "remainder", "repeat", "reshape", "resize",
    "result_type", "right_shift", "rint", "roll", "rollaxis", "roots", "rot90", "round", "s_",
    "save", "savez", "searchsorted", "select", "set_printoptions", "setdiff1d", "setxor1d", "shape",
    "sign", "signbit", "signedinteger", "sin", "sinc", "single", "sinh", "size", "sort",
    "sort_complex", "spacing", "split", "sqrt", "square", "squeeze", "stack", "std", "subtract",
    "sum", "swapaxes", "take", "take_along_axis", "tan", "tanh", "tensordot", "tile", "trace",
    "transpose", "trapezoid", "tri", "tril", "tril_indices", "tril_indices_from", "trim_zeros",
    "triu", "triu_indices", "triu_indices_from", "true_divide", "trunc", "ufunc", "uint", "uint16",
    "uint32", "uint4", "uint64", "uint8", "union1d", "unique", "unique_all", "unique_counts",
    "unique_inverse", "unique_values", "unpackbits", "unravel_index", "unsignedinteger", "unstack",
    "unwrap", "vander", "var", "vdot", "vecdot", "vecmat", "vectorize", "vsplit", "vstack", "where",
    "zeros", "zeros_like",
]
