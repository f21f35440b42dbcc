"""Hopper's GEMM for one triangle of `x @ x.T`, and for tall float32 matmuls with an epilogue."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from compiler.comparing import bf16, check, integers, normal
from compiler.planning import census, plan_of, tuned
from fuselet._compiler.plan import Target
from nvrtc_report import Compiler


def planned(function, *arguments, target=None):
    return plan_of(lambda: fl.jit(function)(*arguments), target)


@pytest.fixture
def own_gemm(cuda_device):
    def checked(function, *arguments):
        assert census(planned(function, *arguments, target=cuda_device.target))["gemm"] == 1
        check(function, *arguments)

    if not cuda_device.target.is_hopper:
        pytest.skip("these kernels are for Hopper")
    with tuned(cuda_device, gram_min_saved_k=-(1 << 30), float32_gemm_min_rows_per_sm=1):
        yield checked


@pytest.mark.parametrize(("side", "depth"), [(72, 136), (584, 40)])
def test_a_gram_matrix_is_mirrored(own_gemm, side, depth):
    own_gemm(lambda x: x @ x.T, normal(side, depth, dtype=bf16))
    own_gemm(lambda x: 2 * (x.T @ x), normal(depth, side, dtype=np.float16))


def test_only_large_gram_matrices_are_halved():
    large, small = np.zeros((4096, 4096), bf16), np.zeros((512, 4096), bf16)
    assert census(planned(lambda x: x @ x.T, large)) == {"gemm": 1, "tiled": 1}
    assert census(planned(lambda x: x @ x.T, small)) == {"GemmStep": 1}
    assert census(planned(lambda x, y: x @ y.T, large, large)) == {"GemmStep": 1}


EPILOGUES = [
    lambda y, bias, other: xp.tanh((y + bias) / 64),
    lambda y, bias, other: (y, y * other),
    lambda y, bias, other: (y * other, (y * other).sum(0), abs(y).sum(0)),
]


def layer(epilogue):
    return lambda x, w, *rest: epilogue(xp.matmul(x, w, precision="default"), *rest)


@pytest.mark.parametrize("epilogue", EPILOGUES)
@pytest.mark.parametrize(("m", "k", "n"), [(1157, 40, 72), (200, 136, 136)])
def test_float32_epilogues(own_gemm, epilogue, m, k, n):
    shapes = (m, k), (k, n), (n,), (m, n)  # TF32 holds these numbers exactly.
    own_gemm(layer(epilogue), *[integers(8, *x, low=-8).astype(np.float32) for x in shapes])


@pytest.mark.parametrize("epilogue", EPILOGUES)
def test_float32_epilogues_do_not_spill(epilogue):
    shapes = (65536, 128), (128, 128), (128,), (65536, 128)
    plan = planned(layer(epilogue), *[np.zeros(x, np.float32) for x in shapes])
    kernels = [kernel for kernel in plan.kernels if kernel.kind == "gemm"]
    (usage,) = Compiler().report(kernels, Target().architecture).values()
    assert not usage.spilled_bytes
