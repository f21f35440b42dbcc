"""Resizing, padding and pooling with their gradients, compiled, against JAX."""

import jax
import numpy as np
import pytest

import fuselet
import fuselet.numpy
from fuselet._compiler.plan import Launch


def with_gradient(library, function, x):
    def both(x):
        out, pullback = library.vjp(lambda x: function(library, x), x)
        weights = library.numpy.arange(out.size).reshape(out.shape) % 5
        return out, *pullback(weights.astype(out.dtype))

    return library.jit(both)(x)


def check(device, function, shape, tolerance=0.0):
    x = np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32)
    for got, wanted in zip(
        *(with_gradient(lib, function, x) for lib in (fuselet, jax)), strict=True
    ):
        np.testing.assert_allclose(got, wanted, tolerance, tolerance)
    steps = [step for step, _ in device.profile(lambda: with_gradient(fuselet, function, x))]
    assert all(isinstance(step, Launch) and "atomic" not in step.kernel.source for step in steps)


@pytest.mark.parametrize(
    ("shape", "method", "antialias"),
    [
        ((2, 26, 20), "linear", True),
        ((2, 1, 23), "cubic", True),
        ((3, 4, 7), "lanczos3", False),
        ((2, 30, 3), "cubic-pytorch", False),
        ((2, 5, 16), "area", True),
        ((4, 6, 17), "nearest", True),
    ],
)
def test_resize(cuda_device, shape, method, antialias):
    check(
        cuda_device, lambda on, x: on.image.resize(x, shape, method, antialias), (2, 13, 10), 3e-5
    )


def test_resize_spreads_nan_only_to_its_neighbours(cuda_device):
    x = np.float32([0, 0, 0, np.nan, 0, 0, 0])
    reached = np.flatnonzero(np.isnan(fuselet.image.resize(x, (21,), "linear")))
    assert reached.tolist() == [8, 9, 10, 11, 12]


def test_resize_of_a_long_signal_keeps_its_phase(cuda_device):
    got = fuselet.image.resize(np.arange(44_100, dtype=np.float32) % 2, (48_000,), "linear")
    wanted = np.interp((np.arange(48_000) + 0.5) * 441 / 480 - 0.5, range(44_100), [0, 1] * 22_050)
    np.testing.assert_allclose(got, wanted, atol=1e-6)


@pytest.mark.parametrize("mode", ["edge", "wrap", "reflect", "symmetric"])
def test_pad(cuda_device, mode):
    check(cuda_device, lambda on, x: on.numpy.pad(x, ((2, 1), (0, 11), (3, 2)), mode), (1, 4, 9))


@pytest.mark.parametrize(("start", "name"), [(-np.inf, "max"), (0.0, "add")])
def test_large_windows_go_axis_by_axis(cuda_device, start, name):
    """With so few values, most windows have several maxima."""

    def pool(on, x):
        return on.lax.reduce_window(x, start, getattr(on.lax, name), (5, 4, 1), (1, 2, 1), "SAME")

    check(cuda_device, pool, (11, 12, 3))
