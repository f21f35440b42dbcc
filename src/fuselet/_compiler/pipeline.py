"""The compiler's passes, in order. A program goes in, and a plan of steps and buffers comes out.

1. `rewrites`: channels_last, complex_pairs, algebra, gather_scatter, sparse_updates, the backend's
   early rules, and decomposition. Then chains.
2. `loops`: split_matmul, invariants and sinking. Then the first rules run again.
3. `rewrites` again: needed_rows, stacked_updates, offload, and then the backend's late rules, among
   which are `loop_kernels`, and `loops.as_while`.
4. `lowering`: materialize, bias_folding, layouts, in_place and nodes.
5. `fusion`: fuser, block_reduce, recompute, multi_tensor, gemm_epilogue, gemv and
   small_updates.
6. `scheduling`: order, side_sums, streams and memory. The backend emits each task's steps, and
   control plans the body of each loop or branch with this same pipeline.

In a deep model, `layers` first takes three layers through stages 1 to 5, and copies their tasks.

No pass times anything or remembers an earlier program. So a plan follows from the program, what is
donated, the target and the settings alone.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from fuselet._compiler.backend import Backend, ExternKernel
from fuselet._compiler.fusion.fuser import Fuser, drop_unread
from fuselet._compiler.fusion.gemm_epilogue import fuse_gemm_epilogues, likely_epilogues
from fuselet._compiler.fusion.gemv import fuse_gemvs
from fuselet._compiler.fusion.multi_tensor import fuse_multi_tensor
from fuselet._compiler.fusion.profit import Profit
from fuselet._compiler.fusion.prologue import fuse_prologues
from fuselet._compiler.fusion.reasons import note_reasons
from fuselet._compiler.fusion.recompute import better_choices
from fuselet._compiler.fusion.repeat import RepeatedTask, with_repeats
from fuselet._compiler.fusion.small_updates import fuse_small_updates
from fuselet._compiler.layers.copies import wastes_rows, with_copies
from fuselet._compiler.layers.sample import one_layer
from fuselet._compiler.layers.search import find_layers
from fuselet._compiler.layers.template import Template
from fuselet._compiler.layers.window import Elsewhere, cut_window
from fuselet._compiler.loop_kernels.select import note_loops
from fuselet._compiler.loops import optimize_loops, unroll_limit
from fuselet._compiler.lowering.bias_folding import fold_biases
from fuselet._compiler.lowering.graph import Graph, StridedView, with_own_buffers
from fuselet._compiler.lowering.in_place import plan_overwrites
from fuselet._compiler.lowering.layouts import place_results
from fuselet._compiler.lowering.materialize import choose_materialized
from fuselet._compiler.lowering.nodes import ExternCall, FusionNode, Task, find_work
from fuselet._compiler.plan import GemmStep, Kernel, Plan, Step
from fuselet._compiler.rewrites.algebra import ALGEBRA
from fuselet._compiler.rewrites.chains import with_chains
from fuselet._compiler.rewrites.channels_last import with_channels_last
from fuselet._compiler.rewrites.complex_pairs import COMPLEX_PAIRS
from fuselet._compiler.rewrites.complex_products import COMPLEX_PRODUCTS
from fuselet._compiler.rewrites.gather_scatter import GATHER_SCATTER
from fuselet._compiler.rewrites.needed_rows import keep_needed_rows
from fuselet._compiler.rewrites.offload import plan_round_trips
from fuselet._compiler.rewrites.rewriter import Images, decomposition, rewrite, rewrite_deeply
from fuselet._compiler.rewrites.sparse_updates import onto_addend, sparse_updates
from fuselet._compiler.rewrites.stacked_updates import update_stacks_in_place
from fuselet._compiler.scheduling.control import control_kernel
from fuselet._compiler.scheduling.memory import Assignment, Buffers, lay_out
from fuselet._compiler.scheduling.order import in_order
from fuselet._compiler.scheduling.side_sums import put_sums_beside_gemms
from fuselet._compiler.scheduling.steps import Emitter
from fuselet._compiler.scheduling.streams import busy, overlapped, synchronized
from fuselet._core.collector import collector_paused
from fuselet._core.primitive import Primitive
from fuselet._core.program import Program, Variable
from fuselet._core.types import Type
from fuselet._primitives.constant import Constant

_MOST_REVISIONS = 3  # Each takes as long as lowering and fusing do.
_LEAST_WORK_PER_GUESS = 32  # With fewer nodes for each distinct GEMM, fusion itself is as quick.


class Pipeline:
    """Plans one program and the bodies of its loops.

    `on_kernel` is called with each kernel as soon as it exists, so that compiling it can begin.
    `on_gemms` gets the GEMMs of a deep model's sample. If `explained`, each step has a note that
    says why it was not fused.
    """

    def __init__(
        self,
        backend: Backend,
        on_kernel: Callable[[Kernel], object] | None,
        explained: bool,
        on_gemms: Callable[[Sequence[GemmStep]], object] | None,
    ) -> None:
        self.backend, self.on_kernel, self.explained = backend, on_kernel, explained
        self.on_gemms = on_gemms
        self.target, self.tuning = backend.target, backend.target.tuning
        self.emitter = Emitter(backend, on_kernel)

    def run(self, program: Program, donated: Mapping[int, int]) -> Plan:
        with collector_paused():
            if self.on_kernel and (layer := one_layer(program)):
                self._start_compiling_for(layer)
            return self._plan(program, donated, may_forward=True)

    def _plan(self, program: Program, donated: Mapping[int, int], may_forward: bool) -> Plan:
        copied = program
        while more := self._with_layers_fused(copied, donated):
            copied = more  # An encoder and a decoder each have layers of their own.
        rewritten = self._rewrite(copied)
        if copied is not program and wastes_rows(rewritten):
            rewritten = self._rewrite(program)
        graph, fuser, tasks = self._tasks(rewritten, donated, may_forward)
        inputs, outputs = graph.program.inputs, graph.returned
        aliases = {outputs[n]: inputs[k] for k, n in donated.items()}
        put_sums_beside_gemms(tasks, fuser.producers, self.tuning)
        tasks = overlapped(tasks, fuser.producers, fuser.consumers)

        memory = Assignment(tasks, inputs, outputs, aliases, self.tuning)
        stages = [
            [*copies, *self.emitter.steps(task, memory.buffers)]
            for task, copies in zip(tasks, memory.copies, strict=True)
        ]
        self.backend.link(tasks, stages)
        given, returned = (tuple(memory.buffers[x] for x in side) for side in (inputs, outputs))
        elsewhere = {*given, *returned, *self.emitter.constants.values()}
        offsets, arena_bytes = lay_out(busy(tasks, stages), elsewhere)
        overwritten = (
            given[k]
            for k, n in donated.items()
            if given[k] is returned[n] or memory.is_overwritten(inputs[k])
        )
        return Plan(
            given,
            returned,
            program.output_types,
            synchronized(tasks, stages),
            constants={buffer: held.values for held, buffer in self.emitter.constants.items()},
            overwritten=frozenset(overwritten),
            offsets=offsets,
            arena_bytes=arena_bytes,
        )

    def _tasks(
        self, rewritten: Program, donated: Mapping[int, int], may_forward: bool
    ) -> tuple[Graph, Fuser, list[Task]]:
        graph, materialized, placed = self._lower(rewritten, donated, may_forward)
        inputs, outputs = graph.program.inputs, graph.returned
        kept = {*(x for k, x in enumerate(inputs) if k not in donated), *outputs}
        fuser = self._fuse(graph, materialized, placed, kept, set(outputs))
        tasks = in_order(fuser, {outputs[n]: inputs[k] for k, n in donated.items()})
        drop_unread(tasks, outputs)
        if self.explained:
            note_reasons(fuser, tasks)
            note_loops(tasks, self.target)
        return graph, fuser, tasks

    def _with_layers_fused(self, program: Program, donated: Mapping[int, int]) -> Program | None:
        layers = find_layers(program, self.tuning.repeat_min_layers)
        if not (layers and (window := cut_window(layers, donated))):
            return None
        images = {x: x for x in (*window.program.inputs, *window.program.producers)}
        rewritten = self._rewrite(window.program, images)
        graph, _, tasks = self._tasks(rewritten, window.donated, may_forward=True)
        template = Template(layers, rewritten, graph, tasks, images)
        if (copied := with_copies(template)) and self.on_kernel:
            for task in template.final_tasks:
                self.emitter.steps(task, Buffers())
        return copied

    def _rewrite(self, program: Program, images: Images | None = None) -> Program:
        """A program in which every primitive can be fused or has an extern kernel."""
        backend = self.backend
        general = (
            *COMPLEX_PAIRS,
            *COMPLEX_PRODUCTS,
            *ALGEBRA,
            *GATHER_SCATTER,
            *sparse_updates(self.tuning),
        )
        early = (*general, *backend.early_rules, decomposition(self._kernel_for))
        program = rewrite_deeply(with_channels_last(program, self.tuning, images), early, images)
        program = with_chains(program)
        if any(equation.primitive.programs for equation in program.equations):
            program = rewrite(optimize_loops(program, self.tuning, images), early, images)
        if (narrowed := keep_needed_rows(program)) is not program:
            program = rewrite(narrowed, early)
        if (in_place := update_stacks_in_place(program)) is not program:
            program = rewrite(in_place, early)
        if (fetching := plan_round_trips(program)) is not program:
            program = rewrite(fetching, early)
        # The late rules depend on use counts, which are right only once equal values are shared.
        late = (*backend.late_rules, unroll_limit(self.tuning), onto_addend(self.tuning))
        return rewrite(program, (*early, *late), images)

    def _lower(
        self, program: Program, donated: Mapping[int, int], may_forward: bool
    ) -> tuple[Graph, set[Variable], dict[Variable, StridedView]]:
        """The graph, its materialised values, and where extern kernels write their results."""
        graph_of = partial(Graph, kernel_for=self._kernel_for, target=self.target)
        graph, donors = graph_of(program), {output: k for k, output in donated.items()}
        forwarded = [
            graph.is_input(atom, donors[n]) if n in donors else may_forward
            for n, atom in enumerate(program.outputs)
        ]
        graph = graph_of(with_own_buffers(graph, forwarded))
        materialized = choose_materialized(graph)
        if folded := fold_biases(graph, materialized):
            materialized = choose_materialized(graph := graph_of(folded))
        rewritten, placed = place_results(graph, materialized)
        if placed:
            materialized = choose_materialized(graph := graph_of(rewritten))
        return graph, materialized, placed

    def _start_compiling(
        self, work: Sequence[FusionNode | Task], outputs: set[Variable], is_sample: bool = False
    ) -> list[Step]:
        """Hand-written kernels take longest to compile, so they start before fusion does.

        NVRTC parses one at a time. Those of a backward pass are the longest, so they go first. The
        result is the likely steps of the extern kernels.
        """
        calls: dict[Hashable, tuple[int, ExternCall]] = {}
        for n, x in enumerate(work if self.on_kernel else ()):
            if isinstance(x, ExternCall):
                calls.setdefault((x.primitive, *((y.type, y.strides) for y in x.operands)), (n, x))
        fusing, steps = [], []
        for n, call in reversed(calls.values()):
            primitive, extern, views = (
                call.primitive,
                call.extern,
                [x.over() for x in call.operands],
            )
            if extern.fuses_epilogue(primitive, views, False, self.target):
                fusing.append(n)
            elif not (primitive.programs or extern.fuses_prologue):
                steps += self.emitter.steps(call, Buffers())
        if is_sample or len(work) >= _LEAST_WORK_PER_GUESS * len(fusing):
            for task in likely_epilogues(work, fusing, outputs, self.target):
                steps += self.emitter.steps(task, Buffers())
        return steps

    def _start_compiling_for(self, sample: Program) -> None:
        graph, materialized, placed = self._lower(self._rewrite(sample), {}, may_forward=True)
        work = find_work(graph, placed, {}, materialized, range(len(graph.program.equations)))
        outputs = set(graph.returned)
        steps = self._start_compiling(work, outputs, is_sample=True)
        if self.on_gemms:
            self.on_gemms([step for step in steps if isinstance(step, GemmStep)])
        self.emitter.constants.clear()  # The plan lists only those that its own steps read.

    def _fuse(
        self,
        graph: Graph,
        materialized: set[Variable],
        placed: Mapping[Variable, StridedView],
        kept: set[Variable],
        outputs: set[Variable],
    ) -> Fuser:
        for revisions in range(_MOST_REVISIONS + 1):
            updated, early = plan_overwrites(graph, materialized, kept)
            build = partial(find_work, graph, placed, updated)
            work = with_repeats(build(materialized | early, range(len(graph.program.equations))))
            if not revisions:
                self._start_compiling(work, outputs)
            fuser = Fuser(self.target, updated, Profit(work, outputs, self.target))
            fuser.add_all(work)
            if revisions == _MOST_REVISIONS:
                break
            if not (changed := better_choices(graph, materialized | early, fuser, build) - early):
                break
            materialized = materialized ^ changed
        drop_unread(fuser.tasks(), outputs)
        fuse_multi_tensor(fuser)
        fuse_gemm_epilogues(fuser, outputs)
        fuse_prologues(fuser, outputs)
        fuser.merge_neighbours()
        drop_unread(fuser.tasks(), outputs)  # A GEMV's prologue keeps only what is still read.
        fuse_gemvs(fuser, graph.program.inputs)
        fuse_small_updates(fuser)
        return fuser

    def _kernel_for(self, primitive: Primitive, operands: Sequence[Type]) -> ExternKernel | None:
        if isinstance(primitive, Constant):
            return ExternKernel(self.emitter.copy_constant)
        if isinstance(primitive, RepeatedTask):
            return primitive.kernel
        if isinstance(primitive, Elsewhere):
            return ExternKernel(lambda *_: ())
        found = self.backend.kernel_for(primitive, operands)
        return found or control_kernel(primitive, len(operands), self._plan_body)

    def _plan_body(self, program: Program, donated: Mapping[int, int]) -> Plan:
        planned = self._plan(program, donated, may_forward=False)
        if not any(step.stream for step in planned.steps):
            return planned
        # A body's steps are repeated and spliced into others, so they keep to one stream.
        return replace(planned, steps=tuple(replace(s, stream=0, after=()) for s in planned.steps))
