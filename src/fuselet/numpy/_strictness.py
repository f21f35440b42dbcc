"""The checks behind `numpy_dtype_promotion` and `numpy_rank_promotion`.

They apply to the calls that a user's code makes, and not to those inside fuselet's own functions.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import wraps
from types import FrameType
from typing import Any, TypeVar, cast

from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import as_array
from fuselet._core.config import context
from fuselet._core.promotion import TypePromotionError
from fuselet._core.source import is_users_file, located, warn

_Function = TypeVar("_Function", bound=Callable[..., Any])
# The modules that lie between a call and the function that it names.
_DISPATCH = {
    __name__,
    "fuselet._api.eager_jit",
    "fuselet._transforms.stage",
    "fuselet.numpy._methods",
}


def _is_users_call() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") in _DISPATCH:
        frame = frame.f_back
    return frame is not None and is_users_file(frame.f_code.co_filename)


def _check(name: str, operands: Sequence[Any]) -> None:
    a, b = (as_array(0 if type(x) is int else x).type for x in operands)
    now = context()
    if now.numpy_dtype_promotion == "strict" and a.dtype != b.dtype:
        above = {"f": dtypes.INEXACT, "c": dtypes.COMPLEX}
        gives_way = (
            x.weak_type and y.dtype in above.get(x.dtype.kind, dtypes.NUMBERS)
            for x, y in ((a, b), (b, a))
        )
        if not any(gives_way):
            problem = f"{name} got {a} and {b} while numpy_dtype_promotion is 'strict'."
            raise TypePromotionError(located(f"{problem} Convert one with astype."))
    if now.numpy_rank_promotion != "allow" and 0 != a.ndim != b.ndim != 0:
        problem = f"{name} got {a} and {b}, which needs rank promotion. Add axes with None."
        if now.numpy_rank_promotion == "raise":
            raise ValueError(located(problem))
        warn(problem, UserWarning)


def binary_function(function: _Function) -> _Function:
    """As `eager_jit`, for an elementwise function whose two operands are promoted."""

    @wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if context().is_strict and len(args) == 2 and _is_users_call():
            _check(function.__name__, args)
        return function(*args, **kwargs)

    return eager_jit(cast(_Function, checked))
