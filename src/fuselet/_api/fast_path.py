"""The fast path of `jit`: one generated function per cached program, without loops or recursion.

It checks that a call looks exactly like an earlier one, collects the arrays, runs the executable
and rebuilds the result. A recursive flatten of a model's leaves would take as long as a decoding
step does on the device. For `f({"w": w})`, the source is roughly:

    if type(v2) is not dict or len(v2) != 1: return MISS
    v3 = v2[c0]
    if v3.type is not c1 or v3._device is not device or v3._data is None: return MISS
    [y0] = execute((v3,))
    return y0

Whatever came from the user, such as the key `c0`, is passed as an object, never written as text.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

from fuselet._api.tracing import Invocation, Trace, place
from fuselet._core import caches
from fuselet._core.array import Array, Concrete, as_array
from fuselet._core.config import context
from fuselet._core.device import Device, unplaced
from fuselet._core.nodes import NAMED_TUPLE, node_of
from fuselet._core.pytree import PyTreeDef

FastPath = Callable[[tuple[Any, ...], dict[str, Any]], Any]
MISS = object()


class _Writer:
    def __init__(self, device: Device) -> None:
        self.lines: list[str] = []
        self.numbers = count()
        self.names: dict[int, str] = {}  # Of the constants, by their `id`.
        self.objects: dict[str, Any] = {
            "MISS": MISS,
            "Concrete": Concrete,
            "device": device,
            "context": context,
            "as_array": as_array,
            "place": place,
            "identical": caches.identical,
        }

    def constant(self, value: Any) -> str:
        name = self.names.setdefault(id(value), f"c{len(self.names)}")
        self.objects[name] = value
        return name

    def assign(self, expression: str) -> str:
        name = f"v{next(self.numbers)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def unpack(self, expression: str, length: int) -> list[str]:
        names = [f"v{next(self.numbers)}" for _ in range(length)]
        self.lines.append(f"[{', '.join(names)}] = {expression}")
        return names

    def miss_if(self, condition: str) -> None:
        self.lines.append(f"if {condition}: return MISS")

    def expect(self, name: str, value: Any) -> None:
        """Check static data, which are nearly always the very objects seen before."""
        if type(value) is tuple:
            self.miss_if(f"type({name}) is not tuple")
            for part, item in zip(self.unpack(name, len(value)), value, strict=True):
                self.expect(part, item)
        else:
            known = self.constant(value)
            self.miss_if(f"{name} is not {known} and not identical({name}, {known})")

    def open(self, name: str, structure: PyTreeDef) -> list[str]:
        """Check a container's kind and static data, and give names to its children."""
        kind, length = structure._kind, len(structure._subtrees)
        assert kind is not None
        self.miss_if(f"type({name}) is not {self.constant(kind)}")
        if kind is type(None):
            return []
        if kind is dict:
            self.miss_if(f"len({name}) != {length}")
            return [self.assign(f"{name}[{self.constant(key)}]") for key in structure._data]
        node = node_of(kind)
        assert node is not None
        if kind not in (tuple, list) and node is not NAMED_TUPLE:
            name, data = self.unpack(f"{self.constant(node.flatten)}({name})", 2)
            self.expect(data, structure._data)
        return self.unpack(name, length)

    def leaves(self, name: str, structure: PyTreeDef) -> Iterator[str]:
        if structure._kind is None:
            yield name
            return
        for child, subtree in zip(self.open(name, structure), structure._subtrees, strict=True):
            yield from self.leaves(child, subtree)

    def arguments(self, call: Invocation) -> Iterator[str]:
        """Write the checks of a call's structure, and yield a variable name for each leaf."""
        positional, named = call.structure._subtrees
        names = self.unpack("args", len(positional._subtrees))
        if named._data:
            names += self.open("kwargs", named)
        else:
            self.miss_if("kwargs")
        places = *range(len(positional._subtrees)), *named._data
        subtrees = *positional._subtrees, *named._subtrees
        for name, where, subtree in zip(names, places, subtrees, strict=True):
            if where in call.static:
                self.expect(name, call.static[where])
                # An object that was mutated passes the identity check, but its hash changes.
                self.miss_if(f"hash({name}) != {hash(call.static[where])}")
            else:
                yield from self.leaves(name, subtree)

    def build(self, structure: PyTreeDef, leaves: Iterator[str]) -> str:
        """The name of a tree made of `leaves`."""
        if structure._kind is None:
            return next(leaves)
        parts = [self.build(subtree, leaves) for subtree in structure._subtrees]
        if structure._kind is dict:
            # A long dict literal resizes its table repeatedly, and takes twice as long as this.
            name = self.assign(f"{self.constant(dict.fromkeys(structure._data))}.copy()")
            keys = map(self.constant, structure._data)
            self.lines += [f"{name}[{key}] = {part}" for key, part in zip(keys, parts, strict=True)]
            return name
        if structure._kind is list:
            return self.assign(f"[{', '.join(parts)}]")
        if structure._kind is tuple:
            return self.assign(_tuple(parts))
        node = node_of(structure._kind)
        assert node is not None
        unflatten, data = self.constant(node.unflatten), self.constant(structure._data)
        return self.assign(f"{unflatten}({data}, {_tuple(parts)})")

    def take(self, indent: int) -> str:
        lines, self.lines = self.lines, []
        return "".join(f"{' ' * indent}{line}\n" for line in lines)


def _tuple(names: Sequence[str]) -> str:
    return f"({''.join(f'{name}, ' for name in names)})"


def generate(
    call: Invocation, trace: Trace, device: Device, kinds: Sequence[type | None]
) -> FastPath:
    """The fast path for calls like this one.

    `kinds` has None for each leaf that is an array on the device, and else the leaf's class.
    """
    writer, donated = _Writer(device), trace.donated_leaves
    writer.miss_if(f"context() is not {writer.constant(context())}")
    leaves = list(writer.arguments(call))
    constants = [writer.constant(place(array, device, False)) for array in trace.captured]
    for name in constants:
        writer.miss_if(f"{name}._data is None")
    for position, (name, type, kind) in enumerate(zip(leaves, call.types, kinds, strict=True)):
        if kind is not None or position in donated:
            writer.miss_if(f"type({name}) is not {writer.constant(kind or Concrete)}")
        if kind is Concrete:  # A literal.
            writer.miss_if(f"{name}._device is not {writer.constant(unplaced)}")
        elif kind is None:
            elsewhere = f"{name}._device is not device or {name}._data is None"
            writer.miss_if(f"{name}.type is not {writer.constant(type)} or {elsewhere}")
    # Uploads are costly, so they wait until all the other checks have passed.
    for position, (name, type, kind) in enumerate(zip(leaves, call.types, kinds, strict=True)):
        if kind is not None:
            if not issubclass(kind, Array):
                writer.lines.append(f"{name} = as_array({name})")
            writer.miss_if(f"{name}.type is not {writer.constant(type)}")
            writer.lines.append(f"{name} = place({name}, device, {position in donated})")
    checks = writer.take(indent=8)

    execute = f"{writer.constant(trace.executable(device))}({_tuple([*constants, *leaves])})"
    outputs = writer.unpack(execute, trace.results.num_leaves)
    writer.lines += [f"{leaves[n]}._data = None" for n in sorted(donated) if kinds[n] is None]
    writer.lines.append(f"return {writer.build(trace.results, iter(outputs))}")
    source = (
        f"def fast_path(args, kwargs):\n    try:\n{checks}"
        "    except (AttributeError, KeyError, TypeError, ValueError):\n        return MISS\n"
        f"{writer.take(indent=4)}"
    )
    exec(compile(source, "<fuselet fast path>", "exec"), writer.objects)
    fast_path: FastPath = writer.objects.pop("fast_path")
    return fast_path
