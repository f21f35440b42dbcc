"""What attention compiles to, at sizes that nothing has to run."""

import pytest

import fuselet
import fuselet.numpy as xp
from attention.mixes import random_mix
from fuselet import nn
from fuselet._compiler.plan import GemmStep, Launch, Target
from fuselet._core.dtypes import bfloat16, float16, float32, int32
from fuselet._cuda.backend import compile_program

TARGETS = {"ampere": Target((8, 0), 108, 163 * 1024), "hopper": Target()}

pytestmark = pytest.mark.filterwarnings("ignore:jit has traced")


def planned(function, target, *arguments):
    return compile_program(fuselet.jit(function).trace(*arguments)._program, {}, TARGETS[target])


def is_attention(step):
    return isinstance(step, Launch) and step.kernel.name.startswith("attention")


def narrow(*shape):
    return fuselet.ShapeDtypeStruct(shape, bfloat16)


@pytest.mark.parametrize("target", TARGETS)
def test_every_mix_of_options_is_fused(target):
    for seed in range(30):
        dtype = (bfloat16, float16, float32)[seed % 3]
        mix = random_mix(seed, dtype, 100, (4, 8, 80, 256), few_queries=seed % 4 == 3)
        steps = planned(mix.both_ways, target, *mix.arguments()).steps
        assert sum(map(is_attention, steps)) >= 3, mix
        assert not any(isinstance(step, GemmStep) for step in steps), mix


def packed_both_ways(qkv, cotangent):
    def attend(qkv):
        q, k, v = (x.reshape(*x.shape[:2], -1, 64) for x in xp.split(qkv, 3, -1))
        return nn.dot_product_attention(q, k, v, is_causal=True).reshape(cotangent.shape)

    out, pull = fuselet.vjp(attend, qkv)
    return out, pull(cotangent)


@pytest.mark.parametrize("target", TARGETS)
def test_packed_operands_and_their_gradient_are_never_copied(target):
    plan = planned(packed_both_ways, target, narrow(16, 1024, 3 * 768), narrow(16, 1024, 768))
    assert all(map(is_attention, plan.steps))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("attend", [nn.flash_attention, nn.scaled_dot_product_attention])
def test_operands_with_heads_first_and_their_gradients_are_never_copied(target, attend):
    def both_ways(q, k, v, cotangent):
        out, pull = fuselet.vjp(attend, q, k, v)
        return out, pull(cotangent)

    assert all(map(is_attention, planned(both_ways, target, *[narrow(4, 12, 1024, 64)] * 4).steps))


@pytest.mark.parametrize("target", TARGETS)
def test_memory_is_linear_in_length(target):
    qkv, cotangent = narrow(1, 131_072, 3 * 768), narrow(1, 131_072, 768)
    assert planned(packed_both_ways, target, qkv, cotangent).arena_bytes < 2 * 131_072 * 3 * 768


@pytest.mark.parametrize("target", TARGETS)
def test_decoding_spreads_a_cache_over_most_of_the_gpu(target):
    def decode(q, k, v, length):
        return nn.dot_product_attention(q, k, v, key_value_seq_lengths=length)

    cache, length = narrow(1, 1024, 12, 64), fuselet.ShapeDtypeStruct((1,), int32)
    split, *merge = planned(decode, target, narrow(1, 1, 12, 64), cache, cache, length).steps
    assert len(merge) == (split.cluster == 1) == (not TARGETS[target].is_hopper)
    assert split.grid[0] * split.grid[1] > TARGETS[target].sm_count / 2
    assert all(step.dependent_launch for step in (split, *merge))
