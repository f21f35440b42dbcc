"""Losses give PyTorch's values and gradients."""

from functools import partial

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import layers, nn, parallel, random
from layers_api.against_torch import F, assert_close, compare, normal, torch

REDUCTIONS = pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
LABELS = np.int32([[0, 4, -100], [2, 2, 1]])


def classes_last(loss, **options):
    return lambda x, labels: loss(x.movedim(-1, 1), labels, **options)


@REDUCTIONS
@pytest.mark.parametrize("name", ["mse_loss", "l1_loss", "binary_cross_entropy_with_logits"])
def test_elementwise_losses(name, reduction):
    x, targets = 5 * normal(3, 4), abs(normal(3, 4, seed=1)) % 1
    x[0, :3] = targets[0, 0], 0, 100
    ours, theirs = (partial(getattr(each, name), reduction=reduction) for each in (nn, F))
    compare(ours, theirs, x, targets)


@REDUCTIONS
@pytest.mark.parametrize(
    ("name", "options"),
    [("nll_loss", {}), ("cross_entropy", {}), ("cross_entropy", {"label_smoothing": 0.2})],
)
def test_losses_of_classes(name, options, reduction):
    options = {**options, "reduction": reduction}
    ours, theirs = partial(getattr(nn, name), **options), classes_last(getattr(F, name), **options)
    compare(ours, theirs, 30 * normal(2, 3, 5), LABELS)


WEIGHTS = np.float32([0.5, 0, 2, 1, 3])


@REDUCTIONS
@pytest.mark.parametrize(
    ("name", "options"),
    [("nll_loss", {}), ("cross_entropy", {}), ("cross_entropy", {"label_smoothing": 0.2})],
)
def test_class_weights(name, options, reduction):
    options = {**options, "reduction": reduction}
    ours = partial(getattr(nn, name), weight=WEIGHTS, **options)
    theirs = classes_last(getattr(F, name), weight=torch.tensor(WEIGHTS), **options)
    compare(ours, theirs, 30 * normal(2, 3, 5), LABELS)

    logits = normal(2, 3, 5)
    logits[0, 2], logits[..., 1] = np.nan, -np.inf  # An ignored row, and a class without weight.
    loss, gradient = fl.value_and_grad(lambda x: ours(x, LABELS).sum())(logits)
    assert np.isfinite(loss) and np.isfinite(gradient).all()


@REDUCTIONS
@pytest.mark.parametrize("weight", [None, WEIGHTS])
def test_probabilities_as_targets(weight, reduction):
    options = {"label_smoothing": 0.1, "reduction": reduction}
    theirs = partial(F.cross_entropy, weight=weight if weight is None else torch.tensor(weight))
    ours = partial(nn.cross_entropy, weight=weight, **options)
    compare(ours, partial(theirs, **options), 9 * normal(6, 5), abs(normal(6, 5, seed=2)))


def test_a_masked_logit_without_probability_has_no_loss():
    logits, targets = np.float32([[0, -np.inf, 0]]), np.float32([[1, 0, 0]])
    loss, gradient = fl.value_and_grad(nn.cross_entropy)(logits, targets)
    assert_close(loss, np.log(np.float32(2)))
    assert_close(gradient, np.float32([[-0.5, 0, 0.5]]))


def test_any_class_can_be_ignored():
    ours = partial(nn.cross_entropy, ignore_index=2)
    compare(ours, classes_last(F.cross_entropy, ignore_index=2), normal(2, 3, 5), abs(LABELS) % 5)


def test_masked_logits():
    logits = normal(2, 3, 5)
    logits[..., 3] = -np.inf
    compare(nn.cross_entropy, classes_last(F.cross_entropy), logits, LABELS)


def test_nothing_kept_is_no_loss():
    loss, gradient = fl.value_and_grad(nn.cross_entropy)(normal(2, 5), np.int32([-100, -100]))
    assert loss == 0
    assert not gradient.any()


def test_a_target_that_is_no_class_gives_nan():
    losses = nn.cross_entropy(normal(3, 5), np.int32([5, -1, 4]), reduction="none")
    assert np.isnan(np.asarray(losses)).tolist() == [True, True, False]


def test_narrow_types():
    logits, labels = normal(2, 200).astype(jnp.bfloat16), np.uint8([156, 3])  # 156 is -100 there.
    loss = nn.cross_entropy(logits, labels)
    assert loss.dtype == jnp.float32
    assert_close(loss, np.asarray(nn.cross_entropy(np.float32(logits), np.int32(labels))))


def test_vmap():
    logits = normal(2, 3, 5)
    each = [fl.grad(nn.cross_entropy)(x, labels) for x, labels in zip(logits, LABELS, strict=True)]
    assert_close(fl.vmap(fl.grad(nn.cross_entropy))(logits, LABELS), np.stack(each))


def test_accuracy():
    assert nn.accuracy(np.eye(4, dtype=np.float32), np.int32([0, 1, 2, 0])) == 0.75
    assert nn.accuracy(np.eye(4, dtype=np.float32), np.int32([0, -100, -100, 0])) == 0.5
    assert nn.accuracy(np.eye(3, dtype=np.float32), np.int32([0, 0, 2]), ignore_index=0) == 1


def over_two_ranks(logits, targets, smoothing):
    loss = lambda x: parallel.cross_entropy(x, targets, smoothing, axis_name="classes")
    return fl.vmap(loss, 1, axis_name="classes")(logits.reshape(len(logits), 2, -1))[0]


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(
    "losses",
    [
        partial(nn.nll_loss, reduction="none"),
        partial(nn.cross_entropy, reduction="none"),
        partial(nn.cross_entropy, label_smoothing=0.1, reduction="none"),
        partial(over_two_ranks, smoothing=0.0),
        partial(over_two_ranks, smoothing=0.1),
    ],
)
def test_nothing_of_an_ignored_row_reaches_a_value_or_a_derivative(losses, bad):
    @fl.jit
    def derivatives(logits):
        total = lambda x: (losses(x, np.int32([1, -100, -100])) ** 2).sum()
        return fl.jvp(fl.value_and_grad(total), (logits,), (logits,))

    logits = normal(3, 4)
    wanted = derivatives(logits)
    logits[1], logits[2, 0] = bad, bad
    fl.tree.map(np.testing.assert_array_equal, derivatives(logits), wanted)


def test_infinite_logits_of_a_binary_loss():
    logits, targets = np.float32([np.inf, -np.inf] * 3), np.float32([1, 0, 0, 1, 0.5, 0.5])
    losses, pullback = fl.vjp(
        lambda x: nn.binary_cross_entropy_with_logits(x, targets, "none"), logits
    )
    assert losses.tolist() == [0, 0, *[np.inf] * 4]
    assert pullback(jnp.ones(6))[0].tolist() == [0, 0, 1, -1, 0.5, -0.5]


@pytest.mark.parametrize("max_norm", [None, 1.0])
def test_padding_rows_and_dropped_elements_stop_nan(max_norm):
    table, key = layers.Embedding(3, 2, 0, max_norm, key=random.key(0)), random.key(1)
    _, pullback = fl.vjp(lambda table: table(np.int32([0, 1, -3])), table)
    (slopes,) = pullback(jnp.ones((3, 2)).at[::2].set(np.nan))
    assert slopes.weight.tolist() == [[0, 0], [1, 1], [0, 0]]
    wanted = nn.dropout(jnp.ones(16), 0.5, key=key)
    spoiled = jnp.where(wanted == 0, np.nan, jnp.ones(16))
    y, pullback = fl.vjp(partial(nn.dropout, p=0.5, key=key), spoiled)
    assert y.tolist() == pullback(spoiled)[0].tolist() == wanted.tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.mse_loss(normal(3, 1), normal(3)), "equal shapes"),
        (lambda: nn.l1_loss(normal(3), normal(3), "average"), "reduction must be one of"),
        (lambda: nn.cross_entropy(normal(2, 3), normal(2)), "integer class numbers"),
        (lambda: nn.cross_entropy(normal(2, 5, 3), LABELS), "same leading axes"),
        (lambda: nn.cross_entropy(normal(2, 3, 5), LABELS, 2), "label_smoothing"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_small_losses_of_large_logits_do_not_cancel():
    logits = np.float32([[1e8, 1e8], [1e4, 1e4 - 5], [-np.inf, -np.inf]])
    losses = partial(nn.cross_entropy, targets=np.int32([0, 0, -100]), reduction="none")
    np.testing.assert_allclose(losses(logits), [np.log(2), np.log1p(np.exp(-5)), 0], rtol=1e-4)
    assert not fl.grad(lambda x: losses(x).sum())(logits)[2].any()
    sure, targets = np.float32([20, -20]), np.float32([1, 0])
    binary = partial(nn.binary_cross_entropy_with_logits, targets=targets, reduction="sum")
    loss, slopes = fl.value_and_grad(binary)(sure)
    np.testing.assert_allclose([loss, *slopes], np.exp(-20) * np.array([2, -1, 1]), rtol=1e-5)
