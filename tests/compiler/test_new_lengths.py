"""A program that comes again at another length keeps to the kernels that it has."""

import pytest
from fuselet._cuda.kernels.gemm.precedents import Precedents

import fuselet as fl
import fuselet.numpy as xp
from compiler.comparing import bf16, check, normal
from compiler.planning import census, kind
from fuselet import nn
from fuselet._compiler.plan import Launch, Target
from fuselet._core import config
from fuselet._cuda.backend import compile_program
from fuselet._cuda.cache import plans
from fuselet._cuda.cache.disk import DiskCache
from fuselet._cuda.kernels.gemm import select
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
    precedents = Precedents()
    return [compile_program(each, {}, precedents.follow(each, Target())) for each in programs]


def hosted(*rows):
    return [census(plan)["product"] for plan in planned(*(block_at(gelu_block, n) for n in rows))]


@pytest.mark.parametrize("block", [gelu_block, swiglu_block])
@pytest.mark.parametrize("first", [64, 2815, 2816, 4001])
def test_other_numbers_of_rows_need_no_new_kernel(block, first):
    warm, *others = planned(*(block_at(block, n) for n in (first, 400, 2048, 3001, 4096, 8000)))
    assert census(warm)["product"] == (first >= 2816)
    assert all(plan.kernels == warm.kernels for plan in others)


def test_far_from_the_threshold_speed_wins_and_then_both_ways_are_at_hand():
    assert hosted(512, 4096, 16384, 4096, 512) == [0, 0, 1, 1, 0]
    assert hosted(4096, 512, 64, 512, 4096) == [1, 1, 0, 0, 1]


def test_another_program_is_no_precedent():
    assert census(planned(block_at(swiglu_block, 512), block_at(gelu_block, 4096))[1])["product"]


def test_a_deterministic_plan_depends_on_no_earlier_one():
    with config.override(deterministic=True):
        assert hosted(512, 4096) == [0, 1] and hosted(4096, 512) == [1, 0]


def test_a_plan_that_followed_a_precedent_has_its_own_place_on_disk(monkeypatch, tmp_path):
    monkeypatch.delenv("FUSELET_PLAN_CACHE", raising=False)
    monkeypatch.setattr(plans, "_LEAST_EQUATIONS", 0)
    monkeypatch.setattr(plans, "_own_code", lambda: "code")
    monkeypatch.setattr(plans, "_is_unedited", lambda: True)

    def last_in_a_new_process(*rows):
        monkeypatch.setattr(plans, "_precedents", Precedents())
        for count in rows:
            plan = plans.plan_for(block_at(gelu_block, count), {}, Target(), DiskCache(tmp_path))
        return census(plan)["product"]

    assert [last_in_a_new_process(*rows) for rows in [(512, 4096), (4096,)] * 2] == [0, 1, 0, 1]
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("block", [gelu_block, swiglu_block])
def test_a_product_that_is_ours_by_precedent_gives_the_same_values(cuda_device, monkeypatch, block):
    target = cuda_device.target
    if not target.is_hopper:
        pytest.skip("our own product needs Hopper")
    monkeypatch.setattr(select, "_HOSTED_ELEMENTS", 128 * 256 // target.sm_count)
    monkeypatch.setattr(plans, "_precedents", Precedents())
    up, down = (normal(64, 256) / 8).astype(bf16), normal(256, 64, dtype=bf16)
    for rows in 192, 100, 48:
        arguments = normal(rows, 64, dtype=bf16), up, normal(256, dtype=bf16), down
        steps = cuda_device.profile(lambda arguments=arguments: check(block, *arguments))
        assert "product" in [kind(step) for step, _ in steps if isinstance(step, Launch)]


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
