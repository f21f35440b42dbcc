"""Policies for `checkpoint`: which intermediate values it may keep instead of computing them again.

A policy gets a primitive, the types of its operands and its parameters.
"""

from __future__ import annotations

from typing import Any

from fuselet._control.checkpoint import Name, Policy
from fuselet._core.primitive import Primitive
from fuselet._core.types import Type
from fuselet._primitives.matmul import Matmul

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

_MATMULS = "matmul", "convolution", "dot", "attention"  # Parts of the names of primitives.


def everything_saveable(primitive: Primitive, /, *types: Type, **parameters: Any) -> bool:
    """Keep whatever the backward pass needs, as if there were no checkpoint."""
    return True


def nothing_saveable(primitive: Primitive, /, *types: Type, **parameters: Any) -> bool:
    """Keep only the arguments. This is the default."""
    return False


def dots_saveable(primitive: Primitive, /, *types: Type, **parameters: Any) -> bool:
    """Keep the results of matmuls, convolutions and fused attention."""
    return any(part in primitive.name for part in _MATMULS)


def dots_with_no_batch_dims_saveable(
    primitive: Primitive, /, *types: Type, **parameters: Any
) -> bool:
    """Keep the results of matmuls without batch axes, such as those with weights."""
    return isinstance(primitive, Matmul) and types[0].ndim == 2


def save_only_these_names(*names_which_can_be_saved: str) -> Policy:
    """Keep only the values to which `checkpoint_name` gave one of these names."""
    names = frozenset(names_which_can_be_saved)
    return lambda primitive, *_, **__: isinstance(primitive, Name) and primitive.tag in names


def save_any_names_but_these(*names_not_to_save: str) -> Policy:
    """Keep only named values, and not those with these names."""
    names = frozenset(names_not_to_save)
    return lambda primitive, *_, **__: isinstance(primitive, Name) and primitive.tag not in names


def save_anything_except_these_names(*names_not_to_save: str) -> Policy:
    """Keep any value, named or not, but those with these names."""
    excluded = save_only_these_names(*names_not_to_save)
    return lambda *args, **parameters: not excluded(*args, **parameters)


def save_from_both_policies(policy_1: Policy, policy_2: Policy) -> Policy:
    """Keep what either policy would keep."""
    return lambda *args, **named: policy_1(*args, **named) or policy_2(*args, **named)


checkpoint_dots = dots_saveable
checkpoint_dots_with_no_batch_dims = dots_with_no_batch_dims_saveable


def __dir__() -> list[str]:
    return __all__
