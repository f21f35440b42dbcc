"""Everything that is specific to NVIDIA GPUs.

`backend`, `rewrites`, `codegen` and `kernels` help the compiler make a plan, and need no GPU.
`runtime`, `memory` and `cache` run a plan, and `device` presents them as a `Device`. They reach
the driver, NVRTC and cuBLASLt only through the wrappers in `libraries` that `discovery` hands them,
so they run unchanged on a simulated GPU.
"""
