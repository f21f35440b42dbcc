"""Trees and checkpoints come back as they were saved, and other libraries share the files."""

import enum
import os
import signal
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import fuselet as fl
import fuselet.numpy as xp
from fuselet import data, io, layers, nn, optim, random
from fuselet._core import config, dtypes
from fuselet._core.array import to_numpy
from fuselet.io._replacing import replacing

SUFFIXES = [".npz", ".safetensors"]


@pytest.fixture(params=SUFFIXES)
def path(request, tmp_path):
    return tmp_path / f"tree{request.param}"


def description(tree):
    def describe(leaf):
        if isinstance(leaf, fl.Array):
            return repr(leaf.type), to_numpy(leaf).tobytes()
        return repr(leaf)

    return fl.tree.structure(tree), [describe(leaf) for leaf in fl.tree.leaves(tree)]


def sample():
    """What the files of format version 1 in this folder hold. Neither may ever change."""
    narrow = xp.bfloat16, xp.float8_e4m3fn, xp.float8_e5m2, xp.float8_e8m0fnu, xp.float4_e2m1fn
    model = {"w": xp.arange(6.0).reshape(2, 3), "narrow": [xp.array([1, 2, 4], x) for x in narrow]}
    extra = {"key": random.key(7), "weak": xp.asarray(0.5), "notes": ("é", None, [2**70, True])}
    return model, (xp.asarray(3, xp.int32),), {"epoch": 2, "extra": extra}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_format_version_1_still_opens(suffix):
    loaded = io.load_checkpoint(Path(__file__).with_name(f"version_1{suffix}"), *sample()[:2])
    assert description(loaded) == description(sample())


def test_every_dtype_keeps_its_bits(path):
    def bits(dtype):
        limit = {dtypes.bool_: 2, dtypes.float4_e2m1fn: 16}.get(dtype, 256)
        noise = np.random.RandomState(0).randint(
            limit, size=(3, 5 * dtype.itemsize), dtype=np.uint8
        )
        return fl.device_put(noise.view(dtype))

    with fl.enable_x64(True):
        tree = {dtype.name: bits(dtype) for dtype in dtypes.ALL}
        tree |= {"keys": random.split(random.key(1), 3), "weak": xp.asarray(2), "": xp.ones((0, 2))}
        tree |= {"view": xp.arange(6).reshape(2, 3).T, "a/ü": [1, float("inf"), "text", None]}
        io.save(path, tree)
        assert description(io.load(path, tree)) == description(tree)
        assert description(io.load(path)["keys"]) == description(tree["keys"])


def test_a_module_loads_by_dotted_path_and_into_shapes(path):
    make = lambda: layers.Sequential([layers.Linear(2, 3, key=random.key(0)), layers.ReLU()])
    io.save(path, make())
    assert description(io.load(path)) == description(make().state_dict())
    assert description(io.load(path, fl.eval_shape(make))) == description(make())


def test_numpy_leaves_and_lenient_loading(path):
    io.save(path, {"big": np.array([2**40]), "x": np.ones(2, ">f8"), "spare": 1})
    loaded = io.load(path, {"big": np.zeros(1, int), "x": xp.zeros(2, xp.bfloat16), "y": 5}, False)
    want = {"big": np.array([2**40]), "x": xp.ones(2, xp.bfloat16), "y": 5}
    assert description(loaded) == description(want)
    with pytest.raises(ValueError, match="`big` holds 1099511627776"):
        io.load(path, {"big": xp.zeros(1, xp.int32)}, strict=False)
    with pytest.raises(ValueError, match="`x` is float64 there, but float32"):
        io.load(path, {"big": np.zeros(1, int), "x": np.zeros(2, np.float32), "spare": 0})


def test_numpy_values_keep_their_bits_without_a_like(path):
    def bits(x):
        return np.asarray(x).dtype, np.shape(x), np.asarray(x).tobytes()

    extra = {dtype.name: np.ones((), dtype)[()] for dtype in dtypes.ALL}
    extra |= {"long": np.longlong(-(2**62)), "top": np.uint64([2**64 - 1]), "third": np.ones(2) / 3}
    extra |= {"text": np.str_("é"), "zero": -0.0, "nan": float("nan")}
    io.save_checkpoint(path, {}, extra=extra)
    loaded = io.load_checkpoint(path, {})[2]["extra"]
    assert fl.tree.map(bits, loaded) == fl.tree.map(bits, extra)
    io.save(path, extra)
    for like in None, extra:
        assert fl.tree.map(bits, io.load(path, like)) == fl.tree.map(bits, extra)


def test_odd_names_and_empty_trees(path):
    names = ["data.pkl", "a.npy", "__fuselet__.json", "a/", "../b", "c\\d", " ", "e\n", "😀", "."]
    for tree in dict(zip(names, map(xp.ones, range(10)), strict=True)), {}, [(), {"a": None}]:
        io.save(path, tree)
        assert description(io.load(path, tree)) == description(tree)
    split = enum.Enum("Split", {"TRAIN": "train"}, type=str)
    io.save_checkpoint(path, (), extra=[{split.TRAIN: 1}, {True: {}}, ()])
    assert io.load_checkpoint(path, ())[2]["extra"] == [{"train": 1}, {True: {}}, ()]


def test_only_an_optimisers_state_is_widened_unasked(path):
    wide = layers.Linear(2, 2, key=random.key(0))
    state = optim.adam(1.0).init(wide)
    narrow = fl.tree.map(lambda x: (x + 3).astype(xp.bfloat16) if x.ndim else x, state)
    io.save(path, (wide, narrow))
    wanted = fl.tree.map(lambda x, like: x.astype(like.dtype), narrow, state)
    assert description(io.load(path, (wide, state))[1]) == description(wanted)
    for saved, like in ((wide.astype(xp.bfloat16), state), state), ((wide, state), narrow):
        io.save(path, saved)
        with pytest.raises(ValueError, match="float(16|32) there"):
            io.load(path, (wide, like))


def test_files_are_shared_with_other_libraries(path):
    arrays = {"a.b": np.arange(6, dtype=np.float32).reshape(2, 3), "c": np.array([1, 2], np.int8)}
    io.save(path, fl.device_put(arrays))
    if path.suffix == ".npz":
        with np.load(path) as file:
            theirs = {name: file[name] for name in arrays}
        np.savez(path, **{name: np.asfortranarray(x.astype(">f8")) for name, x in arrays.items()})
    else:
        theirs = safetensors.numpy.load_file(path)
        safetensors.numpy.save_file(arrays, path)
    np.testing.assert_equal(theirs, arrays)
    np.testing.assert_equal(fl.device_get(io.load(path)), arrays)


def test_narrow_floats_are_shared_with_pytorch(tmp_path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file, save_file

    path, names = tmp_path / "x.safetensors", ["bfloat16", "float8_e4m3fn", "float8_e5m2"]
    io.save(path, {name: xp.array([-1.5, 4], name) for name in names})
    theirs = load_file(path)
    assert all(theirs[name].float().tolist() == [-1.5, 4] for name in names)
    packed = torch.tensor([0x72], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    save_file(theirs | {"packed": packed}, tmp_path / "y.safetensors")
    ours = {name: x.tolist() for name, x in io.load(tmp_path / "y.safetensors").items()}
    assert ours == {name: [-1.5, 4] for name in names} | {"packed": [1, 6]}


def test_one_leaf_at_a_time_passes_through_the_host(cuda_device, path):
    tree = [fl.device_put(np.full(2**18, n, np.float32)) for n in range(16)]
    tracemalloc.start()
    try:
        io.save(path, tree)
        loaded = io.load(path, tree)
        assert tracemalloc.get_traced_memory()[1] < 5 * tree[0].nbytes
    finally:
        tracemalloc.stop()
    assert loaded[9].device is cuda_device and description(loaded) == description(tree)


def test_a_resumed_run_gives_the_same_bits(path):
    optimizer = optim.adamw(optim.cosine_decay_schedule(0.1, 8))
    loader = data.DataLoader(data.RandomDataset(32, 4, 3, key=random.key(0)), 4, key=random.key(1))

    @fl.jit(donate_argnums=(0, 1))
    def step(model, state, key, x, y):
        key, used = random.split(key)
        grads = fl.grad(lambda m: nn.cross_entropy(m(nn.dropout(x, 0.5, key=used)), y))(model)
        updates, state = optimizer.update(grads, state, model)
        return optim.apply_updates(model, updates), state, key

    def fresh(seed):
        model = layers.Linear(4, 3, key=random.key(seed))
        return model, optimizer.init(model)

    with config.override(deterministic=True):
        whole = (*fresh(0), random.key(2))
        for done, batch in enumerate(loader.epoch(5)):
            if done == 3:
                io.save_checkpoint(path, *whole[:2], epoch=5, extra=(done, whole[2]))
            whole = step(*whole, *batch)
        model, state, place = io.load_checkpoint(path, *fresh(9))
        resumed = model, state, place["extra"][1]
        for batch in loader.epoch(place["epoch"], place["extra"][0]):
            resumed = step(*resumed, *batch)
    assert description(resumed) == description(whole)
    assert io.load_checkpoint(path, fresh(9)[0])[1] is None


INTERRUPTED = """
import resource, signal, sys, numpy as np
from fuselet import io
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
io.save(sys.argv[1], {"x": np.random.RandomState(0).rand(100_000)})
"""


@pytest.mark.parametrize("reaction", ["SIG_IGN", "SIG_DFL"], ids=["full", "killed"])
def test_an_interrupted_save_leaves_the_old_file(path, reaction):
    """Past a limit on the size of files, a write fails or else the system kills the process."""
    io.save(path, {"x": 1})
    command = [sys.executable, "-B", "-c", INTERRUPTED, path, reaction]
    process = subprocess.run(command, capture_output=True, text=True)
    assert io.load(path) == {"x": 1}
    if reaction == "SIG_DFL":
        assert process.returncode == -signal.SIGXFSZ and any(path.parent.glob(".*.partial"))
        io.save(path, {"x": 2})
    else:
        assert f"any earlier file is unchanged: '{path}'" in process.stderr
    assert os.listdir(path.parent) == [path.name]


def test_only_abandoned_partial_files_are_removed(path):
    names = ".old.npz.0123abcd.partial", ".new.npz.0123abcd.partial", f".{path.name}.partial"
    old, *kept = (path.with_name(name) for name in names)
    for file in old, *kept:
        file.touch()
    os.utime(old, (0, time.time() - 2 * 24 * 3600))
    with replacing(path) as live:
        live.write(b"the slower save")
        io.save(path, 1)
    assert path.read_bytes() == b"the slower save" and set(path.parent.iterdir()) == {path, *kept}


def test_saving_keeps_links_and_permissions(path):
    io.save(path, 1)
    path.chmod(0o600)
    (link := path.with_stem("latest")).symlink_to(path)
    io.save(link, 2)
    assert link.is_symlink() and io.load(path, 0) == 2 and path.stat().st_mode & 0o777 == 0o600
    path.unlink()
    io.save(link, 3)
    assert link.is_symlink() and io.load(path, 0) == 3
