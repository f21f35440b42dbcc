"""Checks and times tile sizes of the sm90 GEMM and convolution kernels beside PyTorch.

    python benchmarks/tuning/gemm.py [WORD ...]     only the groups with such a word

A row gives microseconds: the peer (cuBLAS's GEMM without an epilogue, or cuDNN's convolution), each
tile size, and the peer again. `2x3c/4` is a tile of 2 x 3 blocks, in clusters, with a split-K of 4,
and `g` gives the number of tile rows that run together. `*` marks the tile that fuselet would
choose, and `WRONG` a result that differs from PyTorch's, with its error.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

sys.path.append(str(Path(__file__).parents[1] / "common"))
from workers import expect_progress, main, wait_for_gpu

NAMES = ("gpt2", "residual", "llama", "cnn wide", "cnn middle", "cnn deep", "strided", "odd")
SECONDS = 0.04  # Of timing for each variant.
REPEATS = 8  # In one graph, so that the host's speed does not matter.
TOLERANCE = 0.03  # Of the worst row. Rounding to bfloat16 gives under 0.01.


def shared_tensor(device: Any, type: Any) -> tuple[Any, Any]:
    """Fresh memory, as an array of fuselet's and as a tensor of PyTorch's."""
    import torch

    from fuselet._core.array import Concrete

    with device.runtime.gpu.locked():
        block = device.runtime.allocator.allocate(type.nbytes)
    layout = {
        "version": 2,
        "shape": (type.nbytes,),
        "typestr": "|u1",
        "data": (block.address, False),
    }
    raw = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=layout), device="cuda")
    return Concrete(type, block, device), raw.view(getattr(torch, type.dtype.name)).view(type.shape)


def label(tiles: Any) -> str:
    text = f"{tiles.row_blocks}x{tiles.column_blocks}" + "c" * (tiles.cluster > 1)
    text += f"/{tiles.splits}" * (tiles.splits > 1)
    return text + f"g{tiles.group_rows}" * (tiles.group_rows != 16)


def plans(case: Any, target: Any) -> dict[str, Any]:
    """A plan for each label. Results are inputs, so that a check can first fill them with NaN."""
    from fuselet._compiler.plan import Plan, pointers

    def outline(steps: Any) -> list[Any]:
        return [(step.kernel.name, step.arguments[-1]) for step in steps]

    chosen = case.steps(target, None)
    found = {}
    for tiles in case.variants(target):
        steps = case.steps(target, tiles)
        found[label(tiles) + "*" * (outline(steps) == outline(chosen))] = steps
    if not any("*" in name for name in found):
        found["*"] = chosen
    inputs = tuple(view.pointer.buffer for view in (*case.given, *case.made))
    for name, steps in found.items():
        temporary = {pointer.buffer for pointer in pointers(tuple(steps))} - set(inputs)
        offsets, size = dict.fromkeys(temporary, 0), sum(b.type.nbytes for b in temporary)
        found[name] = Plan(
            inputs, (), (), tuple(steps) * REPEATS, offsets=offsets, arena_bytes=size
        )
    return found


def error(actual: Any, expected: Any) -> float:
    """The error of the worst row, relative to a typical row. NaN stays NaN."""
    actual = actual.float() if actual.shape == expected.shape else actual.sum(0)
    return ((actual - expected).norm(dim=-1).max() / expected.norm(dim=-1).mean()).item()


def prepare(case: Any, variants: dict[str, Any], device: Any) -> Callable[[], None]:
    """Do all that needs no quiet GPU, and return the function that measures."""
    import torch
    from attention_peer import microseconds

    pairs = [shared_tensor(device, view.pointer.buffer.type) for view in (*case.given, *case.made)]
    arrays, tensors = zip(*pairs, strict=True)
    given, made = tensors[: len(case.given)], tensors[len(case.given) :]
    for position, tensor in enumerate(given):
        tensor.normal_(std=0.03 if position == 1 else 1)
    expected = case.expected(*given)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(REPEATS):
            case.peer(*given)
    executables = {name: device.load(plan) for name, plan in variants.items()}

    def report(name: str, call: Callable[[], object]) -> None:
        spent = microseconds(call, torch.cuda.synchronize, SECONDS) / REPEATS
        print(f" {name}={spent:.{int(spent < 100)}f}", end="", flush=True)

    def measure() -> None:
        print(f"{case}:", end="")
        report("peer", graph.replay)
        for name, executable in executables.items():
            expect_progress()
            report(name, lambda executable=executable: executable(arrays))
            for tensor in made:
                tensor.fill_(torch.nan)
            torch.cuda.synchronize()
            executable(arrays)
            torch.cuda.synchronize()
            for position, (actual, wanted) in enumerate(zip(made, expected, strict=False)):
                if wanted is not None and not (size := error(actual, wanted)) < TOLERANCE:
                    print(f" WRONG[{position}]({size:.3f})", end="")
        report("peer", graph.replay)
        print(flush=True)

    return measure


def run_group(name: str) -> None:
    import torch
    from gemm_cases import GROUPS

    from fuselet._cuda.discovery import find_devices

    device = find_devices()[0]
    cases = [(case, plans(case, device.target)) for case in GROUPS[name]]
    for _, variants in cases:
        device.runtime.kernels.start([k for plan in variants.values() for k in plan.kernels])
    measures = [prepare(case, variants, device) for case, variants in cases]
    torch.cuda.synchronize()
    wait_for_gpu()
    for measure in measures:
        measure()


if __name__ == "__main__":
    main(NAMES, run_group)
