"""`jit`: trace a function once per signature, compile it, and from then on only run it.

A call first tries the fast paths of the latest signatures. If none matches, it is flattened to find
or make its trace. Under another transformation, the trace is bound as one `Call` primitive.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import update_wrapper
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from fuselet._api import arguments, fast_path, retracing
from fuselet._api.arguments import Selection
from fuselet._api.constraints import reshard
from fuselet._api.devices import local_devices
from fuselet._api.fast_path import MISS, FastPath
from fuselet._api.stages import Traced, check_compiler_options
from fuselet._api.tracebacks import hide_library_frames
from fuselet._api.tracing import Invocation, Trace
from fuselet._control.call import Call
from fuselet._core import caches, pytree
from fuselet._core.array import Concrete
from fuselet._core.config import context
from fuselet._core.device import Device, unplaced
from fuselet._core.errors import JAXTypeError
from fuselet._core.interpreter import evaluator, state
from fuselet._core.mesh import NamedSharding, PartitionSpec
from fuselet._core.sharding import device_of
from fuselet._core.source import located

_P = ParamSpec("_P")
_Q = ParamSpec("_Q")
_R = TypeVar("_R", covariant=True)
_FastPaths = dict[Hashable, FastPath | None]  # None marks a signature that was called only once.
_ON_A_MESH = NamedSharding, PartitionSpec
_TRACES = 2048  # Per function.
_MAX_RECENT = 4  # Tried in turn, so a miss costs at most this many failed checks.


class _Cache:
    def __init__(self) -> None:
        self.traces: dict[Hashable, tuple[Trace, _FastPaths]] = {}
        self.recent: tuple[FastPath, ...] = ()
        self.trace_count = 0
        self.history = retracing.History()
        caches.holders.add(self)

    def clear_cache(self) -> None:
        self.traces.clear()
        self.recent = ()


class Jitted(Generic[_P, _R]):
    """A function that `jit` compiles."""

    def __init__(
        self,
        function: Callable[_P, _R],
        static: Selection,
        donate: Selection,
        device: Device | None,
        inline: bool,
        shardings: tuple[Any, Any] = (None, None),
    ) -> None:
        update_wrapper(self, function, updated=())
        self._function: Callable[..., _R] = function
        self._static, self._donate, self._device, self._inline = static, donate, device, inline
        # `jit(f)(x)` in a loop finds the cache of the `jit(f)` before it.
        leaves, structure = pytree.flatten(shardings)
        self._cache = caches.kept_by(function, (static, donate, device, structure, *leaves), _Cache)
        self._shardings = shardings

    def __call__(self, /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        if state.interpreter is evaluator:
            for attempt in self._cache.recent:
                result: _R = attempt(args, kwargs)
                if result is not MISS:
                    return result
        try:
            return self._call(args, kwargs)
        except JAXTypeError as error:
            hide_library_frames(error)
            raise

    def _call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if context().disable_jit:
            result = self._function(*args, **kwargs)
            return result if self._shardings[1] is None else reshard(result, self._shardings[1])
        call = Invocation(self._function, args, kwargs, self._static)
        count = self._cache.trace_count
        trace, fast_paths = self._lookup(call)
        if state.interpreter is not evaluator:
            primitive = Call(trace.program, arguments.name_of(self._function))
            return trace.results.unflatten(primitive.bind(*trace.captured, *call.arrays))
        if self._cache.trace_count > count and not self._inline:
            retracing.note(call, self._cache.history)
        device = trace.device_for(call.arrays, self._device)
        self._add_fast_path(call, trace, device, fast_paths)
        return trace.run(call.arrays, device)

    def _lookup(self, call: Invocation) -> tuple[Trace, _FastPaths]:
        cache, key = self._cache, call.key()
        entry = cache.traces.get(key)
        if entry is None:
            cache.trace_count += 1
            entry = Trace(call, "jit", self._donate, *self._shardings), {}
            if entry[0].is_reusable:
                caches.remember(cache.traces, key, entry, _TRACES)
        return entry

    def _add_fast_path(
        self, call: Invocation, trace: Trace, device: Device, known: _FastPaths
    ) -> None:
        """Generate a fast path on a signature's second call, since many are called only once."""
        leaves = pytree.flatten(call.dynamic)[0]
        strays = (type(x) is Concrete and x._device not in (device, unplaced) for x in leaves)
        if device._local or any(strays) or len(leaves) != len(call.arrays):
            return
        kinds = tuple(
            None if type(x) is Concrete and x._device is device else type(x) for x in leaves
        )
        key: Any = device, kinds
        if key not in known:
            known[key] = None
            return
        made = known[key] = known[key] or fast_path.generate(call, trace, device, kinds)
        others = [other for other in self._cache.recent if other is not made]
        self._cache.recent = made, *others[: _MAX_RECENT - 1]

    @overload
    def __get__(self, instance: None, owner: type | None = None, /) -> Self: ...
    @overload
    def __get__(
        self: Jitted[Concatenate[Any, _Q], _R], instance: Any, owner: type | None = None, /
    ) -> Callable[_Q, _R]: ...
    def __get__(self, instance: Any, owner: type | None = None, /) -> Any:
        return self if instance is None else MethodType(self, instance)

    def trace(self, /, *args: Any, **kwargs: Any) -> Traced:
        """Trace the function without running it. `ShapeDtypeStruct`s may stand in for arrays."""
        call = Invocation(self._function, args, kwargs, self._static, abstract=True)
        return Traced(call, self._lookup(call)[0], self._device)

    def lower(self, /, *args: Any, **kwargs: Any) -> Traced:
        """As `trace`. The result's `compile()` prepares the function ahead of its first call."""
        return self.trace(*args, **kwargs)

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        """The shapes and dtypes of the results, without running anything."""
        return self.trace(*args, **kwargs).out_info

    @property
    def trace_count(self) -> int:
        """How many times the function has been traced."""
        return self._cache.trace_count

    def clear_cache(self) -> None:
        """Forget the function's traces and compiled programs."""
        self._cache.clear_cache()

    def __reduce__(self) -> str | tuple[Any, ...]:
        module = sys.modules.get(getattr(self._function, "__module__", ""))
        name = getattr(self._function, "__qualname__", "")
        if getattr(module, name, None) is self:  # As a decorator, it took the function's name.
            return name
        options = self._static, self._donate, self._device, self._inline, self._shardings
        return Jitted, (self._function, *options)

    def __repr__(self) -> str:
        return f"<jit of {self._function!r}>"


def jit(
    fun: Any = MISS,
    /,
    *,
    in_shardings: Any = None,
    out_shardings: Any = None,
    static_argnums: int | Iterable[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    donate_argnums: int | Iterable[int] | None = None,
    donate_argnames: str | Iterable[str] | None = None,
    keep_unused: bool = False,
    device: Device | None = None,
    backend: str | None = None,
    inline: bool = False,
    compiler_options: dict[str, Any] | None = None,
) -> Any:
    """Compile a function of arrays and pytrees into a few fused kernels.

    The function is traced once for each combination of shapes, dtypes, tree structures and static
    values. Static arguments reach it as they are, and must be hashable. Donated arguments give
    their memory to the results, and cannot be used after the call. Without `fun`, the result is a
    decorator. Unused arguments are always kept and nested calls always inlined, so `keep_unused`
    changes nothing, and `inline` only exempts a helper from the warning about retracing.

    Work on sharded arrays is split among the ranks. `in_shardings` is a tree prefix of the
    positional arguments that are not static, and `out_shardings` one of the results. Where they
    hold None, an argument keeps its sharding, and a result gets the one that propagates to it.
    """
    shardings = tuple(in_shardings) if type(in_shardings) is list else in_shardings, out_shardings
    for name, tree in zip(("in_shardings", "out_shardings"), shardings, strict=True):
        for leaf in pytree.flatten(tree)[0]:
            if not isinstance(leaf := getattr(leaf, "_as_sharding", leaf), _ON_A_MESH):
                device = device_of(leaf, name) or device
    check_compiler_options(compiler_options)
    chosen = local_devices(backend=backend)[0] if backend else device_of(device, "device")

    def decorate(function: Any) -> Jitted[..., Any]:
        arguments.check_callable("jit", function)
        static = arguments.select(function, "static", static_argnums, static_argnames)
        donate = arguments.select(function, "donate", donate_argnums, donate_argnames)
        if both := (set(static.numbers) & set(donate.numbers)) or (static.names & donate.names):
            raise ValueError(located(f"the argument {min(both)!r} is both static and donated."))
        return Jitted(function, static, donate, chosen, inline, shardings)

    return decorate if fun is MISS else decorate(fun)
