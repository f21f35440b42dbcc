"""The host as a device. Its data are NumPy arrays, often views, that nothing ever writes to."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fuselet._control.call import Call
from fuselet._core import dlpack
from fuselet._core.array import Concrete, Literal
from fuselet._core.device import Device, Executable
from fuselet._core.primitive import Primitive
from fuselet._core.program import Equation, Program, Variable
from fuselet._core.source import located
from fuselet._core.types import Type

# After each call, an observer gets the equations that ran, each with its time in microseconds.
Timings = list[tuple[Equation, float]]
Observer = Callable[[Timings], object]


class CpuDevice(Device):
    platform = "cpu"
    device_kind = "cpu"
    _dlpack_kind = dlpack.CPU
    _observer: Observer | None = None

    def observe(self, observer: Observer | None) -> None:
        """From now on, report the time of each primitive; with None, stop that."""
        self._observer = observer

    def _upload(self, values: np.ndarray) -> np.ndarray:
        return np.array(values, order="C")

    def _download(self, data: np.ndarray, type: Type) -> np.ndarray:
        view = data.view()
        view.flags.writeable = False
        return view

    def _wrap(self, types: Sequence[Type], results: Sequence[np.ndarray]) -> list[Concrete]:
        return [Concrete(t, np.asarray(data), self) for t, data in zip(types, results, strict=True)]

    def _apply(self, primitive: Primitive, operands: Sequence[Concrete]) -> Sequence[Concrete]:
        types = primitive.types(*[operand.type for operand in operands])
        if self._observer is not None:
            inputs, outputs = tuple(Variable(x.type) for x in operands), tuple(map(Variable, types))
            program = Program(inputs, [Equation(primitive, inputs, outputs, None)], outputs)
            return self._compile(program, {})(operands)
        with np.errstate(all="ignore"):
            return self._wrap(types, primitive.run(*[operand._data for operand in operands]))

    def _compile(self, program: Program, donated: Mapping[int, int]) -> Executable:
        types = program.output_types

        def execute(arrays: Sequence[Concrete]) -> Sequence[Concrete]:
            values, observer = [array._data for array in arrays], self._observer
            with np.errstate(all="ignore"):
                if observer is None:
                    return self._wrap(types, program.run(*values))
                timings: Timings = []
                results = _run_timed(program, values, timings)
            observer(timings)
            return self._wrap(types, results)

        return execute

    def _export_dlpack(
        self,
        array: Concrete,
        *,
        stream: int | None,
        max_version: tuple[int, int] | None,
        dl_device: tuple[int, int] | None,
        copy: bool | None,
    ) -> Any:
        place, values = (dlpack.CPU, 0), array._data
        if stream is not None or tuple(dl_device or place) != place:
            raise BufferError(located("an array on the CPU is shared there, without a stream."))
        copied = bool(copy) or not values.flags.c_contiguous
        if copied and copy is False:
            raise BufferError(located("this array is a strided view, so it has to be copied."))
        values = self._upload(values) if copied else values
        return dlpack.export(values.ctypes.data, array.type, place, values, max_version, copied)

    def _import_dlpack(self, producer: Any, copy: bool | None) -> Concrete:
        foreign = dlpack.consume(dlpack.request(producer))
        values = dlpack.host_view(foreign)
        return Concrete(foreign.type, self._upload(values) if copy else values, self)

    def _array_interface(self, array: Concrete) -> dict[str, Any]:
        raise AttributeError("only arrays on a GPU have __cuda_array_interface__.")


def _run_timed(program: Program, arguments: Sequence[Any], timings: Timings) -> list[np.ndarray]:
    """As `Program.run`, timing each primitive. A whole loop or branch counts as one primitive."""

    def values(operands: Sequence[Any]) -> list[np.ndarray]:
        return [x._data if isinstance(x, Literal) else np.asarray(x) for x in operands]

    def apply(equation: Equation, operands: list[Any]) -> Sequence[np.ndarray]:
        if isinstance(equation.primitive, Call):
            return _run_timed(equation.primitive.program, operands, timings)
        start = time.perf_counter()
        results = equation.primitive.run(*values(operands))
        timings.append((equation, 1e6 * (time.perf_counter() - start)))
        return results

    return values(program.interpret(arguments, apply))


host = CpuDevice()
