"""Arranging devices for a `Mesh`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuselet._api.devices import devices as all_devices
from fuselet._core.mesh import misfit

__all__ = ["create_device_mesh"]


def create_device_mesh(
    mesh_shape: Sequence[int],
    devices: Sequence[Any] | None = None,
    *,
    contiguous_submeshes: bool = False,
    allow_split_physical_axes: bool = False,
) -> np.ndarray:
    """The devices in row-major order, so that the last axis joins the closest ones.

    The two options concern TPUs, and change nothing.
    """
    found = all_devices() if devices is None else devices
    if math.prod(mesh_shape) != len(found):
        raise misfit(mesh_shape, len(found))
    return np.array(found).reshape(mesh_shape)


def __dir__() -> list[str]:
    return __all__
