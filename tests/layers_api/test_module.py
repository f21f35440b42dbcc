"""Modules as pytrees, the functions that take them apart, and chains of them."""

import copy
import dataclasses
import pickle
from functools import partial

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import lax, layers, nn, optim, parallel, random


class Model(layers.Module):
    blocks: list
    table: fl.Array = layers.field(trainable=False)
    gain: float = 2.0

    def __init__(self, key):
        self.blocks = [layers.Linear(2, 2, key=each) for each in random.split(key)]
        self.table = jnp.arange(2.0)
        self.drop, self.activation = layers.Dropout(0.5), nn.tanh

    def __call__(self, x):
        for block in self.blocks:
            x = self.activation(block(x))
        return self.gain * x + self.table


class Affine(layers.Module):
    scale: fl.Array
    name: str = layers.field(static=True, default="affine")
    shift: fl.Array | None = None


@pytest.fixture
def model():
    return Model(random.key(0))


def assert_same(first, second):
    assert fl.tree.structure(first) == fl.tree.structure(second)
    fl.tree.map(np.testing.assert_array_equal, first, second)


def test_arrays_are_leaves_and_the_rest_are_settings(model):
    names = [f"blocks.{n}.{name}" for n in (0, 1) for name in ("weight", "bias")]
    assert list(model.state_dict()) == [*names, "table"]
    assert [name for name, _ in model.named_parameters()] == names
    assert (len(fl.tree.leaves(model)), len(model.parameters()), model.num_parameters()) == (
        5,
        4,
        12,
    )
    assert fl.tree.leaves(layers.trainable(model)) == [True] * 4 + [False]


def test_a_constructor_is_made_from_the_annotations():
    class Named(Affine):
        count: int = 1

    assert repr(Named(jnp.ones(3), count=4)) == (
        "Named(scale=float32[3], shift=None, name='affine', count=4)"
    )
    assert dataclasses.replace(Affine(jnp.ones(3)), name="other").name == "other"


def test_a_subclass_may_extend_or_inherit_a_constructor():
    class Wider(layers.Linear):
        def __init__(self):
            super().__init__(2, 3, key=random.key(0))
            self.bias, self.extra = None, jnp.ones(1)

    class Again(Wider):
        pass

    assert list(Again().state_dict()) == ["weight", "extra"]


def test_repr(model):
    assert repr(model).splitlines() == [
        "Model(",
        "  blocks=[",
        *["    Linear(weight=float32[2, 2], bias=float32[2], return_bias=False, split=None),"] * 2,
        "  ],",
        "  table=float32[2],",
        "  drop=Dropout(p=0.5, inference=False),",
        "  gain=2.0,",
        "  activation=tanh,",
        ")",
    ]


def test_jit_traces_again_only_for_other_settings(model):
    traces, x = [], jnp.ones(2)

    @fl.jit
    def run(model):
        traces.append(model.gain)
        return model(x), model

    doubled = layers.tree_at(lambda m: m.gain, model, 4.0)
    for each in model, Model(random.key(1)), model.eval().train(), doubled, model:
        y, returned = run(each)
        np.testing.assert_allclose(y, each(x), atol=1e-6)
        assert_same(returned, each)
    assert traces == [2.0, 4.0]


def test_settings_that_are_merely_equal_do_not_share_a_program():
    scale = fl.jit(lambda module: module.scale * module.name)
    dtypes = [scale(Affine(jnp.arange(2), factor)).dtype for factor in (1, 1.0)]
    assert dtypes == [jnp.int32, jnp.float32]


def test_an_ensemble_is_made_and_run_by_vmap():
    keys, x = random.split(random.key(0), 3), jnp.ones(2)
    gradient = fl.grad(lambda model: model(x).sum())
    together = fl.vmap(gradient)(fl.vmap(Model)(keys))
    alone = gradient(Model(keys[2]))
    fl.tree.map(lambda a, b: np.testing.assert_allclose(a[2], b, atol=1e-6), together, alone)


def test_copies(model):
    assert_same(pickle.loads(pickle.dumps(model)), model)
    assert_same(copy.deepcopy(model), model)
    assert {x.dtype for x in fl.tree.leaves(model.astype(jnp.bfloat16))} == {np.dtype("bfloat16")}
    assert Affine(jnp.arange(2)).astype(jnp.bfloat16).scale.dtype == jnp.int32


def test_modes(model):
    resting = model.eval()
    assert (model.training, resting.training, resting.blocks[0].training) == (True, False, False)
    assert resting.drop.inference
    assert not layers.inference_mode({"model": resting}, False)["model"].drop.inference
    assert not layers.Dropout(inference=True).training


def test_loading(model):
    other = Model(random.key(1))
    arrays = {name: np.float64(x) for name, x in other.state_dict().items()}
    assert_same(model.load_state_dict(arrays), other)
    del arrays["table"]
    with pytest.raises(ValueError, match=r"missing \['table'\], unexpected \['spare'\]"):
        model.load_state_dict(arrays | {"spare": 0})
    assert_same(model.load_state_dict(arrays | {"spare": 0}, strict=False), other)
    with pytest.raises(ValueError, match=r"`table` must have shape \(2,\), not \(3,\)"):
        model.load_state_dict({"table": np.zeros(3)}, strict=False)


def test_tree_at_goes_by_place_and_not_by_value():
    shared = jnp.ones(2)
    pair = Affine(shared), Affine(shared)
    changed = layers.tree_at(lambda p: (p[1].scale, p[0].shift), pair, (2 * shared, shared))
    assert_same(changed, (Affine(shared, shift=shared), Affine(2 * shared)))
    renamed = layers.tree_at(lambda p: p[0].name, pair, replace_fn=str.upper)
    assert [each.name for each in renamed] == ["AFFINE", "affine"]
    with pytest.raises(ValueError, match="parts of the tree"):
        layers.tree_at(lambda p: 1, pair, 2)


def test_tree_at_replaces_a_layer(model):
    chain = layers.Sequential(model.blocks).eval()
    shorter = layers.tree_at(lambda chain: chain[1], chain, layers.Identity())
    assert (list(shorter.state_dict()), shorter.training) == (["0.weight", "0.bias"], False)


def test_partition_and_combine(model):
    learned, fixed = layers.partition(model, layers.trainable(model))
    assert (learned.table, fixed.blocks[0].weight) == (None, None)
    assert_same(layers.combine(learned, fixed), model)
    matrices, _ = layers.partition(model, lambda x: x.ndim == 2)
    assert list(matrices.state_dict()) == ["blocks.0.weight", "blocks.1.weight"]


def test_mistakes_are_named(model):
    class Forgetful(Affine):
        def __init__(self):
            pass

    with pytest.raises(dataclasses.FrozenInstanceError, match="tree_at"):
        model.gain = 3.0
    with pytest.raises(AttributeError, match="'Model' object has no attribute 'gian'"):
        _ = model.gian
    with pytest.raises(TypeError, match="did not assign the field `scale`"):
        Forgetful()
    with pytest.raises(TypeError, match=r"static field Affine\.name holds an array"):
        Affine(jnp.ones(1), jnp.ones(1))
    with pytest.raises(TypeError, match=r"layers\.Lambda"):
        Affine([jnp.ones(1), nn.relu])


def test_sequential_is_a_sequence():
    chain = layers.Sequential([jnp.negative, layers.ConstantScale(2)])
    longer = chain.add(layers.ReLU())
    assert (len(chain), len(longer), type(longer[-1])) == (2, 3, layers.ReLU)
    assert [float(each(jnp.ones(()))) for each in (chain, longer, longer[1:])] == [-2, 0, 2]
    with pytest.raises(TypeError, match="layer 1 cannot be called"):
        layers.Sequential([nn.relu, 3])


def test_extra_inputs_and_outputs_go_in_order_through_nested_chains():
    inner = layers.Sequential(
        [layers.ConstantScale(2), layers.AddExtraInput(), layers.MakeExtraOutput()]
    )
    chain = layers.Sequential([layers.MakeExtraOutput(), inner, layers.AddExtraInput()])
    assert [float(y) for y in chain(1.0, 10.0, 100.0)] == [112, 1, 12]
    state = layers.State(chain)
    assert chain(1.0, 10.0, 100.0, state=state)[3] is state
    with pytest.raises(TypeError, match="take 2 extra inputs, but got 1"):
        chain(1.0, 10.0)


def test_each_dropout_has_a_key_of_its_own():
    chain = layers.Sequential([layers.Dropout(), layers.Sequential([layers.Dropout()])])
    kept = chain(jnp.ones(10000), key=random.key(0)) > 0
    assert float(kept.mean()) == pytest.approx(0.25, abs=0.02)


def test_a_number_beside_an_array_is_loaded_as_a_number():
    class Mixed(layers.Module):
        pair: tuple

    loaded = Mixed((jnp.ones(2), 3)).load_state_dict({"pair.0": np.zeros(2), "pair.1": 4})
    assert loaded.pair[0].tolist() == [0, 0] and type(loaded.pair[1]) is int and loaded.pair[1] == 4


@pytest.mark.parametrize(
    ("given", "message"), [(layers.ReLU(), "one list"), ([layers.ReLU], r"write ReLU\(\)")]
)
def test_a_chain_says_what_it_is_made_of(given, message):
    with pytest.raises(TypeError, match=message):
        layers.Sequential(given)


@dataclasses.dataclass
class Options:
    sizes: list


@pytest.mark.parametrize(
    "wrap", [lambda x: x, lambda x: (1, x), lambda x: {"b": x, "a": 0}, Options]
)
def test_a_module_keeps_the_settings_that_it_was_given(wrap):
    sizes = [64]
    first = Affine(jnp.ones(1), wrap(sizes))
    sizes.append(128)
    assert repr(first.name) == repr(Affine(jnp.ones(1), wrap([64])).name) == repr(wrap([64]))


def test_no_list_is_shared_with_the_caller_or_with_another_module():
    first, second = (Affine(arrays := [jnp.ones(1)], [64]) for _ in range(2))
    arrays.append(jnp.ones(1))
    first.name.append(128)
    assert (second.name, len(second.scale)) == ([64], 1)


def test_a_parameter_cannot_be_held_twice(model):
    class Pair(layers.Module):
        table: fl.Array = layers.field(trainable=False)

        def __init__(self, first, second, table):
            self.first, self.second, self.table = first, second, table

    layer, x = model.blocks[0], jnp.ones(2)
    for build in [
        lambda: layers.Sequential([layer] * 2),
        lambda: Pair(x, {"again": x}, None),
        lambda: Pair(model, layer.weight, None),
        lambda: layers.tree_at(lambda m: m.blocks[1].weight, model, layer.weight),
        lambda: fl.jit(lambda x: Pair(x, x, None))(x),
    ]:
        with pytest.raises(ValueError, match="holds one array as"):
            build()
    swapped = layers.tree_at(lambda m: (m.blocks[0], m.blocks[1]), model, model.blocks[::-1])
    assert swapped.blocks[1] is layer
    assert Pair(layer, fl.tree.map(jnp.copy, layer), [x, x]).num_parameters() == 12


@pytest.mark.parametrize(
    "transform",
    [
        partial(fl.vmap, in_axes=(None, None, 0), out_axes=None, axis_name="data"),
        parallel.data_parallel,
    ],
)
def test_a_module_with_integer_boolean_and_key_buffers_trains(transform):
    class Picker(layers.Module):
        weight: fl.Array
        order: fl.Array
        others: tuple = layers.field(trainable=False)

    def step(model, state, x):
        own = fl.grad(lambda m: (m.weight[m.order] * m.others[0] * x.mean()).sum())(model)
        grads = lax.pmean(own, "data")
        updates, state = optimizer.update(grads, state, model)
        return optim.apply_updates(model, updates), grads

    model = Picker(jnp.ones(2), jnp.array([1, 0]), (jnp.array([True, False]), random.key(0)))
    optimizer = optim.chain(optim.clip_by_global_norm(2.0), optim.sgd(1.0, 0.9))
    trained, grads = transform(step)(model, optimizer.init(model), jnp.ones(2))
    assert (trained.weight.tolist(), trained.order.tolist()) == ([1, 0], [1, 0])
    assert grads.order.dtype == fl.dtypes.float0
    with pytest.raises(TypeError, match="requires real-valued inputs"):
        fl.grad(lambda pair: pair[0].weight.sum())((model, 1))


def test_loading_nothing_is_an_error(model):
    with pytest.raises(ValueError, match="Nothing would be loaded"):
        model.load_state_dict({"module.table": np.zeros(2)}, strict=False)
