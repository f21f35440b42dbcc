"""Runs the groups of a benchmark in processes of their own.

All workers import and compile at the same time, and then use the GPU one after another. A fault or
a hang loses only the rest of its group. The parent imports no large library, so they start at once.
"""

import faulthandler
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

DEADLINE, PATIENCE = 75, 4  # Seconds for the whole run, and for one measurement.


def wait_for_gpu() -> None:
    """Say that this group is ready, and return when the GPU is its own."""
    print("ready", flush=True)
    sys.stdin.read()


def expect_progress() -> None:
    """Start a watchdog that ends this process unless the function is called again in time."""
    faulthandler.dump_traceback_later(PATIENCE, exit=True)


def _until_ready(worker: Any) -> str:
    """What a worker prints before it is ready, or before it dies."""
    text = ""
    while (line := worker.stdout.readline()) not in ("ready\n", ""):
        text += line
    return text


def main(groups: Iterable[str], run_group: Callable[[str], None]) -> None:
    """Run the groups whose name holds a word of the command line, or else all of them."""
    script, *words = sys.argv
    if words[:1] == ["--group"]:
        faulthandler.dump_traceback_later(DEADLINE, exit=True)
        run_group(words[1])
        sys.stdout.flush()
        os._exit(0)  # Tearing the libraries down would only keep the next group waiting.

    start = time.monotonic()
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    workers = {
        name: subprocess.Popen([sys.executable, script, "--group", name], text=True, **pipes)
        for name in groups
        if not words or any(word in name for word in words)
    }
    early = {name: _until_ready(worker) for name, worker in workers.items()}
    print(f"Ready after {time.monotonic() - start:.0f} s.", flush=True)
    for name, worker in workers.items():
        try:
            output, _ = worker.communicate(timeout=max(start + DEADLINE - time.monotonic(), 1))
        except subprocess.TimeoutExpired:
            worker.kill()
            output, _ = worker.communicate()
        print(output[:900], end="", flush=True)
        if worker.returncode:
            print(f"\n{name} ended with {worker.returncode}: {(early[name] + output[900:])[-500:]}")
