"""The exceptions of the CUDA runtime."""


class CudaError(RuntimeError):
    """A call into one of NVIDIA's libraries failed."""


class OutOfMemoryError(CudaError, MemoryError):
    """The GPU has no room for an allocation. The process can go on once memory is freed."""


class CompilationError(CudaError):
    """NVRTC refused a kernel."""


class UnusableGpuError(CudaError):
    """There is a GPU, but something that is needed to use it is missing."""
