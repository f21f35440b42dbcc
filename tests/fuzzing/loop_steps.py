"""Loops over many examples, whose bodies are other steps, as one kernel runs them."""

import random

import numpy as np

from fuzzing import steps
from fuzzing.steps import conform, like, small

INSIDE = [steps.combine] * 3 + [steps.reduce, steps.cut, steps.join, steps.transpose, steps.pad]
INSIDE += [steps.gather, steps.scatter, steps.update, steps.move_block, steps.product, steps.bits]
INSIDE += [steps.branch, steps.reshape]


def running(on, draw, x, y):
    total = draw.choice([on.lax.cumsum, on.lax.cummax])
    flat = steps.wide(on.lax.stop_gradient(x) if total is on.lax.cummax else x)
    return (total(flat, draw.randrange(x.ndim), reverse=draw.random() < 0.5) % 5).astype(x.dtype)


def mapped_loop(on, draw, x, y):
    lax, vmap = on.lax, on.root.vmap
    shape = draw.choice([(1,), (2,), (3, 2), (5,), (4, 4), (24,), (9, 12), (70,)])
    examples, length = draw.choice([(1,), (5,), (16,), (70,), (2, 3)]), draw.choice([2, 5, 19, 35])
    body = [(draw.choice([*INSIDE, running]), draw.random()) for _ in range(draw.randint(1, 3))]
    shared, backwards = conform(on, y, shape, x.dtype), draw.random() < 0.5

    def advance(state, row):
        for n, (step, seed) in enumerate(body):
            state = like(on, step(on, random.Random(seed), state, (row, shared)[n % 2]), state)
        return state

    def damped(state, row):
        """Its derivative is the identity, so that many steps leave a gradient exact."""
        kept = lax.stop_gradient(advance(state, row))
        return small(kept + state - lax.stop_gradient(state))

    step = advance if length <= 2 else damped

    def scanned(start, rows):
        def both(carry, row):
            return (carry[1], step(carry[0], row)), advance(carry[1], row)

        (a, b), ys = lax.scan(both, (start, -start), rows, reverse=backwards)
        return small(a - b + ys[0] + ys[-1] - ys[length // 2])

    def nested(start, rows):
        def inner(state, row):
            return lax.fori_loop(0, 2, lambda _, z: damped(z, row), state), None

        return lax.scan(inner, start, rows)[0]

    def until_done(start, rows):
        start, rows = lax.stop_gradient((start, rows))
        count = abs(start.ravel()[0]).astype(np.int32)
        turn = lambda s: (s[0] + 1, lax.stop_gradient(advance(s[1], rows[s[0]])))
        return lax.while_loop(lambda s: s[0] < count, turn, (0, start))[1]

    def together(start, rows):
        """Without `vmap`, and with a reduction over all the examples at each step."""
        turn = lambda z, row: (small(row - z + lax.stop_gradient(z).sum(dtype=np.int32) % 2), None)
        return lax.scan(lambda z, row: (turn(z, row)[0].astype(z.dtype), None), start, rows)[0]

    loop, starts = draw.choice([scanned, scanned, nested, until_done]), examples + shape
    rows = conform(on, y, (length, *starts), x.dtype)
    if draw.random() < 0.15:
        return together(conform(on, x, starts), rows)
    for _ in examples:
        loop = vmap(loop, (0, 1))
    return loop(conform(on, x, starts), rows)
