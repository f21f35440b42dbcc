"""Updates overwrite their array if nothing needs it later, and still read its old values."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from compiler.comparing import bf16, check, integers, normal
from compiler.planning import census, plan_of, tuned
from fuselet import lax
from fuselet._compiler.plan import Copy, step_bytes, walk

MIB = 2**20


def double_row(i, x):
    return x.at[i].set(x[i - 1] * 2)


def border(x):
    return x.at[0].set(x[1]).at[-1].set(x[-2]).at[:, 0].set(x[:, 1])


def some(i, count=12):
    """Rows with repeats."""
    return (xp.arange(count) * i) % 8


def in_parts(function):
    return lambda x, i: function(x.reshape(2, -1, x.shape[1]), i).reshape(x.shape)


def pulled_back(function):
    return lambda x, i: fl.vjp(lambda x: function(x, i), x)[1](x)[0]


def sometimes(i, x):
    return lax.cond(x[i, 0] > 0, double_row, lambda i, x: x, i, x)


UPDATES = {
    "row out of range": lambda x, i: x.at[i + 2**20].set(1),
    "part of a row": lambda x, i: x.at[i, 3:9].max(0),
    "strided": lambda x, i: x.at[3::1024].multiply(2).at[::-999, 1].add(1),
    "border": lambda x, i: border(x),
    "overlap": lambda x, i: x.at[1:5].set(x[:4]),
    "swap": lambda x, i: x.at[0].set(x[i]).at[i].set(x[0]),
    "old row": lambda x, i: (y := x.at[i].set(0), x[i].sum(), y[2] * x[i]),
    "row's softmax": lambda x, i: x.at[i].set(fl.nn.softmax(x[i])),
    "rows": lambda x, i: x.at[some(i)].set(x[some(i + 1)]),
    "visited": lambda x, i: (x.at[some(i)].set(1), x.at[some(i)].get(mode="fill", fill_value=0)),
    "added rows": lambda x, i: x.at[some(i)].add(x[some(i)]),
    "distinct rows": lambda x, i: x.at[xp.arange(4) * i].min(x[:4] / 2, unique_indices=True),
    "parts of rows": lambda x, i: x.at[some(i), 9:3:-2].set(x[:12, :3]),
    "columns": lambda x, i: x.at[:, some(i, 2)].set(x[:, :2]),
    "diagonal": lambda x, i: x.at[xp.arange(16), xp.arange(16)].add(1),
    "axes apart": in_parts(lambda x, i: x.at[some(i, 2), :4, some(i + 1, 2)].set(x[:, :4, 0])),
    "vmap": in_parts(lambda x, i: fl.vmap(double_row)(some(i, 2), x)),
    "scan's stack": in_parts(
        lambda x, i: lax.scan(lambda k, x: (k + 1, double_row(k, x)), i, x)[1]
    ),
    "scan": lambda x, i: lax.fori_loop(1, 4, double_row, x),
    "while": lambda x, i: lax.fori_loop(1, i, double_row, x),
    "switch": lambda x, i: lax.switch(
        i - 1, [lambda: x, lambda: border(x), lambda: x.at[i].min(0)]
    ),
    "cond in a loop": lambda x, i: lax.fori_loop(0, 2 * i, sometimes, x),
    "gradient of a loop": pulled_back(lambda x, i: lax.fori_loop(1, 4, double_row, x)),
    "gradient of a border": pulled_back(lambda x, i: border(x)),
}


def planned(function, dtype=np.float32, donate=0):
    jitted = fl.jit(function, donate_argnums=donate)
    return plan_of(lambda: jitted(xp.zeros((2**17, 1024), dtype), xp.zeros((), np.int32)))


def moved(plan):
    return sum(map(step_bytes, plan.steps))


@pytest.mark.parametrize("dtype", [np.float32, bf16])
@pytest.mark.parametrize("name", UPDATES)
def test_an_update_makes_no_pass_over_its_array(name, dtype):
    plan = planned(UPDATES[name], dtype)
    assert plan.arena_bytes < 4 * MIB and moved(plan) < 16 * MIB


@pytest.mark.table
@pytest.mark.parametrize("donate", [0, ()])
@pytest.mark.parametrize("dtype", [np.float32, bf16])
@pytest.mark.parametrize("name", UPDATES)
def test_an_update_reads_the_old_values(cuda_device, name, dtype, donate):
    with tuned(cuda_device, overwrite_min_bytes=1):
        check(UPDATES[name], normal(128, 24, dtype=dtype), np.int32(3), donate_argnums=donate)


def test_the_gradient_of_rows_is_added_in_place():
    assert moved(planned(pulled_back(UPDATES["rows"]))) < 16 * MIB


def test_a_donated_array_is_updated_in_place_on_its_way_to_another_result():
    assert moved(planned(lambda x, i: x.at[i].set(0).sum(0)[None] * xp.ones_like(x))) < 1040 * MIB


def test_a_branch_that_replaces_a_lent_array_does_not_copy_it_first():
    plan = planned(lambda x, i: lax.cond(i > 0, lambda: x, lambda: -x), donate=())
    assert moved(plan) < 1040 * MIB


def smooth(x, i):
    return x.at[1:-1, 1:-1].set(x[2:, 1:-1] + x[:-2, 1:-1] - x[1:-1, 2:])


def slide(x, i):
    return lax.dynamic_update_slice(xp.zeros_like(x), x[4:, 5:], (i, i))


@pytest.mark.parametrize("function", [smooth, slide])
def test_a_block_that_covers_most_of_an_array_takes_one_pass(cuda_device, function):
    check(function, normal(40, 24), np.int32(3), donate_argnums=0)
    assert len(planned(function).steps) == 1


@pytest.mark.parametrize("steps", [0, 1, 4, 5])
@pytest.mark.usefixtures("launched_loops")
def test_a_carry_that_cannot_be_overwritten_is_copied_once_at_most(cuda_device, steps):
    def run(x, i):
        return lax.fori_loop(0, steps, lambda _, x: smooth(x, i).at[0].set(1), x)

    with tuned(cuda_device, overwrite_min_bytes=1):
        check(run, normal(40, 24), np.int32(3), donate_argnums=0)
    assert sum(isinstance(step, Copy) for step in walk(planned(run).steps)) == steps % 2


def test_two_arrays_exchange_rows(cuda_device):
    def exchange(a, b):
        return a.at[0].set(b[0]), b.at[0].set(a[0])

    check(exchange, normal(8, 8), normal(8, 8, seed=1), donate_argnums=(0, 1))
    jitted = fl.jit(exchange, donate_argnums=(0, 1))
    assert moved(plan_of(lambda: jitted(xp.zeros((2**16, 64)), xp.zeros((2**16, 64))))) < MIB


@pytest.mark.usefixtures("launched_loops")
def test_carries_that_are_updated_and_exchanged(cuda_device):
    def run(a, b):
        return lax.fori_loop(1, 4, lambda i, s: (double_row(i, s[1]), s[0].at[i].add(1)), (a, b))

    with tuned(cuda_device, overwrite_min_bytes=1):
        check(run, normal(8, 8), normal(8, 8, seed=1), donate_argnums=(0, 1))


def test_a_gemv_writes_its_row_of_a_cache():
    def store(cache, i, x, w):
        return cache.at[i].set(x @ w)

    jitted, shapes = fl.jit(store, donate_argnums=0), [(1024, 512), (), (2048,), (2048, 512)]
    plan = plan_of(lambda: jitted(*[xp.zeros(x, bf16 if x else np.int32) for x in shapes]))
    assert census(plan) == {"gemv": 1}


SEARCHES = {
    "all pairs": {},
    "gathering": {"all_pairs_max_indices": 0},
    "hashing": {"all_pairs_max_indices": 0, "scattered_row_bytes": 0}
    | {"hash_min_positions": 0, "hash_min_positions_per_index": 0},
    "table": {"all_pairs_max_indices": 0, "scattered_row_bytes": 0},
}


@pytest.mark.parametrize("count", [300, pytest.param(3_000_000, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("search", SEARCHES)
def test_the_last_of_repeated_indices_wins(cuda_device, search, count):
    x, values = np.zeros((3, 7, count // 5), np.float32), normal(3, count)
    rows, columns = integers(8, 3, count), integers(count // 20, 3, count, low=-3)
    function = fl.vmap(lambda x, i, j, values: x.at[i, j].set(values))
    with tuned(cuda_device, **SEARCHES[search]):
        got = fl.jit(function)(x, rows, columns, values)
        plan = plan_of(lambda: fl.jit(function)(x, rows, columns, values), cuda_device.target)
    for k, inside in enumerate(rows < 7):
        x[k, rows[k, inside], columns[k, inside]] = values[k, inside]
    np.testing.assert_array_equal(np.asarray(got), x)
    assert ("repeats_insert" in census(plan)) == (search == "hashing")


@pytest.mark.parametrize("method", ["add", "multiply", "min", "max"])
@pytest.mark.parametrize("shape", [(2, 90, 32), (1, 1500, 32), (3, 1500)], ids=str)
def test_narrow_rows_with_some_repeats(cuda_device, shape, method):
    def update(x, rows, values):
        return [getattr(y.at[rows], method)(values) for y in (x, xp.ones_like(x))]

    batch, count, *rest = shape
    x, values = normal(batch, 2 * count, *rest, dtype=bf16), normal(*shape, dtype=bf16)
    check(fl.vmap(update), x, integers(2 * count + 9, batch, count // 2).repeat(2, 1), values)


def test_a_few_narrow_rows_keep_their_small_terms(cuda_device):
    x, rows = np.full((4000, 4), 256, bf16), np.arange(600, dtype=np.int32) % 2 * 7
    got = fl.jit(lambda x, rows: x.at[rows].add(0.5), donate_argnums=0)(xp.asarray(x), rows)
    x[[0, 7]] = 256 + 150
    np.testing.assert_array_equal(np.asarray(got), x)
