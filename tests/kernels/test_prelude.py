"""The CUDA prelude against NumPy, SciPy and ml_dtypes.

On a GPU this proves the PTX, and on the simulator the twins that stand in for it.
"""

from functools import partial, reduce

import ml_dtypes
import numpy as np
import pytest
from scipy import special

import simulator
from fuselet._compiler.plan import Buffer, Launch, Plan, Pointer, Target
from fuselet._core import dtypes
from fuselet._core.array import Concrete
from fuselet._core.types import Type
from fuselet._cuda.launch import named_kernel

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

THREADS = 256
REAL_DTYPES = dtypes.COMPUTED - dtypes.COMPLEX


def c_name(dtype):
    return dtypes.short_name(np.dtype(dtype))


def over(types):
    return pytest.mark.parametrize("dtype", sorted(types, key=c_name), ids=c_name)


def launch(body, operands, results, count):
    """A step whose thread `i` of `count` runs `body`, with operands a, b, ... and results y, z."""
    inputs = tuple(Buffer(Type(x.shape, x.dtype)) for x in operands)
    outputs = tuple(Buffer(Type(shape, np.dtype(dtype))) for shape, dtype in results)
    named = [*zip("abc", inputs, strict=False), *zip("yz", outputs, strict=False)]
    parameters = ", ".join(f"{c_name(buffer.type.dtype)}* {name}" for name, buffer in named)
    source = f"""extern "C" __global__ void KERNEL({parameters}) {{
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      if (i >= {count}) return;
      {body}
    }}"""
    grid, arguments = (-(-count // THREADS), 1, 1), tuple(map(Pointer, inputs + outputs))
    step = Launch(named_kernel("prelude", source), grid, THREADS, arguments, 16 * THREADS)
    return Plan(inputs, outputs, tuple(buffer.type for buffer in outputs), (step,))


def run(device, body, operands, results, count):
    plan = launch(body, operands, results, count)
    arrays = [Concrete(Type(x.shape, x.dtype), device._upload(x), device) for x in operands]
    return [np.asarray(array) for array in device.load(plan)(arrays)]


def evaluate(device, expressions, operands, dtype):
    """A row of results for each expression of `a[i]` and `b[i]`."""
    count = len(operands[0])
    body = "".join(f"y[{row * count} + i] = {text};\n" for row, text in enumerate(expressions))
    return run(device, body, operands, [((len(expressions), count), dtype)], count)[0]


def assert_same(actual, expected, what=""):
    """Equal bit for bit, but for the sign and payload of a NaN."""
    assert actual.dtype == expected.dtype
    both_nan = np.isnan(actual.astype(np.float64)) & np.isnan(expected.astype(np.float64))
    bits = f"u{actual.itemsize}"
    np.testing.assert_array_equal(
        actual.view(bits)[~both_nan], expected.view(bits)[~both_nan], what
    )


def assert_close(actual, exact, ulps, what):
    limits, expected = np.finfo(actual.dtype), exact.astype(actual.dtype)
    relative, absolute = ulps * limits.eps, 2 * limits.smallest_subnormal
    np.testing.assert_allclose(actual, expected, relative, absolute, err_msg=what)


def every_value(dtype):
    codes = np.arange(2 ** ml_dtypes.finfo(dtype).bits)
    return codes.astype(f"u{dtype.itemsize}").view(dtype)


def floats(dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    edges = [
        0,
        0.5,
        1,
        1.5,
        2.5,
        limits.tiny,
        limits.smallest_subnormal,
        limits.max,
        np.inf,
        np.nan,
    ]
    spread = [rng.uniform(0, 1, 300), rng.uniform(0, 110, 300), 10 ** rng.uniform(-30, 30, 100)]
    sizes = np.concatenate([edges, *spread])
    return np.concatenate([sizes, -sizes]).astype(dtype)


def integers(dtype):
    limits = np.iinfo(dtype)
    edges = [limits.min, limits.max, limits.bits - 1, limits.bits, 0, 1, 2, 3, -1, -2, -7]
    drawn = np.random.default_rng(0).integers(limits.min, limits.max, 6, dtype)
    return np.concatenate([wrapped(edges, dtype), drawn])


def wrapped(values, dtype):
    return np.array([value % 2**64 for value in values], np.uint64).astype(dtype)


def all_pairs(values):
    return [grid.ravel() for grid in np.meshgrid(values, values)]


def small_numbers(dtype, count):
    """Their sums and products are exact, or wrap, in any order."""
    values = np.random.default_rng(0).choice([-2, -1, 0.5, 1, 1, 1, 2], count)
    return (values if dtype in dtypes.FLOATS else values.astype(np.int64)).astype(dtype)


@over(dtypes.NARROW_FLOATS)
def test_every_narrow_value_widens_exactly(cuda_device, dtype):
    x = every_value(dtype)
    assert_same(evaluate(cuda_device, ["widen(a[i])"], [x], np.float32)[0], x.astype(np.float32))


def check_rounding(device, dtype):
    exact = np.unique(every_value(dtype).astype(np.float64))
    exact = exact[np.isfinite(exact)]
    beyond = 2 * exact[-1] - exact[-2]
    exact = np.concatenate([[-beyond], exact, [beyond]])
    ties = ((exact[1:] + exact[:-1]) / 2).astype(np.float32)
    near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    x = np.concatenate([exact.astype(np.float32), ties, *near, floats(np.float32)])
    name, expected = c_name(dtype), x.astype(dtype)
    high = f"from_bits<{name}>(pack<{name}>(1, a[i]) >> {8 * dtype.itemsize})"
    body = f"y[i] = narrow<{name}>(a[i]); y[{len(x)} + i] = {high}; z[i] = rounded<{name}>(a[i]);"
    results = [((2, len(x)), dtype), (x.shape, np.float32)]
    (narrowed, packed), rounded = run(device, body, [x], results, len(x))
    # e2m1 has no NaN, and ml_dtypes gives one a zero whose sign a GPU cannot be relied on to see.
    known = ~np.isnan(x) | (dtype != dtypes.float4_e2m1fn) | ~np.signbit(x)
    assert_same(narrowed[known], expected[known])
    assert_same(packed[known], expected[known])
    assert_same(rounded[known], expected[known].astype(np.float32))


@over(dtypes.NARROW_FLOATS)
def test_rounding_agrees_with_ml_dtypes_at_every_tie(cuda_device, dtype):
    check_rounding(cuda_device, dtype)


@over([dtypes.float8_e4m3fn, dtypes.float8_e5m2])
def test_fp8_rounds_alike_on_a_gpu_without_the_instructions(dtype):
    check_rounding(simulator.device(Target(capability=(8, 0))), dtype)


@over(dtypes.INTEGERS)
@pytest.mark.parametrize("origin", [np.float32, np.float64])
def test_floats_saturate_as_integers(cuda_device, dtype, origin):
    least, greatest = dtypes.extremes(dtype)
    ends = np.array([least, greatest], origin)
    x = np.concatenate([floats(origin), ends, ends - 1, ends + 1, np.nextafter(ends, origin(0))])
    expected = [0 if v != v else int(min(max(v, least), greatest)) for v in x.tolist()]
    (actual,) = evaluate(cuda_device, [f"to_integer<{c_name(dtype)}>(a[i])"], [x], dtype)
    assert actual.tolist() == expected


@over(REAL_DTYPES)
def test_vectors_of_every_length_keep_their_elements_in_order(cuda_device, dtype):
    name, lengths = c_name(dtype), (1, 2, 4, 8, 16)
    x = np.random.default_rng(0).uniform(0 if dtype in dtypes.UNSIGNED else -6, 6, 32)
    x = x > 0 if dtype == dtypes.bool_ else (x * 2**40 if dtype.itemsize == 8 else x).astype(dtype)
    body = "".join(
        f"""for (int at = 0; at < 32; at += {n}) {{
          auto vector = load<{n}>(a + at);
          Wide<{name}> mirrored[{n}];
          for (int k = 0; k < {n}; ++k) mirrored[{n - 1} - k] = vector.get(k);
          store(dynamic_shared<{name}>() + at, Vector<{name}, {n}>::of(mirrored));
          store(y + {32 * row} + at, load<{n}>(dynamic_shared<{name}>() + at));
        }}"""
        for row, n in enumerate(lengths)
    )
    body += f"store(z, Vector<{name}, 16>{{}});"
    mirrored, zeros = run(cuda_device, body, [x], [((5, 32), dtype), ((16,), dtype)], 1)
    assert_same(mirrored, np.stack([x.reshape(-1, n)[:, ::-1].ravel() for n in lengths]))
    assert not any(zeros.tobytes())


def round_away(x):
    return np.trunc(x) + np.copysign(abs(x - np.trunc(x)) >= 0.5, x)


EXACT = {
    "neg": np.negative,
    "abs": np.abs,
    "sign": lambda x: np.where(x == 0, x, np.sign(x)),
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "round_even": np.rint,
    "round_away": round_away,
}
EXACT_BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "rem": np.fmod,
    "nextafter": np.nextafter,
}
CLOSE = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log1p", "cbrt")},
    **{name + h: getattr(np, name + h) for name in ("sin", "cos", "tan") for h in ("", "h")},
    **{f"a{f}{h}": getattr(np, f"arc{f}{h}") for f in ("sin", "cos", "tan") for h in ("", "h")},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": special.expit,
    "erf": special.erf,
    "erf_inv": special.erfinv,
}
CLOSE_BINARY = {"pow": np.power, "atan2": np.arctan2, "max": np.maximum, "min": np.minimum}


def apply(device, functions, operands, space="op"):
    """Each function's name, its reference, and what the device makes of the operands."""
    arguments = ", ".join(f"{name}[i]" for name in "ab"[: len(operands)])
    calls = [f"{space}::{name}({arguments})" for name in functions]
    rows = evaluate(device, calls, operands, operands[0].dtype)
    return zip(functions, functions.values(), rows, strict=True)


@over([dtypes.float32, dtypes.float64])
def test_float_functions(cuda_device, dtype):
    x = floats(dtype)
    pairs = all_pairs(np.concatenate([x[:14], -x[:14], x[-104:-100]]))
    for exact, close, operands in [(EXACT, CLOSE, [x]), (EXACT_BINARY, CLOSE_BINARY, pairs)]:
        for name, reference, actual in apply(cuda_device, exact | close, operands):
            if name in exact:
                assert_same(actual, reference(*operands), name)
            else:
                assert_close(actual, reference(*(v.astype(np.float64) for v in operands)), 6, name)


@over([dtypes.float32, dtypes.float64])
def test_functions_whose_references_are_less_exact(cuda_device, dtype):
    x = np.linspace(0.01, 9, 500).astype(dtype)
    functions = {"erfc": special.erfc, "lgamma": special.gammaln}
    for name, reference, actual in apply(cuda_device, functions, [x]):
        ulp = np.finfo(dtype).eps
        floor = 4 * ulp if name == "lgamma" else 0  # It has roots at 1 and 2.
        np.testing.assert_allclose(actual, reference(x.astype(np.float64)), 100 * ulp, floor)


def test_division_by_a_constant_is_correctly_rounded(cuda_device):
    bits = np.random.default_rng(0).integers(2**32, size=20_000, dtype=np.uint32).view(np.float32)
    x = np.array([0, -0.0, np.inf, -np.inf, 1, 3e38, *bits[~(abs(bits) < 1e-31)]], np.float32)
    divisors = np.float32([0.1, -3, 255, 1.9999999, 7e17, 3e-18])
    calls = [f"op::div_by_constant(a[i], {float(b).hex()}f)" for b in divisors]
    got, want = evaluate(cuda_device, calls, [x], np.float32), x / divisors[:, None]
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[:, :4]), np.signbit(want[:, :4]))


def test_approximate_functions(cuda_device):
    x = np.array([*np.linspace(-30, 30, 1000), 0, np.inf, -np.inf, np.nan], np.float32)
    functions = {
        name: (CLOSE | EXACT)[name] for name in ["exp", "logistic", "tanh", "log", "rsqrt", "sqrt"]
    }
    for name, reference, actual in apply(cuda_device, functions, [x], "approximate"):
        relative, absolute = 5e-4 if name == "tanh" else 4e-6, 3e-7 if name == "log" else 0
        expected = reference(x.astype(np.float64))
        np.testing.assert_allclose(actual, expected, relative, absolute, err_msg=name)
    a, b = all_pairs(x[-20:])
    assert_close(
        evaluate(cuda_device, ["approximate::div(a[i], b[i])"], [a, b], a.dtype)[0], a / b, 3, ""
    )


def test_the_approximate_erfc_keeps_its_tail(cuda_device):
    x = np.array([*np.linspace(-9, 9, 4001), 30, 1e30, np.inf, -np.inf, np.nan], np.float32)
    (actual,) = evaluate(cuda_device, ["approximate::erfc(a[i])"], [x], x.dtype)
    expected, near = special.erfc(x.astype(np.float64)), x < 4
    np.testing.assert_allclose(actual[near], expected[near], 4e-6)
    np.testing.assert_allclose(actual, expected, 2e-5)  # The rounding of x^2 grows with it.


def integer_functions(bits):
    def quotient(a, b):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else -1

    def unsigned(a):
        return a % 2**bits

    def signed(a):
        return unsigned(a + 2 ** (bits - 1)) - 2 ** (bits - 1)

    unary = {
        "neg": lambda a: -a,
        "abs": abs,
        "sign": lambda a: (a > 0) - (a < 0),
        "bit_not": lambda a: ~a,
        "population_count": lambda a: unsigned(a).bit_count(),
        "clz": lambda a: bits - unsigned(a).bit_length(),
    }
    binary = {
        **{name: getattr(int, f"__{name}__") for name in ("add", "sub", "mul")},
        **{f"bit_{name}": getattr(int, f"__{name}__") for name in ("and", "or", "xor")},
        "div": quotient,
        "rem": lambda a, b: a - quotient(a, b) * b,
        "max": max,
        "min": min,
        "pow": lambda a, b: pow(a, abs(b), 2**bits) if b >= 0 or abs(a) == 1 else 0,
        "shift_left": lambda a, b: a << min(unsigned(b), bits),
        "shift_right_logical": lambda a, b: unsigned(a) >> min(unsigned(b), bits),
        "shift_right_arithmetic": lambda a, b: signed(a) >> min(unsigned(b), bits),
    }
    return unary, binary


@over(dtypes.INTEGERS)
def test_integer_functions(cuda_device, dtype):
    x = integers(dtype)
    unary, binary = integer_functions(8 * dtype.itemsize)
    for functions, operands in [(unary, [x]), (binary, all_pairs(x))]:
        for name, reference, actual in apply(cuda_device, functions, operands):
            expected = map(reference, *(values.tolist() for values in operands))
            np.testing.assert_array_equal(actual, wrapped(expected, dtype), name)


def test_boolean_functions(cuda_device):
    a, b = all_pairs(np.array([False, True]))
    functions = dict.fromkeys(("bit_and", "min", "mul"), a & b) | {"bit_xor": a ^ b}
    functions |= dict.fromkeys(("bit_or", "max", "add"), a | b)
    for name, expected, actual in apply(cuda_device, functions, [a, b]):
        assert_same(actual, expected, name)
    assert_same(evaluate(cuda_device, ["op::bit_not(a[i])"], [a], bool)[0], ~a)


def test_threefry_gives_the_published_answers(cuda_device):
    keys = np.array([0, 2**64 - 1, 0x03707344_13198A2E], np.uint64)
    counters = np.array([0, 2**64 - 1, 0x85A308D3_243F6A88], np.uint64)
    (actual,) = evaluate(cuda_device, ["op::threefry(a[i], b[i])"], [keys, counters], np.uint64)
    assert actual.tolist() == [0x99BA4EFE_6B200159, 0xBB002BE7_1CB996FC, 0x483DF7A0_C4923A9C]


REDUCTIONS = {"Sum": np.add, "Product": np.multiply, "Max": np.maximum, "Min": np.minimum}


@over(REAL_DTYPES - dtypes.NARROW_FLOATS)
def test_every_thread_of_a_group_gets_its_reduction(cuda_device, dtype):
    x = small_numbers(dtype, 2 * THREADS)
    if dtype in dtypes.FLOATS:
        x[5] = np.nan
    cases = [(name, width) for name in REDUCTIONS for width in (1, 4, 32, 64, THREADS)]
    scratch = f"dynamic_shared<{c_name(dtype)}>() + {THREADS // 32} *"
    calls = [f"reduce_threads<{op}, {n}>(a[i], {scratch} {k})" for k, (op, n) in enumerate(cases)]
    for (name, width), actual in zip(cases, evaluate(cuda_device, calls, [x], dtype), strict=True):
        expected = REDUCTIONS[name].reduce(x.reshape(-1, width), axis=1, dtype=dtype)
        np.testing.assert_array_equal(actual, expected.repeat(width), f"{name} of {width}")


@over([dtypes.int8, dtypes.int32, dtypes.int64])
def test_exchanges_between_lanes(cuda_device, dtype):
    x, i = np.resize(integers(dtype), 64), np.arange(64)
    votes = np.packbits(x > 0, bitorder="little").view(np.uint32).repeat(32)
    exchanges = {
        "shuffle(a[i], 3)": x[i // 32 * 32 + 3],
        "shuffle(a[i], i + 1, 8)": x[i // 8 * 8 + (i + 1) % 8],
        "shuffle_xor(a[i], 5)": x[i ^ 5],
        "shuffle_up(a[i], 2)": x[np.where(i % 32 < 2, i, i - 2)],
        "shuffle_up(a[i], 1, 4)": x[np.where(i % 4 < 1, i, i - 1)],
        "ballot(a[i] > 0)": votes.astype(dtype),
    }
    assert_same(evaluate(cuda_device, exchanges, [x], dtype), np.stack([*exchanges.values()]))


@over(REAL_DTYPES)
def test_atomics_lose_no_update_and_spare_the_neighbours(cuda_device, dtype):
    x = small_numbers(dtype, 6 * 64).reshape(6, 64)
    # Equal updates, since a byte-sized float would round differently in another order.
    x[2:] = x[1] if dtype in dtypes.BYTE_FLOATS else x[2:]
    body = "if (i < 64) for (int k = 0; k < 4; ++k) y[64 * k + i] = a[i]; __syncthreads();"
    for k, name in enumerate(REDUCTIONS):
        update = f"atomic_combine<{name}>(y + {64 * k} + i % 64, widen(a[64 + i]));"
        body += f"if (i % 64 != 9) {update}"
    (actual,) = run(cuda_device, body, [x], [((4, 64), dtype)], THREADS)

    def combine(function, old, new):
        return function(*(v.astype(dtypes.widened(dtype)) for v in (old, new))).astype(dtype)

    expected = np.stack([reduce(partial(combine, f), x[:5]) for f in REDUCTIONS.values()])
    expected[:, 9] = x[0, 9]
    np.testing.assert_array_equal(actual.astype(np.float64), expected.astype(np.float64))


COPIES = """
  wait_for_predecessor();
  f32* staged = dynamic_shared<f32>();
  copy_async16(staged + 4 * i, a + 4 * i, i % 3 != 0);
  commit_copies();
  wait_copies<0>();
  __syncthreads();
  store(y + 4 * i, load<4>(staged + 4 * (blockDim.x - 1 - i)));
"""


def test_asynchronous_copies_fill_with_zeros_where_they_are_not_valid(cuda_device):
    x = np.arange(4 * THREADS, dtype=np.float32).reshape(-1, 4)
    (actual,) = run(cuda_device, COPIES, [x], [(x.shape, x.dtype)], THREADS)
    assert_same(actual[::-1], x * (np.arange(THREADS) % 3 != 0)[:, None])


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a", "sm_100a"])
def test_nvrtc_compiles_the_prelude_and_keeps_vectors_in_registers(architecture):
    nvrtc = pytest.importorskip("nvrtc_report")
    body = COPIES
    for name in sorted(map(c_name, REAL_DTYPES)):
        body += f"""{{
          auto* at = ({name}*)y + 4 * i;
          auto vector = load<4>(at);
          auto top = reduce_threads<Max, 64>(vector.get(3), dynamic_shared<Wide<{name}>>());
          auto up = shuffle_up(top, ballot(top));
          store(at, Vector<{name}, 4>::of({{top, up, rounded<{name}>(top), shuffle(top, 1)}}));
          atomic_combine<Sum>(at, top);
          atomic_combine<Min>(at, top);
        }}"""
    for name in ("exp", "erfc", "logistic", "tanh", "log", "rsqrt", "sqrt"):
        body += f"y[i] = approximate::{name}(op::{name}(y[i]));"
    body += "y[i] = op::clz(op::population_count(op::threefry(i, to_integer<u64>(y[i]))));"
    x = np.zeros(4, np.float32)
    kernels = launch(body, [x], [(x.shape, x.dtype)], THREADS).kernels
    usage = nvrtc.Compiler().report(kernels, architecture)[kernels[0].name]
    assert usage.stack_bytes == usage.spilled_bytes == 0
