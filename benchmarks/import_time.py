"""How much `import fuselet.numpy` adds to NumPy's import. It fails at 150 ms, or if CUDA loads."""

import compileall
import statistics
import subprocess
import sys
from pathlib import Path

import fuselet

LIMIT_MS = 150
RUNS = 11
PROGRAM = """
import sys, time, numpy
start = time.perf_counter()
import fuselet.numpy
elapsed = time.perf_counter() - start
assert not {"cuda", "scipy", "fuselet._cuda"} & set(sys.modules)
print(1e3 * elapsed)
"""


def main() -> None:
    # An installed package has bytecode, even where PYTHONDONTWRITEBYTECODE is set.
    compileall.compile_dir(Path(fuselet.__file__).parent, quiet=1)
    times = [float(subprocess.check_output([sys.executable, "-c", PROGRAM])) for _ in range(RUNS)]
    median = statistics.median(times)
    print(f"import fuselet.numpy: median {median:.0f} ms, best {min(times):.0f} ms, of {RUNS} runs")
    sys.exit(median >= LIMIT_MS)


if __name__ == "__main__":
    main()
