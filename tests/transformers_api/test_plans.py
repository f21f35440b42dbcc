"""The layers compile to what the yardstick's hand-written GPT-2 does, and copy no cache."""

from functools import cache

import pytest

import fuselet as fl
import fuselet.numpy as jnp
from compiler.planning import census, kind, plan_of, workload_plan, workloads
from fuselet import layers, random
from fuselet._compiler.plan import Copy, WhileStep, peak_bytes, step_bytes

planned = cache(workload_plan)


def gpt2(dtype=jnp.bfloat16, **changes):
    config = layers.GPTConfig(workloads().GPT2.vocab, compute_dtype=jnp.bfloat16, **changes)
    return fl.jit(lambda: layers.GPT(config, dtype=dtype, key=random.key(0)))()


def test_a_stack_of_layers_plans_like_gpt2_train():
    def run():
        sizes = workloads().GPT2
        batch = [workloads().integers(sizes.vocab, sizes.batch, sizes.seq) for _ in range(2)]
        workloads().trainer(layers.GPT.compute_loss, gpt2(jnp.float32), *batch)()

    ours, theirs = plan_of(run), planned("gpt2_train")
    counting_the_targets = {"row_reduce": 1}
    assert dict(census(ours) - census(theirs)) == counting_the_targets
    assert sum(map(step_bytes, ours.steps)) <= 1.001 * sum(map(step_bytes, theirs.steps))
    assert peak_bytes(ours) <= 1.001 * peak_bytes(theirs)


@pytest.mark.parametrize("page_size", [None, 16])
def test_a_step_of_generate_plans_like_gpt2_decode(page_size):
    generate = fl.jit(lambda model, prompt: model.generate(prompt, 512, 0, page_size=page_size))
    plan = plan_of(lambda: generate(gpt2(), jnp.zeros((1, 256), jnp.int32)))
    (loop,) = (step for step in plan.steps if isinstance(step, WhileStep))
    keeping_count = 1 if page_size is None else 2  # Of the loop's turns, and of the pages.
    assert len(loop.body) <= len(planned("gpt2_decode").steps) + keeping_count
    assert "GemmStep" not in map(kind, loop.body)
    assert not any(isinstance(step, Copy) for step in loop.body)
    one_cache = 12 * 2 * 768 * 768 * 2
    assert plan.arena_bytes < 1.2 * one_cache


def test_drawing_from_the_likeliest_tokens_does_not_sort_the_vocabulary():
    generate = fl.jit(lambda model, prompt, key: model.generate(prompt, 512, 0.8, 50, key=key))
    plan = plan_of(
        lambda: generate(gpt2(num_layers=1), jnp.zeros((1, 8), jnp.int32), random.key(0))
    )
    (loop,) = (step for step in plan.steps if isinstance(step, WhileStep))
    sorts = [step for step in loop.body if kind(step).startswith("sort")]
    assert [step.grid for step in sorts] == [(1, 1, 1)] * 3  # Of maxima, runs and candidates.


@pytest.mark.parametrize("length", [1, 40], ids=["decode", "prefill"])
def test_pages_are_written_and_read_in_place(length):
    with fl.default_device(fl.devices("cpu")[0]):
        books = layers.KVCache.create(2, 64, 1024, 1, 1, page_size=16).pre_step(
            {0: 1}, (64, length)
        )

    def run():
        model = gpt2(num_layers=2)
        cache = fl.tree.unflatten(
            fl.tree.structure(books), fl.tree.leaves(model.create_cache(64, page_size=16))
        )
        step = fl.jit(lambda model, x, cache: model(x[:, :length], cache=cache), donate_argnums=2)
        step(model, jnp.zeros((64, 40), jnp.int32), cache)

    plan, pool = plan_of(run), 64 * 1024 * 768 * 2
    assert [buffer.type.nbytes for buffer in plan.overwritten].count(pool) == 2 * 2
    assert plan.arena_bytes < pool / 2
    assert census(plan)["attention_decode" if length == 1 else "attention_forward"] == 2
