"""However a step updates a KV cache that is stacked by layer, it copies none of it."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from compiler.comparing import bf16, check, normal
from compiler.planning import plan_of
from fuselet import lax, nn
from fuselet._compiler.plan import step_bytes

LAYERS, BATCH, HEADS, DEPTH = 3, 2, 2, 16


def at_one_place(old, new, places):
    return old.at[:, places[0]].set(new)


def at_each_place(old, new, places):
    return old.at[xp.arange(BATCH), places].set(new)


def mapped(old, new, places):
    return fl.vmap(lambda old, new, place: old.at[place].set(new))(old, new, places)


def attend(x, keys, values, places):
    return nn.dot_product_attention(x[:, None], keys, values, key_value_seq_lengths=places + 1)[
        :, 0
    ]


def put_back(cache, x, places, write):
    for layer in range(LAYERS):
        own = [write(stack[layer], x, places) for stack in cache]
        x = attend(x, *own, places)
        cache = [stack.at[layer].set(new) for stack, new in zip(cache, own, strict=True)]
    return cache, x


def stacked_again(cache, x, places, write):
    updated = []
    for layer in range(LAYERS):
        updated.append([write(stack[layer], x, places) for stack in cache])
        x = attend(x, *updated[-1], places)
    return [xp.stack(each) for each in zip(*updated, strict=True)], x


def carried(cache, x, places, write):
    def block(layer, carry):
        cache = [stack.at[layer, xp.arange(BATCH), places].set(carry[1]) for stack in carry[0]]
        return cache, attend(carry[1], *(stack[layer] for stack in cache), places)

    return lax.fori_loop(0, LAYERS, block, (cache, x))


def arguments(length):
    cache = [normal(LAYERS, BATCH, length, HEADS, DEPTH, dtype=bf16, seed=seed) for seed in (0, 1)]
    return cache, normal(BATCH, HEADS, DEPTH, dtype=bf16), np.int32([17, 5])


@pytest.mark.parametrize(
    ("step", "write"),
    [
        (put_back, at_one_place),
        (put_back, mapped),
        (stacked_again, at_one_place),
        (stacked_again, at_each_place),
        (carried, None),
    ],
)
def test_the_cache_is_only_read(cuda_device, step, write):
    def function(*given):
        return step(*given, write)

    large = arguments(4096)
    plan = plan_of(lambda: fl.jit(function, donate_argnums=0)(*large))
    assert sum(map(step_bytes, plan.steps)) < 1.2 * sum(stack.nbytes for stack in large[0])
    check(function, *arguments(24), donate_argnums=0)


def test_layers_that_change_places_are_copied(cuda_device):
    def function(stack, new, place):
        layers = [stack[layer].at[place].set(new) for layer in range(3)]
        return (
            stack.at[1].set(layers[0]),
            xp.stack(layers[::-1]),
            xp.stack(layers),
            layers[1] * stack[1],
        )

    check(function, normal(3, 5, 4), normal(4), np.int32(2))
