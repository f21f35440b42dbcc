"""Damaged, foreign and mismatched files give errors that name the file and the key."""

import json
import os
import pickle
import zipfile
from io import BytesIO

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from fuselet import io
from fuselet.io import _contents

TREE = {"first": np.ones(3, np.float32), "second": np.random.RandomState(0).rand(999).astype("f")}


@pytest.fixture(params=[".npz", ".safetensors"])
def path(request, tmp_path):
    io.save(path := tmp_path / f"tree{request.param}", TREE)
    return path


def assert_refused(path, message, *args):
    with pytest.raises(ValueError, match=f"cannot load {path}: .*{message}"):
        io.load(path, *args)


def test_truncated(path):
    whole = path.read_bytes()
    path.write_bytes(whole[:-1000])
    assert_refused(path, "truncated.*`second`")
    for length in range(0, 400, 7):
        path.write_bytes(whole[:length])
        assert_refused(path, "")


def test_any_changed_byte_is_refused_or_harmless(path):
    io.save(path, {"x": xp.ones(1, xp.float4_e2m1fn), "y": 1})
    whole, refused = path.read_bytes(), 0
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x51]) + whole[place + 1 :])
        try:
            io.load(path)
        except ValueError as error:
            assert f"cannot load {path}" in str(error)
            refused += 1
    assert refused > len(whole) / 2


def test_mismatched(path):
    assert_refused(path, "lacks `third`.*no place for its `second`", {"first": 0, "third": 0})
    assert_refused(
        path, r"`first` has shape \(3,\) there, but \(4,\)", {"first": xp.ones(4)}, False
    )
    assert_refused(path, "`first` is float32 there, but int32", TREE | {"first": xp.ones(3, int)})
    assert_refused(path, "lacks `third`", {"third": 0}, False)
    with pytest.raises(ValueError, match="not written by save_checkpoint"):
        io.load_checkpoint(path, TREE)


def test_a_later_version(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_contents, "VERSION", 2)
        io.save(path, TREE)
    assert_refused(path, "format version 2")


def test_a_header_that_claims_too_much(tmp_path):
    path, count = tmp_path / "huge", 2**50
    for end, message in (4 * count, "`x` lacks"), (4, "not a valid"):
        header = json.dumps({"x": {"dtype": "F32", "shape": [count], "data_offsets": [0, end]}})
        path.write_bytes(len(header).to_bytes(8, "little") + header.encode() + bytes(4))
        assert_refused(path, message)
    path.write_bytes(count.to_bytes(8, "little") + b"{}")
    assert_refused(path, f"claims to have {count} bytes")
    fields = {"descr": "<f4", "fortran_order": False, "shape": (count,)}
    np.lib.format.write_array_header_1_0(member := BytesIO(), fields)
    for more, message in (0, "`x` claims to be float32"), (4 * count, "more than the file holds"):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("x.npy", member.getvalue())
            archive.infolist()[0].file_size += more
        assert_refused(path, message)


def test_pickles_are_never_loaded(tmp_path):
    np.savez(path := tmp_path / "objects.npz", x=np.array([{}]))
    assert_refused(path, "`x` .* a pickle")
    path.write_bytes(pickle.dumps(TREE))
    assert_refused(path, "a pickle")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps(TREE))
    assert_refused(path, "PyTorch pickle")


def test_what_cannot_be_saved_leaves_the_old_file(path):
    deleted = xp.ones(2)
    deleted.delete()
    for tree, message in [
        ({"f": len}, "`f` is builtin_function"),
        ({"a.b": 1, "a": {"b": 2}}, "'a.b' does not name one leaf"),
        (deleted, "deleted"),
        ({"m": np.ma.masked_array([1], [True])}, "`m` has one"),
    ]:
        with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
            io.save(path, tree)
    with pytest.raises(TypeError, match="has no value yet"):
        fl.jit(lambda x: io.save(path, x))(1.0)
    assert list(io.load(path)) == list(TREE) and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to(path)])
def test_only_a_regular_file_is_replaced(tmp_path, make):
    make(path := tmp_path / "thing")
    (link := tmp_path / "link").symlink_to(path)
    before = path.lstat()
    for name in path, link:
        with pytest.raises(OSError, match="not a regular file|symbolic links"):
            io.save(name, TREE)
    assert path.lstat().st_ino == before.st_ino and set(tmp_path.iterdir()) == {path, link}


def test_swapped_arguments_and_a_string_for_an_array(tmp_path):
    with pytest.raises(TypeError, match="the path comes first"):
        io.save({"a": 1}, tmp_path / "file")
    io.save(tmp_path / "file", {"a": "text"})
    with pytest.raises(ValueError, match="`a` is a string there"):
        io.load(tmp_path / "file", {"a": xp.zeros(())})
