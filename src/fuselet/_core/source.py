"""Where in the user's code something happened: a code object and a line, never a traceback."""

from __future__ import annotations

import os
import sys
import warnings
from functools import cache
from types import CodeType, FrameType
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from logging import Logger

_LIBRARY = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


class Source(NamedTuple):
    code: CodeType
    line: int
    # These two are filled in only under `debug_nans` or `debug_infs`.
    rule: str | None = None  # The primitive whose derivative is being taken.
    backward: bool = False
    cause: str = ""  # Why the partitioner inserted a collective.
    near_miss: str = ""  # Of a matmul that takes a softmax: why the two are not fused as attention.

    def __str__(self) -> str:
        return f"{os.path.basename(self.code.co_filename)}:{self.line}"


@cache
def is_users_file(path: str) -> bool:
    standard = path.startswith(_STANDARD_LIBRARY) and "-packages" not in path
    return not (standard or path.startswith((_LIBRARY, "<fuselet", "<frozen")))


def users_line() -> Source | None:
    """The innermost line being run that is not part of fuselet."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if is_users_file(code.co_filename):
            return Source(code, frame.f_lineno)
        frame = frame.f_back
    return None


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the user's line. By default, Python shows a warning once for each line."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and not is_users_file(frame.f_code.co_filename):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, level)


def located(message: str) -> str:
    """An error message that starts with the user's line."""
    return f"{users_line() or 'fuselet'}: {message}"


def logger() -> Logger:
    import logging  # Only here, to keep the import of fuselet quick.

    return logging.getLogger("fuselet")
