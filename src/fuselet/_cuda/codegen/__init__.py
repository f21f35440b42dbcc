"""Generated kernels: CUDA source for each kind of fusion group."""
