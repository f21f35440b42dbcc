"""Factorisations and solves, on the last two axes of 32-bit or 64-bit real or complex operands.

A matrix for which one fails gives NaN or infinities, as in JAX, and leaves the others of its stack
alone. LAPACK computes them on the CPU, and `_cuda/kernels/linalg` on the GPU.
"""
