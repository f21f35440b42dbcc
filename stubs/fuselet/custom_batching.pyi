# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Callable
from typing import Any

class custom_vmap:
    def __init__(self, fun: Callable[..., Any]) -> None: ...
    def def_vmap(self, vmap_rule: Callable[..., tuple[Any, Any]]) -> Callable[..., tuple[Any, Any]]:
        """Set the rule: `vmap_rule(axis_size, in_batched, *args)` gives `(out, out_batched)`."""

    def __call__(self, *args: Any) -> Any: ...

def sequential_vmap(f: Callable[..., Any]) -> Callable[..., Any]:
    """Make `vmap` run a function in a loop, once for each example."""

__all__ = ["custom_vmap", "sequential_vmap"]
