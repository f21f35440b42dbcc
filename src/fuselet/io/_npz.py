"""NumPy's format: a zip archive with an `.npy` member for each array."""

from __future__ import annotations

import math
import mmap
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from tokenize import TokenError
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from fuselet._core import dtypes
from fuselet._core.dtypes import DType
from fuselet.io._contents import (
    CHUNK_BYTES,
    Contents,
    DamageError,
    Entry,
    bytes_of,
    decode,
    encode,
    read_array,
)

_MEMBER_MAGIC = b"PK\x03\x04"
_NOTES = "__fuselet__.json"
_MOST_DEFLATED = 1032  # No deflated byte stands for more bytes than this.
_NATIVE = dtypes.COMPUTED - dtypes.BYTE_FLOATS - {dtypes.bfloat16}


def write(file: BinaryIO, contents: Contents) -> None:
    arrays, notes = encode(contents, _NATIVE.__contains__)
    # Trained floats hardly compress, so any more effort would only cost time.
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(_NOTES, notes)
        for name, entry in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write_array(member, entry)


def _write_array(member: IO[bytes], entry: Entry) -> None:
    header = {"descr": entry.dtype.str, "fortran_order": False, "shape": entry.shape}
    npy.write_array_header_1_0(member, header)
    data = bytes_of(entry.read())
    for start in range(0, len(data), CHUNK_BYTES):
        member.write(data[start : start + CHUNK_BYTES])


def read(file: BinaryIO) -> Contents:
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise DamageError(f"it is truncated{_last_member(file)}") from None
    size, arrays, notes = os.fstat(file.fileno()).st_size, {}, None
    for member in archive.infolist():
        name = member.filename.removesuffix(".npy")
        if member.filename.endswith("data.pkl"):
            raise DamageError("it is a PyTorch pickle. Save it as safetensors in PyTorch")
        ratio = 1 if member.compress_type == zipfile.ZIP_STORED else _MOST_DEFLATED
        if member.compress_size > size or member.file_size > ratio * member.compress_size:
            raise DamageError(f"`{name}` claims {member.file_size} bytes, more than the file holds")
        if member.filename == _NOTES:
            with _opened(archive, member) as stream:
                notes = stream.read()
        else:
            arrays[name] = _entry(archive, member, name)
    return decode(arrays, notes)


def _last_member(file: BinaryIO) -> str:
    """Where an archive was cut off. Its index was at the end, but each member repeats its name."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = max(content.rfind(_MEMBER_MAGIC), 0)
        length = int.from_bytes(content[start + 26 : start + 28], "little")
        name = content[start + 30 : start + 30 + length].decode(errors="replace")
    return f" in or after `{name.removesuffix('.npy')}`" if name.endswith(".npy") else ""


@contextmanager
def _opened(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    damage = zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError
    try:
        with archive.open(member) as stream:
            yield stream
    except DamageError:
        raise
    except (*damage, ValueError, SyntaxError, TokenError) as error:  # These come from NumPy.
        raise DamageError(
            f"`{member.filename.removesuffix('.npy')}` is damaged ({error})"
        ) from None


def _header(stream: IO[bytes]) -> tuple[Any, bool, DType]:
    is_first = npy.read_magic(stream) == (1, 0)
    return npy.read_array_header_1_0(stream) if is_first else npy.read_array_header_2_0(stream)


def _entry(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str) -> Entry:
    with _opened(archive, member) as stream:
        shape, is_column_reduction, stored = _header(stream)
        held = member.file_size - stream.tell()
    dtype = stored.newbyteorder("=")
    if not stored.hasobject and (
        min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != held
    ):
        raise DamageError(f"`{name}` claims to be {dtype} of shape {shape}, but has {held} bytes")

    def read() -> np.ndarray:
        if dtype not in _NATIVE:
            kind = "a pickle, which is never loaded" if stored.hasobject else f"of dtype {dtype}"
            raise DamageError(f"`{name}` is no array of real numbers: it is {kind}")
        with _opened(archive, member) as stream:
            _header(stream)
            values = read_array(stream, name, shape[::-1] if is_column_reduction else shape, stored)
        return (values.T if is_column_reduction else values).astype(dtype, copy=False)

    return Entry(shape, dtype, read)
