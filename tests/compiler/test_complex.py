"""Complex values on the GPU, which computes with pairs of floats, against the NumPy backend."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as jnp
from compiler.comparing import check, integers
from compiler.planning import census, plan_of
from fuselet import lax
from fuselet._compiler.plan import step_bytes
from fuselet._compiler.rewrites import complex_products
from parity import complexes

FUNCTIONS = """sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos
    arctan arcsinh arccosh arctanh abs sign reciprocal angle square"""
PARTS = np.array([-30, -2.5, -0.9, -1e-5, -0.0, 0.0, 1e-12, 0.3, 1.001, 7])
GRID = np.array([complex(a, b) for a in PARTS for b in PARTS if a or b])
Z, W = complexes(6, 40), complexes(6, 40, seed=1)
ROWS = integers(6, 9, low=-1)
PROGRAMS = {
    "arithmetic": lambda z, w: (z / w - z * w + z**w, z**-2, z / 3, 2 / z, lax.atan2(z, w), -z),
    "comparisons": lambda z, w: (
        z < w,
        z.real + 0j >= z,
        z != w,
        jnp.minimum(z, w),
        z.astype(bool),
    ),
    "views": lambda z, w: (z.T, jnp.pad(z[::2], 1, constant_values=2j), jnp.stack([z, w * 2])),
    "bits": lambda z, w: (z.view(z.real.dtype), z.real.view(z.dtype), jnp.arange(5, dtype=z.dtype)),
    "reductions": lambda z, w: (z.sum(0), z.prod(0), z.max(), z.min(1), z.var(1), z.mean()),
    "running": lambda z, w: (z.cumsum(1), lax.cumprod(z, 0, True), lax.cummax(z, 1)),
    "sorting": lambda z, w: (jnp.sort(z.round()), lax.sort_key_val(z.real, w)),
    "scatters": lambda z, w: [
        getattr(z.round().at[ROWS], name)(w[ROWS].round())
        for name in ("set", "add", "multiply", "min", "max")
    ],
    "updates": lambda z, w: (z.at[1].add(w[0]).at[:, 2].multiply(1j), z.at[ROWS[0]].set(w[3])),
    "products": lambda z, w: (z @ w.T, z[:2] @ w.T, z.T @ w, z.real @ w.T, z @ w.imag.T, z @ w[0]),
    "convolution": lambda z, w: fl.value_and_grad(
        lambda a, b: abs(lax.conv(a, b, (2,), "SAME")).sum(), (0, 1)
    )(z.reshape(2, 3, 40), w.reshape(20, 3, 4)),
    "control": lambda z, w: (
        lax.scan(lambda state, x: (state * x[0] + x[1], state), z[0], (z, w)),
        lax.while_loop(lambda a: abs(a).max() < 50, lambda a: a * (1 + 1j), z),
        lax.cond(z[0, 0].real > 0, jnp.conj, jnp.exp, z),
        lax.associative_scan(jnp.multiply, w),
    ),
}


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_functions_keep_their_relative_accuracy_and_branch_cuts(cuda_device, dtype):
    def results(z):
        return {name: getattr(jnp, name)(z) for name in FUNCTIONS.split()}

    with fl.enable_x64():
        got = fl.jit(results)(GRID.astype(dtype))
        with fl.default_device("cpu"):
            want = results(GRID.astype(dtype).astype(np.complex128))
    for name in got:
        np.testing.assert_allclose(got[name], want[name], 30 * np.finfo(dtype).eps, err_msg=name)


def test_zeros_and_extremes(cuda_device):
    def results(z):
        return (
            z**0.0,
            (z * 0) ** 2.5,
            jnp.sqrt(z),
            jnp.sign(z),
            abs(z),
            jnp.tanh(z.real + 1j),
            z / z,
        )

    z = np.complex64([0, 1e30 + 2e30j, -3e-30 + 1e-30j, -200, 200])
    with fl.default_device("cpu"):
        want = results(jnp.asarray(z)), jnp.exp(z[3:])
    got = fl.jit(results)(z), jnp.exp(z[3:])
    for ours, theirs in zip(fl.tree.leaves(got), fl.tree.leaves(want), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-6)


@pytest.mark.table
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_agrees_with_numpy(cuda_device, name, dtype):
    with fl.enable_x64():
        check(PROGRAMS[name], Z.astype(dtype), W.astype(dtype))


@pytest.mark.parametrize(
    ("function", "dtype", "bytes_per_element"),
    [
        (lambda a, b: (jnp.exp(1j * a) * (a + 1j * b)).real, np.float32, 12),
        (lambda z, w: jnp.tanh(z * w.conj()) / w, np.complex64, 24),
        (lambda z, w: z / jnp.linalg.norm(abs(z * w), axis=1, keepdims=True), np.complex64, 24),
    ],
)
def test_complex_arithmetic_is_one_pass(function, dtype, bytes_per_element):
    shape = 4096, 1024
    plan = plan_of(lambda: fl.jit(function)(jnp.ones(shape, dtype), jnp.ones(shape, dtype)))
    assert census(plan).total() == 1
    assert step_bytes(plan.steps[0]) == bytes_per_element * np.prod(shape)


def test_the_real_part_of_a_product_is_one_gemm():
    z = np.ones((1024, 1024), np.complex64)
    assert census(plan_of(lambda: fl.jit(lambda a, b: (a @ b).real)(z, z)))["GemmStep"] == 1


THIN_PRODUCTS = [
    lambda matrix, rows: rows @ matrix,
    lambda matrix, rows: rows @ matrix.conj(),
    lambda matrix, rows: matrix.T @ rows[0],
    lambda matrix, rows: matrix.conj().T @ rows.T,
    lambda matrix, rows: matrix @ (rows @ matrix).T,
    lambda matrix, rows: (rows.real @ matrix) @ matrix.T.conj(),
]


def test_products_with_a_few_vectors(cuda_device, monkeypatch):
    monkeypatch.setattr(complex_products, "_LEAST_UNCOPIED", 1)

    def products(matrix, rows):
        def step(state, _):
            return state @ matrix @ matrix.conj().T / 80, state

        slopes = fl.grad(lambda state: abs(lax.scan(step, state, length=3)[0]).sum())(rows)
        stacked = jnp.einsum("bk,bkn->bn", rows[:2], jnp.stack([matrix, matrix[::-1]]))
        return [product(matrix, rows) for product in THIN_PRODUCTS], slopes, stacked, matrix * 2

    check(products, complexes(34, 32), complexes(3, 34), donate_argnums=0)


@pytest.mark.parametrize("product", THIN_PRODUCTS)
def test_a_large_matrix_is_not_copied_for_a_few_vectors(product):
    shapes = (4096, 2048), (8, 4096)
    plan = plan_of(lambda: fl.jit(product)(*[jnp.ones(shape, complex) for shape in shapes]))
    assert plan.arena_bytes < 4096 * 2048
