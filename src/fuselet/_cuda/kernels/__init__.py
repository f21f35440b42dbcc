"""Hand-written kernels. Each `.cuh` file lies beside the Python that launches it."""
