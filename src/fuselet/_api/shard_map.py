"""`shard_map`: write what one rank does with its blocks, and get a function of whole arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial, wraps
from typing import Any

import numpy as np

from fuselet._api import arguments
from fuselet._api.jit import jit
from fuselet._api.tracebacks import boundary
from fuselet._api.tracing import Invocation, Trace
from fuselet._control.sharing import for_running, interned
from fuselet._core import config, job, pytree
from fuselet._core.array import Array
from fuselet._core.interpreter import evaluator, state
from fuselet._core.mesh import Mesh, NamedSharding, PartitionSpec, misfit
from fuselet._core.program import Program
from fuselet._core.source import located
from fuselet._spmd.collectives import NamedAxis
from fuselet._spmd.shards import Global, Local
from fuselet._spmd.variance import Checked, check
from fuselet._transforms.stage import stage


def make_mesh(
    axis_shapes: Sequence[int],
    axis_names: Sequence[str],
    axis_types: Any = None,
    *,
    devices: Any = None,
) -> Mesh:
    """The job's ranks in row-major order, so that the last axis joins the closest ones."""
    ranks = range(job.current.size) if devices is None else devices
    if math.prod(axis_shapes) != len(ranks):
        raise misfit(axis_shapes, len(ranks))
    return Mesh(np.reshape(ranks, axis_shapes), axis_names, axis_types)


def shardings(option: str, mesh: Mesh, specs: Any, tree: Any) -> list[NamedSharding]:
    return [NamedSharding(mesh, spec) for spec in arguments.per_leaf(option, specs, tree)]


class Body:
    """A function traced for one rank. Its program takes its captured arrays, then its blocks.

    Gradients of replicated values in it are summed over the mesh axes `summed`.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        mesh: Mesh,
        given: Sequence[NamedSharding],
        summed: Collection[str],
    ) -> None:
        now = config.context()
        if now.mesh is not None:
            raise NotImplementedError(located("shard_map does not nest. Give one mesh all axes."))
        leaves, structure = pytree.flatten(args)
        self.mesh, self.results = mesh, pytree.LEAF

        def flat(*tracers: Array) -> list[Array]:
            result = function(*structure.unflatten(tracers))
            arrays, self.results = arguments.flatten_results(function, result)
            return arrays

        types = [Local(sharding).type(x.type) for x, sharding in zip(leaves, given, strict=True)]
        axes = (*(axis for axis in now.axes if axis[0] not in mesh.shape), *mesh.shape.items())
        with config.override(axes=axes, mesh=mesh, sums_grads=bool(summed)):
            program, captured = stage(flat, types, arguments.subject("shard_map", function))
        self.operands = [*captured, *leaves]
        self.given = [*[NamedSharding(mesh, PartitionSpec())] * len(captured), *given]
        self.varying = [frozenset[Hashable](name for _, name in x._cuts) for x in self.given]
        summed_axes = [NamedAxis.of(mesh, name) for name in summed]
        self.checked: Checked = check(program, self.varying, summed_axes)

    def check_results(self, wanted: Sequence[NamedSharding], advice: str) -> None:
        for n, (sharding, varying) in enumerate(zip(wanted, self.checked.outputs, strict=True)):
            names = [name for name in sharding._copied_along if name in varying]
            if names and self.mesh.size > 1:
                path = pytree.leaf_names(self.results.unflatten(wanted), "result")[n]
                problem = f"`{path}` must be equal along the mesh axes {names}, but may differ."
                raise ValueError(located(f"{problem} {advice}"))

    def call(self, program: Program, wanted: Sequence[NamedSharding]) -> Any:
        if self.mesh.size == 1:  # Then it is an ordinary program, and as fast to call.
            job.current.place([[0]])  # This raises in a rank that has not joined its job.
            return self.results.unflatten(program(*self.operands))
        blocks = [Local(s)(x) for x, s in zip(self.operands, self.given, strict=True)]
        pairs = zip(program(*blocks), wanted, strict=True)
        return self.results.unflatten([Global(sharding)(y) for y, sharding in pairs])


def shard_map(
    f: Any = None,
    /,
    *,
    out_specs: Any,
    in_specs: Any = None,
    mesh: Mesh | None = None,
    axis_names: Collection[str] = frozenset(),
    check_vma: bool = True,
) -> Any:
    """Run `f` on every rank of a mesh, on the blocks that `in_specs` cut from its arguments.

    `out_specs` say how the ranks' results make up whole arrays. Both are tree prefixes with a
    `PartitionSpec` for each leaf. Inside, collectives take the names of the mesh's axes.

    With `check_vma`, a result must provably be equal along the axes that its spec leaves out, and
    the gradient of a value that ranks share is summed over them. Without `f`, this is a decorator.

    Each call traces `f` again, and compiles only if the trace is new. `jit` saves the tracing too.
    """
    if f is None:
        options: dict[str, Any] = {"mesh": mesh, "axis_names": axis_names, "check_vma": check_vma}
        return partial(shard_map, out_specs=out_specs, in_specs=in_specs, **options)
    arguments.check_callable("shard_map", f)
    if not (mesh is None or isinstance(mesh, Mesh)):
        raise TypeError(located(f"shard_map needs a Mesh, as make_mesh gives, not {mesh!r}."))
    if in_specs is None:
        raise NotImplementedError(located("`in_specs` are not inferred: give each argument's."))
    in_specs = tuple(in_specs) if isinstance(in_specs, list) else in_specs

    @wraps(f, updated=())
    def mapped(*args: Any) -> Any:
        if (ranks := mesh or config.context().current_mesh) is None:
            raise TypeError(located("shard_map needs a Mesh: pass `mesh`, or call set_mesh first."))
        if axis_names and set(axis_names) != set(ranks.axis_names):
            raise NotImplementedError(located("`axis_names` must be all the axes of the mesh."))
        given = shardings("in_specs", ranks, in_specs, args)
        body = Body(f, args, ranks, given, ranks.axis_names if check_vma else ())
        results = body.results.unflatten(body.checked.program.output_types)
        wanted = shardings("out_specs", ranks, out_specs, results)
        if check_vma:
            body.check_results(wanted, "Name them in out_specs, or reduce it with lax.psum.")
        return body.call(body.checked.program, wanted)

    @boundary
    @wraps(f, updated=())
    def call(*args: Any) -> Any:
        if config.context().disable_jit:
            return mapped(*args)
        invocation = Invocation(mapped, args, {}, arguments.Selection())
        trace = Trace(invocation, "shard_map", arguments.Selection())
        program = (for_running if state.interpreter is evaluator else interned)(trace.program)
        compiled = program.derive("jit", lambda: jit(program, inline=True))
        return trace.results.unflatten(compiled(*trace.captured, *invocation.arrays))

    return call
