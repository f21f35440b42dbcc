"""`lax.ragged_dot` in bfloat16 on uneven groups, against a dense matmul of equal work and JAX.

Each library runs in a process of its own. "backward" is both gradients.
"""

import argparse
import importlib
import json
import subprocess
import sys
import time

import numpy as np

LEAST_RATIO, MOST_ERROR = 0.7, 1e-2


def uneven(groups, tokens):
    """Sizes that are spread exponentially, with one expert empty."""
    random = np.random.default_rng(groups)
    shares = random.exponential(size=groups) * (np.arange(groups) != 1)
    return random.multinomial(tokens, shares / shares.sum()).astype(np.int32)


def milliseconds(library, function, args, seconds):
    def run(count):
        start = time.perf_counter()
        for _ in range(count):
            result = function(*args)
        library.block_until_ready(result)
        return (time.perf_counter() - start) / count

    run(3)
    count = max(1, int(seconds / 3 / run(2)))
    return 1e3 * min(run(count) for _ in range(3))


def error(got, x, weights, dy, sizes):
    """Of the largest group's part of the result and of both gradients, against NumPy."""
    group = int(sizes.argmax())
    rows = slice(sizes[:group].sum(), sizes[: group + 1].sum())
    parts = x[rows], weights[group], dy[rows], got[0][rows], got[1][rows], got[2][group]
    a, w, d, *found = (np.asarray(part).astype(np.float32) for part in parts)
    pairs = zip(found, (a @ w, d @ w.T, a.T @ d), strict=True)
    return max(float(np.linalg.norm(y - want) / np.linalg.norm(want)) for y, want in pairs)


def measure(name, groups, tokens, inputs, outputs, seconds):
    library = importlib.import_module(name)
    xp, shapes = library.numpy, [(tokens, inputs), (groups, inputs, outputs), (tokens, outputs)]
    x, weights, dy = (
        library.random.normal(library.random.key(n), shape, xp.bfloat16)
        for n, shape in enumerate(shapes)
    )
    sizes, results = uneven(groups, tokens), {}
    matmuls = {"ragged": (library.lax.ragged_dot, weights)}
    if name == "fuselet":
        matmuls["dense"] = lambda x, w, sizes: x @ w, weights[0]
    for kind, (matmul, w) in matmuls.items():

        def gradients(x, w, sizes, dy, matmul=matmul):
            return library.vjp(lambda x, w: matmul(x, w, sizes), x, w)[1](dy)

        forward, backward = library.jit(matmul), library.jit(gradients)
        args = x, w, xp.asarray(sizes)
        results[f"{kind} forward"] = milliseconds(library, forward, args, seconds)
        results[f"{kind} backward"] = milliseconds(library, backward, (*args, dy), seconds)
        if kind == "ragged" and name == "fuselet":
            results["error"] = error((forward(*args), *backward(*args, dy)), x, w, dy, sizes)
    return results


def in_process(name):
    command = [sys.executable, __file__, *sys.argv[1:], "--worker", name]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=name == "fuselet")
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--groups", type=int, nargs="+", default=[8, 64])
    parser.add_argument("--shape", type=int, nargs=3, default=[32768, 2048, 4096])
    parser.add_argument("--seconds", type=float, default=0.3, help="for each timing")
    parser.add_argument("--no-jax", action="store_true")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        for groups in args.groups:
            print(json.dumps(measure(args.worker, groups, *args.shape, args.seconds)), flush=True)
        return 0
    ours, theirs, missed = in_process("fuselet"), [] if args.no_jax else in_process("jax"), False
    for k, (groups, times) in enumerate(zip(args.groups, ours, strict=True)):
        for direction in ("forward", "backward"):
            own, dense = times[f"ragged {direction}"], times[f"dense {direction}"]
            peer = theirs[k][f"ragged {direction}"] if k < len(theirs) else float("nan")
            print(
                f"{groups:3} experts {direction:8} {own:7.3f} ms, dense {dense:7.3f} "
                f"({dense / own:.2f} of its speed), JAX {peer:7.3f}, error {times['error']:.1e}"
            )
            missed |= dense / own < LEAST_RATIO or peer < own or not times["error"] < MOST_ERROR
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
