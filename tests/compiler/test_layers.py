"""The inner layers of a deep model are fused once, and the plan is as good as that of the whole."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import fuselet as fl
from compiler.comparing import check, normal
from compiler.planning import planning, traced, workloads
from fuselet import lax, nn, optim
from fuselet import numpy as jnp
from fuselet._compiler import pipeline
from fuselet._compiler.fusion.repeat import Repeat
from fuselet._compiler.lowering.nodes import FusionNode
from fuselet._compiler.plan import Target, step_bytes, step_name
from fuselet._compiler.tuning import Tuning
from fuselet._cuda.backend import compile_program
from fuzzing.cases import Case

DEPTH, ROWS, WIDTH = 12, 24, 32
LAYER_BY_LAYER = Target(tuning=Tuning(repeat_min_layers=1000))


def outline(program, donated, target):
    with planning():
        plan = compile_program(program, donated, target)
    steps = [(step_name(step), step_bytes(step), step.stream) for step in plan.steps]
    return steps, plan.kernels, plan.arena_bytes


def work_of(program, donated):
    """All the nodes and tasks that planning hands to the fuser."""
    with planning(), mock.patch.object(pipeline, "Profit", wraps=pipeline.Profit) as profit:
        compile_program(program, donated, Target())
    return [unit for call in profit.call_args_list for unit in call.args[0]]


@pytest.mark.parametrize("name", ["gpt2_train", "llama_fp8", "gpt2_decode"])
def test_the_plan_is_that_of_the_whole(name):
    program = traced(lambda: workloads().WORKLOADS[name]()())
    assert any(isinstance(unit, Repeat) for unit in work_of(*program))
    assert outline(*program, Target()) == outline(*program, LAYER_BY_LAYER)


def test_more_layers_take_no_more_lowering_or_fusing():
    def nodes(layers):
        with mock.patch.object(workloads(), "GPT2", replace(workloads().GPT2, layers=layers)):
            program = traced(lambda: workloads().gpt2_train()())
        return sum(isinstance(unit, FusionNode) for unit in work_of(*program))

    assert nodes(24) == nodes(12)


def block(x, w, b):
    y = (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
    return x + nn.gelu(y @ w + b)


def weights():
    pairs = ((normal(WIDTH, WIDTH, seed=n) / 8, normal(WIDTH, seed=n)) for n in range(DEPTH))
    return {f"layer_{n}": pair for n, pair in enumerate(pairs)}  # layer_10 sorts before layer_2.


def training(layer):
    """A clipped step of a model whose layers are `layer(number, earlier values, w, b)`."""
    optimizer = optim.chain(optim.clip_by_global_norm(0.1), optim.sgd(1.0, momentum=0.9))

    def loss(params, x):
        values = [x]
        for n in range(DEPTH):
            values.append(layer(n, values, *params[f"layer_{n}"]))
        return (values[-1] ** 2).mean()

    def step(params, state, x):
        value, grads = fl.value_and_grad(loss)(params, x)
        updates, state = optimizer.update(grads, state, params)
        return optim.apply_updates(params, updates), state, value

    state = fl.device_get(optimizer.init(weights()))
    return step, weights(), state, normal(ROWS, WIDTH)


def with_a_scan(n, xs, w, b):
    return xs[-1] + lax.scan(lambda h, x: (jnp.tanh(h / 2 + x),) * 2, b, xs[-1] @ w)[1]


def with_pieces(n, xs, w, b):
    left, right = jnp.split(block(xs[-1], w, b), 2, -1)
    return xs[-1] + jnp.concatenate([jnp.sin(right), left], -1) @ w / 4


def with_dropout(n, xs, w, b):
    keep = fl.random.bernoulli(fl.random.fold_in(fl.random.key(0), n), 0.9, (ROWS, WIDTH))
    return xs[-1] + jnp.where(keep, block(xs[-1], w, b), 0) / 4


def with_a_shared_table(n, xs, w, b):
    return block(xs[-1], w, b * jnp.cos(jnp.arange(ROWS)[:, None] * jnp.arange(WIDTH) / 7))


REPEATED = {
    "plain": lambda n, xs, w, b: block(xs[-1], w, b),
    "checkpoint": lambda n, xs, w, b: fl.checkpoint(lambda *a: block(*a))(xs[-1], w, b),
    "inner jit": lambda n, xs, w, b: fl.jit(lambda *a: block(*a))(xs[-1], w, b),
    "another first layer": lambda n, xs, w, b: block(xs[-1], w, b if n else -b),
    "scan": with_a_scan,
    "pieces": with_pieces,
    "dropout": with_dropout,
    "shared table": with_a_shared_table,
}
# Each of these looks repeated, but has something that copies of one layer would get wrong.
NEAR_MISSES = {
    "a scale by depth": lambda n, xs, w, b: block(xs[-1] * (1 + 1 / (n + 1)), w, b),
    "one odd scale": lambda n, xs, w, b: block(xs[-1], w, b * (2.0 if n == 3 else 3.0)),
    "one odd zero": lambda n, xs, w, b: block(xs[-1], w, jnp.copysign(b, 0.0 if n == 7 else -0.0)),
    "one swap": lambda n, xs, w, b: block(xs[-1] - xs[-2 if n == 4 else -1] / 2, w, b),
    "a skip of two": lambda n, xs, w, b: block(xs[-1] + xs[max(n - 2, 0)], w, b) / 2,
    "long skips": lambda n, xs, w, b: block(xs[-1] + xs[min(n, DEPTH - n)], w, b) / 2,
    "the first layer's value": lambda n, xs, w, b: block(xs[-1] + xs[min(n, 1)], w, b) / 2,
    "the middle layer's value": lambda n, xs, w, b: block(xs[-1] + xs[min(n, 6)], w, b) / 2,
}


@pytest.mark.parametrize("name", REPEATED)
def test_a_layer_is_fused_once(name):
    step, *arguments = training(REPEATED[name])
    program = traced(lambda: fl.jit(step, donate_argnums=(0, 1))(*arguments))
    assert any(isinstance(unit, Repeat) for unit in work_of(*program))


@pytest.mark.parametrize("name", REPEATED | NEAR_MISSES)
def test_a_training_step_keeps_its_values(cuda_device, name):
    check(*training((REPEATED | NEAR_MISSES)[name]), donate_argnums=(0, 1))


def decode(params, caches, x, place):
    updated = []
    for (w, b), cache in zip(params.values(), caches, strict=True):
        updated.append(lax.dynamic_update_slice(cache, jnp.tanh(x[:1] @ w), (place, 0)))
        x = block(x, w, b + updated[-1].mean(0))
    return updated, x


@pytest.mark.parametrize("donated", [(), (1,)])
def test_each_layer_updates_its_own_cache(cuda_device, donated):
    caches = [normal(ROWS, WIDTH, seed=n) for n in range(DEPTH)]
    arguments = weights(), caches, normal(ROWS, WIDTH), np.int32(5)
    program = traced(lambda: fl.jit(decode, donate_argnums=donated)(*arguments))
    assert any(isinstance(unit, Repeat) for unit in work_of(*program))
    copies = [x for x in outline(*program, Target())[0] if x[0] == "copy"]
    assert len(copies) == (0 if donated else DEPTH)
    check(decode, *arguments, donate_argnums=donated)


def test_each_layer_fills_its_own_array_of_zeros():
    def model(params, x, places):
        for w, b in params.values():
            x = block(x + jnp.zeros_like(x).at[places].add(x), w, b)
        return x

    program = traced(lambda: fl.jit(model)(weights(), normal(ROWS, WIDTH), np.arange(ROWS) // 2))
    assert any(isinstance(unit, Repeat) for unit in work_of(*program))
    assert outline(*program, Target()) == outline(*program, LAYER_BY_LAYER)


def test_masks_of_their_own_cost_the_layers_no_launches(cuda_device):
    """Flax keeps a position beside each layer's cache."""

    def model(layers, x):
        for w, cache, place in layers:
            scores = jnp.einsum("hd,shd->hs", (x @ w).reshape(-1, 64), cache)
            scores = jnp.where(jnp.arange(len(cache)) <= place, scores, -1e30)
            x += jnp.einsum("hs,shd->hd", nn.softmax(scores), cache).reshape(x.shape)
        return x

    def arguments(depth):
        layer = lambda n: (
            normal(128, 128, seed=n) / 32,
            normal(256, 2, 64, seed=n),
            np.int32(9 * n),
        )
        return list(map(layer, range(depth))), normal(1, 128)

    def reductions(depth):
        steps, *_ = outline(*traced(lambda: fl.jit(model)(*arguments(depth))), Target())
        assert sum(name == "attention_decode" for name, *_ in steps) == depth
        return sum(name.startswith("row_reduce") for name, *_ in steps)

    assert reductions(2) == reductions(4) == reductions(DEPTH)
    check(model, *arguments(4))


def forward(params, x):
    for w, b in params.values():
        x = block(x, w, b)
    return x


def test_a_constant_that_layers_fold_further_is_not_copied(cuda_device):
    def model(params, x):
        scale = jnp.float32(1)
        for w, b in params.values():
            scale = scale * 0.9 + 0.2
            x = block(x, w, b * scale)
        return x

    check(model, weights(), normal(ROWS, WIDTH))


def test_effects_around_the_layers_keep_their_order(cuda_device):
    seen = []

    def model(params, x):
        fl.debug.callback(lambda _: seen.append("first"), x)
        y = forward(params, x)
        fl.debug.callback(lambda _: seen.append("second"), y)
        fl.debug.callback(lambda _: seen.append("third"), x)
        return y

    check(model, weights(), normal(ROWS, WIDTH))
    assert seen == ["first", "second", "third"] * 2


def test_a_slice_still_moves_back_through_all_layers():
    def model(params, x):
        for w, b in params.values():
            x = jnp.tanh(x @ w + b)
        return x[-8:]

    program = traced(lambda: fl.jit(model)(weights(), normal(4096, WIDTH)))
    assert outline(*program, Target()) == outline(*program, LAYER_BY_LAYER)


def test_an_encoder_and_a_decoder_are_each_fused_once(cuda_device):
    def model(encoder, decoder, x, y):
        memory = forward(encoder, x).mean(0)
        for w, b in decoder.values():
            y = block(y, w, b + memory)
        return y

    arguments = weights(), weights(), normal(ROWS, WIDTH), normal(2 * ROWS, WIDTH)
    repeats = [
        x for x in work_of(*traced(lambda: fl.jit(model)(*arguments))) if isinstance(x, Repeat)
    ]
    assert {ROWS, 2 * ROWS} <= {y.type.shape[0] for x in repeats for y in x.writes}
    check(model, *arguments)


def test_explain_gives_each_layer_its_reasons():
    with planning():
        program = traced(lambda: fl.jit(forward)(weights(), normal(ROWS, WIDTH)))
        notes = [
            [step.note for step in compile_program(*program, target, explained=True).steps]
            for target in (Target(), LAYER_BY_LAYER)
        ]
    assert all(notes[0][1:]) and notes[0][4:-6] == notes[1][4:-6]


@pytest.mark.table
@pytest.mark.parametrize("number", range(402, 420))
def test_random_layers_agree_with_numpy(cuda_device, number):
    Case.numbered(number).in_layers().check_compiled(cuda_device)
