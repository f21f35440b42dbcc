"""Run a function through the compiler, and hold its results against the NumPy backend's."""

import ml_dtypes
import numpy as np

import fuselet as fl
from fuselet._core import config, dtypes
from fuselet._cpu.device import host

bf16 = ml_dtypes.bfloat16
# Relative to the largest value: a sum in another order may round the other way, a few times.
TOLERANCES = {"float64": 1e-12, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}
TOLERANCES |= {"complex128": TOLERANCES["float64"], "complex64": TOLERANCES["float32"]}


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def integers(high, *shape, low=0):
    return np.random.default_rng([high, *shape]).integers(low, high, shape, np.int32)


def assert_agree(got, want):
    for ours, theirs in zip(fl.tree.leaves(got), fl.tree.leaves(want), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        a, b = np.asarray(ours), np.asarray(theirs)
        if (tolerance := TOLERANCES.get(a.dtype.name)) is None:
            np.testing.assert_array_equal(a.astype(np.float64), b.astype(np.float64))
            continue
        a, b = (x.astype(dtypes.widest(x.dtype)) for x in (a, b))
        scale = np.abs(b[np.isfinite(b)]).max(initial=0)
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * scale)


def check(function, *arguments, **options):
    """Call under the `cuda_device` fixture. `options` go to `jit`."""
    with config.override(default_device=host):
        want = fl.jit(function)(*arguments)
    got = fl.jit(function, **options)(*fl.tree.map(fl.device_put, arguments))
    assert_agree(got, want)
