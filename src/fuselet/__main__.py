"""Run a JAX program on fuselet, or check the installation.

usage: python -m fuselet script.py [arguments]   run a script in which `import jax` gives fuselet
       python -m fuselet -m module [arguments]   the same for a module
       python -m fuselet                         show versions and devices, and run a self-test

--fp8 before the script or -m runs its large matmuls in FP8.
"""

from __future__ import annotations

import os
import platform
import runpy
import sys

import numpy as np

import fuselet
from fuselet import compat
from fuselet import numpy as xp
from fuselet._api import installation
from fuselet.quant._context import autocast_process


def _self_test() -> float:
    """The error of a compiled gradient, which needs a GEMM, a pointwise kernel and a reduction."""
    x, w = np.random.default_rng(0).normal(size=(2, 64, 64)).astype(np.float32) / 8
    with fuselet.default_matmul_precision("highest"):
        gradient = fuselet.jit(fuselet.grad(lambda w, x: xp.sum(xp.tanh(x @ w))))(w, x)
    return float(np.abs(np.asarray(gradient) - x.T @ (1 - np.tanh(x @ w) ** 2)).max())


def _report() -> None:
    print(f"fuselet {fuselet.__version__} on Python {platform.python_version()}")
    print(*installation.versions()[1:], sep="\n")
    try:
        print(*installation.device_lines(), sep="\n")
    except RuntimeError as problem:
        sys.exit(str(problem))
    error = _self_test()
    if not error < 1e-4:
        sys.exit(f"self-test FAILED: a gradient differs from NumPy's by {error:.3g}")
    print("self-test passed")


def _main(arguments: list[str]) -> None:
    match arguments:
        case []:
            _report()
        case ["-h" | "--help", *_]:
            print(__doc__)
        case ["--fp8", _, *_]:
            autocast_process()
            _main(arguments[1:])
        case ["-m", module, *_]:
            compat.alias_jax()
            sys.argv = arguments[1:]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *_] if os.path.exists(script):
            compat.alias_jax()
            sys.argv = arguments
            sys.path.insert(0, os.path.dirname(os.path.abspath(script)))
            runpy.run_path(script, run_name="__main__")
        case _:
            sys.exit(f"fuselet: {arguments[0]} is not a file.\n\n{__doc__}")


if __name__ == "__main__":
    _main(sys.argv[1:])
