"""The GEMV kernel: a prologue such as a norm, a vector times a matrix, and pointwise epilogues."""

from fuselet._cuda.codegen.gemv.kernel import launch_gemv
from fuselet._cuda.codegen.gemv.parts import parts_of

__all__ = ["launch_gemv", "parts_of"]
