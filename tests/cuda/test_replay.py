"""Graphs while arrays move, and updates in place."""

import copy
import os
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fuselet as fl
from fuselet._core import config
from fuselet._core.array import Concrete
from fuselet._cuda.libraries.errors import CudaError
from fuselet._cuda.runtime import replay
from fuselet._cuda.runtime.executable import LoadedPlan
from hand_plans import assert_full, buffer, combine, full, plan, sums

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
SIZE = 101  # Not a whole number of the copy kernel's 16-byte chunks.


def training_step(device, donate, leaves=3):
    """`(*state, batch) -> (*(each + batch), 5 * batch)`."""
    state, batch, loss = [buffer(SIZE) for _ in range(leaves)], buffer(SIZE), buffer(SIZE)
    new = state if donate else [buffer(SIZE) for _ in state]
    steps = [*sums(loss, batch, batch), *map(combine, new, state, [batch] * leaves)]
    return device.load(plan([*state, batch], [*new, loss], steps, overwritten=state * donate))


def misses(device):
    return device.graph_stats()["misses"]


@pytest.mark.parametrize("donate", [False, True])
@pytest.mark.parametrize("keeps_losses", [False, True])
@pytest.mark.parametrize("batch_count", [1, 3, 40])
def test_training_settles_on_recordings(device, donate, keeps_losses, batch_count):
    run = training_step(device, donate)
    state, losses, total = [full(device, n, SIZE) for n in range(3)], [], 0
    batches = [full(device, n, SIZE) for n in range(batch_count)]
    for step in range(40):
        if step == 20:
            early_misses = misses(device)
        *state, loss = run([*state, batches[step % batch_count]])
        losses = [*losses * keeps_losses, (loss, 5 * (step % batch_count))]
        total += step % batch_count
    assert misses(device) == early_misses
    for start, leaf in enumerate(state):
        assert_full(leaf, start + total)
    for loss, expected in losses:
        assert_full(loss, expected)


def test_many_staged_donated_inputs(device):
    run, batch, kept = training_step(device, True, leaves=20), full(device, 1, SIZE), []
    for step in range(8):
        kept.append(run([*(full(device, step + n, SIZE) for n in range(20)), batch]))
    assert device.graph_stats()["hits"] >= 3
    for step, results in enumerate(kept):
        for n, leaf in enumerate(results[:20]):
            assert_full(leaf, step + n + 1)


def test_arrays_too_large_to_copy_are_launched_directly(device, monkeypatch):
    monkeypatch.setattr(replay, "_BYTES_PER_LAUNCH", 1)
    run, given = training_step(device, False, 1), full(device, 1, SIZE)
    kept = [run([given, given]) for _ in range(10)]
    assert device.graph_stats() == {"hits": 0, "misses": 10}
    assert_full(kept[-1][0], 2)


@pytest.mark.parametrize("seed", range(6))
def test_random_keeping_dropping_and_donating(device, seed):
    generator = random.Random(seed)
    runs = [training_step(device, donate, 1) for donate in (False, True)]
    live = [(full(device, n, SIZE), n) for n in range(3)]
    for _ in range(80):
        donate = generator.random() < 0.5
        (x, a), (y, b) = generator.choices(live, k=2)
        new, loss = runs[donate]([x, y])
        if donate:
            x._data = None
        live = [pair for pair in live if pair[0]._data] + [(new, a + b), (loss, 5 * b)]
        for array, value in live:
            assert_full(array, value)
        live = [pair for pair in live if pair[1] < 10**5] + [(full(device, 1, SIZE), 1)]
        live = generator.sample(live, min(len(live), 2 + seed))
        if generator.random() < 0.05:
            device.empty_cache()


@pytest.fixture
def increment(device):
    x, y = buffer(1), buffer(1)
    return device.load(plan([x, y], [x], [combine(x, x, y)] * 2, overwritten=[x]))


def test_a_donated_array_is_updated_in_place(device, increment):
    x = full(device, 1, 1)
    (result,) = increment([x, full(device, 2, 1)])
    assert result._data is x._data
    assert_full(result, 5)


def test_a_donated_array_that_is_passed_twice_is_copied(device, increment):
    x = full(device, 1, 1)
    assert_full(increment([x, x])[0], 3)


def test_a_donated_block_that_two_arrays_share_is_copied(device, increment):
    x = full(device, 1, 1)
    twin = Concrete(x.type, x._data, device)
    assert_full(increment([x, full(device, 2, 1)])[0], 5)
    assert_full(twin, 1)


def test_a_donated_scalar_leaves_the_cache_intact(device, increment):
    bits = np.float32(1).tobytes()
    one = lambda: Concrete(buffer(1).type, device._scalar(bits, np.float32), device)
    assert_full(increment([one(), full(device, 2, 1)])[0], 5)
    assert_full(one(), 1)


def test_threads_share_a_plan(device):
    run = training_step(device, True, 1)

    def train(start):
        state, batch = full(device, start, SIZE), full(device, 1, SIZE)
        for _ in range(20):
            state, _ = run([state, batch])
        assert_full(state, start + 20)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(train, range(0, 400, 100)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_why_it_cannot_run(device):
    x, out = buffer(100), buffer(100)
    run, given = device.load(plan([x], [out], [combine(out, x, x)])), full(device, 1)
    child = os.fork()
    if not child:
        try:
            run([given])
        except CudaError as error:
            os._exit(0 if "spawn" in str(error) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert_full(run([given])[0], 2)


LEAVES = 40  # Enough for the arguments of their one launch to be kept from call to call.


@pytest.fixture
def update(device):
    """A donating `jit` of `(state, step) -> state + step`, past its first calls."""
    with config.override(default_device=device):
        run = fl.jit(lambda state, step: [x + step for x in state], donate_argnums=0)
        for _ in range(3):
            run(fresh_state(device), full(device, 1, SIZE))
        yield run


def fresh_state(device):
    return [full(device, n, SIZE) for n in range(LEAVES)]


def test_kept_arguments_follow_arrays_that_move(device, update):
    states = [fresh_state(device) for _ in range(2)]
    steps, totals = [full(device, n, SIZE) for n in range(3)], [0, 0]
    for which, step in (0, 1), (0, 1), (0, 2), (1, 2), (1, 2), (0, 1):
        addresses = [x._data.address for x in states[which]]
        states[which] = update(states[which], steps[step])
        totals[which] += step
        assert [x._data.address for x in states[which]] == addresses
    for state, total in zip(states, totals, strict=True):
        for n, leaf in enumerate(state):
            assert_full(leaf, n + total)


def test_a_repeated_call_spares_what_something_else_sees(device, update):
    state, step = fresh_state(device), full(device, 1, SIZE)
    twin = copy.copy(state[5])
    assert_full(update(state, step)[5], 6)
    assert_full(twin, 5)

    state = fresh_state(device)
    lent = state[5]._data.address
    device.runtime.allocator.mark_shared(state[5]._data)
    assert update(state, step)[5]._data.address != lent


def test_a_repeated_call_copies_what_is_passed_twice(device, update):
    state = fresh_state(device)
    for n, leaf in enumerate(update(state, state[3])):
        assert_full(leaf, n + 3)
    state = fresh_state(device)
    results = update([state[1], *state[1:]], full(device, 1, SIZE))
    assert results[0]._data is not results[1]._data
    assert_full(results[0], 2)
    assert_full(results[1], 2)


def test_a_few_launches_in_place_take_the_straight_path(increment):
    assert not isinstance(increment, LoadedPlan)
