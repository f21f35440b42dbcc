# Generated from the source by `make stubs`. Do not edit.
import builtins
from collections.abc import Callable, Sequence
from typing import Any

from numpy import (
    complexfloating,
    dtype,
    e,
    euler_gamma,
    floating,
    generic,
    index_exp,
    inexact,
    inf,
    integer,
    nan,
    newaxis,
    number,
    pi,
    printoptions,
    s_,
    set_printoptions,
    signedinteger,
    unsignedinteger,
)

from fuselet._core.array import Array as ndarray
from fuselet._core.axes import Axes
from fuselet._core.types import Shape
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives.precision import PrecisionLike
from fuselet.numpy import linalg as linalg
from fuselet.numpy._arguments import ShapeLike
from fuselet.numpy._arithmetic import (
    absolute,
    add,
    ceil,
    clip,
    copysign,
    divmod,
    fabs,
    float_power,
    floor,
    floor_divide,
    fmax,
    fmin,
    fmod,
    heaviside,
    maximum,
    minimum,
    modf,
    multiply,
    negative,
    reciprocal,
    remainder,
    rint,
    round,
    sign,
    square,
    subtract,
    true_divide,
    trunc,
)
from fuselet.numpy._arithmetic import absolute as abs
from fuselet.numpy._arithmetic import remainder as mod
from fuselet.numpy._arithmetic import round as around
from fuselet.numpy._arithmetic import true_divide as divide
from fuselet.numpy._calculus import diff, gradient, trapezoid
from fuselet.numpy._creation import geomspace, logspace
from fuselet.numpy._curves import polyval
from fuselet.numpy._joining import (
    append,
    column_stack,
    concatenate,
    dstack,
    hstack,
    resize,
    stack,
    unstack,
    vstack,
)
from fuselet.numpy._logic import (
    allclose,
    bitwise_and,
    bitwise_count,
    bitwise_or,
    bitwise_xor,
    equal,
    greater,
    greater_equal,
    invert,
    isclose,
    isfinite,
    isinf,
    isnan,
    isneginf,
    isposinf,
    left_shift,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    nan_to_num,
    not_equal,
    right_shift,
    signbit,
)
from fuselet.numpy._logic import invert as bitwise_invert
from fuselet.numpy._logic import invert as bitwise_not
from fuselet.numpy._logic import left_shift as bitwise_left_shift
from fuselet.numpy._logic import right_shift as bitwise_right_shift
from fuselet.numpy._math import (
    arccos,
    arccosh,
    arcsin,
    arcsinh,
    arctan,
    arctan2,
    arctanh,
    cbrt,
    cos,
    cosh,
    deg2rad,
    exp,
    exp2,
    expm1,
    hypot,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    logaddexp2,
    nextafter,
    rad2deg,
    sin,
    sinc,
    sinh,
    sqrt,
    tan,
    tanh,
)
from fuselet.numpy._math import arccos as acos
from fuselet.numpy._math import arccosh as acosh
from fuselet.numpy._math import arcsin as asin
from fuselet.numpy._math import arcsinh as asinh
from fuselet.numpy._math import arctan as atan
from fuselet.numpy._math import arctan2 as atan2
from fuselet.numpy._math import arctanh as atanh
from fuselet.numpy._math import deg2rad as radians
from fuselet.numpy._math import rad2deg as degrees
from fuselet.numpy._matrices import (
    diag,
    diagflat,
    diagonal,
    fill_diagonal,
    trace,
    tril,
    triu,
    vander,
)
from fuselet.numpy._moments import mean, std, var
from fuselet.numpy._nan_reductions import (
    nanargmax,
    nanargmin,
    nancumprod,
    nancumsum,
    nanmax,
    nanmean,
    nanmin,
    nanprod,
    nanstd,
    nansum,
    nanvar,
)
from fuselet.numpy._products import (
    cross,
    dot,
    inner,
    kron,
    matmul,
    matvec,
    outer,
    tensordot,
    vdot,
    vecdot,
    vecmat,
)
from fuselet.numpy._reductions import (
    all,
    any,
    argmax,
    argmin,
    count_nonzero,
    cumprod,
    cumsum,
    max,
    min,
    prod,
    ptp,
    sum,
)
from fuselet.numpy._reductions import max as amax
from fuselet.numpy._reductions import min as amin
from fuselet.numpy._selecting import put_along_axis, select, take, take_along_axis, unravel_index
from fuselet.numpy._sets import isin
from fuselet.numpy._shapes import rot90
from fuselet.numpy._sliding import convolve, correlate
from fuselet.numpy._sorting import (
    argpartition,
    argsort,
    digitize,
    lexsort,
    partition,
    searchsorted,
    sort,
)
from fuselet.numpy._statistics import average, corrcoef, cov
from fuselet.numpy._types import (
    bfloat16,
    bool_,
    complex64,
    complex128,
    double,
    finfo,
    float4_e2m1fn,
    float8_e4m3fn,
    float8_e5m2,
    float8_e8m0fnu,
    float16,
    float32,
    float64,
    float_,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    int_,
    single,
    uint,
    uint8,
    uint16,
    uint32,
    uint64,
)
from fuselet.numpy._types import bool_ as bool

def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any
) -> ndarray:
    """Call a function on each vector along an axis. The axes of its result replace that one."""

def arange(
    start: ArrayLike,
    stop: ArrayLike | None = None,
    step: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> ndarray:
    """Evenly spaced values from `start` up to `stop`, excluded. The bounds must be static."""

def argwhere(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> ndarray:
    """The result of `nonzero` as a matrix, with one row for each element."""

def array(
    object: Any,
    dtype: DTypeLike | None = None,
    *args: Any,
    copy: builtins.bool | None = True,
    order: str | None = "K",
    ndmin: int = 0,
    device: Any = None,
    out_sharding: Any = None,
) -> ndarray:
    """A new array from an array, a number, NumPy data or nested lists of them."""

def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: builtins.bool = False) -> ndarray:
    """Whether two arrays have the same shape and elements."""

def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[ndarray]:
    """As `split`, but the first parts may be longer by one."""

def asarray(
    a: Any,
    dtype: DTypeLike | None = None,
    order: str | None = None,
    *,
    copy: builtins.bool | None = None,
    device: Any = None,
    out_sharding: Any = None,
) -> ndarray:
    """As `array`, but an array that needs no change is returned as it is."""

def astype(
    x: ArrayLike, dtype: DTypeLike | None, /, *, copy: builtins.bool = False, device: Any = None
) -> ndarray:
    """Convert to a dtype. Floats become integers by truncation, saturating, with 0 for NaN."""

def atleast_1d(*arys: ArrayLike) -> Any:
    """Each array with at least one axis."""

def atleast_2d(*arys: ArrayLike) -> Any:
    """Each array with at least two axes. A vector becomes a row."""

def atleast_3d(*arys: ArrayLike) -> Any:
    """Each array with at least three axes. A matrix gains a last one."""

def bincount(
    x: ArrayLike,
    weights: ArrayLike | None = None,
    minlength: int = 0,
    *,
    length: int | None = None,
    out_sharding: Any = None,
) -> ndarray:
    """How often each integer occurs, negatives as zero. Under `jit` it needs a static `length`."""

def block(arrays: Any) -> ndarray:
    """Assemble nested lists of blocks. The innermost lists are joined along the last axis."""

def broadcast_arrays(*args: ArrayLike) -> list[ndarray]:
    """The arrays, all broadcast to one shape."""

def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    """The shape that these broadcast to."""

def broadcast_to(array: ArrayLike, shape: ShapeLike, *, out_sharding: Any = None) -> ndarray:
    """Repeat an array along new leading axes and along its axes of size 1."""

def compress(
    condition: ArrayLike,
    a: ArrayLike,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: ArrayLike = 0,
    out: None = None,
) -> ndarray:
    """The slices along an axis for which a vector is true. Under `jit` it needs a static `size`."""

def concat(arrays: Sequence[ArrayLike], /, *, axis: int | None = 0) -> ndarray:
    """The Array API's name for `concatenate`."""

def conj(x: ArrayLike, /) -> ndarray:
    """The complex conjugate, which for real numbers is `x`."""

def conjugate(x: ArrayLike, /) -> ndarray:
    """The complex conjugate, which for real numbers is `x`."""

def copy(a: ArrayLike, order: str | None = None) -> ndarray:
    """An array with the same values and memory of its own."""

def delete(
    arr: ArrayLike,
    obj: Any,
    axis: int | None = None,
    *,
    assume_unique_indices: builtins.bool = False,
) -> ndarray:
    """Leave out some slices along an axis. Traced positions need `assume_unique_indices`."""

def diag_indices(n: int, ndim: int = 2) -> tuple[ndarray, ...]:
    """The index of the main diagonal of an array with `ndim` axes of size `n`."""

def dsplit(ary: ArrayLike, indices_or_sections: Any) -> list[ndarray]:
    """`split` along the third axis."""

def einsum(
    subscripts: Any,
    /,
    *operands: Any,
    out: None = None,
    optimize: Any = "auto",
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Any = None,
) -> ndarray:
    """Sums of products in Einstein notation, as in `einsum("bij,bjk->bik", a, b)`."""

def empty(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> ndarray:
    """The same as `zeros`: no array is ever left uninitialised."""

def empty_like(
    prototype: Any,
    dtype: DTypeLike | None = None,
    shape: ShapeLike | None = None,
    *,
    device: Any = None,
) -> ndarray:
    """The same as `zeros_like`."""

def expand_dims(a: ArrayLike, axis: int | Sequence[int]) -> ndarray:
    """Insert axes of size 1, at these positions of the result."""

def extract(
    condition: ArrayLike, arr: ArrayLike, *, size: int | None = None, fill_value: ArrayLike = 0
) -> ndarray:
    """`compress`, with both arrays flattened."""

def eye(
    N: int,
    M: int | None = None,
    k: ArrayLike = 0,
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
) -> ndarray:
    """A matrix with ones on its `k`-th diagonal."""

def flatnonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> ndarray:
    """`nonzero` of the flattened array."""

def flip(m: ArrayLike, axis: Axes = None) -> ndarray:
    """Reverse the elements along some axes, or by default along all."""

def fliplr(m: ArrayLike) -> ndarray:
    """Reverse axis 1."""

def flipud(m: ArrayLike) -> ndarray:
    """Reverse axis 0."""

def from_dlpack(x: Any, /, *, device: Any = None, copy: builtins.bool | None = None) -> ndarray:
    """An array on the memory of another library's, which must not be written to afterwards."""

def full(
    shape: ShapeLike,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> ndarray:
    """An array of one value, or of an array broadcast to the shape."""

def full_like(
    a: Any,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    shape: ShapeLike | None = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> ndarray:
    """As `full`, with the shape and dtype of `a` unless told."""

def histogram(
    a: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike | None = None,
    density: builtins.bool | None = None,
) -> tuple[ndarray, ndarray]:
    """The weight that falls in each bin, and the edges. The last bin includes its right edge."""

def histogram_bin_edges(
    a: ArrayLike, bins: Any = 10, range: Any = None, weights: ArrayLike | None = None
) -> ndarray:
    """The edges of a number of equal bins over a range, by default that of the data."""

def hsplit(ary: ArrayLike, indices_or_sections: Any) -> list[ndarray]:
    """`split` along the second axis, or along a vector."""

def identity(n: int, dtype: DTypeLike | None = None) -> ndarray:
    """The identity matrix."""

def imag(val: ArrayLike, /) -> ndarray:
    """The imaginary part: zeros."""

def indices(
    dimensions: Sequence[int], dtype: DTypeLike | None = None, sparse: builtins.bool = False
) -> Any:
    """The coordinates of each position of a shape: stacked, or with `sparse` as a tuple."""

def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | str | None = None,
    right: ArrayLike | str | None = None,
    period: ArrayLike | None = None,
) -> ndarray:
    """Interpolate linearly. `left` and `right` are the values outside `xp`, or "extrapolate"."""

def iscomplexobj(x: Any) -> builtins.bool:
    """Whether it holds complex numbers, which no fuselet array does."""

def isdtype(dtype: DTypeLike, kind: Any) -> builtins.bool:
    """Whether a dtype is of a kind: a dtype, a name like "integral", or a tuple of these."""

def isrealobj(x: Any) -> builtins.bool:
    """Whether it holds no complex numbers."""

def isscalar(element: Any) -> builtins.bool:
    """Whether it is a number or an array without axes."""

def issubdtype(arg1: DTypeLike, arg2: DTypeLike) -> builtins.bool:
    """Whether a dtype is another or belongs to a class like `floating`, as all narrow floats do."""

def ix_(*args: ArrayLike) -> tuple[ndarray, ...]:
    """Index vectors, shaped so that together they select their whole cross product."""

def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: builtins.bool = True,
    retstep: builtins.bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`, and with `retstep` their distance."""

def matrix_transpose(x: ArrayLike, /) -> ndarray:
    """Exchange the last two axes."""

def median(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    overwrite_input: builtins.bool = False,
    keepdims: builtins.bool = False,
) -> ndarray:
    """The middle element along some axes, or the mean of the two in the middle."""

def meshgrid(
    *xi: ArrayLike, copy: builtins.bool = True, sparse: builtins.bool = False, indexing: str = "xy"
) -> list[ndarray]:
    """Coordinate grids from vectors. With "xy" indexing, the first two axes are swapped."""

def moveaxis(
    a: ArrayLike, source: int | Sequence[int], destination: int | Sequence[int]
) -> ndarray:
    """Move some axes to new places, keeping the order of the others."""

def nanmedian(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    overwrite_input: builtins.bool = False,
    keepdims: builtins.bool = False,
) -> ndarray:
    """`median` of what is not NaN."""

def nanpercentile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes = None,
    out: None = None,
    overwrite_input: builtins.bool = False,
    method: str = "linear",
    keepdims: builtins.bool = False,
    *,
    weights: ArrayLike | None = None,
) -> ndarray:
    """`percentile` of what is not NaN."""

def nanquantile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes = None,
    out: None = None,
    overwrite_input: builtins.bool = False,
    method: str = "linear",
    keepdims: builtins.bool = False,
    *,
    weights: ArrayLike | None = None,
) -> ndarray:
    """`quantile` of what is not NaN."""

def ndim(a: Any) -> int:
    """The number of axes."""

def nonzero(
    a: ArrayLike, *, size: int | None = None, fill_value: Any = None
) -> tuple[ndarray, ...]:
    """The coordinates of the elements that are not zero. Under `jit` it needs a static `size`."""

def ones(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> ndarray:
    """An array of ones, of the default float dtype unless told."""

def ones_like(
    a: Any,
    dtype: DTypeLike | None = None,
    shape: ShapeLike | None = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> ndarray:
    """Ones with the shape and dtype of `a` unless told."""

def pad(
    array: ArrayLike, pad_width: Any, mode: str | Callable[..., Any] = "constant", **kwargs: Any
) -> ndarray:
    """Add borders, in any of NumPy's modes. A function as the mode returns each padded row."""

def percentile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes = None,
    out: None = None,
    overwrite_input: builtins.bool = False,
    method: str = "linear",
    keepdims: builtins.bool = False,
    *,
    weights: ArrayLike | None = None,
    out_sharding: Any = None,
) -> ndarray:
    """`quantile`, with `q` in percent."""

def permute_dims(a: ArrayLike, /, axes: Sequence[int]) -> ndarray:
    """Permute the axes."""

def positive(x: ArrayLike, /) -> ndarray:
    """`+x`."""

def pow(x1: ArrayLike, x2: ArrayLike, /) -> ndarray:
    """`x1 ** x2`. A static integer exponent becomes a few multiplications."""

def power(x1: ArrayLike, x2: ArrayLike, /) -> ndarray:
    """`x1 ** x2`. A static integer exponent becomes a few multiplications."""

def promote_types(a: Any, b: Any) -> Any:
    """The least dtype above two others, which may have 64 bits even if arrays may not."""

def quantile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes = None,
    out: None = None,
    overwrite_input: builtins.bool = False,
    method: str = "linear",
    keepdims: builtins.bool = False,
    *,
    weights: ArrayLike | None = None,
) -> ndarray:
    """The values below which shares `q` of the elements lie. The axis of `q` comes first."""

def ravel(a: ArrayLike, order: str = "C", *, out_sharding: Any = None) -> ndarray:
    """All the elements, as a vector."""

def ravel_multi_index(
    multi_index: Sequence[ArrayLike],
    dims: Sequence[int],
    mode: str = "raise",
    order: str = "C",
    *,
    dtype: DTypeLike | None = None,
) -> ndarray:
    """The flat positions of coordinates in a shape. The mode "raise" needs concrete ones."""

def real(val: ArrayLike, /) -> ndarray:
    """The real part, which is all there is."""

def repeat(
    a: ArrayLike,
    repeats: ArrayLike,
    axis: int | None = None,
    *,
    total_repeat_length: int | None = None,
    out_sharding: Any = None,
) -> ndarray:
    """Repeat each element. Traced `repeats` need `total_repeat_length`, the size of the result."""

def reshape(
    a: ArrayLike,
    shape: ShapeLike,
    order: str = "C",
    *,
    copy: builtins.bool | None = None,
    out_sharding: Any = None,
) -> ndarray:
    """The same elements under another shape, in which one size may be -1."""

def result_type(*args: Any) -> Any:
    """The dtype that an operation on these arrays, numbers or dtypes gives."""

def roll(a: ArrayLike, shift: ArrayLike | Sequence[int], axis: Axes = None) -> ndarray:
    """Shift elements along some axes, bringing those that fall off back in at the other end."""

def shape(a: Any) -> Shape:
    """The size of each axis."""

def size(a: Any, axis: Axes = None) -> int:
    """The number of elements, in all or along some axes."""

def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[ndarray]:
    """Cut an axis into a number of equal parts, or at the given positions."""

def squeeze(a: ArrayLike, axis: Axes = None) -> ndarray:
    """Remove some axes of size 1, or by default all of them."""

def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> ndarray:
    """Exchange two axes."""

def tile(A: ArrayLike, reps: int | Sequence[int]) -> ndarray:
    """Repeat the whole array along each axis."""

def transpose(a: ArrayLike, axes: Sequence[int] | None = None) -> ndarray:
    """Permute the axes, or by default reverse them."""

def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike | None = None) -> ndarray:
    """A matrix with ones on and below its `k`-th diagonal."""

def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[ndarray, ndarray]:
    """The rows and columns of the positions on and below the `k`-th diagonal."""

def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[ndarray, ndarray]:
    """The rows and columns of the positions on and above the `k`-th diagonal."""

def union1d(
    ar1: ArrayLike, ar2: ArrayLike, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> ndarray:
    """The distinct elements of two arrays together, in order."""

def unique(
    ar: ArrayLike,
    return_index: builtins.bool = False,
    return_inverse: builtins.bool = False,
    return_counts: builtins.bool = False,
    axis: int | None = None,
    *,
    equal_nan: builtins.bool = True,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
    sorted: builtins.bool = True,
) -> Any:
    """The distinct elements or slices, in order. Under `jit` it needs a static `size`."""

def vectorize(
    pyfunc: Callable[..., Any], *, excluded: Any = ..., signature: str | None = None
) -> Callable[..., Any]:
    """Make a function broadcast. A `signature` like "(m,n),(n)->(m)" names the axes it keeps."""

def vsplit(ary: ArrayLike, indices_or_sections: Any) -> list[ndarray]:
    """`split` along the first axis."""

def where(
    condition: ArrayLike,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    /,
    *,
    size: int | None = None,
    fill_value: Any = None,
) -> Any:
    """`x` where the condition holds and `y` elsewhere. With neither, it is `nonzero`."""

def zeros(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> ndarray:
    """An array of zeros, of the default float dtype unless told."""

def zeros_like(
    a: Any,
    dtype: DTypeLike | None = None,
    shape: ShapeLike | None = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> ndarray:
    """Zeros with the shape and dtype of `a` unless told."""

__all__ = [
    "abs",
    "absolute",
    "acos",
    "acosh",
    "add",
    "all",
    "allclose",
    "amax",
    "amin",
    "any",
    "append",
    "apply_along_axis",
    "arange",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "argmax",
    "argmin",
    "argpartition",
    "argsort",
    "argwhere",
    "around",
    "array",
    "array_equal",
    "array_split",
    "asarray",
    "asin",
    "asinh",
    "astype",
    "atan",
    "atan2",
    "atanh",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "average",
    "bfloat16",
    "bincount",
    "bitwise_and",
    "bitwise_count",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "block",
    "bool",
    "bool_",
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "cbrt",
    "ceil",
    "clip",
    "column_stack",
    "complex128",
    "complex64",
    "complexfloating",
    "compress",
    "concat",
    "concatenate",
    "conj",
    "conjugate",
    "convolve",
    "copy",
    "copysign",
    "corrcoef",
    "correlate",
    "cos",
    "cosh",
    "count_nonzero",
    "cov",
    "cross",
    "cumprod",
    "cumsum",
    "deg2rad",
    "degrees",
    "delete",
    "diag",
    "diag_indices",
    "diagflat",
    "diagonal",
    "diff",
    "digitize",
    "divide",
    "divmod",
    "dot",
    "double",
    "dsplit",
    "dstack",
    "dtype",
    "e",
    "einsum",
    "empty",
    "empty_like",
    "equal",
    "euler_gamma",
    "exp",
    "exp2",
    "expand_dims",
    "expm1",
    "extract",
    "eye",
    "fabs",
    "fill_diagonal",
    "finfo",
    "flatnonzero",
    "flip",
    "fliplr",
    "flipud",
    "float16",
    "float32",
    "float4_e2m1fn",
    "float64",
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e8m0fnu",
    "float_",
    "float_power",
    "floating",
    "floor",
    "floor_divide",
    "fmax",
    "fmin",
    "fmod",
    "from_dlpack",
    "full",
    "full_like",
    "generic",
    "geomspace",
    "gradient",
    "greater",
    "greater_equal",
    "heaviside",
    "histogram",
    "histogram_bin_edges",
    "hsplit",
    "hstack",
    "hypot",
    "identity",
    "iinfo",
    "imag",
    "index_exp",
    "indices",
    "inexact",
    "inf",
    "inner",
    "int16",
    "int32",
    "int64",
    "int8",
    "int_",
    "integer",
    "interp",
    "invert",
    "isclose",
    "iscomplexobj",
    "isdtype",
    "isfinite",
    "isin",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "isrealobj",
    "isscalar",
    "issubdtype",
    "ix_",
    "kron",
    "left_shift",
    "less",
    "less_equal",
    "lexsort",
    "linalg",
    "linspace",
    "log",
    "log10",
    "log1p",
    "log2",
    "logaddexp",
    "logaddexp2",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logspace",
    "matmul",
    "matrix_transpose",
    "matvec",
    "max",
    "maximum",
    "mean",
    "median",
    "meshgrid",
    "min",
    "minimum",
    "mod",
    "modf",
    "moveaxis",
    "multiply",
    "nan",
    "nan_to_num",
    "nanargmax",
    "nanargmin",
    "nancumprod",
    "nancumsum",
    "nanmax",
    "nanmean",
    "nanmedian",
    "nanmin",
    "nanpercentile",
    "nanprod",
    "nanquantile",
    "nanstd",
    "nansum",
    "nanvar",
    "ndarray",
    "ndim",
    "negative",
    "newaxis",
    "nextafter",
    "nonzero",
    "not_equal",
    "number",
    "ones",
    "ones_like",
    "outer",
    "pad",
    "partition",
    "percentile",
    "permute_dims",
    "pi",
    "polyval",
    "positive",
    "pow",
    "power",
    "printoptions",
    "prod",
    "promote_types",
    "ptp",
    "put_along_axis",
    "quantile",
    "rad2deg",
    "radians",
    "ravel",
    "ravel_multi_index",
    "real",
    "reciprocal",
    "remainder",
    "repeat",
    "reshape",
    "resize",
    "result_type",
    "right_shift",
    "rint",
    "roll",
    "rot90",
    "round",
    "s_",
    "searchsorted",
    "select",
    "set_printoptions",
    "shape",
    "sign",
    "signbit",
    "signedinteger",
    "sin",
    "sinc",
    "single",
    "sinh",
    "size",
    "sort",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "subtract",
    "sum",
    "swapaxes",
    "take",
    "take_along_axis",
    "tan",
    "tanh",
    "tensordot",
    "tile",
    "trace",
    "transpose",
    "trapezoid",
    "tri",
    "tril",
    "tril_indices",
    "triu",
    "triu_indices",
    "true_divide",
    "trunc",
    "uint",
    "uint16",
    "uint32",
    "uint64",
    "uint8",
    "union1d",
    "unique",
    "unravel_index",
    "unsignedinteger",
    "unstack",
    "vander",
    "var",
    "vdot",
    "vecdot",
    "vecmat",
    "vectorize",
    "vsplit",
    "vstack",
    "where",
    "zeros",
    "zeros_like",
]
