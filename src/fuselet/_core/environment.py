"""JAX's environment variables. As in JAX, they are read on import."""

from __future__ import annotations

import os
import warnings
from typing import Any

SWITCHES = (
    "blackwell_formats", "debug_bounds", "debug_infs", "debug_nans", "deterministic", "disable_jit",
    "enable_x64",
)  # fmt: skip
# fuselet supports only one value of these JAX options. Scripts may still set that value.
FIXED = {
    "default_prng_impl": "threefry2x32",
    "numpy_dtype_promotion": "standard",
    "numpy_rank_promotion": "allow",
    "threefry_partitionable": True,
}
_ON, _OFF = ("1", "true", "t", "yes", "y", "on"), ("0", "false", "f", "no", "n", "off")


def _read(option: str, is_switch: bool = False) -> Any:
    """The value of an option's variable, or None if it has none."""
    variable = f"JAX_{option.upper()}"
    text = os.environ.get(variable) or None
    if text is None or not is_switch:
        return text
    if text.lower() not in _ON + _OFF:
        raise ValueError(f"{variable} is {text!r}; set it to 1 or 0, or unset it.")
    return text.lower() in _ON


def settings() -> dict[str, Any]:
    """The settings that a process starts with, except for its default device."""
    for option, only in FIXED.items():  # Only warn: the variable may be meant for JAX itself.
        if _read(option, only is True) not in (None, only):
            warnings.warn(f"fuselet ignores JAX_{option.upper()}: it is {only!r}.", stacklevel=2)
    found = {option: bool(_read(option, is_switch=True)) for option in SWITCHES}
    return found | {"default_matmul_precision": _read("default_matmul_precision")}


def _platforms() -> tuple[str, str] | None:
    for option in "default_device", "platform_name", "platforms":
        if text := _read(option):
            return f"JAX_{option.upper()}", text
    return None


PLATFORMS = _platforms()  # The variable that names the default backend, and its value.
