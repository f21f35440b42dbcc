"""Batch normalisation and the state that carries its running statistics."""

import pickle

import numpy as np
import pytest

import fuselet as fl
from fuselet import layers
from layers_api.against_torch import assert_close, key, normal, torch


@fl.jit
def step(layer, x, state, cotangent):
    y, pullback, state = fl.vjp(lambda layer, x: layer(x, state), layer, x, has_aux=True)
    return y, state, *pullback(cotangent)


@pytest.mark.parametrize(
    "options", [{}, {"eps": 0.1, "momentum": 0.3, "affine": False}, {"track_running_stats": False}]
)
@pytest.mark.parametrize(
    ("kind", "space"), [("BatchNorm2d", (2, 5)), ("BatchNorm1d", (5,)), ("BatchNorm1d", ())]
)
def test_training_and_then_inference_match_pytorch(kind, space, options):
    theirs = getattr(torch.nn, kind)(3, **options)
    for seed, parameter in enumerate(theirs.parameters()):
        parameter.data = torch.tensor(normal(3, seed=seed))
    ours = getattr(layers, kind)(3, **options)
    ours = ours.load_state_dict({name: x.detach() for name, x in theirs.named_parameters()})
    state = layers.State(ours)
    for seed, training in enumerate([True, True, False]):
        x, cotangent = 2 * normal(4, 3, *space, seed=seed) + 1, normal(4, 3, *space, seed=9)
        tensor = torch.tensor(x, requires_grad=True)
        theirs.train(training).zero_grad()
        expected = theirs(tensor)
        expected.backward(torch.tensor(cotangent))
        y, state, gradient, input_gradient = step(ours.train(training), x, state, cotangent)
        assert_close(y, expected)
        assert_close(input_gradient, tensor.grad)
        for name, parameter in theirs.named_parameters():
            assert_close(getattr(gradient, name), parameter.grad, name)
        for name, running in state.get(ours).items():
            assert_close(running, getattr(theirs, name), name)


def test_a_batch_may_span_a_mapped_axis():
    x = normal(2, 3, 4, 2, 2) + np.float32([0, 3]).reshape(2, 1, 1, 1, 1)
    plain, mapped = layers.BatchNorm2d(4), layers.BatchNorm2d(4, axis_name="batch")
    expected, expected_state = plain(x, layers.State(plain))
    y, state = fl.vmap(mapped, (0, None), (0, None), axis_name="batch")(x, layers.State(mapped))
    assert_close(y, np.asarray(expected))
    for name, running in expected_state.get(plain).items():
        assert_close(state.get(mapped)[name], np.asarray(running))


def nested():
    inner = layers.Sequential([layers.Conv2d(2, 3, 1, key=key()), layers.BatchNorm2d(3)])
    return layers.Sequential([layers.BatchNorm2d(2), inner])


def test_a_state_is_named_like_its_model_and_survives_pickling():
    model, x = nested(), normal(4, 2, 3, 3)
    y, state = model(x, state=layers.State(model))
    names = [f"{layer}.running_{name}" for layer in ("0", "1.1") for name in ("mean", "var")]
    assert list(state.state_dict()) == names
    assert all((x != 0).all() and (x != 1).all() for x in state.state_dict().values())
    copy, its_state = pickle.loads(pickle.dumps((model, state)))
    assert_close(copy(x, state=its_state)[0], np.asarray(y))
    other = nested().eval()
    loaded = layers.State(other).load_state_dict(state.state_dict())
    assert_close(other(x, state=loaded)[0], np.asarray(model.eval()(x, state=state)[0]))


def test_bad_input():
    layer, x = layers.BatchNorm2d(2), normal(4, 2, 3, 3)
    with pytest.raises(TypeError, match="needs a state"):
        nested()(x)
    with pytest.raises(ValueError, match="no entry for this BatchNorm2d"):
        layer(x, layers.State(nested()))
    with pytest.raises(ValueError, match="`0` and `1` are the same layer"):
        layers.State([layer, layer])
    with pytest.raises(ValueError, match=r"x\[..., 2, H, W\]"):
        layer(normal(4, 3, 3, 2), layers.State(layer))
    with pytest.raises(ValueError, match="more than one value"):
        layer(normal(1, 2, 1, 1), layers.State(layer))
