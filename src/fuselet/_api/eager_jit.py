"""Eager mode is a lightweight `jit`: each public array function is one cached program.

Called eagerly, such a function is traced once per signature, so `softmax` is one kernel. Under any
transformation it is an ordinary function. Parameters whose annotation mentions `Array` are traced,
Python numbers included, so new values never compile again; the others are static.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

import numpy as np

from fuselet._core import caches, pytree
from fuselet._core.array import Array, Concrete, as_array, on_device
from fuselet._core.config import context
from fuselet._core.device import Device
from fuselet._core.interpreter import evaluator, gathered, state
from fuselet._core.source import users_line
from fuselet._transforms.dce import without_dead_code
from fuselet._transforms.stage import stage

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Runner = Callable[[Sequence[Concrete]], Any]
_OPERANDS = Array, int, float, np.ndarray, np.generic
_LIMIT = 1024  # Signatures per function.


def eager_jit(function: _Function) -> _Function:
    """Make an array function run as one cached program when it is called eagerly."""
    programs = _Programs(function)
    fast_paths = programs.fast_paths

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if state.interpreter is not evaluator:
            return function(*args, **kwargs)
        key: Hashable = None
        if not kwargs:  # One or two plain arrays, as in `x + y`, need no look at the signature.
            if len(args) == 2:
                x, y = args
                if type(x) is type(y) is Concrete and x._data is not None and y._data is not None:
                    key = x.type, y.type, x._device, y._device, context()
            elif len(args) == 1:
                (x,) = args
                if type(x) is Concrete and x._data is not None:
                    key = x.type, x._device, context()
            run = fast_paths.get(key)
            if run is not None:
                return run(args)
        return programs.call(args, kwargs, key)

    return cast(_Function, call)


class _Programs:
    """The compiled forms of one function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.runners: dict[Hashable, _Runner] = {}
        self.fast_paths: dict[Hashable, _Runner] = {}
        caches.holders.add(self)

    def clear_cache(self) -> None:
        self.runners.clear()
        self.fast_paths.clear()

    @cached_property
    def traced(self) -> Callable[[int | str], bool]:
        """Whether the argument at a position, or with a name, is traced."""
        flags: dict[int | str, bool] = {}
        rest = {int: False, str: False}
        for position, parameter in enumerate(inspect.signature(self.function).parameters.values()):
            flag = "Array" in str(parameter.annotation)
            if parameter.kind is parameter.VAR_POSITIONAL:
                rest[int] = flag
            elif parameter.kind is parameter.VAR_KEYWORD:
                rest[str] = flag
            else:
                flags[parameter.name] = flag
                if parameter.kind is not parameter.KEYWORD_ONLY:
                    flags[position] = flag
        return lambda where: flags.get(where, rest[type(where)])

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any], fast_key: Hashable) -> Any:
        now, traced = context(), self.traced
        if now.disable_jit:
            return self.function(*args, **kwargs)
        operands: list[Array] = []
        given: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
        try:
            signature = [
                (where, _describe(value, operands) if traced(where) else caches.static_key(value))
                for where, value in given
            ]
        except (TypeError, OverflowError):
            signature = None
        if signature is None:  # The function may accept the argument, or raise a better error.
            return self.function(*args, **kwargs)
        device, arrays = gathered(operands)
        key = now, device, *signature
        if now.checks_values or now.debug_bounds:  # A program names the line it was traced from.
            key, fast_key = (*key, users_line()), None
        run = self.runners.get(key)
        if run is None:
            run = self.compile(args, kwargs, arrays, device)
            caches.remember(self.runners, key, run, _LIMIT)
        if fast_key is not None and all(x._device is device for x in args):
            caches.remember(self.fast_paths, fast_key, run, _LIMIT)
        return run(arrays)

    def compile(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], arrays: list[Concrete], device: Device
    ) -> _Runner:
        leaves: list[Any] = []
        structure = pytree.LEAF

        def flat(*tracers: Array) -> list[Array]:
            nonlocal leaves, structure
            given = iter(tracers)

            def argument(where: int | str, value: Any) -> Any:
                return _substitute(value, given) if self.traced(where) else value

            positional = [argument(position, value) for position, value in enumerate(args)]
            named = {name: argument(name, value) for name, value in kwargs.items()}
            results, structure = pytree.flatten(self.function(*positional, **named))
            leaves = [None if isinstance(result, Array) else result for result in results]
            return [result for result in results if isinstance(result, Array)]

        program, captured = stage(flat, [x.type for x in arrays], f"`{self.function.__name__}`")
        constants = [on_device(array, device) for array in gathered(captured)[1]]
        execute = device._executable(without_dead_code(program), {})
        if structure._kind is None and leaves[0] is None and not constants:
            return lambda arrays: execute(arrays)[0]

        def run(arrays: Sequence[Concrete]) -> Any:
            results = iter(execute([*constants, *arrays]))
            return structure.unflatten([next(results) if x is None else x for x in leaves])

        return run


def _describe(value: Any, operands: list[Array]) -> Hashable:
    """The cache key of a traced argument. Its arrays and numbers are appended to `operands`."""
    if isinstance(value, _OPERANDS):
        operands.append(as_array(value))
        return operands[-1].type
    if type(value) in (tuple, list):
        return type(value), *[_describe(item, operands) for item in value]
    if hasattr(value, "__jax_array__"):
        raise TypeError("its array may change")
    return caches.static_key(value)


def _substitute(value: Any, tracers: Iterator[Array]) -> Any:
    """A traced argument, with a tracer for each operand that `_describe` found."""
    if isinstance(value, _OPERANDS):
        return next(tracers)
    if type(value) in (tuple, list):
        return type(value)([_substitute(item, tracers) for item in value])
    return value
