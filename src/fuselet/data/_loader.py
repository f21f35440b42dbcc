"""Batches of a data set, which a background thread gathers and copies while the device works."""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any

import numpy as np

from fuselet import tree
from fuselet._api.mesh_device import mesh_device
from fuselet._core import config
from fuselet._core.array import Concrete
from fuselet._core.device import Device, default_device
from fuselet._core.mesh import NamedSharding
from fuselet._core.sharding import device_of
from fuselet._core.source import located
from fuselet._core.types import Type
from fuselet._core.typing import ArrayLike
from fuselet.data._datasets import Dataset, collate, seed_of

# A batch on its way to a device. It must be called once, to get the batch, before it is dropped.
Delivery = Callable[[], Any]

_PATIENCE_SECONDS = 2.0  # A thread that is stuck in the data set is left to end by itself.


class DataLoader:
    """Iterates over batches, each a pytree like the items, of device arrays. Integers are int32.

    Shuffling needs a `key`, and gives each pass a new order. A thread keeps `num_prefetch` batches
    ready; with 0 there is no thread.
    If `device` is a `NamedSharding` of the rows, each rank reads only its own rows of each batch.

    >>> import numpy as np
    >>> from fuselet import data
    >>> pairs = data.TensorDataset(np.zeros((5, 3)), np.arange(5))
    >>> [labels.tolist() for _, labels in data.DataLoader(pairs, 2, shuffle=False)]
    [[0, 1], [2, 3], [4]]
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int = 32,
        shuffle: bool = True,
        drop_last: bool = False,
        num_prefetch: int = 2,
        *,
        key: ArrayLike | None = None,
        device: Device | NamedSharding | None = None,
    ) -> None:
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
            kind = type(dataset).__name__
            raise TypeError(located(f"a data set needs __len__ and __getitem__, unlike a {kind}."))
        if isinstance(dataset, dict) and dataset and 0 not in dataset:
            advice = "For columns of one length, use TensorDataset(*columns.values())."
            raise TypeError(located(f"a data set's items are numbered from 0. {advice}"))
        if operator.index(batch_size) < 1 or operator.index(num_prefetch) < 0:
            rule = "batch_size must be at least 1 and num_prefetch at least 0"
            raise ValueError(located(f"{rule}, but they are {batch_size} and {num_prefetch}."))
        if shuffle and key is None:
            advice = "Pass key=random.key(seed), or shuffle=False."
            raise ValueError(located(f"shuffling needs a key. {advice}"))
        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.num_prefetch = num_prefetch
        if isinstance(device, NamedSharding):
            self.device = self._sharded(device)
        else:
            self.device = device_of(device, "device")
        self._seed = seed_of(key) if shuffle and key is not None else None
        self._next_epoch = 0

    def _sharded(self, sharding: NamedSharding) -> Device | None:
        """Where the batches go, each of which must divide over the ranks."""
        rest = 0 if self.drop_last else len(self.dataset) % self.batch_size
        (ranks,) = sharding._global_shape((1,))
        if self.batch_size % ranks or rest % ranks:
            problem = f"batches of {self.batch_size} and a last of {rest} must divide over {ranks}"
            raise ValueError(located(f"{problem} ranks. Change batch_size, or use drop_last."))
        return mesh_device(default_device(), sharding) if ranks > 1 else None

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        whole, rest = divmod(len(self.dataset), self.batch_size)
        return whole + (rest > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        """Epoch 0 at first, and then the epoch after the one that was begun last."""
        return self.epoch(self._next_epoch)

    def epoch(self, n: int, start: int = 0) -> Iterator[Any]:
        """The batches of epoch `n`, from batch `start` on. They depend only on the key and `n`."""
        n, start = operator.index(n), operator.index(start)
        if n < 0 or start < 0:
            raise ValueError(located(f"epochs and batches count from 0, not from {min(n, start)}."))
        self._next_epoch = n + 1
        deliveries = self._deliveries(n, start, self.device or default_device())
        if self.num_prefetch:
            return _prefetched(deliveries, self.num_prefetch)
        return (deliver() for deliver in deliveries)

    def _deliveries(self, epoch: int, start: int, device: Device) -> Iterator[Delivery]:
        order = np.arange(len(self.dataset))
        if self._seed is not None:
            np.random.RandomState([*self._seed, epoch]).shuffle(order)
        for batch in range(start, len(self)):
            indices = order[batch * self.batch_size : (batch + 1) * self.batch_size]
            own = device._sharding._own_block(indices) if device._sharding else indices
            yield _send(collate(self.dataset, own), len(indices), device)


def _send(batch: Any, rows: int, device: Device) -> Delivery:
    leaves, structure = tree.flatten(batch)
    types = [Type((rows, *leaf.shape[1:]), leaf.dtype) for leaf in leaves]
    receive = device._upload_ahead(leaves)
    return lambda: structure.unflatten(
        Concrete(type, data, device) for type, data in zip(types, receive(), strict=True)
    )


def _prefetched(deliveries: Iterator[Delivery], depth: int) -> Iterator[Any]:
    """Run an iterator in a thread, at most `depth` items ahead, until this one is closed."""
    ready: SimpleQueue[Delivery | BaseException | None] = SimpleQueue()  # None marks the end.
    room, stopping = threading.Semaphore(depth), threading.Event()
    settings = vars(config.context().settings)

    def work() -> None:
        try:
            with config.override(**settings):
                while room.acquire() and not stopping.is_set() and (sent := next(deliveries, None)):
                    ready.put(sent)
                    del sent  # Or its memory would stay taken while this thread waits.
            ready.put(None)
        except BaseException as error:
            ready.put(error)
        stopping.wait()
        while not ready.empty():
            if callable(unwanted := ready.get()):
                unwanted()

    thread = threading.Thread(target=work, name="fuselet-loader", daemon=True)
    thread.start()
    try:
        while (item := ready.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            room.release()
            yield item()
    finally:
        stopping.set()
        room.release()
        if thread is not threading.current_thread():  # The collector may run this in any thread.
            thread.join(_PATIENCE_SECONDS)
