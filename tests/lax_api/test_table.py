"""Every function of `lax` against JAX. Control flow and collectives have tests of their own."""

import jax
import ml_dtypes
import numpy as np
import pytest

from fuselet.lax import (
    _control_branches,
    _control_loops,
    _control_maps,
    _control_prefixes,
    _parallel,
)
from lax_api import cases_rare
from numpy_api.cases_complex import made_complex
from parity import (
    bfloat16,
    booleans,
    case,
    check,
    check_signature,
    complexes,
    defined_in,
    expression,
    floats,
    integers,
    public_functions,
    table,
    uncovered,
)

X, Y, POSITIVE = floats(3, 4), floats(3, 4, seed=1), floats(3, 4, low=0.2)
CUBE, EMPTY, SCALAR = floats(2, 3, 4), floats(0, 3), floats()
M, N = integers(3, 4, low=-99, high=99), integers(3, 4, low=1, seed=1)
TIES = integers(3, 12, low=0, high=3).astype(np.float32)
SPECIAL = np.array([0.0, -0.0, 0.5, -1.5, 2.5, np.inf, -np.inf, np.nan], np.float32)


def each(names, *args, **kwargs):
    return [case(f"lax.{name}", *args, **kwargs) for name in names.split()]


def values_only(cases):
    return [c.but(grad=False) for c in cases]


def index(value, dtype=np.int32):
    return np.asarray(value, dtype)


ELEMENTWISE = [
    *each("neg abs sign floor ceil round square reciprocal exp exp2 expm1 logistic sin cos", X),
    *each("tan tanh sinh cosh atan asinh erf erfc cbrt is_finite stop_gradient", X),
    *each("sqrt rsqrt log log1p lgamma digamma", POSITIVE),
    *each("asin acos atanh erf_inv", X / 2.2),
    *each("acosh", POSITIVE + 1),
    *each("rsqrt exp erf square is_finite", POSITIVE.astype(bfloat16)),
    *each("rsqrt exp erf square", floats(low=0.2)),
    *each("rsqrt exp erf square is_finite", EMPTY),
    *each("neg abs sign square bitwise_not population_count clz", M),
    *each("clz", M.astype(np.uint8)),
    *values_only(each("sign floor ceil round is_finite", SPECIAL)),
    *values_only(each("round", SPECIAL, 1)),
    *each("add sub mul div rem max min atan2 eq ne lt le gt ge", X, Y),
    *each("add sub mul div rem max min eq lt bitwise_and bitwise_or bitwise_xor", M, N),
    *each("shift_left shift_right_logical shift_right_arithmetic", M, N),
    *each("add mul div max", X.astype(np.float16), POSITIVE[:1].astype(np.float16)),
    *each("add max min", X, 0.5),
    *each("add max", EMPTY, SCALAR),
    *each("max min", TIES, TIES[::-1]),
    case("lax.mul", M.astype(np.int8), M.astype(np.int8), out_dtype=np.int32),
    case("lax.pow", POSITIVE, Y),
    case("lax.pow", X, N),
    *[case("lax.integer_pow", X, power) for power in (-2, 0, 1, 5)],
    case("lax.integer_pow", M, 3),
    *[
        case("lax.nextafter", SPECIAL[2:].astype(dtype), SPECIAL[:1:-1].astype(dtype)).but(
            grad=False, tolerance=0
        )
        for dtype in (np.float32, np.float16, bfloat16)
    ],
    case("lax.clamp", -0.5, X, 0.5),
    case("lax.clamp", -POSITIVE, X, POSITIVE),
    case("lax.clamp", 0.0, TIES, 2.0),
    case("lax.clamp", 0, M, 9),
    case("lax.select", booleans(3, 4), X, Y),
    case("lax.select", booleans(), M, N),
    case("lax.select_n", integers(3, 4, low=0, high=3), X, Y, POSITIVE),
    *[case("lax.convert_element_type", X * 9, to) for to in (np.int8, bfloat16, bool, float, int)],
    case("lax.convert_element_type", M, np.float32),
    *values_only(
        case("lax.bitcast_convert_type", x, to).but(vmap=x.dtype != np.float32)
        for x, to in [(X, np.int32), (X, np.uint8), (N.astype(np.uint8), np.int32), (M, np.int16)]
    ),
]

SHAPES = [
    case("lax.full", (2, 3), 1.5),
    case("lax.full", (2, 0), SCALAR, bfloat16),
    case("lax.full_like", X, 2),
    case("lax.full_like", X, 2.5, np.int32, (2,)),
    case("lax.iota", np.float32, 5),
    case("lax.iota", np.uint8, 0),
    case("lax.broadcasted_iota", np.int32, (2, 3, 4), 1),
    case("lax.broadcast_shapes", (1, 3), (2, 1), ()).but(jit=False),
    case("lax.broadcast", X, (2, 1)),
    case("lax.broadcast", 1.0, (0,)),
    case("lax.broadcast_in_dim", X[:1], (5, 2, 4), (0, 2)),
    case("lax.broadcast_to_rank", X, 4),
    case("lax.reshape", CUBE, (4, 6)),
    case("lax.reshape", CUBE, (24,), (2, 0, 1)),
    case("lax.reshape", EMPTY, (3, 0, 2)),
    case("lax.collapse", CUBE, 1),
    case("lax.squeeze", X[:1], (-2,)),
    case("lax.expand_dims", X, (0, -1)),
    case("lax.transpose", CUBE, (1, 2, 0)),
    case("lax.rev", CUBE, (0, 2)),
    case("lax.concatenate", [X, Y[:1], X[:0]], 0),
    case("lax.concatenate", CUBE, 1),
    case("lax.split", CUBE, (1, 0, 3), 2),
    case("lax.pad", X, 7.0, [(1, 2, 0), (0, 1, 2)]),
    case("lax.pad", X, SCALAR, [(-1, 2, 1), (2, -3, 0)]),
    case("lax.pad", EMPTY, SCALAR, [(1, 1, 1), (0, 0, 0)]),
    case("lax.slice", CUBE, (0, 1, 0), (2, 3, 4), (1, 1, 3)),
    case("lax.slice", X, (1, 2), (1, 4)),
    case("lax.slice_in_dim", CUBE, -3, None, 2, -1),
    case("lax.index_in_dim", CUBE, -1, 1),
    case("lax.index_in_dim", CUBE, 1, -1, keepdims=False),
    case("lax.dynamic_slice", X, (index(-2), index(3)), (2, 3)),
    case("lax.dynamic_slice", X, index([1, 200], np.uint8), (2, 0)),
    case("lax.dynamic_slice", X, (-1, 9), (1, 2)),
    case("lax.dynamic_slice", X, index([-1, -2]), (1, 2), allow_negative_indices=[True, False]),
    case("lax.dynamic_slice_in_dim", CUBE, index(1), 2, 2),
    case("lax.dynamic_index_in_dim", CUBE, index(-1), 1, False),
    case("lax.dynamic_update_slice", X, Y[:2, :2], (index(5), index(-3))),
    case("lax.dynamic_update_slice", M, N[:1], (1, 0)),
    case("lax.dynamic_update_slice_in_dim", X, Y[:, :2], index(1), 1),
    case("lax.dynamic_update_index_in_dim", X, Y[0], index(2), 0),
    case("lax.dynamic_update_index_in_dim", X, Y[:, :1], 2, -1),
]

REDUCTIONS = [
    *each("reduce_sum reduce_prod reduce_max reduce_min", CUBE, (0, 2)),
    *each("argmax argmin", TIES, 1, np.int32),
    *each("cumsum cumprod cummax cummin", CUBE, 2),
    *each("cumsum cummax", M, 0, reverse=True),
    *each("cummax", EMPTY),
    case("lax.sort", X, 0),
    case("lax.sort", (TIES, -TIES[::-1], floats(3, 12)), num_keys=2),
    case("lax.sort_key_val", M, X),
    *[case("lax.top_k", TIES, k) for k in (0, 1, 3, 10)],
    case("lax.top_k", M, 2, axis=0),
    case("lax.top_k", X.astype(bfloat16), 4),
    case("lax.top_k", np.zeros(3, np.uint32), 3),
    case("lax.top_k", SPECIAL[1:], 7).but(grad=False),
    expression("lax.reduce", lambda lib, x: lib.lax.reduce(x, 0.0, lib.lax.add, (0, 2)), CUBE),
    expression("lax.reduce", lambda lib, x: lib.lax.reduce(x, 0, lib.lax.bitwise_xor, (0,)), M),
]

BATCHED = (((2,), (1,)), ((0,), (0,)))
GROUPS = floats(9, 4), floats(3, 4, 5)
PRODUCTS = [
    case("lax.dot", X, Y.T),
    case("lax.dot", X[0], Y[0]),
    case("lax.dot", EMPTY.T, EMPTY),
    case("lax.dot", X, Y, dimension_numbers=(((0,), (0,)), ((), ()))),
    case("lax.dot", M.astype(np.int8), M.T.astype(np.int8), preferred_element_type=np.int32),
    case("lax.dot", X.astype(bfloat16), Y.T.astype(bfloat16), preferred_element_type=np.float32),
    case(
        "lax.dot",
        X.astype(ml_dtypes.float8_e4m3fn),
        Y.T.astype(ml_dtypes.float8_e5m2),
        preferred_element_type=bfloat16,
    ).but(grad=False, vmap=False),
    case("lax.dot_general", CUBE, floats(2, 4, 5), BATCHED, "highest"),
    case("lax.dot_general", CUBE, floats(4, 5, 3), (((2, 1), (0, 2)), ((), ()))),
    case("lax.dot_general", X, SCALAR, (((), ()), ((), ()))),
    case("lax.batch_matmul", CUBE, floats(2, 4, 5)),
    *[
        case("lax.ragged_dot", *GROUPS, index(sizes))
        for sizes in ([3, 3, 3], [0, 9, 0], [1, 1, 7], [4, 0, 1], [0, 0, 0])
    ],
    case("lax.ragged_dot", floats(2, 4), GROUPS[1], index([1, 0, 1])),
]

NHWC = "NHWC", "HWIO", "NHWC"
IMAGES, FILTERS = floats(2, 7, 6, 4), floats(3, 2, 4, 6)
FIRST = floats(2, 4, 7, 6), floats(6, 4, 3, 2)


def convolve(*args, **kwargs):
    return case("lax.conv_general_dilated", *args, **kwargs)


CONVOLUTIONS = [
    *[
        convolve(IMAGES, FILTERS, (2, 1), p, dimension_numbers=NHWC)
        for p in ("SAME", "VALID", "SAME_LOWER")
    ],
    convolve(IMAGES, FILTERS, (2, 3), [(2, -1), (0, 3)], (2, 1), (1, 2), NHWC),
    convolve(IMAGES, FILTERS, (3, 2), "SAME", None, (2, 2), ("NHWC", "WHIO", "CWNH")),
    convolve(IMAGES, FILTERS[:, :, :2], (2, 2), "SAME", None, None, NHWC, 2),
    convolve(IMAGES, floats(3, 3, 1, 8), (1, 1), "SAME", None, None, NHWC, 4),
    convolve(floats(4, 7, 6, 4), FILTERS, (2, 1), "SAME", None, None, NHWC, 1, 2),
    convolve(IMAGES, floats(2, 2, 4, 3), (2, 2), "VALID", dimension_numbers=NHWC),
    convolve(IMAGES, floats(1, 1, 4, 3), (2, 2), "VALID", dimension_numbers=NHWC),
    convolve(IMAGES[:0], FILTERS, (1, 1), "SAME", dimension_numbers=NHWC),
    convolve(IMAGES[:, :2], FILTERS, (1, 1), "VALID", dimension_numbers=NHWC).but(grad=False),
    convolve(IMAGES.astype(bfloat16), FILTERS.astype(bfloat16), (1, 1), "SAME", None, None, NHWC),
    convolve(integers(2, 3, 5), integers(4, 3, 2), (1,), "SAME"),
    convolve(floats(1, 2, 4, 3, 5), floats(3, 2, 2, 2, 3), (1, 1, 2), "SAME"),
    convolve(X, Y, (), "VALID"),
    case("lax.conv", *FIRST, (1, 2), "SAME"),
    case("lax.conv_with_general_padding", *FIRST, (1, 2), [(1, 1), (0, 2)], (2, 1), None),
    *[
        case("lax.conv_transpose", IMAGES, FILTERS, s, p)
        for s in ((2, 3), (1, 2))
        for p in ("SAME", "VALID")
    ],
    case("lax.conv_transpose", IMAGES, floats(3, 2, 5, 4), (2, 2), "SAME", (2, 1), None, True),
    case("lax.conv_transpose", floats(2, 5, 3), floats(4, 3, 2), (2,), ((1, 2),)),
    case(
        "lax.conv_transpose",
        floats(2, 5, 3),
        floats(4, 3, 2),
        (2,),
        ((1, 0),),
        use_consistent_padding=True,
    ),
    expression(
        "lax.conv_dimension_numbers",
        lambda lib: tuple(
            lib.lax.conv_dimension_numbers((1,) * 4, (1,) * 4, ("CHWN", "OWHI", "NWHC"))
        ),
    ).but(jit=False),
    case("lax.padtype_to_pads", (7, 6, 0), (3, 4, 2), (2, 1, 2), "SAME").but(jit=False),
]


def pool(name, initial, x, *geometry):
    def function(lib, x):
        return lib.lax.reduce_window(x, initial, getattr(lib.lax, name), *geometry)

    return expression("lax.reduce_window", function, x)


def argmax_pool(lib, x, places):
    def greater(a, b):
        return jax.tree.map(lambda p, q: lib.lax.select(a[0] >= b[0], p, q), a, b)

    return lib.lax.reduce_window((x, places), (-np.inf, -1), greater, (2, 3), (1, 2), "SAME")


TIED_IMAGES = integers(2, 7, 6, 2, low=0, high=3).astype(np.float32)
POOLS = [
    *[
        pool(name, initial, TIED_IMAGES, *geometry)
        for name, initial in [("max", -np.inf), ("min", np.inf), ("add", 0.0)]
        for geometry in [
            ((1, 2, 2, 1), (1, 2, 2, 1), "VALID"),
            ((1, 3, 3, 1), (1, 2, 2, 1), "SAME"),
            ((2, 2, 3, 1), (1, 3, 1, 1), [(0, 0), (1, 1), (2, 0), (0, 0)]),
        ]
    ],
    pool("max", -np.inf, TIED_IMAGES.astype(bfloat16), (1, 2, 2, 1), (1, 2, 2, 1)),
    pool("add", 0.0, floats(6, 7), (2, 3), (3, 2), [(1, 0), (2, 1)], (2, 1), (2, 3)),
    pool("max", -np.inf, floats(6, 7), (2, 3), (1, 2), "SAME", None, (2, 2)).but(grad=False),
    pool("mul", 1.0, X, (2, 2)).but(grad=False),
    pool("max", 1.0, X, (2, 2)).but(grad=False),
    pool("add", 0, M, (2, 2)),
    pool("bitwise_or", 0, M, (3, 2), (1, 1), "SAME"),
    pool("add", 0.0, EMPTY, (1, 2)),
    pool("add", 0.0, X, (4, 1)).but(grad=False),
    pool("add", 0.0, SCALAR, ()),
    expression(
        "lax.reduce_window", argmax_pool, X, np.arange(12, dtype=np.int32).reshape(3, 4)
    ).but(grad=False),
]


def gathered(indices, numbers, sizes, **options):
    def gather(lib, x, at):
        return lib.lax.gather(x, at, lib.lax.GatherDimensionNumbers(*numbers), sizes, **options)

    return expression("lax.gather", gather, floats(5, 4, 3), np.array(indices, np.int32))


def scattered(name, indices, shape, numbers, **options):
    def scatter(lib, x, at, updates):
        layout = lib.lax.ScatterDimensionNumbers(*numbers)
        return getattr(lib.lax, name)(x, at, updates, layout, unique_indices=True, **options)

    operands = floats(5, 4), np.array(indices, np.int32), floats(*shape)
    return expression(f"lax.{name}", scatter, *operands)


def cube_root(lib, y):
    def newton(f, x):
        return lib.lax.fori_loop(0, 20, lambda _, x: x - f(x) / (3 * x * x), x)

    return lib.lax.custom_root(lambda x: x**3 - y, y + 1, newton, lambda g, b: b / g(1 + 0 * y))


CHANNELS_LAST = "NHWC", "HWIO", "NHWC"
RARE = [
    gathered([[0, 1], [3, 2]], ((1, 2), (0,), (0, 1)), (1, 2, 3)),
    gathered([[-1], [9]], ((0, 2, 3), (), (1,)), (2, 2, 1), mode="clip"),
    gathered([[-1], [1], [4]], ((1, 2, 3), (), (0,)), (2, 4, 3), mode="fill", fill_value=7),
    gathered([[3], [0], [1], [1], [2]], ((1,), (1,), (1,), (0,), (0,)), (1, 1, 3)),
    *[
        scattered(f"scatter{kind}", [[3], [0], [7]], (3, 4), ((1,), (0,), (0,)))
        for kind in ("", "_add", "_mul", "_min", "_max")
    ],
    scattered("scatter_add", [[4, 0], [0, 1]], (2, 2, 2), ((0, 2), (), (0, 1))),
    scattered("scatter", [[4, 0]], (1, 2, 2), ((1, 2), (), (0, 1)), mode="clip"),
    *[
        case(f"lax.{name}", floats(4, low=0.3), floats(4, low=0.1, high=6)).but(tolerance=1e-4)
        for name in ("igamma", "igammac")
    ],
    case("lax.betainc", 0.5, 3.0, floats(4, low=0.1, high=0.9)).but(tolerance=1e-4),
    *[case(f"lax.bessel_{name}", X).but(tolerance=1e-4) for name in ("i0e", "i1e")],
    expression(
        "lax.custom_linear_solve",
        lambda lib, a, b: lib.lax.custom_linear_solve(
            lambda x: a * x, b, lambda _, y: y / a, None, True
        ),
        floats(3, low=1),
        floats(3),
    ),
    expression("lax.custom_root", cube_root, floats(3, low=1)),
    expression("lax.dtype", lambda lib, x: x.astype(lib.lax.dtype(np.dtype("int8"))), X),
    case("lax.conv_general_dilated_patches", floats(2, 3, 6), (3,), (2,), "SAME"),
    case(
        "lax.conv_general_dilated_patches",
        *(floats(2, 5, 4, 3), (2, 3), (1, 1), ((1, 0), (2, 2)), (2, 1), (1, 2), CHANNELS_LAST),
    ),
    case(
        "lax.conv_general_dilated_local",
        *(floats(2, 5, 4, 3), floats(4, 2, 18, 7), (1, 1), "VALID", (2, 3)),
        dimension_numbers=CHANNELS_LAST,
    ),
]

Z = complexes(3, 4, 6)
COMPLEX = [
    case("lax.complex", floats(3, 4), floats(3, 4, seed=1)),
    *[case(f"lax.{name}", Z) for name in ("real", "imag", "conj")],
    case("lax.conj", floats(3)),
    *[case("lax.fft", Z, kind, (4, 6)) for kind in ("fft", "IFFT")],
    case("lax.fft", floats(3, 5), "rfft", (5,)),
    *[case("lax.fft", Z, "irfft", (3, 4, length)) for length in (10, 11)],
    case("lax.dot", floats(3, 4), floats(4, 2), preferred_element_type=np.complex64),
]

CASES = [*ELEMENTWISE, *SHAPES, *REDUCTIONS, *PRODUCTS, *CONVOLUTIONS, *POOLS, *RARE]
CASES += [*COMPLEX, *made_complex(CASES)]
CASES += cases_rare.CASES
ELSEWHERE = defined_in(
    "lax", _control_branches, _control_loops, _control_maps, _control_prefixes, _parallel
) | {"lax.with_sharding_constraint"}


@table(CASES)
def test_matches_jax(case):
    check(case)


def test_every_function_has_a_case():
    assert set(uncovered("lax", CASES)) <= ELSEWHERE


@pytest.mark.parametrize("name", sorted(set(public_functions("lax")) - ELSEWHERE))
def test_signature(name):
    check_signature(name)
