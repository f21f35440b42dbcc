"""Serialising programs and plans as rows of strings and numbers that any process can read.

A row is the kind of a value, followed by the numbers of the earlier rows that hold its parts. Equal
values share a row, except variables and buffers, which are equal only to themselves. Anything that
is not known to be plain data, such as a function or a user's class, raises `UnserializableError`.

A line of the user's code is stored as an index into a list that the reader supplies. So a plan that
is read back points at the source lines of the process that reads it.
"""

from __future__ import annotations

import dataclasses
import struct
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from fuselet._compiler import plan
from fuselet._core import dtypes
from fuselet._core.array import Literal
from fuselet._core.primitive import Record
from fuselet._core.program import Equation, Program, Variable
from fuselet._core.source import Source
from fuselet._core.types import Type

Row = tuple[Any, ...]

# The packages that decide a plan. Only their classes can be serialised.
PACKAGES = (
    "_core",
    "_primitives",
    "_transforms",
    "_control",
    "_composite",
    "_spmd",
    "_compiler",
    "_cuda",
)
_MODULES = tuple(f"fuselet.{package}." for package in PACKAGES)
_JSON_TYPES = frozenset({int, bool, str, type(None)})
_DTYPES = {dtype.name: dtype for dtype in (*dtypes.ALL, dtypes.key)}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_DOUBLE = struct.Struct("<d")


class UnserializableError(Exception):
    """A value holds something that another process could not recognise."""


@cache
def _layout(kind: type) -> tuple[str, tuple[str, ...]]:
    """The qualified name and the field names of one of our immutable record classes."""
    module, name = kind.__module__, kind.__qualname__
    if module.startswith(_MODULES) and getattr(sys.modules[module], name, None) is kind:
        if issubclass(kind, Record):
            unread = getattr(kind, "derivative_fields", ())
            return f"{module}.{name}", tuple(f for f in kind._fields if f not in unread)
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            return f"{module}.{name}", kind._fields
        if dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen:  # type: ignore[attr-defined]
            return f"{module}.{name}", tuple(field.name for field in dataclasses.fields(kind))
    raise UnserializableError(name)


class Serializer:
    """Collects the rows of values. Given `sources`, it accepts no other lines than those."""

    def __init__(self, sources: Sequence[Source] | None = None) -> None:
        self.rows: dict[Row, int] = {}
        self.sources = list(sources or ())
        self._is_open = sources is None
        self._line_indices = {_line(source): n for n, source in enumerate(self.sources)}
        self._numbers: dict[int, int] = {}  # By `id`.
        self._alive: list[object] = []  # Keeping values alive stops their `id`s being reused.

    def add(self, value: object) -> int:
        """The number of a value's row."""
        number = self._numbers.get(id(value))
        if number is None:
            row = self._row(value)
            number = self._numbers[id(value)] = self.rows.setdefault(row, len(self.rows))
            self._alive.append(value)
        return number

    def _row(self, value: Any) -> Row:
        kind: Any = type(value)
        add = self.add
        if kind is tuple or kind is frozenset:
            return kind.__name__, *map(add, value)
        if kind is Variable:
            return "variable", add(value.type), len(self.rows)
        if kind is Equation:
            primitive, inputs, outputs, source = value
            return "equation", add(primitive), add(source), len(inputs), *map(add, inputs + outputs)
        if kind is Source:
            return "source", self._line_index(value)
        if kind in _JSON_TYPES:
            return kind.__name__, value
        if kind is float:
            return "float", _DOUBLE.pack(value).hex()
        if kind is Type:
            return "type", add(value.shape), add(value.dtype), add(value.weak_type)
        if isinstance(value, Literal):
            return "literal", add(value.type), value._data.tobytes().hex()
        if kind is plan.Buffer:
            return "buffer", len(self.rows), *map(add, vars(value).values())
        if kind is dict:
            return "dict", *map(add, value.items())
        if kind is Program:
            return "program", add(value.inputs), add(value.equations), add(value.outputs)
        if isinstance(value, np.dtype | dtypes.KeyDType) and value in _DTYPE_NAMES:
            return "dtype", _DTYPE_NAMES[value]
        if isinstance(value, np.generic):
            return "scalar", self.add(value.dtype), value.tobytes().hex()
        name, fields = _layout(kind)
        return name, *[add(getattr(value, field)) for field in fields]

    def _line_index(self, source: Source) -> int:
        line = _line(source)
        if line not in self._line_indices:
            if not self._is_open:
                raise UnserializableError(f"the line {source}")
            self._line_indices[line] = len(self.sources)
            self.sources.append(source)
        return self._line_indices[line]


def _line(source: Source) -> tuple[object, ...]:
    """Code objects are slow to hash, and equal even if they come from different files."""
    return id(source.code), *source[1:]


def _record(kind: type, names: Sequence[str], *parts: object) -> object:
    return kind(**dict(zip(names, parts, strict=True)))


@cache
def _constructors() -> dict[str, Callable[..., object]]:
    """The only functions that reading may call: the constructors of plans and their parts."""
    constructors: dict[str, Callable[..., object]] = {
        "tuple": lambda *parts: parts,
        "frozenset": lambda *parts: frozenset(parts),
        "dict": lambda *items: dict(items),
        "type": Type,
    }
    for kind in vars(plan).values():
        if isinstance(kind, type) and dataclasses.is_dataclass(kind):
            name, fields = _layout(kind)
            constructors[name] = partial(_record, kind, fields)
    return constructors


def read(rows: Iterable[Sequence[Any]], sources: Sequence[Source]) -> Any:
    """The plan, or the part of one, that the last row describes."""
    values: list[Any] = []
    constructors, part = _constructors(), values.__getitem__
    for kind, *rest in rows:
        if kind in constructors:
            values.append(constructors[kind](*map(part, rest)))
        elif kind in ("int", "bool", "str", "NoneType"):
            values.append(rest[0])
        elif kind == "buffer":
            values.append(plan.Buffer(*map(part, rest[1:])))
        elif kind == "source":
            values.append(sources[rest[0]])
        elif kind == "float":
            values.append(_DOUBLE.unpack(bytes.fromhex(rest[0]))[0])
        elif kind == "scalar":
            values.append(np.frombuffer(bytes.fromhex(rest[1]), part(rest[0]))[0])
        elif kind == "dtype":
            values.append(_DTYPES[rest[0]])
        else:
            raise UnserializableError(kind)
    return values[-1]
