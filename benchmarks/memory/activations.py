"""What `checkpoint` and `cuda.offload` save in memory, and cost in time, on `llama_train`.

Activation memory is the arena of the training step: all that it needs beside its state. With
`--trace`, PyTorch's profiler records one offloaded step, and the overlap of copies and kernels is
read from that record. SIZE=tiny gives a model small enough for any machine.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "yardstick"))

import jax_style
from sizes import LLAMA

import fuselet as fl
from fuselet import cuda

WRAPPERS = {"plain": lambda block: block, "checkpoint": fl.checkpoint, "offload": cuda.offload}
MOST_MEMORY, MOST_ERROR = 0.5, 2e-2


def llama_train(wrap, c=LLAMA):
    """The yardstick's step, with a wrapper round each block."""
    jax_style.reseed()
    return jax_style.llama_train(wrap=wrap, c=c)


def gradient_samples(step):
    """After one step, Adam's first moments are the gradients, scaled."""
    moments = fl.tree.leaves(step()[1])
    return [np.asarray(m.reshape(-1)[:: max(m.size // 4096, 1)]) for m in moments]


def worst_error(samples, reference):
    pairs = zip(samples, reference, strict=True)
    return max(np.linalg.norm(x - y) / np.linalg.norm(y) for x, y in pairs)


def trace(step, path):
    """Print how much of the copies' time some kernel was running for."""
    import torch

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        fl.block_until_ready(step())
    profile.export_chrome_trace(path)
    events = json.loads(Path(path).read_text())["traceEvents"]
    kernels, copies = (
        np.array([(e["ts"], e["ts"] + e["dur"]) for e in events if e.get("cat") == kind]).T
        for kind in ("kernel", "gpu_memcpy")
    )
    moments = np.linspace(kernels.min(), kernels.max(), 20_000)[:, None]
    computing, copying = (((a <= moments) & (moments < b)).any(1) for a, b in (kernels, copies))
    print(
        f"{path}: kernels run for {computing.mean():.0%} of the step, copies for "
        f"{copying.mean():.0%}, and both at once for {(computing & copying).mean():.0%}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--trace", help="where to write a Chrome trace of an offloaded step")
    args, results = parser.parse_args(), {}
    for name, wrap in WRAPPERS.items():
        step = llama_train(wrap)
        cuda.empty_cache()
        samples = gradient_samples(step)
        arena = cuda.current_device().runtime.arena
        nbytes = arena.top - arena.floor
        fl.block_until_ready([step()[0] for _ in range(3)])
        start = time.perf_counter()
        fl.block_until_ready([step()[0] for _ in range(args.steps)])
        milliseconds = 1e3 * (time.perf_counter() - start) / args.steps
        results[name] = nbytes, milliseconds, samples
        first = results["plain"]
        print(
            f"{name:10} {nbytes / 2**30:6.2f} GiB ({nbytes / first[0]:.2f}x) "
            f"{milliseconds:8.1f} ms ({milliseconds / first[1]:.2f}x), "
            f"gradients within {worst_error(samples, first[2]):.1e}"
        )
        if args.trace and name == "offload":
            trace(step, args.trace)
        del step
    most, _, reference = results.pop("plain")
    return any(
        nbytes > MOST_MEMORY * most or worst_error(samples, reference) > MOST_ERROR
        for nbytes, _, samples in results.values()
    )


if __name__ == "__main__":
    sys.exit(main())
