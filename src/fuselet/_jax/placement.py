"""Layouts, memories and backends, as far as libraries ask for them."""

from __future__ import annotations

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from fuselet._api import devices
from fuselet._core.array import Concrete
from fuselet._core.device import Device
from fuselet._core.sharding import Sharding

SHARDING = "Use jit with shardings to compute on several devices, and fuselet.io to save."


@dataclass(frozen=True)
class Format:
    """A layout and a sharding. All arrays are row-major, so the layout can only be None."""

    layout: None = None
    sharding: Sharding | None = None

    @property
    def _as_sharding(self) -> Sharding | None:
        return self.sharding


def attach() -> None:
    """Give arrays, shardings and devices the members that only libraries read."""
    members: dict[type, dict[str, Any]] = {
        Concrete: {"format": property(lambda array: Format(None, array.sharding))},
        Sharding: {
            "_addressable_device_assignment": property(lambda x: tuple(x.addressable_devices))
        },
        Device: {"addressable_memories": lambda device: [SimpleNamespace(kind="device")]},
    }
    for owner, added in members.items():
        for name, member in added.items():
            setattr(owner, name, member)


def get_backend(platform: str | None = None) -> SimpleNamespace:
    found = devices.devices(platform)
    return SimpleNamespace(platform=found[0].platform, runtime_type="fuselet", devices=found.copy)
