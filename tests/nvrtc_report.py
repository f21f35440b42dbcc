"""The registers, spills and shared memory of kernels, as ptxas reports them. It needs no GPU."""

import re
from typing import NamedTuple

from fuselet._cuda.libraries import nvrtc

_USAGE = re.compile(
    r"Function properties for (\w+)\n[^\n]*?(\d+) bytes stack frame, (\d+) bytes spill stores"
    r"[^\n]*\n[^\n]*?Used (\d+) registers([^\n]*)"
)


class Usage(NamedTuple):
    registers: int
    spilled_bytes: int
    stack_bytes: int
    static_shared_bytes: int


class Compiler(nvrtc.Compiler):
    def report(self, kernels, architecture):
        """Compile the kernels, and return the `Usage` of each by its name."""
        _, log = self._run(kernels, architecture, "--ptxas-options=-v")
        usages = {}
        for name, stack, spilled, registers, rest in _USAGE.findall(log):
            shared = sum(map(int, re.findall(r"(\d+) bytes smem", rest)))
            usages[name] = Usage(int(registers), int(spilled), int(stack), shared)
        return usages
