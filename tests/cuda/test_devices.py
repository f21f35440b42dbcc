"""`fuselet.cuda`, and several GPUs in one process."""

import gc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
import simulator
from fuselet import cuda, data, profiler
from fuselet._api import devices as registry
from fuselet._cuda.device import LazyDevice
from fuselet._cuda.libraries.errors import UnusableGpuError
from simulator.driver import contexts
from simulator.errors import require

VALUES = np.linspace(0, 1 / 64, 128**2, dtype=np.float32).reshape(128, 128)
NEED_A_CONTEXT = (
    "allocate allocate_pinned begin_capture create_event create_stream free has_happened "
    "instantiate launch_graph load map memory record reserve submit synchronize synchronize_all "
    "tensor_map unmap wait"
)


class StrictDriver(simulator.Driver):
    """It refuses work unless its context is the current one."""

    has_context = False

    def push(self):
        self.has_context = True
        super().push()

    def __getattribute__(self, name):
        found = super().__getattribute__(name)
        if name not in NEED_A_CONTEXT.split():
            return found

        def checked(*args, **kwargs):
            require(self.is_current(), f"{name} in another context")
            return found(*args, **kwargs)

        return checked


@pytest.fixture
def pair(monkeypatch):
    drivers = [StrictDriver(simulator.SMALL, ordinal=ordinal) for ordinal in range(2)]
    found = tuple(LazyDevice(x, simulator.Compiler(), simulator.Blas(x)) for x in drivers)
    monkeypatch.setattr(registry, "_gpus", lambda: found)
    monkeypatch.setattr(contexts, "stack", [])
    with fl.default_device(found[0]), fl.default_matmul_precision("highest"):
        yield found


def test_a_gpu_describes_itself(cuda_device):
    assert cuda.is_available() and cuda.device_count() >= 1
    assert cuda.current_device() is cuda_device
    found = cuda.device_properties()
    assert found == cuda.device_properties(0) == cuda.device_properties(cuda_device)
    assert found.name == cuda_device.device_kind and found.multiprocessor_count > 0
    assert found.compute_capability == cuda.compute_capability() >= (8, 0)
    assert found.total_memory == pytest.approx(cuda.memory_stats()["bytes_limit"], rel=0.05)
    assert list(cuda.versions()) == ["driver", "nvrtc", "cublaslt", "nccl"]
    assert float(cuda.versions()["driver"]) >= 13


def test_memory_statistics(cuda_device):
    size = 40 * 2**20
    gc.collect()
    cuda.empty_cache()
    cuda.reset_peak_memory_stats()
    before = cuda.memory_stats()
    fl.device_put(np.zeros(size, np.uint8))
    cuda.synchronize()
    grown = {name: count - before[name] for name, count in cuda.memory_stats().items()}
    assert (grown["bytes_in_use"], grown["num_allocs"]) == (0, 1)
    assert grown["peak_bytes_in_use"] == grown["bytes_reserved"] == size
    cuda.reset_peak_memory_stats()
    cuda.empty_cache()
    assert cuda.memory_stats() == before | {"num_allocs": before["num_allocs"] + 1}


def test_without_a_gpu(monkeypatch):
    def unusable():
        raise UnusableGpuError("no NVRTC")

    monkeypatch.setattr(registry, "_gpus", lambda: ())
    with fl.default_device("cpu"):
        assert not cuda.is_available() and cuda.device_count() == 0
        cuda.empty_cache()
        with pytest.raises(RuntimeError, match="No NVIDIA GPU"):
            cuda.memory_stats()
        monkeypatch.setattr(registry, "_gpus", unusable)
        with pytest.warns(RuntimeWarning, match="no NVRTC"):
            assert not cuda.is_available()


@pytest.mark.parametrize("device", [2, -1, "gpu:0", True, fl.devices("cpu")[0]])
def test_what_is_not_a_gpu_is_refused(pair, device):
    with pytest.raises(ValueError, match="no GPU|expected a GPU"):
        cuda.memory_stats(device)


def test_only_a_gpu_that_is_used_gets_a_context(pair):
    assert fl.devices() == fl.devices("gpu") == list(pair) and cuda.device_count() == 2
    assert cuda.device_properties(0).name == "Simulated GPU"
    with profiler.profile() as p, profiler.timer("all"), fl.default_device(pair[1]):
        assert cuda.current_device() is pair[1] is xp.exp(VALUES).device
    cuda.empty_cache()
    assert [gpu.driver.has_context for gpu in pair] == [False, True]
    assert "gpu:1" in p.report() and "gpu:0" not in p.report()


def test_starting_a_gpu_keeps_a_target_that_was_replaced(pair):
    target = pair[0].target = replace(pair[0].target, sm_count=3)
    assert not pair[0].started
    assert float(xp.ones(4).sum()) == 4
    assert pair[0].started and pair[0].target is target


def test_arrays_move_and_work_follows_them(pair):
    x = fl.device_put(VALUES)
    y = fl.device_put(x, pair[1])
    assert [z.device for z in (x, y, y * y, x + y)] == [pair[0], pair[1], pair[1], pair[0]]
    np.testing.assert_array_equal(x + y, 2 * VALUES)
    assert fl.dlpack.from_dlpack(y).device is pair[1]


def test_calls_that_alternate_each_have_their_context(pair):
    power = fl.jit(lambda x: x @ x @ x @ x @ x @ x)

    def alternate():
        arrays = [fl.device_put(VALUES, gpu) for gpu in pair]
        for _ in range(8):  # Enough for the inlined path, shortcuts and graphs.
            results = [(power(x), x * x) for x in arrays]
        cuda.empty_cache()
        for (product, square), gpu in zip(results, pair, strict=True):
            assert product.device is square.device is gpu
            np.testing.assert_allclose(product, np.linalg.matrix_power(VALUES, 6), rtol=1e-4)
            np.testing.assert_array_equal(square, VALUES**2)

    def in_thread(_):
        with fl.default_device(pair[0]), fl.default_matmul_precision("highest"):
            alternate()

    alternate()
    assert all(gpu.graph_stats()["hits"] for gpu in pair)
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(in_thread, range(2)))


def test_a_callback_may_use_another_gpu(pair):
    def elsewhere(values):
        there = fl.device_put(values, pair[1])
        return np.asarray(there * there)

    f = fl.jit(lambda x: fl.pure_callback(elsewhere, x, x) + 1)
    np.testing.assert_array_equal(f(fl.device_put(VALUES)), VALUES**2 + 1)


def every_kind_of_call(after_each):
    """Eager calls, graphs, transfers, new memory and a loader. Each is checked."""
    power, x = fl.jit(lambda x: x @ x @ x @ x @ x @ x), fl.device_put(VALUES)
    for _ in range(4):
        after_each()
        squares = [x * x for _ in range(40)]  # Some need new memory.
        after_each()
        np.testing.assert_allclose(power(x), np.linalg.matrix_power(VALUES, 6), rtol=1e-4)
        after_each()
        np.testing.assert_allclose(x - x.mean(), VALUES - VALUES.mean(), atol=1e-6)
        np.testing.assert_array_equal(squares[-1].block_until_ready(), VALUES**2)
        after_each()
        ((rows,),) = data.DataLoader(data.TensorDataset(VALUES), 128, shuffle=False)
        np.testing.assert_array_equal(fl.dlpack.from_dlpack(rows, copy=True), VALUES)
        cuda.empty_cache()
    after_each()


def test_another_librarys_context_is_worked_around_and_left_current(pair):
    every_kind_of_call(lambda: None)
    contexts.stack[-1] = "theirs"  # As torch.cuda.set_device does.
    seen = set()
    every_kind_of_call(lambda: seen.add(tuple(contexts.stack)))
    assert seen == {("theirs",)}


def test_a_second_gpu_does_not_become_current_for_other_libraries(pair):
    seen = set()
    with fl.default_device(pair[1]):
        every_kind_of_call(lambda: seen.add(tuple(contexts.stack)))
    assert seen == {()}


def test_a_callback_finds_its_callers_context_and_may_change_it(pair):
    def switch(values):
        seen.append(contexts.stack[-1])
        contexts.stack[-1] = len(seen)
        return values

    f, seen = fl.jit(lambda x: fl.pure_callback(switch, x, 2 * x) + 1), []
    for _ in range(3):
        np.testing.assert_array_equal(f(VALUES), 2 * VALUES + 1)
    assert (seen, contexts.stack) == ([pair[0].driver, 1, 2], [3])


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["another", "none"])
def test_the_real_driver_under_a_changed_context(cuda_device, kind):
    cu = pytest.importorskip("cuda.bindings.driver")

    def check():
        assert int(cu.cuCtxGetCurrent()[1]) in allowed

    x = fl.device_put(VALUES)
    every_kind_of_call(lambda: None)
    ours = cu.cuCtxGetCurrent()[1]
    if kind == "another":
        status, theirs = cu.cuCtxCreate(None, 0, cu.cuDeviceGet(cuda_device.id)[1])
        assert not status
        allowed = {int(theirs)}
    else:
        cu.cuCtxPopCurrent()
        allowed = {0, int(ours)}
    try:
        np.testing.assert_array_equal(x * x, VALUES**2)  # A launch comes before any other call.
        every_kind_of_call(check)
    finally:
        if kind == "another":
            cu.cuCtxDestroy(theirs)
