"""Errors about traced values are about the user's code, so their tracebacks show nothing else."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from types import TracebackType
from typing import Any, TypeVar, cast

from fuselet._core.errors import JAXTypeError
from fuselet._core.source import is_users_file

_Function = TypeVar("_Function", bound=Callable[..., Any])


def hide_library_frames(error: BaseException) -> None:
    entries = []
    entry = error.__traceback__
    while entry is not None:
        if is_users_file(entry.tb_frame.f_code.co_filename):
            entries.append(entry)
        entry = entry.tb_next
    for kept in reversed(entries):
        entry = TracebackType(entry, kept.tb_frame, kept.tb_lasti, kept.tb_lineno)
    error.__traceback__ = entry


def boundary(function: _Function) -> _Function:
    """Mark an entry point, whose tracing errors are raised without fuselet's frames."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except JAXTypeError as error:
            hide_library_frames(error)
            raise

    return cast(_Function, call)
