"""Exchanging values between the ranks' hosts. All ranks must call each function together."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np

from fuselet._api.mesh_device import from_every_rank
from fuselet._core import job, pytree
from fuselet._core.array import Array
from fuselet._core.source import located

__all__ = [
    "assert_equal",
    "broadcast_one_to_all",
    "process_allgather",
    "reached_preemption_sync_point",
    "sync_global_devices",
]


def process_allgather(in_tree: Any, tiled: bool = False) -> Any:
    """All ranks' leaves as NumPy arrays: stacked, or with `tiled` concatenated along axis 0.

    A sharded leaf is one array already, and is returned whole.
    """

    def gather(leaf: Any) -> np.ndarray:
        if isinstance(leaf, Array) and not leaf.is_fully_addressable:
            return np.asarray(leaf)
        rows = from_every_rank(np.asarray(leaf))
        return np.concatenate(rows) if tiled and rows.ndim > 1 else rows

    return pytree.tree_map(gather, in_tree)


def broadcast_one_to_all(in_tree: Any, is_source: bool | None = None) -> Any:
    """The leaves of the rank that `is_source`, by default rank 0, as NumPy arrays."""
    sources = [0] if is_source is None else np.flatnonzero(from_every_rank(np.asarray(is_source)))
    if len(sources) != 1:
        raise ValueError(located(f"exactly one rank must be the source, not {len(sources)}."))
    return pytree.tree_map(lambda x: from_every_rank(np.asarray(x))[sources[0], ...], in_tree)


def assert_equal(in_tree: Any, fail_message: str = "") -> None:
    """Raise an `AssertionError` on every rank unless all have the same leaves."""
    for leaf in pytree.flatten(in_tree)[0]:
        first, *others = from_every_rank(np.asarray(leaf))
        for rank, other in enumerate(others, 1):
            if other.tobytes() != first.tobytes() and not np.array_equal(other, first):
                problem = f"rank 0 has {first}, but rank {rank} has {other}."
                raise AssertionError(located(f"{fail_message} {problem}".strip()))


def sync_global_devices(name: str) -> None:
    """Wait until every rank has come here with the same name."""
    if job.current.size > 1:
        assert_equal(np.uint32(zlib.crc32(name.encode())), f"Not all ranks are at {name!r}:")


def reached_preemption_sync_point(step_id: int) -> bool:
    """Always False: fuselet listens for no notice of preemption."""
    return False


def __dir__() -> list[str]:
    return __all__
