"""JAX's environment variables. As in JAX, they are read on import."""

from __future__ import annotations

import os
import warnings
from typing import Any

SWITCHES = (
    "blackwell_formats", "debug_bounds", "debug_infs", "debug_nans", "deterministic",
    "disable_attention_fusion", "disable_jit", "enable_x64",
)  # fmt: skip
CHOICES = {  # The first of each is the default.
    "legacy_prng_key": ("allow", "warn", "error"),
    "numpy_dtype_promotion": ("standard", "strict"),
    "numpy_rank_promotion": ("allow", "warn", "raise"),
}
# fuselet supports only one value of these JAX options. Scripts may still set that value.
FIXED = {"threefry_partitionable": True}
# JAX's faster generators, whose numbers depend on the backend, are names for Threefry here.
GENERATORS = "threefry2x32", "rbg", "unsafe_rbg"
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
    found: dict[str, Any] = {option: bool(_read(option, is_switch=True)) for option in SWITCHES}
    for option, choices in CHOICES.items():
        found[option] = _read(option) or choices[0]
        if found[option] not in choices:
            problem = f"JAX_{option.upper()} is {found[option]!r}"
            raise ValueError(f"{problem}; set it to one of {choices}, or unset it.")
    return found | {"default_matmul_precision": _read("default_matmul_precision")}


def _preferences() -> dict[str, Any]:
    folder = None if os.environ.get("FUSELET_CACHE_DIR") else _read("compilation_cache_dir")
    return {
        "compilation_cache_dir": None if "://" in (folder or "") else folder,
        "compilation_cache_max_size": -1,
        "enable_compilation_cache": _read("enable_compilation_cache", is_switch=True) is not False,
        "log_compiles": bool(_read("log_compiles", is_switch=True)),
    }


def _platforms() -> tuple[str, str] | None:
    for option in "default_device", "platform_name", "platforms":
        if text := _read(option):
            return f"JAX_{option.upper()}", text
    return None


PLATFORMS = _platforms()  # The variable that names the default backend, and its value.
preferences = _preferences()  # Options that change no program, and so are not in the trace context.
