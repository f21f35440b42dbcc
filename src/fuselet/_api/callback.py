"""Calling Python from traced code. Callbacks get NumPy arrays, whichever device runs the code."""

from __future__ import annotations

import string
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fuselet._api import arguments
from fuselet._api.bodies import flatten_arrays
from fuselet._control.callback import VMAP_METHODS, DebugCallback, IoCallback, PureCallback
from fuselet._core import dtypes, pytree
from fuselet._core.array import Concrete, as_array, to_numpy
from fuselet._core.device import Registry
from fuselet._core.errors import JaxRuntimeError
from fuselet._core.flags import merged, where_false, where_true
from fuselet._core.sharding import device_of
from fuselet._core.source import located, logger
from fuselet._core.types import Type


def _received(values: Sequence[np.ndarray], kinds: Sequence[dtypes.DType]) -> list[Any]:
    """Copies that the callback may keep or change. NumPy has no keys, so those stay arrays."""
    return [
        Concrete(Type(x.shape, kind), np.array(x), Registry.host())
        if kind is dtypes.key
        else np.array(x)
        for x, kind in zip(values, kinds, strict=True)
    ]


def _returned(value: Any) -> np.ndarray:
    if isinstance(value, Concrete):
        return to_numpy(value)
    values = np.asarray(value)
    return values.astype(dtypes.canonical(values.dtype))


def _is_operand(leaf: Any) -> bool:
    try:
        as_array(leaf)
    except (TypeError, OverflowError, NotImplementedError):
        return False
    return True


def pure_callback(
    callback: Callable[..., Any],
    result_shape_dtypes: Any,
    *args: Any,
    sharding: Any = None,
    vmap_method: str | None = None,
    **kwargs: Any,
) -> Any:
    """Call a Python function without side effects on the host, even under `jit`.

    `result_shape_dtypes` is a pytree of objects with the shape and dtype of each result. Under
    `vmap`, "sequential" calls it once per example, while "expand_dims" and "broadcast_all" call it
    once, giving unmapped arguments a first axis of size 1 or of the full size.
    """
    arguments.check_callable("pure_callback", callback)
    if sharding is not None:
        raise NotImplementedError(located("pure_callback does not support `sharding`."))
    if vmap_method is not None and vmap_method not in VMAP_METHODS:
        raise ValueError(
            located(f"vmap_method must be one of {VMAP_METHODS}, not {vmap_method!r}.")
        )
    return _call(PureCallback, callback, result_shape_dtypes, (args, kwargs), vmap_method)


def io_callback(
    callback: Callable[..., Any],
    result_shape_dtypes: Any,
    *args: Any,
    sharding: Any = None,
    ordered: bool = False,
    **kwargs: Any,
) -> Any:
    """As `pure_callback`, for a function with side effects: it runs once, in program order.

    Under `vmap` it runs once per example.
    """
    arguments.check_callable("io_callback", callback)
    device_of(sharding, "sharding")
    return _call(IoCallback, callback, result_shape_dtypes, (args, kwargs), "sequential")


def _run(callback: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    try:
        return callback(*args, **kwargs)
    except Exception as error:
        raise JaxRuntimeError(f"a callback raised {type(error).__name__}: {error}") from error


def _call(
    kind: type[PureCallback],
    callback: Callable[..., Any],
    result_shape_dtypes: Any,
    call: Any,
    vmap_method: str | None,
) -> Any:
    operands, given = flatten_arrays(call, "the arguments of the callback")
    promised, structure = pytree.flatten(result_shape_dtypes)
    if not all(hasattr(x, "shape") and hasattr(x, "dtype") for x in promised):
        problem = f"result_shape_dtypes needs a shape and a dtype in each leaf, unlike {promised}."
        raise TypeError(located(f"{problem} Use ShapeDtypeStruct."))
    types = tuple(Type(tuple(x.shape), dtypes.canonical(x.dtype)) for x in promised)
    kinds = [x.dtype for x in operands]

    def flat(*values: np.ndarray) -> list[np.ndarray]:
        results = _run(callback, *given.unflatten(_received(values, kinds)))
        return [_returned(leaf) for leaf in pytree.flatten(results)[0]]

    return structure.unflatten(kind(flat, types, vmap_method).bind(*operands))


def debug_callback(
    callback: Callable[..., Any] | None = None,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    **kwargs: Any,
) -> Any:
    """Call a Python function for its effect when the values of its arguments are ready.

    Calls always keep their order, and are never dropped or repeated. Under `vmap` there is one call
    per example. Without a callback, this returns a function that takes it and its arguments.
    """
    if partitioned:
        raise NotImplementedError(located("`partitioned` concerns sharding, and is not supported."))
    if callback is None and not args and not kwargs:
        return debug_callback
    if not callable(callback):
        kind = arguments.kind_of(callback)
        raise TypeError(located(f"debug.callback needs a callable, not {kind}."))
    leaves, given = pytree.flatten((args, kwargs))
    traced = list(map(_is_operand, leaves))
    operands, static = (
        [as_array(leaf) for leaf in where_true(leaves, traced)],
        where_false(leaves, traced),
    )
    kinds = [x.dtype for x in operands]

    def flat(*values: np.ndarray) -> None:
        _run(callback, *given.unflatten(merged(traced, _received(values, kinds), static)))

    DebugCallback(flat).bind(*operands)
    return None


class _FormatChecker(string.Formatter):
    """Finds missing and unused arguments while tracing, when the user's line is still known."""

    def format_field(self, value: Any, format_spec: str) -> str:
        return ""

    def get_field(self, field_name: str, args: Any, kwargs: Any) -> tuple[Any, Any]:
        return super().get_field(field_name.partition(".")[0].partition("[")[0], args, kwargs)

    def convert_field(self, value: Any, conversion: str | None) -> None:
        return None

    def check_unused_args(self, used_args: Any, args: Any, kwargs: Any) -> None:
        if unused := [key for key in (*range(len(args)), *kwargs) if key not in used_args]:
            advice = "Write the format with {} fields, not as an f-string."
            raise ValueError(located(f"debug.print has unused arguments {unused}. {advice}"))


def debug_print(
    fmt: str | None = None,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    skip_format_check: bool = False,
    **kwargs: Any,
) -> Any:
    """Print `fmt.format(*args, **kwargs)` when the values are ready, as `debug.callback` would.

    Without a format, this returns a function that takes it and its arguments.
    """
    if fmt is None:
        return partial(debug_print, partitioned=partitioned, skip_format_check=skip_format_check)
    if not isinstance(fmt, str):
        problem = f"debug.print takes a format string first, not {arguments.kind_of(fmt)}."
        raise TypeError(located(f'{problem} Write debug.print("{{}}", x).'))
    if not skip_format_check:
        _FormatChecker().vformat(fmt, args, kwargs)
    show = partial(_print_formatted, fmt)
    return debug_callback(show, args, kwargs, partitioned=partitioned)


def debug_log(fmt: str, *args: Any, **kwargs: Any) -> None:
    """As `debug.print`, but as a record of level INFO on the logger "fuselet"."""
    _FormatChecker().vformat(fmt, args, kwargs)
    debug_callback(lambda xs, named: logger().info(fmt.format(*xs, **named)), args, kwargs)


def _print_formatted(fmt: str, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    print(fmt.format(*args, **kwargs))
