"""What makes the workloads fast, held at full size without timing anything."""

import dataclasses
from functools import cache
from unittest import mock

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from compiler.planning import census, kind, plan_of, workload_plan, workloads
from fuselet._compiler.fusion import fuser
from fuselet._compiler.plan import GemmStep, Target, peak_bytes, step_bytes
from fuselet._core import config
from nvrtc_report import Compiler

GB, GiB = 1e9, 2**30
planned = cache(workload_plan)
pytestmark = pytest.mark.filterwarnings("ignore:jit has traced")


def moved(plan):
    return sum(map(step_bytes, plan.steps))


def gpt2_with(monkeypatch, **changes):
    monkeypatch.setattr(workloads(), "GPT2", dataclasses.replace(workloads().GPT2, **changes))
    return workload_plan("gpt2_train")


@pytest.mark.parametrize(
    ("name", "kinds", "least_bytes"),
    [
        ("softmax", ["row_reduce"], 0.537 * GB),
        ("layernorm_bwd", ["row_reduce", "column_reduce"], 1.074 * GB),
        ("swiglu_bwd", ["pointwise"], 1.611 * GB),
        ("xent_bwd", ["row_reduce"] * 3, 6.594 * GB),
        ("matmul_bf16", ["GemmStep"], 0.403 * GB),
        ("matmul_fp8", ["GemmStep"], 0.268 * GB),
    ],
)
def test_each_array_is_moved_once(name, kinds, least_bytes):
    plan = planned(name)
    assert list(map(kind, plan.steps)) == kinds
    assert moved(plan) == pytest.approx(least_bytes, rel=0.02)


def test_gpt2_is_products_attention_and_few_passes():
    plan = planned("gpt2_train")
    counts = census(plan)
    assert counts["GemmStep"] + counts["gemm"] == 12 * 12 + 3
    assert counts["gemm"] == 2 * 12  # GELU and its gradient are epilogues.
    assert (
        counts["row_reduce"] == 2 * 25 + 3
    )  # Each norm both ways, the loss, and two for its mean.
    assert counts["pointwise"] <= 2
    assert counts["multi_tensor"] == 3  # The casts, and AdamW for gradients of each dtype.
    assert counts["Copy"] == 0
    assert len(plan.kernels) <= 40
    assert peak_bytes(plan) < 7.8 * GiB
    assert len(plan.overwritten) == 3 * 148 + 1


def test_the_gradient_of_the_logits_overwrites_them():
    logits = 16 * 1024 * 50304 * 2
    assert [buffer.type.nbytes for buffer in planned("gpt2_train").offsets].count(logits) == 1


def test_an_odd_vocabulary_is_padded_and_costs_no_pass(monkeypatch):
    even, odd = (gpt2_with(monkeypatch, layers=1, vocab=size) for size in (50304, 50257))
    assert moved(odd) < 1.01 * moved(even)
    for step in odd.steps:
        if isinstance(step, GemmStep):
            assert all(max(x.strides[1:]) % 8 == 0 for x in (step.a, step.b, step.out))


def test_the_bias_of_an_odd_vocabulary_is_read_and_summed_in_whole_vectors():
    def loss(bias, x, weight, labels):
        return workloads().cross_entropy(workloads().dense(x, weight, bias), labels)

    def run():
        x, weight = xp.zeros((4096, 768), xp.bfloat16), xp.zeros((768, 30_522))
        fl.jit(fl.grad(loss, (0, 1)))(xp.zeros(30_522), x, weight, xp.zeros(4096, int))

    steps = [step for step in plan_of(run).steps if step_bytes(step) > 0.25 * GB]
    sources = [step.kernel.source for step in steps if not isinstance(step, GemmStep)]
    assert len(sources) == 2
    assert not any("? load<1>" in source or "load<2>" in source for source in sources)


def test_exact_gelu_of_narrow_floats_takes_the_approximate_erfc():
    def source(dtype):
        plan = plan_of(lambda: fl.nn.gelu(xp.zeros(1024, dtype), approximate=False))
        return plan.kernels[0].source

    assert "approximate::erfc" in source(xp.bfloat16)
    assert "approximate::" not in source(xp.float32)


@pytest.mark.parametrize("rows", [(4096,), (8, 512)])
def test_indexing_by_arange_and_labels_keeps_the_loss_and_its_gradient_in_one_kernel(rows):
    def loss(logits, labels):
        return fl.nn.log_softmax(logits)[*xp.ix_(*map(xp.arange, rows)), labels].mean()

    def run():
        fl.jit(fl.value_and_grad(loss))(xp.zeros((*rows, 8192)), xp.zeros(rows, int))

    assert moved(plan_of(run)) < 2.1 * 4096 * 8192 * 4


def test_a_masked_mean_keeps_the_loss_and_its_gradient_in_one_kernel():
    def loss(logits, labels):
        picked = xp.take_along_axis(fl.nn.log_softmax(logits), labels[:, None], -1)[:, 0]
        return (picked * (labels > 0)).sum() / (labels > 0).sum()

    def run():
        fl.jit(fl.value_and_grad(loss))(xp.zeros((4096, 8192)), xp.zeros(4096, int))

    assert moved(plan_of(run)) < 2.1 * 4096 * 8192 * 4


@pytest.mark.parametrize("length", [197, 512])
def test_attention_by_hand_copies_each_operand_once_and_no_scores(length):
    def loss(q, k, v):
        weights = fl.nn.softmax(xp.einsum("bqhd,bkhd->bhqk", q, k))
        return (xp.einsum("bhqk,bkhd->bqhd", weights, v) ** 2).sum()

    def run():
        fl.jit(fl.grad(loss, (0, 1, 2)))(*[xp.zeros((16, length, 12, 64), xp.bfloat16)] * 3)

    with config.override(disable_attention_fusion=True):
        assert census(plan_of(run)) == {"GemmStep": 6, "row_reduce": 2, "pointwise": 7}


def test_more_layers_build_no_more_kernels_and_fusion_stays_linear(monkeypatch):
    monkeypatch.setattr(fuser, "reduce", ancestries := mock.Mock(wraps=fuser.reduce))
    few, work = gpt2_with(monkeypatch, layers=12), ancestries.call_count
    assert len(gpt2_with(monkeypatch, layers=48).kernels) <= len(few.kernels)
    assert ancestries.call_count - work <= 4 * work


def test_llama_has_swiglu_in_its_products():
    counts = census(planned("llama_train"))
    assert counts["gemm"] == 2 * 16
    assert counts["pointwise"] <= 4 * 16 + 3  # Rotations of queries and keys, in each direction.


def test_decoding_reads_each_weight_once_and_copies_no_cache():
    plan = planned("gpt2_decode")
    assert len(plan.steps) <= 6 * 12 + 3
    assert len(plan.overwritten) == 2 * 12
    assert not {"GemmStep", "Copy"} & set(census(plan))


@pytest.mark.parametrize(("precision", "fast"), [(None, True), ("highest", False)])
def test_fp8_products_accumulate_as_their_precision_says(precision, fast):
    def multiply(a):
        return xp.matmul(a, a.T, precision=precision, preferred_element_type=xp.bfloat16)

    (step,) = plan_of(lambda: fl.jit(multiply)(np.zeros((512, 512), xp.float8_e4m3fn))).steps
    assert step.fast == fast


def test_an_lstm_step_is_one_product_and_one_map_each_way():
    counts = census(planned("lstm_train"))
    assert counts.total() <= 4 * 256 + 12
    assert counts["Copy"] == 0


def test_convolutions_run_on_tensor_cores_without_patches():
    counts = census(planned("cnn_train"))
    assert (counts["convolution"], counts["filter_gradient"]) == (14, 7)


def test_a_new_length_needs_no_new_kernel():
    def kernels(function, *shape):
        return plan_of(lambda: fl.jit(function)(xp.zeros(shape))).kernels

    assert kernels(xp.exp, 1000) == kernels(xp.exp, 24, 5000)
    assert kernels(fl.nn.softmax, 500, 2048) == kernels(fl.nn.softmax, 7001, 2048)


def test_a_decoder_block_needs_the_same_kernels_at_many_lengths():
    def kernels(length):
        def run():
            block = fl.jit(lambda b, x: workloads().gpt2_block(b, x, workloads().causal))
            block(weights, np.zeros((1, length, 768), xp.bfloat16))

        return {kernel.name for kernel in plan_of(run).kernels}

    sizes = {"qkv": (768, 2304), "out": (768, 768), "up": (768, 3072), "down": (3072, 768)}
    weights = {
        name: (np.zeros(size, "f4"), np.zeros(size[1], "f4")) for name, size in sizes.items()
    }
    weights |= dict.fromkeys(["ln1", "ln2"], (np.ones(768, "f4"),) * 2)
    assert kernels(64) == kernels(131) == kernels(300) == kernels(1023)


def test_offsets_that_subtract_are_signed():
    (kernel,) = plan_of(lambda: fl.jit(xp.flip)(xp.zeros(2**20))).kernels
    assert "p0 + (i32(" in kernel.source


def test_offsets_are_wide_where_they_must_be():
    def source(size):
        return plan_of(lambda: fl.jit(xp.negative)(xp.zeros(size, xp.int8))).kernels[0].source

    assert "u64 vectors" in source(2**31 + 8)
    assert "u32 vectors" in source(2**20)


TARGETS = [Target((8, 0), 108, 163 * 1024), Target(), Target((10, 0), 148)]
NAMES = ["gpt2_train", "llama_train", "gpt2_decode", "mlp_train", "lstm_train", "cnn_train"]
NAMES += ["softmax", "layernorm_bwd", "swiglu_bwd", "xent_bwd"]


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.architecture)
@pytest.mark.parametrize("name", NAMES)
def test_every_kernel_compiles_without_spills(name, target):
    kernels = (planned(name) if target == Target() else workload_plan(name, target)).kernels
    usage = Compiler().report(kernels, target.architecture)
    assert {name: used for name, used in usage.items() if used.spilled_bytes} == {}


@pytest.mark.parametrize("powers", [2, 14])
@pytest.mark.parametrize("target", [Target((8, 6), 82, 99 * 1024), Target()], ids=str)
def test_a_row_and_its_totals_fit_in_shared_memory(target, powers, monkeypatch):
    monkeypatch.setattr("fuselet._compiler.cost.model._MARGIN", 100)  # Keep the usual schedule.

    def normalized(x):
        return x / sum((x**k).sum(-1, keepdims=True) for k in range(1, powers + 1))

    kernels = {}
    for spare in range(1024, 9 * 1024, 2048):
        shape = 512, (target.shared_bytes - spare) // 4
        plan = plan_of(lambda shape=shape: fl.jit(normalized)(xp.zeros(shape)), target)
        kernels |= {step.kernel: step.shared_bytes for step in plan.steps if step.shared_bytes}
    usage = Compiler().report(list(kernels), target.architecture)
    assert kernels
    for kernel, row_bytes in kernels.items():
        assert row_bytes + usage[kernel.name].static_shared_bytes <= target.shared_bytes
