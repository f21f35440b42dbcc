"""Files and pickles that the first release wrote load whole, and give the results they gave."""

import pickle

import numpy as np
import pytest

import fuselet as fl
from files.recording import EXTRA, FOLDER, SAMPLES, SUFFIXES, gpt, runs, values_of
from fuselet import io, optim, parallel, random

EXPECTED = pickle.loads((FOLDER / "expected.pickle").read_bytes())


def assert_as_recorded(name, tree):
    values, types, outputs = EXPECTED[name]
    np.testing.assert_equal(values_of(tree), values)
    if name != "runs":  # The state of an optimiser may be widened.
        assert [x.dtype.name for x in fl.tree.leaves(tree)] == list(types.values())
    for found, wanted in zip(SAMPLES[name][1](tree), outputs, strict=True):
        # The release rounded 16-bit moments at each step, and GPUs sum FP8 products in few bits.
        tolerance = 2e-2 if found.dtype.itemsize == 2 else 1e-3 if name == "fp8" else 1e-5
        found = np.asarray(found).astype(np.float64)
        np.testing.assert_allclose(found, wanted, 0, tolerance * abs(wanted).max())


@pytest.mark.parametrize("name", SAMPLES)
def test_pickles(name):
    assert_as_recorded(name, pickle.loads((FOLDER / f"{name}.pickle").read_bytes()))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_saved_trees(suffix):
    like = {name: make(random.key(1)) for name, (make, _) in SAMPLES.items() if name != "runs"}
    for name, tree in io.load(FOLDER / f"trees{suffix}", like).items():
        assert_as_recorded(name, tree)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_checkpoints(suffix):
    *run, place = io.load_checkpoint(FOLDER / f"runs{suffix}", *runs(random.key(1), steps=0))
    assert_as_recorded("runs", tuple(run))
    assert repr(sorted(place["extra"].items())) == repr(sorted(EXTRA.items()))


def test_a_split_model_takes_a_file_only_if_it_is_told_the_order_of_the_rows(tmp_path):
    """The release wrote the same names, shapes and notes for a plain model and a split one."""
    plain, sgd = gpt(random.key(1)), optim.sgd(0.1, 0.9)
    split = parallel.tensor_parallel(plain, "model")[0]
    with pytest.raises(ValueError, match="order the rows of `gpt.blocks.0.attention.qkv"):
        io.load(FOLDER / "trees.npz", {"gpt": split}, strict=False)
    with pytest.raises(ValueError, match="interleaved=True"):
        io.load_checkpoint(FOLDER / "split.npz", split)
    with pytest.raises(ValueError, match="needs a tensor-parallel model"):
        io.load_checkpoint(FOLDER / "split.npz", plain, interleaved=True)
    loaded = io.load_checkpoint(FOLDER / "split.npz", split, sgd.init(split), interleaved=True)[0]
    io.save(tmp_path / "again.npz", loaded)
    assert_as_recorded("gpt", io.load(tmp_path / "again.npz", plain))
