"""Exact steps for what JAX lacks or cannot transform. On JAX each computes the same plainly."""

import numpy as np

import fuselet as fl
from fuselet import cuda, fusion, quant
from fuselet._composite.scaled_matmul import NotDifferentiable
from fuselet._composite.take_rows import take_rows
from fuzzing.steps import combine, conform, loop, product, reduce, small, wide

FLIP = """
extern "C" __global__ void flip(const float* x, int size, float* out) {
  const int at = 2 * (blockIdx.x * blockDim.x + threadIdx.x);
  if (at < size) out[at] = x[size - 1 - at];
}
"""
flip_every_other = fusion.kernel(
    FLIP,
    results=lambda x, size: x,
    grid=lambda x, size: -(-size // 64),
    threads=32,
    zeroed=True,
    reference=lambda x, size: x[::-1] * (np.arange(size) % 2 == 0),
)


def ragged(on, draw, x, y):
    length, depth = draw.choice([12, 12, 70, 200]), draw.choice([8, 24, 72])
    width = draw.choice([4, 8, 8, 72])
    rows = conform(on, x, (length, depth), on.half).clip(-1, 1)  # Sums stay exact in 16 bits.
    matrices = conform(on, y, (3, depth, width), on.half).clip(-3, 3)
    ends = sorted(draw.choice([0, length, draw.randrange(length)]) for _ in range(3))
    sizes = on.xp.asarray(np.diff(ends, prepend=0).astype(np.int32))
    backwards = on.xp.arange(length)[::-1]
    rows = take_rows(rows, backwards, backwards[:, None]) if on.root is fl else rows[::-1]
    if on.root is fl:
        return (on.lax.ragged_dot(rows, matrices, sizes) % 5).astype(x.dtype)
    groups = on.xp.searchsorted(sizes.cumsum(), on.xp.arange(length), "right")
    chosen = on.xp.einsum("mk,gkn->gmn", rows, matrices)
    chosen = chosen.at[groups, on.xp.arange(length)].get(mode="fill", fill_value=0)
    return (chosen % 5).astype(x.dtype)


def scaled(on, draw, x, y):
    eight, xp = on.xp.float8_e4m3fn, on.xp
    a, b = (on.lax.stop_gradient(conform(on, z, (1, 16, 32), np.float32)) for z in (x, y))
    if on.root is fl:
        a, ones = quant.saturating_cast(a * 128, eight), xp.ones((1, 16, 1))
        out = fl.nn.scaled_matmul(a, b.astype(eight), ones, ones * 2)
    else:
        out = (a * 128).clip(-448, 448) @ b.mT * 2
    return (out % 5).astype(x.dtype)


def quantized(on, draw, x, y):
    """Scales are powers of two, so FP8 loses nothing."""
    whole = quant.Float8CurrentScalingQuantizer(pow2_scale=True)
    lines, squares = quant.Float8BlockQuantizer(), quant.Float8BlockQuantizer(block=(128, 128))
    runs = quant.MXFP8Quantizer()
    pairs = [(whole, whole, 40), (lines, lines, 256), (lines, squares, 256), (runs, runs, 64)]
    (left, right, depth), both_ways = draw.choice(pairs), draw.random() < 0.5
    heights = draw.choice([3, 24, 40]), 128 if right is squares else draw.choice([3, 16, 24])
    a = on.lax.stop_gradient(conform(on, x, (heights[0], depth), np.float32))
    b = on.lax.stop_gradient(conform(on, y, (heights[1], depth), np.float32))
    if on.root is fl:
        a, columns = quant.quantize_both(NotDifferentiable()(a), left)
        out = quant.matmul(a, quant.quantize(b.T, right, axis=0))
        again = quant.matmul(columns.mT, quant.quantize(small(out), right, axis=0))
    else:
        out = a @ b.T
        again = a.T @ small(out)
    return ((again if both_ways else out) % 5).astype(x.dtype)


def byte_weights(on, draw, x, y):
    """Weights that are decoded on the way into a product, or that stay integers."""
    rows, depth, width = draw.choice([1, 3, 20, 70]), *draw.choices([7, 32, 48, 530], k=2)
    dtype = draw.choice([on.half, np.int8, np.int32])
    a = on.lax.stop_gradient(conform(on, x, (rows, depth), dtype))
    w = conform(on, y, (width, depth), np.int8)
    w = w.T if draw.random() < 0.5 else w.reshape(depth, width)
    scales = on.lax.stop_gradient(conform(on, x, draw.choice([(1,), (width,), (depth, 1)]), dtype))
    out = on.xp.matmul(a, w.astype(dtype) * scales, preferred_element_type=wide(a).dtype)
    return (out % 5).astype(x.dtype)


def tall_and_square(on, draw, x, y):
    """A float32 layer that may take an epilogue, or a symmetric product."""
    a = conform(on, x, (draw.choice([136, 200]), draw.choice([8, 40])), on.half).clip(-1, 1)
    if draw.random() < 0.5:
        return ((a @ a.T) % 5).astype(x.dtype)
    w = conform(on, y, (a.shape[1], 72), np.float32)
    out = on.xp.matmul(on.lax.stop_gradient(wide(a)), on.lax.stop_gradient(w), precision="default")
    return (out % 5).astype(x.dtype)


def offloaded(on, draw, x, y):
    step, keeps = draw.choice([combine, reduce, product, loop]), draw.random() < 0.3

    def inner(a):
        a = small(a * a)
        return step(on, draw, cuda.mark_not_offload(a) if keeps and on.root is fl else a, y)

    if draw.random() < 0.3 and on.root is fl:
        x = -cuda.start_reload(cuda.start_offload(-x))
    return (cuda.offload(inner) if on.root is fl else inner)(x)


def own_kernel(on, draw, x, y):
    flat = on.lax.stop_gradient(x.astype(np.float32)).ravel()
    if on.root is fl:
        flat = flip_every_other(flat, flat.size)
    else:
        flat = flat[::-1] * (np.arange(flat.size) % 2 == 0)
    return flat.reshape(x.shape).astype(x.dtype)


def on_a_mesh(on, draw, x, y):
    """The mesh has one rank, so that one process can run it."""

    def each(block):
        varying = fl.lax.pcast(fl.lax.psum(block, "ranks"), "ranks", to="varying")
        _, pull_back = fl.vjp(lambda a: a * block, varying)
        return fl.lax.all_gather(pull_back(block)[0], "ranks", tiled=True)

    values = x.astype(np.float32)
    if on.root is not fl:
        return small(values * values).astype(x.dtype)
    mesh, by_rows = fl.sharding.Mesh(np.arange(1), "ranks"), fl.P("ranks")
    mapped = fl.shard_map(each, mesh=mesh, in_specs=by_rows, out_specs=by_rows)
    return small(mapped(values)).astype(x.dtype)


SPECIAL = [
    ragged,
    scaled,
    quantized,
    byte_weights,
    tall_and_square,
    offloaded,
    own_kernel,
    on_a_mesh,
]
