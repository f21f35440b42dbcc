"""Times attention with FP8 matmuls beside the same call in bfloat16, and checks its result.

A row gives the microseconds in bfloat16 and in FP8 of the forward pass, of its attention kernel
alone, and of both passes. FP8's whole passes include quantising. The error is that of the first
head against the plain composition on the CPU, which rounds alike. It fails if that is over 1%.
"""

import argparse
import sys
import time
import warnings
from functools import partial

import numpy as np

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import quant, random

RECIPES = None, quant.Float8CurrentScaling(fp8_dpa=True)
LIMIT = 0.01
CHECKED_QUERIES = 256

# Batch, length, heads, channels, and whether it is causal.
CASES = [
    (16, 1024, 12, 64, True),
    (4, 4096, 16, 128, True),
    (4, 4096, 16, 128, False),
    (1, 16384, 16, 128, True),
]


def attend(recipe, causal, q, k, v):
    with quant.autocast(recipe, enabled=recipe is not None):
        return quant.attention(q, k, v, causal=causal, align="bottom_right")


def both_passes(forward, q, k, v):
    out, pullback = fl.vjp(forward, q, k, v)
    return pullback(out)


def microseconds(call, repeats):
    def once():
        start = time.perf_counter()
        for _ in range(repeats):
            result = call()
        fl.block_until_ready(result)
        return 1e6 * (time.perf_counter() - start) / repeats

    return min(once() for _ in range(3))


def kernel_microseconds(call):
    steps = fl.devices()[0].profile(call)
    launches = ((step.kernel, spent) for step, spent in steps if hasattr(step, "kernel"))
    return sum(spent for kernel, spent in launches if kernel.slow_to_compile)


def error(out, forward, q, k, v):
    """Scales are powers of two, so a part of the operands rounds as it does within the whole."""
    q, k, v, out = (np.asarray(x[:1, :, :1]) for x in (q, k, v, out))
    with fl.default_device("cpu"):
        expected = np.asarray(forward(q[:, -CHECKED_QUERIES:], k, v), np.float64)
    found = out[:, -CHECKED_QUERIES:].astype(np.float64)
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shape", type=int, nargs=4, help="one causal case in place of the usual")
    parser.add_argument("--repeats", type=int, default=20)
    args = parser.parse_args()
    if fl.default_backend() != "gpu":
        sys.exit("This benchmark needs a GPU.")
    warnings.filterwarnings("ignore", "jit has traced")  # Each case is a program of its own.
    print(f"{fl.devices()[0].device_kind:<28}{'forward':>22}{'its kernel':>22}{'both':>22}  error")
    errors = []
    for *shape, causal in [(*args.shape, True)] if args.shape else CASES:
        operands = [random.normal(random.key(n), shape).astype(jnp.bfloat16) for n in range(3)]
        times = []
        for recipe in RECIPES:
            forward = partial(attend, recipe, causal)
            calls = [
                partial(fl.jit(f), *operands) for f in (forward, partial(both_passes, forward))
            ]
            one, two = (microseconds(call, args.repeats) for call in calls)
            times.append((one, kernel_microseconds(calls[0]), two))
        errors.append(error(calls[0](), forward, *operands))
        pairs = (f"{a:8.0f}{b:8.0f} {a / b:4.2f}x" for a, b in zip(*times, strict=True))
        name = f"{'x'.join(map(str, shape))} {'causal' if causal else 'full'}"
        print(f"{name:<28}{''.join(pairs)} {errors[-1]:.4f}", flush=True)
    return int(not all(found <= LIMIT for found in errors))


if __name__ == "__main__":
    sys.exit(main())
