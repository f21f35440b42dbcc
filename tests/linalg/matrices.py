"""Seeded matrices of any inexact dtype."""

import numpy as np

from parity import complexes, floats


def adjoint(x):
    return x.conj().swapaxes(-1, -2)


def general(*shape, dtype=np.float32, seed=0):
    draw = complexes if np.dtype(dtype).kind == "c" else floats
    return draw(*shape, dtype=dtype, seed=seed)


def definite(*shape, dtype=np.float32):
    """Positive definite matrices. The last number of `shape` is their size."""
    size = shape[-1]
    root = general(*shape, size, dtype=dtype)
    return (root @ adjoint(root) / max(size, 1) + np.eye(size)).astype(dtype)


def conditioned(size, ratio, dtype=np.float32):
    """A matrix whose singular values fall evenly from 1 to `1 / ratio`, on a logarithmic scale."""
    u, _, vh = np.linalg.svd(general(size, size, dtype=dtype).astype(np.result_type(dtype, float)))
    return (u * np.geomspace(1, 1 / ratio, size) @ vh).astype(dtype)
