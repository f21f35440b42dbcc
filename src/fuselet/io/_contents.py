"""What both formats hold: named arrays, and notes on all that the format itself cannot say."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fuselet._core import dtypes
from fuselet._core.dtypes import DType
from fuselet._core.types import Shape

VERSION = 1
CHUNK_BYTES = 2**24
DTYPES: dict[str, DType] = {dtype.name: dtype for dtype in (*dtypes.ALL, dtypes.key)}

Plain = bool | int | float | str


class DamageError(ValueError):
    """What is wrong with a file. The caller that knows the file's name reports it."""


class Entry(NamedTuple):
    """An array whose values are fetched only when needed, so that one is in memory at a time."""

    shape: Shape
    dtype: DType
    read: Callable[[], np.ndarray]
    weak: bool = False

    def viewed(self, dtype: DType) -> Entry:
        """The same bits as another dtype. A complex128 is a last axis of two narrower words."""
        shape = self.shape + (2,) * (self.dtype.itemsize > dtype.itemsize)
        shape = shape[:-1] if self.dtype.itemsize < dtype.itemsize else shape

        def read() -> np.ndarray:
            return self.read().ravel().view(dtypes.storage(dtype)).reshape(shape)

        return self._replace(shape=shape, dtype=dtype, read=read)

    def taken(self, indices: Any, axis: int) -> Entry:
        """The same array, permuted along an axis."""
        return self._replace(read=lambda: self.read().take(np.asarray(indices), axis))


@dataclass
class Contents:
    arrays: dict[str, Entry] = field(default_factory=dict)
    values: dict[str, Plain] = field(default_factory=dict)  # Python's numbers and strings.
    marks_rows: bool = False  # Whether its writer marked every array with interleaved rows.


def encode(contents: Contents, native: Callable[[DType], bool]) -> tuple[dict[str, Entry], str]:
    """Arrays for a format, and the notes. Dtypes that are not `native` to it become unsigned."""
    arrays, disguised = dict(contents.arrays), {}
    for name, entry in contents.arrays.items():
        if not native(entry.dtype):
            arrays[name] = entry.viewed(np.dtype(f"u{min(entry.dtype.itemsize, 8)}"))
            disguised[name] = entry.dtype.name
    weak = [name for name, entry in arrays.items() if entry.weak]
    notes = {"version": VERSION, "dtypes": disguised, "weak": weak, "values": contents.values}
    return arrays, json.dumps(notes | {"marks_rows": contents.marks_rows})


def decode(arrays: Mapping[str, Entry], text: str | bytes | None) -> Contents:
    """The inverse of `encode`. The files of other libraries have no notes."""
    contents = Contents(dict(arrays))
    if text is None:
        return contents
    try:
        notes = json.loads(text)
        if notes["version"] > VERSION:
            raise DamageError(
                f"it has format version {notes['version']}, and this release of fuselet reads up "
                f"to {VERSION}. Upgrade fuselet"
            )
        for name, dtype in notes["dtypes"].items():
            words = 1 + (dtype == "complex128" and arrays[name].shape[-1:] == (2,))
            if DTYPES[dtype].itemsize != words * arrays[name].dtype.itemsize:
                raise DamageError(f"`{name}` is noted as {dtype}, but holds {arrays[name].dtype}")
            contents.arrays[name] = arrays[name].viewed(DTYPES[dtype])
        for name in notes["weak"]:
            contents.arrays[name] = contents.arrays[name]._replace(weak=True)
        contents.values = dict(notes["values"])
        contents.marks_rows = notes.get("marks_rows") is True
    except (KeyError, TypeError, AttributeError, json.JSONDecodeError, RecursionError) as error:
        raise DamageError(f"its notes on the arrays are damaged ({error!r})") from None
    return contents


def bytes_of(values: np.ndarray) -> memoryview:
    """The bytes of an array in row-major order, without a copy if it is laid out so."""
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).data


def read_array(file: Any, name: str, shape: Shape, dtype: DType) -> np.ndarray:
    """The array that comes next in a file, which the caller knows to be long enough."""
    values = np.empty(shape, dtype)
    room = bytes_of(values)
    for start in range(0, len(room), CHUNK_BYTES):
        chunk = room[start : start + CHUNK_BYTES]
        if file.readinto(chunk) != len(chunk):
            raise DamageError(f"it ends in the middle of `{name}`")
    return values
