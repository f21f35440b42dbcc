"""No library: JAX in the children of a process, and options as flags of absl."""

import json
import multiprocessing
import sys

import jax
import jax.numpy as jnp


def total(n):
    return float(jnp.arange(n).sum())


if __name__ == "__main__":
    sys.argv += ["--jax_enable_x64", "--mine"]
    jax.config.parse_flags_with_absl()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(json.dumps({"totals": pool.map(total, [3, 5]), "bytes": jnp.ones(1).nbytes}))
