"""Finding a data set's files by name, in folders and archives, without writing anything to disk."""

from __future__ import annotations

import gzip
import re
import tarfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_UNNAMED = 2  # The rank of a place whose name does not tell what it holds.
_DEEPEST = 3  # As in root/MNIST/raw/train-images-idx3-ubyte/train-images.idx3-ubyte.
_ARCHIVES = ".tar", ".tar.gz", ".tgz", ".zip"
# These have MNIST's file names, so they must be named as root: FashionMNIST, fmnist, not-MNIST, ...
_LOOKALIKES = re.compile(r"fashion|kuzushiji|kannada|([a-z]|(\b|_)([a-z]|not)[-_ ])mnist")
_DAMAGE = EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError, zipfile.BadZipFile


class Source(NamedTuple):
    name: str
    content: bytes


def _plain(name: str) -> str:
    """A file's name without what varies between copies: case, punctuation, `.gz` and ` (1)`."""
    return re.sub(r"\.gz$|\s*\(\d+\)|[-_.]", "", PurePosixPath(name).name.lower())


def files_in(root: Path, names: Sequence[str], family: str, advice: str) -> list[Source]:
    """The unpacked content of each named file. All must lie in one folder, or one of an archive.

    The root comes first, then places that are named after the `family`, and then any others.
    """
    root = root.expanduser()
    if not root.exists():
        raise FileNotFoundError(f"{root} does not exist. Data sets are never downloaded.{advice}")
    wanted = [_plain(name) for name in names]
    missing = list(names)
    for places in _candidates(root, family):
        found = dict(item for place in places for item in _contents(place, wanted))
        complete = {place: files for place, files in found.items() if len(files) == len(wanted)}
        # Everything in an archive is ranked by the archive's name.
        kept = [x for x in complete if not _is_lookalike(x.relative_to(root))]
        if kept := kept or ([] if root.is_dir() else list(complete)):
            ranks = [_rank(place.relative_to(root), family) for place in kept]
            best = [place for place, rank in zip(kept, ranks, strict=True) if rank == min(ranks)]
            first, *others = ([_unpacked(*found[x][name]) for name in wanted] for x in best)
            for place, other in zip(best[1:], others, strict=True):
                if min(ranks) == _UNNAMED or _bytes(other) != _bytes(first):
                    raise ValueError(f"both {best[0]} and {place} have {names[0]}. Name one.")
            return first
        for place in found.keys() - complete.keys():
            lacking = [name for name in names if _plain(name) not in found[place]]
            missing = min(missing, lacking, key=len)
    raise FileNotFoundError(f"{root} lacks {', '.join(missing)}, gzipped or not.{advice}")


def _bytes(sources: Sequence[Source]) -> list[bytes]:
    return [source.content for source in sources]


def _is_lookalike(place: Path) -> bool:
    return any(_LOOKALIKES.search(part.lower()) for part in place.parts)


def _rank(place: Path, family: str) -> int:
    """0 for a place that is called just what the data set is, and 1 for a longer name."""
    parts = [part.lower().partition(".")[0] for part in place.parts]
    return 0 if family in parts else 1 if any(family in part for part in parts) else _UNNAMED


def _candidates(root: Path, family: str) -> Iterator[list[Path]]:
    """Groups of equally likely places, the likeliest first. Folders come before archives."""
    yield [root]
    folders = [root] if root.is_dir() else []
    groups: dict[tuple[int, bool, int], list[Path]] = defaultdict(list)
    for depth in range(_DEEPEST):
        entries = [entry for folder in folders for entry in _entries(folder)]
        entries = [entry for entry in entries if not _LOOKALIKES.search(entry.name.lower())]
        folders = [entry for entry in entries if entry.is_dir()]
        for place in {*folders, *filter(_is_likely_archive, entries)}:
            groups[_rank(place.relative_to(root), family), place.is_file(), depth].append(place)
    yield from (sorted(groups[order]) for order in sorted(groups))


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    except PermissionError:
        return []


def _is_likely_archive(path: Path) -> bool:
    """Other data sets' archives may be huge, so only those with a likely name are opened."""
    name = path.name.lower()
    return name.endswith(_ARCHIVES) and bool(re.search("mnist|cifar|^archive", name))


Reader = tuple[str, Callable[[], bytes]]  # What to call a file in errors, and how to read it.


def _contents(place: Path, wanted: Collection[str]) -> Iterable[tuple[Path, dict[str, Reader]]]:
    """The wanted files of a folder, or of each folder in an archive."""
    if not place.is_dir():
        folders: dict[Path, dict[str, Reader]] = defaultdict(dict)
        with _reading(str(place)):
            for name, content in _members(place, wanted):
                parts = [
                    x for x in PurePosixPath(name.lstrip("/")).parts if _plain(x) not in wanted
                ]
                reader = f"{name} in {place}", content.__bytes__
                folders[place.joinpath(*parts)][_plain(name)] = reader
        return folders.items()
    entries = [entry for entry in _entries(place) if _plain(entry.name) in wanted]
    # Some copies put each file in a folder of its own name.
    inner = [file for entry in entries if entry.is_dir() for file in _entries(entry)]
    files = [x for x in inner + entries[::-1] if x.is_file() and _plain(x.name) in wanted]
    return [(place, {_plain(file.name): (str(file), file.read_bytes) for file in files})]


def _members(archive: Path, wanted: Collection[str]) -> Iterator[tuple[str, bytes]]:
    def is_wanted(name: str) -> bool:
        return _plain(name) in wanted and not PurePosixPath(name).name.startswith(".")

    with archive.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    if is_zip:
        try:
            with zipfile.ZipFile(archive) as zipped:
                for name in filter(is_wanted, zipped.namelist()):
                    if not name.endswith("/"):
                        yield name, zipped.read(name)
        except (OSError, RuntimeError, ValueError) as error:  # A corrupt offset, method or name.
            raise zipfile.BadZipFile(repr(error)) from None
        return
    with tarfile.open(archive) as tar:
        for member in tar:
            if member.isfile() and is_wanted(member.name) and (opened := tar.extractfile(member)):
                yield member.name, opened.read()


def _unpacked(name: str, read: Callable[[], bytes]) -> Source:
    """Browsers unpack a file and keep its name, or pack it twice, so only the content counts."""
    content = read()
    with _reading(name):
        for _ in range(2):
            content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    return Source(name, content)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise ValueError(f"{name} is truncated, or not an archive ({reason}).") from None
