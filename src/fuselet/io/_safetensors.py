"""The safetensors format: the length of a JSON header, the header, and the arrays' bytes.

The `safetensors` package checks every file, also those just written. It takes and maps all arrays
at once, and gives NumPy no 8-bit floats, so the bytes themselves are streamed here.
"""

from __future__ import annotations

import json
import math
import os
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
import safetensors

from fuselet._core import dtypes
from fuselet._core.dtypes import DType
from fuselet.io._contents import Contents, DamageError, Entry, bytes_of, decode, encode, read_array

_METADATA, _NOTES = "__metadata__", "fuselet"
_LONGEST_HEADER = 10**8  # The format's own limit.
_CODES: dict[DType, str] = {
    dtypes.bool_: "BOOL",
    **{dtype: f"{dtype.kind.upper()}{8 * dtype.itemsize}" for dtype in dtypes.INTEGERS},
    **{dtype: f"F{8 * dtype.itemsize}" for dtype in dtypes.FLOATS - dtypes.BYTE_FLOATS},
    dtypes.bfloat16: "BF16",
    dtypes.float8_e4m3fn: "F8_E4M3",
    dtypes.float8_e5m2: "F8_E5M2",
    dtypes.float8_e8m0fnu: "F8_E8M0",
}
# The format's F4 packs two values a byte, and so has no arrays of odd size. It is only read.
_DTYPES = {code: dtype for dtype, code in _CODES.items()} | {"F4": dtypes.float4_e2m1fn}
_DTYPES["C64"] = dtypes.complex64  # Older readers refuse it, so it is not written either.


def write(file: BinaryIO, contents: Contents) -> None:
    arrays, notes = encode(contents, _CODES.__contains__)
    if _METADATA in arrays:
        raise ValueError(f"safetensors reserves the name {_METADATA}. Rename that leaf.")
    # With the widest dtypes first, every array is aligned for readers that map the file.
    ordered = sorted(arrays.items(), key=lambda item: -item[1].dtype.itemsize)
    header: dict[str, Any] = {_METADATA: {_NOTES: notes, "format": "pt"}}  # `transformers` asks.
    end = 0
    for name, (shape, dtype, *_) in ordered:
        start, end = end, end + math.prod(shape) * dtype.itemsize
        header[name] = {"dtype": _CODES[dtype], "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for _, entry in ordered:
        file.write(bytes_of(entry.read()))
    file.flush()
    _validate(file)


def _validate(file: BinaryIO) -> None:
    try:
        with safetensors.safe_open(file.name, "numpy"):
            pass
    except safetensors.SafetensorError as error:
        raise DamageError(f"it is not a valid safetensors file ({error})") from None


def _header(file: BinaryIO) -> Any:
    """The header, if the file is as long as that says. The package's errors name no array."""
    length = int.from_bytes(file.read(8), "little")
    held = os.fstat(file.fileno()).st_size - 8 - length
    if held < 0 or length > _LONGEST_HEADER:
        raise DamageError(f"it is truncated or damaged: its header claims to have {length} bytes")
    try:
        header = json.loads(file.read(length))
    except (ValueError, RecursionError) as error:
        raise DamageError(f"its header is damaged ({error})") from None
    with suppress(KeyError, TypeError, AttributeError, IndexError):  # The package reports these.
        ends = {name: x["data_offsets"][1] for name, x in header.items() if name != _METADATA}
        if cut := [(end, name) for name, end in ends.items() if end > held]:
            end, name = min(cut)
            raise DamageError(f"it is truncated: `{name}` lacks its last {end - held} bytes")
    return header


def read(file: BinaryIO) -> Contents:
    header = _header(file)
    _validate(file)
    notes = (header.pop(_METADATA, None) or {}).get(_NOTES)
    return decode({name: _entry(file, file.tell(), name, x) for name, x in header.items()}, notes)


def _entry(file: BinaryIO, origin: int, name: str, description: dict[str, Any]) -> Entry:
    code, shape = description["dtype"], tuple(description["shape"])
    start, end = description["data_offsets"]
    if code not in _DTYPES:
        raise DamageError(f"`{name}` has the dtype {code}, which fuselet lacks")

    def read() -> np.ndarray:
        file.seek(origin + start)
        data = read_array(file, name, (end - start,), np.uint8)
        data = np.stack([data & 15, data >> 4], -1) if code == "F4" else data
        return data.view(_DTYPES[code]).reshape(shape)

    return Entry(shape, _DTYPES[code], read)
