"""The fakes have the methods of the real classes, and are as strict as the real libraries."""

import ctypes
import inspect
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import simulator
from fuselet._compiler.plan import Launch, Scalar, TensorMap
from fuselet._core import dtypes
from fuselet._cuda.launch import named_kernel
from fuselet._cuda.libraries.errors import OutOfMemoryError
from fuselet._cuda.libraries.gemm import Gemm, Matrix
from simulator import SimulationError

ADD = named_kernel(
    "add",
    """extern "C" void cudaGraphSetConditional(u64, u32);
    extern "C" __global__ void KERNEL(int* total, i64 amount, u64 condition) {
      *total += amount;
      if (condition) cudaGraphSetConditional(condition, *total < 10);
    }""",
)


@pytest.fixture
def driver():
    return simulator.Driver(simulator.SMALL, memory_bytes=2**20)


def put(driver, values):
    address = driver.allocate(values.nbytes)
    driver.upload(address, values.ctypes.data, values.nbytes, 0)
    return address


def get(driver, address, shape=(), dtype=np.int32):
    values = np.empty(shape, dtype)
    driver.download(values.ctypes.data, address, values.nbytes, 0)
    return values


def add(driver, stream, *arguments):
    """Launch `ADD`, and then spoil the memory that its arguments were in."""
    module = driver.load(simulator.Compiler().compile([ADD], "sm_90a"))
    step = Launch(ADD, (1, 1, 1), 1, tuple(Scalar("q", value) for value in arguments))
    values = np.array(arguments, np.int64)
    addresses = values.ctypes.data + np.arange(0, 24, 8)
    driver.launcher(driver.function(module, ADD.name), step, False)(addresses.ctypes.data, stream)
    values[:] = 0


@pytest.mark.parametrize(
    ("module", "name"), [("driver", "Driver"), ("nvrtc", "Compiler"), ("blas", "Blas")]
)
def test_a_fake_has_every_method_of_the_real_class(module, name):
    real = getattr(pytest.importorskip(f"fuselet._cuda.{module}"), name)
    for method, function in inspect.getmembers(real, inspect.isfunction):
        if not method.startswith("_"):
            fake = inspect.signature(getattr(getattr(simulator, name), method))
            assert list(fake.parameters) == list(inspect.signature(function).parameters), method


def test_memory_runs_out_and_is_gone_once_freed(driver):
    address = driver.allocate(2**20)
    with pytest.raises(OutOfMemoryError):
        driver.allocate(1)
    driver.free(address)
    with pytest.raises(SimulationError, match="out of bounds"):
        get(driver, address)


def test_only_the_mapped_part_of_a_range_can_be_used(driver):
    page = driver.page_bytes
    start = driver.reserve(4 * page)
    driver.map(start, page)
    driver.map(start + page, page)
    driver.fill(start, 7, 4, page // 2, 0)
    assert get(driver, start + page) == 7
    driver.unmap(start + page, page)
    with pytest.raises(SimulationError, match="out of bounds"):
        add(driver, 0, start + page, 1, 0)


def test_a_graph_freezes_its_arguments_until_it_is_updated(driver):
    total, stream = put(driver, np.int32([0])), driver.create_stream()

    def capture(*amounts):
        driver.begin_capture(stream)
        for amount in amounts:
            add(driver, stream, total, amount, 0)
        return driver.end_capture(stream)

    executable = driver.instantiate(capture(3))
    assert get(driver, total) == 0
    driver.launch_graph(executable, stream)
    assert not driver.update(executable, capture(1, 2))
    assert driver.update(executable, capture(100))
    driver.launch_graph(executable, stream)
    assert get(driver, total) == 103


@pytest.mark.parametrize(("branches", "expected"), [(None, 13), (2, 9)])
def test_conditional_nodes(driver, branches, expected):
    total = put(driver, np.int32([0]))
    outer, inner = driver.create_stream(), driver.create_stream()
    driver.begin_capture(outer)
    condition = driver.create_condition(outer)
    add(driver, outer, total, 1, condition)
    for number, body in enumerate(driver.add_conditional(outer, condition, branches)):
        driver.begin_capture(inner, body)
        add(driver, inner, total, 4 * (number + 1), condition)
        driver.end_capture(inner)
    driver.launch_graph(driver.instantiate(driver.end_capture(outer)), outer)
    assert get(driver, total) == expected


def test_the_rules_of_capture(driver):
    total, event = driver.allocate(4), driver.create_event()
    main, side = driver.create_stream(), driver.create_stream()
    driver.begin_capture(main)
    for forbidden in (driver.allocate, driver.free, driver.synchronize):
        with pytest.raises(SimulationError, match="while capturing"):
            forbidden(total)
    driver.record(event, main)
    driver.wait(side, event)
    driver.fill(total, 0, 4, 1, side)
    with pytest.raises(SimulationError, match="did not rejoin"):
        driver.end_capture(main)


def test_a_tensor_map_is_checked_and_starts_with_its_address(driver):
    def layout(width):
        return TensorMap(None, dtypes.bfloat16, (128, 8), (256,), (width, 8))

    assert ctypes.c_uint64.from_buffer_copy(driver.tensor_map(layout(64), 4096)).value == 4096
    with pytest.raises(SimulationError, match="no wider than the swizzle"):
        driver.tensor_map(layout(128), 4096)


def test_a_gemm_is_column_major_with_a_bias_for_each_row(driver):
    a, b, c, bias = (
        np.random.default_rng(0).integers(-3, 4, shape).astype(np.float32)
        for shape in [(3, 4), (2, 5, 4), (2, 5, 3), (3,)]
    )
    result = Matrix("float32", 3, 5, 3, 15, 4)
    operands = Matrix("float32", 4, 3, 4, 0, 4, True), Matrix("float32", 4, 5, 4, 20, 4)
    gemm, blas = Gemm(*operands, result, result, 2, True, 4), simulator.Blas(driver)
    (algorithm,) = blas.algorithms(gemm, 1024, 8)
    *inputs, out, bias_at = (put(driver, values) for values in (a, b, c, bias))
    blas.launcher(gemm, algorithm, 1)(*inputs, out, out, bias_at, driver.allocate(1024), 0)
    expected = b @ a.T + c + bias
    np.testing.assert_array_equal(get(driver, out, c.shape, c.dtype), expected)
    assert not blas.algorithms(gemm._replace(d=result._replace(leading=2)), 1024, 8)


def test_a_script_runs_with_the_simulator_as_its_default_device(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys\n"
        "from fuselet._core.device import default_device\n"
        "print(__name__, sys.argv[1:], default_device().device_kind)"
    )
    command = [sys.executable, "-m", "simulator", script, "--steps", "3"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parent.parent, text=True)
    assert printed == "__main__ ['--steps', '3'] Simulated GPU\n"
