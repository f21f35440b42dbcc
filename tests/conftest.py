"""One suite for three backends: `FUSELET_DEVICE=cpu|gpu` picks a real one, `--simulate` the third.

On a GPU, real or simulated, float32 products run at full precision unless a test asks otherwise,
so that one tolerance serves every backend.
"""

import os
import random
from contextlib import ExitStack
from functools import cache
from unittest import mock

import hypothesis
import pytest

from fuselet._core import config as settings
from fuselet._cuda.discovery import find_devices
from fuselet._cuda.libraries.older import planned_target

# JAX is only a reference, and would take most of a GPU's memory.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ.setdefault("FUSELET_DEVICE", "")  # So that fuselet does not follow it in subprocesses.
# Tests plant bugs in the compiler and watch it at work, which a plan from the disk would undo.
os.environ["FUSELET_PLAN_CACHE"] = "0"

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    group = parser.getgroup("fuselet")
    group.addoption("--simulate", action="store_true", help="default to a simulated GPU")
    group.addoption(
        "--reverse",
        action="append",
        default=[],
        choices=("threads", "blocks"),
        help="have the simulator run these last to first",
    )
    group.addoption(
        "--sample",
        type=float,
        default=1.0,
        metavar="FRACTION",
        help="keep a seeded fraction of the tests marked `table`",
    )


@cache
def _real_gpu(config):
    if config.option.simulate or os.environ.get("FUSELET_DEVICE") == "cpu":
        return None
    gpu = next(iter(find_devices()), None)
    if gpu is None and os.environ.get("FUSELET_DEVICE") == "gpu":
        pytest.fail("FUSELET_DEVICE=gpu, but no GPU was found")
    return gpu


@cache
def _simulated_gpu(config):
    import simulator

    reverse = config.option.reverse
    order = simulator.Order("threads" in reverse, "blocks" in reverse)
    return simulator.device(planned_target(simulator.SMALL), order=order)


def pytest_configure(config):
    if not 0 <= config.option.sample <= 1:
        raise pytest.UsageError("--sample takes a fraction between 0 and 1")
    if config.option.simulate:
        settings.update(default_device=_simulated_gpu(config))
    if config.option.simulate or os.environ.get("FUSELET_DEVICE") == "gpu":
        settings.update(default_matmul_precision="highest")


def pytest_collection_modifyitems(config, items):
    def is_dropped(item):
        # Seeded by the name, so that a new test does not change which of the others are kept.
        in_table = item.get_closest_marker("table")
        return in_table and random.Random(item.nodeid).random() >= config.option.sample

    dropped = set(filter(is_dropped, items))
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and _real_gpu(item.config) is None:
        pytest.skip("needs a real GPU")


@pytest.fixture
def tune(cuda_device):
    """Sets fields of the GPU's `Tuning` for the rest of the test."""
    from compiler.planning import tuned

    with ExitStack() as stack:
        yield lambda **thresholds: stack.enter_context(tuned(cuda_device, **thresholds))


@pytest.fixture
def launched_loops():
    """No loop becomes one kernel, as none does whose steps are large."""
    with mock.patch(
        "fuselet._compiler.loop_kernels.select.plan_loop", return_value="it is told to"
    ):
        yield


@pytest.fixture
def cuda_device(pytestconfig):
    """The real GPU if there is one, else the simulated one. It is the test's default device."""
    device = _real_gpu(pytestconfig) or _simulated_gpu(pytestconfig)
    with settings.override(default_device=device, default_matmul_precision="highest"):
        yield device
