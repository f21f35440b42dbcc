"""The events of one profile, summed into a table or a dict, or written out as a trace."""

from __future__ import annotations

import json
import math
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any

from fuselet._cuda.memory.allocator import readable
from fuselet.profiler._events import Event, now
from fuselet.profiler._monitor import records
from fuselet.profiler._table import table


def _total(events: Iterable[Event]) -> float:
    return sum(event.duration for event in events)


def _grouped(events: Iterable[Event], key: Callable[[Event], Hashable]) -> list[list[Event]]:
    """The groups, slowest first."""
    groups: dict[Hashable, list[Event]] = defaultdict(list)
    for event in events:
        groups[key(event)].append(event)
    return sorted(groups.values(), key=_total, reverse=True)


def _by_line(events: Iterable[Event]) -> list[list[Event]]:
    return _grouped(events, lambda event: (event.name, event.source))


def _times(group: list[Event]) -> tuple[str, ...]:
    return f"{_total(group):.1f}", str(len(group)), f"{_total(group) / len(group):.1f}"


def _work_table(events: list[Event], limit: int | None) -> list[str]:
    whole, groups = _total(events), _by_line(events)
    rows = [["share", "total us", "calls", "mean us", "bytes", "GB/s", "floor", "name", "source"]]
    for group in groups[:limit]:
        total, nbytes = _total(group), sum(event.bytes for event in group)
        share, rate = total / whole if whole else 0, nbytes / total / 1e3 if total else 0
        floor = sum(event.floor for event in group) / total if total else 0
        sizes = readable(nbytes // len(group)), f"{rate:.0f}", f"{floor:.0%}" if floor else ""
        rows.append([f"{share:.1%}", *_times(group), *sizes, group[0].name, group[0].source])
    rest = groups[len(rows) - 1 :]
    return [
        f"{events[0].track}: {whole:.1f} us in {len(events)} kernels and copies",
        *table(rows, ">>>>>>><<"),
        *([f"and {sum(map(_total, rest)):.1f} us in {len(rest)} more rows"] if rest else []),
    ]


def _region_table(events: list[Event]) -> list[str]:
    rows = [(*_times(each), each[0].name, each[0].source) for each in _by_line(events)]
    return table([("total us", "calls", "mean us", "region", "source"), *rows], ">>><<")


class Profile:
    """What was timed in a `with profile()` block."""

    def __init__(self) -> None:
        self.events: list[Event] = []  # In the order in which they ended.
        self._start, self._end = now(), math.inf
        self.graph_hits = self.graph_misses = 0  # Counted when the block ends.

    def reset(self) -> None:
        """Forget what has been timed so far, such as a first call that had to compile."""
        self.events.clear()
        self._start = now()
        self.graph_hits = self.graph_misses = 0

    def report(self, limit: int | None = 30) -> str:
        """A table for each device, of its `limit` slowest kernels by line, and one of regions."""
        if limit is not None and limit < 0:
            raise ValueError(f"limit is a number of rows or None, not {limit}.")
        work = [event for event in self.events if event.kind != "region"]
        parts = [_work_table(events, limit) for events in _grouped(work, lambda x: x.track)]
        if regions := [event for event in self.events if event.kind == "region"]:
            parts.append(_region_table(regions))
        if self.graph_hits or self.graph_misses:
            parts.append([f"CUDA graphs: {self.graph_hits} hits, {self.graph_misses} misses"])
        return "\n\n".join(map("\n".join, parts)) or "Nothing was timed."

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """By name, slowest first: `kind`, `calls`, `total_us`, `mean_us`, `bytes` and `sources`.

        A kernel that has the name of a region is listed as "NAME (kernel)".
        """
        labels = {event.name for event in self.events if event.kind == "region"}
        summary = {}
        for group in _grouped(self.events, lambda event: (event.kind, event.name)):
            kind, name = group[0].kind, group[0].name
            summary[f"{name} ({kind})" if kind != "region" and name in labels else name] = {
                "kind": kind,
                "calls": len(group),
                "total_us": _total(group),
                "mean_us": _total(group) / len(group),
                "bytes": sum(event.bytes for event in group),
                "sources": list(dict.fromkeys(x.source for x in group if x.source)),
            }
        return summary

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a timeline in the JSON format that Perfetto and chrome://tracing open."""
        entries = [{"pid": os.getpid(), **entry} for entry in self._trace_entries()]
        Path(path).write_text(json.dumps({"traceEvents": entries}, allow_nan=False))

    def _trace_entries(self) -> Iterator[dict[str, Any]]:
        for tid, events in enumerate(_grouped(self.events, lambda event: event.track), 1):
            yield {"ph": "M", "tid": tid, "name": "thread_name", "args": {"name": events[0].track}}
            for kind, name, _, source, start, duration, nbytes, kernel, _ in events:
                details = {"source": source, "bytes": nbytes, "kernel": kernel}
                # Round here, or a viewer's own rounding would make neighbouring events overlap.
                first, last = (round(at - self._start, 3) for at in (start, start + duration))
                span = {"ts": first, "dur": round(last - first, 3)}
                yield {"ph": "X", "tid": tid, "cat": kind, "name": name, **span, "args": details}
        for at, values in records:
            for name, x in values.items():
                if self._start <= at <= self._end and x is not None and math.isfinite(x):
                    yield {"ph": "C", "name": name, "ts": at - self._start, "args": {"value": x}}

    __str__ = report
