"""Whole programs from many fields, as JAX users write them: `run.py --suite programs`.

fuselet and JAX run this same source. SIZE=tiny shrinks it to run on a CPU.
"""

import importlib

from programs.common import TOLERANCE, WORKLOADS

__all__ = ["TOLERANCE", "WORKLOADS"]

# Importing a module registers its workloads. The order is fixed because it affects the first calls:
# a workload reuses the kernels that earlier ones compiled.
for field in (
    "transformers",
    "sequences",
    "convolutions",
    "optimisers",
    "graphs",
    "loops",
    "science",
):
    importlib.import_module(f"programs.{field}")
