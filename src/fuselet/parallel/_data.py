"""Data parallelism: every rank takes the same step on its own part of the batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

import numpy as np

from fuselet._api.jit import jit
from fuselet._api.shard_map import Body, make_mesh, shardings
from fuselet._control.custom import Custom
from fuselet._core import job, pytree
from fuselet._core.array import Array
from fuselet._core.mesh import Mesh, NamedSharding, PartitionSpec
from fuselet._core.program import Program
from fuselet._core.source import located
from fuselet._spmd.collectives import NamedAxis
from fuselet._spmd.partition import partition
from fuselet._spmd.shards import Constrain, Global, Local
from fuselet._transforms.jvp import jvp
from fuselet._transforms.stage import stage_closed


def fsdp_shardings(tree: Any, mesh: Mesh | None = None, axis_name: str = "data") -> Any:
    """A sharding for each leaf that splits its first axis that the ranks of `axis_name` divide.

    A leaf without such an axis is replicated. The leaves may be what `eval_shape` gives.

    >>> from fuselet import numpy as jnp, parallel, sharding
    >>> mesh = sharding.AbstractMesh([4], ["data"])
    >>> parallel.fsdp_shardings({"w": jnp.ones((3, 8))}, mesh)["w"].spec
    P(None, 'data')
    """
    mesh = mesh or make_mesh([job.current.size], [axis_name])
    count = NamedSharding(mesh, PartitionSpec(axis_name))._global_shape((1,))[0]

    def sliced(leaf: Any) -> NamedSharding:
        axis = next((n for n, size in enumerate(np.shape(leaf)) if size % count == 0), None)
        return NamedSharding(
            mesh, PartitionSpec(*[] if axis is None else [*[None] * axis, axis_name])
        )

    return pytree.tree_map(sliced, tree)


def _with_sharded_state(body: Body, axis_name: str) -> Any:
    """FSDP: partition the body, so that the values that all ranks share are split among them."""
    mesh, step = body.mesh, body.checked.program
    cuts, wanted = fsdp_shardings((step.input_types, step.output_types), mesh, axis_name)
    uneven = [bool(sharding._cuts) for sharding in body.given]
    given = [None if flag else cut for cut, flag in zip(cuts, uneven, strict=True)]

    def constrained(*operands: Array) -> list[Array]:
        return [Constrain(s)(y) for s, y in zip(wanted, step(*operands), strict=True)]

    whole = stage_closed(constrained, step.input_types)
    local, _ = partition(whole, given, uneven, NamedAxis.of(mesh, axis_name))

    def run(program: Program, before: Any, after: Any, *operands: Array) -> list[Array]:
        results = program(*(Local(s)(x) for s, x in zip(before, operands, strict=True)))
        return [Global(s)(y) for s, y in zip(after, results, strict=True)]

    split = partial(run, local, [a or b for a, b in zip(given, body.given, strict=True)], wanted)
    # Partitioning drops the step's own derivative rules, so a derivative goes by the plain step.
    plain = partial(run, step, body.given, [NamedSharding(mesh, PartitionSpec())] * len(wanted))
    primitive = Custom(split, partial(jvp, plain), 0, "data_parallel")
    return body.results.unflatten(primitive.bind(*body.operands))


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
    of the results, as `fsdp_shardings` describes. The same `step` then gathers each weight just
    before it uses it, and frees it afterwards.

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
