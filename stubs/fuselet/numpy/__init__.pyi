# Generated from the source by `make stubs`. Do not edit.
import builtins
from collections.abc import Callable, Sequence
from typing import Any, Literal, overload

import numpy as np
from numpy import (
    array_str,
    can_cast,
    complexfloating,
    dtype,
    e,
    euler_gamma,
    floating,
    generic,
    get_printoptions,
    index_exp,
    inexact,
    inf,
    integer,
    iterable,
    nan,
    newaxis,
    number,
    pi,
    printoptions,
    s_,
    save,
    savez,
    set_printoptions,
    signedinteger,
    unsignedinteger,
)
from numpy.exceptions import ComplexWarning

from fuselet._core.array import Array as ndarray
from fuselet._core.axes import Axes
from fuselet._core.choices import (
    ChooseMode,
    Extent,
    Indexing,
    Interpolation,
    Membership,
    Order,
    OutOfRange,
    PadMode,
    Search,
    Side,
    TakeMode,
)
from fuselet._core.types import Shape
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives.precision import PrecisionLike
from fuselet.numpy import fft as fft
from fuselet.numpy import linalg as linalg
from fuselet.numpy._arguments import ShapeLike
from fuselet.numpy._arithmetic import (
    add,
    divmod,
    floor_divide,
    fmod,
    heaviside,
    maximum,
    minimum,
    multiply,
    remainder,
    subtract,
    true_divide,
)
from fuselet.numpy._arithmetic import remainder as mod
from fuselet.numpy._arithmetic import true_divide as divide
from fuselet.numpy._digits import BitOrder
from fuselet.numpy._grids import c_, mgrid, ogrid, r_
from fuselet.numpy._logic import (
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    equal,
    greater,
    greater_equal,
    left_shift,
    less,
    less_equal,
    not_equal,
    right_shift,
)
from fuselet.numpy._logic import left_shift as bitwise_left_shift
from fuselet.numpy._logic import right_shift as bitwise_right_shift
from fuselet.numpy._math import arctan2, hypot, logaddexp, logaddexp2, nextafter
from fuselet.numpy._math import arctan2 as atan2
from fuselet.numpy._sets import UniqueAllResult, UniqueCountsResult, UniqueInverseResult
from fuselet.numpy._types import (
    bfloat16,
    bool_,
    cdouble,
    complex64,
    complex128,
    complex_,
    csingle,
    double,
    finfo,
    float4_e2m1fn,
    float8_e4m3fn,
    float8_e4m3fnuz,
    float8_e5m2,
    float8_e5m2fnuz,
    float8_e8m0fnu,
    float16,
    float32,
    float64,
    float_,
    iinfo,
    int4,
    int8,
    int16,
    int32,
    int64,
    int_,
    single,
    uint,
    uint4,
    uint8,
    uint16,
    uint32,
    uint64,
)
from fuselet.numpy._types import bool_ as bool
from fuselet.numpy._ufuncs import _Function, ufunc

def abs(x: ArrayLike, /) -> ndarray:
    """The magnitude."""

def absolute(x: ArrayLike, /) -> ndarray:
    """The magnitude."""

def acos(x: ArrayLike, /) -> ndarray:
    """The inverse cosine."""

def acosh(x: ArrayLike, /) -> ndarray:
    """The inverse hyperbolic cosine."""

def all(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: builtins.bool = False,
    *,
    where: ArrayLike | None = None,
) -> ndarray:
    """Whether no element along some axes is zero."""

def allclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-05,
    atol: ArrayLike = 1e-08,
    equal_nan: builtins.bool = False,
) -> ndarray:
    """Whether `isclose` holds everywhere."""

def amax(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: builtins.bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> ndarray:
    """The greatest element along some axes, or NaN if there is one."""

def amin(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: builtins.bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> ndarray:
    """The least element along some axes, or NaN if there is one."""

def angle(z: ArrayLike, deg: builtins.bool = False) -> ndarray:
    """The phase, from -pi to pi, or in degrees."""

def any(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: builtins.bool = False,
    *,
    where: ArrayLike | None = None,
) -> ndarray:
    """Whether some element along some axes is not zero."""

def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> ndarray:
    """Join two arrays along an axis, or by default flattened."""

def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any
) -> ndarray:
    """Call a function on each vector along an axis. The axes of its result replace that one."""

def apply_over_axes(
    func: Callable[[ndarray, int], ndarray], a: ArrayLike, axes: Sequence[int]
) -> ndarray:
    """Call `func(a, axis)` for each axis in turn. One that it removes comes back with size 1."""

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

def arccos(x: ArrayLike, /) -> ndarray:
    """The inverse cosine."""

def arccosh(x: ArrayLike, /) -> ndarray:
    """The inverse hyperbolic cosine."""

def arcsin(x: ArrayLike, /) -> ndarray:
    """The inverse sine."""

def arcsinh(x: ArrayLike, /) -> ndarray:
    """The inverse hyperbolic sine."""

def arctan(x: ArrayLike, /) -> ndarray:
    """The inverse tangent."""

def arctanh(x: ArrayLike, /) -> ndarray:
    """The inverse hyperbolic tangent."""

def argmax(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: builtins.bool | None = None
) -> ndarray:
    """The position of the first greatest element, or of the first NaN."""

def argmin(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: builtins.bool | None = None
) -> ndarray:
    """The position of the first least element, or of the first NaN."""

def argpartition(a: ArrayLike, kth: int, axis: int = -1) -> ndarray:
    """The positions of the least elements up to number `kth`, and then the others as they come."""

def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: None = None,
    order: None = None,
    stable: builtins.bool = True,
    descending: builtins.bool = False,
    dtype: DTypeLike | None = None,
) -> ndarray:
    """The positions that sort an axis. Equal elements keep their order, even when descending."""

def argwhere(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> ndarray:
    """The result of `nonzero` as a matrix, with one row for each element."""

def around(a: ArrayLike, decimals: int = 0, out: None = None) -> ndarray:
    """Round to a number of decimal places, and halves to even."""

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

def array_equiv(a1: ArrayLike, a2: ArrayLike) -> ndarray:
    """Whether two arrays broadcast together, and then have the same elements."""

def array_repr(
    arr: ArrayLike,
    max_line_width: int | None = None,
    precision: int | None = None,
    suppress_small: builtins.bool | None = None,
) -> str:
    """An array as text, with these of NumPy's options for printing."""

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

def asin(x: ArrayLike, /) -> ndarray:
    """The inverse sine."""

def asinh(x: ArrayLike, /) -> ndarray:
    """The inverse hyperbolic sine."""

def astype(
    x: ArrayLike, dtype: DTypeLike | None, /, *, copy: builtins.bool = False, device: Any = None
) -> ndarray:
    """Convert to a dtype. Floats become integers by truncation, saturating, with 0 for NaN."""

def atan(x: ArrayLike, /) -> ndarray:
    """The inverse tangent."""

def atanh(x: ArrayLike, /) -> ndarray:
    """The inverse hyperbolic tangent."""

def atleast_1d(*arys: ArrayLike) -> ndarray | Any:
    """Each array with at least one axis."""

def atleast_2d(*arys: ArrayLike) -> ndarray | Any:
    """Each array with at least two axes. A vector becomes a row."""

def atleast_3d(*arys: ArrayLike) -> ndarray | Any:
    """Each array with at least three axes. A matrix gains a last one."""

@overload
def average(
    a: ArrayLike,
    axis: Axes = None,
    weights: ArrayLike | None = None,
    returned: Literal[False] = False,
    keepdims: builtins.bool = False,
) -> ndarray:
    """The weighted mean, and with `returned` the sum of the weights."""

@overload
def average(
    a: ArrayLike,
    axis: Axes = None,
    weights: ArrayLike | None = None,
    *,
    returned: Literal[True],
    keepdims: builtins.bool = False,
) -> tuple[ndarray, ndarray]:
    """The weighted mean, and with `returned` the sum of the weights."""

@overload
def average(
    a: ArrayLike,
    axis: Axes = None,
    weights: ArrayLike | None = None,
    returned: builtins.bool = False,
    keepdims: builtins.bool = False,
) -> Any:
    """The weighted mean, and with `returned` the sum of the weights."""

def bartlett(M: int) -> ndarray:
    """The triangular window of `M` points."""

def bincount(
    x: ArrayLike,
    weights: ArrayLike | None = None,
    minlength: int = 0,
    *,
    length: int | None = None,
    out_sharding: Any = None,
) -> ndarray:
    """How often each integer occurs, negatives as zero. Under `jit` it needs a static `length`."""

def bitwise_count(x: ArrayLike, /) -> ndarray:
    """The number of set bits in the magnitude, as uint8."""

def bitwise_invert(x: ArrayLike, /) -> ndarray:
    """`~x`."""

def bitwise_not(x: ArrayLike, /) -> ndarray:
    """`~x`."""

def blackman(M: int) -> ndarray:
    """Blackman's window of `M` points, a sum of three cosines."""

def block(arrays: Any) -> ndarray:
    """Assemble nested lists of blocks. The innermost lists are joined along the last axis."""

def broadcast_arrays(*args: ArrayLike) -> list[ndarray]:
    """The arrays, all broadcast to one shape."""

def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    """The shape that these broadcast to."""

def broadcast_to(array: ArrayLike, shape: ShapeLike, *, out_sharding: Any = None) -> ndarray:
    """Repeat an array along new leading axes and along its axes of size 1."""

def cbrt(x: ArrayLike, /) -> ndarray:
    """The cube root."""

def ceil(x: ArrayLike, /) -> ndarray:
    """Round up. Integers stay as they are."""

def choose(
    a: ArrayLike,
    choices: ndarray | np.ndarray | Sequence[ArrayLike],
    out: None = None,
    mode: ChooseMode = "raise",
) -> ndarray:
    """At each position, the element of the choice that `a` names. Under `jit`, set a `mode`."""

def clip(
    arr: ArrayLike | None = None, /, min: ArrayLike | None = None, max: ArrayLike | None = None
) -> ndarray:
    """Limit values to a range. Either bound may be None, or lie beyond a narrow integer dtype."""

def column_stack(tup: ndarray | Sequence[ArrayLike]) -> ndarray:
    """Join along the second axis, taking vectors as columns."""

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

def concatenate(
    arrays: ndarray | Sequence[ArrayLike], axis: int | None = 0, dtype: DTypeLike | None = None
) -> ndarray:
    """Join arrays along an axis that they have, or with None flatten them first."""

def conj(x: ArrayLike, /) -> ndarray:
    """The complex conjugate."""

def conjugate(x: ArrayLike, /) -> ndarray:
    """The complex conjugate."""

def convolve(
    a: ArrayLike,
    v: ArrayLike,
    mode: Extent = "full",
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> ndarray:
    """The convolution of two vectors."""

def copy(a: ArrayLike, order: str | None = None) -> ndarray:
    """An array with the same values and memory of its own."""

def copysign(x1: ArrayLike, x2: ArrayLike, /) -> ndarray:
    """The magnitude of `x1` with the sign of `x2`."""

def corrcoef(
    x: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: builtins.bool = True,
    dtype: DTypeLike | None = None,
) -> ndarray:
    """The correlations of variables, which are the rows unless `rowvar` is false."""

def correlate(
    a: ArrayLike,
    v: ArrayLike,
    mode: Extent = "valid",
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> ndarray:
    """The cross-correlation of two vectors."""

def cos(x: ArrayLike, /) -> ndarray:
    """The cosine."""

def cosh(x: ArrayLike, /) -> ndarray:
    """The hyperbolic cosine."""

def count_nonzero(a: ArrayLike, axis: Axes = None, keepdims: builtins.bool = False) -> ndarray:
    """How many elements along some axes are not zero."""

def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: builtins.bool = True,
    bias: builtins.bool = False,
    ddof: int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> ndarray:
    """The covariances of variables, which are the rows unless `rowvar` is false."""

def cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> ndarray:
    """Cross products of vectors of 3 elements, or of 2, whose third counts as zero."""

def cumprod(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None
) -> ndarray:
    """Running products along an axis, or along the flattened array."""

def cumsum(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None
) -> ndarray:
    """Running sums along an axis, or along the flattened array."""

def cumulative_prod(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: builtins.bool = False,
) -> ndarray:
    """The running product, which with `include_initial` starts with a one."""

def cumulative_sum(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: builtins.bool = False,
) -> ndarray:
    """The running sum, which with `include_initial` starts with a zero."""

def deg2rad(x: ArrayLike, /) -> ndarray:
    """Degrees as radians."""

def degrees(x: ArrayLike, /) -> ndarray:
    """Radians as degrees."""

def delete(
    arr: ArrayLike,
    obj: Any,
    axis: int | None = None,
    *,
    assume_unique_indices: builtins.bool = False,
) -> ndarray:
    """Leave out some slices along an axis. Traced positions need `assume_unique_indices`."""

def diag(v: ArrayLike, k: int = 0) -> ndarray:
    """The `k`-th diagonal of a matrix, or the matrix that has a vector as that diagonal."""

def diag_indices(n: int, ndim: int = 2) -> tuple[ndarray, ...]:
    """The index of the main diagonal of an array with `ndim` axes of size `n`."""

def diag_indices_from(arr: ArrayLike) -> tuple[ndarray, ...]:
    """`diag_indices` for an array whose axes all have one size."""

def diagflat(v: ArrayLike, k: int = 0) -> ndarray:
    """The matrix that has the flattened array as its `k`-th diagonal."""

def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> ndarray:
    """The diagonal of two axes, as a new last axis."""

def diff(
    a: ArrayLike,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> ndarray:
    """Differences of neighbours along an axis, taken `n` times."""

def digitize(
    x: ArrayLike, bins: ArrayLike, right: builtins.bool = False, *, method: Search | None = None
) -> ndarray:
    """The bin of each value, given edges that rise or fall."""

def dot(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Any = None,
) -> ndarray:
    """Sum products over the last axis of `a` and the last but one of `b`, or its only one."""

def dsplit(ary: ArrayLike, indices_or_sections: Any) -> list[ndarray]:
    """`split` along the third axis."""

def dstack(tup: ndarray | Sequence[ArrayLike], dtype: DTypeLike | None = None) -> ndarray:
    """Join along the third axis."""

def ediff1d(
    ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None
) -> ndarray:
    """The differences of the flattened array, with values put behind and in front of them."""

def einsum(
    subscripts: Any,
    /,
    *operands: Any,
    out: None = None,
    optimize: Any = "auto",
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    _dot_general: Callable[..., Any] | None = None,
    out_sharding: Any = None,
) -> ndarray:
    """Sums of products in Einstein notation, as in `einsum("bij,bjk->bik", a, b)`."""

def einsum_path(
    subscripts: Any, /, *operands: Any, optimize: Any = "auto"
) -> tuple[list[tuple[int, ...]], Any]:
    """An order of contractions, which `einsum` takes as `optimize`, and a report on its cost."""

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

def exp(x: ArrayLike, /) -> ndarray:
    """`e ** x`."""

def exp2(x: ArrayLike, /) -> ndarray:
    """`2 ** x`."""

def expand_dims(a: ArrayLike, axis: int | Sequence[int]) -> ndarray:
    """Insert axes of size 1, at these positions of the result."""

def expm1(x: ArrayLike, /) -> ndarray:
    """`exp(x) - 1`, exact near zero."""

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

def fabs(x: ArrayLike, /) -> ndarray:
    """The magnitude, as a float."""

def fill_diagonal(
    a: ArrayLike, val: ArrayLike, wrap: builtins.bool = False, *, inplace: builtins.bool = True
) -> ndarray:
    """The array with `val`, repeated as needed, on its main diagonal. It needs `inplace=False`."""

def flatnonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> ndarray:
    """`nonzero` of the flattened array."""

def flip(m: ArrayLike, axis: Axes = None) -> ndarray:
    """Reverse the elements along some axes, or by default along all."""

def fliplr(m: ArrayLike) -> ndarray:
    """Reverse axis 1."""

def flipud(m: ArrayLike) -> ndarray:
    """Reverse axis 0."""

def float_power(x: ArrayLike, y: ArrayLike, /) -> ndarray:
    """`x ** y`, as a float."""

def floor(x: ArrayLike, /) -> ndarray:
    """Round down. Integers stay as they are."""

def fmax(x1: ArrayLike, x2: ArrayLike) -> ndarray:
    """The greater of each pair, ignoring NaN."""

def fmin(x1: ArrayLike, x2: ArrayLike) -> ndarray:
    """The lesser of each pair, ignoring NaN."""

def frexp(x: ArrayLike, /) -> tuple[ndarray, ndarray]:
    """A mantissa of magnitude from 1/2 up to 1, and the power of two that scales it to `x`."""

def from_dlpack(x: Any, /, *, device: Any = None, copy: builtins.bool | None = None) -> ndarray:
    """An array on the memory of another library's, which must not be written to afterwards."""

def frombuffer(buffer: Any, dtype: DTypeLike = ..., count: int = -1, offset: int = 0) -> ndarray:
    """A vector with a copy of the bytes of a buffer."""

def fromfunction(
    function: Callable[..., ndarray], shape: Any, *, dtype: DTypeLike = ..., **kwargs: Any
) -> ndarray:
    """The array whose element at each position is `function` of the position's coordinates."""

def fromiter(*args: Any, **kwargs: Any) -> ndarray:
    """A vector of an iterable's numbers, from the arguments of NumPy's `fromiter`."""

def frompyfunc(func: _Function, /, nin: int, nout: int, *, identity: Any = None) -> ufunc:
    """A `ufunc` from a function of scalars."""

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

def gcd(x1: ArrayLike, x2: ArrayLike) -> ndarray:
    """The greatest common divisor."""

def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: builtins.bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> ndarray:
    """`num` values from `start` to `stop` with equal ratios between neighbours."""

@overload
def gradient(
    f: ArrayLike, *varargs: ArrayLike, axis: int, edge_order: int | None = None
) -> ndarray:
    """The slopes of samples along each axis, given the steps or the coordinates of each."""

@overload
def gradient(
    f: ArrayLike, *varargs: ArrayLike, axis: Axes = None, edge_order: int | None = None
) -> ndarray | Any:
    """The slopes of samples along each axis, given the steps or the coordinates of each."""

def hamming(M: int) -> ndarray:
    """Hamming's window of `M` points, a cosine that ends at 0.08."""

def hanning(M: int) -> ndarray:
    """Hann's window of `M` points, a cosine that ends at zero."""

def histogram(
    a: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike | None = None,
    density: builtins.bool | None = None,
) -> tuple[ndarray, ndarray]:
    """The weight that falls in each bin, and the edges. The last bin includes its right edge."""

def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike | None = None,
    density: builtins.bool | None = None,
) -> tuple[ndarray, ndarray, ndarray]:
    """The histogram of pairs, and its edges along both axes."""

def histogram_bin_edges(
    a: ArrayLike, bins: Any = 10, range: Any = None, weights: ArrayLike | None = None
) -> ndarray:
    """The edges of a number of equal bins over a range, by default that of the data."""

def histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike | None = None,
    density: builtins.bool | None = None,
) -> tuple[ndarray, list[ndarray]]:
    """The histogram of `sample[points, axes]`, and its edges. Each axis may have its own `bins`."""

def hsplit(ary: ArrayLike, indices_or_sections: Any) -> list[ndarray]:
    """`split` along the second axis, or along a vector."""

def hstack(tup: ndarray | Sequence[ArrayLike], dtype: DTypeLike | None = None) -> ndarray:
    """Join along the second axis, or vectors end to end."""

def i0(x: ArrayLike) -> ndarray:
    """The modified Bessel function of order 0."""

def identity(n: int, dtype: DTypeLike | None = None) -> ndarray:
    """The identity matrix."""

def imag(val: ArrayLike, /) -> ndarray:
    """The imaginary part."""

@overload
def indices(
    dimensions: Sequence[int], dtype: DTypeLike | None = None, sparse: Literal[False] = False
) -> ndarray:
    """The coordinates of each position of a shape: stacked, or with `sparse` as a tuple."""

@overload
def indices(
    dimensions: Sequence[int], dtype: DTypeLike | None = None, *, sparse: Literal[True]
) -> tuple[ndarray, ...]:
    """The coordinates of each position of a shape: stacked, or with `sparse` as a tuple."""

@overload
def indices(
    dimensions: Sequence[int], dtype: DTypeLike | None = None, sparse: builtins.bool = False
) -> Any:
    """The coordinates of each position of a shape: stacked, or with `sparse` as a tuple."""

def inner(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> ndarray:
    """Sum products over the last axes of both."""

def insert(
    arr: ArrayLike, obj: ArrayLike | slice, values: ArrayLike, axis: int | None = None
) -> ndarray:
    """The array with values put in front of some positions along an axis."""

def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | str | None = None,
    right: ArrayLike | str | None = None,
    period: ArrayLike | None = None,
) -> ndarray:
    """Interpolate linearly. `left` and `right` are the values outside `xp`, or "extrapolate"."""

@overload
def intersect1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: builtins.bool = False,
    return_indices: Literal[False] = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> ndarray:
    """The distinct elements that both arrays have, in order, and where each first occurs."""

@overload
def intersect1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: builtins.bool = False,
    *,
    return_indices: Literal[True],
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> tuple[ndarray, ...]:
    """The distinct elements that both arrays have, in order, and where each first occurs."""

@overload
def intersect1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: builtins.bool = False,
    return_indices: builtins.bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Any:
    """The distinct elements that both arrays have, in order, and where each first occurs."""

def invert(x: ArrayLike, /) -> ndarray:
    """`~x`."""

def isclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-05,
    atol: ArrayLike = 1e-08,
    equal_nan: builtins.bool = False,
) -> ndarray:
    """Where `|a - b| <= atol + rtol * |b|`. An infinity is close only to itself."""

def iscomplex(x: ArrayLike) -> ndarray:
    """Where the imaginary part is not zero."""

def iscomplexobj(x: Any) -> builtins.bool:
    """Whether it holds complex numbers."""

def isdtype(dtype: DTypeLike, kind: Any) -> builtins.bool:
    """Whether a dtype is of a kind: a dtype, a name like "integral", or a tuple of these."""

def isfinite(x: ArrayLike, /) -> ndarray:
    """Where it is neither infinite nor NaN."""

def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: builtins.bool = False,
    invert: builtins.bool = False,
    *,
    method: Membership = "auto",
) -> ndarray:
    """Where an element is among `test_elements`."""

def isinf(x: ArrayLike, /) -> ndarray:
    """Where it is infinite."""

def isnan(x: ArrayLike, /) -> ndarray:
    """Where it is NaN."""

def isneginf(x: ArrayLike, /, out: None = None) -> ndarray:
    """Where it is negative infinity."""

def isposinf(x: ArrayLike, /, out: None = None) -> ndarray:
    """Where it is positive infinity."""

def isreal(x: ArrayLike) -> ndarray:
    """Where the imaginary part is zero."""

def isrealobj(x: Any) -> builtins.bool:
    """Whether it holds no complex numbers."""

def isscalar(element: Any) -> builtins.bool:
    """Whether it is a number or an array without axes."""

def issubdtype(arg1: DTypeLike, arg2: DTypeLike) -> builtins.bool:
    """Whether a dtype is another or belongs to a class like `floating`, as all narrow floats do."""

def ix_(*args: ArrayLike) -> tuple[ndarray, ...]:
    """Index vectors, shaped so that together they select their whole cross product."""

def kaiser(M: int, beta: ArrayLike) -> ndarray:
    """Kaiser's window of `M` points, which narrows as `beta` grows."""

def kron(a: ArrayLike, b: ArrayLike) -> ndarray:
    """The Kronecker product: a copy of `b` scaled by each element of `a`."""

def lcm(x1: ArrayLike, x2: ArrayLike) -> ndarray:
    """The least common multiple."""

def ldexp(x1: ArrayLike, x2: ArrayLike, /) -> ndarray:
    """`x1 * 2 ** x2` for integers `x2`, rounded once."""

def lexsort(keys: ndarray | Sequence[ArrayLike], axis: int = -1) -> ndarray:
    """The positions that sort by the last key, then by the one before it, and so on."""

@overload
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: builtins.bool = True,
    retstep: Literal[False] = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> ndarray:
    """`num` evenly spaced values from `start` to `stop`, and with `retstep` their distance."""

@overload
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: builtins.bool = True,
    *,
    retstep: Literal[True],
    dtype: DTypeLike | None = None,
    axis: int = 0,
    device: Any = None,
) -> tuple[ndarray, ndarray]:
    """`num` evenly spaced values from `start` to `stop`, and with `retstep` their distance."""

@overload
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

def load(file: Any, *args: Any, **kwargs: Any) -> Any:
    """As NumPy's `load`. One array of numbers comes back on the device, and bfloat16 as itself."""

def log(x: ArrayLike, /) -> ndarray:
    """The natural logarithm."""

def log10(x: ArrayLike, /) -> ndarray:
    """The logarithm to base 10."""

def log1p(x: ArrayLike, /) -> ndarray:
    """`log(1 + x)`, exact near zero."""

def log2(x: ArrayLike, /) -> ndarray:
    """The logarithm to base 2, exact at its powers."""

def logical_and(x: ArrayLike, y: ArrayLike, /) -> ndarray:
    """Where neither is zero."""

def logical_not(x: ArrayLike, /) -> ndarray:
    """Where it is zero."""

def logical_or(x: ArrayLike, y: ArrayLike, /) -> ndarray:
    """Where either is not zero."""

def logical_xor(x: ArrayLike, y: ArrayLike, /) -> ndarray:
    """Where exactly one is not zero."""

def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: builtins.bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> ndarray:
    """`base` to the powers that `linspace` gives."""

def mask_indices(
    n: int, mask_func: Callable[[ndarray, int], ndarray], k: int = 0, *, size: int | None = None
) -> tuple[ndarray, ...]:
    """The positions in a square matrix that a function such as `triu` keeps."""

def matmul(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Any = None,
) -> ndarray:
    """`a @ b`: the matrix product over the last two axes. The others broadcast."""

def matrix_transpose(x: ArrayLike, /) -> ndarray:
    """Exchange the last two axes."""

def matvec(x1: ArrayLike, x2: ArrayLike, /) -> ndarray:
    """Products of matrices with vectors. The leading axes broadcast."""

def max(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: builtins.bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> ndarray:
    """The greatest element along some axes, or NaN if there is one."""

def mean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: builtins.bool = False,
    *,
    where: ArrayLike | None = None,
) -> ndarray:
    """The average along some axes."""

def median(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    overwrite_input: builtins.bool = False,
    keepdims: builtins.bool = False,
) -> ndarray:
    """The middle element along some axes, or the mean of the two in the middle."""

def meshgrid(
    *xi: ArrayLike,
    copy: builtins.bool = True,
    sparse: builtins.bool = False,
    indexing: Indexing = "xy",
) -> list[ndarray]:
    """Coordinate grids from vectors. With "xy" indexing, the first two axes are swapped."""

def min(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: builtins.bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> ndarray:
    """The least element along some axes, or NaN if there is one."""

def modf(x: ArrayLike, /, out: None = None) -> tuple[ndarray, ndarray]:
    """The fractional and the whole part, both with the sign of `x`."""

def moveaxis(
    a: ArrayLike, source: int | Sequence[int], destination: int | Sequence[int]
) -> ndarray:
    """Move some axes to new places, keeping the order of the others."""

def nan_to_num(
    x: ArrayLike,
    copy: builtins.bool = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> ndarray:
    """Replace NaN and the infinities: by default with zero and the largest finite values."""

def nanargmax(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: builtins.bool | None = None
) -> ndarray:
    """`argmax` of what is not NaN, or -1 if nothing is left."""

def nanargmin(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: builtins.bool | None = None
) -> ndarray:
    """`argmin` of what is not NaN, or -1 if nothing is left."""

def nancumprod(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None
) -> ndarray:
    """`cumprod`, with NaN as one."""

def nancumsum(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None
) -> ndarray:
    """`cumsum`, with NaN as zero."""

def nanmax(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: builtins.bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> ndarray:
    """`max` of what is not NaN, or NaN if nothing is left."""

def nanmean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: builtins.bool = False,
    where: ArrayLike | None = None,
) -> ndarray:
    """`mean` of what is not NaN."""

def nanmedian(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    overwrite_input: builtins.bool = False,
    keepdims: builtins.bool = False,
) -> ndarray:
    """`median` of what is not NaN."""

def nanmin(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: builtins.bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> ndarray:
    """`min` of what is not NaN, or NaN if nothing is left."""

def nanpercentile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes = None,
    out: None = None,
    overwrite_input: builtins.bool = False,
    method: Interpolation = "linear",
    keepdims: builtins.bool = False,
    *,
    weights: ArrayLike | None = None,
) -> ndarray:
    """`percentile` of what is not NaN."""

def nanprod(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: builtins.bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> ndarray:
    """`prod`, with NaN as one."""

def nanquantile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes = None,
    out: None = None,
    overwrite_input: builtins.bool = False,
    method: Interpolation = "linear",
    keepdims: builtins.bool = False,
    *,
    weights: ArrayLike | None = None,
) -> ndarray:
    """`quantile` of what is not NaN."""

def nanstd(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: float = 0,
    keepdims: builtins.bool = False,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
) -> ndarray:
    """`std` of what is not NaN."""

def nansum(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: builtins.bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> ndarray:
    """`sum`, with NaN as zero."""

def nanvar(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: float = 0,
    keepdims: builtins.bool = False,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
) -> ndarray:
    """`var` of what is not NaN."""

def ndim(a: Any) -> int:
    """The number of axes."""

def negative(x: ArrayLike, /) -> ndarray:
    """`-x`."""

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

def outer(a: ArrayLike, b: ArrayLike, out: None = None) -> ndarray:
    """The matrix of all products of an element of `a` with one of `b`."""

def packbits(a: ArrayLike, axis: int | None = None, bitorder: BitOrder = "big") -> ndarray:
    """Each eight elements along an axis as the bits of a uint8, which are set where not zero."""

def pad(
    array: ArrayLike, pad_width: Any, mode: PadMode | Callable[..., Any] = "constant", **kwargs: Any
) -> ndarray:
    """Add borders, in any of NumPy's modes. A function as the mode returns each padded row."""

def partition(a: ArrayLike, kth: int, axis: int = -1) -> ndarray:
    """The least elements up to number `kth` in rising order, and then the others, falling."""

def percentile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes = None,
    out: None = None,
    overwrite_input: builtins.bool = False,
    method: Interpolation = "linear",
    keepdims: builtins.bool = False,
    *,
    weights: ArrayLike | None = None,
    out_sharding: Any = None,
) -> ndarray:
    """`quantile`, with `q` in percent."""

def permute_dims(a: ArrayLike, /, axes: Sequence[int]) -> ndarray:
    """Permute the axes."""

def piecewise(
    x: ArrayLike,
    condlist: ndarray | Sequence[ArrayLike],
    funclist: list[ArrayLike | Callable[..., ndarray]],
    *args: Any,
    **kw: Any,
) -> ndarray:
    """For each element, the function or constant of the last condition that holds."""

def place(
    arr: ArrayLike, mask: ArrayLike, vals: ArrayLike, *, inplace: builtins.bool = True
) -> ndarray:
    """Replace the elements under a mask by `vals`, in turn. It needs `inplace=False`."""

def poly(seq_of_zeros: ArrayLike) -> ndarray:
    """The monic polynomial with these roots, or the characteristic one of a square matrix."""

def polyadd(a1: ArrayLike, a2: ArrayLike) -> ndarray:
    """The sum of two polynomials."""

def polyder(p: ArrayLike, m: int = 1) -> ndarray:
    """The derivative of order `m`."""

def polydiv(
    u: ArrayLike, v: ArrayLike, *, trim_leading_zeros: builtins.bool = False
) -> tuple[ndarray, ndarray]:
    """The quotient, and the remainder, which is as long as `u` unless it is trimmed."""

@overload
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: Literal[False] = False,
    w: ArrayLike | None = None,
    cov: Literal[False] = False,
) -> ndarray:
    """The polynomial that fits `y`, or each of its columns, best. `w` multiplies the residuals."""

@overload
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: builtins.bool = False,
    w: ArrayLike | None = None,
    cov: builtins.bool | str = False,
) -> tuple[ndarray, ...]:
    """The polynomial that fits `y`, or each of its columns, best. `w` multiplies the residuals."""

def polyint(p: ArrayLike, m: int = 1, k: ArrayLike | None = None) -> ndarray:
    """The integral of order `m`. `k` is the constant of every integration, or one for each."""

def polymul(a1: ArrayLike, a2: ArrayLike, *, trim_leading_zeros: builtins.bool = False) -> ndarray:
    """The product of two polynomials. Trimming needs their values, so it fails under `jit`."""

def polysub(a1: ArrayLike, a2: ArrayLike) -> ndarray:
    """The difference of two polynomials."""

def polyval(p: ArrayLike, x: ArrayLike, *, unroll: int = 16) -> ndarray:
    """A polynomial with its highest coefficient first, by Horner's rule, always fully unrolled."""

def positive(x: ArrayLike, /) -> ndarray:
    """`+x`."""

def pow(x1: ArrayLike, x2: ArrayLike, /) -> ndarray:
    """`x1 ** x2`. A static integer exponent becomes a few multiplications."""

def power(x1: ArrayLike, x2: ArrayLike, /) -> ndarray:
    """`x1 ** x2`. A static integer exponent becomes a few multiplications."""

def prod(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: builtins.bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    promote_integers: builtins.bool = True,
) -> ndarray:
    """The product along some axes. Booleans and narrow integers become the default integer."""

def promote_types(a: Any, b: Any) -> np.dtype:
    """The least dtype above two others, which may have 64 bits even if arrays may not."""

def ptp(
    a: ArrayLike, axis: Axes = None, out: None = None, keepdims: builtins.bool = False
) -> ndarray:
    """The distance from the least element to the greatest."""

def put(
    a: ArrayLike,
    ind: ArrayLike,
    v: ArrayLike,
    mode: TakeMode | None = None,
    *,
    inplace: builtins.bool = True,
) -> ndarray:
    """Replace elements of the flattened array by `v`, repeated. It needs `inplace=False`."""

def put_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    values: ArrayLike,
    axis: int | None,
    inplace: builtins.bool = True,
    *,
    mode: OutOfRange | None = None,
) -> ndarray:
    """The counterpart of `take_along_axis` for writing. It needs `inplace=False`."""

def quantile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes = None,
    out: None = None,
    overwrite_input: builtins.bool = False,
    method: Interpolation = "linear",
    keepdims: builtins.bool = False,
    *,
    weights: ArrayLike | None = None,
) -> ndarray:
    """The values below which shares `q` of the elements lie. The axis of `q` comes first."""

def rad2deg(x: ArrayLike, /) -> ndarray:
    """Radians as degrees."""

def radians(x: ArrayLike, /) -> ndarray:
    """Degrees as radians."""

def ravel(a: ArrayLike, order: Order = "C", *, out_sharding: Any = None) -> ndarray:
    """All the elements, as a vector."""

def ravel_multi_index(
    multi_index: Sequence[ArrayLike],
    dims: Sequence[int],
    mode: ChooseMode = "raise",
    order: Order = "C",
    *,
    dtype: DTypeLike | None = None,
) -> ndarray:
    """The flat positions of coordinates in a shape. The mode "raise" needs concrete ones."""

def real(val: ArrayLike, /) -> ndarray:
    """The real part."""

def reciprocal(x: ArrayLike, /) -> ndarray:
    """`1 / x`."""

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
    order: Order = "C",
    *,
    copy: builtins.bool | None = None,
    out_sharding: Any = None,
) -> ndarray:
    """The same elements under another shape, in which one size may be -1."""

def resize(a: ArrayLike, new_shape: int | Sequence[int]) -> ndarray:
    """The flattened array, repeated or cut off to fill a new shape."""

def result_type(*args: Any) -> np.dtype:
    """The dtype that an operation on these arrays, numbers or dtypes gives."""

def rint(x: ArrayLike, /) -> ndarray:
    """Round to the nearest whole float, and halves to even."""

def roll(a: ArrayLike, shift: ArrayLike | Sequence[int], axis: Axes = None) -> ndarray:
    """Shift elements along some axes, bringing those that fall off back in at the other end."""

def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> ndarray:
    """Move an axis until it lies before the one that is now at `start`."""

def roots(p: ArrayLike, *, strip_zeros: builtins.bool = True) -> ndarray:
    """The complex roots, as the eigenvalues of the companion matrix."""

def rot90(m: ArrayLike, k: int = 1, axes: tuple[int, int] = ...) -> ndarray:
    """Rotate `k` times by 90° in the plane of two axes, from the first towards the second."""

def round(a: ArrayLike, decimals: int = 0, out: None = None) -> ndarray:
    """Round to a number of decimal places, and halves to even."""

def searchsorted(
    a: ArrayLike,
    v: ArrayLike,
    side: Side = "left",
    sorter: ArrayLike | None = None,
    *,
    method: Search = "scan",
) -> ndarray:
    """Where to insert values to keep a vector sorted. All methods but "compare_all" bisect."""

def select(
    condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0
) -> ndarray:
    """The choice of the first condition that holds, or else the default."""

def setdiff1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: builtins.bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> ndarray:
    """The distinct elements of `ar1` that `ar2` lacks. With `assume_unique` they are not sorted."""

def setxor1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: builtins.bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> ndarray:
    """The distinct elements that just one of two arrays has, in order."""

def shape(a: Any) -> Shape:
    """The size of each axis."""

def sign(x: ArrayLike, /) -> ndarray:
    """-1, 0 or 1."""

def signbit(x: ArrayLike, /) -> ndarray:
    """Where the sign bit is set, as it is in -0.0."""

def sin(x: ArrayLike, /) -> ndarray:
    """The sine."""

def sinc(x: ArrayLike, /) -> ndarray:
    """`sin(pi * x) / (pi * x)`. Near zero it is a series, whose derivatives do not cancel."""

def sinh(x: ArrayLike, /) -> ndarray:
    """The hyperbolic sine."""

def size(a: Any, axis: Axes = None) -> int:
    """The number of elements, in all or along some axes."""

def sort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: None = None,
    order: None = None,
    stable: builtins.bool = True,
    descending: builtins.bool = False,
) -> ndarray:
    """The elements in order along an axis, or with None those of the flattened array."""

def sort_complex(a: ArrayLike) -> ndarray:
    """The last axis sorted by real and then imaginary parts, as complex numbers."""

def spacing(x: ArrayLike, /) -> ndarray:
    """The step from `x` to the next float away from zero."""

def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[ndarray]:
    """Cut an axis into a number of equal parts, or at the given positions."""

def sqrt(x: ArrayLike, /) -> ndarray:
    """The square root."""

def square(x: ArrayLike, /) -> ndarray:
    """`x * x`."""

def squeeze(a: ArrayLike, axis: Axes = None) -> ndarray:
    """Remove some axes of size 1, or by default all of them."""

def stack(
    arrays: ndarray | Sequence[ArrayLike],
    axis: int = 0,
    out: None = None,
    dtype: DTypeLike | None = None,
) -> ndarray:
    """Join arrays of one shape along a new axis."""

def std(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: float = 0,
    keepdims: builtins.bool = False,
    *,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    correction: float | None = None,
) -> ndarray:
    """The standard deviation along some axes. Where it is zero, so is its gradient."""

def sum(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: builtins.bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    promote_integers: builtins.bool = True,
) -> ndarray:
    """The sum along some axes. Booleans and narrow integers are summed as the default integer."""

def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> ndarray:
    """Exchange two axes."""

def take(
    a: ArrayLike,
    indices: ArrayLike,
    axis: int | None = None,
    out: None = None,
    mode: TakeMode | None = None,
    unique_indices: builtins.bool = False,
    indices_are_sorted: builtins.bool = False,
    fill_value: ArrayLike | None = None,
) -> ndarray:
    """Slices at positions along an axis. Out of range they are fillers, or "clip" or "wrap"."""

def take_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    axis: int | None = -1,
    mode: Any = None,
    fill_value: ArrayLike | None = None,
    *,
    wrap_negative_indices: builtins.bool | None = None,
) -> ndarray:
    """Elements at positions along an axis that differ from row to row, as `argsort` gives them."""

def tan(x: ArrayLike, /) -> ndarray:
    """The tangent."""

def tanh(x: ArrayLike, /) -> ndarray:
    """The hyperbolic tangent."""

def tensordot(
    a: ArrayLike,
    b: ArrayLike,
    axes: Any = 2,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Any = None,
) -> ndarray:
    """Sum products over pairs of axes: two lists of them, or `a`'s last few and `b`'s first."""

def tile(A: ArrayLike, reps: int | Sequence[int]) -> ndarray:
    """Repeat the whole array along each axis."""

def trace(
    a: ArrayLike,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike | None = None,
    out: None = None,
) -> ndarray:
    """The sum along a diagonal of two axes."""

def transpose(a: ArrayLike, axes: Sequence[int] | None = None) -> ndarray:
    """Permute the axes, or by default reverse them."""

def trapezoid(
    y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1
) -> ndarray:
    """The integral of samples at `x`, or `dx` apart, by the trapezoid rule."""

def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike | None = None) -> ndarray:
    """A matrix with ones on and below its `k`-th diagonal."""

def tril(m: ArrayLike, k: int = 0) -> ndarray:
    """Zero what lies above the `k`-th diagonal of the last two axes."""

def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[ndarray, ndarray]:
    """The rows and columns of the positions on and below the `k`-th diagonal."""

def tril_indices_from(arr: ArrayLike, k: int = 0) -> tuple[ndarray, ndarray]:
    """`tril_indices` for the shape of a matrix."""

def trim_zeros(filt: ArrayLike, trim: str = "fb", axis: Axes = None) -> ndarray:
    """The array without the zeros at the front ("f") and the back ("b") of some axes."""

def triu(m: ArrayLike, k: int = 0) -> ndarray:
    """Zero what lies below the `k`-th diagonal of the last two axes."""

def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[ndarray, ndarray]:
    """The rows and columns of the positions on and above the `k`-th diagonal."""

def triu_indices_from(arr: ArrayLike, k: int = 0) -> tuple[ndarray, ndarray]:
    """`triu_indices` for the shape of a matrix."""

def trunc(x: ArrayLike) -> ndarray:
    """Round towards zero. Integers stay as they are."""

def union1d(
    ar1: ArrayLike, ar2: ArrayLike, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> ndarray:
    """The distinct elements of two arrays together, in order."""

@overload
def unique(
    ar: ArrayLike,
    return_index: Literal[False] = False,
    return_inverse: Literal[False] = False,
    return_counts: Literal[False] = False,
    axis: int | None = None,
    *,
    equal_nan: builtins.bool = True,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
    sorted: builtins.bool = True,
) -> ndarray:
    """The distinct elements or slices, in order. Under `jit` it needs a static `size`."""

@overload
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
) -> tuple[ndarray, ...]:
    """The distinct elements or slices, in order. Under `jit` it needs a static `size`."""

def unique_all(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> UniqueAllResult:
    """All the results of `unique`. Here and in the other `unique_` functions, NaNs are distinct."""

def unique_counts(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> UniqueCountsResult:
    """The distinct elements, and how often each occurs."""

def unique_inverse(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> UniqueInverseResult:
    """The distinct elements, and which of them each element is."""

def unique_values(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> ndarray:
    """The distinct elements, in order."""

def unpackbits(
    a: ArrayLike, axis: int | None = None, count: int | None = None, bitorder: BitOrder = "big"
) -> ndarray:
    """The inverse of `packbits`. `count` is the number of bits, or if negative how many to drop."""

def unravel_index(indices: ArrayLike, shape: Sequence[int]) -> tuple[ndarray, ...]:
    """The coordinates of flat positions in a shape. Those out of range are clamped."""

def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[ndarray, ...]:
    """The slices along an axis: the inverse of `stack`."""

def unwrap(
    p: ArrayLike, discont: ArrayLike | None = None, axis: int = -1, period: ArrayLike = ...
) -> ndarray:
    """Add multiples of `period`, to remove each jump above half of it and above `discont`."""

def vander(x: ArrayLike, N: int | None = None, increasing: builtins.bool = False) -> ndarray:
    """The matrix whose columns are the first `N` powers of a vector, by default highest first."""

def var(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: float = 0,
    keepdims: builtins.bool = False,
    *,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    correction: float | None = None,
) -> ndarray:
    """The variance along some axes, from deviations about the mean, so that nothing cancels."""

def vdot(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> ndarray:
    """The dot product of the flattened arrays."""

def vecdot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    axis: int = -1,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> ndarray:
    """Dot products along one axis. The others broadcast."""

def vecmat(x1: ArrayLike, x2: ArrayLike, /) -> ndarray:
    """Products of vectors with matrices. The leading axes broadcast."""

def vectorize(
    pyfunc: Callable[..., Any], *, excluded: Any = ..., signature: str | None = None
) -> Callable[..., Any]:
    """Make a function broadcast. A `signature` like "(m,n),(n)->(m)" names the axes it keeps."""

def vsplit(ary: ArrayLike, indices_or_sections: Any) -> list[ndarray]:
    """`split` along the first axis."""

def vstack(tup: ndarray | Sequence[ArrayLike], dtype: DTypeLike | None = None) -> ndarray:
    """Join along the first axis, taking vectors as rows."""

@overload
def where(
    condition: ArrayLike,
    x: ArrayLike,
    y: ArrayLike,
    /,
    *,
    size: int | None = None,
    fill_value: Any = None,
) -> ndarray:
    """`x` where the condition holds and `y` elsewhere. With neither, it is `nonzero`."""

@overload
def where(
    condition: ArrayLike,
    x: Literal[None] = None,
    y: Literal[None] = None,
    /,
    *,
    size: int | None = None,
    fill_value: Any = None,
) -> tuple[ndarray, ...]:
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
    "ComplexWarning",
    "abs",
    "absolute",
    "acos",
    "acosh",
    "add",
    "all",
    "allclose",
    "amax",
    "amin",
    "angle",
    "any",
    "append",
    "apply_along_axis",
    "apply_over_axes",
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
    "array_equiv",
    "array_repr",
    "array_split",
    "array_str",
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
    "bartlett",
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
    "blackman",
    "block",
    "bool",
    "bool_",
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "c_",
    "can_cast",
    "cbrt",
    "cdouble",
    "ceil",
    "choose",
    "clip",
    "column_stack",
    "complex128",
    "complex64",
    "complex_",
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
    "csingle",
    "cumprod",
    "cumsum",
    "cumulative_prod",
    "cumulative_sum",
    "deg2rad",
    "degrees",
    "delete",
    "diag",
    "diag_indices",
    "diag_indices_from",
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
    "ediff1d",
    "einsum",
    "einsum_path",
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
    "fft",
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
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float_",
    "float_power",
    "floating",
    "floor",
    "floor_divide",
    "fmax",
    "fmin",
    "fmod",
    "frexp",
    "from_dlpack",
    "frombuffer",
    "fromfunction",
    "fromiter",
    "frompyfunc",
    "full",
    "full_like",
    "gcd",
    "generic",
    "geomspace",
    "get_printoptions",
    "gradient",
    "greater",
    "greater_equal",
    "hamming",
    "hanning",
    "heaviside",
    "histogram",
    "histogram2d",
    "histogram_bin_edges",
    "histogramdd",
    "hsplit",
    "hstack",
    "hypot",
    "i0",
    "identity",
    "iinfo",
    "imag",
    "index_exp",
    "indices",
    "inexact",
    "inf",
    "inner",
    "insert",
    "int16",
    "int32",
    "int4",
    "int64",
    "int8",
    "int_",
    "integer",
    "interp",
    "intersect1d",
    "invert",
    "isclose",
    "iscomplex",
    "iscomplexobj",
    "isdtype",
    "isfinite",
    "isin",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "isreal",
    "isrealobj",
    "isscalar",
    "issubdtype",
    "iterable",
    "ix_",
    "kaiser",
    "kron",
    "lcm",
    "ldexp",
    "left_shift",
    "less",
    "less_equal",
    "lexsort",
    "linalg",
    "linspace",
    "load",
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
    "mask_indices",
    "matmul",
    "matrix_transpose",
    "matvec",
    "max",
    "maximum",
    "mean",
    "median",
    "meshgrid",
    "mgrid",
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
    "ogrid",
    "ones",
    "ones_like",
    "outer",
    "packbits",
    "pad",
    "partition",
    "percentile",
    "permute_dims",
    "pi",
    "piecewise",
    "place",
    "poly",
    "polyadd",
    "polyder",
    "polydiv",
    "polyfit",
    "polyint",
    "polymul",
    "polysub",
    "polyval",
    "positive",
    "pow",
    "power",
    "printoptions",
    "prod",
    "promote_types",
    "ptp",
    "put",
    "put_along_axis",
    "quantile",
    "r_",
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
    "rollaxis",
    "roots",
    "rot90",
    "round",
    "s_",
    "save",
    "savez",
    "searchsorted",
    "select",
    "set_printoptions",
    "setdiff1d",
    "setxor1d",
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
    "sort_complex",
    "spacing",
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
    "tril_indices_from",
    "trim_zeros",
    "triu",
    "triu_indices",
    "triu_indices_from",
    "true_divide",
    "trunc",
    "ufunc",
    "uint",
    "uint16",
    "uint32",
    "uint4",
    "uint64",
    "uint8",
    "union1d",
    "unique",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
    "unpackbits",
    "unravel_index",
    "unsignedinteger",
    "unstack",
    "unwrap",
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
