"""A long run of the fuzzer: `PYTHONPATH=tests python -m fuzzing FIRST COUNT [--simulate|--jax]`."""

import argparse
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from fuzzing.campaign import check_cases, outcomes
from fuzzing.cases import STEPS

CHUNK = 200  # The most cases for one process. Its kernels stay loaded until it ends.


def parsed():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--workers", type=int, default=1, help="how many processes run at once")
    parser.add_argument("--patience", type=float, default=300, help="seconds until a case has hung")
    parser.add_argument(
        "--ending", choices=STEPS, metavar="STEP", help="add this step to each case"
    )
    parser.add_argument("--layers", action="store_true", help="repeat each case in a deep model")
    backends = parser.add_mutually_exclusive_group()
    backends.add_argument("--simulate", action="store_true", help="use a simulated GPU")
    backends.add_argument("--jax", action="store_true", help="hold the NumPy backend against JAX")
    simulated = parser.add_argument_group("the simulated GPU")
    simulated.add_argument("--architecture", type=int, default=90, choices=(80, 89, 90, 100))
    simulated.add_argument("--reverse", action="store_true", help="run threads last to first")
    options = parser.parse_args()
    if min(options.count, options.workers) < 1 or options.first < 0:
        parser.error("the count and --workers must be positive, and the first case not negative")
    return options


def main():
    options = parsed()
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # Workers would fight over the cores.
    numbers = range(options.first, options.first + options.count)
    size = min(CHUNK, -(-options.count // options.workers))
    done, failed = set(), set()

    def run(chunk):
        for number, problem in outcomes(chunk, options, check_cases):
            done.add(number)
            if problem:
                failed.add(number)
                print(f"Case {number} fails: {problem}\n", flush=True)
        totals = f"{len(done)} programs, {len(failed)} failures"
        print(f"Cases {chunk[0]} to {chunk[-1]} are done. In all: {totals}", flush=True)

    with ThreadPoolExecutor(options.workers) as pool:
        list(pool.map(run, [numbers[at : at + size] for at in range(0, len(numbers), size)]))
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
