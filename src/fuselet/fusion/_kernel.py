"""A user's CUDA source as a function of arrays."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from fuselet._api.abstract import ShapeDtypeStruct
from fuselet._composite.user_kernel import UserKernel
from fuselet._core import dtypes, pytree
from fuselet._core.array import as_array
from fuselet._core.source import located
from fuselet._core.types import Type
from fuselet.fusion._signature import read_entry

_MOST_BLOCKS = 2**31 - 1, 2**16 - 1, 2**16 - 1
_MOST_THREADS = 1024


def _count(name: str, value: Any, least: int, most: int) -> int:
    if not (isinstance(value, numbers.Integral) and least <= int(value) <= most):
        raise ValueError(located(f"{name} must be an integer from {least} to {most}, not {value}."))
    return int(value)


def _grid(grid: Any) -> tuple[int, int, int]:
    sides = list(grid) if isinstance(grid, tuple | list) else [grid]
    if len(sides) > 3:
        raise ValueError(located(f"a grid has at most three sides, not {grid}."))
    pairs = zip([*sides, 1, 1, 1], _MOST_BLOCKS, strict=False)
    x, y, z = (_count("a side of the grid", side, 0, most) for side, most in pairs)
    return x, y, z


def _type_of(result: Any) -> Type:
    if not (hasattr(result, "shape") and hasattr(result, "dtype")):
        raise TypeError(located(f"`results` are ShapeDtypeStructs or arrays, not {result!r}."))
    return Type(tuple(result.shape), dtypes.canonical(result.dtype))


def kernel(
    source: str,
    *,
    results: Any,
    grid: Any,
    threads: Any = 256,
    shared_bytes: Any = 0,
    zeroed: bool = False,
    reference: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """A function that launches the one `__global__` function in `source`, eagerly or under `jit`.

    The kernel's parameters are the call's arguments and then a pointer for each result. Arrays are
    dense and row-major, and only results may be written; they start as zeros if `zeroed`.

    `results` is a pytree of shapes and dtypes. It, `grid`, `threads` and `shared_bytes` may each be
    a function of the arguments, which gets arrays as `ShapeDtypeStruct`s. Without a GPU,
    `reference` is called instead, with NumPy arrays.

    >>> import fuselet.numpy as jnp
    >>> from fuselet import fusion
    >>> source = "__global__ void twice(const float* x, float* y) { *y = 2 * *x; }"
    >>> launch = {"results": lambda x: x, "grid": 1, "threads": 1}
    >>> twice = fusion.kernel(source, **launch, reference=lambda x: 2 * x)
    >>> twice(jnp.ones(1)).tolist()
    [2.0]
    """
    source, entry, parameters = read_entry(source)

    def on_host(*args: Any) -> list[np.ndarray]:
        assert reference is not None
        return list(map(np.asarray, pytree.flatten(reference(*args))[0]))

    def call(*args: Any) -> Any:
        if len(args) >= len(parameters):
            problem = f"`{entry}` has {len(parameters)} parameters, its results' among them"
            raise TypeError(located(f"{problem}, but got {len(args)} arguments."))
        pairs = list(zip(parameters, args, strict=False))
        by_value = tuple(None if p.is_pointer else p.number(x) for p, x in pairs)
        arrays = {k: as_array(x) for k, (p, x) in enumerate(pairs) if p.is_pointer}
        shapes = {k: ShapeDtypeStruct(x.shape, x.dtype) for k, x in arrays.items()}
        described = [shapes.get(k, x) for k, x in enumerate(args)]

        def setting(value: Any) -> Any:
            return value(*described) if callable(value) else value

        promised, structure = pytree.flatten(setting(results))
        types = tuple(map(_type_of, promised))
        if len(args) + len(types) != len(parameters):
            counts = f"{len(args)} arguments and {len(types)} results"
            raise TypeError(located(f"`{entry}` has {len(parameters)} parameters, not {counts}."))
        for k, type in [*((k, x.type) for k, x in arrays.items()), *enumerate(types, len(args))]:
            parameters[k].check_array(type)
        launch = (
            _grid(setting(grid)),
            _count("threads", setting(threads), 1, _MOST_THREADS),
            _count("shared_bytes", setting(shared_bytes), 0, 2**31 - 1),
        )
        primitive = UserKernel(
            entry, source, by_value, types, *launch, zeroed, on_host if reference else None
        )
        return structure.unflatten(primitive.bind(*arrays.values()))

    call.__name__ = call.__qualname__ = entry
    return call
