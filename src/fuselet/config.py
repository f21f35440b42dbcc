"""Settings for the whole process. Read one as an attribute, and change it with `update`.

Each name may have JAX's prefix, as in `config.update("jax_enable_x64", True)`. In capitals, that
is also the environment variable that gives its first value.

| Name | Values |
| --- | --- |
| `debug_bounds` | Whether an index out of range raises `IndexError` |
| `debug_infs`, `debug_nans` | Whether such a result raises `FloatingPointError` |
| `blackwell_formats` | Whether MXFP8 and NVFP4 matmuls use Blackwell's tensor cores (untested) |
| `default_device` | A device, "cpu" or "gpu"; None for the default backend |
| `default_matmul_precision` | "highest" forbids TF32 and FP8 fast accumulation; None allows both |
| `deterministic` | Whether to avoid kernels whose results may differ from run to run |
| `disable_jit` | Whether `jit` and control flow run as plain Python |
| `enable_x64` | Whether 64-bit dtypes are allowed, and are the defaults |
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fuselet._api.scopes import checked_device, checked_precision
from fuselet._core import config as _settings
from fuselet._core.environment import FIXED as _FIXED
from fuselet._core.environment import SWITCHES as _SWITCHES
from fuselet._core.source import located

__all__ = ["update"]

_CHECKS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(_SWITCHES, bool),
    "default_device": checked_device,
    "default_matmul_precision": checked_precision,
}


def update(name: str, val: Any) -> None:
    """Change a setting for all threads, from now on."""
    option = name.removeprefix("jax_")
    if option in ("platform_name", "platforms"):
        option, val = "default_device", val.split(",")[0] if val else None
    if option in _CHECKS:
        _settings.update(**{option: _CHECKS[option](val)})
    elif option not in _FIXED:
        raise AttributeError(located(f"no option is named {name!r}, only {', '.join(_CHECKS)}."))
    elif val != _FIXED[option]:
        raise ValueError(located(f"{name} can only be {_FIXED[option]!r}."))


def __getattr__(name: str) -> Any:
    option = name.removeprefix("jax_")
    if option in _CHECKS:
        return getattr(_settings.context(), option)
    if option in _FIXED:
        return _FIXED[option]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_CHECKS]
