"""A program that comes again at another length keeps to the kernels that it has."""

import pytest

import fuselet as fl
import fuselet.numpy as xp
from compiler.comparing import bf16, check, normal
from compiler.planning import census
from fuselet import nn
from fuselet._compiler.plan import Target
from fuselet._cuda.backend import compile_program
from fuselet._cuda.cache import plans
from fuselet._cuda.cache.disk import DiskCache
from fuselet._cuda.libraries.nvrtc import Compiler

pytestmark = pytest.mark.filterwarnings("ignore:jit has traced")


def gelu_block(x, up, bias, down):
    return x + nn.gelu(x @ up + bias) @ down


def swiglu_block(x, up, bias, down):
    gate, value = xp.split(x @ up + bias, 2, -1)
    return x + (nn.silu(gate) * value) @ down[: gate.shape[-1]]


def rotate(x, cos, sin):
    a, b = xp.split(x, 2, -1)
    return xp.concatenate([a * cos - b * sin, a * sin + b * cos], -1)


def add_places(x, places):
    return x + places[: x.shape[1]]


def program_of(function, *shapes):
    return fl.jit(function).trace(*(fl.ShapeDtypeStruct(shape, bf16) for shape in shapes))._program


def block_at(block, rows):
    """Its first product takes an epilogue from 2,816 rows."""
    return program_of(block, (rows, 768), (768, 3072), (3072,), (3072, 768))


def planned(*programs):
    return [compile_program(each, {}, Target()) for each in programs]


@pytest.mark.parametrize("block", [gelu_block, swiglu_block])
@pytest.mark.parametrize("rows", [(64, 400, 2048, 2815), (2816, 3001, 4096, 8000)])
def test_other_numbers_of_rows_need_no_new_kernel(block, rows):
    warm, *others = planned(*(block_at(block, n) for n in rows))
    assert census(warm)["gemm"] == (rows[0] >= 2816)
    assert all(plan.kernels == warm.kernels for plan in others)


def test_a_plan_depends_on_no_earlier_one(tmp_path):
    def fused(rows):
        return census(plans.plan_for(block_at(gelu_block, rows), {}, Target(), DiskCache(tmp_path)))

    assert [fused(rows)["gemm"] for rows in (512, 4096, 2048, 4096)] == [0, 1, 0, 1]


def test_positions_need_no_kernel_for_each_length():
    def kernels(length):
        angles = (length, 1, 64)
        rotation = program_of(rotate, (4, length, 12, 128), angles, angles)
        addition = program_of(add_places, (4, length, 768), (1024, 768))
        return [kernel for plan in planned(rotation, addition) for kernel in plan.kernels]

    assert kernels(100) == kernels(257) == kernels(1000)
    assert all(Compiler().compile([kernel], "sm_90a") for kernel in kernels(100))


@pytest.mark.parametrize("length", [64, 77, 96])
def test_positions_give_the_same_values_at_each_length(cuda_device, length):
    cos, sin = (normal(length, 1, 64, dtype=bf16, seed=seed) for seed in range(2))
    check(rotate, normal(3, length, 3, 128, dtype=bf16), cos, sin)
    check(add_places, normal(3, length, 200), normal(100, 200))
