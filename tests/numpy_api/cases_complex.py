"""Calls with complex operands: some of their own, and the first of other tables' real ones."""

import jax
import numpy as np

from parity import case, complexes, expression, floats, integers

NUMPY = """absolute arcsinh arctan conjugate cos cosh exp exp2 expm1 imag isfinite isinf isnan
    logical_not nan_to_num negative real reciprocal rint round sign sin sinc sinh square tan tanh
    arccosh log log10 log1p log2 sqrt arccos arcsin arctanh add arctan2 array_equal equal fmax
    greater isclose less_equal logaddexp logaddexp2 maximum minimum multiply subtract true_divide
    power float_power Array.at.get Array.at.set Array.at.add Array.at.multiply Array.at.divide
    Array.at.power Array.at.min where nonzero take matmul dot inner outer kron vecdot cross vdot
    matvec vecmat tensordot einsum convolve correlate any count_nonzero mean nanmean nanprod nansum
    prod sum average max min nanmax nanstd std var cumprod cumsum sort argsort diff cov corrcoef
    bincount trapezoid gradient polyval lexsort searchsorted isin unique full_like linspace logspace
    geomspace array concatenate repeat roll tril diag trace vander pad Array.view"""
LAX = """abs sign reciprocal logistic rsqrt atan2 ne pow integer_pow select_n convert_element_type
    dynamic_update_slice reduce_prod reduce_max cumprod cummax cumlogsumexp sort sort_key_val
    dot_general ragged_dot conv_general_dilated conv_transpose gather scatter_add scatter_mul
    scatter_max"""
NAMES = {
    f"{module}.{name}"
    for module, names in [("numpy", NUMPY), ("lax", LAX)]
    for name in names.split()
}


def made_complex(cases):
    """The first case of each of `NAMES` that has float32 operands, with imaginary parts added."""

    def is_float(x):
        return isinstance(x, np.ndarray) and x.dtype == np.float32

    def turned(one):
        leaves, structure = jax.tree.flatten(one.args)
        pairs = enumerate(leaves)
        changed = [
            np.asarray(x + 1j * floats(*x.shape, seed=k)) if is_float(x) else x for k, x in pairs
        ]
        return one.but(args=structure.unflatten(changed))

    suited = (x for x in cases if x.name in NAMES and any(map(is_float, jax.tree.leaves(x.args))))
    return list(map(turned, {one.name: one for one in reversed(list(suited))}.values()))


Z, X = complexes(3, 4), floats(3, 4)
SPECIAL = np.complex64([0, -1, 2j, complex(np.inf, 1), complex(1, np.nan)])
CASES = [
    *[
        case(f"numpy.{name}", x)
        for name in ("angle", "iscomplex", "isreal", "sort_complex")
        for x in (Z, X, integers(4), Z[:0])
    ],
    *[case(f"numpy.{name}", SPECIAL).but(grad=False) for name in ("isnan", "isinf", "nan_to_num")],
    case("numpy.angle", Z, deg=True),
    case("numpy.abs", SPECIAL[:3]),
    case("numpy.var", Z, axis=1, where=X > -1, ddof=1),
    case("numpy.astype", X, np.complex64),
    case("numpy.astype", Z, bool),
    case("numpy.array", [1, 2.5, 3j]),
    case("numpy.array", 2j),
    case("numpy.eye", 3, dtype=complex),
    case("numpy.linspace", 1, 2j, 5),
    case("numpy.multiply", integers(3), 2j),
    case("numpy.add", floats(3, dtype=np.float16), 1j),
    case("numpy.matmul", X, Z.T),
    case("numpy.power", Z, -3),
    case("numpy.power", 2.0, Z),
    *[case(f"nn.{name}", Z / 2) for name in ("sigmoid", "tanh", "silu", "gelu", "softplus")],
    case("scipy.special.logsumexp", Z, 1),
    case("scipy.special.logsumexp", Z, 0, return_sign=True).but(grad=False),
    expression("numpy.Array.view", lambda lib, x: x.view(np.complex64), X).but(grad=False),
    expression("numpy.Array.view", lambda lib, z: z.view(np.int16), Z),
    *[
        expression(
            "holomorphic",
            lambda lib, z, how=how: getattr(lib, how)(lib.numpy.sin, holomorphic=True)(z),
            Z[0, 0, ...],
        )
        for how in ("grad", "jacfwd", "jacrev", "hessian")
    ],
    expression("grad", lambda lib, z: lib.grad(lambda w: abs(w * w + 1j).sum())(z), Z),
    expression("jacfwd", lambda lib, x: lib.jacfwd(lambda y: lib.numpy.exp(1j * y))(x), X[0]),
    expression("jacrev", lambda lib, z: lib.jacrev(lib.numpy.angle)(z), Z[0]),
    expression("jvp", lambda lib, z: lib.jvp(lib.numpy.conj, (z,), (z * 1j,)), Z),
    expression(
        "linear_transpose",
        lambda lib, z: lib.linear_transpose(lambda w: (w * 2j).real, z)(z.imag),
        Z,
    ),
    *[
        expression(
            "random", lambda lib, make=make: make(lib)(lib.random.key(1), (3, 4), np.complex64)
        )
        for make in (
            lambda lib: lib.random.normal,
            lambda lib: lib.nn.initializers.normal(0.3),
            lambda lib: lib.nn.initializers.lecun_normal(),
            lambda lib: lib.nn.initializers.glorot_uniform(),
        )
    ],
]
