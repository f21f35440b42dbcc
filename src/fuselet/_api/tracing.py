"""A call, flattened into arrays and static values, and the program that is traced from it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from itertools import repeat
from typing import Any

from fuselet._api import arguments, donation
from fuselet._api.abstract import struct_of, type_of
from fuselet._api.arguments import Selection
from fuselet._api.constraints import constrained, per_leaf
from fuselet._core import caches, config, pytree
from fuselet._core.array import Array, Concrete, Literal, as_array, on_device, to_numpy
from fuselet._core.collector import collector_paused
from fuselet._core.config import context
from fuselet._core.device import Device, Executable, Registry
from fuselet._core.environment import preferences
from fuselet._core.interpreter import choose_device
from fuselet._core.mesh import NamedSharding
from fuselet._core.program import Program
from fuselet._core.source import located, logger
from fuselet._core.tracer import Tracer
from fuselet._core.types import Type
from fuselet._spmd.shards import asked_shardings
from fuselet._transforms.dce import without_dead_code
from fuselet._transforms.stage import stage


class Invocation:
    """The arguments of a call: static values, and the types and structure of all the others."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        static: Selection,
        abstract: bool = False,
    ) -> None:
        self.function = function
        self.static = {
            where: args[where] if isinstance(where, int) else kwargs[where]
            for where in static.among(args, kwargs)
        }
        # A static argument leaves behind a None, which has no leaves.
        self.dynamic = arguments.replace(args, kwargs, dict.fromkeys(self.static))
        advice = "Mark it as static with static_argnums or static_argnames, or close over it."
        convert: Callable[[Any], Any] = type_of if abstract else as_array
        leaves, self.structure = arguments.flatten_as(convert, self.dynamic, self.names, advice)
        self.arrays: list[Array] = [] if abstract else leaves
        self.types: tuple[Type, ...] = tuple(leaves if abstract else [x.type for x in leaves])

    def names(self) -> list[str]:
        return arguments.all_leaf_names(self.function, *self.dynamic)

    def key(self) -> Hashable:
        """Equal for two calls exactly if they may share a program."""
        static = [(where, self._static_key(where)) for where in self.static]
        return context(), self.structure, self.types, *static, *caches.node_keys(self.structure)

    def _static_key(self, where: int | str) -> Hashable:
        value = self.static[where]
        try:
            hash(value)
            return caches.static_key(value)
        except TypeError:
            name = arguments.argument_name(self.function, where)
            advice = "Pass a tuple or a frozen dataclass, or do not mark the argument as static."
            problem = f"Non-hashable static argument `{name}`, of type {arguments.kind_of(value)}."
            raise ValueError(located(f"{problem} {advice}")) from None

    def shardings(self, prefix: Any) -> list[NamedSharding | None]:
        """What `in_shardings` asks of each leaf. It leaves out static and keyword arguments."""
        args = tuple(x for n, x in enumerate(self.dynamic[0]) if n not in self.static)
        found = [] if prefix is None else per_leaf("in_shardings", prefix, args)
        return found + [None] * (len(self.types) - len(found))

    def subtrees(self, selection: Selection) -> list[donation.Subtree]:
        """Where some of the arguments lie among the leaves."""
        args, kwargs = self.dynamic
        places: list[int | str] = [*range(len(args)), *sorted(kwargs)]
        parts = [
            x for half in donation.children(self.structure, 0) for x in donation.children(*half)
        ]
        chosen = selection.among(args, kwargs)
        return [part for where, part in zip(places, parts, strict=True) if where in chosen]


class Trace:
    """A program whose inputs are the arrays that the function captured, then its arguments."""

    def __init__(
        self,
        call: Invocation,
        transformation: str,
        donate: Selection,
        in_shardings: Any = None,
        out_shardings: Any = None,
    ) -> None:
        function = call.function
        self.results = pytree.LEAF
        self.in_shardings = call.shardings(in_shardings)  # For each leaf.

        def flat(*tracers: Array) -> list[Array]:
            leaves = tracers if in_shardings is None else constrained(tracers, self.in_shardings)
            args, kwargs = call.structure.unflatten(leaves)
            args, kwargs = arguments.replace(args, kwargs, call.static)
            arrays, self.results = arguments.flatten_results(function, function(*args, **kwargs))
            if out_shardings is None:
                return arrays
            results = self.results.unflatten(arrays)
            return constrained(arrays, per_leaf("out_shardings", out_shardings, results))

        self._subject = subject = arguments.subject(transformation, function)
        with collector_paused():
            self.whole, self.captured = stage(flat, call.types, subject, call.names)
        self._settings = config.context().settings
        self._donated = call.subtrees(donate)
        self._executables: dict[Device, Executable] = {}

    @property
    def is_reusable(self) -> bool:
        """A captured tracer ends with its transformation, so such a trace cannot be cached."""
        return not any(isinstance(array, Tracer) for array in self.captured)

    @cached_property
    def program(self) -> Program:
        return without_dead_code(self.whole)

    @cached_property
    def donated_leaves(self) -> frozenset[int]:
        """The leaves of the arguments that are donated."""
        spans = (range(start, start + tree.num_leaves) for tree, start in self._donated)
        return frozenset().union(*spans)

    @cached_property
    def donated(self) -> dict[int, int]:
        """For each donated input of the program, the output that may reuse its buffer."""
        if not self._donated:
            return {}
        subtrees = [(tree, len(self.captured) + start) for tree, start in self._donated]
        inputs, outputs = self.whole.input_types, self.whole.output_types
        return donation.pair(subtrees, inputs, self.results, outputs)

    def result_shapes(self) -> Any:
        asked = asked_shardings(self.whole) if self.whole.named_axes else repeat(None)
        return self.results.unflatten(map(struct_of, self.whole.output_types, asked))

    def executable(self, device: Device) -> Executable:
        if device not in self._executables:
            if preferences["log_compiles"]:
                types = list(self.program.input_types[len(self.captured) :])
                logger().warning("Compiling %s for %s on %s.", self._subject, types, device)
            with config.override(**vars(self._settings)):  # Compiling may come long after tracing.
                self._executables[device] = device._executable(self.program, self.donated)
        return self._executables[device]

    def device_for(self, arrays: Sequence[Array], wanted: Device | None) -> Device:
        found = choose_device([*self.captured, *arrays])  # It also rejects leaked tracers.
        device = wanted or found
        return Registry.mesh_device(device) if self.program.named_axes or found._local else device

    def run(self, arrays: Sequence[Array], device: Device) -> Any:
        """Run the program on the leaves of a call, and delete those that are donated."""
        constants = [place(array, device, False) for array in self.captured]
        placed = [place(array, device, n in self.donated_leaves) for n, array in enumerate(arrays)]
        outputs = self.executable(device)([*constants, *placed])
        for position in self.donated_leaves:
            arrays[position].delete()
        return self.results.unflatten(outputs)


def place(array: Any, device: Device, donated: bool) -> Concrete:
    """Bring an argument to the device. Devices share their scalars, so a donated one is copied."""
    if donated and isinstance(array, Literal):
        device = device._local or device
        return Concrete(array.type, device._upload(to_numpy(array)), device)
    return on_device(array, device)
