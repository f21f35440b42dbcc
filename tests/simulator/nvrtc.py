"""Stands in for `fuselet._cuda.libraries.nvrtc`."""

import pickle

from simulator import build


class Compiler:
    version = (0, 0)
    options = ("simulated",)

    def compile(self, kernels, architecture):
        """The "cubin" only lists the kernels, so the runtime's copy of it cannot go stale."""
        build.libraries(kernels, architecture)
        return pickle.dumps((list(kernels), architecture))


def libraries_in(cubin):
    return build.libraries(*pickle.loads(cubin))
