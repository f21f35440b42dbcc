"""Applying a function of scalars, vectors or matrices to whole arrays of them, with `vmap`."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np

from fuselet._api.vmap import vmap
from fuselet._core.array import Array, as_array
from fuselet._core.source import located
from fuselet._core.types import Shape
from fuselet._core.typing import ArrayLike
from fuselet.numpy._arguments import with_axis
from fuselet.numpy._conversion import asarray
from fuselet.numpy._shapes import expand_dims, moveaxis, squeeze
from fuselet.numpy._types import shape as shape_of

_GROUP = r"\((?:\w+(?:,\w+)*)?\)"
_SIGNATURE = rf"{_GROUP}(?:,{_GROUP})*->{_GROUP}(?:,{_GROUP})*"

Cores = Sequence[Sequence[str]]  # The names of the trailing axes that each array has to itself.


def _parse(signature: str) -> list[Cores]:
    compact = signature.replace(" ", "")
    if not re.fullmatch(_SIGNATURE, compact):
        raise ValueError(located(f"{signature!r} is not a signature like '(m,n),(n)->(m)'."))
    return [
        [re.findall(r"\w+", group) for group in re.findall(_GROUP, side)]
        for side in compact.split("->")
    ]


def _loop_shapes(shapes: Sequence[Shape], cores: Cores, sizes: dict[str, int]) -> list[Shape]:
    """The shapes without their core axes, whose sizes must agree with `sizes`, and join it."""
    if len(shapes) != len(cores):
        raise TypeError(located(f"the signature has {len(cores)} arrays here, not {len(shapes)}."))
    for shape, core in zip(shapes, cores, strict=True):
        pairs = zip(reversed(core), reversed(shape), strict=False)
        if len(shape) < len(core) or any(sizes.setdefault(name, n) != n for name, n in pairs):
            raise ValueError(
                located(f"the shape {shape} does not fit the axes {core}, given {sizes}.")
            )
    return [shape[: len(shape) - len(core)] for shape, core in zip(shapes, cores, strict=True)]


def _mapped(function: Callable[..., Any], arrays: Sequence[Array], loops: Sequence[Shape]) -> Any:
    """Call a function under one `vmap` for each axis of the broadcast loop shapes."""
    whole = np.broadcast_shapes(*loops)
    for axis in range(-1, -len(whole) - 1, -1):
        varying = [len(loop) >= -axis and loop[axis] != 1 for loop in loops]
        function = vmap(function, tuple(0 if v else None for v in varying), axis_size=whole[axis])
    units = ([axis for axis, size in enumerate(loop) if size == 1] for loop in loops)
    return function(*map(squeeze, arrays, units))


def vectorize(
    pyfunc: Callable[..., Any], *, excluded: Any = frozenset(), signature: str | None = None
) -> Callable[..., Any]:
    """Make a function broadcast. A `signature` like "(m,n),(n)->(m)" names the axes it keeps."""
    inputs, outputs = (None, None) if signature is None else _parse(signature)

    @wraps(pyfunc)
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        if stray := set(kwargs) - set(excluded):
            raise TypeError(located(f"pass {sorted(stray)} by position, or list them in excluded."))
        places = [k for k in range(len(args)) if k not in excluded]
        cores: Cores = [()] * len(places) if inputs is None else inputs
        sizes: dict[str, int] = {}
        loops = _loop_shapes(
            [() if args[k] is None else shape_of(args[k]) for k in places], cores, sizes
        )
        moving = {k: loop for k, loop in zip(places, loops, strict=True) if args[k] is not None}

        def once(*arrays: Array) -> Any:
            given = dict(zip(moving, arrays, strict=True))
            result = pyfunc(*(given.get(k, arg) for k, arg in enumerate(args)), **kwargs)
            shapes = [shape_of(x) for x in (result if isinstance(result, tuple) else (result,))]
            if any(_loop_shapes(shapes, outputs or [()] * len(shapes), sizes)):
                raise ValueError(located(f"results of shapes {shapes} need axes in the signature."))
            return result

        return _mapped(once, [asarray(args[k]) for k in moving], list(moving.values()))

    return vectorized


def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any
) -> Array:
    """Call a function on each vector along an axis. The axes of its result replace that one."""
    x, axis = with_axis(arr, axis)
    rows = moveaxis(x, axis, -1)
    result = _mapped(lambda row: func1d(row, *args, **kwargs), [rows], [rows.shape[:-1]])
    own = range(x.ndim - 1, as_array(result).ndim)
    return moveaxis(result, own, range(axis, axis + len(own)))


def apply_over_axes(
    func: Callable[[Array, int], Array], a: ArrayLike, axes: Sequence[int]
) -> Array:
    """Call `func(a, axis)` for each axis in turn. One that it removes comes back with size 1."""
    x = as_array(a)
    for axis in np.atleast_1d(axes).tolist():
        y = func(x, axis)
        if x.ndim - y.ndim not in (0, 1):
            raise ValueError(located(f"`func` may remove one axis of {x.type}, unlike {y.type}."))
        x = y if y.ndim == x.ndim else expand_dims(y, axis)
    return x
