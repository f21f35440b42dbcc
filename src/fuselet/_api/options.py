"""JAX's options by name: the values that each accepts, and where it is kept.

A setting can change a program, so it is part of the trace context. A preference cannot.
"""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from fuselet._api.devices import local_devices
from fuselet._core import config
from fuselet._core.device import Device, own_device
from fuselet._core.environment import CHOICES, FIXED, GENERATORS, SWITCHES, preferences
from fuselet._core.options import one_of
from fuselet._core.source import located, warn
from fuselet._primitives.precision import is_exact


def _precision(precision: str | None) -> str | None:
    is_exact(precision)  # It refuses names that it does not know.
    return precision


def checked_device(device: Device | str | None) -> Device | None:
    if device is None or isinstance(device, Device):
        return device and own_device(device)
    if isinstance(device, str):
        return local_devices(backend=device)[0]
    raise ValueError(located(f"expected a device, such as devices()[0], not {device!r}."))


def _choice(option: str, choices: tuple[Any, ...], value: Any) -> Any:
    one_of("config", option, value, choices)
    return value


def _folder(path: Any) -> str | None:
    if path and "://" in os.fspath(path):
        warn(f"the compilation cache must be a local folder, so {path} is not used.", UserWarning)
        return None
    return os.fspath(path) if path else None


def _unchecked(harmless: tuple[Any, ...], reason: str, value: Any) -> Any:
    if value not in harmless:
        warn(reason, UserWarning)
    return value


SETTINGS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(SWITCHES, bool),
    **{option: partial(_choice, option, choices) for option, choices in CHOICES.items()},
    "default_device": checked_device,
    "default_matmul_precision": _precision,
}
PREFERENCES: dict[str, Callable[[Any], Any]] = {
    "compilation_cache_dir": _folder,
    "compilation_cache_max_size": operator.index,
    "enable_compilation_cache": bool,
    "log_compiles": bool,
}
# Options that have nothing to change in fuselet, each with its default and a check of its value.
_INERT: dict[str, tuple[Any, Callable[[Any], Any]]] = {
    "check_tracer_leaks": (False, bool),
    "debug_key_reuse": (
        False,
        partial(_unchecked, (False,), "fuselet does not detect reused keys."),
    ),
    "default_prng_impl": (GENERATORS[0], partial(_choice, "default_prng_impl", GENERATORS)),
    "enable_checks": (False, bool),
    "explain_cache_misses": (False, bool),
    "num_cpu_devices": (-1, partial(_unchecked, (-1, 1), "fuselet has only one CPU device.")),
    "persistent_cache_enable_xla_caches": (None, str),
    "persistent_cache_min_compile_time_secs": (0.0, float),
    "persistent_cache_min_entry_size_bytes": (0, operator.index),
    "traceback_filtering": ("auto", str),
    "transfer_guard": (None, partial(_unchecked, (None, "allow"), "fuselet guards no transfers.")),
    **{name: (only, partial(_choice, name, (only,))) for name, only in FIXED.items()},
}
_inert = {option: default for option, (default, _) in _INERT.items()}


def exists(option: str) -> bool:
    return option in SETTINGS or option in PREFERENCES or option in _INERT


def read(option: str) -> Any:
    if option in SETTINGS:
        return getattr(config.context(), option)
    return (preferences if option in PREFERENCES else _inert)[option]


def write(option: str, value: Any) -> None:
    if option in SETTINGS:
        config.update(**{option: SETTINGS[option](value)})
    elif option in PREFERENCES:
        preferences[option] = PREFERENCES[option](value)
    else:
        _inert[option] = _INERT[option][1](value)


@contextmanager
def scope(option: str, value: Any) -> Iterator[None]:
    """A setting changes for this thread alone, and any other option for the process."""
    if option in SETTINGS:
        with config.override(**{option: SETTINGS[option](value)}):
            yield
        return
    before = read(option)
    write(option, value)
    try:
        yield
    finally:
        (preferences if option in PREFERENCES else _inert)[option] = before
