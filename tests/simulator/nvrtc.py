"""Stands in for `fuselet._cuda.libraries.nvrtc`."""

import pickle

from fuselet._cuda.cache.disk import digest
from fuselet._cuda.libraries.sources import INCLUDE
from simulator import build


class Compiler:
    version = (0, 0)
    # A cached batch is built again when it is loaded, so all its kernels must suit today's headers.
    options = ("simulated", digest([path.read_text() for path in sorted(INCLUDE.rglob("*.cuh"))]))

    def compile(self, kernels, architecture):
        """The "cubin" only lists the kernels, so the runtime's copy of it cannot go stale."""
        build.libraries(kernels, architecture)
        return pickle.dumps((list(kernels), architecture))


def libraries_in(cubin):
    return build.libraries(*pickle.loads(cubin))
