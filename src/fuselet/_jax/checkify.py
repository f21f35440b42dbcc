"""`checkify`: checks inside traced code, which come out of a function as a value.

A check is a callback that raises. `checkify` takes those callbacks out of a program, and returns
the number of the first that failed, with the values that each one's message shows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fuselet import numpy as xp
from fuselet._api import arguments
from fuselet._api.bodies import flatten_arrays
from fuselet._api.registration import register_dataclass
from fuselet._api.vmap import vmap
from fuselet._control.callback import Bounds, DebugCallback
from fuselet._control.cond import Cond
from fuselet._control.custom import Custom
from fuselet._control.scan.primitive import Scan
from fuselet._control.while_loop import While
from fuselet._core import config, dtypes, pytree
from fuselet._core.array import Array, as_array
from fuselet._core.flags import split_list
from fuselet._core.primitive import Axis, Batched, Primitive
from fuselet._core.program import Equation, Program
from fuselet._core.source import located
from fuselet._core.tracer import Tracer
from fuselet._core.types import Type
from fuselet._primitives.arithmetic import Div
from fuselet._primitives.elementwise import Elementwise, Identity, Select, select, stop_gradient
from fuselet._primitives.matmul import Matmul
from fuselet._primitives.movement import zeros
from fuselet._primitives.movement.broadcasting import Reduction
from fuselet._transforms.edit import fresh, rewired
from fuselet._transforms.stage import stage, stage_closed

user_checks, nan_checks = frozenset({"user"}), frozenset({"nan"})
index_checks, div_checks = frozenset({"index"}), frozenset({"div"})
float_checks = nan_checks | div_checks
automatic_checks = float_checks | index_checks
all_checks = automatic_checks | user_checks
ErrorCategory = str

_CODE = Type((), dtypes.int32)


class JaxRuntimeError(ValueError):
    """A check has failed."""


@dataclass(frozen=True, eq=False)
class _Site:
    """One check. `describe` makes its message from `count` values."""

    describe: Callable[..., Any]
    count: int = 0
    is_debug: bool = False  # Whether it does nothing outside `checkify`.

    def __call__(self, failed: np.ndarray, *values: np.ndarray) -> None:
        if failed and not self.is_debug:
            raise JaxRuntimeError(self.describe(*values))


class Check(DebugCallback):
    """The operands are whether it has failed, and the values for its message."""

    function: _Site

    def batch(self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
        if not axis.size:
            return (), ()
        first = xp.argmax(operands[0]) if mapped[0] else 0
        pairs = zip(operands, mapped, strict=True)
        return self.bind(*[x[first] if flag else x for x, flag in pairs]), ()


def _check(is_debug: bool, pred: Any, msg: str, *args: Any, **kwargs: Any) -> None:
    holds, (values, given) = as_array(pred), flatten_arrays((args, kwargs), "the values of check")
    if holds.type.strong is not Type((), dtypes.bool_):
        raise TypeError(located(f"check takes a scalar boolean, not {holds.type}. Use .all()."))

    def describe(*values: Any) -> str:
        positional, named = given.unflatten(values)
        return f"{msg.format(*positional, **named)} (`check` failed)"

    Check(_Site(describe, len(values), is_debug)).bind(~holds, *values)


def check(pred: Any, msg: str, *fmt_args: Any, debug: bool = False, **fmt_kwargs: Any) -> None:
    _check(debug, pred, msg, *fmt_args, **fmt_kwargs)


debug_check = partial(_check, True)


@partial(register_dataclass, data_fields=["_code", "_values"], meta_fields=["_sites"])
@dataclass(frozen=True)
class Error:
    """The first failure, if any. `_code` is 0, or one more than the position of its site."""

    _code: Array
    _values: tuple[Array, ...] = ()
    _sites: tuple[_Site, ...] = ()

    def _each(self) -> list[tuple[_Site, list[Array]]]:
        runs = split_list(self._values, *[site.count for site in self._sites])
        return list(zip(self._sites, runs, strict=False))

    def get(self) -> str | None:
        codes = np.asarray(self._code)
        for at in map(tuple, np.argwhere(codes)):  # It has axes if it came out of a `vmap`.
            site, values = self._each()[codes[at] - 1]
            return str(site.describe(*[x[at] for x in values]))
        return None

    def throw(self) -> None:
        check_error(self)

    def _then(self, later: Error) -> Error:
        shifted = select(later._code == 0, 0, later._code + len(self._sites))
        code = select(self._code == 0, shifted, self._code)
        return Error(code, self._values + later._values, self._sites + later._sites)


def check_error(error: Error) -> None:
    """Raise an error, or inside `checkify`, pass it on."""
    if not isinstance(error._code, Tracer):
        if (message := error.get()) is not None:
            raise JaxRuntimeError(message)
        return
    for code, (site, values) in enumerate(error._each(), 1):
        bind = Check(replace(site, is_debug=False)).bind
        for _ in error._code.shape:
            bind = vmap(bind)
        bind(error._code == code, *values)


def _failure(failed: Array, site: _Site, *values: Array) -> Error:
    return Error(failed.any().astype(dtypes.int32), tuple(map(stop_gradient, values)), (site,))


def _no_failure() -> Error:
    return Error(zeros(_CODE))


class _Checked(NamedTuple):
    """A program whose first outputs are the leaves of an `Error`."""

    program: Program
    structure: pytree.PyTreeDef

    @property
    def error_types(self) -> tuple[Type, ...]:
        return self.program.output_types[: self.structure.num_leaves]

    def split(self, outputs: Sequence[Array]) -> tuple[Error, list[Array]]:
        leaves, results = split_list(outputs, self.structure.num_leaves)
        return self.structure.unflatten(leaves), results

    def without_error(self) -> Program:
        return rewired(self.program, outputs=self.program.outputs[self.structure.num_leaves :])


class _Remover:
    """Replays programs, turning the checks of some categories into `Error`s."""

    def __init__(self, categories: frozenset[str]) -> None:
        self.categories = categories

    def run(self, program: Program, *arguments: Array) -> tuple[Error, list[Array]]:
        error = _no_failure()

        def apply(equation: Equation, operands: list[Array]) -> Sequence[Array]:
            nonlocal error
            found, results = self.apply(equation, operands)
            for each in found:
                error = error._then(each) if each._sites else error
            return results

        results = program.interpret(arguments, apply)
        return error, results

    def staged(self, function: Callable[..., Any], types: Sequence[Type]) -> _Checked:
        structure = pytree.LEAF

        def flat(*arguments: Array) -> list[Array]:
            nonlocal structure
            error, results = function(*arguments)
            leaves, structure = pytree.flatten(error)
            return [*leaves, *results]

        return _Checked(stage_closed(flat, types), structure)

    def checked(self, program: Program) -> _Checked:
        return self.staged(partial(self.run, program), program.input_types)

    def apply(
        self, equation: Equation, operands: list[Array]
    ) -> tuple[list[Error], Sequence[Array]]:
        primitive = equation.primitive
        match primitive:
            case Check(function=site):
                wanted = "user" in self.categories
                return [_failure(operands[0], site, *operands[1:])] * wanted, ()
            case DebugCallback(function=Bounds() as bounds) if "index" in self.categories:
                least, most = -bounds.size * bounds.wraps, bounds.size - bounds.block
                starts = [xp.where((x < 0) & (x >= least), x + bounds.size, x) for x in operands]
                failed = xp.stack([(x < 0) | (x > most) for x in starts])
                return [_failure(failed, _Site(bounds.problem, len(operands)), *operands)], ()
            case Cond():
                return self.branch(primitive, operands)
            case Scan() | While():
                return self.loop(primitive, operands)
            case Custom(function=Program() as body):  # The results keep their derivative rule.
                inner = self.checked(body)
                error, _ = inner.split(inner.program(*map(stop_gradient, operands)))
                return [error], primitive.replace(function=inner.without_error()).bind(*operands)
            case _ if primitive.programs:
                error, results = self.run(primitive.programs[0], *operands)
                return [error], results
        outputs = primitive.bind(*operands)
        return self.automatic(primitive, operands, outputs, f" at {equation.source}"), outputs

    def automatic(
        self, primitive: Primitive, operands: Sequence[Array], results: Sequence[Array], where: str
    ) -> list[Error]:
        found = []
        if "div" in self.categories and isinstance(primitive, Div):
            found.append(_failure(operands[1] == 0, _Site(lambda: f"division by zero{where}")))
        computes = isinstance(primitive, Elementwise | Matmul | Reduction)
        if "nan" in self.categories and computes and not isinstance(primitive, Select | Identity):
            site = _Site(lambda: f"nan generated by primitive: {primitive.name}{where}")
            found += [_failure(y != y, site) for y in results if y.dtype in dtypes.INEXACT]
        return found

    def branch(self, cond: Cond, operands: list[Array]) -> tuple[list[Error], Sequence[Array]]:
        each = list(map(self.checked, cond.branches))

        def padded(own: _Checked, *arguments: Array) -> tuple[Error, list[Array]]:
            (found, results), error = own.split(own.program(*arguments)), _no_failure()
            for other in each:
                blank = other.structure.unflatten(map(zeros, other.error_types))
                error = error._then(found if other is own else blank)
            return error, results

        alike = [self.staged(partial(padded, own), own.program.input_types) for own in each]
        error, results = alike[0].split(Cond(tuple(x.program for x in alike)).bind(*operands))
        return [error], results

    def loop(
        self, loop: Scan | While, operands: list[Array]
    ) -> tuple[list[Error], Sequence[Array]]:
        """The first error becomes the first carries."""

        def step(*arguments: Array) -> tuple[Error, list[Array]]:
            error, results = self.run(loop.body, *arguments)
            if isinstance(loop, While):
                error = error._then(self.run(loop.condition, *arguments[:first], *results)[0])
            return error, results

        first, types = loop.consts, loop.body.input_types
        body = self.staged(step, types)
        count = len(body.error_types)

        def carrying(*arguments: Array) -> list[Array]:
            consts, before, rest = split_list(arguments, first, count)
            after, results = split_list(body.program(*consts, *rest), count)
            return [*map(partial(select, before[0] == 0), after, before), *results]

        longer = stage_closed(carrying, [*types[:first], *body.error_types, *types[first:]])
        given = *operands[:first], *map(zeros, body.error_types), *operands[first:]
        if isinstance(loop, Scan):
            outputs = loop.replace(body=longer, carries=count + loop.carries).bind(*given)
            error, results = body.split(outputs)
            return [error], results
        test = self.checked(loop.condition).without_error()
        inputs = *test.inputs[:first], *fresh(body.error_types), *test.inputs[first:]
        error, results = body.split(While(rewired(test, inputs), longer, first).bind(*given))
        return [self.run(loop.condition, *operands)[0], error], results


def checkify(f: Callable[..., Any], errors: frozenset[str] = user_checks) -> Callable[..., Any]:
    """Make a function that returns an `Error` and the result of `f`."""

    @arguments.named_after(f)
    def checked(*args: Any, **kwargs: Any) -> tuple[Error, Any]:
        structure = pytree.LEAF

        def flat() -> list[Array]:
            nonlocal structure
            results, structure = arguments.flatten_results(f, f(*args, **kwargs))
            return results

        with config.override(debug_bounds="index" in errors or config.context().debug_bounds):
            program, captured = stage(flat, (), arguments.subject("checkify", f))
        error, results = _Remover(frozenset(errors)).run(program, *captured)
        return error, structure.unflatten(results)

    return checked
