"""Steps whose results round. They become outputs of a program, and no later step reads them."""

import importlib

import numpy as np

import fuselet as fl
from fuzzing.steps import conform

UNARY = "sqrt rsqrt cbrt exp exp2 expm1 log log1p logistic sin cos tan asin acos atan sinh cosh"
UNARY += " tanh asinh atanh erf erfc erf_inv lgamma"


def floating(x):
    return x.astype(np.float32) if np.dtype(x.dtype).kind == "i" else x


def functions(on, draw, x, y):
    xp, lax = on.xp, on.lax
    kinds = [getattr(lax, name) for name in UNARY.split()]
    kinds += [xp.log2, xp.log10, lambda a: lax.acosh(a + 1), lambda a: a / (a + 1)]
    kinds += [lambda a: lax.pow(a, 1 - a), lambda a: lax.atan2(a, 1 - a)]
    kinds += [lambda a, f=f: f(a * 8) for f in (xp.floor, xp.ceil, xp.round, lax.round)]
    kinds += [lambda a: lax.nextafter(lax.stop_gradient(a), xp.ones_like(a))]
    inside = floating(x) / 16 + 0.5  # Every function is smooth from 1/4 to 3/4.
    return xp.stack([function(inside) for function in draw.sample(kinds, 4)])


def normalize(on, draw, x, y):
    nn, axis = on.root.nn, draw.randrange(x.ndim)
    function = draw.choice([nn.softmax, nn.log_softmax, nn.logsumexp])
    return function(x.astype(np.float32), axis=axis) * 2


def factorize(on, draw, x, y):
    """Tiny matrices are unrolled. Those of 10 rows go to a team, or else to panels and cuSOLVER."""
    linalg, solvers, size = on.xp.linalg, on.root.scipy.linalg, draw.choice([3, 10, 10])
    square, fixed = conform(on, x, (size, size), np.float32) / (3 * size), on.lax.stop_gradient
    matrix = square + square.T + np.diag(np.arange(4, 4 + 5 * size, 5, dtype=np.float32))
    sides = conform(on, y, (size, draw.choice([1, 40])), np.float32)
    krylov = importlib.import_module(f"{on.root.__name__}.scipy.sparse.linalg")
    factors = [linalg.cholesky, linalg.inv, linalg.svdvals, lambda a: abs(linalg.qr(a)[1])]
    factors += [lambda a: linalg.det(a / a.trace() * size), lambda a: linalg.slogdet(a)[1]]
    factors += [lambda a: linalg.eigh(a)[1] ** 2, lambda a: linalg.qr(fixed(a), mode="raw")[1]]
    others = [
        lambda a: solvers.lu_solve(solvers.lu_factor(a[::-1]), sides),
        lambda a: krylov.cg(a, a[0] + 1, maxiter=3)[0],
        lambda a: solvers.sqrtm(fixed(a)).real + linalg.eigvals(fixed(a)).real.max(),
    ]
    chosen = *draw.sample(factors, 3), draw.choice(others)
    return on.xp.concatenate([function(matrix).ravel() for function in chosen])


def attention(on, *operands, **options):
    dtype = operands[0].dtype
    if on.root is not fl and dtype == np.float16:  # XLA has no such product on the CPU.
        operands = [each.astype(np.float32) for each in operands]
    return on.root.nn.dot_product_attention(*operands, **options).astype(dtype)


def attend(on, draw, x, y):
    """Options go with sizes, because each new pair of them is a kernel that is slow to build."""
    queries, keys, channels, extra = draw.choice(
        [
            (24, 24, 16, None),
            *[(20, 40, 128, None)] * 3,
            (70, 130, 64, "lengths"),
            (33, 24, 16, "bias"),
            (1, 33, 16, "mask"),
            *[(3, 300, 64, "lengths")] * 2,
        ]
    )
    query = conform(on, x, (1, queries, 2, channels), on.half) / 8
    key = conform(on, y, (1, keys, draw.choice([1, 2]), channels), on.half) / 8
    pairs = conform(on, y, (1, 1, queries, keys), on.half)
    options = {
        None: {"is_causal": True},
        "lengths": {"key_value_seq_lengths": np.int32([draw.randint(1, keys)])},
        "bias": {"bias": pairs / 4},
        "mask": {"mask": (pairs > 0) | (np.arange(keys) == 0)},
    }[extra]
    return attention(on, query, key, key[:, ::-1], **options)


def attend_to_pages(on, draw, x, y):
    query = conform(on, x, (1, draw.choice([1, 20]), 2, 16), on.half) / 8
    pool, table = conform(on, y, (5, 7, 1, 16), on.half) / 8, np.int32([draw.sample(range(5), 3)])
    if on.root is fl:
        return fl.nn.attention(query, pool, -pool, page_table=table)
    key = pool[table].reshape(1, -1, 1, 16)
    return attention(on, query, key, -key)


def attend_in_fp8(on, draw, x, y):
    """FP8 holds the operands exactly. JAX does not round the weights, which moves little."""
    if on.half == np.float32 or not on.may_use_custom_vjp:
        return floating(x)
    query = conform(on, x, (1, 20, 2, 64), on.half) / 8
    key = conform(on, y, (1, draw.choice([40, 150]), 2, 64), on.half) / 8
    if on.root is not fl:
        return attention(on, query, key, -key)
    with fl.quant.autocast(fl.quant.Float8CurrentScaling(fp8_dpa=True)):
        return fl.quant.attention(query, key, -key)


def tensor_cores(on, draw, x, y):
    """A product in the dtypes and the sizes that our own kernel needs, and an epilogue for it."""
    xp, half = on.xp, on.half
    if half == np.float32:
        return floating(x)
    depth, width = draw.choice([64, 72]), draw.choice([136, 144])
    out = conform(on, x, (136, depth), half) @ conform(on, y, (depth, width), half) / 64
    kinds = [lambda: xp.tanh(out), lambda: out[:, : width // 2] * out[:, width // 2 :]]
    kinds += [lambda: xp.tanh(out + conform(on, y, draw.choice([(width,), out.shape]), half))]
    return draw.choice([*kinds, lambda: xp.tanh(out).sum(0) / 16])()


def convolve_halves(on, draw, x, y):
    if on.half == np.float32:
        return floating(x)

    def layer(side, channels, stride):
        images = conform(on, x, (1, side, side, channels), on.half)
        filters = conform(on, y, (2, 2, channels, channels), on.half) / 4
        return convolved(on, images, filters, stride)

    wide = layer(*draw.choice([(6, 64, 2), (56, 48, 1), (56, 48, 1)]))
    return on.xp.concatenate([layer(9, draw.choice([3, 16]), draw.randint(1, 2)), wide[::37]])


def convolve_groups(on, draw, x, y):
    groups, width = draw.choice([(5, 1), (3, 8), (2, 16)])
    images = conform(on, x, (2, 7, 6, groups * width), on.half)
    filters = conform(on, y, (3, 2, width, groups * width), on.half) / 4
    return convolved(on, images, filters, draw.randint(1, 2), groups)


def convolved(on, images, filters, stride, groups=1):
    """The filter's gradient is part of the step, so that a few programs reach every kernel."""
    strides, layout = (stride, 1), ("NHWC", "HWIO", "NHWC")

    def convolve(filters):
        return on.lax.conv_general_dilated(
            images, filters, strides, "SAME", None, None, layout, groups
        )

    out, pullback = on.root.vjp(convolve, filters)
    return on.xp.concatenate([out.ravel(), pullback(on.xp.sign(out))[0].ravel()])


def resize(on, draw, x, y):
    method, shape = draw.choice(["linear", "cubic", "lanczos3"]), (3, draw.choice([4, 20]), 13)
    return on.root.image.resize(conform(on, x, (3, 9, 7), np.float32), shape, method)


INEXACT = [functions, functions, functions, normalize, normalize, factorize, attend]
INEXACT += [attend_to_pages, attend_in_fp8, tensor_cores, convolve_halves]
INEXACT += [convolve_groups, resize]
