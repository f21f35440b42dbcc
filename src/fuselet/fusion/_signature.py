"""The parameters of a user's kernel, read from its source so that each call can be checked."""

from __future__ import annotations

import numbers
import re
import struct
from typing import Any, NamedTuple

from fuselet._composite.user_kernel import Number
from fuselet._core import dtypes
from fuselet._core.source import located
from fuselet._core.types import Type

# Literals are matched too, since what looks like a comment inside one is none.
_LITERAL = r"""(?P<literal>"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])')"""
_COMMENT = re.compile(rf"{_LITERAL}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_ENTRY = re.compile(
    r'(?:extern\s+"C"\s+)?(__global__\s+(?:void\s+|__launch_bounds__\s*\([^)]*\)\s*)+)'
    r"(\w+)\s*\(([^)]*)\)"
)
_QUALIFIERS = {"const", "volatile", "__restrict__", "__restrict"}
_ALIASES = {
    "float": "f32", "double": "f64", "int": "i32", "unsigned": "u32", "unsigned int": "u32",
    "long long": "i64", "unsigned long long": "u64", "size_t": "u64",
}  # fmt: skip
_FORMATS = {"i32": "i", "u32": "I", "i64": "q", "u64": "Q", "f32": "f", "f64": "d"}
_CHECKED = {*_FORMATS, "f16", "bf16"}  # A pointer to anything else may reinterpret an array.


class Parameter(NamedTuple):
    text: str
    element: str  # The prelude's name for its type, if it has one.
    is_pointer: bool

    def check_array(self, type: Type) -> None:
        if not self.is_pointer:
            raise TypeError(located(f"the result {type} needs a pointer, not `{self.text}`."))
        if self.element in _CHECKED and self.element != dtypes.short_name(type.dtype):
            raise TypeError(located(f"the kernel's `{self.text}` cannot point at {type}."))

    def number(self, value: Any) -> Number:
        format = _FORMATS[self.element]
        if not isinstance(value, numbers.Real if format in "fd" else numbers.Integral):
            advice = "A value that is traced, or that changes often, goes by pointer."
            raise TypeError(located(f"the kernel's `{self.text}` cannot be {value!r}. {advice}"))
        number = float(value) if format in "fd" else int(value)  # type: ignore[call-overload]
        try:
            struct.pack(f"<{format}", number)
        except (struct.error, OverflowError):
            raise OverflowError(
                located(f"the kernel's `{self.text}` cannot hold {value}.")
            ) from None
        return format, number


def _parameter(text: str) -> Parameter:
    declaration, bracket, _ = text.partition("[")
    words = [word for word in re.findall(r"\w+", declaration) if word not in _QUALIFIERS]
    spelled, is_pointer = " ".join(words[:-1]), "*" in declaration or bool(bracket)
    element = _ALIASES.get(spelled, spelled)
    if not is_pointer and element not in _FORMATS:
        known = ", ".join(_ALIASES)
        raise ValueError(located(f"the parameter `{text}` must be a pointer or one of {known}."))
    return Parameter(text, element, is_pointer)


def read_entry(source: str) -> tuple[str, str, list[Parameter]]:
    """The source with C linkage for its kernel, and that kernel's name and parameters."""
    code = _COMMENT.sub(lambda found: found["literal"] or " " + "\n" * found[0].count("\n"), source)
    if re.search(r"^\s*#\s*include", code, re.MULTILINE):
        advice = "It has CUDA's built-in functions, and fuselet's types such as bf16."
        raise ValueError(located(f"a kernel's source cannot include headers. {advice}"))
    entries = _ENTRY.findall(code)
    if len(entries) != 1:
        problem = f"the source must define one `__global__ void` function, not {len(entries)}."
        raise ValueError(located(problem))
    _, name, parameters = entries[0]
    linked = _ENTRY.sub(r'extern "C" \1\2(\3)', code)
    return linked, name, [_parameter(text.strip()) for text in parameters.split(",")]
