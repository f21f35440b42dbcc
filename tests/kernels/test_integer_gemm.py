"""Matmuls of integers run on the int8 tensor cores, and wrap around as NumPy's do."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from compiler.comparing import check
from compiler.planning import census, plan_of, tuned
from fuselet._core import config


def anything(dtype, *shape):
    """Values from the type's whole range."""
    data = np.random.default_rng(shape).integers(0, 256, (*shape, np.dtype(dtype).itemsize), "u1")
    return data[..., 0] < 10 if dtype == "bool" else data.view(dtype)[..., 0]


@pytest.fixture
def library(cuda_device):
    def checked(function, *arguments):
        plan = plan_of(lambda: fl.jit(function)(*arguments), cuda_device.target)
        assert census(plan)["GemmStep"]
        check(function, *arguments)

    thresholds = {"integer_sum_max_multiplies": 1, "skinny_min_elements": 1 << 40}
    with tuned(cuda_device, **thresholds), config.override(enable_x64=True):
        yield checked


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        *[(x, x, x) for x in ("bool", "int8", "uint8", "int16", "int32", "uint32", "int64")],
        *[(x, x, "int32") for x in ("int8", "uint8", "int16", "uint16")],
        ("uint8", "int8", "int32"),
        ("int8", "int32", "int32"),
        ("uint32", "uint32", "uint64"),
        ("int8", "int8", "float32"),
    ],
)
def test_every_width_and_sign(library, left, right, result):
    a, b = anything(left, 21, 37), anything(right, 37, 19)
    library(lambda a, b: xp.matmul(a, b, preferred_element_type=result), a, b)


@pytest.mark.parametrize(
    "formula", ["bmk,bnk->bmn", "bkm,bkn->bnm", "mbk,kbn->bmn", "bmk,bnk->mn", "bmk,ckn->bmcn"]
)
def test_layouts_and_stacks(library, formula):
    sizes = {"b": 3, "c": 2, "m": 24, "k": 32, "n": 40}
    a, b = (anything("int8", *map(sizes.get, x)) for x in formula[:7].split(","))
    library(lambda a, b: xp.einsum(formula, a, b, preferred_element_type="int32"), a, b)


@pytest.mark.parametrize("result", ["int32", "int64"])
def test_sums_beyond_32_bits(library, result):
    a = np.full((16, 1 << 17), -128, np.int8)
    library(lambda a: xp.matmul(a, a.T, preferred_element_type=result), a)


def test_operands_in_the_right_layout_are_not_copied():
    a = np.zeros((1024, 1024), np.int8)
    plan = plan_of(lambda: fl.jit(lambda a, b: a.astype("int32") @ b.T.astype("int32"))(a, a))
    assert census(plan) == {"GemmStep": 1}
