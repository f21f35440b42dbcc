"""A case is a random program, its arguments, a stack of transformations and compiler settings."""

import importlib
import math
import random
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from types import SimpleNamespace
from unittest import mock

import numpy as np

import fuselet as fl
from compiler.planning import tuned
from fuselet._compiler.cost.model import cheapest
from fuselet._compiler.cost.schedules import candidates
from fuselet._compiler.tuning import Rates
from fuselet._core import config
from fuzzing import inexact_steps
from fuzzing.complex_steps import complex_functions, fourier, gaussian_integers
from fuzzing.loop_steps import mapped_loop
from fuzzing.special_steps import SPECIAL
from fuzzing.steps import EXACT, SIZES, like

LARGEST = 40_000
INEXACT = [*inexact_steps.INEXACT, complex_functions, fourier]
WEIGHTED = EXACT + SPECIAL + INEXACT + [gaussian_integers, mapped_loop] * 2
STEPS = {step.__name__: step for step in WEIGHTED}
PALETTES = [["float32"], ["float32", "int32", "int8"], ["bfloat16", "float32"]]
PALETTES += [["float16", "bfloat16", "float32", "int16"], ["float64", "float32", "int64"]]
# With these, small arrays take the paths that are meant for large ones.


def any_schedule(body, regions, target):
    """In place of the cost model's choice, one that is arbitrary but always the same."""
    schedules = list(dict.fromkeys(candidates(body, target)))
    rare = [x for x in schedules if x.kind == "tiles" or x.parts > 1 or x.home != "registers"]
    draw = random.Random(body.rows + body.columns * len(body.expressions()))
    schedule = draw.choice(draw.choice([schedules, rare or schedules]))
    return cheapest(body, regions, target)._replace(schedule=schedule)


LOWERED = {
    "schedules": {"_cuda.codegen.select.cheapest": any_schedule},
    "estimates": {"unestimated_elements": 1, "rates": Rates(launch=1e-3)},
    "revisions": {"large_elements": 1, "revision_near_floor": -9, "revision_min_gain": -1e9},
    "coordinates": {"launch_bound_elements": 16, "reduction_min_run": 2},
    "sorted scatters": {f"scatter_sorted_min_{x}": 0 for x in ("elements", "columns", "repeats")},
    "short runs": {"reduction_min_outer_length": 2, "launch_bound_elements": 16},
    "while loops": {"unroll_max_launches": 4, "loop_max_time_ratio": 0},
    "unrolled loops": {"loop_max_time_ratio": 0},
    "block loops": {"loop_min_team": 32},
    "any loop kernel": {"loop_max_time_ratio": math.inf},
    "overwriting": {"overwrite_min_bytes": 1},
    "slices": {"sliced_operand_max_elements": 16}
    | {"_compiler.rewrites.complex_products._LEAST_UNCOPIED": 1},
    "materialising": {"small_elements": 8, "large_elements": 64, "recompute_max_cost": 6},
    "fusion": {"launch_bound_elements": 16, "fusion_max_nodes": 4},
    "padding": {"pad_gemm_min_multiplies": 1, "fused_matmul_max_multiplies": 1},
    "wide offsets": {"_cuda.codegen.vectorize._NARROW_REACH": 1},
    "columns": {"column_one_pass_elements": 128},
    "rows": {"row_held_bytes": 16, "row_max_held_bytes": 16},
    "epilogues": {"epilogue_min_elements_per_sm": 1, "align_operand_min_elements": 1},
    "convolutions": {"convolution_epilogue_min_elements": 1, "tma_convolution_min_fill": 0},
    "small GEMMs": {"small_gemm_max_multiplies": 1},
    "few rows": dict.fromkeys(
        [
            "skinny_min_elements",
            "skinny_min_matrix",
            "skinny_min_length",
            "gemv_small_multiplies",
            "skinny_ring_min_side",
        ],
        1,
    ),
    "own GEMMs": {"gram_min_saved_k": -(1 << 30), "float32_gemm_min_rows_per_sm": 1}
    | {f"float32_transpose_min_{what}": 1 for what in ("results", "multiplies")},
    "integer GEMMs": {"integer_sum_max_multiplies": 1},
    "scans": {"scan_unsplit_tiles": 1},
    "scatters": {f"exact_scatter_min_{what}": 1 for what in ("updates", "elements")}
    | {"exact_scatter_max_columns": 64, "all_pairs_max_indices": 3}
    | {"hash_min_positions": 0, "hash_min_positions_per_index": 0, "scatter_bins_min_rows": 4},
    "decoding": {"decode_unsplit_bytes": 1},
    "merging": {"decode_unsplit_bytes": 1, "decode_max_cluster": 1},
    "rings": {"gemv_ring_min_bytes": 1, "gemv_stored_vector_elements": 1},
    "transposes": {"transpose_min_elements": 1},
    "GEMVs": {"gemv_min_k": 2, "_compiler.fusion.gemv._streams_weights": lambda *_: True},
    "factorisations": {f"team_{x}max_rows": 8 for x in ("", "elimination_", "jacobi_")},
    "amaxes": {"amax_by_rows_min_elements": 1},
    "hoisting": {"hoist_max_step_bytes": 256},
    "offloading": {
        f"{module}.offload.SMALL_BYTES": 1 for module in ("_compiler.rewrites", "_control", "_api")
    },
}
# Without these, a step would seldom reach what it is there for.
NEEDED = {
    "tensor_cores": ["epilogues"],
    "byte_weights": ["few rows"],
    "tall_and_square": ["own GEMMs"],
    "turn_bytes": ["transposes"],
    "offloaded": ["offloading"],
    "transpose": ["schedules"],
    "long_line": ["schedules"],
    "scatter": ["scatters"],
}


@dataclass(frozen=True)
class Case:
    seed: int
    shape: tuple[int, ...]
    dtypes: tuple[str, ...]
    steps: tuple[tuple[str, int], ...]  # Each has the seed of its own choices.
    stack: tuple[str, ...]  # Innermost first.
    donated: tuple[int, ...]
    lowered: tuple[str, ...]
    deterministic: bool
    layers: int = 0  # If there are any, each takes all the steps, and has a matrix of its own.

    @classmethod
    def drawn(cls, draw):
        shape = [draw.choice(SIZES) for _ in range(draw.randint(1, 3))]
        while math.prod(shape) > LARGEST // 4:
            shape.pop()
        steps = [draw.choice(WEIGHTED).__name__ for _ in range(draw.randint(1, 10))]
        stack = ["jit", "grad", "grad", "vmap", "jvp"]
        lowered = draw.sample(list(LOWERED), draw.choice([0, 5, 12]))
        lowered += [group for name in steps for group in NEEDED.get(name, ())]
        return cls(
            draw.randrange(10**6),
            tuple(shape),
            tuple(draw.choice(PALETTES)),
            tuple((name, draw.randrange(10**6)) for name in steps),
            tuple(draw.sample(stack, draw.choice([0, 0, 1, 1, 2, 3]))),
            draw.choice([(), (0,), (0, 1)]),
            tuple(sorted(set(lowered))),
            draw.random() < 0.2,
        )

    @classmethod
    def numbered(cls, number):
        """The first cases dwell on one step each, so that the rare steps are met early."""
        case = cls.drawn(draw := random.Random(number))
        turn, place = divmod(number, len(STEPS))
        if turn >= 4:
            return case
        name, stack = list(STEPS)[place], ("jit", "grad") * (turn % 2)
        steps = tuple((name, draw.randrange(10**6)) for _ in range(6))
        dtypes = ("bfloat16", "float32") if turn < 2 else ("float32",)
        lowered = tuple(sorted({*case.lowered, *NEEDED.get(name, ())}))
        case = replace(case, steps=steps, stack=stack, dtypes=dtypes, lowered=lowered)
        return replace(case, deterministic=case.deterministic or turn == 2)

    def ending_in(self, name):
        return replace(self, steps=(*self.steps, (name, self.seed))) if name else self

    def in_layers(self):
        """Gradients grow from layer to layer, so they need float32."""
        dtypes = ("float32",) if self.derivatives else self.dtypes
        return replace(self, layers=10 + self.seed % 3, steps=self.steps[:4], dtypes=dtypes)

    @property
    def derivatives(self):
        return sum(name in ("grad", "jvp") for name in self.stack)

    def arguments(self):
        numbers, shape = np.random.default_rng(self.seed), (3,) * ("vmap" in self.stack)
        shapes = shape + self.shape, self.shape  # Only the first is mapped.
        x, y = (numbers.integers(-4, 5, each).astype(self.dtypes[0]) for each in shapes)
        matrices = numbers.integers(-1, 2, (self.layers, *self.shape[-1:] * 2)).astype(x.dtype)
        return [x, [y, *matrices] if self.layers else y]

    def function(self, root):
        """The transformed program, in terms of `fuselet` or of `jax`."""
        on = SimpleNamespace(root=root, xp=root.numpy, lax=root.lax)
        on.dtypes = list(map(np.dtype, self.dtypes))
        on.half = next((x for x in on.dtypes if "float16" in x.name), np.dtype(np.float32))
        on.may_use_custom_vjp = "jvp" not in self.stack and self.derivatives < 2
        on.checkpoint_name = importlib.import_module(
            f"{root.__name__}.ad_checkpoint"
        ).checkpoint_name
        # XLA drops a cast that is undone at once.
        on.opaque = (lambda x: x) if root is fl else root.lax.optimization_barrier

        def program(*arguments):
            values, extras = list(arguments), []
            for name, seed in self.steps:
                draw = random.Random(seed)
                x = draw.choice(values[-3:])
                made = STEPS[name](on, draw, x, draw.choice([x, draw.choice(values)]))
                if made.size <= LARGEST:
                    (values if made.size and STEPS[name] not in INEXACT else extras).append(made)
            is_lone = len({name for name, _ in self.steps}) == 1
            if is_lone and not self.layers:  # No turn of a lone step is wasted.
                return values[2:] + extras or values
            draw = random.Random(self.seed)
            return [values[-1], *extras, *draw.choices(values, k=draw.randint(0, 3))]

        def model(x, others):
            outputs = []
            for w in others[1:]:
                last, *extras = program(x, others[0] if self.seed % 2 else w)
                mixed = on.xp.matmul(like(on, last, x), w, preferred_element_type=np.float32)
                x, outputs = ((mixed + x) % 5).astype(x.dtype), outputs + extras
            return [x, *outputs[: len(outputs) * (self.seed % 4 < 2)]]

        function = model if self.layers else program
        for name in self.stack:
            function = _transformed(root, name, function)
        return function

    @contextmanager
    def settings(self, device="cpu"):
        options = {"enable_x64": "float64" in self.dtypes, "deterministic": self.deterministic}
        options |= {"default_matmul_precision": "highest"}
        with (
            config.override(**options),
            fl.default_device(device),
            thresholds_lowered(self.lowered, device),
        ):
            yield

    def traced(self):
        with self.settings():
            function = fl.jit(self.function(fl), donate_argnums=self.donated, inline=True)
            return function.trace(*self.arguments())

    def compiled(self, traced, device):
        """A function that runs the program on fresh arguments."""
        with self.settings(device):
            executable = traced.compile()

        def run():
            with self.settings(device):
                return fl.device_get(executable(*map(fl.device_put, self.arguments())))

        return run

    def run(self, device):
        return self.compiled(self.traced(), device)()

    def run_eagerly(self, device):
        with self.settings(device):
            return fl.device_get(self.function(fl)(*map(fl.device_put, self.arguments())))

    def run_jax(self):
        import jax

        # XLA regroups sums, which changes the value of an ill-conditioned one.
        is_eager = any(name == "ill_conditioned" for name, _ in self.steps)
        with jax.enable_x64("float64" in self.dtypes), jax.disable_jit(is_eager):
            return jax.device_get(jax.jit(self.function(jax))(*self.arguments()))

    def assert_agree(self, got, want):
        """Whole numbers that differ are further apart than any of these tolerances."""
        narrow = {"bfloat16", "float16"} & set(self.dtypes)
        tolerance = (0.03 if narrow else 1e-4) * (1 + self.derivatives)
        for ours, theirs in zip(got, want, strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), self
            a, b = ours.astype(np.float64), theirs.astype(np.float64)
            if ours.dtype == np.float16:  # A gradient on the edge of overflowing may go either way.
                a, b = a.clip(-6e4, 6e4), b.clip(-6e4, 6e4)
            scale = np.abs(b[np.isfinite(b)]).max(initial=1)
            np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * scale, err_msg=repr(self))

    def comparison(self, device):
        """Compile, and give a function that checks the results. Later calls replay a graph."""
        traced = self.traced()
        ours, reference = self.compiled(traced, device), self.compiled(traced, "cpu")

        def compare():
            want = reference()
            for _ in range(3 if self.seed % 4 == 0 else 1):
                self.assert_agree(ours(), want)

        return compare

    def check_compiled(self, device):
        self.comparison(device)()

    def check_against_jax(self):
        self.assert_agree(self.run("cpu"), self.run_jax())


@contextmanager
def thresholds_lowered(names, device):
    """Most are fields of the device's tuning. Those with a dotted path are patched."""
    values = {key: value for name in names for key, value in LOWERED[name].items()}
    patched = {path: values.pop(path) for path in list(values) if "." in path}
    with ExitStack() as stack:
        if patched:
            clear_bounded_caches()
            stack.callback(clear_bounded_caches)
        for path, value in patched.items():
            stack.enter_context(mock.patch(f"fuselet.{path}", value))
        if hasattr(device, "target"):
            stack.enter_context(tuned(device, **values))
        yield


def clear_bounded_caches():
    """Empty the compiler's caches that have a limit. Their keys say nothing of patches."""
    for cached in _bounded_caches(len(sys.modules)):
        cached.cache_clear()


@lru_cache(1)
def _bounded_caches(module_count):
    """The search is slow, and can find more only after an import."""
    packages = "fuselet._cuda.codegen", "fuselet._cuda.kernels", "fuselet._compiler"
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(packages)]
    values = (value for module in modules for value in vars(module).values())
    return [x for x in values if hasattr(x, "cache_clear") and x.cache_parameters()["maxsize"]]


def _transformed(root, name, function):
    def floats(*arguments):
        return [y for y in function(*arguments) if root.numpy.issubdtype(y.dtype, np.floating)]

    def total(*arguments):
        def weighted(y):
            weights = root.numpy.arange(y.size).reshape(y.shape) % 3 - 1
            return (y.astype(np.float32) * weights).sum()

        return sum(map(weighted, floats(*arguments)), np.float32(0))

    if name == "grad":
        return lambda *arguments: root.tree.leaves(root.grad(total, (0, 1))(*arguments))
    if name == "jvp":
        return lambda x, y: root.jvp(floats, (x, y), (x, root.tree.map(lambda a: a[::-1], y)))[1]
    return root.jit(function, inline=True) if name == "jit" else root.vmap(function, (0, None))
