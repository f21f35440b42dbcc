"""Turns the steps of a formula into a jitted function, which the compiler fuses like any other."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

from fuselet import nn
from fuselet import numpy as jnp
from fuselet._api.jit import jit
from fuselet._core.array import Array, as_array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.promotion import like, promote_inexact, widen
from fuselet.fusion._parser import Call, Step, parse

_BINARY: dict[str, Callable[..., Array]] = {
    "add": jnp.add, "sub": jnp.subtract, "mul": jnp.multiply, "div": jnp.divide,
    "max": jnp.maximum, "min": jnp.minimum,
}  # fmt: skip
_UNARY: dict[str, Callable[..., Array]] = {
    "relu": nn.relu, "gelu": nn.gelu, "silu": nn.silu, "sigmoid": nn.sigmoid, "tanh": jnp.tanh,
    "exp": jnp.exp, "log": jnp.log, "sqrt": jnp.sqrt, "abs": jnp.abs, "neg": jnp.negative,
}  # fmt: skip
_FUNCTIONS = _BINARY | _UNARY
_ARITIES = dict.fromkeys(_BINARY, 2) | dict.fromkeys(_UNARY, 1)
_MAX_CACHED_FORMULAS = 256


def _evaluate(steps: Sequence[Step], arrays: Mapping[str, ArrayLike]) -> Array:
    operands = promote_inexact(*arrays.values()) if arrays else [as_array(0.0)]
    values = dict(zip(arrays, map(widen, operands), strict=False))
    stack: list[ArrayLike] = []
    for step in steps:
        if isinstance(step, Call):
            stack[-step.arity :] = [_FUNCTIONS[step.function](*stack[-step.arity :])]
        else:
            stack.append(values[step] if isinstance(step, str) else step)
    return like(jnp.asarray(stack.pop()), operands[0])


@functools.lru_cache(maxsize=_MAX_CACHED_FORMULAS)
def _compiled(text: str) -> Callable[..., Array]:
    steps = parse(text, _ARITIES)
    names = {step for step in steps if isinstance(step, str)}

    @jit
    def fused(arrays: dict[str, ArrayLike]) -> Array:
        return _evaluate(steps, arrays)

    def formula(**arrays: ArrayLike) -> Array:
        if arrays.keys() != names:
            raise TypeError(located(f"the formula takes {sorted(names)}, not {sorted(arrays)}."))
        return fused(arrays)

    return formula


def compile(expr: str) -> Callable[..., Array]:
    """A function `f(**arrays)` that computes a formula such as `"relu(a * b + 1)"` in one kernel.

    A formula has numbers, names, parentheses, `+ - * /` and the functions `add`, `sub`, `mul`,
    `div`, `max`, `min`, `relu`, `gelu`, `silu`, `sigmoid`, `tanh`, `exp`, `log`, `sqrt`, `abs` and
    `neg`. It may be 4096 characters long and nest 64 levels deep. The arrays broadcast; the work is
    done in at least float32, and rounded once to their common float dtype.

    >>> import fuselet.numpy as jnp
    >>> from fuselet import fusion
    >>> fusion.compile("relu(a * b + 1)")(a=jnp.array([-2.0, 2.0]), b=3.0).tolist()
    [0.0, 7.0]
    """
    if not isinstance(expr, str):
        raise TypeError(located(f"a formula must be a str, not {type(expr).__name__}."))
    return _compiled(expr)


def execute(expr: str, /, **arrays: ArrayLike) -> Array:
    """`compile(expr)(**arrays)`. The latest 256 formulas stay compiled."""
    return compile(expr)(**arrays)


def clear_cache() -> None:
    """Forget the compiled formulas."""
    _compiled.cache_clear()
