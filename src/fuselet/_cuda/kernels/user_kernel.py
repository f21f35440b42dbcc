"""The launch of a user's own CUDA kernel."""

from __future__ import annotations

import re

from fuselet._compiler.backend import ExternKernel, Views
from fuselet._compiler.plan import Clear, Launch, Scalar, Step, Target
from fuselet._composite.user_kernel import UserKernel
from fuselet._core.source import located
from fuselet._core.types import Type
from fuselet._cuda.launch import ENTRY, named_kernel


def _launch(call: UserKernel, operands: Views, results: Views, target: Target) -> list[Step]:
    if call.shared_bytes > target.shared_bytes:
        limit = f"this GPU gives a block at most {target.shared_bytes}"
        raise ValueError(
            located(f"`{call.entry}` asks for {call.shared_bytes} bytes, but {limit}.")
        )
    # `slow_to_compile` has it compiled alone, so its macros reach no other kernel.
    source = "#line 1\n" + re.sub(rf"\b{call.entry}\b", ENTRY, call.source)
    kernel = named_kernel(call.entry, source, slow_to_compile=True)
    given = iter(operands)
    arguments = [next(given).pointer if n is None else Scalar(*n) for n in call.numbers]
    arguments += [y.pointer for y in results]
    clears = [Clear(y.pointer, Type(y.shape, y.dtype).nbytes) for y in results if call.zeroed]
    return [*clears, Launch(kernel, call.grid, call.threads, tuple(arguments), call.shared_bytes)]


USER_KERNEL = ExternKernel(_launch)
