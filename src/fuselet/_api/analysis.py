"""What a program costs: its arithmetic, counted as it was traced, and the memory of its plan."""

from __future__ import annotations

import math
from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from fuselet._api.mesh_device import for_one_rank
from fuselet._compiler import plan
from fuselet._composite.base import Composite
from fuselet._composite.convolution import Convolution, FilterGradient
from fuselet._control.cond import Cond
from fuselet._control.macro import expanded
from fuselet._control.scan.primitive import Scan
from fuselet._control.speculation import speculative
from fuselet._core.device import Device
from fuselet._core.program import Equation, Program
from fuselet._cuda.backend import compile_program
from fuselet._cuda.device import CudaDevice
from fuselet._primitives.elementwise import Bitcast, Convert, Elementwise, Identity
from fuselet._primitives.functions import Function
from fuselet._primitives.matmul import Matmul
from fuselet._primitives.movement.broadcasting import Reduction
from fuselet._transforms.stage import stage_closed

if TYPE_CHECKING:
    from fuselet._api.stages import Traced


def _counts(equation: Equation) -> Counter[str]:
    primitive, inputs, outputs, _ = equation
    operands, results = [x.type for x in inputs], [y.type for y in outputs]
    counts = Counter({"bytes accessed": sum(x.nbytes for x in (*operands, *results))})
    bodies = list(map(_total, primitive.programs))
    match primitive:
        case Scan(length=length):
            return Counter({name: count * length for name, count in bodies[0].items()})
        case Cond():
            return max(bodies, key=lambda body: body["flops"])
        case _ if bodies:
            return sum(bodies, Counter())
        case Matmul():
            counts["flops"] = 2 * results[0].size * operands[0].shape[-1]
        case Convolution() | FilterGradient():
            counts["flops"] = 2 * results[0].size * math.prod(operands[1].shape[:-1])
        case Composite():
            counts |= _total(stage_closed(primitive.decompose, operands))
        case Reduction():
            counts["flops"] = max(operands[0].size - results[0].size, 0)
        case Identity() | Bitcast() | Convert():
            pass
        case Function():
            counts["transcendentals"] = results[0].size
        case Elementwise():
            counts["flops"] = results[0].size
    return counts


def _total(program: Program) -> Counter[str]:
    return sum(map(_counts, program.equations), Counter())


def costs(program: Program) -> dict[str, float]:
    """A scan counts all its steps, a while loop one, and a branch its costliest case."""
    total = _total(expanded(program))
    return {name: float(total[name]) for name in ("flops", "transcendentals", "bytes accessed")}


def planned(traced: Traced, device: Device) -> tuple[plan.Plan, str]:
    """The plan that a GPU would run, with notes, and the GPU's name. For the CPU it is an H100."""
    name, target = "an H100", plan.Target()
    if isinstance(gpu := device._local or device, CudaDevice):
        name, target = gpu.device_kind, gpu.target
    program, donated = expanded(traced._program.finished()), traced._donated
    if program.named_axes or any(traced.shardings):
        program, donated, _ = for_one_rank(program, donated, traced.shardings)
    program = speculative(program, donated) or program
    return compile_program(program, donated, target, explained=True), name


class MemoryStats(NamedTuple):
    argument_size_in_bytes: int
    output_size_in_bytes: int
    alias_size_in_bytes: int  # What the arguments and the results share.
    temp_size_in_bytes: int
    peak_memory_in_bytes: int


def memory_of(made: plan.Plan) -> MemoryStats:
    given, results = {*made.inputs, *made.constants}, set(made.outputs)
    sizes = (sum(x.type.nbytes for x in each) for each in (given, results, given & results))
    return MemoryStats._make([*sizes, made.arena_bytes, plan.peak_bytes(made)])
