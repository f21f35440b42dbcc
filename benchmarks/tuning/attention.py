"""Checks and times tilings of Hopper's attention kernels beside cuDNN, in under a minute.

    python benchmarks/tuning/attention.py [WORD ...]     only the groups with such a word

A row gives the microseconds of a pass, its speed relative to cuDNN's, the worst head's errors
against float32 (bfloat16 gives about 0.003), the microseconds of each kernel when run alone, and
how it differs from the default tiles, which come first and last.
"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parents[1] / "common"))
from workers import expect_progress, main, wait_for_gpu

SECONDS = 0.12  # Of timing for each variant.

GPT2, LONG, LLAMA = (16, 1024, 12, 64), (4, 4096, 16, 128), (4, 2048, 16, 128, True, 4)
Variant = dict[str, Any]  # Fields of the tiles, `cache_bytes` or `deterministic`.
CACHES: list[Variant] = [{"cache_bytes": megabytes << 20} for megabytes in (6, 32)]
THREE, FIXED = {"warpgroups": 3}, {"deterministic": True}

GROUPS: dict[str, tuple[tuple[Any, ...], list[Variant]]] = {
    "forward gpt2": (GPT2, [THREE, {"stages": 2}, {"stages": 5}, *CACHES]),
    "forward long": (LONG, [{"query_stages": 1}, {"keys": 96, "stages": 3}, *CACHES]),
    "backward gpt2": (GPT2, [{"key_stages": 1}, *CACHES, FIXED]),
    "backward long": (LONG, [{"stages": 2}, *CACHES, FIXED]),
    "forward llama": (LLAMA, []),
    "backward llama": (LLAMA, [FIXED]),
    "forward full 64": ((2, 4096, 16, 64, False), [THREE, {"keys": 192}]),
    "forward full 128": ((2, 4096, 16, 128, False), [{"keys": 176, "query_stages": 1}]),
    "forward 80": ((4, 3000, 16, 80), [{"keys": 96, **THREE}]),
    "backward 80": ((4, 3000, 16, 80), []),
    "forward 256": ((2, 4096, 8, 256, False), []),
    "backward 256": ((2, 4096, 8, 256), []),
}


def make_plan(case: Any, backward: bool, variant: Variant, target: Any) -> Any:
    """From q, k and v to out and lse, or from those and dout to the gradients."""
    from fuselet._compiler.plan import Plan, pointers
    from fuselet._composite.attention.options import Operands, Options
    from fuselet._core import dtypes
    from fuselet._cuda.kernels.attention import sm90
    from fuselet._cuda.kernels.attention.problem import Gradients, Problem
    from fuselet._cuda.kernels.attention.sm90 import tile_config
    from fuselet._cuda.launch import scratch

    changes = dict(variant)
    cache_bytes = changes.pop("cache_bytes", sm90.CACHE_BYTES)
    deterministic = changes.pop("deterministic", False)
    options = Options(
        case.size**-0.5, right=0 if case.causal else None, deterministic=deterministic
    )
    q, k, v, dout, dq, dk, dv, out = (scratch(shape, dtypes.bfloat16) for shape in 2 * case.shapes)
    lse = scratch((case.batch, case.heads, case.length))
    problem = Problem(options, Operands(q, k, v), out, lse, Gradients(dout, dq, dk, dv))
    if backward:
        tiles = replace(tile_config.backward_tiles(problem), **changes)
        steps = sm90.backward(problem, target, tiles, cache_bytes)
        given, made = (q, k, v, dout, out, lse), (dq, dk, dv)
    else:
        tiles = replace(tile_config.forward_tiles(problem), **changes)
        steps = sm90.forward(problem, target, tiles, cache_bytes)
        given, made = (q, k, v), (out, lse)
    inputs, outputs = (tuple(view.pointer.buffer for view in views) for views in (given, made))
    offsets, arena_bytes = {}, 0
    for buffer in (pointer.buffer for pointer in pointers(tuple(steps))):
        if buffer not in (*inputs, *outputs, *offsets):
            offsets[buffer] = arena_bytes
            arena_bytes += -(-buffer.type.nbytes // 1024) * 1024
    types = tuple(buffer.type for buffer in outputs)
    return Plan(inputs, outputs, types, tuple(steps), offsets=offsets, arena_bytes=arena_bytes)


def run_group(name: str) -> None:
    from attention_peer import Case, Peer, microseconds, relative_error, to_numpy

    from fuselet._core.array import Concrete
    from fuselet._cuda.discovery import find_devices

    case, variants = Case(*GROUPS[name][0]), [{}, *GROUPS[name][1], {}]
    backward, device = name.startswith("backward"), find_devices()[0]
    plans = [make_plan(case, backward, variant, device.target) for variant in variants]
    device.runtime.kernels.start([kernel for plan in plans for kernel in plan.kernels])
    peer = Peer(case)
    expected = peer.reference()
    peer.cudnn_microseconds(backward, 0)
    tensors = (*peer.tensors, expected["out"].bfloat16(), expected["lse"])
    arrays = [
        Concrete(buffer.type, device._upload(to_numpy(tensor)), device)
        for buffer, tensor in zip(plans[0].inputs, tensors, strict=False)
    ]
    executables = [device.load(plan) for plan in plans]
    wait_for_gpu()

    cudnn = peer.cudnn_microseconds(backward, 2 * SECONDS)
    print(f"{name}: {case}, cuDNN {cudnn:.1f}", flush=True)
    names = ("dq", "dk", "dv") if backward else ("out", "lse")
    for variant, executable in zip(variants, executables, strict=True):
        expect_progress()

        def call(executable: Any = executable) -> Any:
            return executable(arrays)

        # Keys and values swapped first, so that no result can be left over from the last variant.
        executable([arrays[0], arrays[2], arrays[1], *arrays[3:]])
        errors = "/".join(
            f"{relative_error(device._download(x._data, x.type), expected[name]):.4f}"
            for name, x in zip(names, call(), strict=True)
        )
        ours = microseconds(call, device._synchronize, SECONDS)
        kernels = "+".join(f"{spent:.0f}" for _, spent in device.profile(call))
        changes = " ".join(f"{key}={value}" for key, value in variant.items())
        print(f"  {ours:7.1f} {cudnn / ours:.2f}x {errors} ({kernels}) {changes}", flush=True)


if __name__ == "__main__":
    main(GROUPS, run_group)
