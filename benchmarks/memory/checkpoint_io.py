"""The host memory that saving and loading a large safetensors checkpoint of GPU arrays takes.

It samples the resident memory that Linux reports, every 2 ms. On a CPU, real or standing in for a
GPU, the loaded arrays themselves count too.
"""

import argparse
import re
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import io

LIMIT_GB = 1.5
LEAVES = 20


def resident_gb():
    return int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9


@contextmanager
def measured(name, extras):
    start, samples, done = time.perf_counter(), [resident_gb()], threading.Event()

    def watch():
        while not done.wait(0.002):
            samples.append(resident_gb())

    threading.Thread(target=watch, daemon=True).start()
    yield
    done.set()
    extras.append(max(*samples, resident_gb()) - samples[0])
    print(f"{name}: {time.perf_counter() - start:.1f} s, {extras[-1]:.2f} GB of extra host memory")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gigabytes", type=float, default=5.0)
    parser.add_argument("--folder", help="where to put the file for the time being")
    args = parser.parse_args()
    size, extras = int(args.gigabytes * 1e9 / 4 / LEAVES), []
    make = fl.jit(lambda shift: jnp.sin(jnp.arange(size) % 1000 + shift))
    tree = fl.block_until_ready([make(float(n)) for n in range(LEAVES)])
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        path = Path(folder, "checkpoint.safetensors")
        with measured("save", extras):
            io.save_checkpoint(path, tree)
        with measured("load", extras):
            loaded = fl.block_until_ready(io.load_checkpoint(path, tree)[0])
        same = all(map(jnp.array_equal, loaded, tree))
        print(f"file: {path.stat().st_size / 1e9:.2f} GB in {LEAVES} arrays; equal: {same}")
    return int(not same or max(extras) >= LIMIT_GB)


if __name__ == "__main__":
    sys.exit(main())
