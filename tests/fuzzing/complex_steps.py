"""Steps that compute with complex values. Each returns real ones, which any other step takes."""

import numpy as np

from fuzzing.steps import conform, positions, small

FUNCTIONS = "sqrt rsqrt exp exp2 expm1 log log1p logistic sin cos tan asin acos atan sinh cosh tanh"
FUNCTIONS += " asinh acosh atanh abs sign reciprocal"


def joined(on, x, y, shape=None):
    dtype = np.float64 if np.dtype(np.float64) in on.dtypes else np.float32
    return on.lax.complex(*[conform(on, part, shape or x.shape, dtype) for part in (x, y)])


def stored(on, draw, z):
    return on.lax.optimization_barrier(z) if draw.random() < 0.5 else z


def gaussian_integers(on, draw, x, y):
    xp, lax, axis = on.xp, on.lax, draw.randrange(x.ndim)
    z, w = (stored(on, draw, each) for each in (joined(on, x, y), joined(on, y, -x, x.shape)))
    units = xp.where(x > 0, 1j, -1).astype(z.dtype)
    rows, updates = positions(on, y, (4,), len(x)), joined(on, y, x, (4, *x.shape[1:]))
    matrix = joined(on, y, x, (x.shape[-1], draw.choice([1, 3, 24])))
    images, filters = joined(on, x, y, (2, 4, 6)), joined(on, y, x, (3, 4, 2))
    kinds = [
        lambda: z * xp.conj(w) - 2j,
        lambda: xp.where((z < w) | (z == w), z, -w).T,
        lambda: xp.concatenate([z, w[::-1]], axis) + xp.arange(1, dtype=z.dtype),
        lambda: xp.pad(z, 1, constant_values=1 + 2j)[::2],
        lambda: z.sum(axis, keepdims=True) + xp.cumsum(w, axis),
        lambda: units.prod(axis, keepdims=True) * xp.cumprod(units, axis),
        lambda: xp.maximum(z, w) + z.min(axis, keepdims=True),
        lambda: xp.sort(z, axis),
        lambda: z.at[rows].add(updates, mode="drop").at[0].set(w[-1]).at[-1].multiply(1j),
        lambda: z.at[rows].max(lax.stop_gradient(updates), mode="drop")[rows % len(x)],
        lambda: z @ draw.choice([matrix, matrix.real]),
        lambda: joined(on, x, y, (2, 24)) @ stored(on, draw, joined(on, y, x, (24, 16))).conj(),
        lambda: lax.conv(images, filters, (1,), "SAME"),
        lambda: lax.scan(lambda total, row: (total * 1j + row, total), w[0], z[:5])[1],
        lambda: lax.cond(rows[0] > 0, lambda: z * 1j, lambda: w),
    ]
    result = stored(on, draw, draw.choice(kinds)())
    return small(draw.choice([result.real, result.imag, result.real - result.imag])).astype(x.dtype)


def complex_functions(on, draw, x, y):
    kinds = [getattr(on.lax, name) for name in FUNCTIONS.split()]
    kinds += [on.xp.log2, on.xp.log10, on.xp.angle, lambda z: z ** (1 - z), lambda z: z / (z + 1j)]
    inside = stored(on, draw, joined(on, x, y) / 16 + (0.5 + 0.5j))  # No branch cut comes near.
    results = on.xp.stack([function(inside) for function in draw.sample(kinds, 4)])
    return on.xp.stack([results.real, results.imag])


def fourier(on, draw, x, y):
    fft, z = on.xp.fft, stored(on, draw, joined(on, x, y))
    axes = draw.sample(range(x.ndim), draw.randint(1, x.ndim))
    lengths = [draw.choice([x.shape[axis], x.shape[axis], 1, 6, 7]) for axis in axes]
    kinds = [(fft.fftn, z), (fft.ifftn, z), (fft.irfftn, z)]
    kinds += [(fft.fftn, z.real), (fft.ifftn, z.imag), (fft.rfftn, z.real)]
    function, operand = draw.choice(kinds)
    result = function(operand, lengths, axes, draw.choice([None, "ortho", "forward"]))
    return draw.choice([result.real, on.xp.stack([result.real, result.imag])])
