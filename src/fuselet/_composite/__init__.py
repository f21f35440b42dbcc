"""Large operations that stay whole in a program, so that a backend can give them a kernel.

Most have a decomposition into primitives as a fallback, from which `base` derives their rules.
`linalg` runs on LAPACK instead, and `user_kernel` launches the user's CUDA source.
"""
