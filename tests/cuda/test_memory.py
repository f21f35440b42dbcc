"""The allocator, the arena, and copies to and from the host."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from fuselet._core import dtypes
from fuselet._core.array import Concrete, from_numpy, to_numpy
from fuselet._core.types import Type
from fuselet._cuda.libraries.errors import OutOfMemoryError
from fuselet._cuda.memory import transfer
from hand_plans import assert_full, buffer, full, plan, sums

MIB = 2**20


def test_memory_is_taken_as_needed_and_given_back(device):
    x = full(device, 1, MIB // 4)
    stats = device.memory_stats()
    assert (stats["bytes_in_use"], stats["num_allocs"]) == (MIB, 1)
    assert MIB <= stats["bytes_reserved"] < 64 * MIB < stats["bytes_limit"]
    device.empty_cache()
    assert_full(x, 1)
    del x
    device.empty_cache()
    stats = device.memory_stats()
    assert (stats["bytes_in_use"], stats["bytes_reserved"]) == (0, 0)
    assert stats["peak_bytes_in_use"] == MIB


def test_blocks_are_aligned_apart_and_reused(device):
    allocate, sizes = device.runtime.allocator.allocate, [0, 1, 257, 5000, 300_000, 9 * MIB] * 2
    blocks = [allocate(size) for size in sizes]
    spans = sorted((block.address, size) for block, size in zip(blocks, sizes, strict=True))
    assert all(address % 256 == 0 for address, _ in spans)
    assert all(a + max(size, 1) <= b for (a, size), (b, _) in pairwise(spans))
    del blocks
    assert {allocate(size).address for size in sizes} <= {address for address, _ in spans}


def test_graphs_outlive_the_growing_and_shrinking_of_the_arena(device):
    def load(size):
        x, out = buffer(size), buffer(size)
        return device.load(plan([x], [out], sums(out, x, x)))

    small, ones = load(100), full(device, 1)
    for _ in range(2):
        small([ones])
    assert_full(load(MIB // 4)([full(device, 1, MIB // 4)])[0], 5)
    assert device.memory_stats()["bytes_in_use"] > 3 * MIB
    device.empty_cache()
    assert device.memory_stats()["bytes_in_use"] < MIB
    hits = device.graph_stats()["hits"]
    assert_full(small([ones])[0], 5)
    assert device.graph_stats()["hits"] == hits + 1


def test_running_out_of_memory_names_the_largest_arrays(device):
    held, limit = full(device, 1, (300, 1000)), device.memory_stats()["bytes_limit"]
    x, huge = buffer(100), buffer(limit, dtype=np.uint16)
    with pytest.raises(OutOfMemoryError, match=r"(?s)test_memory.py.*an array.*f32\[300,1000\]"):
        device.load(plan([], [huge], []))([])
    spacious = replace(plan([x], [x], []), arena_bytes=2 * limit)
    with pytest.raises(OutOfMemoryError, match="the temporaries of a program"):
        device.load(spacious)([full(device, 1)])
    assert_full(held, 1)


def test_the_cache_is_emptied_before_giving_up(libraries, new_device, monkeypatch):
    driver, compiler, blas = libraries()
    device, allocate = new_device(driver, compiler, blas), driver.allocate

    def allocate_within_30_mib(nbytes):
        if device.memory_stats()["bytes_reserved"] + nbytes > 30 * MIB:
            raise OutOfMemoryError
        return allocate(nbytes)

    monkeypatch.setattr(driver, "allocate", allocate_within_30_mib)
    for size in (16, 18, 20):
        device.runtime.allocator.allocate(size * MIB)
    assert device.memory_stats()["bytes_reserved"] == 20 * MIB


def test_separate_buffers_have_their_exact_sizes(libraries, new_device, monkeypatch):
    driver, compiler, blas = libraries()
    sizes, allocate = [], driver.allocate
    monkeypatch.setattr(driver, "allocate", lambda nbytes: sizes.append(nbytes) or allocate(nbytes))
    monkeypatch.setenv("FUSELET_SEPARATE_BUFFERS", "1")
    device, x, out = new_device(driver, compiler, blas), buffer(7), buffer(7)
    run = device.load(plan([x], [out], sums(out, x, x)))
    for _ in range(3):
        assert_full(run([full(device, 1, 7)])[0], 5)
    assert sizes == [28] * 15
    device.empty_cache()
    assert device.memory_stats()["bytes_reserved"] == 0


@pytest.mark.parametrize("shape", [(), (0, 2), (3, 5), (300, 1001)])
def test_uploads_are_copies(device, shape, monkeypatch):
    monkeypatch.setattr(transfer, "_STAGE_BYTES", 100_000)
    monkeypatch.setattr(transfer, "_MAX_STAGES", 3)
    expected = np.asarray(np.random.default_rng(0).normal(size=shape), np.float32).T
    values = expected.copy(order="K")
    array = from_numpy(values, device)
    values[...] = 0
    np.testing.assert_array_equal(to_numpy(array), expected, strict=True)
    assert not to_numpy(array).flags.writeable


@pytest.mark.parametrize("dtype", [np.int8, dtypes.bfloat16, np.float32, np.float64, np.int64])
def test_scalars(device, dtype):
    value = np.asarray(-3.3).astype(dtype)
    block = device._scalar(value.tobytes(), value.dtype)
    assert block is device._scalar(value.tobytes(), value.dtype)
    assert_full(Concrete(Type((), value.dtype), block, device), value)


def test_the_cache_of_scalars_is_bounded(device):
    for value in range(2000):
        device._scalar(np.int32(value).tobytes(), dtypes.int32)
    assert device.memory_stats()["bytes_in_use"] <= 256 * 256
