"""The loader: its batches, its thread, and the order of its copies on a GPU."""

import threading
import time

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from fuselet import data, random


def numbers(size=10):
    return data.TensorDataset(np.arange(size), np.arange(size * 2.0).reshape(size, 2))


def order(batches):
    return [batch[0].tolist() for batch in batches]


EARLIER = set()


@pytest.fixture(autouse=True)
def note_earlier_threads():
    """Another test's loader lives for as long as a cached program's callback holds its iterator."""
    EARLIER.update(threading.enumerate())


def loader_threads():
    return [x for x in set(threading.enumerate()) - EARLIER if x.name == "fuselet-loader"]


class Items:
    def __init__(self, make, size=1000):
        self.make, self.size, self.asked = make, size, 0

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        self.asked += 1
        return self.make(index)


@pytest.mark.parametrize("depth", [0, 1, 3])
def test_batches_come_in_order_as_device_arrays(depth):
    loader = data.DataLoader(numbers(), 4, shuffle=False, num_prefetch=depth)
    assert order(loader) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]] and len(loader) == 3
    indices, rows = next(iter(loader))
    assert (indices.dtype, rows.dtype, rows.device) == (xp.int32, xp.float32, xp.ones(2).device)
    assert rows.tolist() == [[0, 1], [2, 3], [4, 5], [6, 7]]
    assert not loader_threads()


class Counting:
    def __iter__(self):
        return ((n, [n, -n]) for n in range(7))


@pytest.mark.parametrize("depth", [0, 2])
def test_an_iterable_is_read_in_its_own_order(depth):
    loader = data.DataLoader(Counting(), 3, num_prefetch=depth)
    assert order(loader) == order(loader) == [[0, 1, 2], [3, 4, 5], [6]]
    assert [rows.tolist() for _, rows in loader.epoch(5, start=2)] == [[[6, -6]]]
    assert order(data.DataLoader(Counting(), 3, drop_last=True)) == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize("source", [list, iter])
def test_a_collate_function_makes_the_batch(source):
    def packed(texts):
        ends = np.cumsum([0, *map(len, texts)]).tolist()
        return {"bytes": np.frombuffer("".join(texts).encode(), np.uint8), "ends": ends}

    first, last = data.DataLoader(source(["ab", "c", "def"]), 2, False, collate_fn=packed)
    assert (first["bytes"].tolist(), first["ends"].tolist()) == ([97, 98, 99], [0, 2, 3])
    assert (last["bytes"].dtype, last["ends"].dtype) == (np.uint8, np.int32)


def test_bytes_stay_bytes():
    columns = np.uint8([[255], [1]]), np.int8([3, 4])
    for dataset in data.TensorDataset(*columns), list(zip(*columns, strict=True)):
        ((pixels, labels),) = data.DataLoader(dataset, shuffle=False)
        assert (pixels.dtype, pixels.tolist(), labels.dtype) == (np.uint8, [[255], [1]], np.int32)


def test_last_batch_can_be_dropped_and_a_data_set_be_empty():
    assert order(data.DataLoader(numbers(5), 2, False, True)) == [[0, 1], [2, 3]]
    assert list(data.DataLoader(numbers(0), key=random.key(0))) == []


def test_an_epoch_depends_only_on_the_key_and_its_number():
    first, same, other = (data.DataLoader(numbers(), 4, key=random.key(n)) for n in (0, 0, 1))
    # Resumed runs rely on this order staying the same from release to release.
    assert order(first) == order(first.epoch(0)) == [[8, 2, 4, 3], [6, 0, 9, 1], [5, 7]]
    assert order(first.epoch(3)) == order(same.epoch(3)) != order(other.epoch(3))
    assert order(first.epoch(3)) != order(first.epoch(4))
    assert order(first.epoch(3, start=1)) == order(first.epoch(3))[1:]
    assert sorted(np.concatenate(order(first.epoch(3)))) == list(range(10))


def test_each_pass_takes_the_next_epoch_however_far_the_last_one_came():
    loader, resumed = (data.DataLoader(numbers(), 4, key=random.key(0)) for _ in range(2))
    epochs = [order(resumed.epoch(n)) for n in range(4)]
    assert order([next(iter(loader))]) == epochs[0][:1]
    assert [order(loader) for _ in range(3)] == epochs[1:]
    assert [order(resumed.epoch(1, start=2)), order(resumed)] == [epochs[1][2:], epochs[2]]


@pytest.mark.parametrize(
    ("item", "shapes"),
    [
        ([1, 2, 3], (2, 3)),
        ([[1, 2.5, 3]], (2, 1, 3)),
        ({"boxes": [(0, 1, 2)], "ids": list(np.arange(3))}, {"boxes": (2, 1, 3), "ids": (2, 3)}),
        ([[1, 2, 3], 0], [(2, 3), (2,)]),
        ([np.ones(3), np.ones(3)], [(2, 3), (2, 3)]),
        (([], True), ((2, 0), (2,))),
    ],
)
def test_a_list_of_numbers_is_one_array(item, shapes):
    (batch,) = data.DataLoader([item, item], 2, shuffle=False)
    assert fl.tree.map(lambda x: x.shape, batch) == shapes


def test_items_are_any_pytree():
    items = Items(lambda n: {"x": np.full(2, n, xp.bfloat16), "y": (n, n / 2, xp.asarray(n > 0))})
    batch = next(iter(data.DataLoader(items, 2, shuffle=False)))
    assert fl.tree.map(lambda x: (x.dtype.name, x.tolist()), batch) == {
        "x": ("bfloat16", [[0, 0], [1, 1]]),
        "y": (("int32", [0, 1]), ("float32", [0, 0.5]), ("bool", [False, True])),
    }


def test_a_subclass_may_change_the_items():
    class Flipped(data.TensorDataset):
        def __getitem__(self, index):
            return (super().__getitem__(index)[0][::-1],)

    assert order(data.DataLoader(Flipped([[1, 2], [3, 4]]), 2, False)) == [[[2, 1], [4, 3]]]


def test_random_data_set_follows_its_key():
    first, same, other = (data.RandomDataset(200, (3, 2), 4, key=random.key(n)) for n in (0, 0, 1))
    inputs, labels = first[:]
    assert (
        inputs.shape == (200, 3, 2) and abs(inputs.std() - 1) < 0.1 and set(labels) == {0, 1, 2, 3}
    )
    assert (same[7][0] == first[7][0]).all() and (other[7][0] != first[7][0]).all()


def test_an_error_reaches_the_caller_after_the_good_batches():
    batches = iter(data.DataLoader(Items(lambda n: 6 // (3 - n)), 1, shuffle=False))
    assert [next(batches).item() for _ in range(3)] == [2, 3, 6]
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert not loader_threads()


def test_the_thread_works_ahead_and_stops_when_the_loop_is_left():
    items = Items(lambda n: n)
    for _ in data.DataLoader(items, 1, shuffle=False, num_prefetch=3):
        deadline = time.monotonic() + 30
        while items.asked < 4 and time.monotonic() < deadline:
            time.sleep(0.001)
        break
    assert items.asked == 4 and not loader_threads()


def test_the_thread_has_the_settings_of_the_caller():
    with fl.enable_x64(True):
        assert next(iter(data.DataLoader(numbers(), shuffle=False)))[1].dtype == np.float64


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: data.DataLoader(numbers()), "needs a key"),
        (lambda: data.DataLoader(numbers(), 0, False), "at least 1"),
        (lambda: data.DataLoader(7, 1, False), "__len__ and __getitem__"),
        (lambda: data.DataLoader(iter([1]), key=random.key(0)), "no indices to shuffle"),
        (lambda: len(data.DataLoader(iter([1]))), "has no length"),
        (lambda: [list(x) for x in [data.DataLoader(iter([1]))] * 2], "only one pass"),
        (lambda: data.TensorDataset(np.ones(2), np.ones(3)), "equally long"),
        (lambda: data.TensorDataset(), "equally long"),
        (lambda: list(data.DataLoader(Items(np.ones), 2, False)), r"item 1 has \(1,\)"),
        (lambda: list(data.DataLoader([[1], [2, 3]], 2, False)), r"item 1 has \(2,\)"),
        (lambda: list(data.DataLoader(["a", "b"], 2, False)), "arrays and numbers"),
        (lambda: list(data.DataLoader([1, 2**40], 2, False)), "1099511627776 does not fit"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises((ValueError, TypeError, OverflowError), match=message):
        call()


def test_a_fed_loop_replays_its_graph_and_gives_all_memory_back(cuda_device):
    values = np.random.RandomState(0).rand(200, 32, 32).astype(np.float32)
    loader = data.DataLoader(data.TensorDataset(values, values + 1), 1, shuffle=False)
    step = fl.jit(lambda total, x, y: total + (x[0] @ y[0] @ x[0] @ y[0]).mean(), donate_argnums=0)
    total, before = xp.zeros((), xp.float32), cuda_device.graph_stats()["hits"]
    for x, y in loader:
        total = step(total, x, y)
    want = (values @ (values + 1) @ values @ (values + 1)).mean((1, 2)).sum()
    np.testing.assert_allclose(total, want, rtol=1e-4)
    assert cuda_device.graph_stats()["hits"] - before > 150
    in_use = cuda_device.memory_stats()["bytes_in_use"]
    next(iter(loader))
    assert cuda_device.memory_stats()["bytes_in_use"] <= in_use


def test_copies_wait_for_the_main_stream_which_then_waits_for_them(cuda_device, monkeypatch):
    """Also for batches that are never used, whose memory others may take next."""
    gpu, log = cuda_device.runtime.gpu, []
    for name, place in (("record", 1), ("wait", 0), ("upload", 3)):
        original = getattr(gpu.driver, name)

        def logged(*args, name=name, place=place, call=original):
            log.append((name, "main" if args[place] == gpu.stream else "feed"))
            call(*args)

        monkeypatch.setattr(gpu.driver, name, logged)
    next(iter(data.DataLoader(Items(lambda n: n), 1, shuffle=False)))
    sent = [entry for entry in log if entry != ("wait", "main")]
    once = [("record", "main"), ("wait", "feed"), ("upload", "feed"), *[("record", "feed")] * 2]
    assert sent and sent == once * log.count(("wait", "main"))


def test_a_dict_of_columns_is_no_data_set():
    with pytest.raises(TypeError, match="TensorDataset"):
        data.DataLoader({"x": np.ones(3)}, shuffle=False)
