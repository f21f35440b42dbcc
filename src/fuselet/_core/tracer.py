"""Tracers: arrays that belong to a transformation, and may have no values yet.

Most of this file builds the errors for reading a tracer's values and for leaking a tracer.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fuselet._core import errors
from fuselet._core.array import Array
from fuselet._core.source import located

if TYPE_CHECKING:
    from fuselet._core.interpreter import Interpreter

_ADVICE: dict[type[Exception], str] = {
    errors.TracerBoolConversionError: (
        "Choose on the device with lax.cond or numpy.where, or make the argument static."
    ),
    errors.TracerIntegerConversionError: (
        "Shapes and slices are static: make the argument static, or use lax.dynamic_slice."
    ),
}


class Tracer(Array):
    """A stand-in for an array, on which an interpreter sees every operation."""

    __slots__ = ("_interpreter",)

    _interpreter: Interpreter

    def _origin(self) -> str:
        """A sentence on where the value came from."""
        return f"It is traced by {self._interpreter.subject}."

    def _values(self, error: type[Exception], use: str) -> np.ndarray:
        check_alive(self)
        advice = _ADVICE.get(error, "Use fuselet.numpy's functions, or make the argument static.")
        raise error(
            located(f"{use} a {self.type} that has no value yet.\n{self._origin()}\n{advice}")
        )

    def __repr__(self) -> str:
        return f"Traced<{self.type!r}>"


def check_alive(tracer: Tracer) -> None:
    if not tracer._interpreter.active:
        raise leak_error(tracer)


def leak_error(tracer: Tracer) -> Exception:
    return errors.UnexpectedTracerError(
        located(
            f"uses a {tracer.type} that escaped from {tracer._interpreter.subject}.\n"
            "Return the value from the transformed function; do not keep it in a global, an "
            "attribute or a container."
        )
    )
