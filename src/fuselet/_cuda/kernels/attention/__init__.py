"""Flash attention kernels. `KERNELS` tells the compiler how to run each primitive with them."""

from fuselet._cuda.kernels.attention.select import KERNELS

__all__ = ["KERNELS"]
