"""What makes low precision fast, held at full size without timing anything."""

import dataclasses
import re

import pytest

import fuselet
import fuselet.numpy as jnp
from compiler.planning import census, kind, plan_of, workload_plan, workloads
from fuselet import layers, nn, optim, quant, random
from fuselet._compiler.plan import GemmStep, Target, step_bytes
from fuselet._primitives.packing import Saturate
from nvrtc_report import Compiler

ROWS, COLUMNS = 32768, 4096
FP4 = quant.NVFP4Quantizer()
HADAMARD = quant.NVFP4Quantizer(rht=True)
pytestmark = pytest.mark.filterwarnings("ignore:jit has traced")


def matrix(rows=ROWS):
    return jnp.zeros((rows, COLUMNS), jnp.bfloat16)


def bytes_per_element(plan):
    return sum(map(step_bytes, plan.steps)) / (ROWS * COLUMNS)


def quantizing(quantizer, **options):
    return lambda x: quant.quantize(x, quantizer, **options)


def both(quantizer, **options):
    return lambda x: quant.quantize_both(x, quantizer, **options)


def normalized(function):
    return lambda x: function(nn.rms_norm(x))


CASES = {
    "1x128": (quantizing(quant.Float8BlockQuantizer()), ["row_reduce"], 3.04),
    "128x128": (quantizing(quant.Float8BlockQuantizer(block=(128, 128))), ["row_reduce"], 3.01),
    "mxfp8": (quantizing(quant.MXFP8Quantizer()), ["row_reduce"], 3.04),
    "nvfp4": (quantizing(FP4, multiplier=2.0), ["row_reduce"], 2.57),
    "relu2": (lambda x: quant.fused_relu2_quantize(x, 2.0), ["row_reduce"], 2.57),
    "given scale": (both(quant.Float8Quantizer(), multiplier=2.0), ["transpose"], 4.01),
    "1x128 down": (quantizing(quant.Float8BlockQuantizer(), axis=0), ["block_reduce"], 3.04),
    "1x128 both": (both(quant.Float8BlockQuantizer()), ["block_reduce"], 4.07),
    "128x128 both": (
        both(quant.Float8BlockQuantizer(block=(128, 128))), ["block_reduce", "pointwise"], 4.01
    ),
    "mxfp8 both": (both(quant.MXFP8Quantizer()), ["block_reduce"], 4.07),
    "nvfp4 down": (quantizing(FP4, axis=0, multiplier=2.0), ["block_reduce"], 2.57),
    "nvfp4 both": (both(FP4, multiplier=2.0), ["block_reduce"], 3.13),
    "hadamard": (quantizing(HADAMARD), ["row_reduce"] * 4, 6.63),
    "hadamard down": (quantizing(HADAMARD, axis=0), ["block_reduce", *["row_reduce"] * 3], 6.63),
    "norm, 1x128": (
        normalized(both(quant.Float8BlockQuantizer())), ["row_reduce", "block_reduce"], 6.07
    ),
    "norm": (
        normalized(both(quant.Float8CurrentScalingQuantizer())),
        ["row_reduce", "row_reduce", "transpose"], 6.01,
    ),
}  # fmt: skip


def planned(name, target=None):
    return plan_of(lambda: fuselet.jit(CASES[name][0])(matrix()), target)


@pytest.mark.parametrize("name", CASES)
def test_quantisers_pass_over_memory_no_more_than_they_must(name):
    plan, (_, kinds, most) = planned(name), CASES[name]
    assert [kind(step) for step in plan.steps if step_bytes(step) > 16] == kinds  # Not scalars.
    assert bytes_per_element(plan) < most


@pytest.mark.parametrize("rows", [1, 5, 128, 1000, 32769])
@pytest.mark.parametrize("columns", [16, 48, 64, 4112])
def test_the_fused_quantiser_is_one_kernel_for_every_shape(rows, columns):
    plan = plan_of(
        lambda: quant.fused_relu2_quantize(jnp.zeros((rows, columns), jnp.float16), jnp.ones(1))
    )
    assert list(map(kind, plan.steps)) == ["row_reduce"]


def test_casts_use_the_pair_conversion_and_whole_vectors():
    assert "::saturated(" in planned("mxfp8").kernels[0].source
    assert re.findall(r"load<(\d+)>", planned("relu2").kernels[0].source) in (["16"], ["8", "8"])


@pytest.mark.parametrize("name", ["1x128 both", "128x128 both", "mxfp8 both", "nvfp4 both"])
def test_a_tile_is_loaded_once_by_vectors_and_stays_packed(name):
    kernel = planned(name).kernels[0]
    loads = re.findall(r"load<(\d+)>\(p\d+ \+ \(tile_row", kernel.source)
    assert loads == ["8"] * (16 if name == "nvfp4 both" else 8)
    registers = Compiler().report([kernel], Target().architecture)[kernel.name].registers
    assert registers <= 10 * len(loads)  # Three blocks fit a multiprocessor.


def test_random_bits_are_not_written_out_for_a_whole_tile():
    quantizer = quant.NVFP4Quantizer(stochastic_rounding=True)
    plan = plan_of(lambda: quant.quantize(matrix(), quantizer, axis=0, key=random.key(0)))
    assert "block_reduce" not in census(plan)


def test_totals_that_outgrow_shared_memory_do_not_go_by_tiles():
    def peaks(x, count):
        blocks = (x.T.reshape(COLUMNS, -1, 8) * (n + 2) for n in range(count))
        return [Saturate(jnp.dtype(jnp.float8_e4m3fn))(each.max(-1)) for each in blocks]

    plans = [plan_of(lambda n=n: fuselet.jit(peaks, static_argnums=1)(matrix(), n)) for n in (2, 7)]
    assert [list(census(plan)) for plan in plans] == [["block_reduce"], ["row_reduce"]]


def test_the_hadamard_transform_loads_whole_runs_and_no_matrix():
    loads = re.findall(r"load<(\d+)>\((p\d+)", planned("hadamard").kernels[0].source)
    assert set(loads) == {("8", "p0"), ("8", "p1")}


def test_a_thread_computes_only_its_own_part_of_a_concatenation():
    cast = both(quant.Float8Quantizer(), multiplier=2.0)
    join = fuselet.jit(lambda x: cast(jnp.concatenate([jnp.exp(x), nn.sigmoid(x)], 1)))
    (kernel,) = (
        k for k in plan_of(lambda: join(matrix())).kernels if k.name.startswith("transpose")
    )
    first, second = kernel.source.replace(kernel.name, "").split("else {")
    assert ["exp" in part for part in (first, second)] == [True, False]
    assert ["logistic" in part for part in (first, second)] == [False, True]


@pytest.mark.parametrize("rows", [1, 8])
@pytest.mark.parametrize(
    ("quantizer", "size"),
    [(quant.Float8CurrentScalingQuantizer(), 1), (quant.MXFP8Quantizer(), 1.04), (FP4, 0.57)],
)
def test_decoding_reads_narrow_weights_directly(rows, quantizer, size):
    plan = plan_of(
        lambda: fuselet.jit(quant.linear)(matrix(rows), quant.quantize(matrix(), quantizer))
    )
    assert bytes_per_element(plan) < size + 0.04
    assert "GemmStep" not in census(plan)


def test_a_gemv_reads_packed_nibbles_along_their_rows():
    def weights():
        return quant.quantize(jnp.zeros((2048, 768), jnp.bfloat16), FP4)

    plan = plan_of(lambda: fuselet.jit(quant.linear)(jnp.zeros((1, 768), jnp.bfloat16), weights()))
    (step,) = plan.steps
    assert step.grid[0] >= 128 and "Vector<u8, 4>" in step.kernel.source


@pytest.fixture
def llama(monkeypatch):
    monkeypatch.setattr(workloads(), "LLAMA", dataclasses.replace(workloads().LLAMA, layers=2))


def test_llama_casts_each_tensor_once_and_stores_no_float32_copy(llama):
    plan, tokens = workload_plan("llama_fp8"), 4 * 2048
    products = [step for step in plan.steps if isinstance(step, GemmStep) and step.scales]
    assert census(plan)["gemm"] == 2  # It takes the amax of SwiGLU's result.
    assert len(products) == 2 * 11
    assert sum(step.fast for step in products) == 2 * 3
    assert census(plan)["transpose"] == 2 * 12  # Input, weight and gradient of four layers.
    assert census(plan)["pointwise"] <= 2 * 4 + 4  # Rotations, and no transposes.
    wide = {b.type.shape for b in plan.offsets if b.type.dtype == jnp.float32}
    assert not {shape for shape in wide if shape[:1] == (tokens,) and len(shape) > 1}
    assert sum(map(step_bytes, plan.steps)) < 22e9  # An in-place update counts both ways.


@pytest.mark.table
@pytest.mark.parametrize(
    "target",
    [Target((8, 0), 108, 163 * 1024), Target(), Target((10, 0), 148)],
    ids=lambda target: target.architecture,
)
def test_every_kernel_compiles_without_spills(llama, target):
    plans = [workload_plan("llama_fp8", target), *(planned(name, target) for name in CASES)]
    generated = {k.name: k for p in plans for k in p.kernels if not k.slow_to_compile}
    usage = Compiler().report(list(generated.values()), target.architecture)
    assert {name: used for name, used in usage.items() if used.spilled_bytes} == {}


def test_an_optimiser_spends_no_kernel_on_states_that_were_advanced():
    recipe, optimizer = quant.DelayedScaling(), optim.sgd(0.1)

    def steps(apply):
        @fuselet.jit
        @quant.autocast(recipe)
        def step(layer, x):
            _, grads, layer = quant.value_and_grad(lambda layer: layer(x).sum())(layer)
            return apply(layer, optimizer.update(grads, optimizer.init(layer))[0])

        make = lambda: quant.init_state(
            layers.Linear(COLUMNS, 64, False, key=random.key(0)), recipe
        )
        return census(plan_of(lambda: step(make(), matrix())))

    by_hand = lambda layer, updates: (layer.scaling, layer.weight + updates.weight)
    assert steps(optim.apply_updates) == steps(by_hand)
