"""A primitive is a frozen record. Its fields are its parameters and its methods are its rules."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, dataclass_transform

import numpy as np

from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.config import context
from fuselet._core.device import Registry
from fuselet._core.interpreter import gathered, state
from fuselet._core.source import located
from fuselet._core.types import Type

if TYPE_CHECKING:
    from fuselet._core.program import Program
    from fuselet._core.sharding_rule import Blocks, ShardingRule

Tangents = Sequence[Array | None]  # None is a symbolic zero, which costs no memory or work.
Linear = Sequence[Array | Type]  # The operands of a transpose: linear ones are known only by type.
Batched = tuple[Sequence[Array], Sequence[bool]]  # Results, and which have the mapped axis.


class Axis(NamedTuple):
    """The axis that a `vmap` maps over."""

    size: int
    name: Hashable = None


@dataclass_transform(frozen_default=True)
class Record:
    """A frozen dataclass without generated methods, which would triple the time of our import."""

    _fields: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        own = inspect.get_annotations(cls).items()
        names = [name for name, kind in own if "ClassVar" not in str(kind)]
        cls._fields = tuple(dict.fromkeys([*cls._fields, *names]))

    def __init__(self, *values: Any, **named: Any) -> None:
        fields, names = self.__dict__, self._fields
        for name in names[len(values) :]:
            values += (named.pop(name) if name in named else getattr(self, name),)
        if named or len(values) != len(names):
            raise TypeError(f"{type(self).__name__} has the fields {names}")
        for position, name in enumerate(names):
            fields[name] = values[position]
        fields["_key"] = (type(self), *values)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{type(self).__name__} is frozen")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Record) and self.__dict__["_key"] == other.__dict__["_key"]

    def __hash__(self) -> int:
        return hash(self.__dict__["_key"])

    @property
    def parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._fields}

    def replace(self, **changes: Any) -> Self:
        fields = self.__dict__
        values = [changes.pop(name, fields[name]) for name in self._fields]
        return type(self)(*values, **changes)

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in self.parameters.items())
        return f"{type(self).__name__}({shown})"


@cache
def _snake_case(name: str) -> str:
    return "".join(f"_{c.lower()}" if c.isupper() else c for c in name).lstrip("_")


class Primitive(Record):
    """An operation with any number of results. `Operation` is simpler, for those with one."""

    # The fields that only differentiation reads. A plan is the same whatever they hold.
    derivative_fields: ClassVar[tuple[str, ...]] = ()
    # The fields that may hold the user's functions or arrays. No global cache may keep them alive.
    opaque_fields: ClassVar[tuple[str, ...]] = ()

    @property
    def name(self) -> str:
        return _snake_case(type(self).__name__)

    @property
    def programs(self) -> Sequence[Program]:
        """The bodies that a control primitive runs."""
        return ()

    @property
    def has_effects(self) -> bool:
        """Whether it has side effects. Then it is never dropped, shared, recomputed or moved."""
        return any(program.has_effects for program in self.programs)

    @property
    def has_backward_rule(self) -> bool:
        """Whether it holds a user's backward rule, which runs even if all cotangents are zero."""
        return any(program.has_backward_rule for program in self.programs)

    @property
    def named_axes(self) -> frozenset[Hashable]:
        """The mapped axes whose `vmap` must see it even if no operand is mapped."""
        return frozenset().union(*(program.named_axes for program in self.programs))

    @property
    def passes(self) -> frozenset[Callable[[Program], Program]]:
        """The rewrites that must see the whole program around it, before any device runs that."""
        return frozenset().union(*(program.passes for program in self.programs))

    def bind(self, *operands: Array) -> Sequence[Array]:
        """Apply the primitive under the current interpreter."""
        return state.interpreter.apply(self, operands)

    def types(self, *operands: Type) -> Sequence[Type]:
        """The types of the results. Raises if the operands do not fit."""
        raise NotImplementedError

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        """Compute the results with NumPy, leaving the operands as they are."""
        raise NotImplementedError

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        """Run it eagerly, outside all transformations."""
        device, arrays = gathered(operands)
        if context().checks_values:
            return Registry.apply_checked(device, self, arrays)
        return device._apply(self, arrays)

    def staged(self, operands: Sequence[Array]) -> tuple[Primitive, Sequence[Array]]:
        """The form to record in a program. A primitive that holds a Python function traces it."""
        return self, operands

    def decompose(self, *operands: Array) -> Sequence[Array] | None:
        """The same results from other primitives. The compiler uses it if it has no kernel."""
        return None

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        """The results and their tangents. At least one of `tangents` is not None."""
        raise NotImplementedError(located(f"{self.name} cannot be differentiated."))

    def partial_eval(
        self, operands: Sequence[Array], unknown: Sequence[bool]
    ) -> Sequence[Array] | None:
        """Compute the results that depend only on known operands, and stage the rest.

        It runs under `PartialEvaluator`, which passes any primitive whose operands are all known on
        to its parent. Returning None stages the whole primitive.
        """
        return None

    def transpose(self, cotangents: Tangents, operands: Linear) -> Tangents:
        """One entry per operand: the cotangent of a linear one, and None for the others."""
        raise NotImplementedError(located(f"{self.name} is not linear, so it has no transpose."))

    def batch(self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
        """The results, and which are mapped. The mapped axis always comes first."""
        raise NotImplementedError(located(f"{self.name} cannot be mapped by vmap."))

    def sharding_rule(self, *operands: Any) -> ShardingRule | None:
        """How ranks may share its work, given the operands' types. With None, each does it all."""
        return None

    def on_blocks(self, blocks: Blocks, *operands: Array) -> Sequence[Array]:
        """This rank's part of the results, from its blocks of the operands."""
        return self.bind(*operands)

    def prune(
        self, used: Sequence[bool]
    ) -> tuple[Primitive, Sequence[bool], Sequence[bool]] | None:
        """A primitive that skips unused results, with the operands and results that it keeps."""
        return None


class Operation(Primitive):
    """A primitive with one result."""

    def __call__(self, *operands: Any) -> Array:
        return state.interpreter.apply(self, operands)[0]

    def type(self, *operands: Any) -> Type:
        raise NotImplementedError

    def numpy(self, *operands: Any) -> Any:
        raise NotImplementedError

    def tangent(self, primals: Sequence[Array], tangents: Tangents, result: Array) -> Array | None:
        """The tangent of a float or complex result. The default suits a linear first operand."""
        if type(self).cotangents is Operation.cotangents:  # With no transpose, it may be nonlinear.
            raise self._no_derivative()
        return None if tangents[0] is None else self(tangents[0], *primals[1:])

    def _no_derivative(self) -> Exception:
        advice = "Give it a `tangent` method, which may return None for a derivative of zero."
        return NotImplementedError(located(f"{self.name} has no derivative. {advice}"))

    def cotangents(self, cotangent: Array, *operands: Any) -> Tangents:
        """As `transpose`; trailing Nones may be left out."""
        return Primitive.transpose(self, [cotangent], operands)

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        raise NotImplementedError(located(f"{self.name} cannot be mapped by vmap."))

    def types(self, *operands: Type) -> Sequence[Type]:
        return (self.type(*operands),)

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        return (self.numpy(*operands),)

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        (result,) = self.bind(*primals)
        inexact = result.dtype in dtypes.INEXACT
        return (result,), (self.tangent(primals, tangents, result) if inexact else None,)

    def transpose(self, cotangents: Tangents, operands: Linear) -> Tangents:
        assert cotangents[0] is not None
        results = self.cotangents(cotangents[0], *operands)
        return [*results, *[None] * (len(operands) - len(results))]

    def batch(self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
        return (self.batched(operands, mapped, axis.size),), (True,)
