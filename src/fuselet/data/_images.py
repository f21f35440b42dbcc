"""MNIST and CIFAR-10, from local files in any of the forms in which they are handed out."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from fuselet.data._datasets import TensorDataset
from fuselet.data._files import Source, files_in

_IDX_BYTES = 0x08  # The code for unsigned bytes in an IDX header.
_CLASSES = 10
_CIFAR_SHAPE = 3, 32, 32
_CIFAR_RECORD = 1 + math.prod(_CIFAR_SHAPE)


class _Images(TensorDataset):
    """Pixels are kept as bytes, and become floats only a batch at a time."""

    def _rows(self, index: Any) -> tuple[np.ndarray, ...]:
        pixels, labels = super()._rows(index)
        return pixels.astype(np.float32) / 255, labels.astype(np.int32)


class MNISTDataset(_Images):
    """Pairs of a float32 `[1, 28, 28]` image in [0, 1] and an int32 label.

    `root` is a folder or an archive with the IDX files somewhere in it, gzipped or not.
    """

    def __init__(self, root: str | os.PathLike[str], train: bool = True) -> None:
        part = "train" if train else "t10k"
        names = [f"{part}-images-idx3-ubyte", f"{part}-labels-idx1-ubyte"]
        advice = " For a variant such as Fashion-MNIST, give its own folder as the root."
        first, second = files_in(Path(root), names, "mnist", advice)
        images, labels = _read_idx(first, axes=3), _read_idx(second, axes=1)
        if len(images) != len(labels):
            raise ValueError(
                f"{first.name} has {len(images)} images, but {second.name} {len(labels)} labels."
            )
        super().__init__(images[:, None], labels)


def _read_idx(source: Source, axes: int) -> np.ndarray:
    name, content = source
    start = 4 + 4 * axes
    if len(content) < start or content[:4] != bytes([0, 0, _IDX_BYTES, axes]):
        kind = "images" if axes > 1 else "labels"
        raise ValueError(f"{name} is not an IDX file of {kind}: {_describe(content)}.")
    shape = np.frombuffer(content, ">u4", axes, 4).tolist()
    if len(content) - start != math.prod(shape):
        raise ValueError(
            f"{name} is truncated or damaged: its header promises {math.prod(shape)} bytes of "
            f"shape {tuple(shape)}, but {len(content) - start} follow. Download it again."
        )
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def _describe(content: bytes) -> str:
    if re.match(rb"\s*<", content):
        return "it is a web page, as a failed download leaves"
    if content.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, so run `git lfs pull`"
    return f"it has {len(content)} bytes, which begin {content[:8]!r}"


class CIFAR10Dataset(_Images):
    """Pairs of a float32 `[3, 32, 32]` image in [0, 1] and an int32 label.

    `root` is `cifar-10-binary.tar.gz`, or a folder with that or its batches somewhere in it.
    """

    def __init__(self, root: str | os.PathLike[str], train: bool = True) -> None:
        names = [f"data_batch_{n}.bin" for n in range(1, 6)] if train else ["test_batch.bin"]
        advice = (
            " They come in cifar-10-binary.tar.gz. The Python version (cifar-10-python.tar.gz, "
            "cifar-10-batches-py) is made of pickles, which are never loaded."
        )
        sources = files_in(Path(root), names, "cifar", advice)
        records = np.concatenate([_read_records(source) for source in sources])
        super().__init__(records[:, 1:].reshape(-1, *_CIFAR_SHAPE), records[:, 0])


def _read_records(source: Source) -> np.ndarray:
    name, content = source
    if not content or len(content) % _CIFAR_RECORD:
        raise ValueError(
            f"{name} is truncated, or not a CIFAR-10 batch of {_CIFAR_RECORD}-byte records: "
            f"{_describe(content)}."
        )
    records = np.frombuffer(content, np.uint8).reshape(-1, _CIFAR_RECORD)
    if (label := records[:, 0].max()) >= _CLASSES:
        raise ValueError(f"{name} is not a CIFAR-10 batch: it has the label {label}.")
    return records
