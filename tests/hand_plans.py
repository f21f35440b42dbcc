"""Parts for plans that are written by hand, to test the runtime without the compiler."""

import numpy as np

from fuselet._compiler.plan import Buffer, Launch, Plan, Pointer, Scalar, pointers
from fuselet._core.array import from_numpy, to_numpy
from fuselet._core.types import Type
from fuselet._cuda.launch import named_kernel

COMBINE = named_kernel(
    "combine",
    """
extern "C" __global__ void KERNEL(f32* out, const f32* x, const f32* y, f32 a, f32 b, i32 count) {
  wait_for_predecessor();
  i32 at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < count) out[at] = a * x[at] + y[at] + b;
}""",
)
COUNT_DOWN = named_kernel(
    "count_down",
    """
extern "C" __global__ void KERNEL(i32* counter, u8* go_on) { *go_on = --*counter >= 0; }""",
)


def buffer(*shape, dtype=np.float32):
    return Buffer(Type(shape, np.dtype(dtype)))


def combine(out, x, y, a=1.0, b=0.0, **options):
    """The step `out = a * x + y + b`."""
    count = out.type.size
    arguments = (*map(Pointer, (out, x, y)), Scalar("f", a), Scalar("f", b), Scalar("i", count))
    return Launch(COMBINE, (-(-count // 64), 1, 1), 64, arguments, **options)


def count_down(counter, go_on):
    return Launch(COUNT_DOWN, (1, 1, 1), 1, (Pointer(counter), Pointer(go_on)))


def plan(inputs, outputs, steps, constants=(), overwritten=()):
    """A plan in which each other buffer has a part of the arena to itself."""
    constants, offsets, end = dict(constants), {}, 0
    for pointer in pointers(tuple(steps)):
        if pointer.buffer not in (*inputs, *outputs, *constants, *offsets):
            offsets[pointer.buffer] = end
            end += -(-pointer.buffer.type.nbytes // 256) * 256
    types = tuple(output.type for output in outputs)
    parts = tuple(inputs), tuple(outputs), types, tuple(steps)
    return Plan(*parts, constants, frozenset(overwritten), offsets, end)


def sums(out, x, y, count=4):
    """Steps enough for a graph, which make `out = x + count * y` by way of temporaries."""
    stages = [x, *(Buffer(x.type) for _ in range(count - 1)), out]
    return [combine(stages[at + 1], stages[at], y, dependent_launch=True) for at in range(count)]


def full(device, value, size=100, dtype=np.float32):
    return from_numpy(np.full(size, value, dtype), device)


def assert_full(array, value):
    np.testing.assert_array_equal(to_numpy(array), np.full(array.shape, value, array.dtype))
