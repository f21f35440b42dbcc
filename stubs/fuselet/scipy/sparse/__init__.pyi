# Generated from the source by `make stubs`. Do not edit.
from fuselet.scipy.sparse import linalg as linalg

__all__ = ["linalg"]
