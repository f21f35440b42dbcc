"""The functions of `lax` that fewer programs call."""

import numpy as np

from parity import bfloat16, booleans, case, expression, floats, integers

X, WORDS = floats(3, 7), integers(3, 5, 2, low=-200, high=200)
LAYOUTS = "NHWC", "HWIO", "NCHW"
EDGES = np.float32([0, -1e-6, 6.1e-5, 1 + 2**-11, 1 + 3 * 2**-11, 65519, -65520, np.inf, np.nan])


def scattered(name, last, **options):
    def call(lib, x, indices, *updates):
        numbers = lib.lax.ScatterDimensionNumbers((1,), (), (0,))
        return getattr(lib.lax, name)(x, indices, *(updates or [last]), numbers, **options)

    updates = [] if callable(last) else [last]
    return expression(f"lax.{name}", call, X[0], np.int32([[1], [2], [6]]), *updates)


def ragged(numbers, along, groups, *operands):
    def call(lib, *operands):
        described = lib.lax.RaggedDotDimensionNumbers(numbers, along, groups)
        return lib.lax.ragged_dot_general(*operands, described, "highest")

    return expression("lax.ragged_dot_general", call, *operands).but(vmap=False)


def of_shapes(name, *args):
    return expression(f"lax.{name}", lambda lib: np.int32(getattr(lib.lax, name)(*args))).but(
        jit=False, weak=False
    )


SIZES, BATCHED = np.int32([2, 0, 3]), np.int32([[2, 0, 3], [1, 4, 1]])
CASES = [
    *[case(f"lax.approx_{name}_k", X, 2, axis) for name in ("max", "min") for axis in (0, -1)],
    case("lax.broadcast_like", X[:, :1], floats(2, 3, 4)),
    expression("lax.empty", lambda lib: 0 * lib.lax.empty((2, 0), np.int8)),
    case("lax.stack", [X, -X], -1),
    *[case("lax.unstack", x, 1) for x in (X, X[:, :0])],
    *[case("lax.tile", X, reps) for reps in ((2, 3), (0, 1))],
    case("lax.index_take", floats(3, 4, 5), (np.int32([0, 4]), np.int32([-1, 2])), (0, 2)),
    scattered("scatter_sub", floats(3, 2)),
    scattered("scatter_apply", lambda x: 2 * x + 1, update_shape=(3, 2)).but(grad=False),
    *[
        case(f"lax.reduce_{name}", x, axes)
        for name in ("and", "or", "xor")
        for x, axes in [(WORDS, (0, 1)), (booleans(3, 5), (0,)), (WORDS[:0].astype("u1"), (0,))]
    ],
    case("lax.cumlogsumexp", 40 * X, 1),
    case("lax.cumlogsumexp", X.astype(bfloat16), 0, True),
    case("lax.cumlogsumexp", X[:, :0], 1),
    case("lax.cumlogsumexp", np.float32([-np.inf, -np.inf, -500, 1, np.inf, np.inf])).but(
        grad=False
    ),
    *[
        case("lax.reduce_precision", x, *bits).but(tolerance=0)
        for x in (X, EDGES, X.astype(bfloat16))
        for bits in ((5, 10), (8, 7), (4, 3))
    ],
    case("lax.polygamma", np.float32([[0, 1, 2, 5]]), floats(3, 4, low=0.1, high=9)).but(
        grad=False
    ),
    expression(
        "lax.polygamma", lambda lib, x: lib.lax.polygamma(1.0, x), np.float32([-2.3, 0.4, 70])
    ),
    case("lax.zeta", floats(1, 4, low=1.1, high=9), floats(3, 4, low=0.1)).but(grad=False),
    case("lax.zeta", np.float32([1, 0.5, 2, 2.5, 3]), np.float32([1, 1, -1, -0.5, -1.3])).but(
        grad=False, vmap=False
    ),
    ragged((([1], [1]), ([], [])), [0], [0], floats(6, 4), floats(3, 4, 2), SIZES),
    ragged((([0], [0]), ([], [])), [0], [], floats(6, 4), floats(6, 2), SIZES).but(grad=False),
    ragged((([2], [2]), ([0], [1])), [1], [0], floats(2, 6, 4), floats(3, 2, 4, 5), BATCHED),
    ragged((([2], [1]), ([0], [0])), [2], [], floats(2, 4, 6), floats(2, 6, 5), BATCHED).but(
        grad=False
    ),
    ragged((([2], [1]), ([0], [0])), [0], [], floats(5, 4, 6), floats(5, 6, 2), SIZES).but(
        grad=False
    ),
    of_shapes("conv_general_permutations", LAYOUTS),
    of_shapes("conv_shape_tuple", (4, 3, 9), (6, 3, 2), (2,), [(1, 0)], 2),
    of_shapes("conv_general_shape_tuple", (2, 9, 8, 6), (3, 2, 3, 4), (2, 1), "SAME", LAYOUTS),
    of_shapes("conv_transpose_shape_tuple", (2, 9, 8, 3), (3, 3, 3, 4), (2, 1), "SAME", LAYOUTS),
    of_shapes(
        "reduce_window_shape_tuple", (9, 8), (2, 3), (2, 1), [(0, 1), (1, 1)], (1, 2), (2, 1)
    ),
]
