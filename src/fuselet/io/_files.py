"""Files as a whole: choosing the format, and naming the file in errors."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from fuselet._core.source import located
from fuselet.io import _npz, _safetensors
from fuselet.io._contents import Contents, DamageError
from fuselet.io._replacing import replacing

PathLike: TypeAlias = str | os.PathLike[str]

_STRANGERS = {
    b"\x80": "it is a pickle, which is never loaded. Save it as safetensors where it was made",
    b"\x93NUMPY": "it is a single .npy array. Read it with numpy.load",
    b"version https://git-lfs": "it is a Git LFS pointer. Run `git lfs pull`",
    b"\x1f\x8b": "it is gzipped. Unpack it first",
    b"<": "it is a web page, as a failed download leaves",
    b"": "it is neither an .npz nor a safetensors file",
}


def write(path: PathLike, contents: Contents) -> None:
    """Replace a file atomically, in the format that its suffix asks for."""
    target = Path(path).expanduser()
    format = _safetensors if target.suffix.lower() == ".safetensors" else _npz
    try:
        with replacing(target) as file:
            format.write(file, contents)
    except OSError as error:
        message = f"could not save ({error.strerror or error}); any earlier file is unchanged"
        raise OSError(error.errno, message, str(target)) from None


@contextmanager
def reading(path: PathLike) -> Iterator[Contents]:
    """A file's contents, whose arrays can be read inside the block. The suffix is ignored."""
    if Path(path).expanduser().is_dir():
        advice = "Name a file in it, or use io.load_pretrained for a model with a config.json."
        raise IsADirectoryError(located(f"{os.fspath(path)} is a folder. {advice}"))
    with Path(path).expanduser().open("rb") as file:
        start = file.read(32)
        file.seek(0)
        try:
            if start[8:9] == b"{":
                yield _safetensors.read(file)
            elif start.startswith(b"PK"):
                yield _npz.read(file)
            else:
                causes = (text for magic, text in _STRANGERS.items() if start.startswith(magic))
                raise DamageError(next(causes) if start else "it is empty")
        except DamageError as error:
            raise ValueError(located(f"cannot load {os.fspath(path)}: {error}.")) from None
