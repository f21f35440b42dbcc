"""Long runs, many threads and Ctrl-C, on the GPU's compiler and runtime."""

import gc
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from compiler.planning import plan_of
from fuselet._compiler.kernel_ir import expression, index
from fuselet._core.source import is_users_file
from fuzzing.cases import clear_bounded_caches

PLACES = ["fuselet/_", "_core/config", "_core/interpreter"]
PLACES += [f"_cuda/{name}" for name in ("", "kernels", "replay", "graphs", "gpu", "allocator")]


def loss(weights, batch):
    for weight in weights:
        batch = xp.tanh(batch @ weight)
    return (batch**2).mean()


def new_step():
    def step(weights, batch):
        value, gradients = fl.value_and_grad(loss)(weights, batch)
        return [w - 0.1 * g for w, g in zip(weights, gradients, strict=True)], value

    return fl.jit(step, donate_argnums=0, inline=True)


def new_weights():
    return [xp.asarray(np.eye(24, dtype=np.float32) * scale) for scale in (1, 2)]


def batches(rows=8, seed=0):
    numbers = np.random.default_rng(seed)
    return (numbers.standard_normal((rows, 24), np.float32) for _ in itertools.count())


def train(step, count, rows=8):
    """The losses, which stay on the device, so that replay has to give arrays slots."""
    weights, losses = new_weights(), []
    for batch in itertools.islice(batches(rows), count):
        weights, value = step(weights, kept := xp.asarray(batch))
        losses.append((value, kept))
    return [float(value) for value, _ in losses]


def host_blocks():
    gc.collect()
    return sys.getallocatedblocks()


@pytest.mark.parametrize("steps", [300, pytest.param(10_000, marks=pytest.mark.gpu)])
def test_training_on_fresh_batches_leaks_nothing(cuda_device, steps):
    step, weights, fresh = new_step(), new_weights(), batches()

    def usage_after(count):
        nonlocal weights
        for batch in itertools.islice(fresh, count):
            weights, value = step(weights, batch)
            float(value)
        blocks, stats = host_blocks(), cuda_device.memory_stats()
        return blocks, stats["bytes_in_use"], stats["bytes_reserved"]

    (blocks, *device), (blocks_later, *device_later) = usage_after(100), usage_after(steps)
    assert device_later == device
    assert blocks_later - blocks < 200 + steps // 20  # Python's own free lists fill slowly.


def test_the_compiler_forgets_the_indices_of_old_shapes():
    def interned_after(sizes):
        for size in sizes:
            plan_of(lambda n=size: fl.jit(lambda x: x.T.ravel()[::3] * 2)(xp.zeros((n, 7))))
        clear_bounded_caches()
        gc.collect()
        return [len(kind._known) for kind in (index.Term, index.Index, expression.Expression)]

    before = interned_after(range(10, 15))
    assert np.less_equal(interned_after(range(15, 100)), before).all()


@contextmanager
def hasty_switching():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        yield
    finally:
        sys.setswitchinterval(before)


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_eight_threads_compile_and_call_at_once(cuda_device, backend):
    shared, start = new_step(), threading.Barrier(8)
    device = cuda_device if backend == "gpu" else "cpu"

    def work(number):
        with fl.default_device(device), fl.default_matmul_precision("highest"):
            start.wait()
            return train(shared if number < 4 else new_step(), 8, rows=8 << number % 2)

    with hasty_switching(), ThreadPoolExecutor(8) as pool:
        found = list(pool.map(work, range(8)))
    with fl.default_device("cpu"):
        expected = [train(new_step(), 8, rows) for rows in (8, 16)]
    np.testing.assert_allclose(found, expected * 4, rtol=1e-4)


def test_threads_agree_on_interned_indices():
    def make(_):
        return [index.counter("contested", size) * 3 // 2 for size in range(2, 1500)]

    with hasty_switching(), ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(make, range(4))
    assert all(a is b for other in others for a, b in zip(first, other, strict=True))


def interrupted(function, moment, within):
    """Raise KeyboardInterrupt where Python would see a signal: on entering or leaving a call.

    Only the library's files under `within` count. Returns how many moments there were.
    """
    moments = itertools.count()

    def strike(frame, event, _):
        code = frame.f_code
        if event not in ("call", "c_return") or is_users_file(code.co_filename):
            return
        # Python itself drops an exception in a finaliser.
        if within in code.co_filename and code.co_name != "__del__" and next(moments) == moment:
            raise KeyboardInterrupt

    sys.setprofile(strike)
    try:
        function()
    except KeyboardInterrupt:
        return None
    finally:
        sys.setprofile(None)
    return next(moments)


def usable_from_another_thread(device):
    free = []
    lock = device.runtime.gpu.lock
    thread = threading.Thread(
        target=lambda: free.append(lock.acquire(timeout=5) and not lock.release())
    )
    thread.start()
    thread.join()
    return free == [True]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("within", PLACES)
def test_ctrl_c_leaves_the_function_and_the_device_usable(cuda_device, within):
    expected = train(new_step(), 7)
    total = interrupted(lambda: train(new_step(), 7), -1, within)
    for moment in np.unique(np.linspace(0, total - 1, 6, dtype=int)):
        step = new_step()
        interrupted(lambda step=step: train(step, 7), moment, within)
        assert train(step, 7) == expected, moment
        assert gc.isenabled() and usable_from_another_thread(cuda_device)
