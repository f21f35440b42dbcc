"""The trace context: every setting that changes what a function computes, as one hashable value.

It is part of each cache key, so a changed setting never meets a program traced under another.
`update` sets the process's defaults, and `override` changes them for one thread and one block.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from fuselet._core import environment


@dataclass(frozen=True)
class Settings:
    axes: tuple[tuple[Any, int], ...] = ()  # The name and size of each mapped axis in scope.
    debug_bounds: bool = False
    debug_infs: bool = False
    debug_nans: bool = False
    blackwell_formats: bool = False
    current_mesh: Any = None  # That of `set_mesh`.
    default_device: Any = None  # None leaves the choice to the environment and the hardware.
    default_matmul_precision: str | None = None
    deterministic: bool = False
    disable_attention_fusion: bool = False
    disable_jit: bool = False
    enable_x64: bool = False
    legacy_prng_key: str = "allow"
    numpy_dtype_promotion: str = "standard"
    numpy_rank_promotion: str = "allow"
    mesh: Any = None  # The mesh of the `shard_map` being traced.
    sums_grads: bool = False  # Whether pullbacks insert `FixReplication`.
    quantization: Any = None  # The state of `quant.autocast` and the related scopes.


class Context(Settings):
    """Settings, interned: equal settings share one context, so comparing two is one `is`."""

    settings: Settings
    checks_values: bool  # Whether results are searched for NaNs or infinities.
    is_strict: bool  # Whether any implicit promotion is refused or reported.

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, settings: Settings) -> None:
        checks_values = settings.debug_nans or settings.debug_infs
        rules = settings.numpy_dtype_promotion, settings.numpy_rank_promotion
        vars(self).update(vars(settings), settings=settings, checks_values=checks_values)
        vars(self).update(is_strict=rules != ("standard", "allow"))


_intern = cache(Context)


class _Thread(threading.local):
    overrides: dict[str, Any] = {}  # noqa: RUF012 (replaced, never changed in place)
    context: Context | None = None  # Set only while there are overrides.


_thread = _Thread()
_defaults = _intern(Settings(**environment.settings()))


def context() -> Context:
    """The settings now in force in this thread."""
    return _thread.context or _defaults


def defaults() -> Context:
    """The process's settings, whatever this thread overrides."""
    return _defaults


def _refresh() -> None:
    changes = _thread.overrides
    _thread.context = _intern(replace(_defaults.settings, **changes)) if changes else None


def update(**changes: Any) -> None:
    global _defaults
    _defaults = _intern(replace(_defaults.settings, **changes))
    _refresh()


@contextmanager
def override(**changes: Any) -> Iterator[None]:
    before = _thread.overrides
    try:
        _thread.overrides = {**before, **changes}
        _refresh()
        yield
    finally:
        _thread.overrides = before
        _refresh()
