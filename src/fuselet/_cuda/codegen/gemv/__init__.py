"""The kernel of a thin product: a prologue, a vector times a matrix, and epilogues."""

from fuselet._cuda.codegen.gemv.kernel import launch_gemv
from fuselet._cuda.codegen.gemv.parts import parts_of

__all__ = ["launch_gemv", "parts_of"]
