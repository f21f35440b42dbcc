"""Loops of each kind that can be one kernel. Each gives a function and its arguments.

`n` is the number of examples, and `steps` the length of the loop.
"""

import numpy as np

import fuselet as fl
import fuselet.numpy as xp
from compiler.comparing import bf16, integers, normal
from fuselet import lax, nn, random

PROGRAMS = {}


def program(build):
    PROGRAMS[build.__name__] = build
    return build


def keyed(function, n):
    return lambda *others: fl.vmap(lambda key: function(key, *others))(
        random.split(random.key(0), n)
    )


@program
def oscillators(n, steps):
    def solve(mu, y):
        slope = lambda y: xp.array([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]])
        advance = lambda y, _: (y + 0.01 * slope(y + 0.005 * slope(y)), y)
        return lax.scan(advance, y, length=steps)[1].sum()

    return fl.vmap(fl.value_and_grad(solve, (0, 1))), abs(normal(n)) / 4, normal(n, 2)


@program
def shared_parameters(n, steps):
    def loss(rates, ys):
        advance = lambda y, _: (y + 0.01 * xp.sin(y * rates[0] + rates[1]), None)
        return fl.vmap(lambda y: lax.scan(advance, y, length=steps)[0])(ys).mean()

    return fl.value_and_grad(loss), normal(2), normal(n)


@program
def narrow_recurrence(n, steps):
    def run(gates, xs):
        advance = lambda h, pair: (h := pair[0] * h + pair[1], h)
        return lax.scan(advance, xs[0], (gates / 4, xs), reverse=True)

    return run, normal(steps, n, 3, dtype=bf16), normal(steps, n, 3, dtype=bf16, seed=1)


@program
def collatz(n, steps):
    def length(start):
        def advance(state):
            x, count = state
            return lax.cond(x % 2 == 0, lambda: x // 2, lambda: 3 * x + 1), count + 1

        return lax.while_loop(lambda state: state[0] != 1, advance, (start, 0))[1]

    return fl.vmap(fl.vmap(length)), integers(steps + 2, n, 3, low=1)


@program
def until_all_settle(n, steps):
    """Every example takes as many steps as the slowest, and each step reads their mean."""

    def run(x):
        advance = lambda state: (state[0] // 2 + state[0].sum() % 2 * (state[0] > 9), state[1] + 1)
        return lax.while_loop(lambda state: state[0].max() > 0, advance, (x, 0))

    return run, integers(1000 * steps, n, 2)


@program
def option_paths(n, steps):
    def run(prices):
        def advance(state, key):
            price = state[0] * xp.exp(0.01 * random.normal(key, prices.shape))
            return (price, xp.maximum(state[1], price)), None

        return lax.scan(advance, (prices, prices), random.split(random.key(1), steps))[0]

    return run, abs(normal(n, 2))


@program
def random_walks(n, steps):
    def walk(key, moves):
        def advance(_, state):
            key, at, visits = state
            key, own = random.split(key)
            at = (at + moves[random.randint(own, (), 0, 4)]) % 10
            return key, at, visits.at[at[0], at[1]].add(1)

        start = key, xp.zeros(2, np.int32), xp.zeros((10, 10), np.int32)
        return lax.fori_loop(0, steps, advance, start)[1:]

    return keyed(walk, n), np.int32([[0, 1], [1, 0], [0, -1], [-1, 0]])


@program
def rollouts(n, steps):
    def rollout(key, first, second, last):
        def advance(state, key):
            force = xp.tanh(xp.tanh(state @ first) @ second / 8) @ last / 8
            state = 0.9 * state + 0.1 * (force + random.normal(key, (4,)))
            return state, (state**2).sum()

        return lax.scan(advance, xp.zeros(4), random.split(key, steps))

    return keyed(rollout, n), normal(4, 64), normal(64, 64), normal(64, 4)


@program
def small_matrices(n, steps):
    def track(motion, sensor, readings):
        def update(spread, reading):
            spread = motion @ spread @ motion.T / 16 + xp.eye(5)
            return spread, xp.cumsum(sensor @ spread @ reading)

        return lax.scan(update, xp.eye(5), readings)

    return fl.vmap(track, (0, None, 0)), normal(n, 5, 5), normal(3, 5), normal(n, steps, 5)


@program
def viterbi(n, steps):
    def decode(moves, emissions):
        def advance(best, emission):
            scores = best[:, None] + moves
            return scores.max(0) + emission, scores.argmax(0)

        best, pointers = lax.scan(advance, emissions[0], emissions)
        return lax.scan(lambda at, row: (row[at], at), best.argmax(), pointers, reverse=True)[1]

    n = max(n // 32, 2)
    return fl.vmap(decode, (None, 0)), normal(40, 40), normal(n, steps, 40)


@program
def edit_distance(n, steps):
    def distance(a, b):
        def next_row(row, letter):
            def cell(left, others):
                up, diagonal, other = others
                best = xp.minimum(xp.minimum(left, up) + 1, diagonal + (letter != other))
                return best, best

            _, rest = lax.scan(cell, row[0] + 1, (row[1:], row[:-1], b))
            return xp.concatenate([row[:1] + 1, rest]), None

        return lax.scan(next_row, xp.arange(len(b) + 1), a)[0][-1]

    return fl.vmap(distance), integers(4, n, min(steps, 100)), integers(4, n, 70)


@program
def knapsack(n, steps):
    def run(weights, values):
        def advance(best, item):
            room = xp.arange(len(best)) - item[0]
            return xp.where(room >= 0, xp.maximum(best, best[room] + item[1]), best), best.sum()

        return lax.scan(advance, xp.zeros(n + 300, np.int32), (weights, values))

    return run, integers(40, steps, low=1), integers(9, steps)


@program
def table_of_sums(n, steps):
    """One example, with branches, swapped carries, and a table that is updated in place."""

    def run(table, places):
        def advance(i, state):
            table, a, b = state
            branches = [
                lambda t: t,
                lambda t: t.at[places[i]].add(a),
                lambda t: lax.dynamic_update_slice(t, t[:3] + b, (i,)),
            ]
            return lax.switch(i % 3, branches, table), b, (a + table[i]) % 7

        return lax.fori_loop(0, steps, advance, (table, 1, 2))

    return run, integers(9, n + steps), integers(5, steps, 4)


@program
def recurrent_cell(n, steps, width=36):
    def loss(weights, xs):
        def cell(h, x):
            gate, new = xp.split(h @ weights / width**0.5 + x, 2, -1)
            h = h + nn.sigmoid(gate) * (xp.tanh(new) - h)
            return h, h

        return (lax.scan(cell, xp.zeros((xs.shape[1], width)), xs)[1] ** 2).mean()

    return (
        fl.value_and_grad(loss, (0, 1)),
        normal(width, 2 * width),
        normal(steps, max(n // 256, 2) * 8, 2 * width),
    )


@program
def chains(n, steps):
    def sample(w, data):
        energy = lambda w: nn.softplus(data @ w).mean() + (w**2).sum()
        return lax.fori_loop(0, steps, lambda _, w: w - 0.01 * fl.grad(energy)(w), w)

    return fl.vmap(sample, (0, None)), normal(max(n // 64, 2) * 8, 13), normal(300, 13)
