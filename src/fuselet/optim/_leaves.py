"""Maps over the leaves that are trained, which leave out integers and frozen fields.

The mapped functions get narrow floats as float32.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fuselet import numpy as jnp
from fuselet import tree
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.dtypes import DType
from fuselet._core.typing import DTypeLike
from fuselet._module import is_array, trainable_flags


def is_float0(gradient: Any) -> bool:
    """Whether it is the empty gradient that `grad(..., allow_int=True)` gives an integer."""
    return bool(getattr(gradient, "dtype", None) == dtypes.float0)


def _is_inexact(x: Any) -> bool:
    return (x.dtype if hasattr(x, "dtype") else jnp.result_type(x)) in dtypes.INEXACT


def is_narrow(x: Any) -> bool:
    """Whether it is an array of floats with fewer than 32 bits."""
    return is_array(x) and x.dtype in dtypes.NARROW_FLOATS


def wide(x: Any) -> Any:
    """A 16-bit or 8-bit array as float32, for small steps, squares and sums. Else `x` itself."""
    return jnp.asarray(x, dtypes.float32) if is_narrow(x) else x


def scalar_dtype(params: Any) -> DType:
    """The dtype of a hyperparameter: float64 if a parameter has it, and otherwise float32."""
    given = (dtypes.real_of(jnp.result_type(x)) for x in tree.leaves(params) if _is_inexact(x))
    return dtypes.float64 if dtypes.float64 in given else dtypes.float32


def map_trainable(
    function: Callable[..., Any], first: Any, *rest: Any, frozen: Callable[[Any], Any]
) -> Any:
    """As `tree.map`, but a leaf of `first` that is not trained becomes `frozen(leaf)`."""
    leaves, structure = tree.flatten(first)
    columns = [structure.flatten_up_to(other) for other in rest]
    flags = [on and not is_float0(x) for on, x in zip(trainable_flags(first), leaves, strict=True)]
    rows = zip(flags, leaves, *columns, strict=True)
    return structure.unflatten(
        function(leaf, *others) if trained else frozen(leaf) for trained, leaf, *others in rows
    )


def map_state(function: Callable[..., Any], first: Any, *rest: Any) -> Any:
    """A tree for an optimiser's state, which spends no memory on leaves that are not trained."""

    def transform(leaf: Any, *others: Any) -> Any:
        return function(*map(wide, (leaf, *others))) if _is_inexact(leaf) else None

    return map_trainable(transform, first, *rest, frozen=lambda _: None)


def map_updates(function: Callable[..., Any], updates: Any, *rest: Any) -> Any:
    """New updates, in the dtypes of the old. They are zero for leaves that are not trained."""

    def transform(update: Array, *others: Any) -> Array:
        if not _is_inexact(update):
            return nothing(update)
        return jnp.asarray(function(*map(wide, (update, *others))), jnp.result_type(update))

    def nothing(update: Array) -> Array:
        return update if is_float0(update) else jnp.zeros_like(update)

    return map_trainable(transform, updates, *rest, frozen=nothing)


def filled_like(params: Any, value: Any = 0, dtype: Any = None) -> Any:
    """An initial state. Its dtypes are not weak, so that the second step needs no recompile."""

    def filled(param: Any) -> Array:
        return jnp.full_like(param, value, dtype or dtypes.widened(jnp.result_type(param)))

    return map_state(filled, params)


def cast_like(new: Any, old: Any) -> Any:
    """A new state in the dtypes of the old, so that a step can be repeated without a recompile.

    It is never narrowed: only `cast_to` does that, for a dtype that the user asked for.
    """

    def cast(new: Any, old: Any) -> Array:
        return jnp.asarray(new, jnp.result_type(new if is_narrow(old) else old))

    return tree.map(cast, new, old)


def cast_to(state: Any, dtype: DTypeLike | None) -> Any:
    return state if dtype is None else tree.map(lambda x: jnp.asarray(x, dtype), state)
