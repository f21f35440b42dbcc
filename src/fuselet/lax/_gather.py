"""XLA's general gather and scatter, as indexing with one array of positions for each axis."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.axes import as_axes
from fuselet._core.source import located
from fuselet._core.types import Shape
from fuselet._core.typing import ArrayLike
from fuselet._primitives.arithmetic import clamp
from fuselet._primitives.elementwise import convert, select
from fuselet._primitives.movement import broadcast_in_dim, iota, without


class GatherDimensionNumbers(NamedTuple):
    """How the axes of a `gather`'s operand, indices and result correspond, as in XLA."""

    offset_dims: tuple[int, ...]
    collapsed_slice_dims: tuple[int, ...]
    start_index_map: tuple[int, ...]
    operand_batching_dims: tuple[int, ...] = ()
    start_indices_batching_dims: tuple[int, ...] = ()


class ScatterDimensionNumbers(NamedTuple):
    """How the axes of a `scatter`'s operand, indices and updates correspond, as in XLA."""

    update_window_dims: Sequence[int]
    inserted_window_dims: Sequence[int]
    scatter_dims_to_operand_dims: Sequence[int]
    operand_batching_dims: Sequence[int] = ()
    scatter_indices_batching_dims: Sequence[int] = ()


class GatherScatterMode(enum.Enum):
    """What becomes of a window that does not lie inside the operand."""

    CLIP = "clip"
    FILL_OR_DROP = "fill"
    PROMISE_IN_BOUNDS = "promise_in_bounds"


def _clips(mode: str | GatherScatterMode | None) -> bool:
    chosen = GatherScatterMode("fill" if mode in (None, "drop") else mode)
    return chosen is not GatherScatterMode.FILL_OR_DROP


def _kept(x: Array, numbers: Sequence[Sequence[int]]) -> list[int]:
    """The axes of the operand that a window keeps."""
    return [axis for axis in range(x.ndim) if axis not in (*numbers[1], *numbers[3])]


def _positions(
    x: Array, indices: Array, numbers: Sequence[Sequence[int]], sizes: Sequence[int], clips: bool
) -> tuple[Array, ...]:
    """Where each element of all windows lies along each axis. That is past the end if it is cut."""
    offsets, _, started, batched, batches = map(list, numbers)
    kept = _kept(x, numbers)
    if indices.shape[-1:] != (len(started),) or indices.dtype not in dtypes.INTEGERS:
        problem = f"the indices need a last axis of {len(started)} integers, unlike {indices.type}."
        raise TypeError(located(problem))
    if len(kept) != len(offsets) or any(n > m for n, m in zip(sizes, x.shape, strict=True)):
        raise TypeError(located(f"windows of {tuple(sizes)} do not fit {x.type} and {numbers}."))
    outer = [axis for axis in range(len(offsets) + indices.ndim - 1) if axis not in offsets]
    lengths = dict(
        zip(outer + offsets, [*indices.shape[:-1], *[sizes[k] for k in kept]], strict=True)
    )
    shape: Shape = tuple(lengths[axis] for axis in sorted(lengths))
    wide = dtypes.int64 if indices.dtype.itemsize == 8 else dtypes.int32
    positions, fits = [], None
    for axis, (size, extent) in enumerate(zip(sizes, x.shape, strict=True)):
        counted = offsets[kept.index(axis)] if axis in kept else None
        counted = outer[batches[batched.index(axis)]] if axis in batched else counted
        position = (
            broadcast_in_dim(as_array(0), shape, ())
            if counted is None
            else iota(wide, shape, counted)
        )
        if axis in started:
            start = broadcast_in_dim(convert(indices[..., started.index(axis)], wide), shape, outer)
            inside = clamp(0, start, extent - size)
            fits = (start == inside) if fits is None else fits & (start == inside)
            position = position + inside
        positions.append(position)
    if fits is not None and not clips:
        positions[0] = select(fits, positions[0], x.shape[0])
    return tuple(positions)


def gather(
    operand: ArrayLike,
    start_indices: ArrayLike,
    dimension_numbers: GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    *,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    mode: str | GatherScatterMode | None = None,
    fill_value: Any = None,
) -> Array:
    """Read a window of `slice_sizes` at each index. Indexing an array is simpler, and faster."""
    x, clips = as_array(operand), mode is None or _clips(mode)
    places = _positions(x, as_array(start_indices), dimension_numbers, slice_sizes, clips)
    return x[places] if clips else x.at[places].get(mode="fill", fill_value=fill_value)


def index_take(src: ArrayLike, idxs: Sequence[ArrayLike], axes: Sequence[int]) -> Array:
    """The slices at `idxs`, which holds a vector of positions for each of `axes`. They wrap."""
    x = as_array(src)
    chosen = as_axes(axes, x.ndim)
    places = tuple(as_array(i) % x.shape[axis] for i, axis in zip(idxs, chosen, strict=True))
    return x.transpose(*chosen, *without(range(x.ndim), chosen))[places]


def _targets(
    x: Array, indices: ArrayLike, numbers: ScatterDimensionNumbers, updates: Shape, mode: Any
) -> tuple[Array, ...]:
    kept = dict(zip(_kept(x, numbers), (updates[axis] for axis in numbers[0]), strict=False))
    sizes = [kept.get(axis, 1) for axis in range(x.ndim)]
    return _positions(x, as_array(indices), numbers, sizes, _clips(mode))


def scatter_apply(
    operand: ArrayLike,
    scatter_indices: ArrayLike,
    func: Callable[[Array], ArrayLike],
    dimension_numbers: ScatterDimensionNumbers,
    *,
    update_shape: Shape = (),
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    mode: str | GatherScatterMode | None = None,
) -> Array:
    """Apply a function in a window at each index. `update_shape` is that of a scatter's updates."""
    x = as_array(operand)
    places = _targets(x, scatter_indices, dimension_numbers, update_shape, mode)
    return x.at[places].apply(func, mode="drop", unique_indices=unique_indices)


def _scatter(name: str, method: str, action: str) -> Callable[..., Array]:
    def scatter(
        operand: ArrayLike,
        scatter_indices: ArrayLike,
        updates: ArrayLike,
        dimension_numbers: ScatterDimensionNumbers,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: str | GatherScatterMode | None = None,
    ) -> Array:
        x, values = as_array(operand), as_array(updates)
        places = _targets(x, scatter_indices, dimension_numbers, values.shape, mode)
        if places[0].shape != values.shape:
            raise TypeError(
                located(f"{name} needs updates of {places[0].shape}, not {values.type}.")
            )
        result: Array = getattr(x.at[places], method)(
            values, mode="drop", unique_indices=unique_indices
        )
        return result

    scatter.__name__ = scatter.__qualname__ = name
    scatter.__doc__ = f"{action} a window at each index. `x.at[i].{method}` is simpler, and faster."
    return scatter


scatter = _scatter("scatter", "set", "Overwrite")
scatter_add = _scatter("scatter_add", "add", "Add to")
scatter_sub = _scatter("scatter_sub", "subtract", "Subtract from")
scatter_mul = _scatter("scatter_mul", "multiply", "Multiply")
scatter_min = _scatter("scatter_min", "min", "Take the minimum with")
scatter_max = _scatter("scatter_max", "max", "Take the maximum with")
