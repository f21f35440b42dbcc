"""Each schedule and each way of fusing gives the NumPy backend's results."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from compiler.comparing import bf16, check, integers, normal
from fuselet import lax, nn

pytestmark = pytest.mark.usefixtures("cuda_device")


def layer_norm(x, gain, bias):
    y = x.astype(xp.float32)
    y = (y - y.mean(-1, keepdims=True)) * lax.rsqrt(y.var(-1, keepdims=True) + 1e-5)
    return (y * gain + bias).astype(x.dtype)


def cross_entropy(logits, labels):
    logits = logits.astype(xp.float32)
    picked = xp.take_along_axis(logits, labels[..., None], -1)[..., 0]
    return (nn.logsumexp(logits, -1) - picked).mean()


def with_gradients(function):
    def both(*arguments):
        out, pullback = fl.vjp(function, *arguments)
        return out, pullback(xp.cos(xp.arange(out.size)).reshape(out.shape).astype(out.dtype))

    return both


VIEWS = {
    "transpose": lambda x: x.transpose(2, 0, 1) * 2,
    "reverse": lambda x: x[::-1, :, ::-1] + x,
    "stride": lambda x: x[1:, ::2, 1::3] - 1,
    "pad": lambda x: lax.pad(x, xp.asarray(3, x.dtype), [(1, 0, 1), (-1, 2, 0), (8, 8, 0)]),
    "join": lambda x: xp.concatenate([x, -x[:, :2], x * x], 1),
    "join_inline": lambda x: xp.concatenate([x, -x], 2).sum(1),
    "interleave": lambda x: xp.stack([x[..., 1::2], -x[..., ::2]], -1).reshape(x.shape),
    "reshape": lambda x: x.reshape(8, -1).T.reshape(6, -1) + 1,
    "tile": lambda x: xp.tile(x[0], (2, 3)) * xp.arange(48).astype(x.dtype),
    "stencil": lambda x: [x := x[..., 1:] - x[..., :-1] for _ in range(9)][-1],
}


@pytest.mark.parametrize("dtype", [np.float32, bf16])
@pytest.mark.parametrize("name", VIEWS)
def test_views_fold_into_indices(name, dtype):
    check(with_gradients(VIEWS[name]), normal(3, 6, 16, dtype=dtype))


@pytest.mark.parametrize(
    ("rows", "columns"),
    [(1, 10), (37, 33), (300, 64), (21, 768), (9, 1001), (5, 4096), (3, 20_000), (2, 60_001)],
)
@pytest.mark.parametrize("dtype", [np.float32, bf16])
def test_rows_in_registers_shared_memory_and_cache(rows, columns, dtype):
    logits, labels = normal(rows, columns, dtype=dtype), integers(columns, rows)
    check(lambda x, y: (nn.softmax(x), fl.value_and_grad(cross_entropy)(x, y)), logits, labels)


@pytest.mark.parametrize(
    ("rows", "columns"), [(3, 24), (130, 40), (67, 768), (19, 1000), (9, 4104)]
)
@pytest.mark.parametrize("dtype", [np.float32, bf16])
def test_rows_with_column_totals(rows, columns, dtype):
    x = normal(rows, columns, dtype=dtype)
    check(with_gradients(layer_norm), x, normal(columns), normal(columns, seed=1))


@pytest.mark.parametrize("divisor", [0.1, -3.0])
def test_extremes_of_quotients_down_columns_are_exact(divisor):
    def extremes(x):
        return (
            (x / divisor).max(0),
            (x / divisor).min(0),
            ((x - x.max(1)[:, None]) / divisor).max(0),
        )

    x = normal(333, 264)
    x[:, 1], x[7, 2], x[:, 3] = -np.inf, -np.inf, 0
    shifted = x - x.max(1)[:, None]
    x_over, shifted_over = x / np.float32(divisor), shifted / np.float32(divisor)
    want = x_over.max(0), x_over.min(0), shifted_over.max(0)
    np.testing.assert_array_equal(fl.jit(extremes)(x), want)


@pytest.mark.parametrize("shape", [(40, 3), (17, 1, 520), (9000, 24), (30, 70, 6), (70_001,)])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32])
def test_reductions_over_every_axis(shape, dtype):
    def reduce(x):
        axes = [*range(x.ndim), None]
        return [(x.sum(axis), x.max(axis), x.argmin(axis), (x > 3).any(axis)) for axis in axes]

    check(reduce, (normal(*shape) * 2).astype(dtype))


def test_batch_norm():
    def norm(x, gain):
        return nn.relu((x - x.mean((0, 1, 2))) * lax.rsqrt(x.var((0, 1, 2)) + 1e-5) * gain)

    check(with_gradients(norm), normal(8, 30, 30, 16), normal(16))


def test_gathers_and_scatters_stay_inside_their_arrays():
    def index(table, rows, updates):
        at = table.at[rows]
        return table[rows], at.get(mode="fill"), at.add(updates), at.set(updates), at.max(updates)

    check(index, normal(11, 8), integers(30, 5, 7, low=-30), normal(5, 7, 8))


def test_a_donated_cache_is_updated_in_place():
    def append(cache, entry, place):
        old = lax.dynamic_slice(cache, (0, place, 0), (2, 1, 8))
        return lax.dynamic_update_slice(cache, entry + old, (0, place, 0)), cache.sum()

    for place in (0, 3, 99):
        check(append, normal(2, 6, 8), normal(2, 1, 8), np.int32(place), donate_argnums=0)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a + a[::-1], b - b.T),
        lambda a, b: (b, a),
        lambda a, b: (a + b, a),
        lambda a, b: (a - a.mean(1, keepdims=True), a @ b),
        lambda a, b: (a.at[0].set(b[1]), a.at[1].add(1.0)),
    ],
)
def test_donation_never_overwrites_what_is_still_to_be_read(function):
    check(function, normal(96, 96), normal(96, 96, seed=1), donate_argnums=(0, 1))


def test_an_optimiser_over_many_lengths():
    def update(state, gradients, step):
        means = [0.9 * m + 0.1 * g for m, g in zip(state[1], gradients, strict=True)]
        return [p - m / (1 - 0.9**step) for p, m in zip(state[0], means, strict=True)], means

    sizes = [8, 1032, 4, 7, 3000, 1, 260, 9]
    leaves = [[normal(size, seed=seed) for size in sizes] for seed in range(3)]
    check(update, tuple(leaves[:2]), leaves[2], np.float32(3), donate_argnums=0)


PRODUCTS = {
    "plain": lambda a, b: a @ b,
    "transposed": lambda a, b: (b.T @ a.T).T + (a.T.T @ b),
    "sliced": lambda a, b: a[8:, 8:24] @ b[16:32, :16],
    "bias_and_residual": lambda a, b: a[:, :24] * 1 + (a @ b + b[0]),
    "thin": lambda a, b: (a[:1] @ b, a @ b[:, 0], a[0] @ a.T),
    "stacked": lambda a, b: xp.einsum("bik,bjk->bij", a.reshape(2, 24, 40), a.reshape(2, 24, 40)),
    "heads": lambda a, b: xp.einsum("bqhd,bkhd->bhqk", *[a.reshape(2, 24, 2, 20)] * 2),
    "joined": lambda a, b: xp.concatenate([a @ b, (a * a) @ b], 1),
    "wide_result": lambda a, b: xp.matmul(a, b, preferred_element_type=xp.float32),
}


@pytest.mark.parametrize("dtype", [np.float32, bf16])
@pytest.mark.parametrize("name", PRODUCTS)
def test_products(name, dtype):
    def total(a, b):
        return sum((y * y).astype(xp.float32).sum() for y in fl.tree.leaves(PRODUCTS[name](a, b)))

    a, b = normal(48, 40, dtype=dtype), normal(40, 24, dtype=dtype)
    check(PRODUCTS[name], a, b)
    if dtype is bf16 or name != "wide_result":
        check(fl.grad(total, (0, 1)), a, b)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.bool_, xp.float8_e4m3fn])
def test_products_of_other_dtypes(dtype):
    a, b = (integers(3, *shape).astype(dtype) for shape in [(32, 48), (48, 16)])
    check(lambda a, b: (a @ b, xp.matmul(a, b, preferred_element_type=xp.bfloat16)), a, b)


def test_fp8_products_with_fast_accumulation(cuda_device):
    """Sums of small whole numbers are exact even in the tensor cores' few bits."""
    a, b, bias = (integers(3, *shape) - 1 for shape in [(256, 128), (384, 128), (384,)])
    narrow = (x.astype(xp.float8_e4m3fn) for x in (a, b))

    def affine(a, b, bias):
        return xp.matmul(a, b.T, precision="default", preferred_element_type=bf16) + bias

    found = fl.jit(affine)(*narrow, bias.astype(bf16))
    np.testing.assert_array_equal(np.asarray(found, np.float32), a @ b.T + bias)


@pytest.mark.parametrize("sizes", [(64, 256, 128), (17, 1030, 10), (33, 7, 70), (5, 100, 9)])
@pytest.mark.parametrize("dtype", [np.float32, bf16])
def test_small_products_in_every_layout(sizes, dtype):
    def products(a, b, flipped_a, flipped_b, bias):
        stacked = xp.stack([a, -a]) @ xp.stack([b, b])
        return a @ b + bias, flipped_a.T @ b, a @ flipped_b.T, flipped_a.T @ flipped_b.T, stacked

    rows, depth, columns = sizes
    a, b = integers(3, rows, depth).astype(dtype), integers(2, depth, columns).astype(dtype)
    with fl.default_matmul_precision("default"):
        check(products, a, b, a.T, b.T, b[0])


def test_a_padded_product_and_its_cross_entropy(tune):
    def loss(x, table, labels):
        return cross_entropy(x @ table.T.astype(x.dtype), labels)

    tune(pad_gemm_min_multiplies=1)
    x, table = normal(3, 13, 27, dtype=bf16), normal(1027, 27) / 8
    check(lambda *xs: fl.grad(loss, (0, 1))(*xs)[1].astype(bf16), x, table, integers(1027, 3, 13))


ROW_INDICES = {
    "all": lambda: xp.arange(6),
    "a column": lambda: xp.arange(6)[:, None],
    "a row": lambda: xp.arange(6)[None],
    "folded": lambda: xp.arange(12).reshape(6, 2, 1),
    "too few": lambda: xp.arange(4)[:, None],
    "shifted": lambda: xp.arange(6) - 1,
    "clamped": lambda: xp.minimum(xp.arange(6), 3),
    "replaced": lambda: xp.where(xp.arange(6) < 2, 4, xp.arange(6)),
    "under another test": lambda: xp.where(xp.arange(6) - 2 < 0, 4, xp.arange(6)),
}


@pytest.mark.parametrize("rows", ROW_INDICES.values(), ids=ROW_INDICES)
def test_indices_that_count_rows_or_nearly_do(rows):
    def accesses(x, labels):
        at = x.at[rows(), labels]
        return at.get(), at.set(7), at.add(1), fl.grad(lambda x: x[rows(), labels].sum())(x)

    check(accesses, normal(6, 9, 2), integers(11, 6) - 1)


@pytest.mark.parametrize("classes", [1, 6, 1027])
def test_a_bias_after_a_padded_product(tune, classes):
    def both(x, weight, bias, labels):
        def loss(bias):
            return cross_entropy(x @ weight + bias, labels)

        return fl.value_and_grad(loss)(bias), (x @ weight + bias).max((0, 1))

    tune(pad_gemm_min_multiplies=1)
    operands = normal(3, 13, 27), normal(27, classes) / 8, normal(classes)
    check(both, *operands, integers(classes, 3, 13))


@pytest.mark.parametrize("order", [(1, 0, 2), (0, 2, 1), (2, 1, 0)])
@pytest.mark.parametrize("shape", [(2, 96, 128), (5, 20, 24), (64, 3, 7)])
def test_transposes_go_by_tiles(shape, order):
    check(lambda x: x.transpose(order), integers(1 << 20, *shape))


def test_a_piece_that_is_less_aligned_than_its_concatenation():
    check(lambda a, b: xp.concatenate([a.ravel(), b[3:]]), normal(3, 3), normal(10))


def test_a_rule_that_captures_an_array():
    weights = np.arange(40, dtype=np.float32)
    scaled = fl.custom_jvp(lambda x: x)
    scaled.defjvp(lambda primals, tangents: (primals[0], tangents[0] * weights))
    check(fl.grad(lambda x: fl.jit(scaled)(x).sum()), normal(40))


@pytest.mark.usefixtures("launched_loops")
def test_loops_and_branches():
    def run(x, xs):
        def cell(carry, row):
            h, c = carry
            return (xp.tanh(c @ x + row), h), h

        (h, c), ys = lax.scan(cell, (xs[0], xs[1]), xs, reverse=True)
        count, y = lax.while_loop(lambda s: s[1].max() < 9, lambda s: (s[0] + 1, s[1] * 2), (0, h))
        return ys, count, lax.switch(count % 3, [xp.sin, lambda y: y, lambda y: y[::-1] + c], y)

    check(run, normal(24, 24), normal(5, 8, 24))


@pytest.mark.usefixtures("launched_loops")
def test_a_scan_too_long_to_unroll():
    check(lambda xs: lax.scan(lambda c, x: (c + x, c), 0, xs), integers(9, 4200))


def test_empty_arrays_need_no_kernel():
    def run(x, y):
        return x + 1, x.sum(0), x.T @ x, xp.concatenate([x, y]), xp.pad(x, 1), y[xp.zeros(0, int)]

    check(run, normal(0, 5), normal(2, 5))


def test_rows_that_are_fetched_ahead_follow_their_own_indices():
    def gain_gradient(table, tokens):
        rows = table[tokens]
        return (rows * lax.rsqrt((rows * rows).mean(-1, keepdims=True))).sum(0)

    check(gain_gradient, normal(50, 128), integers(50, 2048))


def test_a_sum_that_cancels_is_not_regrouped_around_a_product(cuda_device):
    x, w, large = integers(4, 64, 64) * 1.0, integers(3, 64, 64) * 1.0, np.full((64, 64), 2.0**30)
    found = fl.jit(lambda x, w, large, bias: (large + bias) + x @ w)(x, w, large, -large[0])
    np.testing.assert_array_equal(found, x @ w)


def test_small_updates_are_summed_before_they_meet_a_large_addend(cuda_device):
    count = lambda y, places: y + xp.zeros(4).at[places].add(1.0)
    found = fl.jit(count)(np.full(4, 2.0**24), np.zeros(1000, np.int32))
    assert found.tolist() == [2**24 + 1000, 2**24, 2**24, 2**24]


@pytest.mark.usefixtures("launched_loops")
def test_attention_in_a_scan_reads_slices_of_odd_length(cuda_device):
    def step(total, flat):
        q = flat[:2048].reshape(1, 32, 1, 64)
        return total + fl.nn.attention(q, q, q, causal=True) * flat[-1], None

    start = np.zeros((1, 32, 1, 64), bf16)
    check(lambda rows: lax.scan(step, start, rows)[0], normal(3, 2049, dtype=bf16))
