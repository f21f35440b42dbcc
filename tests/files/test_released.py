"""Files and pickles that the first release wrote load whole, and give the results they gave."""

import pickle

import numpy as np
import pytest

import fuselet as fl
from files.recording import FOLDER, SAMPLES, SUFFIXES, runs, values_of
from fuselet import io, random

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
    like = runs(random.key(1), steps=0)
    models, states = io.load(
        FOLDER / f"runs{suffix}", dict(zip(["model", "opt_state"], like, strict=True)), False
    ).values()
    assert_as_recorded("runs", (models, states))
