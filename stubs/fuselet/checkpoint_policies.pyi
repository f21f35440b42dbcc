# Generated from the source by `make stubs`. Do not edit.
from typing import Any

from fuselet._control.checkpoint import Policy
from fuselet._core.primitive import Primitive
from fuselet._core.types import Type

def checkpoint_dots(primitive: Primitive, /, *types: Type, **parameters: Any) -> bool:
    """Keep the results of matmuls, convolutions and fused attention."""

def checkpoint_dots_with_no_batch_dims(
    primitive: Primitive, /, *types: Type, **parameters: Any
) -> bool:
    """Keep the results of matmuls without batch axes, such as those with weights."""

def dots_saveable(primitive: Primitive, /, *types: Type, **parameters: Any) -> bool:
    """Keep the results of matmuls, convolutions and fused attention."""

def dots_with_no_batch_dims_saveable(
    primitive: Primitive, /, *types: Type, **parameters: Any
) -> bool:
    """Keep the results of matmuls without batch axes, such as those with weights."""

def everything_saveable(primitive: Primitive, /, *types: Type, **parameters: Any) -> bool:
    """Keep whatever the backward pass needs, as if there were no checkpoint."""

def nothing_saveable(primitive: Primitive, /, *types: Type, **parameters: Any) -> bool:
    """Keep only the arguments. This is the default."""

def save_any_names_but_these(*names_not_to_save: str) -> Policy:
    """Keep only named values, and not those with these names."""

def save_anything_except_these_names(*names_not_to_save: str) -> Policy:
    """Keep any value, named or not, but those with these names."""

def save_from_both_policies(policy_1: Policy, policy_2: Policy) -> Policy:
    """Keep what either policy would keep."""

def save_only_these_names(*names_which_can_be_saved: str) -> Policy:
    """Keep only the values to which `checkpoint_name` gave one of these names."""

__all__ = [
    "checkpoint_dots",
    "checkpoint_dots_with_no_batch_dims",
    "dots_saveable",
    "dots_with_no_batch_dims_saveable",
    "everything_saveable",
    "nothing_saveable",
    "save_any_names_but_these",
    "save_anything_except_these_names",
    "save_from_both_policies",
    "save_only_these_names",
]
