"""What a data set is, two that live in memory, and how items are gathered into a batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol, TypeGuard

import numpy as np

from fuselet import random, tree
from fuselet._core import dtypes
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike


class Dataset(Protocol):
    """Anything with a length whose items are pytrees of arrays and numbers.

    A list of numbers counts as an array.
    """

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


def seed_of(key: ArrayLike) -> list[int]:
    """A key as a seed for NumPy's `RandomState`, whose numbers never change between releases."""
    words = np.asarray(random.key_data(key))
    if words.ndim != 1:
        raise ValueError(located(f"expected one key, not {words.shape[:-1]} of them."))
    return [int(word) for word in words]


class TensorDataset:
    """Item `i` is a tuple of the `i`th rows of some arrays. They are kept on the host."""

    def __init__(self, *arrays: ArrayLike) -> None:
        self.arrays = tuple(map(np.asarray, arrays))
        if len({x.shape[:1] for x in self.arrays}) != 1 or not self.arrays[0].ndim:
            shapes = [x.shape for x in self.arrays]
            raise ValueError(located(f"the arrays must be equally long, but have shapes {shapes}."))

    def __len__(self) -> int:
        return len(self.arrays[0])

    def __getitem__(self, index: Any) -> tuple[np.ndarray, ...]:
        return self._rows(index)

    def _rows(self, index: Any) -> tuple[np.ndarray, ...]:
        return tuple(array[index] for array in self.arrays)


class RandomDataset(TensorDataset):
    """`size` pairs of a standard normal float32 array and an int32 label below `num_classes`."""

    def __init__(
        self, size: int, shape: int | Sequence[int], num_classes: int = 10, *, key: ArrayLike
    ) -> None:
        state = np.random.RandomState(seed_of(key))
        inputs = state.standard_normal((size, *np.atleast_1d(shape))).astype(np.float32)
        super().__init__(inputs, state.randint(num_classes, size=size, dtype=np.int32))


def is_indexed(dataset: object) -> TypeGuard[Dataset]:
    return hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")


def gathered(dataset: Dataset, indices: np.ndarray) -> Any:
    """Some items as one tree of host arrays, with a new first axis and the device's dtypes."""
    # Arrays give all their rows at once, unless a subclass has its own way to make an item.
    if (
        isinstance(dataset, TensorDataset)
        and type(dataset).__getitem__ is TensorDataset.__getitem__
    ):
        return as_batch(dataset[indices])
    return stacked([dataset[index] for index in indices.tolist()], indices)


def as_batch(collated: Any) -> Any:
    """A tree with its leaves as host arrays of the device's dtypes."""
    return tree.map(lambda x: _narrowed(np.asarray(x)), collated, is_leaf=_is_list_of_numbers)


def stacked(items: Sequence[Any], indices: np.ndarray) -> Any:
    """Like `gathered`, for items that have been read."""

    def stack(*leaves: Any) -> np.ndarray:
        arrays = [np.asarray(leaf) for leaf in leaves]
        for index, array in zip(indices, arrays, strict=True):
            if array.shape != arrays[0].shape:
                raise ValueError(
                    f"item {indices[0]} of the data set has an array of shape {arrays[0].shape} "
                    f"where item {index} has {array.shape}. Pad them in a `collate_fn`."
                )
        return _narrowed(np.stack(arrays))

    return tree.map(stack, *items, is_leaf=_is_list_of_numbers)


def _is_list_of_numbers(x: Any) -> bool:
    return type(x) is list and _shape_of(x) is not None


def _shape_of(value: Any) -> tuple[int, ...] | None:
    """The shape of a number or of equally long rows of numbers, and None for anything else."""
    if type(value) not in (list, tuple):
        return () if isinstance(value, int | float | np.generic) else None
    first, *others = set(map(_shape_of, value)) or {()}
    return None if first is None or others else (len(value), *first)


def _narrowed(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "OSU":
        raise TypeError(f"items must hold arrays and numbers, not values like {values.flat[0]!r}.")
    if values.dtype.kind not in "iu" or values.dtype == np.uint8:
        return values.astype(dtypes.canonical(values.dtype), copy=False)
    narrow = values.astype(np.int32, copy=False)
    if not np.can_cast(values.dtype, np.int32) and (lost := values[narrow != values]).size:
        raise OverflowError(f"batches hold integers as int32, in which {lost[0]} does not fit.")
    return narrow
