"""`vmap`: bring each mapped axis to the front, batch the function, and move the axes back."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from fuselet._api import arguments
from fuselet._api.tracebacks import boundary
from fuselet._core import pytree
from fuselet._core.array import Array, as_array
from fuselet._core.flags import merged, where_false, where_true
from fuselet._core.primitive import Axis
from fuselet._core.source import located
from fuselet._primitives.movement import move_axis, reduce_sum, stacked
from fuselet._transforms.batch import batch

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Names = Callable[[], Sequence[str]]


def vmap(
    fun: _Function,
    in_axes: Any = 0,
    out_axes: Any = 0,
    axis_name: Hashable | None = None,
    axis_size: int | None = None,
    spmd_axis_name: Hashable | None = None,
    sum_match: bool = False,
) -> _Function:
    """Make a function that applies `fun` to each slice of its arguments along an axis, at once.

    `in_axes` and `out_axes` are an axis, None for what is not mapped, or a tree of those that is a
    prefix of the positional arguments or of the result. Keyword arguments are mapped along axis 0.
    `axis_name` lets collectives such as `lax.psum` refer to the axis. With `sum_match`, a mapped
    result whose `out_axes` is None is summed instead of being an error.
    """
    arguments.check_callable("vmap", fun)
    if spmd_axis_name is not None:
        raise NotImplementedError(located("spmd_axis_name concerns sharding: not supported."))
    if isinstance(in_axes, list):
        in_axes = tuple(in_axes)
    for option, axes in ("in_axes", in_axes), ("out_axes", out_axes):
        if not all(isinstance(axis, int | np.integer) for axis in pytree.flatten(axes)[0]):
            raise TypeError(located(f"vmap {option} must hold integers and None, not {axes!r}."))
    subject = arguments.subject("vmap", fun)

    @boundary
    @arguments.named_after(fun)
    def mapped_function(*args: Any, **kwargs: Any) -> Any:
        if isinstance(in_axes, tuple) and len(in_axes) != len(args):
            counts = f"{len(in_axes)} entries for {len(args)} positional arguments"
            raise ValueError(located(f"vmap in_axes has {counts}."))
        leaves, structure = pytree.flatten((args, kwargs))
        axes = arguments.per_leaf("vmap in_axes", in_axes, args, lambda axis: axis is None)
        axes += [0] * (len(leaves) - len(axes))
        for n, axis in enumerate(axes):
            if axis is not None and arguments.is_float0(leaves[n]):  # All its slices are alike.
                shape = np.moveaxis(leaves[n], axis, 0).shape[1:]
                leaves[n], axes[n] = arguments.float0_zeros(shape), None
        mapped = [axis is not None for axis in axes]

        def names() -> list[str]:
            return arguments.all_leaf_names(fun, args, kwargs)

        arrays = [_to_front(leaves, axes, n, names) for n, flag in enumerate(mapped) if flag]
        size = _size(arrays, axis_size, lambda: where_true(names(), mapped))
        result = pytree.LEAF

        def flat(*tracers: Array) -> list[Array]:
            nonlocal result
            args, kwargs = structure.unflatten(merged(mapped, tracers, where_false(leaves, mapped)))
            results, result = pytree.flatten(fun(*args, **kwargs))
            return results

        outputs, varying = batch(flat, arrays, [True] * len(arrays), Axis(size, axis_name), subject)
        tree = result.unflatten(outputs)
        targets = arguments.per_leaf("vmap out_axes", out_axes, tree, lambda axis: axis is None)
        triples = zip(outputs, varying, targets, strict=True)
        return result.unflatten([_to_axis(*triple, size, sum_match) for triple in triples])

    return cast(_Function, mapped_function)


def _to_front(leaves: Sequence[Any], axes: Sequence[Any], position: int, names: _Names) -> Array:
    array, axis = as_array(leaves[position]), axes[position]
    if not -array.ndim <= axis < array.ndim:
        problem = f"vmap cannot map axis {axis} of `{names()[position]}`, of shape {array.shape}."
        raise ValueError(located(f"{problem} Give None in in_axes for what is not mapped."))
    return move_axis(array, axis % array.ndim, 0)


def _size(arrays: Sequence[Array], axis_size: int | None, names: _Names) -> int:
    sizes = [array.shape[0] for array in arrays]
    if axis_size is not None:
        sizes.append(operator.index(axis_size))
    if not sizes:
        raise ValueError(located("vmap must have at least one mapped argument, or an axis_size."))
    if len(set(sizes)) > 1:
        owners = [*names(), "axis_size"]
        found = ", ".join(f"`{owners[sizes.index(n)]}` has {n}" for n in dict.fromkeys(sizes))
        raise ValueError(located(f"vmap got inconsistent sizes for the mapped axis: {found}."))
    if sizes[0] < 0:
        raise ValueError(located(f"vmap axis_size cannot be negative, as {axis_size} is."))
    return sizes[0]


def _to_axis(result: Any, varying: bool, axis: int | None, size: int, sum_match: bool) -> Any:
    if axis is None:
        if varying and not sum_match:
            raise ValueError(located("vmap out_axes is None for a result that is mapped."))
        return reduce_sum(result, [0]) if varying else result
    if arguments.is_float0(result):
        return np.moveaxis(arguments.float0_zeros((size, *result.shape)), 0, axis)
    whole = result if varying else stacked(as_array(result), size)
    if not -whole.ndim <= axis < whole.ndim:
        raise ValueError(located(f"vmap out_axes has axis {axis} for a result of {whole.type}."))
    return move_axis(whole, 0, axis % whole.ndim)
