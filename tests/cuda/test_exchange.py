"""Sharing memory through DLPack and the CUDA array interface."""

import weakref
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from fuselet._core import dlpack, dtypes
from fuselet._core.array import from_numpy, to_numpy
from fuselet._core.types import Type
from fuselet.dlpack import from_dlpack
from hand_plans import assert_full, buffer, combine, full, plan


def as_producer(array):
    device = array._device
    return SimpleNamespace(
        __dlpack__=partial(device._export_dlpack, array), __dlpack_device__=lambda: (2, device.id)
    )


def doubled_in_place(array):
    x = buffer(*array.shape)
    return array._device.load(plan([x], [x], [combine(x, x, x)], overwritten=[x]))([array])[0]


@pytest.mark.parametrize(
    "dtype", sorted(dtypes.COMPUTED - {dtypes.float4_e2m1fn}, key=str), ids=str
)
@pytest.mark.parametrize("version", [None, (1, 0)])
def test_capsules_keep_their_owner_until_it_is_done_with(dtype, version):
    values = np.arange(1, 7).reshape(2, 3).astype(dtype)
    expected, alive = values.copy(), weakref.ref(values)
    capsule = dlpack.export(values.ctypes.data, Type((2, 3), dtype), (1, 0), values, version)
    del values
    view = dlpack.host_view(dlpack.consume(capsule))
    with pytest.raises(TypeError, match="still unused"):
        dlpack.consume(capsule)
    np.testing.assert_array_equal(view, expected, strict=True)
    assert alive() is not None
    del view, capsule
    assert alive() is None


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_dlpack_round_trip(cuda_device, shape):
    array = full(cuda_device, 3, shape, dtypes.bfloat16)
    again = cuda_device._import_dlpack(as_producer(array))
    assert again.type is array.type
    assert again._data.address == array._data.address or not array.size
    assert_full(again, 3)
    assert_full(cuda_device._import_dlpack(as_producer(array), copy=True), 3)


def test_export_to_the_host_and_refusals(cuda_device):
    array, export = full(cuda_device, 3), cuda_device._export_dlpack
    assert dlpack.host_view(dlpack.consume(export(array, dl_device=(1, 0)))).tolist() == [3] * 100
    assert dlpack.consume(export(array, copy=True)).address != array._data.address
    for options in ({"dl_device": (1, 0), "copy": False}, {"dl_device": (2, 9)}, {"stream": 0}):
        with pytest.raises(BufferError):
            export(array, **options)
    with pytest.raises(BufferError, match="cannot see"):
        cuda_device._import_dlpack(np.ones(3))
    with pytest.raises(AttributeError, match="bfloat16"):
        cuda_device._array_interface(full(cuda_device, 3, 1, dtypes.bfloat16))


def test_shared_memory_is_never_updated_in_place(device):
    array = full(device, 3)
    imported = device._import_dlpack(as_producer(array))
    assert_full(doubled_in_place(imported), 6)
    assert_full(doubled_in_place(array), 6)
    assert_full(imported, 3)
    del array, imported
    device.empty_cache()
    assert device.memory_stats()["bytes_reserved"] == 0


def test_an_interface_keeps_the_memory_of_a_deleted_array(device):
    array = full(device, 3)
    view = device._import_interface(
        SimpleNamespace(__cuda_array_interface__=device._array_interface(array))
    )
    array._data = None
    device.empty_cache()
    assert_full(view, 3)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.T,
        lambda x: x[1:],
        lambda x: x[::-1, ::2],
        lambda x: np.broadcast_to(x[1], (4, 6)),
        lambda x: x.reshape(-1).view(np.uint8)[1:17].view(np.int32)[::2],
    ],
)
def test_strided_and_misaligned_imports_are_copied(cuda_device, view):
    values = np.arange(30, dtype=np.int32).reshape(5, 6)
    array, expected = from_numpy(values, cuda_device), view(values)
    address = array._data.address + expected.ctypes.data - values.ctypes.data
    changes = {"shape": expected.shape, "strides": expected.strides, "data": (address, False)}
    producer = SimpleNamespace(
        __cuda_array_interface__=cuda_device._array_interface(array) | changes
    )
    np.testing.assert_array_equal(to_numpy(cuda_device._import_interface(producer)), expected)
    with pytest.raises(BufferError, match="has to be copied"):
        cuda_device._import_interface(producer, copy=False)


@pytest.mark.gpu
class TestWithPyTorch:
    @pytest.fixture
    def torch(self):
        return pytest.importorskip("torch")

    @pytest.mark.parametrize("name", ["bool", "int32", "float32", "bfloat16", "float8_e4m3fn"])
    def test_both_ways_without_a_copy(self, cuda_device, torch, name):
        array = full(cuda_device, 1, (3, 4), name)
        tensor = torch.from_dlpack(as_producer(array))
        assert (tensor.dtype, tensor.data_ptr()) == (getattr(torch, name), array._data.address)
        assert tensor.float().sum().item() == 12
        again = cuda_device._import_dlpack(tensor)
        assert (again.type, again._data.address) == (array.type, tensor.data_ptr())

    def test_the_array_interface(self, cuda_device, torch):
        array = full(cuda_device, 2, (3, 4))
        producer = SimpleNamespace(__cuda_array_interface__=cuda_device._array_interface(array))
        tensor = torch.as_tensor(producer, device="cuda")
        assert tensor.data_ptr() == array._data.address
        assert_full(cuda_device._import_interface((tensor * 2).T), 4)

    def test_imports_wait_for_the_producer(self, cuda_device, torch):
        with torch.cuda.stream(torch.cuda.Stream()):
            tensor = torch.zeros(2**26, device="cuda")
            for _ in range(200):
                tensor += 1
            array = cuda_device._import_dlpack(tensor)
        assert_full(array, 200)

    def test_consumers_wait_for_exports(self, cuda_device, torch):
        x = buffer(2**26)
        run = cuda_device.load(plan([x], [x], [combine(x, x, x, a=0, b=1)] * 200, overwritten=[x]))
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.ones(8, device="cuda").min().item()
            tensor = torch.from_dlpack(as_producer(run([full(cuda_device, 0, 2**26)])[0]))
            assert tensor.min().item() == 200

    def test_the_public_functions(self, cuda_device, torch):
        tensor = torch.from_dlpack(full(cuda_device, 2, (3, 4)))
        assert_full(from_dlpack(tensor + 1), 3)
