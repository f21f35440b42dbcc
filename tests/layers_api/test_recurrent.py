"""LSTM and GRU give PyTorch's values and gradients."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import layers
from layers_api.against_torch import assert_close, key, normal, torch

KINDS = pytest.mark.parametrize("kind", ["LSTM", "GRU"])
rnn = torch.nn.utils.rnn


def pair(kind, *arguments):
    torch.manual_seed(0)
    theirs = getattr(torch.nn, kind)(3, 4, *arguments)
    ours = getattr(layers, kind)(3, 4, *arguments, key=key())
    return ours.load_state_dict(theirs.state_dict()), theirs


def check(ours, theirs, run_ours, run_theirs, *inputs):
    tensors = fl.tree.map(lambda x: torch.tensor(x, requires_grad=True), inputs)
    expected = fl.tree.leaves(run_theirs(*tensors))
    cotangents = [normal(*y.shape, seed=n) for n, y in enumerate(expected)]
    torch.autograd.backward(expected, list(map(torch.tensor, cotangents)))

    @fl.jit
    def both(ours, inputs):
        results, pullback = fl.vjp(lambda m, x: fl.tree.leaves(run_ours(m, *x)), ours, inputs)
        return results, *pullback(cotangents)

    results, gradient, input_gradients = both(ours, inputs)
    fl.tree.map(assert_close, results, expected)
    fl.tree.map(assert_close, fl.tree.leaves(run_ours(ours, *inputs)), expected)
    fl.tree.map(lambda found, x: assert_close(found, x.grad), input_gradients, tensors)
    for name, parameter in theirs.named_parameters():
        assert_close(getattr(gradient, name), parameter.grad, name)


@KINDS
@pytest.mark.parametrize(
    ("arguments", "shape", "hidden_shape"),
    [
        ((), (5, 2, 3), None),
        ((2, True, True, 0.0, True), (2, 5, 3), (4, 2, 4)),
        ((1, False, True), (5, 3), (1, 4)),
    ],
)
def test_sequences(kind, arguments, shape, hidden_shape):
    ours, theirs = pair(kind, *arguments)
    hidden = hidden_shape and (normal(*hidden_shape), normal(*hidden_shape, seed=1))
    hidden = hidden[0] if hidden and kind == "GRU" else hidden
    check(ours, theirs, lambda m, *x: m(*x), theirs, normal(*shape), hidden)


@KINDS
def test_padding_is_skipped_even_if_it_holds_nan(kind):
    ours, theirs = pair(kind, 2, True, False, 0.0, True)
    x, lengths = normal(5, 3, 3), np.int32([2, 5, 3])
    x[2:, 0] = np.nan

    def packed(x):
        y, hidden = theirs(rnn.pack_padded_sequence(x, lengths.tolist(), enforce_sorted=False))
        return rnn.pad_packed_sequence(y)[0], hidden

    check(ours, theirs, lambda m, x: m(x, lengths=lengths), packed, x)


@KINDS
def test_dropout_acts_between_layers_while_training(kind):
    ours, theirs = pair(kind, 2, True, False, 0.5)
    x = normal(5, 2, 3)
    assert_close(ours.eval()(x)[0], theirs.eval()(torch.tensor(x))[0])
    dropped = ours(x, key=key())[0]
    assert dropped.all() and not np.allclose(dropped, ours.eval()(x)[0])


@KINDS
def test_results_have_the_dtype_of_the_input(kind):
    results = pair(kind)[0](jnp.ones((5, 2, 3), jnp.bfloat16))
    assert {y.dtype.name for y in fl.tree.leaves(results)} == {"bfloat16"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda lstm: lstm(normal(5, 2, 4)), r"x\[time, batch, 3\]"),
        (lambda lstm: lstm(normal(5, 2, 3), normal(1, 2, 4)), "is a pair"),
        (lambda lstm: lstm(normal(5, 2, 3), [normal(2, 4)] * 2), r"states of \(1, 2, 4\)"),
        (lambda lstm: lstm(normal(5, 2, 3), lengths=np.arange(5)), r"must have shape \(2,\)"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(pair("LSTM")[0])
