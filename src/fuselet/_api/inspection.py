"""Showing how an array is sharded, also where the partitioner decides that."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from fuselet._core import job, pytree
from fuselet._core.array import Array, as_array
from fuselet._core.sharding import Sharding
from fuselet._core.source import located
from fuselet._core.tracer import Tracer
from fuselet._spmd.shards import Inspect


def inspect_array_sharding(value: Any, *, callback: Callable[[Sharding], object]) -> None:
    """Call `callback` with each leaf's sharding. Under `jit` it is called once, when compiling."""
    for x in map(as_array, pytree.flatten(value)[0]):
        if isinstance(x, Tracer) and job.current.size > 1:
            Inspect(callback).bind(x)
        else:
            callback(x.sharding)


def visualize_array_sharding(arr: Array, **options: Any) -> None:
    """Print a grid of the blocks of a vector or a matrix, each with the devices that hold it.

    JAX's `options` for size and colour change nothing.
    """
    if not 1 <= arr.ndim <= 2:
        raise ValueError(located(f"only a vector or a matrix can be drawn, not {arr.type}."))

    def draw(sharding: Sharding) -> None:
        grid: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for device, index in sharding.devices_indices_map(arr.shape).items():
            row, column = (0, *(part.start or 0 for part in index))[-2:]
            grid[row][column].append(device.id)
        name = arr.device.platform.upper()
        rows = [
            [f"{name} {','.join(map(str, sorted(ids)))}" for _, ids in sorted(row.items())]
            for _, row in sorted(grid.items())
        ]
        width = max(len(cell) for row in rows for cell in row) + 2
        rule = "+" + ("-" * width + "+") * len(rows[0])
        lines = (f"|{'|'.join(cell.center(width) for cell in row)}|\n{rule}" for row in rows)
        print(rule, *lines, sep="\n")

    inspect_array_sharding(arr, callback=draw)
