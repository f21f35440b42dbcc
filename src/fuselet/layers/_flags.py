"""Type variables for the options that make a layer return more than its output.

A type checker infers them from the constructor's arguments, and from them the type of a call.
"""

from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    WithBias = TypeVar("WithBias", Literal[False], Literal[True], bool, default=Literal[False])
    WithNormed = TypeVar("WithNormed", Literal[False], Literal[True], bool, default=Literal[False])
else:  # Python's own have no defaults before 3.13.
    from typing import TypeVar

    WithBias, WithNormed = TypeVar("WithBias"), TypeVar("WithNormed")
