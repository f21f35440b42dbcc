# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Callable
from typing import Any

from fuselet._api.custom import CustomVJPPrimal, custom_jvp, custom_vjp
from fuselet._api.custom_site import SymbolicZero
from fuselet._core.array import Array

def closure_convert(
    fun: Callable[..., Any], *example_args: Any
) -> tuple[Callable[..., Any], list[Array]]:
    """A function that takes the traced floats that `fun` closes over as its last arguments."""

def custom_gradient(fun: Callable[..., Any]) -> custom_vjp[Any]:
    """A `custom_vjp` from a function that returns its result and a function for its pullback."""

def custom_vjp_primal_tree_values(tree: Any) -> Any:
    """The same tree, with each `CustomVJPPrimal` replaced by its value."""

def zero_from_primal(val: Any, symbolic_zeros: bool = False) -> Any:
    """A tangent of zero for each leaf of a tree: an array, or else a `SymbolicZero`."""

__all__ = [
    "CustomVJPPrimal",
    "SymbolicZero",
    "closure_convert",
    "custom_gradient",
    "custom_jvp",
    "custom_vjp",
    "custom_vjp_primal_tree_values",
    "zero_from_primal",
]
