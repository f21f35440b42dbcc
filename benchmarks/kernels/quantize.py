"""How fast the quantisers move their bytes, as a share of a plain copy's rate.

The bytes are the input and the results, once each. Where a scale needs the whole tensor's amax
first, the input counts twice. It fails if a block quantiser is below 70%.
"""

import argparse
import sys
import time
import warnings

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import quant, random

LEAST = 0.7
REPEATS = 30


def by(quantizer, **options):
    return lambda x: quant.quantize(x, quantizer, **options)


def both(quantizer):
    return lambda x: quant.quantize_both(x, quantizer)


# The function, how often it must read its input, and whether it is held to `LEAST`.
CASES = {
    "copy": (jnp.negative, 1, False),
    "fused_relu2_quantize": (lambda x: quant.fused_relu2_quantize(x, 64.0), 1, True),
    "FP8 1x128": (by(quant.Float8BlockQuantizer()), 1, True),
    "FP8 128x128": (by(quant.Float8BlockQuantizer(block=(128, 128))), 1, True),
    "MXFP8": (by(quant.MXFP8Quantizer()), 1, True),
    "NVFP4, given multiplier": (by(quant.NVFP4Quantizer(), multiplier=400.0), 1, True),
    "NVFP4": (by(quant.NVFP4Quantizer()), 2, True),
    "NVFP4 16x16": (by(quant.NVFP4Quantizer((16, 16))), 2, True),
    "NVFP4, Hadamard": (by(quant.NVFP4Quantizer(rht=True)), 2, False),
    "FP8 current, both ways": (both(quant.Float8CurrentScalingQuantizer()), 2, False),
    "FP8 1x128, both ways": (both(quant.Float8BlockQuantizer()), 1, False),
    "FP8 128x128, both ways": (both(quant.Float8BlockQuantizer(block=(128, 128))), 1, False),
    "MXFP8, both ways": (both(quant.MXFP8Quantizer()), 1, False),
    "NVFP4, both ways": (both(quant.NVFP4Quantizer()), 2, False),
    "NVFP4 16x16, both ways": (both(quant.NVFP4Quantizer((16, 16))), 2, False),
    "FP8 1x128, columnwise": (by(quant.Float8BlockQuantizer(), axis=0), 1, False),
    "FP8 128x128, columnwise": (by(quant.Float8BlockQuantizer(block=(128, 128)), axis=0), 1, False),
    "MXFP8, columnwise": (by(quant.MXFP8Quantizer(), axis=0), 1, False),
    "NVFP4, columnwise": (by(quant.NVFP4Quantizer(), axis=0), 2, False),
    "NVFP4 16x16, columnwise": (by(quant.NVFP4Quantizer((16, 16)), axis=0), 2, False),
    "NVFP4, Hadamard, columnwise": (by(quant.NVFP4Quantizer(rht=True), axis=0), 2, False),
}


def seconds(function, x, repeats):
    start = time.perf_counter()
    for _ in range(repeats):
        result = function(x)
    fl.block_until_ready(result)
    return (time.perf_counter() - start) / repeats


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shape", type=int, nargs=2, default=(32768, 4096))
    parser.add_argument("--repeats", type=int, default=REPEATS)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "jit has traced")  # Each case is a program of its own.
    x, rates = random.normal(random.key(0), args.shape).astype(jnp.bfloat16), {}
    print(f"bfloat16 {x.shape} on {fl.devices()[0].device_kind}")
    for name, (function, readings, _) in CASES.items():
        compiled = fl.jit(function)
        moved = readings * x.nbytes + sum(leaf.nbytes for leaf in fl.tree.leaves(compiled(x)))
        best = min(seconds(compiled, x, args.repeats) for _ in range(3))
        rates[name] = moved / best
        share = rates[name] / rates["copy"]
        print(f"{name:<28}{best * 1e6:9.0f} us{rates[name] / 1e9:8.0f} GB/s{share:6.0%}")
    return int(any(rates[name] < LEAST * rates["copy"] for name in CASES if CASES[name][2]))


if __name__ == "__main__":
    sys.exit(main())
