"""Batches of a data set, which a background thread gathers and copies while the device works."""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Iterable, Iterator, Sized
from functools import partial
from itertools import count, islice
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
from fuselet.data._datasets import Dataset, as_batch, gathered, is_indexed, seed_of, stacked

# A batch on its way to a device. It must be called once, to get the batch, before it is dropped.
Delivery = Callable[[], Any]
Part = Callable[[np.ndarray], np.ndarray]  # Takes this rank's rows.

_PATIENCE_SECONDS = 2.0  # A thread that is stuck in the data set is left to end by itself.


class DataLoader:
    """Iterates over batches, each a pytree like the items, of device arrays.

    Integers become int32, except for uint8. `collate_fn` makes a batch from a list of items, in
    place of stacking them. A data set with `__len__` and `__getitem__` is shuffled by default,
    which needs a `key` and gives each pass a new order. Any other iterable keeps its own order.
    A thread keeps `num_prefetch` batches ready; with 0 there is no thread.
    If `device` is a `NamedSharding` of the rows, each rank reads only its own rows of each batch.

    >>> import numpy as np
    >>> from fuselet import data
    >>> pairs = data.TensorDataset(np.zeros((5, 3)), np.arange(5))
    >>> [labels.tolist() for _, labels in data.DataLoader(pairs, 2, shuffle=False)]
    [[0, 1], [2, 3], [4]]
    """

    def __init__(
        self,
        dataset: Dataset | Iterable[Any],
        batch_size: int = 32,
        shuffle: bool | None = None,
        drop_last: bool = False,
        num_prefetch: int = 2,
        *,
        key: ArrayLike | None = None,
        device: Device | NamedSharding | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
    ) -> None:
        kind = type(dataset).__name__
        if shuffle is None:
            shuffle = is_indexed(dataset) or key is not None
        if not (is_indexed(dataset) or isinstance(dataset, Iterable)):
            needs = "__len__ and __getitem__, or __iter__"
            raise TypeError(located(f"a data set needs {needs}, unlike a {kind}."))
        if shuffle and not is_indexed(dataset):
            advice = "Pass shuffle=False, or list(dataset) if it fits in memory."
            raise TypeError(located(f"a {kind} has no indices to shuffle. {advice}"))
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
        self.num_prefetch, self.collate_fn = num_prefetch, collate_fn
        if isinstance(device, NamedSharding):
            self.device = self._sharded(device)
        else:
            self.device = device_of(device, "device")
        self._seed = seed_of(key) if shuffle and key is not None else None
        self._next_epoch = 0

    def _sharded(self, sharding: NamedSharding) -> Device | None:
        """Where the batches go, each of which must divide over the ranks."""
        rest = 0
        if isinstance(self.dataset, Sized) and not self.drop_last:
            rest = len(self.dataset) % self.batch_size
        (ranks,) = sharding._global_shape((1,))
        if self.batch_size % ranks or rest % ranks:
            problem = f"batches of {self.batch_size} and a last of {rest} must divide over {ranks}"
            raise ValueError(located(f"{problem} ranks. Change batch_size, or use drop_last."))
        return mesh_device(default_device(), sharding) if ranks > 1 else None

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        if not isinstance(self.dataset, Sized):
            raise TypeError(located("this loader's data set has no length."))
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
        if self._next_epoch and isinstance(self.dataset, Iterator) and not is_indexed(self.dataset):
            advice = "Use an object whose __iter__ starts afresh, or keep one iter(loader)."
            raise ValueError(located(f"an iterator has only one pass. {advice}"))
        self._next_epoch = n + 1
        device = self.device or default_device()
        own: Part = device._sharding._own_block if device._sharding else np.asarray
        if is_indexed(self.dataset):
            batches = self._indexed(self.dataset, n, start, own)
        else:
            batches = self._streamed(self.dataset, start, own)
        deliveries = map(partial(_send, device), batches)
        if self.num_prefetch:
            return _prefetched(deliveries, self.num_prefetch)
        return (deliver() for deliver in deliveries)

    def _indexed(self, dataset: Dataset, epoch: int, start: int, own: Part) -> Iterator[Any]:
        order = np.arange(len(dataset))
        if self._seed is not None:
            np.random.RandomState([*self._seed, epoch]).shuffle(order)
        for batch in range(start, len(self)):
            indices = order[batch * self.batch_size : (batch + 1) * self.batch_size]
            if self.collate_fn is None:
                yield gathered(dataset, own(indices))
            else:  # Every rank collates the whole batch, so that all pad to the same shape.
                yield self._collated([dataset[index] for index in indices.tolist()], indices, own)

    def _streamed(self, dataset: Any, start: int, own: Part) -> Iterator[Any]:
        rest = islice(dataset, start * self.batch_size, None)
        for first in count(start * self.batch_size, self.batch_size):
            items = list(islice(rest, self.batch_size))
            if len(items) < (self.batch_size if self.drop_last else 1):
                return
            yield self._collated(items, first + np.arange(len(items)), own)

    def _collated(self, items: list[Any], indices: np.ndarray, own: Part) -> Any:
        batch = as_batch(self.collate_fn(items)) if self.collate_fn else stacked(items, indices)
        return tree.map(own, batch)


def _send(device: Device, batch: Any) -> Delivery:
    leaves, structure = tree.flatten(batch)
    whole = device._sharding._global_shape if device._sharding else tuple
    types = [Type(whole(leaf.shape), leaf.dtype) for leaf in leaves]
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
