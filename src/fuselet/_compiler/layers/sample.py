"""Cuts one layer out of a deep model, so that its kernels compile while the whole is planned.

The sample is the shortest run of equations that has each kind of repeated product.
In a training step, that is the last layer's forward pass, the loss, and that layer's backward pass.
"""

from __future__ import annotations

from collections import Counter

from fuselet._compiler.layers.search import product_kinds
from fuselet._control.offload import Placement
from fuselet._core.program import Program
from fuselet._transforms.edit import variables

_LEAST_EQUATIONS = 1000  # A shorter program reaches its kernels in under 50 ms anyway.
_LEAST_REPEATS = 4
_LEAST_SHARE = 0.75  # Of the matmuls. With fewer that repeat, the layers are not alike.
_MOST_SHARE = 0.2  # Of the equations. Planning more would cost what the head start gains.
_MARGIN = 24  # So many more equations on each side hold what the outermost matmuls fuse with.


def _shortest_run(program: Program) -> range | None:
    kinds = product_kinds(program)
    repeated = [kind for kind in kinds if len(kind) >= _LEAST_REPEATS]
    if sum(map(len, repeated)) < _LEAST_SHARE * sum(map(len, kinds)):
        return None
    latest, runs = {}, []
    for n, kind in sorted((n, k) for k, places in enumerate(repeated) for n in places):
        latest[kind] = n
        if len(latest) == len(repeated):
            runs.append(range(max(min(latest.values()) - _MARGIN, 0), n + 1 + _MARGIN))
    return min(runs, key=len, default=None)


def one_layer(program: Program) -> Program | None:
    """The sample as a program of its own, if there is one worth planning."""
    size = len(program.equations)
    run = _shortest_run(program) if size >= _LEAST_EQUATIONS else None
    if run is None or len(run) > _MOST_SHARE * size:
        return None
    equations = program.equations[run.start : run.stop]
    if any(x.primitive.has_effects or isinstance(x.primitive, Placement) for x in equations):
        return None
    made = dict.fromkeys(y for equation in equations for y in equation.outputs)
    uses = Counter(x for equation in equations for x in variables(equation.inputs))
    outputs = [y for y in made if program.use_counts[y] > uses[y]]
    return Program([x for x in uses if x not in made], equations, outputs)
