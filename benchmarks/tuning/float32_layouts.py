"""Times `x.T @ y` in TF32 as it is, and after a transposed copy of its smaller operand.

A row gives M, K and N, and the microseconds of a call in each way, with the copy.
"""

import timeit
from dataclasses import replace

import fuselet as fl
from fuselet._cuda.backend import compile_program

SIZES = [
    *[(512, 16_384, n) for n in (512, 1024, 2048)],
    *[(1024, 8192, n) for n in (1024, 4096, 32_000)],
    *[(128, 32_768, 4096), (768, 16_384, 768), (2048, 1024, 2048), (4096, 4096, 4096)],
]
VARIANTS = {"as it is": 2**62, "with a copy": 1}
CALLS = 20


def plans(sizes, target):
    m, k, n = sizes
    types = (fl.ShapeDtypeStruct((k, side), "float32") for side in (m, n))
    program = fl.jit(lambda x, y: x.T @ y).trace(*types)._program
    for label, least in VARIANTS.items():
        tuning = replace(target.tuning, float32_transpose_min_results=least)
        yield label, compile_program(program, {}, replace(target, tuning=tuning))


def microseconds(run, arguments):
    batch = lambda: fl.block_until_ready([run(arguments) for _ in range(CALLS)])
    return 1e6 * min(timeit.repeat(batch, number=1, repeat=4)) / CALLS


if __name__ == "__main__":
    device = fl.devices()[0]
    for m, k, n in SIZES:
        operands = [fl.random.normal(fl.random.key(side), (k, side)) for side in (m, n)]
        each = plans((m, k, n), device.target)
        times = (f"{label} {microseconds(device.load(x), operands):7.1f}" for label, x in each)
        print(f"{m:5} {k:6} {n:6}", *times, sep="  ", flush=True)
