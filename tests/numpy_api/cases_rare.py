"""Polynomials, windows, sets, ufuncs and the other functions that fewer programs call."""

import numpy as np

from parity import bfloat16, booleans, case, expression, floats, integers

X, P, Q, EMPTY = floats(3, 4), floats(5), floats(3, seed=1), floats(0)
A, B = integers(12, low=0, high=9), integers(2, 3, low=3, high=12, seed=1)
EDGES = np.array([0, -0.0, 1, -1.5, 2e-38, 3e38, np.inf, -np.inf, np.nan], np.float32)


def numpy(names, /, *args, **kwargs):
    return [case(f"numpy.{name}", *args, **kwargs) for name in names.split()]


def but(cases, **options):
    return [one.but(**options) for one in cases]


def concrete(cases):
    """The result's shape depends on the operands' values."""
    return but(cases, jit=False, vmap=False)


POLYNOMIALS = [
    *numpy("polyadd polysub polymul polydiv", P, Q),
    *numpy("polyadd polysub polymul polydiv", integers(2), P),
    *numpy("polyadd polysub", X, floats(2, 4)),
    *numpy("polymul", EMPTY, Q),
    *concrete(
        numpy(
            "polymul polydiv", np.float32([0, 1, 3, 2]), np.float32([1, 2]), trim_leading_zeros=True
        )
    ),
    *numpy("polyder polyint poly", P),
    *numpy("polyder polyint poly", EMPTY),
    *numpy("poly", floats(3, 3)),
    *(
        one.but(jit=not strips, vmap=not strips, grad=p[0] != 0, tolerance=2e-4)
        for p in np.float32([[1, -2, 3, 5], [0, 2, -3, 0], [0, 0, 0, 1], [0, 0, 0, 0]])
        for strips in (False, True)
        for one in numpy("roots", p, strip_zeros=strips)
    ),
    *numpy("polyder polyint", integers(4), 3),
    case("numpy.polyint", P, 2, floats(2)),
    *but(
        [
            case("numpy.polyfit", floats(9), floats(9, seed=1), 2),
            case("numpy.polyfit", floats(9), floats(9, 2), 3, w=floats(9, low=1), cov=True),
            case("numpy.polyfit", floats(9), floats(9, seed=1), 1, cov="unscaled"),
            case("numpy.polyfit", floats(9), floats(9, seed=1), 2, full=True).but(weak=False),
            case("numpy.polyfit", 100 * floats(20), floats(20, seed=1), 4).but(grad=False),
        ],
        tolerance=5e-4,
    ),
]

WINDOWS = [
    *[one for size in (0, 1, 8, 9) for one in numpy("bartlett blackman hamming hanning", size)],
    *[case("numpy.kaiser", size, 6.5) for size in (0, 1, 8)],
    case("numpy.i0", X),
]

GRIDS = [
    expression("numpy.mgrid", lambda lib: lib.numpy.mgrid[:3, 1:9:2]),
    expression("numpy.mgrid", lambda lib: (lib.numpy.mgrid[0:1:5j], lib.numpy.mgrid[:2, 0:1:3j])),
    expression("numpy.ogrid", lambda lib: lib.numpy.ogrid[:3, 1:9:2]),
    expression("numpy.r_", lambda lib, x: lib.numpy.r_[x, 0, 1:4, -1:1:3j], P),
    expression(
        "numpy.r_",
        lambda lib, x: [lib.numpy.r_[how, x, x] for how in ("0,2", "1,2,0", "0,3,1", "r", "c")],
        P,
    ),
    expression("numpy.c_", lambda lib, x, y: lib.numpy.c_[x, y, :3], X, Q),
    case("numpy.fromfunction", lambda i, j: 10 * i + j, (2, 3)),
    case("numpy.fromfunction", lambda i, j: (i + j) * np.arange(2), (0, 3), dtype=int),
    case("numpy.frombuffer", bytes(range(9)), np.int16, 3, 2),
    *numpy("tril_indices_from triu_indices_from", X, 1),
    case("numpy.diag_indices_from", floats(2, 2, 2)),
    expression(
        "numpy.mask_indices", lambda lib: lib.numpy.mask_indices(4, lib.numpy.triu, 1, size=7)
    ),
]

BYTES = integers(3, 2, low=0, high=256, dtype=np.uint8)
DIGITS = [
    case("numpy.packbits", booleans(3, 11)),
    case("numpy.packbits", integers(11, 3), 0, "little"),
    case("numpy.packbits", booleans(2, 0), 1),
    *[case("numpy.unpackbits", BYTES, 0, count) for count in (None, 5, -3, 30)],
    case("numpy.unpackbits", BYTES, bitorder="little"),
    *numpy("frexp", 100 * X),
    *numpy("frexp", X.astype(bfloat16)),
    *but(
        numpy("frexp", EDGES) + numpy("spacing", 1e7 * X) + numpy("spacing", EMPTY),
        grad=False,
        tolerance=0,
    ),
    case("numpy.ldexp", X, integers(4, low=-9, high=9)),
    case("numpy.ldexp", EDGES[:, None], np.int32([0, 3, 120, 9999])).but(grad=False),
    *numpy("gcd lcm", integers(5, 1, low=-60, high=60), integers(7, low=-9, high=99)),
    *numpy("gcd lcm", BYTES[:0], BYTES[0]),
    case("numpy.gcd", np.int32([1836311903, 0, 0]), np.int32([1134903170, 0, -7])),
]

EDITING = [
    case("numpy.insert", P, 2, 9.0),
    case("numpy.insert", P, np.int32([4, -5, 4, 9]), floats(4)),
    case("numpy.insert", X, 1, Q, axis=1),
    case("numpy.insert", X, np.int32([1]), floats(3, 2), axis=1),
    case("numpy.insert", X, slice(0, 3, 2), 7, axis=0),
    case("numpy.insert", EMPTY, 0, Q),
    *[
        case("numpy.put", X, np.int32([0, -2, 17]), Q[:2], mode, inplace=False)
        for mode in (None, "clip", "wrap")
    ],
    case("numpy.put", X, integers(0), 1, inplace=False),
    case("numpy.place", X, booleans(3, 4), Q, inplace=False),
    *[case("numpy.choose", integers(4), [X, 2, X[0]], mode=mode) for mode in ("clip", "wrap")],
    case("numpy.choose", integers(4, low=0, high=20), floats(20, 4), mode="clip"),
    expression("numpy.choose", lambda lib, i, x: i.choose(x), integers(4, low=0, high=3), X).but(
        jit=False, vmap=False
    ),
    expression(
        "numpy.piecewise",
        lambda lib, x: lib.numpy.piecewise(
            x, [x < 0, x < -1], [lambda y, k: k * y, 5, lambda y, k: y**0.5], 3
        ),
        X,
    ),
    expression(
        "numpy.piecewise", lambda lib, x: lib.numpy.piecewise(x, [x > 0], [lib.numpy.log]), X
    ),
    *concrete(
        [
            case("numpy.trim_zeros", np.float32([0, 0, 1, 0, 2, 0]), trim)
            for trim in ("fb", "f", "b")
        ]
    ),
    *concrete(numpy("trim_zeros", np.pad(X, 1)) + numpy("trim_zeros", 0 * P, "f")),
    *[
        case("numpy.rollaxis", floats(2, 3, 4), *where)
        for where in ((2,), (0, 3), (1, -3), (0, -1))
    ],
    expression(
        "numpy.apply_over_axes",
        lambda lib, x: lib.numpy.apply_over_axes(lib.numpy.sum, x, [0, 2]),
        floats(2, 3, 4),
    ),
    *[one for y in (X[:1], X[1], X[0]) for one in numpy("array_equiv", X[[0, 0]], y)],
]

RUNNING = [
    *numpy("cumulative_sum cumulative_prod", X, axis=-1, include_initial=True),
    *numpy("cumulative_sum cumulative_prod", integers(4, dtype=np.int8)),
    *numpy("cumulative_sum cumulative_prod", EMPTY, include_initial=True),
    case("numpy.ediff1d", X, Q, 1),
    *numpy("ediff1d unwrap", EMPTY),
    case("numpy.unwrap", 5 * X),
    case("numpy.unwrap", integers(7, 2, low=0, high=360), 200, 0, 360),
    case("numpy.histogram2d", floats(40), floats(40, seed=1), 3).but(grad=False),
    case(
        "numpy.histogram2d",
        floats(40),
        floats(40, seed=1),
        [2, np.float32([-1, 0, 1.5])],
        density=True,
    ).but(grad=False),
    case("numpy.histogramdd", floats(50, 3), (2, 3, 4), [(-1, 1), None, (0, 2)], floats(50)).but(
        grad=False
    ),
    case("numpy.histogramdd", floats(0, 2), 2, [(0, 1)] * 2),
    expression(
        "numpy.einsum_path",
        lambda lib, *xs: lib.numpy.einsum(
            "ij,jk,k", *xs, optimize=lib.numpy.einsum_path("ij,jk,k", *xs)[0]
        ),
        X,
        floats(4, 5),
        P,
    ),
]

UNIQUE = "unique_all unique_counts unique_inverse unique_values"
SETS = [
    *concrete(numpy("intersect1d setdiff1d setxor1d", A, B)),
    *concrete(numpy("intersect1d setdiff1d setxor1d", A[:0], B)),
    *concrete(numpy("intersect1d setdiff1d setxor1d", np.int32([5, 1, 3]), np.int32([3, 0]), True)),
    *concrete(numpy("intersect1d", A, B, return_indices=True)),
    *[one for size in (2, 10) for one in numpy("intersect1d setdiff1d setxor1d", A, B, size=size)],
    *numpy("intersect1d setdiff1d setxor1d", A, B, size=10, fill_value=-1),
    *concrete(numpy(UNIQUE, B)),
    *but(concrete(numpy(UNIQUE, np.float32([np.nan, 1, np.nan, 1]))), grad=False),
    *numpy(UNIQUE, A, size=9, fill_value=-1),
]


def method(name, member, *args, **kwargs):
    def call(lib, *args):
        made = lib.numpy.frompyfunc(lambda a, b: 2 * a - b, 2, 1)
        return getattr(made if name == "frompyfunc" else getattr(lib.numpy, name), member)(
            *args, **kwargs
        )

    return expression(f"numpy.{name}", call, *args).but(weak=False)


REPEATED = np.int32([2, 0, 2, 9, -1])
UFUNCS = [
    *[
        one
        for name, x in [
            *[(name, X) for name in ("add", "subtract", "maximum", "logaddexp", "frompyfunc")],
            *[(name, B.T) for name in ("bitwise_and", "bitwise_xor")],
            ("logical_xor", booleans(3, 2)),
        ]
        for one in [
            method(name, "reduce", x, 1, keepdims=True),
            method(name, "reduce", x, initial=x.dtype.type(1), where=booleans(*x.shape)),
            method(name, "accumulate", x),
            method(name, "reduceat", x, np.int32([0, 2, 1])).but(grad=False),
            method(name, "at", x[:, 0], REPEATED[:3], x[:, 1], inplace=False).but(grad=False),
        ]
    ],
    method("add", "reduceat", floats(2, 40), np.int32([0, 7, 7, 39, 3, 35]), 1).but(grad=False),
    method("frompyfunc", "outer", P, Q),
    method("frompyfunc", "__call__", X, X[0]),
    method("frompyfunc", "accumulate", EMPTY),
    method("bitwise_or", "reduce", B[:0], None),
    method("negative", "at", P, REPEATED[:3], inplace=False).but(grad=False),
    *but(
        [
            expression(
                "numpy.Array.at", lambda lib, x, i: x.at[i].apply(lambda y: 2 * y + 1), X, REPEATED
            ),
            expression(
                "numpy.Array.at",
                lambda lib, x, i: x.at[1:, i].apply(lib.numpy.sin, mode="clip"),
                X,
                REPEATED,
            ),
            expression("numpy.Array.at", lambda lib, x: x.at[::2, 1].apply(lib.numpy.exp), X),
        ],
        grad=False,
    ),
]

CASES = [*POLYNOMIALS, *WINDOWS, *GRIDS, *DIGITS, *EDITING, *RUNNING, *SETS, *UFUNCS]
