"""Running code that was written for JAX, such as Flax or optax, without changing its imports."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from multiprocessing import spawn
from types import ModuleType
from typing import Any

__all__ = ["alias_jax"]


def _additions(name: str) -> dict[str, Any] | None:
    """The names that the adapter adds to a module of JAX, or None if it adds nothing below it."""
    from fuselet._jax.modules import MODULES

    is_package = any(other.startswith(f"{name}.") for other in MODULES)
    return MODULES.get(name, {} if is_package else None)


def _own(name: str) -> ModuleType | None:
    """fuselet's public module of the same name."""
    own = "fuselet" + name.removeprefix("jax")
    try:
        return None if "._" in name else importlib.import_module(own)
    except ModuleNotFoundError as error:
        if not f"{own}.".startswith(f"{error.name}."):
            raise
        return None


@cache
def _exists(name: str) -> bool:
    return _additions(name) is not None or _own(name) is not None


def _attribute(module: str, own: ModuleType | None, name: str) -> Any:
    """A submodule, which is imported on first use, or a name that fuselet's module computes."""
    if name.isidentifier() and not name.startswith("__"):
        if _exists(f"{module}.{name}"):
            return importlib.import_module(f"{module}.{name}")
        if own is not None and "__getattr__" in vars(own) and hasattr(own, name):
            return getattr(own, name)
    raise AttributeError(f"fuselet, which stands in for JAX, has no {module}.{name}")


class _Alias(Loader):
    """Finds and loads `jax` and its submodules: fuselet's, with the adapter's names added."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] != "jax":
            return None
        if not _exists(name):
            raise ModuleNotFoundError(f"fuselet, which stands in for JAX, has no {name}", name=name)
        return ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        own, added = _own(name), _additions(name)
        if own is not None and added is None:
            sys.modules[name] = own
            return
        names = {key: getattr(own, key) for key in getattr(own, "__all__", ())} | (added or {})
        names = {key: x for key, x in names.items() if not isinstance(x, ModuleType)}
        vars(module).update(
            names,
            __all__=[key for key in names if key[0] != "_"],
            __getattr__=partial(_attribute, name, own),
        )


class _AliasInChild:
    """Unpickling one calls `alias_jax`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return alias_jax, ()


def _prepared(prepare: Callable[[str], dict[str, Any]], name: str) -> dict[str, Any]:
    """What `multiprocessing` sends to a new process before that imports the main module."""
    return prepare(name) | {"fuselet": _AliasInChild()}


def alias_jax() -> None:
    """Make `import jax` give fuselet, here and in the children that `multiprocessing` starts.

    Call it before anything imports JAX.
    """
    if any(isinstance(finder, _Alias) for finder in sys.meta_path):
        return
    if sys.modules.get("jax") is not None:
        raise RuntimeError("JAX has been imported already. Call alias_jax() before importing it.")
    sys.modules.pop("jax", None)
    sys.meta_path.insert(0, _Alias())
    vars(spawn)["get_preparation_data"] = partial(_prepared, spawn.get_preparation_data)


def __dir__() -> list[str]:
    return __all__
