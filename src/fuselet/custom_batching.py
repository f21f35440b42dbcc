"""Functions that bring their own rule for `vmap`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import update_wrapper
from typing import Any

from fuselet._api import arguments
from fuselet._api.bodies import flatten_arrays, name_of, trace, types_of
from fuselet._control.custom_batch import CustomBatch
from fuselet._control.scan.primitive import one_by_one
from fuselet._core.array import Array
from fuselet._core.primitive import Axis, Batched
from fuselet._core.program import Program
from fuselet._core.source import located

__all__ = ["custom_vmap", "sequential_vmap"]


class custom_vmap:
    """Give a function a rule that `vmap` calls in place of mapping its operations."""

    def __init__(self, fun: Callable[..., Any]) -> None:
        arguments.check_callable("custom_vmap", fun)
        update_wrapper(self, fun, updated=())
        self._function = fun
        self._rule: Callable[..., tuple[Any, Any]] | None = None

    def def_vmap(self, vmap_rule: Callable[..., tuple[Any, Any]]) -> Callable[..., tuple[Any, Any]]:
        """Set the rule: `vmap_rule(axis_size, in_batched, *args)` gives `(out, out_batched)`.

        The two `batched` trees hold a bool for each array. The mapped axis always comes first.
        """
        self._rule = vmap_rule
        return vmap_rule

    def __call__(self, *args: Any) -> Any:
        name, own = name_of(self._function), self._rule
        if own is None:
            raise AttributeError(located(f"custom_vmap {name} has no rule yet: call def_vmap."))
        arrays, given = flatten_arrays(list(args), "args")
        program, captured, structure = trace(
            "custom_vmap", self._function, *types_of(given, arrays)
        )
        count = len(captured)

        def rule(operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
            if any(mapped[:count]):
                problem = f"{name} closes over a value that vmap maps, which its rule cannot see."
                raise ValueError(located(f"{problem} Pass that value as an argument."))
            flags, values = given.unflatten(mapped[count:]), given.unflatten(operands[count:])
            out, batched = own(axis.size, flags, *values)
            results, found = flatten_arrays(out, f"the result of the rule of {name}")
            if found != structure:
                raise ValueError(located(f"{name} gives {structure}, but its rule {found}."))
            return results, list(map(bool, arguments.per_leaf("out_batched", batched, out)))

        primitive = CustomBatch(program, arguments.name_of(self._function), rule)
        return structure.unflatten(primitive.bind(*captured, *arrays))


def _looped(program: Program, label: str) -> CustomBatch:
    return CustomBatch(program, label, lambda *call: one_by_one(_looped(program, label), *call))


def sequential_vmap(f: Callable[..., Any]) -> Callable[..., Any]:
    """Make `vmap` run a function in a loop, once for each example."""

    @arguments.named_after(f)
    def call(*args: Any) -> Any:
        arrays, given = flatten_arrays(args, "args")
        program, captured, structure = trace("sequential_vmap", f, *types_of(given, arrays))
        return structure.unflatten(_looped(program, arguments.name_of(f)).bind(*captured, *arrays))

    return call


def __dir__() -> list[str]:
    return __all__
