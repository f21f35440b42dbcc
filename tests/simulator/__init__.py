"""A GPU made of host memory, on which the real compiler and runtime run unchanged.

g++ builds each kernel with `twins` in place of the hardware headers, and `native` runs its threads
as fibres. Overruns, misaligned vectors and deadlocks raise `SimulationError`; a missing barrier or
a read of fresh memory gives wrong values. Timing, and races between streams, are not modelled.
"""

from fuselet._compiler.plan import Target
from fuselet._cuda.device import CudaDevice
from simulator.blas import Blas
from simulator.driver import Driver
from simulator.errors import SimulationError
from simulator.function import Order
from simulator.nvrtc import Compiler
from simulator.steps import run_steps

__all__ = ["SMALL", "Blas", "Compiler", "Driver", "Order", "SimulationError", "device", "run_steps"]

# Few SMs, so that small arrays already make blocks loop.
SMALL = Target(sm_count=4)


def device(target=SMALL, **options):
    """A new `CudaDevice` over the fakes. The options are those of `Driver`."""
    driver = Driver(target, **options)
    return CudaDevice(driver, Compiler(), Blas(driver))
