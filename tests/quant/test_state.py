"""Scaling states and stored weights follow training, however a program is put together."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import lax, layers, optim, quant, random, tree
from fuselet.flatten_util import ravel_pytree
from fuselet.sharding import PartitionSpec as P
from quant.test_training import CURRENT, DELAYED, FP4, MX, distance, loss, network, normal

XS = normal(4, 8, 32) * np.float32([1, 30, 2, 3])[:, None, None]
GAINS = np.float32([2, 1, 5, 3])


def fresh(recipe=DELAYED):
    layer = layers.Linear(32, 16, use_bias=False, key=random.key(0))
    return quant.init_state(layer, recipe, key=random.key(1))


def term(layer, x, gain=1.0):
    with quant.autocast(layer.scaling.recipe):
        return gain * layer(x).sum()


def error(layer, x):
    with quant.autocast(layer.scaling.recipe):
        return distance(layer(x), x @ np.asarray(layer.weight).T)


def stepped(layer, function, *args):
    return quant.value_and_grad(function)(layer, *args)[2]


def stepped_by_hand(layer, function, *args):
    return quant.update_state(layer, fl.grad(function)(layer, *args))


def repeated(layer, call=term):
    return sum(call(layer, *pair) for pair in zip(XS, GAINS, strict=True))


def scanned(layer, call=term):
    return lax.map(lambda pair: call(layer, *pair), (XS, GAINS)).sum()


def mapped(layer, call=term):
    return fl.vmap(call, (None, 0, 0))(layer, XS, GAINS).sum()


def carried(layer):
    return lax.scan(lambda layer, pair: (layer, term(layer, *pair)), layer, (XS, GAINS))[1].sum()


def nested(layer):
    inner = lambda pairs: fl.vmap(term, (None, 0, 0))(layer, *pairs).sum()
    return lax.map(inner, (XS.reshape(2, 2, 8, 32), GAINS.reshape(2, 2))).sum()


def branching(layer, x, gain):
    return lax.cond(gain > 2.5, term, lambda *args: term(*args), layer, x, gain)


def gathered(layer):
    stack = tree.map(lambda x: x[None][jnp.zeros(4, int)], layer)
    return fl.vmap(term)(stack, XS, GAINS).sum()


USES = {
    "repeated": repeated,
    "scanned": scanned,
    "mapped": mapped,
    "carried": carried,
    "nested": nested,
    "gathered": gathered,
    "looped": lambda m: lax.fori_loop(
        0, 4, lambda n, total: total + term(m, jnp.asarray(XS)[n], jnp.asarray(GAINS)[n]), 0.0
    ),
    "repeated jit": lambda m: repeated(m, fl.jit(term)),
    "mapped jit": lambda m: mapped(m, fl.jit(term)),
    "repeated checkpoint": lambda m: repeated(m, fl.checkpoint(term)),
    "scanned checkpoint": lambda m: scanned(m, fl.checkpoint(term)),
    "checkpointed scan": fl.checkpoint(scanned),
    "scanned cond": lambda m: scanned(m, branching),
    "mapped cond": lambda m: mapped(m, branching),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("step", [stepped, stepped_by_hand])
@pytest.mark.parametrize("wrap", [lambda f: f, fl.jit], ids=["eager", "jit"])
def test_uses_of_one_layer_give_their_greatest_amaxes(use, step, wrap):
    layer = fresh()
    history = wrap(lambda layer: step(layer, USES[use]))(layer).scaling.amax_history
    np.testing.assert_array_equal(history[:, 0], [abs(XS).max(), abs(layer.weight).max(), 5])
    assert not history[:, 1:].any()


@pytest.mark.parametrize("use", ["repeated", "scanned", "mapped", "gathered"])
def test_the_weight_s_gradients_are_still_added(use):
    wanted = np.tile(np.einsum("n,ntk->k", GAINS, XS), (16, 1))
    assert distance(fl.grad(USES[use])(fresh()).weight, wanted) < 0.1


def test_gradients_that_share_an_array_with_amaxes_are_still_added():
    flat, unravel = ravel_pytree(layer := fresh())
    found = fl.grad(lambda flat: sum(term(unravel(flat), x) for x in XS))(flat)
    wanted = sum(fl.grad(term)(layer, x).weight for x in XS)
    assert distance(unravel(found).weight, wanted) < 1e-6


def test_a_custom_rule_that_recomputes_the_layer():
    again = fl.custom_vjp(term)
    again.defvjp(lambda *args: (term(*args), args), lambda args, g: fl.vjp(term, *args)[1](g))
    layer = stepped(fresh(), repeated, again)
    assert layer.scaling.amax_history[0, 0] == abs(XS).max()


def test_calibration_takes_the_greatest_amax_of_a_scan():
    _, layer = quant.calibrate(scanned, fresh())
    assert layer.scaling.amax_history[0, 0] == abs(XS).max()


@pytest.mark.parametrize("step", [stepped, stepped_by_hand])
def test_a_step_around_shard_map(step):
    mesh = fl.make_mesh([1], ["data"])
    total = lambda layer, xs: lax.psum(sum(term(layer, x) for x in xs), "data")
    spread = fl.shard_map(total, mesh=mesh, in_specs=(P(), P("data")), out_specs=P())
    assert step(fresh(), spread, XS).scaling.amax_history[0, 0] == abs(XS).max()


@pytest.mark.parametrize(
    "combine",
    [sum, lambda g: sum(g) / len(g), lambda g: sum(g) / 4096],
    ids=["sum", "mean", "unscaled"],
)
def test_gradients_that_were_combined_by_hand_bound_the_greatest_amax(combine):
    layer = fresh()
    each = [fl.grad(term)(layer, *pair) for pair in zip(XS, GAINS, strict=True)]
    layer = quant.update_state(layer, tree.map(lambda *g: combine(g), *each))
    ratios = layer.scaling.amax_history[:, 0] / np.float32(
        [abs(XS).max(), abs(layer.weight).max(), 5]
    )
    assert (ratios > 0.9999).all() and (ratios < np.float32([5, 1.0001, 5])).all()
    assert error(layer, XS[1]) < 0.05


def test_the_maximum_of_gradients_gives_the_greatest_amax():
    layer = fresh()
    grads = tree.map(jnp.maximum, *(fl.grad(term)(layer, x) for x in XS[:2]))
    assert quant.update_state(layer, grads).scaling.amax_history[0, 0] == abs(XS).max()


@pytest.mark.parametrize("step", [stepped, stepped_by_hand])
@pytest.mark.parametrize("algorithm", ["max", "most_recent", jnp.mean])
@pytest.mark.parametrize(
    "skipped",
    [
        lambda m: m.weight.sum(),
        lambda m: lax.cond(m.weight[0, 0] > 9, lambda: term(m, XS[0]), lambda: 0.0),
        lambda m: mapped(m, lambda m, x, gain: lax.cond(gain > 9, lambda: term(m, x), lambda: 0.0)),
    ],
    ids=["unused", "cond", "mapped cond"],
)
def test_an_idle_layer_keeps_its_state(step, algorithm, skipped):
    before = step(fresh(quant.DelayedScaling(0, "hybrid", 2, algorithm)), term, XS[1])
    tree.map(np.testing.assert_array_equal, step(before, skipped), before)


@pytest.mark.parametrize("step", [stepped, stepped_by_hand])
@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_a_bad_step_leaves_no_trace(step, bad):
    before = step(fresh(), term, XS[0])
    after = step(before, term, np.where(np.eye(8, 32), bad, XS[0]), bad)
    np.testing.assert_array_equal(after.scaling.multiplier, before.scaling.multiplier)
    np.testing.assert_array_equal(after.scaling.amax_history[::2], before.scaling.amax_history[::2])
    assert error(step(after, term, XS[1]), XS[1]) < 0.05


def test_a_loaded_history_that_holds_an_infinity_recovers():
    layer = layers.tree_at(lambda m: m.scaling.amax_history, fresh(), jnp.full((3, 4), np.inf))
    assert error(stepped(layer, term, 100 * XS[1]), 100 * XS[1]) < 0.05


def applied(layer, grads, optimizer=None):
    optimizer = optimizer or optim.chain(optim.clip_by_global_norm(1.0), optim.adamw(1e-3))
    return optim.apply_updates(layer, optimizer.update(grads, optimizer.init(layer), layer)[0])


@pytest.mark.parametrize(
    "finish",
    [
        applied,
        lambda m, g: applied(quant.update_state(m, g), g),
        lambda m, g: quant.update_state(applied(m, g), g),
        lambda m, g: applied(m, g, optim.MultiSteps(optim.adam(1e-3), 4)),
    ],
    ids=["optimiser", "state first", "optimiser first", "accumulated"],
)
def test_a_plain_gradient_is_recorded_once(finish):
    layer = fresh()
    for x in XS[:3]:
        layer = finish(layer, fl.grad(term)(layer, x))
    np.testing.assert_array_equal(layer.scaling.amax_history[0], [*abs(XS).max((1, 2))[2::-1], 0])


def test_equal_steps_push_an_old_amax_out():
    layer = stepped_by_hand(fresh(), term, XS[1])
    for _ in range(4):
        layer = stepped_by_hand(layer, term, XS[0])
    assert layer.scaling.amax_history[0].max() == abs(XS[0]).max()


def test_an_optimiser_adds_nothing_to_a_state_that_was_advanced():
    _, grads, layer = quant.value_and_grad(term)(fresh(), XS[0])
    tree.map(np.testing.assert_array_equal, applied(layer, grads).scaling, layer.scaling)


def test_an_optimiser_advances_the_key_after_a_plain_gradient():
    layer = fresh(FP4)
    after = applied(layer, fl.grad(term)(layer, XS[0]))
    assert (random.key_data(after.scaling.key) != random.key_data(layer.scaling.key)).all()


@pytest.mark.parametrize("way", ["by hand", "partitioned"])
def test_a_state_that_is_never_advanced_loses_no_small_gradient(way):
    layer, wanted = fresh(), np.tile(1e-9 * XS[0].sum(0), (16, 1))
    if way == "by hand":
        layer = tree.map(lambda p, g: p - 0.1 * g, layer, fl.grad(term)(layer, XS[0]))
        grads = fl.grad(term)(layer, XS[0], 1e-9)
    else:
        own, rest = layers.partition(layer, layers.trainable(layer))
        _, grads, _ = quant.value_and_grad(lambda m: term(layers.combine(m, rest), XS[0], 1e-9))(
            own
        )
    assert distance(grads.weight, wanted) < 0.15


@pytest.mark.parametrize("recipe", [CURRENT, MX])
def test_copies_follow_their_master(recipe):
    plain, x = network(), normal(8, 32)
    model = quant.quantize_model(plain, recipe, keep_master=True)
    gradient = fl.grad(quant.autocast(recipe)(loss))
    after = applied(model, gradient(model, x), optim.sgd(0.5))
    wanted = quant.quantize_model(after, recipe, keep_master=True)
    assert distance(after[0].weight, model[0].weight) > 0.01
    np.testing.assert_array_equal(after[0].copies[0].dequantize(), wanted[0].copies[0].dequantize())
    doubled = [layers.tree_at(lambda m: m[2].weight, m, 2 * m[2].weight) for m in (model, plain)]
    np.testing.assert_array_equal(*(gradient(m, x)[0].weight for m in doubled))


def test_weights_that_cannot_learn_are_refused():
    with quant.quantized_model_init(CURRENT):
        born = network()
    bare = quant.quantize_model(layers.Linear(32, 16, use_bias=False, key=random.key(0)), CURRENT)
    for model in born, bare:
        with pytest.raises(ValueError, match="quantised weights cannot be trained"):
            quant.value_and_grad(loss)(model, XS[0])
        with pytest.raises(ValueError, match="quantised weights cannot be trained"):
            applied(model, fl.grad(loss)(model, XS[0]))
    frozen = quant.quantize_model(born)
    after = applied(frozen, quant.value_and_grad(loss)(frozen, XS[0])[1])
    np.testing.assert_array_equal(after[0].weight.dequantize(), born[0].weight.dequantize())
    assert (after[2].bias != born[2].bias).all()
