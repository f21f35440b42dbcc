"""Checks and times `gpt2_decode` with and without the GEMV kernels, and with other thresholds.

A row gives the milliseconds of a token, the steps of the plan, and the distance of the logits from
those of the first row, relative to their norm. Rounding to bfloat16 gives about 0.01.
"""

import os
import statistics
import sys
import timeit
import warnings
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np

import fuselet as fl

sys.path.append(str(Path(__file__).parents[1] / "yardstick"))
import jax_style
from sizes import TINY

SHAPES, DECODE = "fuselet._cuda.codegen.gemv.shapes", "fuselet._cuda.kernels.attention.decode"
# A plain name is a field of `Tuning`. A dotted name is a constant or a function to replace.
VARIANTS = {
    "default": {},
    "no GEMV kernels": {"gemv_min_k": 1 << 30},
    "no early loads": {"fuselet._cuda.backend.CudaBackend.link": lambda *_: None},
    "no prologues": {"gemv_prologue_max_elements": 0},
    "4 loads in flight": {f"{SHAPES}._STEPS": 4},
    "12 loads in flight": {f"{SHAPES}._STEPS": 12},
    "16-byte segments": {f"{SHAPES}._LEAST_BYTES": 16},
    "64-byte segments": {f"{SHAPES}._LEAST_BYTES": 64},
    "at most 256 threads": {f"{SHAPES}._MOST_THREADS": 256},
    "attention unsplit": {"decode_unsplit_bytes": 1 << 20},
    "attention in 4": {f"{DECODE}._MOST_SPLITS": 4},
}
CALLS = 1 if TINY else 300


@contextmanager
def changed(target, changes):
    """Apply a variant, and yield its target. Kernels are cached by target, so none is reused."""
    fields = {name: value for name, value in changes.items() if "." not in name}
    with ExitStack() as stack:
        for path in changes.keys() - fields.keys():
            stack.enter_context(mock.patch(path, changes[path]))
        yield replace(target, tuning=replace(target.tuning, **fields))


def measure(changes):
    device = fl.devices()[0]
    with changed(device.target, changes) as target, mock.patch.object(device, "target", target):
        jax_style.reseed()
        step = jax_style.gpt2_decode()
        logits = [np.asarray(step(), np.float32) for _ in range(3)][-1]

    def batch():
        for _ in range(CALLS):
            out = step()
        fl.block_until_ready(out)

    seconds = statistics.median(timeit.repeat(batch, number=1, repeat=5)) / CALLS
    return 1e3 * seconds, len(device.profile(step)), logits


if __name__ == "__main__":
    os.environ["FUSELET_PLAN_CACHE"] = "0"  # Its key does not cover the replaced constants.
    warnings.filterwarnings("ignore", "jit has traced")
    reference = None
    for label, changes in VARIANTS.items():
        milliseconds, steps, logits = measure(changes)
        reference = logits if reference is None else reference
        distance = np.linalg.norm(logits - reference) / np.linalg.norm(reference)
        print(f"{label:20} {milliseconds:8.4f} ms {steps:4} steps  {distance:.3f}", flush=True)
