"""Checks and times `gpt2_decode` with and without thin products, and with other thresholds.

A row gives the milliseconds of a token, the steps of the plan, and the distance of the logits from
those of the first row, relative to their norm. Rounding to bfloat16 gives about 0.01.
"""

import importlib
import os
import statistics
import sys
import timeit
import warnings
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np

import fuselet as fl
from fuselet._cuda.codegen.gemv import kernel

sys.path.append(str(Path(__file__).parent / "yardstick"))
import jax_style
from sizes import TINY

PRODUCTS, DECODE = "_cuda.codegen.gemv.mainloop", "_cuda.kernels.attention.decode"
VARIANTS = {
    "as it is": {},
    "no thin products": {"_compiler.fusion.gemv.find_thin_products": lambda *_: None},
    "no early start": {"_compiler.pipeline._start_thin_products_early": lambda *_: None},
    "no prologues": {"_compiler.fusion.gemv._MOST_REPEATED": 0},
    "4 turns": {f"{PRODUCTS}._TURNS": 4},
    "12 turns": {f"{PRODUCTS}._TURNS": 12},
    "16 bytes across": {f"{PRODUCTS}._LEAST_BYTES": 16},
    "64 bytes across": {f"{PRODUCTS}._LEAST_BYTES": 64},
    "at most 256 threads": {f"{PRODUCTS}._MOST_THREADS": 256},
    "attention unsplit": {f"{DECODE}._UNSPLIT_BYTES": 1 << 20},
    "attention in 4": {f"{DECODE}._MOST_SPLITS": 4},
}
CALLS = 1 if TINY else 300


def measure(changes):
    with ExitStack() as stack:
        for path, value in changes.items():
            module, _, name = f"fuselet.{path}".rpartition(".")
            stack.enter_context(mock.patch.object(importlib.import_module(module), name, value))
        kernel._gemv_kernel.cache_clear()
        jax_style.reseed()
        step = jax_style.WORKLOADS["gpt2_decode"]()
        logits = [np.asarray(step(), np.float32) for _ in range(3)][-1]

    def batch():
        for _ in range(CALLS):
            out = step()
        fl.block_until_ready(out)

    seconds = statistics.median(timeit.repeat(batch, number=1, repeat=5)) / CALLS
    return 1e3 * seconds, len(fl.devices()[0].profile(step)), logits


if __name__ == "__main__":
    os.environ["FUSELET_PLAN_CACHE"] = "0"  # Its key knows nothing of these changes.
    warnings.filterwarnings("ignore", "jit has traced")
    reference = None
    for label, changes in VARIANTS.items():
        milliseconds, steps, logits = measure(changes)
        reference = logits if reference is None else reference
        distance = np.linalg.norm(logits - reference) / np.linalg.norm(reference)
        print(f"{label:20} {milliseconds:8.4f} ms {steps:4} steps  {distance:.3f}", flush=True)
