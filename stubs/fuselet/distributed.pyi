# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Sequence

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
    """As `parallel.initialize`. `local_device_ids` chooses this rank's one GPU."""

def is_initialized() -> bool:
    """Whether this process has joined its job."""

def shutdown() -> None:
    """Wait until every rank has come here. The connections close when the process exits."""

__all__ = ["initialize", "is_initialized", "shutdown"]
