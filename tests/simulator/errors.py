"""What the simulator raises."""

from fuselet._cuda.libraries.errors import CudaError


class SimulationError(CudaError):
    """A real GPU would have faulted, hung or refused here."""


def require(condition, message):
    if not condition:
        raise SimulationError(message)
