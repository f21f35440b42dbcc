"""JAX's two small libraries for teaching. For real work, use `layers` and `optim`."""

from fuselet.example_libraries import optimizers, stax

__all__ = ["optimizers", "stax"]
