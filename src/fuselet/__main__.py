"""Run a JAX program on fuselet, or check the installation.

usage: python -m fuselet script.py [arguments]   run a script in which `import jax` gives fuselet
       python -m fuselet -m module [arguments]   the same for a module
       python -m fuselet                         show versions and devices, and run a self-test

options, before the script:
  --nproc N     run it as a job of N ranks: one for each GPU, or on the CPU over MPI
  --all-print   show what every rank prints, and not only rank 0
  --fp8         run its large matmuls in FP8
"""

from __future__ import annotations

import argparse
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


def _run(arguments: list[str], in_fp8: bool) -> None:
    if in_fp8:
        autocast_process()
    compat.alias_jax()
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        sys.path.insert(0, os.path.dirname(os.path.abspath(arguments[0])))
        runpy.run_path(arguments[0], run_name="__main__")


def _parsed(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m fuselet", add_help=False, allow_abbrev=False)
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("--nproc", type=int, default=1)
    parser.add_argument("--all-print", action="store_true")
    parser.add_argument("--fp8", action="store_true")
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("-m", nargs=argparse.REMAINDER, metavar="module")
    parser.add_argument("script", nargs=argparse.REMAINDER)
    options = parser.parse_args(arguments)
    if options.nproc < 1:
        parser.error(f"--nproc must be at least 1, not {options.nproc}")
    return options


def _main(arguments: list[str]) -> None:
    options = _parsed(arguments)
    program = options.script if options.m is None else ["-m", *options.m, *options.script]
    if options.help:
        print(__doc__)
    elif not arguments:
        _report()
    elif not (options.m or (program and os.path.exists(program[0]))):
        problem = f"{program[0]} is not a file" if program else "there is no script to run"
        sys.exit(f"fuselet: {problem}.\n\n{__doc__}")
    elif options.nproc == 1:
        _run(program, options.fp8)
    else:
        from fuselet.parallel._processes import as_rank, run_job

        if not options.as_rank:
            command = [sys.executable, "-m", "fuselet", "--as-rank", *arguments]
            sys.exit(run_job(options.nproc, command))
        with as_rank(options.all_print):
            _run(program, options.fp8)


if __name__ == "__main__":
    _main(sys.argv[1:])
