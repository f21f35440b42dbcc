# Generated from the source by `make stubs`. Do not edit.
from fuselet.example_libraries import optimizers as optimizers
from fuselet.example_libraries import stax as stax

__all__ = ["optimizers", "stax"]
