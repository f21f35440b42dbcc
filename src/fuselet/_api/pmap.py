"""`pmap`: a map over the first axis, whose slices go to the ranks of the job."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from fuselet._api import arguments
from fuselet._api.devices import local_device_count
from fuselet._api.jit import jit
from fuselet._api.shard_map import Body
from fuselet._api.vmap import vmap
from fuselet._core import job, pytree
from fuselet._core.axes import as_axis
from fuselet._core.device import Device
from fuselet._core.flags import merged, where_false, where_true
from fuselet._core.mesh import Mesh, NamedSharding, PartitionSpec
from fuselet._core.source import located, warn
from fuselet._spmd.collectives import NamedAxis, Vary


def _mapped_axes(option: str, axes: Any, tree: Any) -> list[tuple[Any, int | None]]:
    found = arguments.per_leaf(option, axes, tree, lambda leaf: leaf is None)
    pairs = zip(pytree.flatten(tree)[0], found, strict=True)
    return [(x, axis if axis is None else as_axis(axis, x.ndim)) for x, axis in pairs]


def _over_ranks(
    function: Callable[..., Any], args: Any, in_axes: Any, out_axes: Any, name: Hashable
) -> Any:
    """Map over an axis with a slice for each rank, or with only this rank's own slice."""
    count, leaves = job.current.size, _mapped_axes("in_axes", in_axes, args)
    sizes = sorted({x.shape[axis] for x, axis in leaves if axis is not None})
    if sizes not in ([1], [count]):
        problem = f"pmap needs mapped axes of size {count}, or 1 for each rank's own slice"
        raise ValueError(located(f"{problem}, not {sizes}."))
    mesh = Mesh(np.arange(count), ["pmap" if name is None else name])

    def sharding(axis: int | None) -> NamedSharding:
        is_split = axis is not None and sizes == [count]
        entries = [*[None] * (axis or 0), mesh.axis_names] if is_split else []
        return NamedSharding(mesh, PartitionSpec(*entries))

    def on_own_slice(*blocks: Any) -> Any:
        own = pytree.tree_map(Vary(NamedAxis.of(mesh, mesh.axis_names[0])), blocks)
        return vmap(function, in_axes, out_axes)(*(own if sizes == [1] else blocks))

    body = Body(on_own_slice, args, mesh, [sharding(axis) for _, axis in leaves], summed=())
    program = body.checked.program
    if sizes == [1]:
        return body.results.unflatten(program(*body.operands))
    results = _mapped_axes("out_axes", out_axes, body.results.unflatten(program.output_types))
    wanted = [sharding(axis) for _, axis in results]
    body.check_results(wanted, "Map it in out_axes, or reduce it with lax.psum.")
    return body.call(program, wanted)


def pmap(
    fun: Callable[..., Any],
    axis_name: Hashable | None = None,
    *,
    in_axes: Any = 0,
    out_axes: Any = 0,
    static_broadcasted_argnums: int | Iterable[int] = (),
    devices: Sequence[Device] | None = None,
    backend: str | None = None,
    axis_size: int | None = None,
    donate_argnums: int | Iterable[int] = (),
) -> Any:
    """Compile `fun`, and run it on each slice of its arguments on a device of its own.

    In a job of several ranks, the mapped axis has `device_count()` slices and the results are
    sharded along it, or it has `local_device_count()` slices, which is 1, and they are each rank's
    own. In a single process this is `jit` of `vmap`, for an axis of any size.
    """
    arguments.check_callable("pmap", fun)
    static = arguments.positions("static_broadcasted_argnums", static_broadcasted_argnums)

    @arguments.named_after(fun)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        is_static = [n in static or n - len(args) in static for n in range(len(args))]
        axes = in_axes if isinstance(in_axes, tuple | list) else (in_axes,) * len(args)
        if len(axes) != len(args):
            counts = f"{len(axes)} entries for {len(args)} positional arguments"
            raise ValueError(located(f"pmap in_axes has {counts}."))

        def on_slices(slices: Sequence[Any], named: dict[str, Any]) -> Any:
            return fun(*merged(is_static, where_true(args, is_static), slices), **named)

        operands, axes = (where_false(args, is_static), kwargs), (where_false(axes, is_static), 0)
        if job.current.size > 1:
            return _over_ranks(on_slices, operands, axes, out_axes, axis_name)
        if (count := len(devices or range(local_device_count(backend)))) > 1:
            advice = f"To use all, start it with `python -m fuselet --nproc {count}`."
            warn(f"pmap runs on one GPU in this process. {advice}", UserWarning)
        return vmap(on_slices, axes, out_axes, axis_name, axis_size)(*operands)

    device = devices[0] if devices else None
    return jit(
        mapped, static_argnums=static, donate_argnums=donate_argnums, device=device, backend=backend
    )
