"""Calls of the functions that create, convert, reshape, join and pad arrays, and of the methods."""

import io

import numpy as np

from numpy_api.cases_elementwise import each
from parity import bfloat16, booleans, case, expression, floats, integers

X, MATRIX, VECTOR, SCALAR = floats(2, 3, 4), floats(3, 4), floats(4), floats()
WHOLE, EMPTY = integers(3, 4), floats(0, 4)
PAD_MODES = "constant edge empty linear_ramp maximum mean median minimum reflect symmetric wrap"
JOINS = "column_stack concat concatenate dstack hstack stack vstack"
METHODS = """all any argmax argmin argsort conj conjugate copy cumprod cumsum diagonal flatten max
    mean min prod ptp ravel round sort squeeze std sum trace transpose var"""


def static(cases):
    """For results that are no arrays."""
    return [one.but(jit=False, vmap=False, grad=False) for one in cases]


def method(name, *args):
    return expression(f"numpy.Array.{name}", lambda lib, x, *a: getattr(x, name)(*a), MATRIX, *args)


def vectorized(function, *args, **options):
    return expression(
        "numpy.vectorize", lambda lib, *a: lib.numpy.vectorize(function, **options)(*a), *args
    )


def zero_the_front(row, widths, axis, options):
    return row.at[: widths[0]].set(options["value"])


CASES = [
    *each("zeros ones empty", (2, 3)),
    *each("zeros ones", 0, bool),
    *each("zeros", (), int),
    *(case("numpy.full", (2, 4), value) for value in (1, 2.5, True, VECTOR, np.int8(3))),
    *each("full", 3, 2.5, np.int32),
    *each("zeros_like ones_like empty_like", WHOLE),
    *each("zeros_like ones_like", 1.0),
    *each("zeros_like", MATRIX, bfloat16, (2,)),
    *each("full_like", WHOLE, 2.5),
    *each("full_like", MATRIX, VECTOR),
    *(
        case("numpy.arange", *bounds)
        for bounds in [(4,), (0,), (2.5,), (5, 1, -2), (0, 1, 0.3), (3, 1)]
    ),
    *each("arange", 1, 9, 2, np.uint8),
    *each("arange", 5, dtype=bfloat16),
    *each("linspace logspace geomspace", 1, 3, 5),
    *each("linspace logspace geomspace", abs(VECTOR), 3.0, 3, False, axis=1),
    *(
        case("numpy.linspace", -1.0, SCALAR, num, retstep=True).but(grad=num > 1)
        for num in (0, 1, 4)
    ),
    *each("linspace", -7, 10, 4, dtype=int),
    *each("eye identity tri", 3),
    *each("eye tri", 2, 4, 1, int),
    *each("eye", 3, k=np.array(-1)),
    *each("meshgrid", VECTOR, WHOLE[:, 0], floats(2)),
    *each("meshgrid", VECTOR, floats(2), sparse=True, indexing="ij"),
    *each("indices", (2, 3)),
    *each("indices", (2, 3), sparse=True),
    *each("ix_", WHOLE[0], WHOLE[:, 0]),
    *(
        one
        for data in (1, 2.5, True, [], [1, 2.5], [[1], [True]], MATRIX)
        for one in each("array", data)
    ),
    *each("array asarray", [[SCALAR, 1], (2.5, np.float16(3))]),
    *each("array asarray", [VECTOR.astype(bfloat16), WHOLE[0]]),
    *each("array", [np.int8(1), 2]),
    *each("array", range(3), float, ndmin=2),
    *each("asarray", 4_000_000_000, np.uint32),
    *each("asarray", 1.0, np.float32),
    *each("array", VECTOR, int, True, "K", 2),
    *each("copy", MATRIX),
    *static([expression("numpy.from_dlpack", lambda lib: lib.numpy.from_dlpack(MATRIX))]),
    *(case("numpy.astype", 3 * MATRIX, dtype) for dtype in (int, bool, bfloat16, "int8", None)),
    *static(each("shape ndim size isscalar iscomplexobj isrealobj", MATRIX)),
    *static(each("shape ndim size isscalar iscomplexobj", 1.0) + each("size", X, (0, 2))),
    *static(each("result_type", WHOLE, 1.0, np.float16) + each("promote_types", np.uint8, np.int8)),
    *static(
        [case("numpy.issubdtype", bfloat16, kind) for kind in (np.floating, np.integer, float)]
    ),
    *static([case("numpy.isdtype", np.int8, kind) for kind in ("integral", ("bool", np.uint8))]),
    *static(each("broadcast_shapes", (2, 1), (3,))),
    *each("reshape", X, (4, -1)),
    *each("reshape", X, (6, 4), "F"),
    *each("reshape", EMPTY, (2, 0)),
    *each("ravel transpose squeeze flip fliplr flipud matrix_transpose rot90", X[:1]),
    *each("ravel transpose squeeze flip atleast_1d atleast_2d atleast_3d", SCALAR),
    *each("ravel", X, "F"),
    *each("atleast_1d atleast_2d atleast_3d broadcast_arrays", VECTOR, WHOLE, 1),
    *each("transpose permute_dims", X, (1, 2, 0)),
    *each("swapaxes moveaxis", X, 0, -1),
    *each("moveaxis", X, (0, 1), (2, 0)),
    *each("expand_dims flip", X, (0, -1)),
    *each("squeeze", X[:1, :1], 1),
    *each("rot90", X, -1, (2, 0)),
    *each("broadcast_to", MATRIX[:, :1], (2, 3, 5)),
    *each(JOINS, [MATRIX, WHOLE]),
    *each(JOINS, (VECTOR, VECTOR.astype(bfloat16))),
    *each("concatenate stack vstack hstack", X),
    *each("concatenate", [EMPTY, MATRIX], dtype=np.float16),
    *each("concatenate", [SCALAR, MATRIX], None),
    *each("stack", [1.0, 2], -1),
    *each("append", MATRIX, 1),
    *each("append", MATRIX, WHOLE, 1),
    *each("block", [[MATRIX, MATRIX], [VECTOR, VECTOR]]),
    *each("unstack", X, axis=1),
    *each("unstack", EMPTY),
    *each("split array_split", X, 2, -1),
    *each("split", X, [1, 1, 3], 2),
    *each("array_split", VECTOR, 3),
    *each("vsplit hsplit dsplit", X, [1]),
    *(case("numpy.tile", MATRIX, reps) for reps in (2, (2, 1, 3), (0, 1))),
    *each("repeat", MATRIX, 2),
    *each("repeat", X, 3, 1),
    *(case("numpy.repeat", MATRIX, np.array([2, 0, 1]), 0, total_repeat_length=n) for n in (2, 5)),
    case("numpy.repeat", MATRIX, np.array([0, 2, 0]), 0).but(jit=False, vmap=False),
    *each("roll", MATRIX, 5),
    *each("roll", X, (1, -2), (0, 2)),
    *each("roll", X, np.array([-7, 2]), (1, 2)),
    *each("roll", EMPTY, 1, 0),
    *each("resize", MATRIX, (3, 5)),
    *each("tril triu diag diagonal trace diagflat", MATRIX),
    *each("tril triu diagonal trace", X, -1),
    *each("trace", WHOLE, np.array(1)),
    *each("diagonal", X, 5, 2, 0),
    *each("diag diagflat", VECTOR, -2),
    *each("tril_indices triu_indices", 3, 1, 4),
    *each("diag_indices", 3),
    *each("fill_diagonal", MATRIX, floats(2), inplace=False),
    *each("vander", VECTOR, 3),
    *(case("numpy.pad", MATRIX, ((1, 0), (2, 9)), mode) for mode in PAD_MODES.split()),
    *(case("numpy.pad", WHOLE, 2, mode) for mode in ("mean", "constant", "edge")),
    *(
        case("numpy.pad", VECTOR, (2, 7), mode, reflect_type="odd")
        for mode in ("reflect", "symmetric")
    ),
    *each("pad", MATRIX, [(1, 2)], constant_values=-np.inf),
    *each("pad", MATRIX, 1, constant_values=((1, 2), (3, SCALAR))),
    *each("pad", MATRIX, (1, 2), "linear_ramp", end_values=(1, 5)),
    *each("pad", MATRIX, (1, 2), "maximum", stat_length=2),
    *each("pad", MATRIX, 1, zero_the_front, value=3.0),
    *each("pad", booleans(0, 2), 1, constant_values=True),
    vectorized(lambda a, b: (a * b, a), MATRIX[:, :1], VECTOR),
    vectorized(lambda m, v: m @ v, X, floats(5, 1, 4), signature="(m,n),(n)->(m)"),
    vectorized(lambda n, v: v[:n].sum(), 2, X, excluded={0}, signature="(n)->()"),
    *each("apply_along_axis", lambda row: row[:, None] * row, 1, X),
    *map(method, METHODS.split()),
    *(method("reshape", *shape) for shape in [(2, 6), ((-1,),), (12,)]),
    *(method("view", dtype).but(grad=False, vmap=False) for dtype in (np.int32, np.uint8)),
    method("astype", np.float16),
    method("clip", -1, 1),
    method("dot", VECTOR),
    method("repeat", 2, 0),
    method("swapaxes", 0, 1),
    method("take", WHOLE),
    method("transpose", 1, 0),
    *static([method("tolist"), method("item", 5), method("tobytes"), method("nonzero")]),
    expression("numpy.Array.view", lambda lib, x: x.view(np.int32), WHOLE.astype(np.int8)),
    expression("numpy.Array.T", lambda lib, x: (x.T, x.mT, x.real, x.imag, *x), X),
    *static([expression("numpy.Array.nbytes", lambda lib, x: (x.nbytes, x.itemsize), X)]),
]


def saved_and_loaded(lib, x):
    lib.numpy.save(file := io.BytesIO(), x)
    file.seek(0)
    return lib.numpy.load(file)


CASES += static([expression("numpy.load", saved_and_loaded, x) for x in (X, X.astype(bfloat16))])
