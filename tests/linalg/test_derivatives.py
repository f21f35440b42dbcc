"""Derivatives where the usual formulas divide by zero, and those of implicit solves."""

import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import lax
from fuselet.scipy import linalg
from fuselet.scipy.sparse.linalg import cg, gmres
from linalg.matrices import definite, general
from parity import check, expression, table


def exact_derivative(a, directions):
    """The determinant is linear in each element, so differences along elements are exact."""
    total = 0
    for chosen in itertools.product([0, 1], repeat=len(directions)):
        moved = a.astype(float) + sum(k * d for k, d in zip(chosen, directions, strict=True))
        total += (-1) ** (len(directions) - sum(chosen)) * np.linalg.det(moved)
    return total


SINGULAR = {
    f"rank {rank} of {size}": np.round(general(size, rank)) @ np.round(general(rank, size, seed=1))
    for size, rank in [(4, 3), (4, 2), (4, 1), (4, 0), (6, 4), (6, 1)]
} | {"nilpotent": np.eye(7, k=1), "regular": definite(5), "identity": np.eye(4)}


@pytest.mark.parametrize("name", SINGULAR)
@fl.enable_x64()
def test_three_derivatives_of_the_determinant(name):
    a = SINGULAR[name].astype(np.float64)
    size, function, directions = len(a), jnp.linalg.det, []
    for row, column in (0, 1), (2, 2):
        want = np.zeros_like(a)
        for at in np.ndindex(a.shape):
            unit = np.zeros_like(a)
            unit[at] = 1
            want[at] = exact_derivative(a, [*directions, unit])
        assert_allclose(fl.grad(function)(a), want, atol=1e-9)
        directions.append(np.outer(np.arange(size) == row, np.arange(size) == column))
        function = lambda x, f=function, at=(row, column): fl.grad(f)(x)[at]
    last = np.outer(np.arange(size) == 3, np.arange(size) == 0)
    want = exact_derivative(a, [*directions, last])
    assert_allclose(fl.grad(function)(a)[3, 0], want, atol=1e-9)


def test_a_singular_matrix_in_a_stack_has_its_cofactors_on_the_gpu(cuda_device):
    gradient = fl.jit(fl.vmap(fl.grad(jnp.linalg.det)))
    regular, corner = definite(7), np.eye(7, k=-6)
    cofactors = np.linalg.det(regular) * np.linalg.inv(regular).T
    assert_allclose(gradient(np.float32([regular] * 2)), [cofactors] * 2, rtol=1e-4, atol=1e-4)
    found = gradient(np.float32([regular, SINGULAR["nilpotent"]]))
    assert_allclose(found, [cofactors, corner], rtol=1e-4, atol=1e-4)


TIED, WEIGHTS = np.diag(np.float32([1, 1, 3])), general(3, 3)


def weighted(function):
    return lambda a: (function(a) * WEIGHTS).sum()


def differences(function, a, step=1e-2):
    units = step * np.eye(a.size, dtype=a.dtype).reshape(-1, *a.shape)
    return np.reshape([function(a + d) - function(a - d) for d in units], a.shape) / (2 * step)


def projector(a):
    vectors = jnp.linalg.eigh(a)[1][:, :2]
    return vectors @ vectors.T


def leading_part(a):
    values, vectors = jnp.linalg.eigh(a)
    return values[-1] * jnp.outer(vectors[:, -1], vectors[:, -1])


def nearest_rotation(a):
    u, _, vh = jnp.linalg.svd(a)
    return u @ vh


@pytest.mark.parametrize("function", [projector, leading_part, nearest_rotation, linalg.polar])
def test_a_gradient_at_a_tie_is_right_where_it_is_determined(function):
    loss = weighted(lambda a: fl.tree.leaves(function(a))[0])
    for gradient in fl.grad(loss), fl.jit(fl.grad(loss)):
        assert_allclose(gradient(TIED), differences(loss, TIED), atol=2e-3)


@pytest.mark.parametrize("apply", [jnp.sqrt, jnp.log])
def test_a_gradient_that_a_tie_leaves_open_is_nan_and_not_wrong(apply):
    def of_matrix(a):
        values, vectors = jnp.linalg.eigh(a)
        return vectors * apply(values) @ vectors.T

    def of_singular_values(a):
        u, values, vh = jnp.linalg.svd(a)
        return u * apply(values) @ vh

    for function in of_matrix, of_singular_values:
        assert jnp.isnan(fl.grad(weighted(function))(TIED)).any()
        assert jnp.isnan(fl.jvp(function, [TIED], [WEIGHTS])[1]).any()
        untied, loss = TIED + np.diag(np.float32([0, 1, 0])), weighted(function)
        assert_allclose(fl.grad(loss)(untied), differences(loss, untied), atol=2e-3)


def test_the_polar_factor_has_a_tangent_at_a_rotation():
    _, (tangent, _) = fl.jvp(linalg.polar, [jnp.eye(3)], [WEIGHTS])
    assert_allclose(tangent, (WEIGHTS - WEIGHTS.T) / 2, atol=1e-6)


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_generalised_eigenvalues(kind):
    a, b = definite(4) - 2 * np.eye(4, dtype=np.float32), definite(2, 4)[1]
    values, vectors = map(np.asarray, linalg.eigh(a, b, type=kind, eigvals=(1, 2)))
    matrix = [np.linalg.solve(b, a), a @ b, b @ a][kind - 1]
    assert_allclose(values, np.sort(np.linalg.eigvals(matrix))[1:3], atol=1e-5)
    assert_allclose(matrix @ vectors, vectors * values, atol=1e-5)


def implicitly(lib, a, b, has_aux=False):
    """The solvers see constants, so every derivative must come from the product."""
    fixed = lib.lax.stop_gradient(a)

    def solver(matrix):
        solve = lambda _, y: {"x": lib.numpy.linalg.solve(matrix, y["x"])}
        return (lambda f, y: (solve(f, y), f(y)["x"].argmax())) if has_aux else solve

    product = lambda v: {"x": a @ v["x"]}
    solvers = solver(fixed), solver(fixed.T)
    return lib.lax.custom_linear_solve(product, {"x": b}, *solvers, has_aux=has_aux)


def curvature(lib, a, b):
    return lib.hessian(lambda a: (implicitly(lib, a, b)["x"] ** 2).sum())(a)


def in_a_scan(lib, a, b):
    return lib.lax.scan(lambda x, _: (implicitly(lib, a, x)["x"], None), b, length=2)[0]


def of_spectrum(lib, a):
    loss = lambda a: abs(lib.numpy.linalg.eigh(a)[1][0] ** 2 @ lib.numpy.linalg.svd(a)[1])
    return lib.jacrev(lib.jacfwd(loss))(a), lib.hessian(loss)(a)


SYSTEM = definite(3) + np.triu(WEIGHTS) / 4, general(3)
FUNCTIONS = implicitly, lambda *args: implicitly(*args, True), curvature, in_a_scan


@table(
    [expression("lax.custom_linear_solve", f, *SYSTEM).but(tolerance=2e-4) for f in FUNCTIONS]
    + [expression("numpy.linalg.eigh", of_spectrum, SYSTEM[0]).but(tolerance=2e-3, grad=False)]
)
def test_matches_jax(case):
    check(case)


@pytest.mark.parametrize("solver", [cg, gmres])
def test_iterative_solvers_on_the_gpu(cuda_device, solver):
    a, b = definite(12), general(12)
    found = fl.jit(fl.grad(lambda a: solver(a, b)[0].sum()))(a)
    assert_allclose(found, jax.grad(lambda a: jax.numpy.linalg.solve(a, b).sum())(a), atol=1e-4)


def unchanged(_, b):
    return b


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b: lax.custom_linear_solve(lambda x: x[1:], b, unchanged), "matvec must give"),
        (lambda b: lax.custom_linear_solve(abs, b, lambda _, y: [y]), "solve must give"),
        (fl.grad(lambda b: lax.custom_linear_solve(jnp.flip, b, unchanged)[0]), "transpose_solve"),
        (lambda b: cg(jnp.ones((3, 2)), b), "square matrix"),
        (lambda b: cg(jnp.eye(3), b, b[1:]), "x0 must be like b"),
        (lambda b: gmres(jnp.eye(3), b, restart=0), "positive `restart`"),
        (lambda b: linalg.hadamard(6), "power of two"),
        (lambda b: jnp.linalg.tensorinv(jnp.ones((2, 3, 5))), "as many elements"),
        (lambda b: lax.linalg.eigh(jnp.diag(b), subset_by_index=(2, 5)), "within 0 and 3"),
        (lambda b: lax.linalg.householder_product(jnp.eye(2), b), "as the scales"),
        (fl.grad(lambda b: jnp.linalg.eig(jnp.diag(b))[1].real.sum()), "enable_eigvec_derivs"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError, NotImplementedError), match=message):
        call(jnp.ones(3))
