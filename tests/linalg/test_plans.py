"""What the factorisations become at full size. Nothing here runs."""

import sys
from collections import Counter

import pytest

import fuselet as fl
import fuselet.numpy as jnp
from compiler.planning import kind, plan_of
from fuselet import lax
from fuselet._compiler.plan import Target, walk
from fuselet._cuda.libraries import nvmath
from fuselet._cuda.libraries.errors import UnusableGpuError
from fuselet._cuda.runtime.linker import is_capturable

linalg = jnp.linalg


def planned(function, *shapes, dtype=jnp.float32, target=None):
    return plan_of(lambda: fl.jit(function)(*[jnp.zeros(shape, dtype) for shape in shapes]), target)


def kinds(function, *shapes):
    return Counter(map(kind, walk(planned(function, *shapes).steps)))


@pytest.mark.parametrize("shape", [(3, 3), (1000, 30, 30), (40, 300, 300), (1500, 1500)])
def test_nothing_waits_for_the_host(shape):
    def everything(a):
        spectral = (*linalg.eigh(a), *linalg.svd(a))
        return linalg.cholesky(a), linalg.inv(a), *linalg.qr(a), *linalg.slogdet(a), *spectral

    gradient = fl.grad(lambda a: sum(x.sum() for x in everything(a)))
    assert all(map(is_capturable, planned(gradient, shape).steps))


def test_a_solve_and_its_gradient_share_one_factorisation():
    forward = kinds(linalg.solve, (512, 512), (512,))
    both = kinds(fl.grad(lambda a, b: linalg.solve(a, b).sum()), (512, 512), (512,))
    assert both["lu_panel"] == forward["lu_panel"] > 0


def test_a_mapped_solve_factors_a_shared_matrix_once():
    assert kinds(fl.vmap(linalg.solve, (None, 0)), (512, 512), (64, 512))["lu_panel"] == 16


def test_a_loop_factors_a_constant_matrix_once():
    steps = lambda a, b: lax.fori_loop(0, 5, lambda _, x: linalg.solve(a, x), b)
    assert kinds(steps, (512, 512), (512,))["lu_panel"] == 16


@pytest.mark.parametrize("upper", [False, True])
def test_a_cholesky_factor_is_not_factored_again(cuda_device, upper):
    solve = lambda a, b: linalg.solve(linalg.cholesky(a, upper=upper), b)
    gradient = fl.grad(lambda a, b: (solve(a, b) ** 2).sum())
    assert "lu_panel" not in kinds(gradient, (512, 512), (512,))
    a, b = jnp.eye(6) + 0.25, jnp.arange(6.0)
    assert jnp.allclose(fl.jit(gradient)(a, b), gradient(a, b), atol=1e-4)


def test_unused_vectors_are_not_computed():
    values = lambda a: (linalg.eigh(a)[0], linalg.svd(a)[1])
    calls = [step for step in planned(values, (200, 200)).steps if kind(step) == "LibraryStep"]
    assert [step.options[-1] for step in calls if step.routine == "syev"] == [False, False]


@pytest.mark.table
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.complex128])
@pytest.mark.parametrize("target", [Target(), Target((8, 6), 82, 99 << 10)], ids=["90", "86"])
def test_kernels_compile_and_fit(target, dtype):
    compiler = pytest.importorskip("nvrtc_report").Compiler()
    function = lambda a, b: (linalg.svd(a), linalg.eigh(a), linalg.cholesky(a), linalg.inv(b))
    with fl.enable_x64():
        plan = planned(function, (9, 32, 32), (200, 200), dtype=dtype, target=target)
    usages = compiler.report(plan.kernels, target.architecture)
    for step in (step for step in plan.steps if hasattr(step, "kernel")):
        usage = usages[step.kernel.name]
        assert step.shared_bytes + usage.static_shared_bytes <= target.shared_bytes
        assert not usage.spilled_bytes, step.kernel.name


def test_a_missing_library_is_named_with_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "fuselet._cuda.libraries.cusolver", None)
    with pytest.raises(UnusableGpuError, match=r"(?s)needs cuSOLVER.*pip install '\.\[cuda\]'"):
        nvmath.load("cusolver")
