"""What the caller, or another thread, may do while the GPU's work is still queued."""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
import simulator
from fuselet import data, lax
from fuselet.dlpack import from_dlpack

PATIENCE = 20  # Seconds, after which a wait is taken for a deadlock.


class LateDriver(simulator.Driver):
    """A GPU that is always behind: it runs nothing until the host waits for it."""

    def __init__(self):
        super().__init__(simulator.SMALL)
        self._queued = []

    def enqueue(self, stream, kind, work):
        if stream in self._captures:
            super().enqueue(stream, kind, work)
        else:
            self._queued.append(work)

    def upload(self, destination, host, nbytes, stream):
        if isinstance(host, int) and not self._pinned.holds(host):
            host = ctypes.string_at(host, nbytes)
        super().upload(destination, host, nbytes, stream)

    def synchronize(self, stream=0):
        while self._queued:
            self._queued.pop(0)()

    synchronize_all = synchronize_event = synchronize


@pytest.fixture
def behind(cuda_device, new_device):
    """A default device, and a function that makes sure that it is busy for a while."""
    if isinstance(cuda_device.driver, simulator.Driver):
        driver = LateDriver()
        with fl.default_device(
            device := new_device(driver, cuda_device.compiler, simulator.Blas(driver))
        ):
            yield device, lambda: None
    else:
        step, start = fl.jit(lambda a: a @ a * 2**-13), xp.ones((8192, 8192), xp.bfloat16)
        yield cuda_device, lambda: [step(start).shape for _ in range(30)]


def pinned_ones(device, count):
    with device.runtime.gpu.locked():
        block = device.runtime.pinned.allocate(4 * count)
    values = np.ctypeslib.as_array((ctypes.c_int32 * count).from_address(block.address))
    values[:] = 1
    return values, block


identity = fl.jit(lambda x: x + 0)
UPLOADS = {
    "array": xp.array,
    "device_put": fl.device_put,
    "argument": identity,
    "operand": lambda host: xp.zeros((), xp.int32) + host,
    "dlpack": lambda host: from_dlpack(host, device=fl.devices()[0]),
}


@pytest.mark.parametrize("count", [1, 2**14, 2**14 + 1, 2**20 + 1])
@pytest.mark.parametrize("path", UPLOADS)
def test_pinned_memory_has_been_read_when_an_upload_returns(behind, path, count):
    device, occupy = behind
    host, _block = pinned_ones(device, count)
    for _ in range(2):  # The first round waits for compilation and for new memory.
        host[:] = 1
        occupy()
        x = UPLOADS[path](host)
        host[:] = 2
        np.testing.assert_array_equal(x, np.ones(count))
        del x


def test_a_callback_may_return_pinned_memory_that_is_then_reused(behind):
    host, _block = pinned_ones(behind[0], 8)
    x = fl.jit(lambda: fl.pure_callback(lambda: host, host) + 1)()
    host[:] = 5
    assert x.tolist() == [2] * 8


@pytest.mark.parametrize(
    ("layout", "copy"),
    [
        ({}, True),
        ({"shape": (16,), "strides": (8,)}, None),
        ({"shape": (16,), "offset": 4}, None),
        ({"shape": (16,), "typestr": "<i8"}, None),
    ],
    ids=["asked for", "strided", "misaligned", "narrowed"],
)
def test_an_import_that_copies_has_read_its_producer_when_it_returns(behind, layout, copy):
    device, occupy = behind
    host, block = pinned_ones(device, 32)  # The GPU can read it, and the host overwrite it at once.
    interface = {"version": 3, "shape": (32,), "typestr": "<i4", "stream": None} | layout
    interface["data"] = block.address + layout.get("offset", 0), False
    for _ in range(2):
        host[:] = 0
        occupy()
        x = from_dlpack(SimpleNamespace(__cuda_array_interface__=interface), copy=copy)
        host[:] = 7
        assert not np.asarray(x).any()


def centred(x):
    """It has temporaries, and enough steps for a graph."""
    for _ in range(3):
        x = xp.sort(x - x.mean())
    return x


def around(callback):
    """A function that keeps a temporary across a callback, and returns 3 times its argument."""

    def function(x):
        kept = lax.optimization_barrier(2 * x)
        return kept + fl.pure_callback(callback, x, kept) / 2

    return fl.jit(function)


def in_thread(device, function):
    def run(*args):
        with fl.default_device(device):
            return function(*args)

    return run


def test_a_callback_may_wait_for_a_thread_that_uses_the_gpu(device):
    other, x = fl.jit(centred), np.arange(1001, dtype=np.float32)

    def work():
        device.empty_cache()
        return np.asarray(other(x[::-1]))

    def callback(values):
        found = pool.submit(in_thread(device, work)).result(PATIENCE)
        np.testing.assert_allclose(found, x - 500, atol=1e-2)
        return values

    with fl.default_device(device), ThreadPoolExecutor(1) as pool:
        f = around(callback)
        for _ in range(4):
            np.testing.assert_array_equal(f(x), 3 * x)


def test_callbacks_that_end_in_any_order_keep_their_temporaries_in_bounded_memory(device):
    """Two threads take turns, so each call starts while the other thread is in its callback."""
    turns, rounds, size = [threading.Semaphore(0) for _ in range(2)], 8, 2**19

    def callback(values):
        own = int(values[0]) // 2 % 2
        turns[1 - own].release()
        assert turns[own].acquire(timeout=PATIENCE)
        return values

    def take_turns(own):
        if own:
            assert turns[own].acquire(timeout=PATIENCE)
        for value in range(own, 2 * rounds, 2):
            assert (np.asarray(f(np.full(size, value, np.float32))) == 3 * value).all()
        turns[1 - own].release()

    f, arena = around(callback), device.runtime.arena
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(in_thread(device, take_turns), range(2)))
    assert 0 < arena.top - arena.floor <= 6 * 4 * size


@pytest.mark.parametrize("profiled", [False, True])
def test_a_callback_may_take_batches_from_a_loader(cuda_device, profiled):
    rows = data.TensorDataset(np.arange(40, dtype=np.float32))
    batches, row = iter(data.DataLoader(rows, 4, shuffle=False)), fl.ShapeDtypeStruct((4,), "f4")
    take = lambda i: fl.pure_callback(lambda i: np.asarray(next(batches)[0]), row, i).sum()
    totals = []
    run = lambda: totals.append(lax.map(take, xp.arange(8)).sum())
    cuda_device.profile(run) if profiled else run()
    assert totals == [496]
