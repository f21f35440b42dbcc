"""The overheads that only a GPU can measure, each beside the limit that it must stay under.

They cover the first call, a restart, the memory pool, determinism, new lengths, FP8 and host time.
`tests/test_wishes.py` checks the related promises that need no timing. The script fails if a figure
misses its limit. `SIZE=tiny` shrinks the work to fit the simulator, whose times mean nothing.
"""

import argparse
import hashlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import nn, quant
from fuselet._cuda.runtime.autotune import Autotuner

sys.path.append(str(Path(__file__).parents[1] / "yardstick"))
import jax_style
from sizes import GPT2, TINY

STEPS, LENGTHS, CUBE, REPEATS = (2, 3, 128, 2) if TINY else (100, 50, 4096, 50)
MB = 10**6
TIMED_STEPS = 1 if TINY else 20
TIMED_IMPORT = """
import time, numpy
start = time.perf_counter()
import fuselet.numpy
print(1e3 * (time.perf_counter() - start))
"""
numbers = np.random.default_rng(0)


def under(name, figure, limit, unit=""):
    return name, f"{figure:.2f} {unit}", f"under {limit} {unit}", figure < limit


def exactly(name, figure, wanted):
    return name, str(figure), str(wanted), figure == wanted


def normal(*shape, dtype=jnp.float32):
    return fl.device_put(numbers.standard_normal(shape, np.float32).astype(dtype))


def seconds(call):
    start = time.perf_counter()
    fl.block_until_ready(call())
    return time.perf_counter() - start


def repeated(call, count=REPEATS):
    for _ in range(count):
        result = call()
    return result


def microseconds(call):
    """The median of five batches of calls, after one that compiles and records."""
    times = [seconds(lambda: repeated(call)) for _ in range(6)]
    return statistics.median(times[1:]) / REPEATS * 1e6


def in_place(function, state, *arguments):
    """A call that hands each result to the next call, as a training loop does."""
    compiled = fl.jit(function, donate_argnums=0)

    def call():
        nonlocal state
        state = compiled(state, *arguments)
        return state

    return call


def start(child, **variables):
    """Run this script again, in the way that it was started, which may be on the simulator."""
    command = [sys.executable, *sys.orig_argv[1:], "--child", child.__name__]
    return subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE)


def result_of(process):
    printed = process.communicate()[0]
    if process.returncode:
        sys.exit(f"{process.args[-1]} failed with status {process.returncode}.")
    return json.loads(printed)


def counted(owner, name):
    original = getattr(owner, name)
    return mock.patch.object(owner, name, autospec=True, side_effect=original)


def first_step():
    compiler = type(fl.devices()[0].compiler)
    with counted(compiler, "compile") as compiles, counted(Autotuner, "_fastest") as tunings:
        step = jax_style.gpt2_train()
        return seconds(step), compiles.call_count, tunings.call_count


def trained_bits():
    fl.config.update("deterministic", True)
    step = jax_style.gpt2_train()
    for _ in range(STEPS):
        results = step()
    leaves = (np.asarray(leaf).tobytes() for leaf in fl.tree.leaves(results))
    return hashlib.sha1(b"".join(leaves)).hexdigest()


def step_milliseconds(deterministic):
    fl.config.update("deterministic", deterministic)
    step = jax_style.gpt2_train()
    seconds(lambda: repeated(step, 4))
    return 1e3 * seconds(lambda: repeated(step, TIMED_STEPS)) / TIMED_STEPS


def pool():
    """It comes first, while this process has done nothing else."""
    reserved = lambda: fl.devices()[0].memory_stats()["bytes_reserved"] / MB
    small = fl.block_until_ready(jnp.ones(MB // 4) + 1)
    yield under("the pool after a 1 MB array", reserved(), 64, "MB")
    jnp.tile(small, 80).block_until_ready().delete()
    fl.devices()[0].empty_cache()
    yield under("the pool after 80 MB more and empty_cache()", reserved(), 64, "MB")


def compiling():
    with tempfile.TemporaryDirectory() as folder:
        caches = {"FUSELET_CACHE_DIR": folder, "CUDA_CACHE_PATH": folder + "/driver"}
        cold, warm = (result_of(start(first_step, **caches)) for _ in range(2))
    yield under(f"the first step of {GPT2.layers} layers, with empty caches", cold[0], 10, "s")
    yield exactly(f"NVRTC calls of a second process (the first: {cold[1]})", warm[1], 0)
    yield exactly(f"tuning runs of a second process (the first: {cold[2]})", warm[2], 0)


def determinism():
    together = [start(trained_bits) for _ in range(2)]  # They also share the card.
    digests = set(map(result_of, together))
    yield exactly(f"different results of two processes after {STEPS} steps", len(digests) - 1, 0)
    plain, fixed = map(step_milliseconds, (False, True))
    name = f"a deterministic step of GPT-2: {fixed:.2f} ms, default {plain:.2f}"
    yield name, f"{fixed / plain - 1:+.1%}", "none", True
    tokens = GPT2.batch * GPT2.seq
    cases = {
        "embedding rows": (numbers.integers(GPT2.vocab, size=tokens), GPT2.width),
        "rows by Zipf's law": (numbers.zipf(1.2, tokens) % GPT2.vocab, GPT2.width),
        "single numbers": (numbers.integers(GPT2.vocab, size=64 * tokens), 1),
    }
    for name, (ids, width) in cases.items():
        arguments, times = (jnp.asarray(ids), normal(len(ids), width)), []
        for deterministic in True, False:
            fl.config.update("deterministic", deterministic)
            add = lambda table, ids, rows: table.at[ids].add(rows)
            times.append(microseconds(in_place(add, jnp.zeros((GPT2.vocab, width)), *arguments)))
        name = f"scatter-add of {name}: {times[0]:.0f} us, atomic {times[1]:.0f}"
        yield under(name, times[0] / times[1], 2, "times")


def lengths():
    @fl.jit(inline=True)
    def block(weights, x, known):
        options = {"is_causal": True, "key_value_seq_lengths": known}
        return jax_style.gpt2_block(
            weights, x, lambda *qkv: nn.dot_product_attention(*qkv, **options)
        )

    def milliseconds(length, known):
        x, known = normal(4, length, GPT2.width, dtype=jnp.bfloat16), np.full(4, known, np.int32)
        fl.block_until_ready(x)
        return 1e3 * seconds(lambda: block(weights, x, known))

    weights = fl.block_until_ready(jax_style.gpt2_params()["blocks"][0])
    warm_up, *new = numbers.permutation(np.arange(GPT2.seq // 8, GPT2.seq))[: 1 + LENGTHS].tolist()
    # Long sequences get GEMMs with fused epilogues, so each end of the range compiles once.
    for length in GPT2.seq // 8 - 1, GPT2.seq, warm_up:
        milliseconds(length, length)
    times = [milliseconds(length, length) for length in new]
    name = f"the slowest of {LENGTHS} new lengths (median {statistics.median(times):.0f} ms)"
    yield under(name, max(times), 100, "ms")
    before = block.trace_count
    for known in range(1, 6):
        milliseconds(warm_up, known)
    yield exactly("traces for new key_value_seq_lengths", block.trace_count - before, 0)


def fp8():
    x, weight = (normal(CUBE, CUBE, dtype=jnp.bfloat16) for _ in range(2))
    plain = fl.jit(lambda x, weight: x @ weight.T)
    scaled = fl.jit(quant.autocast(quant.Float8CurrentScaling())(lambda *xs: quant.linear(*xs)))
    narrow, wide = microseconds(lambda: scaled(x, weight)), microseconds(lambda: plain(x, weight))
    name = f"a {CUBE}-cube with its casts: FP8 {narrow:.0f} us, bfloat16 {wide:.0f}"
    yield under(name, narrow / wide, 1, "times")


def host_time():
    command = [sys.executable, "-c", TIMED_IMPORT]
    with tempfile.TemporaryDirectory() as folder:  # An installed package has bytecode.
        variables = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        times = [float(subprocess.check_output(command, env=variables)) for _ in range(6)]
    yield under("what import fuselet.numpy adds", statistics.median(times[1:]), 150, "ms")
    for leaves, limit in (2, 30), (300, 300):
        state = {f"leaf{n}": normal(8) for n in range(leaves)}
        call, times = in_place(lambda state: fl.tree.map(lambda x: x + 1, state), state), []
        for _ in range(6):
            begin = time.perf_counter()
            result = repeated(call)
            times.append((time.perf_counter() - begin) / REPEATS * 1e6)
            fl.block_until_ready(result)
        name = f"host time of a jit call that updates {leaves} leaves"
        yield under(name, statistics.median(times[1:]), limit, "us")


CHECKS = {x.__name__: x for x in (pool, compiling, determinism, lengths, fp8, host_time)}
CHILDREN = {x.__name__: x for x in (first_step, trained_bits)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=CHECKS)
    parser.add_argument("--child", choices=CHILDREN, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        return print(json.dumps(CHILDREN[args.child]()))
    if fl.devices()[0].platform != "gpu":
        sys.exit("This needs a GPU, or: SIZE=tiny PYTHONPATH=tests python -m simulator " + __file__)
    print(f"On {fl.devices()[0].device_kind}")
    missed = 0
    for check in (check for name, check in CHECKS.items() if name in args.only):
        for name, figure, limit, holds in check():
            print(f"{name:<64}{figure:<13}{limit:<15}{'ok' if holds else 'MISSED'}", flush=True)
            missed += not holds
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
