"""Blocks of code that run under other settings. Each also works as a decorator."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

from fuselet._api import arguments, options
from fuselet._core.array import Array
from fuselet._core.device import Device
from fuselet._core.interpreter import Interpreter, evaluator, pushed, state
from fuselet._core.primitive import Primitive
from fuselet._core.source import located
from fuselet._core.tracer import Tracer

_Function = TypeVar("_Function", bound=Callable[..., Any])


@contextmanager
def debug_bounds(new_val: bool = True) -> Iterator[None]:
    """Raise `IndexError` for an index out of range, unless a `mode` says what to do with it."""
    with options.scope("debug_bounds", new_val):
        yield


@contextmanager
def debug_infs(new_val: bool = True) -> Iterator[None]:
    """Raise `FloatingPointError` for an infinite result, naming the operation behind it."""
    with options.scope("debug_infs", new_val):
        yield


@contextmanager
def debug_nans(new_val: bool = True) -> Iterator[None]:
    """Raise `FloatingPointError` for a NaN in a result, naming the operation behind it."""
    with options.scope("debug_nans", new_val):
        yield


@contextmanager
def default_matmul_precision(new_val: str | None = None) -> Iterator[None]:
    """Set the precision of float32 matmuls. A GPU rounds operands to TF32 unless "highest"."""
    with options.scope("default_matmul_precision", new_val):
        yield


@contextmanager
def default_device(new_val: Device | str | None = None) -> Iterator[None]:
    """Make new arrays, and run operations, on another device."""
    with options.scope("default_device", new_val):
        yield


@contextmanager
def disable_jit(disable: bool = True) -> Iterator[None]:
    """Run `jit` functions and control flow as plain Python, so that values can be printed."""
    with options.scope("disable_jit", disable):
        yield


@contextmanager
def enable_x64(new_val: bool = True) -> Iterator[None]:
    """Allow 64-bit dtypes, and make them the defaults."""
    with options.scope("enable_x64", new_val):
        yield


@contextmanager
def legacy_prng_key(new_val: str = "allow") -> Iterator[None]:
    """Set what the use of a raw key, as `PRNGKey` makes it, does: "allow", "warn" or "error"."""
    with options.scope("legacy_prng_key", new_val):
        yield


@contextmanager
def numpy_dtype_promotion(new_val: str = "standard") -> Iterator[None]:
    """With "strict", operators and binary functions refuse arrays of different dtypes."""
    with options.scope("numpy_dtype_promotion", new_val):
        yield


@contextmanager
def numpy_rank_promotion(new_val: str = "allow") -> Iterator[None]:
    """With "warn" or "raise", operators and binary functions object to operands of two ranks."""
    with options.scope("numpy_rank_promotion", new_val):
        yield


@contextmanager
def log_compiles(new_val: bool = True) -> Iterator[None]:
    """Log a warning, on the logger "fuselet", whenever a `jit` function is compiled."""
    with options.scope("log_compiles", new_val):
        yield


@contextmanager
def default_prng_impl(new_val: str = "threefry2x32") -> Iterator[None]:
    """Name the generator of new keys. "rbg" and "unsafe_rbg" are accepted, and mean Threefry."""
    with options.scope("default_prng_impl", new_val):
        yield


@contextmanager
def threefry_partitionable(new_val: bool = True) -> Iterator[None]:
    """Accept only True: fuselet lacks JAX's older layout of random bits."""
    with options.scope("threefry_partitionable", new_val):
        yield


@contextmanager
def check_tracer_leaks(new_val: bool = True) -> Iterator[None]:
    """Change nothing, since a tracer that has leaked always raises when it is used."""
    with options.scope("check_tracer_leaks", new_val):
        yield


@contextmanager
def enable_checks(new_val: bool = True) -> Iterator[None]:
    """Change nothing, since every primitive always checks the types of its operands."""
    with options.scope("enable_checks", new_val):
        yield


@contextmanager
def transfer_guard(new_val: str) -> Iterator[None]:
    """Warn that transfers are not guarded, unless the value is "allow". A profile lists them."""
    with options.scope("transfer_guard", new_val):
        yield


def checking_leaks() -> AbstractContextManager[None]:
    """The same as `check_tracer_leaks(True)`."""
    return check_tracer_leaks(True)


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
