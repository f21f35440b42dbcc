"""NVRTC, which turns CUDA source into machine code. It needs neither a GPU nor a driver."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence

from fuselet._compiler.plan import Kernel
from fuselet._cuda.libraries import sources, toolkit
from fuselet._cuda.libraries.errors import CompilationError, CudaError

_library = toolkit.load("nvrtc")
_library.nvrtcGetErrorString.restype = ctypes.c_char_p

# Without --no-cache NVRTC starts the driver, which breaks forks, and omits the log of ptxas.
_OPTIONS = ("--no-cache", "--minimal", "-default-device", "--fmad=false", "-std=c++17")


def _check(status: int) -> None:
    if status:
        raise CudaError(_library.nvrtcGetErrorString(status).decode())


def _output(program: ctypes.c_void_p, name: str) -> bytes:
    """A program's "CUBIN" or its "ProgramLog"."""
    size = ctypes.c_size_t()
    _check(getattr(_library, f"nvrtcGet{name}Size")(program, ctypes.byref(size)))
    output = ctypes.create_string_buffer(size.value)
    _check(getattr(_library, f"nvrtcGet{name}")(program, output))
    return output.raw


class Compiler:
    """Compiles batches of kernels. Several threads may use it at once, and they run in parallel.

    With `runs_on`, a kernel's PTX is still that of the architecture that it is compiled for, with
    its `__CUDA_ARCH__` and only its instructions, but the machine code is for this newer one.
    """

    def __init__(self, runs_on: str | None = None) -> None:
        major, minor = ctypes.c_int(), ctypes.c_int()
        _check(_library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor)))
        toolkit.check_version(_library, major.value)
        self.version = major.value, minor.value
        line_info = os.environ.get("FUSELET_LINE_INFO") == "1"
        self.options = _OPTIONS + (("--generate-line-info",) if line_info else ())
        if runs_on:
            self.options += (f"--ptxas-options=-arch={runs_on.removesuffix('a')}",)

    def compile(self, kernels: Sequence[Kernel], architecture: str) -> bytes:
        """One cubin that holds all the kernels, for an architecture such as `sm_90a`."""
        return self._run(kernels, architecture)[0]

    def _run(self, kernels: Sequence[Kernel], architecture: str, *more: str) -> tuple[bytes, str]:
        more = (f"-arch={architecture}", f"-I{sources.INCLUDE}", *more)
        source = sources.program(kernels).encode()
        words = [option.encode() for option in (*self.options, *more)]
        options, program = (ctypes.c_char_p * len(words))(*words), ctypes.c_void_p()
        reference = ctypes.byref(program)
        _check(_library.nvrtcCreateProgram(reference, source, b"kernels.cu", 0, None, None))
        try:
            failed = _library.nvrtcCompileProgram(program, len(options), options)
            log = _output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            if failed:
                listed = ", ".join(kernel.name for kernel in kernels)
                raise CompilationError(f"NVRTC could not compile {listed}:\n{log}")
            return _output(program, "CUBIN"), log
        finally:
            _library.nvrtcDestroyProgram(reference)
