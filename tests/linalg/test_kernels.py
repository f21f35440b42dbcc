"""Each route of `_cuda/kernels/linalg/select.py`, checked by its residuals in float64."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import lax
from linalg.matrices import adjoint, conditioned, definite, general

F32, F64, C64, C128 = np.float32, np.float64, np.complex64, np.complex128


def routes(*simulated, real=()):
    """Pairs of a shape and a dtype. The `real` ones are too slow for the simulator."""

    def cases(pairs, *marks):
        for shape, dtype in pairs:
            name = f"{'x'.join(map(str, shape))}-{dtype.__name__}"
            yield pytest.param(shape, dtype, id=name, marks=marks)

    table = [*cases(simulated, pytest.mark.table), *cases(real, pytest.mark.gpu)]
    return pytest.mark.parametrize(("shape", "dtype"), table)


def run(function, *operands):
    """The results of a compiled call. On a GPU it is the third, which replays a graph."""
    with fl.enable_x64(np.finfo(operands[0].dtype).bits == 64):
        compiled, arrays = fl.jit(function), list(map(jnp.asarray, operands))
        for _ in range(1 if "Simulated" in arrays[0].device.device_kind else 3):
            results = compiled(*arrays)
        return fl.tree.map(np.asarray, results)


def wide(x):
    return x.astype(np.result_type(x.dtype, float))


def assert_near(got, want, dtype, scale=None):
    """The error is that of a backward stable method, for `want` or for another `scale`."""
    assert got.shape == want.shape
    scale = np.abs(want if scale is None else scale).max((-2, -1), keepdims=True, initial=0)
    limit = 8 * np.finfo(dtype).eps * np.sqrt(max(want.shape[-2:]) + 4)
    assert (np.abs(got - want) <= limit * scale).all(), np.max(np.abs(got - want) / scale) / limit


def assert_orthonormal(q):
    gram = adjoint(wide(q)) @ q
    assert_near(gram, np.broadcast_to(np.eye(q.shape[-1]), gram.shape), q.dtype)


def spoiled(a, value):
    """The stack with a bad matrix in front."""
    stack = a.reshape(-1, *a.shape[-2:])
    bad = stack[:1].copy()
    bad[0, -1, -1] = value
    return np.concatenate([bad, stack])


@routes(
    ((5, 3), F32), ((4,), C64), ((70, 6), F32), ((2, 3, 33), C64), ((20,), F64), ((130,), F32),
    ((2, 140), C64),
    real=[((9000, 32), F32), ((128,), F32), ((100,), C128), ((1000,), F64), ((700,), C64),
          ((40, 300), F32), ((2, 900), F32)],
)  # fmt: skip
def test_cholesky(cuda_device, shape, dtype):
    a = definite(*shape, dtype=dtype)
    factor = lambda a: lax.linalg.cholesky(a, symmetrize_input=False)
    is_lower = np.tri(shape[-1], dtype=bool)
    lower = run(factor, np.where(is_lower, a, np.nan))
    assert_near(lower, np.linalg.cholesky(wide(a)), dtype)
    for value in -1, np.nan:
        bad, *others = run(factor, spoiled(a, value))
        assert np.array_equal(np.isnan(bad), is_lower) and np.isfinite(others).all()


@routes(
    ((5, 3, 3), F32), ((2, 4), C64), ((70, 6, 6), F32), ((3, 20, 9), C64), ((9, 40), F64),
    ((2, 70, 70), F32), ((300, 41), C64), ((67, 90), F64),
    real=[((5000, 32, 32), F32), ((1500, 1500), F32), ((1100, 1100), C64), ((600, 700), C128),
          ((2500, 1203), F32), ((4200, 500), F32), ((2100, 300), F64), ((30, 200, 200), F32)],
)  # fmt: skip
def test_lu(cuda_device, shape, dtype):
    a = general(*shape, dtype=dtype)
    a[..., 1] = 0  # A zero pivot must not spread.
    both, pivots, order = run(lax.linalg.lu, a)
    rank = min(shape[-2:])
    lower = np.tril(wide(both[..., :rank]), -1) + np.eye(shape[-2], rank)
    upper = np.triu(both[..., :rank, :])
    permuted = np.take_along_axis(a, order[..., None], -2)
    assert_near(lower @ upper, permuted, dtype, upper)
    assert np.abs(lower).max() <= 1.4143 and (pivots >= np.arange(rank)).all()
    if rank < 100:  # In a larger matrix, rounding may decide between two candidates.
        with fl.default_device(fl.devices("cpu")[0]):
            np.testing.assert_array_equal(pivots, run(lax.linalg.lu, a)[1])


def test_lu_by_the_library(cuda_device, tune):
    tune(lu_panel_max_rows=8)
    test_lu(cuda_device, (2, 70, 66), F32)


@pytest.mark.parametrize(("lower", "unit", "transposed"), [(1, 0, 0), (0, 1, 0), (1, 1, 1)])
@routes(
    ((5, 3, 2), F32), ((70, 6, 6), F32), ((2, 20, 1), C64), ((12, 70), F64), ((2, 140, 3), F32),
    ((150, 9), C64),
    real=[((3000, 32, 32), F32), ((1000, 1), F32), ((1111, 3000), F32), ((20, 300, 70), F64),
          ((515, 100), C128)],
)  # fmt: skip
def test_triangular_solve(cuda_device, shape, dtype, lower, unit, transposed):
    a, b = definite(*shape[:-1], dtype=dtype) / 3, general(*shape, dtype=dtype)
    inside = np.tri(shape[-2], k=-unit, dtype=bool)
    inside = inside if lower else inside.T
    flags = {"lower": bool(lower), "unit_diagonal": bool(unit), "transpose_a": bool(transposed)}
    solve = lambda a, b: lax.linalg.triangular_solve(a, b, left_side=True, **flags)
    x = run(solve, np.where(inside, a, np.nan), b)
    matrix = np.where(inside, wide(a), np.eye(shape[-2]) * unit)
    assert_near((matrix.swapaxes(-1, -2) if transposed else matrix) @ x, b, dtype, 2 * x)


@routes(
    ((5, 3, 6), F32), ((4, 1), C64), ((70, 6, 6), F32), ((2, 20, 1), C64), ((64, 33), F64),
    ((2, 70, 3), F32),
    real=[((60000, 6, 6), F32), ((3000, 32, 32), F32), ((2048, 16), F32), ((500, 500), C64)],
)  # fmt: skip
def test_solve_and_its_transpose(cuda_device, shape, dtype):
    a, b = general(*shape[:-1], shape[-2], dtype=dtype), general(*shape, dtype=dtype, seed=1)

    def both(a, b):
        x, pullback = fl.vjp(lambda b: jnp.linalg.solve(a, b), b)
        return x, *pullback(b)

    for matrix, x in zip((a, a.swapaxes(-1, -2)), run(both, a, b), strict=True):
        assert_near(wide(matrix) @ x, b, dtype, x * shape[-2])


@pytest.mark.parametrize("mode", ["reduced", "complete"])
@routes(
    ((70, 3, 3), F32), ((2, 20, 7), C64), ((9, 40), F64), ((140, 130), F32), ((2, 150, 131), C64),
    ((1, 1), F32), ((3, 0), F32),
    real=[((4000, 32, 32), F32), ((128, 128), F32), ((3000, 8), F32), ((2000, 400), F32),
          ((300, 500), C128), ((30, 260, 260), F32)],
)  # fmt: skip
def test_qr(cuda_device, shape, dtype, mode):
    a = general(*shape, dtype=dtype)
    q, r = run(lambda a: jnp.linalg.qr(a, mode), a)
    assert_orthonormal(q)
    assert_near(wide(q) @ r, a, dtype, r)
    assert np.array_equal(r, np.triu(r))
    signs = (np.sign(x.diagonal(0, -2, -1).real) for x in (r, np.linalg.qr(a, mode)[1]))
    assert np.not_equal(*signs).sum() <= a.size // 100_000  # Rounding decides those near zero.


SPECTRAL = routes(
    ((70, 3), F32), ((1,), F32), ((2,), C64), ((2, 13), C64), ((18,), F64), ((66,), F32),
    ((2, 65), C64),
    real=[((20000, 3), F32), ((2000, 32), F32), ((64,), F32), ((5, 128), F32), ((9, 50), C128),
          ((500,), F32), ((2, 200), C64), ((150,), F64)],
)  # fmt: skip


@SPECTRAL
def test_eigh(cuda_device, shape, dtype):
    a = general(*shape, shape[-1], dtype=dtype)
    a = a + adjoint(a)
    values, vectors = run(jnp.linalg.eigh, a)
    want = np.linalg.eigvalsh(wide(a))[..., None, :]
    assert_orthonormal(vectors)
    assert_near(wide(a) @ vectors, vectors * want, dtype, want)
    for found in values, run(jnp.linalg.eigvalsh, a):
        assert_near(found[..., None, :], want, dtype)


def assert_svd(a, complete):
    u, values, vh = run(lambda a: jnp.linalg.svd(a, complete), a)
    want, rank = np.linalg.svd(wide(a), compute_uv=False)[..., None, :], values.shape[-1]
    assert_orthonormal(u)
    assert_orthonormal(adjoint(vh))
    assert_near(u[..., :rank] * want @ vh[..., :rank, :], a, a.dtype, want)
    for found in values, run(jnp.linalg.svdvals, a):
        assert_near(found[..., None, :], want, a.dtype)


@SPECTRAL
def test_svd(cuda_device, shape, dtype):
    assert_svd(general(*shape, shape[-1], dtype=dtype), False)


@routes(
    ((2, 9, 4), F32), ((3, 10), C64), ((0, 3), F32), real=[((3000, 40), F32), ((300, 700), F32)]
)
def test_svd_of_a_matrix_that_is_not_square(cuda_device, shape, dtype):
    for complete in False, True:
        assert_svd(general(*shape, dtype=dtype), complete)


@routes(((7,), F32), real=[((32,), F32), ((60,), F64), ((200,), F32), ((200,), F64)])
def test_hard_matrices(cuda_device, shape, dtype):
    (size,), a = shape, general(*shape, *shape, dtype=dtype)
    hard = [
        0 * a,
        np.eye(size),
        1 + 0 * a,
        np.eye(size, k=1),
        a[:, :2] @ a[:2],
        a * 1e30,
        a * 1e-30,
    ]
    hard = np.array(
        [*hard, conditioned(size, 1e12, dtype), a * np.geomspace(1, 1e-20, size)], dtype
    )
    assert_svd(hard, False)
    q, r = run(jnp.linalg.qr, hard)
    assert_orthonormal(q)
    assert_near(wide(q) @ r, hard, dtype, r)
    values, vectors = run(jnp.linalg.eigh, hard + adjoint(hard))
    assert_orthonormal(vectors)
    product = wide(hard + adjoint(hard)) @ vectors
    assert_near(product, vectors * values[:, None], dtype, values[:, None])


@routes(((5,), F32), ((66,), F32), real=[((200,), F32)])
def test_a_matrix_that_is_not_finite_gives_nan_and_spares_the_others(cuda_device, shape, dtype):
    for value in np.nan, np.inf:
        a = spoiled(definite(*shape, dtype=dtype), value)
        for bad, *others in run(lambda a: (*jnp.linalg.eigh(a), *jnp.linalg.svd(a)), a):
            assert np.isnan(bad).all() and np.isfinite(others).all()
        for _, *others in run(lambda a: (*jnp.linalg.qr(a), jnp.linalg.inv(a)), a):
            assert np.isfinite(others).all()


@pytest.mark.parametrize("dtype", [F32, C128])
def test_svd_by_the_polar_decomposition(cuda_device, tune, dtype):
    tune(team_jacobi_max_rows=0, team_max_rows=0)
    a = general(9, 9, dtype=dtype)
    assert_svd(np.stack([a, 0 * a, a[:, :2] @ a[:2], conditioned(9, 1e12, dtype)]), False)
