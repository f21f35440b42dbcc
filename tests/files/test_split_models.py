"""Tensor-parallel layers hold fused rows in another order, which files and state dicts follow."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from fuselet import io, layers, optim, parallel, quant, random

KEY = random.key(0)
MODELS = {
    "grouped heads": lambda: layers.TransformerLayer(
        16, 8, 4, num_kv_heads=2, activation="swiglu", key=KEY
    ),
    "cross": lambda: layers.MultiheadAttention(8, 2, cross=True, key=KEY),
    "gated": lambda: layers.FeedForward(4, 6, activation="geglu", key=KEY),
}


def split(tree):
    return parallel.tensor_parallel(tree, "model")[0]


def numbered(tree):
    return fl.tree.map(lambda x: xp.arange(x.size, dtype=x.dtype).reshape(x.shape), tree)


def blank(tree):
    return fl.tree.map(xp.zeros_like, tree)


def assert_same(found, wanted):
    fl.tree.map(np.testing.assert_array_equal, found, wanted)


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
@pytest.mark.parametrize("name", MODELS)
def test_checkpoints_go_both_ways_with_the_optimisers_state(tmp_path, name, suffix):
    model, path = MODELS[name](), tmp_path / f"run{suffix}"
    plain = numbered((model, optim.adam(1.0).init(model)))
    for saved in plain, split(plain):
        io.save_checkpoint(path, *saved)
        for wanted in plain, split(plain):
            assert_same(io.load_checkpoint(path, *blank(wanted))[:2], wanted)


@pytest.mark.parametrize("name", MODELS)
def test_state_dicts_carry_the_order(tmp_path, name):
    plain, path = numbered(MODELS[name]()), tmp_path / "state.npz"
    for saved in split(plain), split(plain).state_dict():
        io.save(path, saved)
        for wanted in plain, split(plain):
            assert_same(blank(wanted).load_state_dict(io.load(path)), wanted)
            assert_same(io.load(path, blank(wanted), strict=False), wanted)
            assert_same(io.load(path, blank(wanted).state_dict()), wanted.state_dict())
    with pytest.raises(ValueError, match="load it into one and split that afterwards"):
        split(plain).load_state_dict(plain.state_dict())


def test_stacked_layers_and_other_groups(tmp_path):
    def stack(**options):
        make = lambda key: layers.Linear(2, 12, key=key, **options)
        return fl.vmap(make)(random.split(KEY, 3))

    how = parallel.TensorParallel("model")
    splits = {"a": 8, "b": 4}, {"a": 4, "b": 4, "c": 4}
    io.save(tmp_path / "stack", stack(split=splits[0], parallel=how))
    for wanted in stack(), stack(split=splits[1], parallel=how):
        assert_same(io.load(tmp_path / "stack", blank(wanted)), wanted)


def test_quantised_rows_are_not_moved(tmp_path):
    model, recipe = MODELS["gated"](), quant.Float8CurrentScaling()
    io.save(tmp_path / "fp8", quant.quantize_model(split(model), recipe))
    with pytest.raises(ValueError, match="split as its own was"):
        io.load(tmp_path / "fp8", quant.quantize_model(model, recipe))
