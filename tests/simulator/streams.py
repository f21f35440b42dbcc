"""Streams, events and graphs. Work runs the moment it is queued, unless it is being captured.

A missing wait between two streams therefore goes unnoticed, but the rules of capture are enforced.
"""

import ctypes
import itertools
import threading
import time
from dataclasses import dataclass, field

from simulator.errors import require


@dataclass(eq=False)
class _Graph:
    is_body: bool = False
    nodes: list = field(default_factory=list)  # Pairs of a kind and a function that does the work.
    origin: int = 0  # The stream that began the capture.
    thread: int = 0

    @property
    def kinds(self):
        return [kind for kind, _ in self.nodes]

    def run(self):
        for _, work in self.nodes:
            work()


@dataclass
class _Event:
    timed: bool
    seconds: float = 0.0
    capture: tuple | None = None


class Streams:
    """The part of the driver that orders work."""

    def __init__(self):
        self._handles = itertools.count(16)
        self._events, self.graphs, self.executables, self._conditions = {}, {}, {}, {}
        # For each capturing stream, its graph, and a bit for every node that its work follows.
        self._captures = {}

    def _register(self, table, value):
        handle = next(self._handles)
        table[handle] = value
        return handle

    def enqueue(self, stream, kind, work):
        if stream not in self._captures:
            work()
            return
        graph, follows = self._captures[stream]
        self._captures[stream] = graph, follows | 1 << len(graph.nodes)
        graph.nodes.append((kind, work))

    def graph_of(self, stream):
        """The graph that a stream captures into, if any."""
        return self._captures.get(stream, (None, 0))[0]

    def forbid_in_capture(self, action):
        threads = [graph.thread for graph, _ in list(self._captures.values())]
        require(threading.get_ident() not in threads, f"cannot {action} while capturing")

    def create_stream(self):
        return next(self._handles)

    def synchronize(self, stream):
        self.forbid_in_capture("synchronize")
        require(stream not in self._captures, "cannot synchronize a stream that is capturing")

    def synchronize_all(self):
        require(not self._captures, "cannot synchronize the device while capturing")

    def create_event(self, timed=False):
        return self._register(self._events, _Event(timed))

    def record(self, event, stream):
        self._events[event].seconds = time.perf_counter()
        self._events[event].capture = self._captures.get(stream)

    def wait(self, stream, event):
        if self._events[event].capture is None:
            recorded = self._events[event].seconds > 0
            require(not (recorded and stream in self._captures), "a capture waits for outside work")
            return
        graph, follows = self._events[event].capture
        require(graph.origin, "the event belongs to a capture that has ended")
        own_graph, own_follows = self._captures.get(stream, (graph, 0))
        require(own_graph is graph, "a wait would merge two captures")
        self._captures[stream] = graph, follows | own_follows

    def has_happened(self, event):
        self.synchronize_event(event)
        return True

    def synchronize_event(self, event):
        self.forbid_in_capture("ask about an event")
        require(self._events[event].capture is None, "the event was last recorded in a capture")

    def microseconds(self, start, end):
        events = self._events[start], self._events[end]
        require(all(e.timed and e.seconds and not e.capture for e in events), "untimed events")
        return 1e6 * (events[1].seconds - events[0].seconds)

    def begin_capture(self, stream, body=0):
        require(stream > 1 and stream not in self._captures, "this stream cannot begin a capture")
        graph = self.graphs.pop(body) if body else _Graph()
        graph.origin, graph.thread = stream, threading.get_ident()
        self._captures[stream] = graph, 0

    def end_capture(self, stream):
        require(stream in self._captures, "the stream is not capturing")
        graph, follows = self._captures[stream]
        require(graph.origin == stream, "a capture must end on the stream that began it")
        graph.origin = 0
        self._captures = {key: got for key, got in self._captures.items() if got[0] is not graph}
        require(follows.bit_count() == len(graph.nodes), "a stream did not rejoin the capture")
        return self._register({} if graph.is_body else self.graphs, graph)

    def create_condition(self, stream):
        require(stream in self._captures, "the stream is not capturing")
        value = ctypes.c_uint32(0)
        self._conditions[ctypes.addressof(value)] = value
        return ctypes.addressof(value)

    def add_conditional(self, stream, condition, branches):
        require(condition in self._conditions, "a condition serves exactly one node")
        value = self._conditions.pop(condition)
        bodies = [_Graph(is_body=True) for _ in range(branches or 1)]

        def loop():
            while value.value:
                bodies[0].run()

        def choose():
            if value.value < branches:
                bodies[value.value].run()

        self.enqueue(stream, ("conditional", branches), loop if branches is None else choose)
        return [self._register(self.graphs, body) for body in bodies]

    def clear_first(self, graph, start, nbytes):
        require(graph in self.graphs, "only a finished graph can lose nodes")

    def instantiate(self, graph):
        return self._register(self.executables, self.graphs[graph])

    def update(self, executable, graph):
        alike = self.executables[executable].kinds == self.graphs[graph].kinds
        if alike:
            self.executables[executable] = self.graphs[graph]
        return alike

    def launch_graph(self, executable, stream):
        require(stream not in self._captures, "cannot launch a graph into a capture")
        self.executables[executable].run()

    def destroy_graph(self, graph):
        del self.graphs[graph]

    def destroy_executable(self, executable):
        del self.executables[executable]
