"""Matmul steps against NumPy, in every layout, and the choice of their algorithms."""

import sys
from unittest import mock

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as jnp
import simulator
from fuselet import lax
from fuselet._compiler.plan import Copy, GemmStep, Pointer, Strided, WhileStep
from fuselet._core import config
from fuselet._core.array import from_numpy, to_numpy
from fuselet._core.dtypes import bfloat16, float8_e4m3fn, float8_e5m2, float16, float32, float64
from fuselet._cuda.libraries.gemm import Algorithm, Gemm, Matrix
from fuselet._cuda.runtime import autotune, gemm_call
from fuselet._cuda.runtime.autotune import SeenGemms
from hand_plans import assert_full, buffer, count_down, full, plan

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


class Operand:
    """Small integers in a strided view. Their products are exact in every dtype's accumulator."""

    def __init__(self, dtype, shape, strides=None, offset=0):
        strides = strides or (shape[1] * shape[2], shape[2], 1)
        size = offset + 1 + sum(max(n - 1, 0) * s for n, s in zip(shape, strides, strict=True))
        self.memory = np.random.default_rng(size).integers(-2, 3, size).astype(dtype)
        self.buffer = buffer(size, dtype=dtype)
        self.view = Strided(Pointer(self.buffer, offset * dtype.itemsize), dtype, shape, strides)

    def values(self, memory=None):
        view, memory = self.view, self.memory if memory is None else memory
        strides = [stride * view.dtype.itemsize for stride in view.strides]
        strided = np.ndarray(
            view.shape, view.dtype, memory.view("u1"), view.pointer.offset, strides
        )
        return strided.astype(np.float64)


def check(device, a, b, out, addend=None, bias=None):
    """`out` is an input as well, so that what lies between its rows can be seen to survive."""
    result = buffer(out.memory.size, dtype=out.view.dtype)
    place = Pointer(result, out.view.pointer.offset)
    target = Strided(place, out.view.dtype, out.view.shape, out.view.strides)
    added = target if addend is out else addend and addend.view
    step = GemmStep(a.view, b.view, target, added, bias and bias.view.pointer)
    steps = [Copy(Pointer(result), Pointer(out.buffer), out.memory.nbytes), step] * 2
    given = list(dict.fromkeys(filter(None, (a, b, out, addend, bias))))
    run = device.load(plan([each.buffer for each in given], [result], steps))
    arrays = [from_numpy(each.memory, device) for each in given]
    expected = a.values() @ b.values() + sum(x.values() for x in (addend, bias) if x)
    for _ in range(3):
        memory = to_numpy(run(arrays)[0])
        np.testing.assert_array_equal(out.values(memory), expected.astype(out.view.dtype))
        assert np.count_nonzero(memory != out.memory) <= expected.size
    return step


@pytest.mark.parametrize("dtype", [float32, bfloat16], ids=str)
@pytest.mark.parametrize("sizes", [(1, 16, 32, 24), (3, 5, 7, 9), (2, 1, 8, 1), (1, 4, 1, 6)])
@pytest.mark.parametrize("a_transposed", [False, True])
@pytest.mark.parametrize("b_transposed", [False, True])
def test_layouts(cuda_device, dtype, sizes, a_transposed, b_transposed):
    batch, m, k, n = sizes
    a = Operand(dtype, (batch, m, k), (m * k, 1, m) if a_transposed else None)
    b = Operand(dtype, (batch, k, n), (k * n, 1, k) if b_transposed else None)
    assert gemm_call.describe(check(cuda_device, a, b, Operand(dtype, (batch, m, n))))


@pytest.mark.parametrize("offset", [0, 1, 8])
def test_padded_offset_and_broadcast_views(cuda_device, offset):
    a = Operand(bfloat16, (3, 8, 16), (16, 48, 1), offset)
    b = Operand(bfloat16, (3, 16, 8), (0, 24, 1), offset)
    out = Operand(bfloat16, (3, 8, 8), (8, 32, 1), offset)
    check(cuda_device, a, b, out, bias=Operand(bfloat16, (1, 1, 8), offset=offset))


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        (float64, float64, float64),
        (float32, float32, float32),
        (float16, float16, float16),
        (bfloat16, bfloat16, float32),
        (float32, float32, bfloat16),
        (float8_e4m3fn, float8_e4m3fn, bfloat16),
        (float8_e5m2, float8_e4m3fn, float32),
        (float8_e5m2, float8_e5m2, float32),
    ],
    ids=str,
)
@pytest.mark.parametrize("epilogue", [False, True])
def test_dtypes(cuda_device, left, right, result, epilogue):
    a, b = Operand(left, (1, 16, 32)), Operand(right, (1, 32, 48), (0, 1, 32))
    out = Operand(result, (1, 16, 48))
    bias = Operand(result, (1, 1, 48))
    check(cuda_device, a, b, out, *((out, bias) if epilogue else ()))


@pytest.mark.parametrize("strides", [(0, 8, 1), (0, 0, 1), (100, 12, 1)])
def test_addends(cuda_device, strides):
    a, b, out = (Operand(float32, shape) for shape in [(2, 4, 6), (2, 6, 8), (2, 4, 8)])
    addend, bias = Operand(float32, (2, 4, 8), strides), Operand(float32, (1, 1, 8))
    check(cuda_device, a, b, out, addend, bias)


@pytest.mark.parametrize(("depth", "strides"), [(0, (0, 1, 1)), (6, (0, 0, 1)), (6, (0, 2, 1))])
def test_operands_that_the_library_cannot_take(cuda_device, depth, strides):
    a, b = Operand(float32, (1, 4, depth), strides), Operand(float32, (1, depth, 8), (0, 8, 1))
    check(cuda_device, a, b, Operand(float32, (1, 4, 8)), bias=Operand(float32, (1, 1, 8)))


def square(matrix):
    side = matrix.type.shape[0]
    return Strided(Pointer(matrix), matrix.type.dtype, (1, side, side), (0, side, 1))


def test_float32_is_rounded_only_when_allowed(cuda_device):
    x, out = buffer(256, 256), buffer(256, 256)
    values = np.random.default_rng(0).normal(size=(256, 256)).astype(float32)
    exact, errors = values.astype(float64) @ values, {}
    for tf32 in (False, True):
        step = GemmStep(square(x), square(x), square(out), tf32=tf32)
        (result,) = cuda_device.load(plan([x], [out], [step]))([from_numpy(values, cuda_device)])
        errors[tf32] = np.linalg.norm(to_numpy(result) - exact) / np.linalg.norm(exact)
    assert errors[False] < 1e-6 < errors[True] < 1e-3


def test_a_product_in_a_recorded_loop(device):
    x, out = buffer(64, 64), buffer(64, 64)
    counter, times, go_on = (buffer(dtype=dtype) for dtype in (np.int32, np.int32, np.uint8))
    test, step = (
        count_down(counter, go_on),
        GemmStep(square(x), square(x), square(out), square(out)),
    )
    start = [
        Copy(Pointer(out), Pointer(x), x.type.nbytes),
        Copy(Pointer(counter), Pointer(times), 4),
    ]
    run = device.load(
        plan([x, times], [out], [*start, test, WhileStep(Pointer(go_on), (step, test))])
    )
    arguments = [full(device, 1, (64, 64)), full(device, 3, (), np.int32)]
    for _ in range(3):
        assert_full(run(arguments)[0], 1 + 3 * 64)
    assert device.graph_stats()["hits"] == 1


def test_algorithms_are_timed_once_per_machine(libraries, new_device, monkeypatch, tmp_path):
    monkeypatch.setenv("FUSELET_CACHE_DIR", str(tmp_path))
    timed, fastest = [], autotune.Autotuner._fastest
    monkeypatch.setattr(
        autotune.Autotuner, "_fastest", lambda *all: timed.append(1) or fastest(*all)
    )

    def multiply_in_a_new_device():
        driver, compiler, blas = libraries()
        suggest = blas.algorithms

        def at_least_two(product, workspace_bytes, count):
            found = suggest(product, workspace_bytes, count)
            return [*found, Algorithm(found[0].data, found[0].workspace_bytes + 256)][:count]

        blas.algorithms = at_least_two
        operands = (Operand(float32, (1, 256, 256), offset=offset) for offset in (0, 4, 64))
        check(new_device(driver, compiler, blas), *operands, bias=Operand(float32, (1, 1, 256)))

    with config.override(deterministic=True):
        multiply_in_a_new_device()
    assert not timed
    multiply_in_a_new_device()
    multiply_in_a_new_device()
    assert len(timed) == 1


def test_preloading_runs_the_candidates_and_leaves_nothing_behind(
    libraries, new_device, monkeypatch, tmp_path
):
    monkeypatch.setenv("FUSELET_CACHE_DIR", str(tmp_path))
    driver, compiler, blas = libraries()
    blas.launcher = mock.Mock(wraps=blas.launcher)
    device, interval = new_device(driver, compiler, blas), sys.getswitchinterval()
    operands = [Operand(float32, (1, 256, 256)) for _ in range(3)]
    before = device.memory_stats()["bytes_in_use"]

    def launchers_made(operands=operands):
        blas.launcher.reset_mock()
        device.runtime.preload([GemmStep(*(x.view for x in operands))] * 2)
        device.runtime.preloader.submit(id, 0).result()
        return blas.launcher.call_count

    with config.override(deterministic=True):
        assert not launchers_made()
    assert launchers_made()
    assert (device.memory_stats()["bytes_in_use"], sys.getswitchinterval()) == (before, interval)
    longer = Operand(float32, (1, 320, 256))  # A short GEMM is not timed at a new length.
    assert not launchers_made([longer, operands[1], longer])
    check(device, *operands)
    assert not launchers_made()


@pytest.mark.parametrize(
    ("dtype", "timed", "untimed"),
    [
        ("bfloat16", [0, 1 << 20, 0, 4], [0]),
        ("float32", [4, 1 << 20, 4], [4]),
        ("int8", [4, 1 << 20, 4], [4]),
    ],
)
def test_only_16_bit_algorithms_give_up_their_counter(dtype, timed, untimed):
    def algorithms(gemm, workspace_bytes, count):
        needs = (4, 1 << 20, 4) if workspace_bytes else (0, 0, 0)
        return [Algorithm(bytes([n]), need) for n, need in enumerate(needs)][:count]

    tuner = autotune.Autotuner(None, mock.Mock(algorithms=algorithms), None, None)
    gemm = Gemm(*[Matrix(dtype, 64, 64, 64, 0, 16)] * 4, 1, False, 0)
    for count, expected in (3, timed), (1, untimed):
        assert [x.workspace_bytes for x in tuner._suggestions(gemm, count)] == expected


def test_a_short_product_is_timed_only_at_its_first_size(
    libraries, new_device, monkeypatch, tmp_path
):
    monkeypatch.setenv("FUSELET_CACHE_DIR", str(tmp_path))
    timed = []
    monkeypatch.setattr(autotune.Autotuner, "_fastest", lambda *all: timed.append(1) or all[-1][0])

    def timings(*sizes):
        """How many products a new device times for each of some plans, by their rows and depth."""
        driver, compiler, blas = libraries()
        suggest = blas.algorithms
        blas.algorithms = lambda *question: (2 * suggest(*question))[: question[-1]]
        device, counts = new_device(driver, compiler, blas), []
        for rows, depth in sizes:
            timed.clear()
            shapes = (1, rows, depth), (1, depth, 256), (1, rows, 256)
            check(device, *(Operand(float32, shape) for shape in shapes))
            counts.append(len(timed))
        return counts

    sizes = (256, 256), (300, 256), (400, 256), (500, 320)
    assert timings(*sizes) == [1, 0, 0, 1]
    assert timings(*sizes) == [0, 0, 0, 0]
    monkeypatch.setattr(autotune, "_SHORT_MICROSECONDS", 0)
    assert timings(*sizes) == [0, 1, 1, 0]


def test_products_are_resized_only_against_their_own_place_in_a_like_plan():
    def products(*sizes):
        shapes = (((1, m, k), (1, k, n), (1, m, n)) for m, k, n in sizes)
        return [GemmStep(*(Operand(float32, shape).view for shape in each)) for each in shapes]

    seen = SeenGemms()
    with config.override(deterministic=True):
        seen.note(products((8, 4, 12), (8, 4, 4)))
    assert seen.note(products((8, 4, 12), (8, 4, 4))) == [False, False]
    assert seen.note(products((9, 4, 12), (9, 4, 4))) == [True, True]
    assert seen.note(products((7, 4, 12), (7, 4, 12))) == [True, False]
    assert seen.note(products((9, 4, 12))) == [False]


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_gemms_that_count_their_tiles_are_right_in_every_replay(new_device, libraries, dtype):
    driver, compiler, blas = libraries()
    is_simulated = isinstance(driver, simulator.Driver)
    if is_simulated:
        blas.algorithms = lambda *_: [Algorithm(bytes(64), 4)]
    driver.clear_first = mock.Mock(wraps=driver.clear_first)
    device, side = new_device(driver, compiler, blas), 400 if is_simulated else 2048
    summed = "int32" if dtype == "int8" else dtype

    def chain(x, w):
        def step(x, _):
            return (jnp.matmul(x, w.T, preferred_element_type=summed) % 3).astype(dtype), None

        return step(*lax.scan(step, step(x, None)[0], length=4))[0]

    generator, compiled = np.random.default_rng(0), fl.jit(chain)
    with config.override(default_device=device, default_matmul_precision=None):
        for _ in range(4):
            x, w = generator.integers(3, size=(2, side, side)).astype(np.float32)
            got = compiled(x.astype(dtype), w.astype(dtype))
            for _ in range(6):
                x = x @ w.T % 3
            np.testing.assert_array_equal(got, x)
    assert device.graph_stats()["misses"] and (driver.clear_first.called or not is_simulated)
