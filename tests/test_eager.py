"""Calls without `jit`: what they prepare once, and that reusing it changes no result."""

import gc
from itertools import product

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as jnp
from fuselet._cuda.memory import parts

equal = np.testing.assert_array_equal
CUBE = np.arange(4 * 5 * 64, dtype=np.float32).reshape(4, 5, 64)


def forbid_tracing(monkeypatch):
    monkeypatch.setattr("fuselet._api.eager_jit.stage", None)


def bytes_in_use(device):
    gc.collect()
    return device.memory_stats()["bytes_in_use"]


def test_indices_of_one_outline_differ_only_in_their_starts():
    items = [0, 1, -1, np.int64(2), None, ..., *np.s_[:, :2, 1:3, 2:, ::2, ::-1, 3:0:-2, 2:2]]
    values = CUBE[..., :4]
    with fl.default_device(fl.devices("cpu")[0]):
        x = jnp.asarray(values)
        for index in product(items, repeat=3):
            if sum(item is ... for item in index) < 2:
                equal(x[index], values[index], strict=True, err_msg=str(index))


def test_index_arrays_of_one_outline():
    x = jnp.asarray(CUBE)
    for rows in [0, 3], [-1, 2], np.uint8([1, 1]), jnp.array([2, 0]):
        known = np.asarray(rows)
        equal(x[rows], CUBE[known])
        equal(x[1:3, rows], CUBE[1:3, known])
        equal(x[rows, :, rows], CUBE[known, :, known])
        equal(x[1, :, rows], CUBE[1, :, known])


@pytest.mark.parametrize(("inside", "outside"), [(3, 4), ([3], [4]), (np.r_[3], np.r_[2**32])])
def test_an_index_out_of_range_warns_after_one_in_range(inside, outside):
    x = jnp.asarray(CUBE)
    expected = x[inside]
    with pytest.warns(fl.errors.OutOfBoundsWarning):
        equal(x[outside], expected)


def test_changing_indices_and_numbers_compile_nothing(cuda_device, monkeypatch):
    x = jnp.asarray(CUBE)
    for i in range(1, 4):
        equal(x[:, i], CUBE[:, i])
        equal(x[i, i, i : i + 3] * (i / 2), CUBE[i, i, i : i + 3] * (i / 2))
        equal(x[i] + np.float64(i), CUBE[i] + i)
        assert x[i, -i, i].item() == CUBE[i, -i, i]
        assert fl.grad(lambda x, i=i: x[i].sum())(x).sum((1, 2)).argmax() == i
        forbid_tracing(monkeypatch)


def test_numbers_keep_their_edges():
    x, n = jnp.ones(2), jnp.zeros(2, int)
    for number in 0.0, -0.0, np.nan, 1e-50, 3e38, -1e39, np.float64(1e39), np.float32(-0.0):
        with np.errstate(over="ignore"):
            expected = np.full(2, np.float64(number).astype(np.float32))
        assert (x * number).tobytes() == expected.tobytes() or np.isnan(
            [x * number, expected]
        ).all()
    equal([n + np.int64(k) for k in (1, 2**32 + 5)], [[1, 1], [5, 5]])
    equal([n + k for k in (1, 2**31 - 1)], [[1, 1], [2**31 - 1] * 2])
    with pytest.raises(OverflowError):
        n + 2**31


def test_a_deleted_array_is_refused_by_prepared_calls():
    x = jnp.ones((2, 2))
    calls = lambda: x[1], lambda: x * 2.0, lambda: x.T, lambda: x.sum(0), lambda: x.reshape(4)
    for call in calls:
        call()
    x.delete()
    for call in calls:
        with pytest.raises(RuntimeError, match="deleted"):
            call()


def test_shortcuts_do_what_their_functions_do(cuda_device):
    x, host = jnp.ones((2, 2)), fl.devices("cpu")[0]
    for _ in range(2):
        assert x.astype("float32") is x and x.astype("float32", copy=True) is not x
        assert jnp.zeros(2, device=host).device is x.astype(int, False, host).device is host
        before = bytes_in_use(cuda_device)
        scalars = jnp.zeros(()), jnp.astype(2.5, int)
        assert bytes_in_use(cuda_device) == before and scalars == (0, 2)


def test_a_contiguous_slice_takes_no_memory_until_a_kernel_needs_it_aligned(cuda_device):
    x = jnp.asarray(CUBE)
    before = bytes_in_use(cuda_device)
    row, few = x[2], x[1][3, 1:5]
    equal(few, CUBE[1, 3, 1:5])
    equal(-row, -CUBE[2])
    assert bytes_in_use(cuda_device) == before
    equal(-few, -CUBE[1, 3, 1:5])
    equal(few[1:], CUBE[1, 3, 2:5])
    del x, row
    assert bytes_in_use(cuda_device) < before - CUBE.nbytes / 2


def test_a_slice_and_its_whole_survive_each_others_donation(cuda_device):
    negate = fl.jit(lambda x: -x, donate_argnums=0)
    for _ in range(3):
        x = jnp.asarray(CUBE)
        first, last = x[0], x[3]
        equal(negate(first), -CUBE[0])
        equal(negate(x), -CUBE)
        equal(last, CUBE[3])


def test_slices_keep_only_so_much_memory_alive(cuda_device, monkeypatch):
    size = parts._BUDGET // 4
    monkeypatch.setattr(cuda_device._parts, "held", 0)
    before = bytes_in_use(cuda_device)
    kept = [jnp.asarray(np.full(size // 4, n, np.float32))[1] for n in range(8)]
    assert parts._BUDGET <= bytes_in_use(cuda_device) - before < parts._BUDGET + size
    equal(kept, range(8))
    del kept
    assert cuda_device._parts.held == 0


def test_an_exported_slice_has_memory_of_its_own(cuda_device):
    x = jnp.asarray(CUBE)
    row = x[0]
    assert row.__cuda_array_interface__["data"][0] != x._data.address
    equal(jnp.from_dlpack(x[1]), CUBE[1])


def test_grad_saves_neither_broadcasts_nor_conversions():
    x = jnp.ones((8, 8), jnp.bfloat16)
    _, pullback = fl.vjp(lambda y: y * 0.5 * x[0], x.astype(jnp.float32))
    assert [leaf.size for leaf in fl.tree.leaves(pullback)] == [8]
    equal(pullback(jnp.ones((8, 8)))[0], np.full((8, 8), 0.5))


def test_transformations_trace_each_function_once(monkeypatch):
    def loss(x, scale):
        return (fl.nn.softmax(x * scale) * x).sum()

    x = jnp.asarray(CUBE[0, :2, :3] / 64)
    transformed = fl.grad(loss), fl.vmap(fl.grad(loss), (0, None)), fl.hessian(loss)
    expected = {s: [fl.jit(f)(x, s) for f in transformed] for s in (0.5, 2.0)}
    for scale, results in expected.items():
        for f, result in zip(transformed, results, strict=True):
            np.testing.assert_allclose(f(x, scale), result, atol=1e-6)
        forbid_tracing(monkeypatch)
