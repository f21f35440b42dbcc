"""Turn the yardstick's results into the table and the chart of docs/performance.md.

run.py --json results.json
report.py results.json --chart docs/speed.svg
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt

LIBRARIES = {"fuselet": "fuselet", "jax": "JAX", "torch": "PyTorch"}


def by_workload(rows):
    """The timed rows of each workload that fuselet and a peer both ran."""
    found = defaultdict(dict)
    for row in rows:
        if "ms" in row:
            found[row["name"]][row["lib"]] = row
    return {name: runs for name, runs in found.items() if "fuselet" in runs and len(runs) > 1}


def ratio(runs, figure):
    """How many times as fast fuselet is as the faster peer."""
    best = min(run[figure] for library, run in runs.items() if library != "fuselet")
    return best / runs["fuselet"][figure]


def present(workloads):
    """The libraries that ran anything, with their names."""
    ran = {library for runs in workloads.values() for library in runs}
    return {library: name for library, name in LIBRARIES.items() if library in ran}


def table(workloads):
    libraries = present(workloads)
    times = " | ".join(f"{name}, ms" for name in libraries.values())
    yield f"| Workload | {times} | Speed | First call, s | Sooner |"
    yield "| --- |" + " ---: |" * (len(libraries) + 3)
    for name, runs in workloads.items():
        steps = [f"{runs[lib]['ms']:.4g}" if lib in runs else "" for lib in libraries]
        first = f"{runs['fuselet']['first_s']:.2f}", f"{ratio(runs, 'first_s'):.1f}"
        yield "| " + " | ".join([f"`{name}`", *steps, f"{ratio(runs, 'ms'):.2f}", *first]) + " |"


def draw(workloads, path):
    speeds = {name: ratio(runs, "ms") for name, runs in workloads.items()}
    figure, axes = plt.subplots(figsize=(7, 1 + 0.27 * len(speeds)), layout="constrained")
    colours = ["tab:green" if speed >= 1 else "tab:red" for speed in speeds.values()]
    bars = axes.barh(list(speeds), [speed - 1 for speed in speeds.values()], left=1, color=colours)
    axes.bar_label(bars, [f"{speed:.2f}" for speed in speeds.values()], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.set_xlim(min(1, *speeds.values()) / 1.5, max(1, *speeds.values()) * 1.5)
    axes.xaxis.set_major_formatter("{x:g}")
    _, *peers = present(workloads).values()
    axes.set_xlabel(f"Speed relative to {'the faster of ' * (len(peers) > 1)}{' and '.join(peers)}")
    axes.invert_yaxis()
    with plt.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", type=Path)
    parser.add_argument("--chart", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    measured = by_workload(json.loads(arguments.results.read_text()))
    print("\n".join(table(measured)))
    if arguments.chart:
        draw(measured, arguments.chart)
