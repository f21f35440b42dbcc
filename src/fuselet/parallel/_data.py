"""Data parallelism: every rank takes the same step on its own part of the batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from fuselet._api.jit import jit
from fuselet._api.shard_map import Body, make_mesh, shardings
from fuselet._control.call import inlined
from fuselet._core import job
from fuselet._core.mesh import Mesh, NamedSharding, PartitionSpec
from fuselet._core.source import located
from fuselet._core.types import Type
from fuselet._spmd.collectives import AxisSum
from fuselet._spmd.partition import layout_of, partition
from fuselet._spmd.variance import check


def _sliced(type: Type, mesh: Mesh, axis_name: str) -> NamedSharding:
    """Shard along the first axis that divides, so that a gradient is sharded like its parameter."""
    fitting = (n for n, size in enumerate(type.shape) if size % mesh.shape[axis_name] == 0)
    axis = next(fitting, None)
    names = () if axis is None else (*[None] * axis, axis_name)
    return NamedSharding(mesh, PartitionSpec(*names))


def _with_sharded_state(body: Body, axis_name: str) -> Any:
    """FSDP: keep the body's replicated values sharded, and gather them only where needed."""
    mesh = body.mesh
    program, _, varying = check(inlined(body.checked.program), body.varying, ())
    shared = [not sharding._cuts for sharding in body.given]
    cuts = [_sliced(type, mesh, axis_name) for type in program.input_types]
    wanted = [_sliced(type, mesh, axis_name) for type in program.output_types]

    def scattered(total: AxisSum, type: Type) -> NamedSharding | None:
        return layout_of(_sliced(type, mesh, axis_name)) if total.axis.name == axis_name else None

    given = [layout_of(cut) if flag else None for cut, flag in zip(cuts, shared, strict=True)]
    uneven = {variable for variable, names in varying.items() if names}
    program, _ = partition(program, given, list(map(layout_of, wanted)), uneven, scattered)
    body.given = [cut or sharding for cut, sharding in zip(given, body.given, strict=True)]
    return body.call(program, wanted)


def data_parallel(
    step: Callable[..., Any],
    mesh: Mesh | None = None,
    axis_name: str = "data",
    *,
    batch_argnums: int | Sequence[int] = -1,
    shard_state: bool = False,
    donate_argnums: int | Sequence[int] = (),
) -> Any:
    """Compile `step` so that each rank gets its rows of the batch, and all of the other arguments.

    The batch is the last argument, or those in `batch_argnums`. Gradients in `step` are each
    rank's own: average them, and the loss, with `lax.pmean(..., axis_name)`.

    `shard_state` gives FSDP: each rank keeps and updates only its shard of the other arguments and
    of the results. The same `step` then gathers weights where it uses them.

    >>> import fuselet.numpy as jnp
    >>> from fuselet import grad, lax, parallel
    >>> def step(w, batch):
    ...     return w - lax.pmean(grad(lambda w: (w * batch).mean())(w), "data")
    >>> float(parallel.data_parallel(step)(1.0, jnp.full(8, 0.25)))
    0.75
    """
    mesh = mesh or make_mesh([job.current.size], [axis_name])
    if job.current.copies:  # A new step may train a new model of the same shapes.
        job.current.copies.checked.clear()
    numbers = [batch_argnums] if isinstance(batch_argnums, int) else list(batch_argnums)
    whole = NamedSharding(mesh, PartitionSpec())
    rows = NamedSharding(mesh, PartitionSpec(axis_name))

    @wraps(step, updated=())
    def parallel_step(*args: Any) -> Any:
        if any(not -len(args) <= n < len(args) for n in numbers):
            raise ValueError(located(f"batch_argnums is {numbers}, for {len(args)} arguments."))
        batch = {n % len(args) for n in numbers}
        specs = tuple(rows.spec if n in batch else whole.spec for n in range(len(args)))
        body = Body(step, args, mesh, shardings("the batch", mesh, specs, args), summed=())
        wanted = [whole] * len(body.checked.outputs)
        body.check_results(wanted, f"Average gradients and losses: lax.pmean(x, {axis_name!r}).")
        if shard_state and mesh.size > 1:
            return _with_sharded_state(body, axis_name)
        return body.call(body.checked.program, wanted)

    return jit(parallel_step, donate_argnums=donate_argnums)
