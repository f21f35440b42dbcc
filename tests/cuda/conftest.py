import pytest

import simulator
from fuselet._cuda.device import CudaDevice


@pytest.fixture
def libraries(cuda_device):
    """A function that makes a driver, a compiler and a BLAS of the same kind as the device's."""

    def make():
        if isinstance(cuda_device.runtime.gpu.driver, simulator.Driver):
            driver = simulator.Driver(simulator.SMALL)
            return driver, simulator.Compiler(), simulator.Blas(driver)
        from fuselet._cuda.libraries import cublaslt, driver

        return driver.Driver(), cuda_device.compiler, cublaslt.Blas()

    return make


@pytest.fixture
def new_device(libraries, monkeypatch):
    """A function that makes a device with nothing allocated, from the environment as it then is."""
    monkeypatch.delenv("FUSELET_SEPARATE_BUFFERS", raising=False)
    monkeypatch.delenv("FUSELET_GRAPHS", raising=False)
    made = []

    def make(*given):
        made.append(CudaDevice(*(given or libraries())))
        return made[-1]

    yield make
    for device in made:
        device.runtime.finish_warming()
        device.empty_cache()


@pytest.fixture
def device(new_device):
    return new_device()
