"""Eager mode is a lightweight `jit`: each public array function is one cached program.

Called eagerly, such a function is traced once per signature, so `softmax` is one kernel. Under an
eager `grad` or `vmap` it is one call of that program, whose derivative is cached with it. Under
`jit` it is an ordinary function. Parameters whose annotation mentions `Array` are traced, Python
numbers included, so new values never compile again; the others are static.
"""

from __future__ import annotations

import inspect
import struct
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property, partial, wraps
from itertools import repeat
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from fuselet._control.eager_call import EagerCall
from fuselet._core import caches, dtypes, pytree
from fuselet._core.array import Array, Concrete, as_array, on_device
from fuselet._core.config import context
from fuselet._core.device import Device, unplaced
from fuselet._core.interpreter import choose_device, evaluator, state
from fuselet._core.program import Program
from fuselet._core.source import users_line
from fuselet._core.tracer import Tracer
from fuselet._transforms.dce import without_dead_code
from fuselet._transforms.stage import Stager, stage

_Function = TypeVar("_Function", bound=Callable[..., Any])
Runner = Callable[[Sequence[Any]], Any]  # Takes the operands: arrays, NumPy arrays and numbers.
_OPERANDS = Array, int, float, complex, np.ndarray, np.generic
# Any value of these has one type. So has an int that fits 32 bits.
_NUMBERS = frozenset({float, np.float32, np.float64, np.int32, np.int64, np.uint32})
_LIMIT = 1024  # Signatures per function.


def eager_jit(function: _Function) -> _Function:
    """Make an array function run as one cached program when it is called eagerly."""
    return _wrapped(_Programs(function), function)


def eager_shortcut(function: _Function) -> _Function:
    """As `eager_jit`, for a function of about one primitive, whose Python is all that is saved.

    It still runs as it is written on numbers and under transformations, and if it computes nothing.
    So a scalar stays on the host, and an array that needs no change is returned as it is.
    """
    return _wrapped(_Shortcuts(function), function)


def runner_for(function: Callable[..., Any], *args: Any) -> Runner | None:
    """What a function under `eager_jit` runs for arguments like these, if it can be used again.

    It serves a caller that can tell such arguments apart faster, and that checks the context too.
    """
    programs: _Programs = vars(function)["_programs"]
    key, operands = programs.signature(args, {})
    if key is None or context().checks_values or context().debug_bounds:
        return None
    return programs.runner(args, {}, key, operands)


def _wrapped(programs: _Programs, function: _Function) -> _Function:
    runners = programs.runners

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if (interpreter := state.interpreter) is not evaluator:
            # A linear program is transposed later, and that needs its literals in sight.
            if interpreter.is_eager and not isinstance(interpreter, Stager):
                return programs.bind(args, kwargs)
            return function(*args, **kwargs)
        if not kwargs:  # The keys of `x + y`, `x + 1` and `-x` are made without a loop.
            key: Any = None
            if len(args) == 2:
                x, y = args
                if type(x) is Concrete and x._data is not None:
                    if (kind := type(y)) is Concrete and y._data is not None:
                        key = context(), x.type, x._device, y.type, y._device
                    elif kind in _NUMBERS or (kind is int and -0x80000000 <= y <= 0x7FFFFFFF):
                        key = context(), x.type, x._device, kind
            elif len(args) == 1:
                (x,) = args
                if type(x) is Concrete and x._data is not None:
                    key = context(), x.type, x._device
            if key and (run := runners.get(key)):
                return run(args)
        key, operands = programs.signature(args, kwargs)
        run = runners.get(key) or programs.runner(args, kwargs, key, operands)
        return run(operands) if run else function(*args, **kwargs)

    vars(call)["_programs"] = programs
    return cast(_Function, call)


class _Trace(NamedTuple):
    program: Program
    captured: list[Array]
    rebuild: Callable[[Sequence[Array]], Any] | None  # None if the result is one array.


class _Programs:
    """The traced and compiled forms of one function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.runners: dict[Hashable, Runner | None] = {}
        self.calls: dict[Hashable, tuple[EagerCall, _Trace]] = {}
        caches.holders.add(self)

    def clear_cache(self) -> None:
        self.runners.clear()
        self.calls.clear()

    @cached_property
    def traced(self) -> tuple[list[bool], dict[str | None, bool]]:
        """Whether the argument at each position, and with each name, is traced.

        The last of the list stands for all later positions, and None for all other names.
        """
        positions, rest, names = [], False, cast(dict[str | None, bool], {None: False})
        for parameter in inspect.signature(self.function).parameters.values():
            flag = "Array" in str(parameter.annotation)
            if parameter.kind is parameter.VAR_POSITIONAL:
                rest = flag
            else:
                names[None if parameter.kind is parameter.VAR_KEYWORD else parameter.name] = flag
                if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD:
                    positions.append(flag)
        return [*positions, rest], names

    def flags(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[bool]:
        """Whether each argument is traced, the positional ones first. More flags may follow."""
        flags, names = self.traced
        if len(args) > len(flags):
            flags = flags + flags[-1:] * len(args)
        if kwargs:
            flags = flags[: len(args)]
            for name in kwargs:
                flags.append(names[name if name in names else None])
        return flags

    def signature(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, list[Any]]:
        """A call's cache key and its operands. Without a key, the function must run as it is."""
        key: list[Hashable] = [context(), *kwargs]
        operands: list[Any] = []
        try:
            values = (*args, *kwargs.values()) if kwargs else args
            _describe(values, self.flags(args, kwargs), key, operands)
        except (TypeError, OverflowError):  # The function may accept it, or raise a better error.
            return None, operands
        return tuple(key), operands

    def trace(self, args: Sequence[Any], kwargs: dict[str, Any], arrays: list[Array]) -> _Trace:
        leaves: list[Any] = []
        structure = pytree.LEAF

        def flat(*tracers: Array) -> list[Array]:
            nonlocal leaves, structure
            given = iter(tracers)
            pairs = zip((*args, *kwargs.values()), self.flags(args, kwargs), strict=False)
            values = [_substitute(value, given) if flag else value for value, flag in pairs]
            named = dict(zip(kwargs, values[len(args) :], strict=True))
            results, structure = pytree.flatten(self.function(*values[: len(args)], **named))
            leaves = [None if isinstance(result, Array) else result for result in results]
            return [result for result in results if isinstance(result, Array)]

        program, captured = stage(flat, [x.type for x in arrays], f"`{self.function.__name__}`")
        is_one = structure._kind is None and leaves[0] is None
        rebuild = None if is_one else partial(_rebuilt, structure, leaves)
        return _Trace(without_dead_code(program), captured, rebuild)

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Apply the function as one primitive."""
        now = context()
        if now.disable_jit or now.checks_values or now.debug_bounds or now.axes:
            return self.function(*args, **kwargs)
        key, operands = self.signature(args, kwargs)
        if key is None:
            return self.function(*args, **kwargs)
        arrays = list(map(as_array, operands))
        known = self.calls.get(key)
        if known is None:
            trace = self.trace(args, kwargs, arrays)
            known = EagerCall(trace.program, self.function.__name__), trace
            if not any(isinstance(array, Tracer) for array in trace.captured):
                caches.remember(self.calls, key, known, _LIMIT)
        primitive, (_, captured, rebuild) = known
        results = state.interpreter.apply(primitive, captured + arrays)
        return rebuild(results) if rebuild else results[0]

    def runner(
        self, args: Sequence[Any], kwargs: dict[str, Any], key: Any, operands: list[Any]
    ) -> Runner | None:
        now = context()
        if key is None or now.disable_jit:
            return None
        if now.checks_values or now.debug_bounds:  # A program names the line it was traced from.
            key = key, users_line()
        if key in self.runners:
            return self.runners.get(key)
        return caches.remember(self.runners, key, self.compile(args, kwargs, operands), _LIMIT)

    def compile(
        self, args: Sequence[Any], kwargs: dict[str, Any], operands: list[Any]
    ) -> Runner | None:
        arrays = list(map(as_array, operands))
        device = choose_device(arrays)
        return _compiled(self.trace(args, kwargs, arrays), device, operands)


class _Shortcuts(_Programs):
    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return self.function(*args, **kwargs)

    def compile(
        self, args: Sequence[Any], kwargs: dict[str, Any], operands: list[Any]
    ) -> Runner | None:
        places = any(isinstance(value, Device) for value in (*args, *kwargs.values()))
        if places or any(type(x) is not Concrete or x._device is unplaced for x in operands):
            return None
        trace = self.trace(args, kwargs, operands)
        if trace.program.equations:
            return _compiled(trace, choose_device(operands), operands)
        return itemgetter(0) if trace.program.outputs == trace.program.inputs[:1] else None


def _describe(
    values: Iterable[Any], flags: Iterable[bool], key: list[Any], operands: list[Any]
) -> None:
    """Append all that chooses a program to `key`, and the traced values to `operands`."""
    for value, traced in zip(values, flags):  # noqa: B905 (a keyword would double its time)
        kind = type(value)
        if kind is Concrete and traced:
            if value._data is None:
                raise TypeError("it is deleted")
            key += value.type, value._device
            operands.append(value)
        elif traced and (kind in _NUMBERS or (kind is int and -0x80000000 <= value <= 0x7FFFFFFF)):
            key.append(kind)
            operands.append(value)
        elif value is None:
            key.append(None)
        elif kind is str or (not traced and (kind is int or kind is bool)):
            key += kind, value
        elif kind is tuple or kind is list:
            key += kind, len(value)
            _describe(value, repeat(traced), key, operands)
        elif not traced:
            key.append(caches.static_key(value))
        elif kind is np.ndarray:  # It is not uploaded yet, since the function may run as it is.
            key += kind, value.shape, dtypes.canonical(value.dtype)
            operands.append(value)
        elif isinstance(value, _OPERANDS):
            operands.append(array := as_array(value))
            key += type(array), array.type
        elif hasattr(value, "__jax_array__"):
            raise TypeError("its array may change")
        else:
            key.append(caches.static_key(value))


def _substitute(value: Any, tracers: Iterator[Array]) -> Any:
    """A traced argument, with a tracer for each operand that `_describe` found."""
    if isinstance(value, _OPERANDS):
        return next(tracers)
    if type(value) in (tuple, list):
        return type(value)([_substitute(item, tracers) for item in value])
    return value


def _rebuilt(structure: pytree.PyTreeDef, leaves: list[Any], arrays: Sequence[Array]) -> Any:
    if len(arrays) == len(leaves):
        return structure.unflatten(arrays)
    results = iter(arrays)
    return structure.unflatten([next(results) if x is None else x for x in leaves])


def _compiled(trace: _Trace, device: Device, given: list[Any]) -> Runner:
    """A runner for operands of the same kinds as those given, and on the same devices."""
    program, captured, rebuild = trace
    choose_device(captured)  # It rejects leaked tracers.
    constants = [on_device(cast(Concrete, array), device) for array in captured]
    execute = device._executable(program, {})
    strays = [
        (position, _placer(x, device))
        for position, x in enumerate(given, len(constants))
        if type(x) is not Concrete or x._device is not device
    ]
    if not (strays or constants or rebuild):
        return lambda operands: execute(operands)[0]

    def run(operands: Sequence[Any]) -> Any:
        arrays = [*constants, *operands]
        for position, place in strays:
            arrays[position] = place(arrays[position])
        results = execute(arrays)
        return rebuild(results) if rebuild else results[0]

    return run


def _placer(example: Any, device: Device) -> Callable[[Any], Concrete]:
    """A function that brings operands like this one to a device."""

    def place(operand: Any) -> Concrete:
        return on_device(cast(Concrete, as_array(operand)), device)

    if type(example) is not int and type(example) not in _NUMBERS:
        return place
    home, kind = device._local or device, as_array(example).type
    pack, dtype = struct.Struct(kind.dtype.char).pack, kind.dtype

    def place_number(number: float) -> Concrete:
        try:
            return Concrete(kind, home._scalar(pack(number), dtype), home)
        except (OverflowError, struct.error):  # It rounds to infinity, or wraps around.
            return place(number)

    return place_number
