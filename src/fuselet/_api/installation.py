"""A description of the installation, for reports of bugs."""

from __future__ import annotations

import sys

from fuselet._api.devices import devices

_PACKAGES = "fuselet", "numpy", "ml_dtypes", "cuda-bindings", "nvidia-cuda-nvrtc", "nvidia-cublas"


def versions() -> list[str]:
    from importlib import metadata  # Only here, to keep the import of fuselet quick.

    lines = []
    for package in _PACKAGES:
        try:
            lines.append(f"{package}: {metadata.version(package)}")
        except metadata.PackageNotFoundError:
            lines.append(f"{package}: not installed")
    return lines


def device_lines() -> list[str]:
    return [f"device {device}: {device.device_kind}" for device in devices()]


def print_environment_info(return_string: bool = False) -> str | None:
    """Print the versions of Python and of the packages in use, and the devices, or return them."""
    text = "\n".join([f"python: {sys.version}", *versions(), *device_lines()])
    if return_string:
        return text
    print(text)
    return None
