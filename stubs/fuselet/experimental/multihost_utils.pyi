# Generated from the source by `make stubs`. Do not edit.
from typing import Any

def assert_equal(in_tree: Any, fail_message: str = "") -> None:
    """Raise an `AssertionError` on every rank unless all have the same leaves."""

def broadcast_one_to_all(in_tree: Any, is_source: bool | None = None) -> Any:
    """The leaves of the rank that `is_source`, by default rank 0, as NumPy arrays."""

def process_allgather(in_tree: Any, tiled: bool = False) -> Any:
    """All ranks' leaves as NumPy arrays: stacked, or with `tiled` concatenated along axis 0."""

def reached_preemption_sync_point(step_id: int) -> bool:
    """Always False: fuselet listens for no notice of preemption."""

def sync_global_devices(name: str) -> None:
    """Wait until every rank has come here with the same name."""

__all__ = [
    "assert_equal",
    "broadcast_one_to_all",
    "process_allgather",
    "reached_preemption_sync_point",
    "sync_global_devices",
]
