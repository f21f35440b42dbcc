"""The base class through which `fuselet.numpy` gives arrays their operators and methods.

Operators promote dtypes, so they belong to a higher layer than arrays do. Type checkers find them
in this module's generated stub.
"""


class NumpyMembers:
    __slots__ = ()
