# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Callable
from typing import Any

from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet.layers._fusions import Registration, Rule
from fuselet.layers._operations import FusedOperation, Operation

def clear_cache() -> None:
    """Forget the compiled formulas."""

def compile(expr: str) -> Callable[..., Array]: ...
def execute(expr: str, /, **arrays: ArrayLike) -> Array:
    """`compile(expr)(**arrays)`. The latest 256 formulas stay compiled."""

def kernel(
    source: str,
    *,
    results: Any,
    grid: Any,
    threads: Any = 256,
    shared_bytes: Any = 0,
    zeroed: bool = False,
    reference: Callable[..., Any] | None = None,
) -> Callable[..., Any]: ...
def register_backward_fusion(rule: Rule, prepend: bool = False) -> Registration:
    """As `register_forward_fusion`, for the backward pass. The layers come in forward order."""

def register_forward_fusion(rule: Rule, prepend: bool = False) -> Registration:
    """Make every `Sequential` run `rule(ops, recipe=...)` in place of `ops` in the forward pass."""

__all__ = [
    "FusedOperation",
    "Operation",
    "clear_cache",
    "compile",
    "execute",
    "kernel",
    "register_backward_fusion",
    "register_forward_fusion",
]
