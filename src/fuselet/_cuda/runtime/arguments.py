"""A kernel's arguments, laid out once so that a launch only has to fill in the addresses."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from functools import cache

from fuselet._compiler.plan import Argument, Pointer, Scalar, Struct, TensorMap
from fuselet._core.integers import rounded_up

Leaf = Pointer | Scalar | TensorMap
_Form = str | tuple["_Form", ...]  # A `struct` format, or the forms of a C struct's members.
_TENSOR_MAP = "128s"
_TENSOR_MAP_ALIGNMENT = 64


def flatten(arguments: Sequence[Argument], leaves: list[Leaf]) -> tuple[_Form, ...]:
    """The form of each argument. Their leaves are added to `leaves`, in order."""
    forms: list[_Form] = []
    for argument in arguments:
        if isinstance(argument, Struct):
            forms.append(flatten(argument.members, leaves))
            continue
        leaves.append(argument)
        if isinstance(argument, Pointer):
            forms.append("Q")
        else:
            forms.append(argument.format if isinstance(argument, Scalar) else _TENSOR_MAP)
    return tuple(forms)


def _alignment(form: _Form) -> int:
    if isinstance(form, tuple):
        return max(map(_alignment, form), default=1)
    return min(struct.calcsize(form), _TENSOR_MAP_ALIGNMENT)


def _struct_format(forms: Sequence[_Form], starts: list[int]) -> str:
    """The format of a C struct, padding included. Its members' offsets are added to `starts`."""
    formats, end = [], 0
    for form in forms:
        starts.append(rounded_up(end, _alignment(form)))
        member = _struct_format(form, []) if isinstance(form, tuple) else form
        formats.append(f"{starts[-1] - end}x{member}")
        end = starts[-1] + struct.calcsize(f"<{member}")
    return "".join(formats) + f"{-end % _alignment(tuple(forms))}x"


class Parameters:
    """A buffer for kernel arguments. Fill it by `pack(values, 0, *leaves)`, then pass `address`.

    The driver copies the arguments during a launch, so steps of the same form can share one, as
    long as their GPU's lock is held from filling to launching.
    """

    def __init__(self, forms: tuple[_Form, ...]) -> None:
        starts: list[int] = []
        layout = struct.Struct("<" + _struct_format(forms, starts))
        self.pack = layout.pack_into
        buffer = ctypes.create_string_buffer(layout.size + _TENSOR_MAP_ALIGNMENT)
        skipped = -ctypes.addressof(buffer) % _TENSOR_MAP_ALIGNMENT
        self.values = memoryview(buffer).cast("B")[skipped:]
        first = ctypes.addressof(buffer) + skipped
        self._pointers = (ctypes.c_void_p * len(starts))(*(first + start for start in starts))
        self.address = ctypes.addressof(self._pointers)


@cache
def parameters(gpu: int, forms: tuple[_Form, ...]) -> Parameters:
    """The shared buffer for one form of arguments on the GPU with this `id`."""
    return Parameters(forms)
