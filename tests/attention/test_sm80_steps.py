"""The portable and decoding kernels, step by step: strided views, small GPUs, and both orders."""

import numpy as np
import pytest

import simulator
from fuselet._compiler.plan import Buffer, Launch, Pointer, Strided, Target
from fuselet._composite.attention.options import Operands, Options
from fuselet._composite.attention.primitives import Attention, AttentionBackward
from fuselet._core.dtypes import FLOATS, bfloat16, bool_, float16, float32, float64, int32, uint32
from fuselet._core.types import Type, dense_strides
from fuselet._cuda.kernels.attention.select import ATTENTION_KERNELS
from fuselet._cuda.rewrites.attention import with_tables
from fuselet._transforms.stage import stage_closed

AMPERE = Target((8, 0), 108, 163 * 1024)
CONSUMER = Target((8, 6), 8, 99 * 1024)
EVERY_OPTION = ("bias", "mask", "slopes", "sinks", "q_lengths", "kv_lengths", "seeds")


def operand_types(dtype, queries, keys, size, value_size, extras):
    """Two batch rows, in which four query heads share two key heads."""
    optional = {
        "bias": Type((1, 4, queries, keys), float32),
        "mask": Type((2, 1, queries, keys), bool_),
        "slopes": Type((2, 4), float32),
        "sinks": Type((2, 4), float32),
        "q_lengths": Type((2,), int32),
        "kv_lengths": Type((2,), int32),
        "seeds": Type((2, 4), uint32),
    }
    shapes = (2, queries, 4, size), (2, keys, 2, size), (2, keys, 2, value_size)
    return Operands(*(Type(shape, dtype) for shape in shapes), **{n: optional[n] for n in extras})


def view_of(type, gap):
    """A view of a new buffer, in which `gap` more channels come before each head vector."""
    whole = (*type.shape[:-1], type.shape[-1] + gap)
    pointer = Pointer(Buffer(type.with_shape(whole)), gap * type.dtype.itemsize)
    return Strided(pointer, type.dtype, type.shape, dense_strides(whole))


def lowered(primitive, types, target):
    """The steps, operands and results. Wherever the kernel takes a view with gaps, it gets one."""
    kernel = ATTENTION_KERNELS[type(primitive)]

    def views(types, accepts):
        offered = [view_of(type, 8) for type in types]
        return [
            view if accepts(primitive, position, view, target) else view_of(type, 0)
            for position, (type, view) in enumerate(zip(types, offered, strict=True))
        ]

    operands, results = (
        views(types, kernel.can_read),
        views(primitive.types(*types), kernel.can_write),
    )
    return kernel.steps(primitive, operands, results, target), operands, results


def with_its_tables(primitive, types):
    return stage_closed(lambda *xs: with_tables(primitive, primitive.plain(xs), xs), types)


def simulated(primitive, arrays, target, reverse):
    """The kernel runs on the simulator, and the work on its tables in NumPy."""

    def apply(equation, operands):
        step, values = equation.primitive, [getattr(x, "_data", x) for x in operands]
        if type(step) in ATTENTION_KERNELS:
            return simulated_kernel(step, values, target, reverse)
        return step.run(*values)

    program = with_its_tables(primitive, [Type(x.shape, x.dtype) for x in arrays])
    with np.errstate(all="ignore"):
        return program.interpret(arrays, apply)


def simulated_kernel(primitive, arrays, target, reverse):
    steps, operands, results = lowered(primitive, [Type(x.shape, x.dtype) for x in arrays], target)
    memory = {}
    for view, x in zip(operands, arrays, strict=True):
        whole = np.full(view.pointer.buffer.type.shape, np.nan if x.dtype in FLOATS else 0, x.dtype)
        whole[..., -x.shape[-1] :] = x
        memory[view.pointer.buffer] = whole
    after = simulator.run_steps(
        steps, memory, target, reverse_threads=reverse, reverse_blocks=reverse
    )
    for view in results:
        assert np.isnan(after[view.pointer.buffer][..., : -view.shape[-1]].astype(float32)).all()
    return [after[view.pointer.buffer][..., -view.shape[-1] :] for view in results]


def random_operands(rng, types):
    def values(name, type):
        if name.endswith("lengths"):
            limit = types.q.shape[1] if name == "q_lengths" else types.k.shape[1]
            return np.array([limit, limit * 2 // 5], int32)
        if name == "seeds":
            return rng.integers(2**32, size=type.shape, dtype=uint32)
        if name == "mask":
            return rng.random(type.shape) < 0.8
        normal = rng.standard_normal(type.shape)
        return (abs(normal) / 16 if name == "slopes" else normal).astype(type.dtype)

    return [values(name, type) for name, type in types._asdict().items() if type]


def assert_near(primitive, results, operands, tolerance):
    wide = [x.astype(float64) if x.dtype in FLOATS else x for x in operands]
    with np.errstate(all="ignore"):
        expected = primitive.run(*wide)
    for result, exact in zip(results, expected, strict=True):
        largest = abs(exact[np.isfinite(exact)]).max()
        assert not np.isnan(exact).any()
        np.testing.assert_allclose(result.astype(float64), exact, rtol=0, atol=tolerance * largest)


CASES = {
    "causal": (bfloat16, (150, 150, 64, 64, ()), {"right": 0}, 1e-2),
    "window": (
        float16,
        (70, 200, 24, 40, ()),
        {"left": 30, "right": 9, "bottom_right": True},
        2e-3,
    ),
    "everything": (bfloat16, (70, 90, 16, 8, EVERY_OPTION), {"right": 0, "dropout": 0.2}, 1e-2),
    "tf32": (float32, (40, 70, 8, 24, ("kv_lengths",)), {}, 2e-3),
    "widest": (float32, (18, 20, 256, 256, ()), {"exact": True}, 2e-6),
    "decoding": (bfloat16, (1, 700, 64, 64, ("kv_lengths",)), {}, 1e-2),
    "drafting": (
        float32,
        (11, 300, 40, 16, EVERY_OPTION),
        {"left": 200, "right": 0, "bottom_right": True, "dropout": 0.2, "exact": True},
        2e-6,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_kernels_agree_with_the_composition_in_float64(case):
    dtype, sizes, settings, tolerance = CASES[case]
    rng, types = np.random.default_rng(0), operand_types(dtype, *sizes)
    options = Options(sizes[2] ** -0.5, extras=types.extras, **settings)
    operands, forward = random_operands(rng, types), Attention(options)
    out, lse, *peak = simulated(forward, operands, CONSUMER, reverse=False)
    assert_near(forward, (out, lse, *peak), operands, tolerance)
    np.testing.assert_array_equal(simulated(forward, operands, CONSUMER, reverse=True)[0], out)
    if case == "decoding":
        return

    backward = AttentionBackward(options, types.bias and types.bias.shape)
    operands += [
        out,
        lse,
        *peak,
        *(rng.standard_normal(y.shape).astype(y.dtype) for y in (out, lse)),
    ]
    gradients = simulated(backward, operands, CONSUMER, reverse=False)
    assert_near(backward, gradients, operands, tolerance)
    again = simulated(backward, operands, CONSUMER, reverse=True)
    for first, second in zip(gradients[:3], again, strict=False):
        np.testing.assert_array_equal(first, second)


def launches(dtype, size, extras, target, queries=1000, keys=1000):
    types = operand_types(dtype, queries, keys, size, size, extras)
    options = Options(0.1, right=0, extras=extras, dropout=0.1 * ("seeds" in extras), exact=True)
    results = Attention(options).types(*types.present)
    backward = AttentionBackward(options, types.bias and types.bias.shape)
    programs = (
        with_its_tables(Attention(options), types.present),
        with_its_tables(backward, [*types.present, *results, results[0]]),
    )
    calls = (
        x for each in programs for x in each.equations if type(x.primitive) in ATTENTION_KERNELS
    )
    stages = (lowered(x.primitive, [y.type for y in x.inputs], target)[0] for x in calls)
    steps = [step for stage in stages for step in stage]
    return [step for step in steps if isinstance(step, Launch)]


@pytest.mark.parametrize("dtype", [bfloat16, float32])
@pytest.mark.parametrize("queries", [1, 1000])
def test_every_head_size_fits_in_the_smallest_shared_memory(dtype, queries):
    for size in range(8, 257, 8):
        steps = launches(dtype, size, (), CONSUMER, queries)
        assert max(step.shared_bytes for step in steps) <= CONSUMER.shared_bytes


@pytest.mark.parametrize("queries", [(1, 16), (17, 131_072)])
def test_a_new_length_needs_no_new_kernel(queries):
    short, long = (
        {step.kernel for step in launches(bfloat16, 64, EVERY_OPTION, AMPERE, count, keys)}
        for count, keys in zip(queries, (1000, 131_072), strict=True)
    )
    assert short == long


@pytest.mark.table
@pytest.mark.parametrize(
    ("target", "dtype", "size", "extras", "queries"),
    [
        (AMPERE, bfloat16, 64, (), 1000),
        (AMPERE, float16, 128, (), 1000),
        (AMPERE, bfloat16, 256, (), 1000),
        (AMPERE, bfloat16, 80, EVERY_OPTION, 1000),
        (Target(), float32, 64, (), 1000),
        (Target(), float32, 128, EVERY_OPTION, 1),
        (Target((10, 0)), bfloat16, 128, (), 1000),
        (Target((10, 0)), bfloat16, 64, ("kv_lengths",), 1),
    ],
    ids=lambda value: getattr(value, "architecture", str(value)),
)
def test_kernels_compile_without_spills(target, dtype, size, extras, queries):
    nvrtc = pytest.importorskip("nvrtc_report")
    kernels = [step.kernel for step in launches(dtype, size, extras, target, queries)]
    usages = nvrtc.Compiler().report(kernels, target.architecture)
    stacks = {name: usage.stack_bytes for name, usage in usages.items()}
    assert stacks == {kernel.name: 0 for kernel in kernels}
