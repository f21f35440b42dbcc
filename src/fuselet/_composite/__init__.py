"""Large operations that stay whole in a program, so that a backend can give them a kernel.

Most have a decomposition into primitives as a fallback, from which `base` derives their rules.
`linalg` has rules of its own, and `user_kernel` launches the user's CUDA source.
"""
