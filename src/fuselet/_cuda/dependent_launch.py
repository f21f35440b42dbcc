"""Lets the kernels that read weights overlap their neighbours, as those of decoding must.

A dependent launch starts once the kernel before it has called `start_successor`, and as soon as an
SM has room. It then loads its weights, and waits for that kernel to end.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from fuselet._compiler.fusion.gemv import Gemv
from fuselet._compiler.lowering.nodes import SkinnyProduct, Task
from fuselet._compiler.plan import GemmStep, Launch, Step, Target
from fuselet._cuda.codegen.gemv.kernel import has_ring, hurried


def link(tasks: Sequence[Task], stages: Sequence[list[Step]], target: Target) -> None:
    """Adjust the steps of the main stream in place.

    When a kernel loads its weights, all steps before its plan must have ended. Our own kernels
    guarantee this, but cuBLASLt's kernels and the end of another plan may not.
    """
    for before, stage in pairwise(stages):
        match before, stage:
            # The GEMM needs empty SMs, so the kernel beside it must not get to them first.
            case [GemmStep(stream=stream)], [Launch() as first, *_] if stream:
                stage[0] = replace(first, dependent_launch=False)
    places = [
        (task, stage, k)
        for task, stage in zip(tasks, stages, strict=True)
        for k, step in enumerate(stage)
        if not step.stream
    ]
    steps = [stage[k] for _, stage, k in places]
    gemvs = {n: x for n, x in enumerate(steps) if isinstance(x, Launch) and x.kernel.kind == "gemv"}
    # An SM must be empty to change its split of shared memory and L1, so rings agree on one.
    agrees = target.is_hopper and sum(map(has_ring, gemvs.values())) > 1
    for n, ((task, stage, k), step) in enumerate(zip(places, steps, strict=True)):
        if not isinstance(step, Launch):
            continue
        follows_kernel = n > 0 and isinstance(steps[n - 1], Launch)
        if isinstance(task.model, Gemv | SkinnyProduct):
            step = replace(step, dependent_launch=follows_kernel)
        # Memory would be idle during a kernel such as attention, so two GEMVs load meanwhile.
        if follows_kernel and n - 1 not in gemvs and n in gemvs and n + 1 in gemvs:
            step = hurried(step)
        if agrees and (n in gemvs or (n - 1 in gemvs and n + 1 in gemvs)):
            step = replace(step, carveout=target.tuning.gemv_ring_carveout)
        stage[k] = step
