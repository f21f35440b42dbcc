"""`debug_nans` and `debug_infs`: look at the results of each program, and explain a bad one.

The program itself is compiled as always, but without donation, so its arguments are still there
when `nan_origin` runs it again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from math import inf

import numpy as np

from fuselet._api.nan_origin import Fault, NanTracer, is_infinite, is_nan
from fuselet._core import dtypes
from fuselet._core.array import Array, Concrete, to_numpy
from fuselet._core.config import Context, context
from fuselet._core.device import Device, Executable
from fuselet._core.interpreter import state
from fuselet._core.primitive import Primitive
from fuselet._core.program import Program
from fuselet._core.source import Source, located, users_line
from fuselet._core.types import Type
from fuselet._primitives.arithmetic import absolute
from fuselet._primitives.bits import bit_or
from fuselet._primitives.complex import parts
from fuselet._primitives.elementwise import convert, equal, not_equal
from fuselet._primitives.reduction import reduce_max
from fuselet._transforms.stage import single_equation, stage_closed


def compile_checked(device: Device, program: Program) -> Executable:
    """An executable that raises `FloatingPointError` instead of returning a bad value."""
    execute, settings = device._compile(program, {}), context()

    def checked(arrays: Sequence[Concrete]) -> Sequence[Concrete]:
        results = execute(arrays)
        floats = [y for y in results if y.dtype in dtypes.INEXACT and y.size]
        if floats:
            (found,) = _detector(device, settings, *[y.type for y in floats])(floats)
            if to_numpy(found):
                raise FloatingPointError(_explanation(device, program, arrays, settings))
        return results

    return checked


def apply_checked(
    device: Device, primitive: Primitive, operands: Sequence[Concrete]
) -> Sequence[Concrete]:
    types = [x.type for x in operands]
    return _single(device, primitive, context(), state.source or users_line(), *types)(operands)


@lru_cache(4096)
def _single(
    device: Device, primitive: Primitive, settings: Context, source: Source | None, *types: Type
) -> Executable:
    return compile_checked(device, single_equation(primitive, types))


@lru_cache(1024)
def _detector(device: Device, settings: Context, *types: Type) -> Executable:
    def is_bad(x: Array) -> Array:
        x = convert(x, dtypes.widened(x.dtype))
        tests = [not_equal(x, x)] if settings.debug_nans else []
        tests += [equal(absolute(part), inf) for part in parts(x)] if settings.debug_infs else []
        return reduce_max(reduce(bit_or, tests), tuple(range(x.ndim)))

    return device._compile(stage_closed(lambda *xs: [reduce(bit_or, map(is_bad, xs))], types), {})


def _explanation(
    device: Device, program: Program, arrays: Sequence[Concrete], settings: Context
) -> str:
    kinds: dict[str, Callable[[np.ndarray], np.ndarray]] = {}
    kinds |= {"nan": is_nan} if settings.debug_nans else {}
    kinds |= {"inf": is_infinite} if settings.debug_infs else {}
    tracer = NanTracer()
    with np.errstate(all="ignore"):
        given = [tracer.given(to_numpy(x), f"the {x.type} that was passed in") for x in arrays]
        for result in tracer.run(program, given):
            for kind, test in kinds.items():
                if result.values.dtype in dtypes.INEXACT and (bad := test(result.values)).any():
                    return _report(kind, tracer.origin(result, bad))
    return located(
        f"invalid value ({' or '.join(kinds)}) encountered in a result on {device}, but "
        "not when NumPy ran the same program.\nA value may be close to overflowing. Try "
        'default_matmul_precision("highest"), or a wider dtype.'
    )


def _report(kind: str, fault: Fault) -> str:
    lines = [f"{_line(fault)}: invalid value ({kind}) encountered in {_operation(fault)}."]
    if cause := fault.cause:
        lines.append(f"It was made from an infinity from {_line(cause)}: {_operation(cause)}.")
    if any(each and each.source and _is_derivative(each) for each in (fault, cause)):
        lines.append("Keep the operand away from where the derivative is not finite.")
    return "\n".join(lines)


def _line(fault: Fault) -> str:
    return str(fault.source or users_line() or "fuselet")


def _is_derivative(fault: Fault) -> bool:
    source = fault.source
    return source is not None and (source.backward or source.rule not in (None, fault.what))


def _operation(fault: Fault) -> str:
    source, parts = fault.source, [fault.what]
    if source and _is_derivative(fault):
        parts = [f"the derivative of {source.rule}"] if source.rule else parts
        parts += ["in the backward pass"] if source.backward or fault.reached_backward else []
    return ", ".join([*parts, *(f"in {loop}" for loop in fault.loops)])
