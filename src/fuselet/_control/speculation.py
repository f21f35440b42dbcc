"""Running a program on the bet that it takes no branch that calls Python.

    y = cond failed (x) (callback x)      =>      y = x;  lost = failed

Libraries raise errors at run time from such a branch, and a callback anywhere in a loop makes the
host drive that loop. So a GPU first runs the program without those branches, with one more result
that says whether any was chosen. If one was, it discards the results and runs the program as it is.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

from fuselet._control.call import Call
from fuselet._control.callback import PureCallback
from fuselet._control.cond import Cond
from fuselet._control.custom import Custom
from fuselet._control.macro import holds
from fuselet._control.scan.primitive import Scan
from fuselet._control.while_loop import While
from fuselet._core import dtypes, job
from fuselet._core.array import Array, Concrete, Literal, to_numpy
from fuselet._core.device import Executable
from fuselet._core.program import Equation, Program
from fuselet._core.types import Type
from fuselet._primitives.bits import bit_and, bit_not, bit_or
from fuselet._primitives.elementwise import convert, equal
from fuselet._transforms.dce import without_dead_code
from fuselet._transforms.stage import stage_closed

_FLAG = Type((), dtypes.bool_)


def _always_calls_back(program: Program) -> bool:
    primitives = (equation.primitive for equation in program.equations)
    return any(
        _always_calls_back(each.programs[0])
        if isinstance(each, Call | Custom)
        else isinstance(each, PureCallback)
        for each in primitives
    )


def _flagged(program: Program, position: int = 0) -> Program:
    """A program that takes the flag as one more input at `position`, and returns it first."""

    def run(*arguments: Array) -> list[Array]:
        return _replay(
            program, arguments[position], *arguments[:position], *arguments[position + 1 :]
        )

    types = program.input_types
    return stage_closed(run, [*types[:position], _FLAG, *types[position:]])


def _branch(cond: Cond, lost: Array, index: Array, *operands: Array) -> Sequence[Array]:
    common = [branch for branch in cond.branches if not _always_calls_back(branch)]
    if not common:
        return [lost, *cond.bind(index, *operands)]
    for n, branch in enumerate(cond.branches):
        lost = lost if branch in common else bit_or(lost, equal(index, n))
    if len(common) == 1:
        lost, *results = _replay(common[0], lost, *operands)
    else:
        kept = (_flagged(each if each in common else common[0]) for each in cond.branches)
        lost, *results = Cond(tuple(kept)).bind(index, lost, *operands)
    pairs = zip(results, cond.types(), strict=True)
    return [lost, *[convert(y, type.dtype, type.weak_type) for y, type in pairs]]


def _loop(loop: Scan | While, lost: Array, *operands: Array) -> Sequence[Array]:
    """The flag becomes the first carry. It ends a while loop, which bad values might keep going."""
    count, body = loop.consts, _flagged(loop.body, loop.consts)
    arguments = *operands[:count], lost, *operands[count:]
    if isinstance(loop, Scan):
        return loop.replace(body=body, carries=loop.carries + 1).bind(*arguments)

    def goes_on(*inputs: Array) -> list[Array]:
        (wanted,) = loop.condition(*inputs[:count], *inputs[count + 1 :])
        return [bit_and(wanted, bit_not(inputs[count]))]

    return While(stage_closed(goes_on, body.input_types), body, count).bind(*arguments)


def _replay(program: Program, lost: Array, *arguments: Array) -> list[Array]:
    """The flag after a program, and the program's results."""

    def apply(equation: Equation, operands: list[Array]) -> Sequence[Array]:
        nonlocal lost
        primitive = equation.primitive
        matters = any(holds(x, PureCallback) or holds(x, While) for x in primitive.programs)
        if isinstance(primitive, While) or (matters and isinstance(primitive, Scan)):
            lost, *results = _loop(primitive, lost, *operands)
        elif matters and isinstance(primitive, Cond):
            lost, *results = _branch(primitive, lost, *operands)
        elif matters and isinstance(primitive, Call | Custom):
            body = stage_closed(primitive.decompose, [x.type for x in operands])
            lost, *results = _replay(body, lost, *operands)
        else:
            return primitive.bind(*operands)
        return results

    results = program.interpret(arguments, apply)
    return [lost, *results]


def speculative(program: Program, donated: Mapping[int, int]) -> Program | None:
    """The program without its callbacks, whose first result says that the others are void.

    There is none if it cannot run a second time, because it has effects, overwrites its arguments
    or keeps step with other ranks. Nor is there one if a callback would remain.
    """
    if not holds(program, PureCallback) or donated or program.has_effects or job.current.size > 1:
        return None
    run = partial(_replay, program, Literal(False, dtypes.bool_))
    hopeful = without_dead_code(stage_closed(run, program.input_types))
    return None if holds(hopeful, PureCallback) else hopeful


def with_fallback(hopeful: Executable, compile_exact: Callable[[], Executable]) -> Executable:
    """Run a speculative program. The bets end if a callback returns, as no error path does."""
    exact, bets = cache(compile_exact), True

    def run(arrays: Sequence[Concrete]) -> Sequence[Concrete]:
        nonlocal bets
        if bets:
            lost, *results = hopeful(arrays)
            if not to_numpy(lost):
                return results
            del results
        outputs = exact()(arrays)
        bets = False
        return outputs

    return run
