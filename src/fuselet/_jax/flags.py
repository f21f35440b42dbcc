"""JAX's options as flags of absl, such as `--jax_enable_x64`."""

from __future__ import annotations

import sys
from functools import cache
from importlib import import_module
from itertools import takewhile
from typing import Any

from fuselet import config
from fuselet._api import options
from fuselet._core.environment import CHOICES, SWITCHES

_BOOLEANS = *SWITCHES, "enable_compilation_cache", "log_compiles"
_STRINGS = (
    *CHOICES,
    "compilation_cache_dir",
    "default_matmul_precision",
    "platform_name",
    "platforms",
)


@cache
def _defined() -> Any:
    flags = import_module("absl.flags")
    for option in *_BOOLEANS, *_STRINGS:
        define = flags.DEFINE_bool if option in _BOOLEANS else flags.DEFINE_string
        default = options.read(option) if options.exists(option) else None
        define(f"jax_{option}", default, f"Sets {option}: see fuselet.config.")
    return flags.FLAGS


def _apply() -> None:
    for option in *_BOOLEANS, *_STRINGS:
        if (flag := _defined()[f"jax_{option}"]).present:
            config.update(option, flag.value)


def config_with_absl() -> None:
    """Define the flags. They take effect once `absl.app.run` has parsed them."""
    _defined()
    import_module("absl.app").call_after_init(_apply)


def parse_flags_with_absl() -> None:
    """Define the flags, and apply those on the command line now."""
    config_with_absl()
    given = takewhile(lambda argument: argument != "--", sys.argv[1:])
    _defined()([sys.argv[0], *[x for x in given if x.startswith(("--jax", "--nojax"))]], True)
    _apply()
