"""Ordinary idioms whose plans could take far more memory, traffic or time than the job needs.

They need no GPU: `explain` plans for an H100 from shapes alone.
"""

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import lax

MIB = 2**20


def spec(*shape, dtype="float32"):
    return fl.ShapeDtypeStruct(shape, dtype)


def plan(function, *args, donate=()):
    return fl.profiler.explain(fl.jit(function, donate_argnums=donate), *args)


def test_a_scan_counts_the_bytes_that_each_step_reads():
    def total(xs):
        return lax.scan(lambda c, x: (jnp.tanh(c + x), None), xs[0], xs)[0]

    assert plan(total, spec(512, 8192)).bytes_moved < 64 * MIB
