"""Telling the partitioner where arrays should lie: constraints, and the current mesh."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, TypeVar, cast

import numpy as np

from fuselet._api import arguments
from fuselet._api.mesh_device import put_on_mesh
from fuselet._core import config, pytree
from fuselet._core.array import Array
from fuselet._core.mesh import Mesh, NamedSharding, PartitionSpec, named
from fuselet._core.options import unsupported
from fuselet._core.sharding import EmptyMesh, Sharding
from fuselet._core.source import located
from fuselet._core.tracer import Tracer

_Tree = TypeVar("_Tree")
_Function = TypeVar("_Function", bound=Callable[..., Any])


def per_leaf(option: str, shardings: Any, tree: Any) -> list[NamedSharding | None]:
    """The sharding on a mesh, if any, that a tree prefix gives each leaf."""
    found = arguments.per_leaf(option, shardings, tree, lambda leaf: leaf is None)
    for sharding in found:
        if not (sharding is None or isinstance(sharding, Sharding | PartitionSpec)):
            problem = f"{option} takes a NamedSharding, a PartitionSpec or None, not {sharding!r}."
            raise TypeError(located(problem))
    return [x if isinstance(x, NamedSharding) else None for x in map(named, found)]


def constrained(leaves: Sequence[Any], shardings: Sequence[NamedSharding | None]) -> list[Array]:
    """The leaves with these shardings. Inside `shard_map`, each rank's values are its own."""
    is_manual = config.context().mesh is not None
    pairs = zip(leaves, shardings, strict=True)
    return [x if is_manual or s is None else put_on_mesh(x, s) for x, s in pairs]


def _dividing(leaf: Any, sharding: NamedSharding | None) -> NamedSharding | None:
    """The sharding of a traced value, without the splits that its shape does not allow."""
    if sharding is None or not isinstance(leaf, Tracer):
        return sharding
    axes = zip(sharding.spec, leaf.shape, sharding._counts(np.shape(leaf)), strict=False)
    spec = PartitionSpec(*(None if size % count else entry for entry, size, count in axes))
    return NamedSharding(sharding.mesh, spec)


def with_sharding_constraint(x: _Tree, shardings: Any) -> _Tree:
    """The same values, sharded as a tree prefix of `NamedSharding`s or `PartitionSpec`s says.

    Under `jit`, the shardings of the values around it follow, and so does that of its gradient. An
    axis that its ranks do not divide stays whole there. On one device this does nothing.

    >>> import fuselet as fl
    >>> with fl.set_mesh(fl.make_mesh([fl.device_count()], ["data"])):
    ...     fl.lax.with_sharding_constraint(fl.numpy.ones(8), fl.P("data")).shape
    (8,)
    """
    if config.context().mesh is not None:
        return x
    leaves, structure = pytree.flatten(x)
    wanted = list(map(_dividing, leaves, per_leaf("shardings", shardings, x)))
    result: _Tree = structure.unflatten(constrained(leaves, wanted))
    return result


def reshard(xs: _Tree, out_shardings: Any) -> _Tree:
    """As `with_sharding_constraint`, but every sharding must divide its array."""
    leaves, structure = pytree.flatten(xs)
    wanted = per_leaf("out_shardings", out_shardings, xs)
    result: _Tree = structure.unflatten(constrained(leaves, wanted))
    return result


class set_mesh:
    """Make a mesh current: from now on, or only for a block if it is used in a `with` statement.

    A `PartitionSpec` then stands for a sharding on it, and `shard_map` needs no `mesh`.
    """

    def __init__(self, mesh: Mesh | None) -> None:
        if not (mesh is None or isinstance(mesh, Mesh | EmptyMesh)):
            raise TypeError(located(f"set_mesh needs a Mesh, as make_mesh gives, not {mesh!r}."))
        self._mesh = None if mesh is None or mesh.empty else mesh
        self._before = config.defaults().current_mesh
        config.update(current_mesh=self._mesh)

    def __enter__(self) -> None:
        config.update(current_mesh=self._before)  # A block concerns only its own thread.
        self._scope = config.override(current_mesh=self._mesh)
        self._scope.__enter__()

    def __exit__(self, *error: object) -> None:
        self._scope.__exit__(None, None, None)


def use_abstract_mesh(mesh: Mesh | None) -> set_mesh:
    """As `set_mesh`, since every mesh holds all the ranks of the job."""
    return set_mesh(mesh)


def get_mesh() -> Any:
    """The current mesh, or one whose `empty` is true."""
    return config.context().current_mesh or EmptyMesh()


def get_abstract_mesh() -> Any:
    """As `get_mesh`."""
    return get_mesh()


def auto_axes(f: Any = None, /, *, axes: Any = None, out_sharding: Any = None) -> Any:
    """`f` with its results resharded by `out_sharding`, which a call may also give.

    Shardings always propagate automatically, so `axes` changes nothing.
    """
    if f is None:
        return partial(auto_axes, axes=axes, out_sharding=out_sharding)
    function: Callable[..., Any] = f

    @wraps(function)
    def call(*args: Any, out_sharding: Any = out_sharding, **kwargs: Any) -> Any:
        return reshard(function(*args, **kwargs), out_sharding)

    return call


def with_out_sharding(function: str, result: _Tree, out_sharding: Any) -> _Tree:
    if out_sharding is None:
        return result
    if isinstance(sharding := named(out_sharding), NamedSharding):
        return reshard(result, sharding)
    unsupported(function, out_sharding=sharding)
    return result


def takes_out_sharding(function: _Function) -> _Function:
    """Give an array function's result the sharding that its parameter `out_sharding` asks for."""
    code = function.__code__
    place = (*code.co_varnames[: code.co_argcount], "out_sharding").index("out_sharding")
    is_positional = place < code.co_argcount

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        asked = args[place] if is_positional and len(args) > place else kwargs.get("out_sharding")
        return with_out_sharding(function.__name__, function(*args, **kwargs), asked)

    return cast(_Function, call)
