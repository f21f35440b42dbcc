# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Sequence
from typing import Any

import numpy as np

def create_device_mesh(
    mesh_shape: Sequence[int],
    devices: Sequence[Any] | None = None,
    *,
    contiguous_submeshes: bool = False,
    allow_split_physical_axes: bool = False,
) -> np.ndarray:
    """The devices in row-major order, so that the last axis joins the closest ones."""

__all__ = ["create_device_mesh"]
