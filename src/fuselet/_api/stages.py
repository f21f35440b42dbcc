"""Looking at a function without running it: its program, its result shapes, its compiled form."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import wraps
from types import ModuleType
from typing import Any

from fuselet._api import arguments
from fuselet._api.abstract import ShapedArray, shapes_only, struct_of, typeof
from fuselet._api.arguments import Selection
from fuselet._api.tracebacks import boundary
from fuselet._api.tracing import Invocation, Trace
from fuselet._core import config, pytree
from fuselet._core.array import Array, as_array
from fuselet._core.device import Device, Registry, default_device
from fuselet._core.interpreter import state
from fuselet._core.mesh import NamedSharding
from fuselet._core.program import Equation, Program
from fuselet._core.source import located
from fuselet._core.tracer import Tracer


def check_compiler_options(options: dict[str, Any] | None) -> None:
    if options:
        raise ValueError(located(f"jit has no compiler option {next(iter(options))!r}."))


def _analysis() -> ModuleType:
    from fuselet._api import analysis  # This imports the whole compiler.

    return analysis


class ClosedJaxpr:
    """A program, and the arrays that it captured, which are its first inputs."""

    def __init__(self, program: Program, consts: Sequence[Array]) -> None:
        self.program, self.consts = program, list(consts)

    @property
    def jaxpr(self) -> ClosedJaxpr:
        """The program itself: fuselet has no separate open form."""
        return self

    @property
    def eqns(self) -> list[Equation]:
        """The equations, in the order in which they run."""
        return list(self.program.equations)

    @property
    def in_avals(self) -> list[ShapedArray]:
        """The types of the arguments."""
        return [typeof(type) for type in self.program.input_types[len(self.consts) :]]

    @property
    def out_avals(self) -> list[ShapedArray]:
        """The types of the results."""
        return [typeof(type) for type in self.program.output_types]

    def __repr__(self) -> str:
        return str(self.program)


class Traced:
    """A `jit` function traced for one signature: what JAX calls traced, and also lowered."""

    def __init__(self, call: Invocation, trace: Trace, device: Device | None) -> None:
        self._trace, self._device = trace, device
        leaves = [*trace.captured, *pytree.flatten(call.dynamic)[0]]
        asked = [None] * len(trace.captured) + trace.in_shardings
        found = (s or getattr(x, "sharding", None) for x, s in zip(leaves, asked, strict=False))
        self.shardings = [x if isinstance(x, NamedSharding) and x._cuts else None for x in found]
        args, kwargs = call.structure.unflatten(map(struct_of, call.types))
        self._expected = (
            tuple(value for position, value in enumerate(args) if position not in call.static),
            {name: value for name, value in kwargs.items() if name not in call.static},
        )

    @property
    def _program(self) -> Program:
        """With `_donated`, exactly what a device is given to compile."""
        return self._trace.program

    @property
    def _donated(self) -> dict[int, int]:
        return self._trace.donated

    @property
    def jaxpr(self) -> ClosedJaxpr:
        """The program as it was traced, with any dead code."""
        return ClosedJaxpr(self._trace.whole, self._trace.captured)

    @property
    def out_info(self) -> Any:
        """A `ShapeDtypeStruct` for each result."""
        return self._trace.result_shapes()

    def lower(self) -> Traced:
        """The same object: fuselet has no stage between tracing and compiling."""
        return self

    def as_text(self) -> str:
        """The program that will be compiled, as text."""
        return str(self._program)

    def cost_analysis(self) -> dict[str, float]:
        """Counts of "flops", "transcendentals" and "bytes accessed", before any fusion."""
        return _analysis().costs(self._program)

    def compile(self, compiler_options: dict[str, Any] | None = None) -> Compiled:
        """Compile now. Later calls of the `jit` function find the work done too."""
        check_compiler_options(compiler_options)
        device = self._device or default_device()
        on_mesh = self._program.named_axes or any(self.shardings)
        device = Registry.mesh_device(device) if on_mesh else device
        return Compiled(self, device)


class Compiled:
    """A function compiled for one signature. It takes the arguments that are not static."""

    def __init__(self, traced: Traced, device: Device) -> None:
        self._traced, self._trace, self._device = traced, traced._trace, device
        self._leaves, self._structure = pytree.flatten(traced._expected)
        self._trace.executable(device)

    def cost_analysis(self) -> dict[str, float]:
        """As `Lowered.cost_analysis`. `profiler.explain` gives the bytes that the kernels move."""
        return self._traced.cost_analysis()

    def memory_analysis(self) -> Any:
        """The bytes of a call's arguments, results and temporaries on its GPU, or on an H100."""
        analysis = _analysis()
        return analysis.memory_of(analysis.planned(self._traced, self._device)[0])

    def as_text(self) -> str:
        """The program that was compiled, as text."""
        return str(self._trace.program)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        leaves, structure = pytree.flatten((args, kwargs))
        if structure != self._structure:
            raise TypeError(located(f"compiled for {self._structure}, called with {structure}."))
        arrays = list(map(as_array, leaves))
        if any(isinstance(array, Tracer) and array._interpreter.active for array in arrays):
            advice = "Transform the jit function that it came from."
            raise TypeError(located(f"a compiled function cannot be transformed. {advice}"))
        for array, expected in zip(arrays, self._leaves, strict=True):
            if (array.shape, array.dtype) != (expected.shape, expected.dtype):
                problem = f"compiled for {typeof(expected)}, called with {typeof(array)}."
                raise TypeError(located(f"{problem} Call the jit function to compile again."))
        return self._trace.run(arrays, self._trace.device_for(arrays, self._device))


@boundary
def eval_shape(fun: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The results of a call as `ShapeDtypeStruct`s, without computing anything.

    Anything with a shape and a dtype may stand in for an array among the arguments.
    """
    arguments.check_callable("eval_shape", fun)

    @arguments.named_after(fun)
    def run(*args: Any, **kwargs: Any) -> Any:
        shapes_only.stager = state.interpreter
        return fun(*args, **kwargs)

    outer = shapes_only.stager
    try:
        call = Invocation(run, args, kwargs, Selection(), abstract=True)
        return Trace(call, "eval_shape", Selection()).result_shapes()
    finally:
        shapes_only.stager = outer


def make_jaxpr(
    fun: Callable[..., Any],
    static_argnums: int | Iterable[int] = (),
    axis_env: Sequence[tuple[Hashable, int]] | None = None,
    return_shape: bool = False,
) -> Callable[..., Any]:
    """Make a function that returns the program traced from `fun`, for printing.

    `axis_env` gives the names and sizes of mapped axes. With `return_shape`, the function returns
    the program and the result of `eval_shape`.
    """
    arguments.check_callable("make_jaxpr", fun)
    static = arguments.select(fun, "static", static_argnums, None)

    @boundary
    @wraps(fun, updated=())
    def traced(*args: Any, **kwargs: Any) -> Any:
        with config.override(axes=(*config.context().axes, *(axis_env or ()))):
            call = Invocation(fun, args, kwargs, static, abstract=True)
            trace = Trace(call, "make_jaxpr", Selection())
        jaxpr = ClosedJaxpr(trace.whole, trace.captured)
        return (jaxpr, trace.result_shapes()) if return_shape else jaxpr

    return traced
