"""Blocks of code that run under other settings. Each also works as a decorator."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from fuselet._api import arguments
from fuselet._api.devices import devices
from fuselet._core import config
from fuselet._core.array import Array
from fuselet._core.device import Device
from fuselet._core.interpreter import Interpreter, evaluator, pushed, state
from fuselet._core.primitive import Primitive
from fuselet._core.source import located
from fuselet._core.tracer import Tracer
from fuselet._primitives.precision import is_exact

_Function = TypeVar("_Function", bound=Callable[..., Any])


def checked_precision(precision: str | None) -> str | None:
    is_exact(precision)  # It refuses names that it does not know.
    return precision


def checked_device(device: Device | str | None) -> Device | None:
    if device is None or isinstance(device, Device):
        return device
    if isinstance(device, str):
        return devices(device)[0]
    raise ValueError(located(f"expected a device, such as devices()[0], not {device!r}."))


@contextmanager
def debug_bounds(new_val: bool = True) -> Iterator[None]:
    """Raise `IndexError` for an index out of range, unless a `mode` says what to do with it."""
    with config.override(debug_bounds=bool(new_val)):
        yield


@contextmanager
def debug_infs(new_val: bool = True) -> Iterator[None]:
    """Raise `FloatingPointError` for an infinite result, naming the operation behind it."""
    with config.override(debug_infs=bool(new_val)):
        yield


@contextmanager
def debug_nans(new_val: bool = True) -> Iterator[None]:
    """Raise `FloatingPointError` for a NaN in a result, naming the operation behind it."""
    with config.override(debug_nans=bool(new_val)):
        yield


@contextmanager
def default_matmul_precision(new_val: str | None = None) -> Iterator[None]:
    """Set the precision of float32 matmuls. A GPU rounds operands to TF32 unless "highest"."""
    with config.override(default_matmul_precision=checked_precision(new_val)):
        yield


@contextmanager
def default_device(new_val: Device | str | None = None) -> Iterator[None]:
    """Make new arrays, and run operations, on another device."""
    with config.override(default_device=checked_device(new_val)):
        yield


@contextmanager
def disable_jit(disable: bool = True) -> Iterator[None]:
    """Run `jit` functions and control flow as plain Python, so that values can be printed."""
    with config.override(disable_jit=bool(disable)):
        yield


@contextmanager
def enable_x64(new_val: bool = True) -> Iterator[None]:
    """Allow 64-bit dtypes, and make them the defaults."""
    with config.override(enable_x64=bool(new_val)):
        yield


@contextmanager
def named_scope(name: str) -> Iterator[None]:
    """Label a block for its readers. Programs record source lines instead, and are unchanged."""
    if not isinstance(name, str):
        raise TypeError(located(f"named_scope takes a string, not {type(name).__name__}."))
    yield


def named_call(fun: _Function, *, name: str | None = None) -> _Function:
    """Run a function inside a `named_scope`, by default one with its own name."""
    return named_scope(name or arguments.name_of(fun))(fun)


class _ConstantEvaluator(Interpreter):
    """Evaluates at once whatever does not depend on a transformation."""

    def apply(self, primitive: Primitive, operands: Sequence[Array]) -> Sequence[Array]:
        if primitive.named_axes or any(isinstance(operand, Tracer) for operand in operands):
            return self.defer(primitive, operands)
        return primitive.evaluate(operands)


@contextmanager
def ensure_compile_time_eval() -> Iterator[None]:
    """While tracing, compute on arrays that are not traced, so that Python can read the results."""
    if state.interpreter is evaluator:
        yield
    else:
        with pushed(_ConstantEvaluator()):
            yield
