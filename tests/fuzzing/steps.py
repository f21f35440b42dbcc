"""The steps that random programs are made of, written once for fuselet and for JAX.

A step takes a library, a source of choices and two arrays. Values are whole numbers from -4 to 4,
so every dtype holds them and every order of summation gives the same bits. That would hide a
rewrite that regroups a user's sums, so `ill_conditioned` goes by way of large values.
"""

import math

import numpy as np

SIZES = (1, 2, 3, 4, 8, 8, 12, 16, 24, 33, 64, 130)


def small(x):
    return x.clip(-4, 4)


def conform(on, x, shape, dtype=None):
    """Some elements of `x`, in a given shape."""
    x, size = x.astype(dtype or x.dtype), math.prod(shape)
    if x.ndim <= len(shape) and all(n in (1, m) for n, m in zip(x.shape[::-1], shape[::-1])):  # noqa: B905
        return on.xp.broadcast_to(x, shape)
    return on.xp.tile(x.ravel(), -(-size // x.size))[:size].reshape(shape)


def like(on, y, x):
    return conform(on, y, x.shape, x.dtype)


def wide(x):
    return x.astype(np.int32 if np.dtype(x.dtype).kind == "i" else np.float32)


def positions(on, x, shape, size):
    """Indices, some of which are out of range at either end."""
    return (conform(on, x, shape, np.int32) * 5 + 1) % (size + 2) - 1


def transpose(on, draw, x, y):
    return x.transpose(draw.sample(range(x.ndim), x.ndim))


def reshape(on, draw, x, y):
    first = draw.choice([n for n in range(1, min(x.size, 200) + 1) if x.size % n == 0])
    return x.reshape(draw.choice([(first, -1), (-1, first), (first, 1, -1)]))


def cut(on, draw, x, y):
    starts = [draw.choice([0, draw.randrange(size)]) for size in x.shape]
    return x[tuple(slice(start, None, draw.choice([1, 1, 2, -1])) for start in starts)]


def pad(on, draw, x, y):
    choices = [(0, 0, 0), (1, 2, 0), (8, 0, 0), (0, 1, 1), (-1, 3, 0), (2, -1, 2)]
    filler = draw.choice([np.zeros((), x.dtype), np.full((), 2, x.dtype), y.max().astype(x.dtype)])
    return on.lax.pad(x, filler, [draw.choice(choices) for _ in x.shape])


def extend(on, draw, x, y):
    if draw.random() < 0.3:
        return on.root.image.resize(x, [draw.choice([n, 2 * n, 5]) for n in x.shape], "nearest")
    widths = [draw.choice([(0, 0), (0, 0), (1, 2), (8, 0)]) for _ in x.shape]
    return on.xp.pad(x, widths, draw.choice(["edge", "wrap", "reflect", "symmetric"]))


def join(on, draw, x, y):
    pieces = [x, like(on, y, x), -x, x, x][: draw.choice([2, 2, 3, 5])]
    return on.xp.concatenate(pieces, draw.randrange(x.ndim))


def halves(on, draw, x, y):
    axis = draw.randrange(x.ndim)
    a, b = on.xp.split(x, 2, axis) if x.shape[axis] % 2 == 0 else (x, x)
    return small(a * b)


def combine(on, draw, x, y):
    xp, other = on.xp, conform(on, y, x.shape, draw.choice([x.dtype, y.dtype]))
    functions = [xp.add, xp.subtract, xp.multiply, xp.maximum]
    functions += [lambda a, b: xp.where(a > b, a, 1 - b), lambda a, b: abs(a) * xp.sign(b)]
    return small(draw.choice(functions)(x, other))


def convert(on, draw, x, y):
    if draw.random() < 0.4:  # A cast that rounds, which fusion must not skip.
        narrow = draw.choice([on.xp.bfloat16, on.xp.float8_e4m3fn, on.xp.float8_e5m2])
        rounded = on.lax.stop_gradient(x.astype(np.float32) * 67).astype(narrow)
        return (on.opaque(rounded).astype(np.float32) % 5).astype(x.dtype)
    return x.astype(draw.choice(on.dtypes))


def count(on, draw, x, y):
    ramp = on.lax.broadcasted_iota(np.int32, x.shape, draw.randrange(x.ndim)) % 3
    table = (np.arange(x.shape[-1]) % 4).astype(x.dtype)
    return small(x + draw.choice([ramp.astype(x.dtype), table]))


def reduce(on, draw, x, y):
    xp, axes = on.xp, tuple(draw.sample(range(x.ndim), draw.randint(1, x.ndim)))
    totals = [xp.sum, xp.sum, xp.sum, xp.max, xp.min, lambda a, **o: xp.max(a - 5, **o)]
    totals += [lambda a, **o: xp.prod(xp.where(a < 0, -1, 1), **o), xp.any]
    totals += [lambda a, axis, **o: xp.argmax(a, axis[0], **o)]
    total = (draw.choice(totals)(wide(x), axis=axes, keepdims=True) % 5).astype(x.dtype)
    return draw.choice([total, small(x - total), small(x * total)])


def gather(on, draw, x, y):
    axis, kind = draw.randrange(x.ndim), draw.randrange(3)
    size, shape = x.shape[axis], (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    if kind == 0:
        return on.xp.take(x, positions(on, y, (5,), size), axis, mode="fill", fill_value=3)
    if kind == 1:
        indices = tuple(positions(on, y, (6,), n) * 2**27 for n in x.shape[:2])
        return x.at[indices].get(mode="clip")
    return small(x + on.xp.take_along_axis(x, positions(on, y, shape, size), axis, mode="clip"))


def scatter(on, draw, x, y):
    updates = conform(on, y, (4, *x.shape[1:]), x.dtype)
    at = draw.choice([x, on.xp.zeros_like(x)]).at[positions(on, y, (4,), len(x))]
    return small(draw.choice([at.add, at.add, at.set, at.max, at.min])(updates, mode="drop"))


def update(on, draw, x, y):
    """Updates that read their array, before and after it changes."""
    lax, (i, j) = on.lax, abs(positions(on, y, (2,), len(x)))
    rows, shift = positions(on, y, (3,), len(x)), draw.randrange(len(x))
    kinds = [
        lambda z: z.at[i].set(-z[j]),
        lambda z: z.at[0].set(x[-1]).at[-1].set(z[0]),
        lambda z: z.at[..., 0].max(z[..., -1]),
        lambda z: z.at[shift:].set(z[: len(z) - shift]),
        lambda z: z.at[::5].multiply(-1),
        lambda z: z.at[rows].set(z[i]),
        lambda z: z.at[on.xp.tile(i, 3)].set(on.xp.stack([-z[j]] * 3)),
        lambda z: small(z.at[rows].add(z[rows[::-1]])),
    ]
    first, second = draw.choice(kinds), draw.choice(kinds)
    uses = [
        lambda: second(first(x)),
        lambda: small(first(x) + x[j]),
        lambda: lax.fori_loop(0, 3, lambda _, z: second(first(z)), x),
        lambda: lax.switch(j % 3, [first, second, lambda z: z], x),
        lambda: lax.scan(lambda _, z: (None, first(z)), None, on.xp.stack([x, -x]))[1][1],
    ]
    return draw.choice(uses)()


def move_block(on, draw, x, y):
    if draw.random() < 0.5:
        return update(on, draw, x, y)
    sizes = [draw.choice([size, draw.randint(1, size)]) for size in x.shape]
    starts = abs(positions(on, y, (x.ndim,), 9))
    return on.lax.dynamic_update_slice(x, -on.lax.dynamic_slice(x, starts, sizes), starts[::-1])


def product(on, draw, x, y):
    batch = x.shape[:-2] if draw.random() < 0.3 else ()
    other = conform(on, y, (*batch, x.shape[-1], draw.choice(SIZES)), x.dtype)
    out = on.xp.matmul(x, other, preferred_element_type=wide(x).dtype)
    return ((out + conform(on, y, out.shape[-1:], out.dtype)) % 5).astype(x.dtype)


def affine(on, draw, x, y):
    """A product whose sum with a bias or an addend is stored, so that the library may add them."""
    rows, depth, width = (draw.choice([8, 24, 33, 64]) for _ in range(3))
    dtype = draw.choice([on.half, np.float32])
    a = conform(on, x, (rows, depth), dtype).clip(-1, 1)  # Sums stay exact in 16 bits.
    out = a @ conform(on, y, (depth, width), dtype).clip(-3, 3)
    addend = on.lax.optimization_barrier(conform(on, x, out.shape, dtype))
    bias = conform(on, y, (width,), dtype)
    out = sum(draw.choice([[bias], [addend], [bias, addend]]), out)
    return (on.lax.optimization_barrier(out) % 5).astype(x.dtype)


def loop(on, draw, x, y):
    def step(carry, row):
        return (small(carry[1] + row), carry[0][::-1]), carry[0]

    def recur(state, row):
        mixed = (wide(state) @ weights + wide(row) * 2) % 5
        return mixed.astype(x.dtype), state

    rows, backwards = on.xp.atleast_2d(x)[:6], draw.random() < 0.5
    if draw.random() < 0.3:
        weights = wide(conform(on, y, (x.shape[-1],) * 2, x.dtype)) if x.shape[-1] < 200 else None
        return x if weights is None else on.lax.scan(recur, rows[0], rows, reverse=backwards)[1]
    (a, b), ys = on.lax.scan(step, (rows[0], rows[-1]), rows, reverse=backwards)
    return small(ys + a - b)


def ill_conditioned(on, draw, x, y):
    """Sums that are exact as they are written, and cancel or overflow in any other grouping."""
    xp, opaque = on.xp, on.lax.optimization_barrier
    rows, nudges = (conform(on, each, (12, 8, 8), np.float32) for each in (x, y))
    large, ones = opaque(rows * 0 + 2**20), opaque(xp.ones((8, 8)))
    signs = np.resize(np.float32([1, -1]), (12, 1, 1))

    def summed(term, *stacks):
        start = xp.zeros_like(term(*(stack[0] for stack in stacks)))
        return on.lax.scan(lambda total, each: (total + term(*each), None), start, stacks)[0]

    def rounded(a):
        return on.opaque((a.astype(xp.bfloat16) * 33) @ ones.astype(xp.bfloat16)).astype(np.float32)

    places = positions(on, y, (12,), 1) * 0
    kinds = [
        lambda: on.lax.reduce_precision(large[0] + rows[0], 8, 18),
        lambda: summed(lambda a, b: a.sum(0) - b.sum(0), large + nudges, large),
        lambda: summed(lambda a, b: a @ ones - b @ ones, large + nudges, large),
        lambda: summed(lambda a, b: a.T @ b * 2.0**-120, abs(rows) * 2.0**122, large / 2**20),
        lambda: summed(lambda a: a.sum(0), signs * (large * 2.0**104)) + nudges[0, 0],
        lambda: summed(rounded, on.lax.stop_gradient(rows)),
        lambda: opaque(large[0] * 64 + opaque(large[0] * -64) + rows[0] @ nudges[0]),
        lambda: large[0] * 16 + xp.zeros((8, 8)).at[places].add(ones[0]) - large[0] * 16,
    ]
    return (draw.choice(kinds)() % 5).astype(x.dtype)


def branch(on, draw, x, y):
    first, lax = y.ravel()[0].astype(np.int32), on.lax
    if draw.random() < 0.6:
        return lax.switch(first, [lambda: -x, lambda: x[::-1], lambda: x])
    start = first, lax.stop_gradient(x)
    return lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, small(s[1][::-1] + 1)), start)[1]


def order(on, draw, x, y):
    axis, xp = draw.randrange(x.ndim), on.xp
    kinds = [
        lambda: xp.sort(x, axis),
        lambda: xp.argsort(x, axis) % 5,
        lambda: on.lax.top_k(x, min(3, x.shape[-1]))[0],
        lambda: on.lax.cumsum(wide(x), axis, reverse=draw.random() < 0.5) % 5,
        lambda: on.lax.cummax(on.lax.stop_gradient(x), axis),
    ]
    return draw.choice(kinds)().astype(x.dtype)


def bits(on, draw, x, y):
    lax, dtype = on.lax, draw.choice([np.int8, np.uint8, np.int16, np.int32, np.uint32])
    a, b = (conform(on, each, x.shape, np.int32).astype(dtype) for each in (x, y))
    kinds = [lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, lax.shift_left, lax.div, lax.rem]
    kinds += [lax.shift_right_logical, lax.shift_right_arithmetic, lax.le, lax.ne]
    kinds += [lambda a, b: lax.population_count(~a)]
    kinds += [lambda a, b: lax.bitcast_convert_type(a.astype(np.float32), np.uint32) >> 21]
    kinds += [lambda a, b: on.root.random.bits(on.root.random.key(3), a.shape, np.uint32)]
    function = draw.choice(kinds)
    return (function(a, b | 1 if function in (lax.div, lax.rem) else b) % 5).astype(x.dtype)


def window(on, draw, x, y):
    sizes = [draw.randint(1, min(n, 5 if x.ndim < 3 else 3)) for n in x.shape]
    strides = [draw.choice([1, 2, n]) for n in sizes]
    start, function = draw.choice([(0.0, "add"), (-np.inf, "max"), (np.inf, "min")])
    padding = draw.choice(["VALID", "SAME"])
    values = x.astype(np.float32)
    pooled = on.lax.reduce_window(values, start, getattr(on.lax, function), sizes, strides, padding)
    return small(pooled).astype(x.dtype)


def convolve(on, draw, x, y):
    channels, groups, outputs = draw.choice([(3, 1, 4), (4, 2, 4), (8, 1, 4), (6, 6, 6)])
    images = conform(on, x, (2, 7, 6, channels), np.float32)
    filters = conform(on, y, (draw.randint(1, 3), 2, channels // groups, outputs), np.float32)
    out = on.lax.conv_general_dilated(
        images,
        filters,
        (draw.randint(1, 2), 1),
        draw.choice(["VALID", "SAME"]),
        rhs_dilation=(1, draw.randint(1, 2)),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=groups,
    )
    return (out % 5).astype(x.dtype)


def nothing(on, draw, x, y):
    """Work on an empty array, and make something of it again."""
    xp, empty = on.xp, draw.choice([x[:0], conform(on, x, (0, *x.shape[1:])), x[len(x) :] * 2])
    empty = draw.choice([xp.negative, xp.sort, xp.flip, lambda a: a.cumsum(0, a.dtype)])(empty)
    kinds = [
        lambda: xp.concatenate([empty, x, empty]),
        lambda: x + empty.sum(0, x.dtype),
        lambda: xp.pad(empty, [(1, 2)] * x.ndim, constant_values=3),
        lambda: x + xp.tensordot(xp.zeros(0, x.dtype), empty, 1),
        lambda: x.at[xp.zeros(0, np.int32)].add(empty),
        lambda: on.lax.scan(lambda total, row: (total + row, row), x[0], empty)[0][None],
        lambda: on.lax.dynamic_update_slice(x, empty, [0] * x.ndim),
        lambda: empty,
    ]
    return draw.choice(kinds)()


def nested(on, draw, x, y):
    """Another step, inside a transformation."""
    seed, root = draw.random(), on.root
    step = draw.choice([combine, reduce, cut, gather, product, loop])

    def inner(a, b):
        return step(on, type(draw)(seed), a, b)

    def named(a, b):
        return inner(on.checkpoint_name(on.lax.optimization_barrier(a), "kept"), b)

    kinds = [root.jit(inner), root.checkpoint(inner), root.checkpoint(named)]
    kinds += [root.vmap(inner, (0, None))] * (x.ndim > 1)
    return draw.choice(kinds)(x, y)


def custom(on, draw, x, y):
    root, values = on.root, x.astype(np.float32)
    forward, backward = root.custom_jvp(lambda a: -a), root.custom_vjp(lambda a: -a)
    ramp = np.arange(x.shape[-1] + 16, dtype=np.float32) % 3  # Too long to become literals.
    forward.defjvp(lambda primals, tangents: (-primals[0], tangents[0] * on.xp.asarray(ramp)[16:]))
    backward.defvjp(lambda a: (-a, a), lambda a, cotangent: (a * cotangent,))

    def on_host(a):
        root.debug.callback(lambda _: None, a)
        a = on.lax.stop_gradient(a)
        if root.__name__ == "fuselet":  # JAX allows fewer transformations of these two.
            copy = root.custom_batching.sequential_vmap(
                lambda b: root.experimental.io_callback(np.copy, b, b)
            )
            a = copy(a)
        return root.pure_callback(np.negative, a, a, vmap_method="broadcast_all")

    kinds = [on.xp.negative, on_host, *[root.jit(backward)] * on.may_use_custom_vjp]
    return draw.choice(kinds)(root.jit(forward)(values)).astype(x.dtype)


def collective(on, draw, x, y):
    def each(row):
        others = on.lax.all_gather(on.lax.stop_gradient(row), "rows")  # JAX cannot transpose it.
        mine = on.lax.axis_index("rows") % 3
        spread = on.xp.stack([row * n for n in range(len(rows))])
        row = draw.choice(
            [
                lambda: row,
                lambda: on.lax.psum_scatter(spread, "rows"),
                lambda: on.lax.all_to_all(spread, "rows", 0, 0)[-1],
                lambda: on.lax.ppermute(
                    row, "rows", [(n, len(rows) - 1 - n) for n in range(len(rows))]
                ),
            ]
        )()
        return on.lax.psum(row, "rows") + others[0] + mine

    rows = wide(x)[:4]
    return (on.root.vmap(on.root.jit(each), axis_name="rows")(rows) % 5).astype(x.dtype)


def turn_bytes(on, draw, x, y):
    """Bytes that are stored both as they lie and transposed, or maxima of blocks across lines."""
    if draw.random() < 0.3:
        blocks = on.lax.stop_gradient(conform(on, x, (64, 128))).T.reshape(128, -1, 32)
        return small(blocks + blocks.max(-1, keepdims=True))
    shape = draw.choice([8, 24, 64, 136]), draw.choice([8, 16, 40, 128])
    values = on.lax.stop_gradient(conform(on, x, shape))
    narrow = values.astype(draw.choice([np.int8, on.xp.float8_e4m3fn]))
    straight, turned = on.lax.optimization_barrier((narrow, narrow.T))
    return small(straight.astype(x.dtype) + turned.astype(x.dtype).reshape(shape))


def long_line(on, draw, x, y):
    """More than one block sorts or sums."""
    line = conform(on, x, (draw.choice([6500, 8800]),))
    if (choice := draw.random()) < 0.5:
        return on.xp.sort(line) if choice < 0.2 else (on.xp.argsort(line) % 5).astype(x.dtype)
    return (on.lax.cumsum(wide(line), reverse=draw.random() < 0.5) % 5).astype(x.dtype)


def prefixes(on, draw, x, y):
    """A recurrence with factors of 1 and -1, whose gradient is a sum of small whole numbers."""
    shape, reverse = (draw.choice([70, 300, 4100]), draw.choice([1, 3])), draw.random() < 0.5
    signs = on.xp.where(conform(on, y, shape) > 0, 1, -1).astype(wide(x).dtype)
    combine = lambda p, q: (p[0] * q[0], q[0] * p[1] + q[1])
    _, sums = on.lax.associative_scan(combine, (signs, wide(conform(on, x, shape))), reverse)
    return small(sums[:: shape[0] // 9]).astype(x.dtype)


EXACT = [transpose, reshape, cut, pad, join, halves, convert, gather, scatter, move_block, product]
EXACT += [loop, nested, *[combine] * 3, *[reduce] * 3]
EXACT = EXACT * 2 + [count, branch, order, order, bits, bits, window, convolve, nothing, nothing]
EXACT += [custom, collective, affine, turn_bytes, long_line, ill_conditioned, ill_conditioned]
EXACT += [extend, prefixes]
