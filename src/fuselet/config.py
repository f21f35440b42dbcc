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
| `disable_attention_fusion` | Whether hand-written attention stays as it is written |
| `disable_jit` | Whether `jit` and control flow run as plain Python |
| `enable_x64` | Whether 64-bit dtypes are allowed, and are the defaults |
| `legacy_prng_key` | What the use of a raw key does: "allow", "warn" or "error" |
| `numpy_dtype_promotion` | "strict" refuses operands of two dtypes; "standard" promotes them |
| `numpy_rank_promotion` | What operands of different ranks do: "allow", "warn" or "raise" |
| `log_compiles` | Whether each compilation of a `jit` function is logged |
| `enable_compilation_cache` | Whether kernels and plans are kept on disk |
| `compilation_cache_dir` | A folder, in whose subfolder "fuselet" they are kept |
| `compilation_cache_max_size` | The most bytes that they may take; -1 for the default |
"""

from __future__ import annotations

from typing import Any

from fuselet._api import options as _options
from fuselet._core.source import located

__all__ = ["read", "update"]


def update(name: str, val: Any) -> None:
    """Change a setting for all threads, from now on."""
    option = name.removeprefix("jax_")
    if option in ("platform_name", "platforms"):
        option, val = "default_device", val.split(",")[0] if val else None
    _options.write(_known(option), val)


def read(name: str) -> Any:
    """The value of a setting in this thread."""
    return _options.read(_known(name.removeprefix("jax_")))


def _known(option: str) -> str:
    if not _options.exists(option):
        names = ", ".join([*_options.SETTINGS, *_options.PREFERENCES])
        raise AttributeError(located(f"no option is named {option!r}, only {names}."))
    return option


def __getattr__(name: str) -> Any:
    if _options.exists(option := name.removeprefix("jax_")):
        return _options.read(option)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_options.SETTINGS, *_options.PREFERENCES]
