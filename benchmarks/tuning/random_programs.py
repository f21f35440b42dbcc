"""Mid-sized programs drawn from ordinary parts, for the speed fuzzer and the cost model's timings.

A seed gives a dtype, a shape with round and odd sizes, up to four parts, and perhaps the gradient.
"""

import math
import random
from dataclasses import dataclass

import numpy as np

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import lax, nn

ROUND = (8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 2048, 4096)
ODD = (2, 3, 4, 5, 7, 10, 12, 14, 21, 28, 49, 56, 77, 100, 197, 300, 513, 1000, 1001, 3001, 50257)
DTYPES = ("float32", "float32", "bfloat16", "bfloat16", "float16")
PARTS = {}


def part(function):
    PARTS[function.__name__] = function
    return function


def some_axes(draw, x):
    """At least one axis, and all of them only if there is no other."""
    return tuple(sorted(draw.sample(range(x.ndim), draw.randint(1, max(1, x.ndim - 1)))))


@part
def activation(draw, x, new):
    return draw.choice([nn.relu, nn.gelu, nn.silu, jnp.tanh, nn.softplus, jnp.square])(x)


@part
def broadcast(draw, x, new):
    axes = some_axes(draw, x)
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return x * draw.choice([lambda y: y, nn.sigmoid])(new(shape)) + new(shape)


@part
def residual(draw, x, new):
    order = draw.choice([range(x.ndim), draw.sample(range(x.ndim), x.ndim)])
    return x + new([x.shape[axis] for axis in order]).transpose(np.argsort(order).tolist())


@part
def transpose(draw, x, new):
    return x.transpose(draw.sample(range(x.ndim), x.ndim))


@part
def norm(draw, x, new):
    axes, y = some_axes(draw, x), x.astype(jnp.float32)
    y = (y - y.mean(axes, keepdims=True)) * lax.rsqrt(y.var(axes, keepdims=True) + 1e-5)
    return (y * new(x.shape[-1:])).astype(x.dtype)


@part
def softmax(draw, x, new):
    return draw.choice([nn.softmax, nn.log_softmax])(x, draw.choice([-1, draw.randrange(x.ndim)]))


@part
def reduce(draw, x, new):
    function = draw.choice([jnp.sum, jnp.mean, jnp.max, jnp.var, nn.logsumexp])
    return function(x, draw.choice([some_axes(draw, x)] * 4 + [None]), keepdims=True)


@part
def pool(draw, x, new):
    axes = [axis for axis in some_axes(draw, x)[:2] if x.shape[axis] > 4]
    side, stride = draw.choice([(2, 2), (3, 2), (3, 1)])
    window, strides = ([n if axis in axes else 1 for axis in range(x.ndim)] for n in (side, stride))
    start, function = draw.choice([(-np.inf, lax.max), (0.0, lax.add)])
    return lax.reduce_window(x, start, function, window, strides, draw.choice(["SAME", "VALID"]))


@part
def move(draw, x, new):
    axis = draw.randrange(x.ndim)
    size, shift = x.shape[axis], draw.randint(1, 9)
    piece = [min(shift, size) if n == axis else length for n, length in enumerate(x.shape)]
    widths = [(shift % size, 1) if n == axis else (0, 0) for n in range(x.ndim)]
    return draw.choice(
        [
            lambda: jnp.roll(x, shift, axis),
            lambda: jnp.flip(x, axis),
            lambda: jnp.pad(x, widths),
            lambda: jnp.concatenate([x, new(piece)], axis),
            lambda: lax.slice_in_dim(x, min(shift, size // 3), size, draw.choice([1, 2]), axis),
        ]
    )()


@part
def gather(draw, x, new):
    return x[new(x.shape[:1], below=len(x))]


@part
def scatter(draw, x, new):
    rows = max(1, len(x) // draw.choice([1, 4, 64, 4096]))
    function = draw.choice([fl.ops.segment_sum, fl.ops.segment_sum, fl.ops.segment_max])
    return function(x, new(x.shape[:1], below=rows), rows).clip(-9)


@part
def all_pairs(draw, x, new):
    points, others = new([draw.randint(3000, 12000), 3]), new([draw.randint(3000, 12000), 3])
    distances = ((points[:, None] - others) ** 2).sum(-1)
    return draw.choice([distances.min(1), jnp.exp(-distances).sum(1)])[:, None]


WEIGHTED = [
    *PARTS,
    *["activation", "broadcast", "transpose", "norm", "softmax", "reduce", "reduce", "move"],
]


@dataclass(frozen=True)
class Program:
    seed: int
    dtype: str
    shape: tuple[int, ...]
    parts: tuple[str, ...]
    has_gradient: bool

    @classmethod
    def numbered(cls, seed):
        draw = random.Random(seed)
        elements, shape = 2 ** draw.uniform(24, 26.5), []
        for _ in range(draw.randint(1, 3)):
            size = draw.choice(draw.choice([ROUND, ROUND, ODD]))
            shape += [size] * (math.prod(shape) * size <= elements / 4)
        rest = round(elements / math.prod(shape))
        rest = draw.choice([rest, 1 << rest.bit_length() - 1, 1 << rest.bit_length() - 1])
        shape.insert(draw.choice([0, draw.randint(0, len(shape))]), rest)
        parts = tuple(draw.choice(WEIGHTED) for _ in range(draw.randint(1, 4)))
        return cls(seed, draw.choice(DTYPES), tuple(shape), parts, draw.random() < 0.5)

    def _forward(self, new):
        draw, x = random.Random(self.seed), new(self.shape)
        for name in self.parts:
            x = PARTS[name](draw, x, new)
        return x

    def operands(self):
        """The shape of each operand, with the bound of its values if they are indices."""
        found = []

        def new(shape, below=None):
            found.append((tuple(shape), below))
            return jnp.zeros(shape, jnp.int32 if below else self.dtype)

        result = fl.eval_shape(lambda: self._forward(new))
        return [*found, *[(result.shape, None)] * self.has_gradient]

    def types(self):
        return [
            fl.ShapeDtypeStruct(shape, "int32" if below else self.dtype)
            for shape, below in self.operands()
        ]

    def arguments(self, pool):
        """Floats are cut from a pool on the device. Indices are uniform, sorted or skewed."""
        numbers, made = np.random.default_rng(self.seed), []
        for shape, below in self.operands():
            if below:
                values = numbers.random(shape, np.float32) ** (1, 1, 8)[self.seed % 3] * (below - 1)
                values = np.sort(values) if self.seed % 3 == 1 else values
                made.append(jnp.asarray(values.astype(np.int32)))
            else:
                made.append(pool(shape, self.dtype))
        return made

    def function(self):
        def forward(*arguments):
            given = iter(arguments)
            return self._forward(lambda *_, **__: next(given))

        def with_gradient(*arguments):
            *operands, cotangent = arguments
            floats = [n for n, x in enumerate(operands) if x.dtype != jnp.int32]

            def of_floats(*values):
                chosen = dict(zip(floats, values, strict=True))
                return forward(*(chosen.get(n, x) for n, x in enumerate(operands)))

            result, pullback = fl.vjp(of_floats, *(operands[n] for n in floats))
            return result, pullback(cotangent.astype(result.dtype))

        return fl.jit(with_gradient if self.has_gradient else forward)
