"""JAX's names for joining a job. `parallel.initialize` does the work."""

from __future__ import annotations

from collections.abc import Sequence

from fuselet._api.mesh_device import barrier
from fuselet._core import job
from fuselet.parallel._launch import join

__all__ = ["initialize", "is_initialized", "shutdown"]


def initialize(
    coordinator_address: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
    local_device_ids: int | Sequence[int] | None = None,
    cluster_detection_method: str | None = None,
    initialization_timeout: int = 300,
    heartbeat_timeout_seconds: int = 100,
    shutdown_timeout_seconds: int = 300,
    coordinator_bind_address: str | None = None,
    slice_index: int | None = None,
    partition_index: int | None = None,
) -> None:
    """As `parallel.initialize`. `local_device_ids` chooses this rank's one GPU.

    The launcher is always detected, and a rank waits for the others for at least 600 seconds. The
    other options concern JAX's coordination service, and change nothing.
    """
    ids = [local_device_ids] if isinstance(local_device_ids, int) else local_device_ids
    join(coordinator_address, num_processes, process_id, max(initialization_timeout, 600), ids)


def is_initialized() -> bool:
    """Whether this process has joined its job."""
    return job.current.joined


def shutdown() -> None:
    """Wait until every rank has come here. The connections close when the process exits."""
    barrier()


def __dir__() -> list[str]:
    return __all__
