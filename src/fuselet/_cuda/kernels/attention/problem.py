"""One call of attention over views of memory, and what each of its kernels is told about it.

A kernel's source begins with `Problem.options_source`, the constants for `Policy<Options>` in
`attention/policy.cuh`, and takes `Problem.parameters` by value as an `attention::Parameters`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fuselet._compiler.plan import Launch, Scalar, Strided, Struct
from fuselet._composite.attention.options import TABLES, Operands, Options
from fuselet._core import dtypes
from fuselet._core.dtypes import DType
from fuselet._cuda.codegen.scalar_ops import c_type
from fuselet._cuda.kernels.attention.score_map import map_source
from fuselet._cuda.launch import Arguments, address, constants, integers, launch

_VECTORS = ("slopes", "sinks", "q_lengths", "kv_lengths", "spans", "seeds")


@dataclass(frozen=True)
class Gradients:
    """What the backward pass has besides the forward pass's operands and results."""

    dout: Strided
    dq: Strided
    dk: Strided
    dv: Strided
    dlse: Strided | None = None  # Dense. `passes.prepare` folds it into delta.
    dbias: Strided | None = None  # A float32 table by key, already cleared when the kernels run.


@dataclass(frozen=True)
class Problem:
    """Shapes are those of `_composite/attention/options.py`, and none of them is empty.

    In q, k, v, out and their gradients, channels are contiguous and each head vector starts at a
    multiple of 16 bytes; operands may have strides of 0. Head sizes are multiples of 8. All else
    is dense. `tables` holds what `_cuda/rewrites/attention.py` makes of the biases and masks, and
    the operands of those names are not read. Kernels write every row of their results.
    """

    options: Options
    operands: Operands[Strided]
    out: Strided
    lse: Strided
    gradients: Gradients | None = None
    page_table: Strided | None = None  # With one, k and v are [pages, page_size, K, D].
    peak: Strided | None = None  # There is one if `options.has_peak`.
    tables: Mapping[str, Strided] = field(default_factory=dict)

    @property
    def dtype(self) -> DType:
        return self.out.dtype

    @property
    def is_fp8(self) -> bool:
        """Whether q, k and v are e4m3, as `Fp8Attention` lays them out."""
        return self.operands.q.dtype == dtypes.float8_e4m3fn

    @property
    def batches(self) -> int:
        return self.out.shape[0]

    @property
    def queries(self) -> int:
        return self.out.shape[1]

    @property
    def heads(self) -> int:
        return self.out.shape[2]

    @property
    def keys(self) -> int:
        return self.operands.k.shape[1] * (self.page_table.shape[1] if self.page_table else 1)

    @property
    def key_heads(self) -> int:
        return self.operands.k.shape[2]

    @property
    def group(self) -> int:
        """How many query heads share a key head."""
        return self.heads // self.key_heads

    @property
    def head_size(self) -> int:
        return self.operands.k.shape[3]

    @property
    def value_size(self) -> int:
        return self.out.shape[3]

    @property
    def dbias(self) -> Strided | None:
        return self.gradients.dbias if self.gradients else None

    @property
    def is_exact(self) -> bool:
        """Whether each matmul takes three passes of TF32, to be as accurate as float32."""
        return self.options.exact and self.dtype == dtypes.float32

    @property
    def changes_scores(self) -> bool:
        """Whether a score is anything but a positive multiple of `q . k`."""
        changed = self.options.has_peak or self.operands.slopes or self.options.score_map
        return bool(changed) or not self.options.scale > 0

    @property
    def options_source(self) -> str:
        """The C++ definition of `struct Options`."""
        options, bias, fill = self.options, self.tables.get("bias"), self.options.fill
        flags = {f"has_{name}": name in options.extras for name in (*TABLES, *_VECTORS)} | {
            "has_left": options.left is not None,
            "has_right": options.right is not None,
            "has_map": options.score_map is not None,
            "maps_bias": options.maps_bias,
            "shares_bias": bias is not None and bias.shape[0] == 1 < bias.shape[1],
            "has_peak": options.has_peak,
            "has_fill": fill is not None,
            "fill_keeps_bias": fill is not None and fill.keeps_bias,
            "fill_keeps_product": fill is not None and fill.keeps_product,
            "has_tables": bool(self.tables or self.dbias),
            "empty_is_nan": options.empty_is_nan,
            "isolates": options.isolates,
            "skips": options.skips,
            "drops": options.dropout > 0 or "keep" in options.extras,
            "has_bias_gradient": self.dbias is not None,
            "bottom_right": options.bottom_right,
            "changes_scores": self.changes_scores,
            "exact": self.is_exact,
        }
        return map_source(options.score_map, self.dtype) + constants(
            "Options",
            Map="ScoreMap",
            Element=c_type(self.dtype),
            Stored=c_type(self.operands.k.dtype),
            Bias=c_type(bias.dtype) if bias else "f32",
            head_size=self.head_size,
            value_size=self.value_size,
            page_size=self.operands.k.shape[1] if self.page_table else 0,
            **flags,
        )

    @property
    def parameters(self) -> Struct:
        """The value of `attention::Parameters`."""
        options, operands = self.options, self.operands
        reach = self.queries + self.keys  # A wider window hides no more, and could overflow.
        window = (min(side or 0, reach) for side in (options.left, options.right))
        sizes = (self.batches, self.heads, self.group, self.queries, self.keys, *window)
        vectors = (getattr(operands, name) for name in _VECTORS)
        tables = [self.tables.get(name + side) for side in ("", "_by_key") for name in TABLES]
        return Struct(
            (
                *integers(*sizes),
                Scalar("f", options.scale),
                Scalar("f", options.scale * math.log2(math.e)),
                Scalar("I", options.drop_below),
                Scalar("f", options.kept_scale),
                Scalar("f", options.fill.value if options.fill else 0.0),
                *map(_table, (*tables, self.dbias, self.tables.get("needed"))),
                *map(address, (*vectors, self.page_table)),
                Scalar("q", operands.k.shape[0] - 1),
                address(self.peak),
            )
        )

    @property
    def forward_arguments(self) -> Arguments:
        """What every forward kernel takes."""
        q, k, v = self.operands[:3]
        views = map(tensor, (q, k, v, self.out))
        tensors = Struct((*views, self.lse.pointer, address(self.operands.scales)))
        return {
            "Parameters call": self.parameters,
            "ForwardTensors<Options::Element> tensors": tensors,
        }

    def launch(
        self,
        kind: str,
        header: str,
        call: str,
        arguments: Arguments,
        grid: int | tuple[int, int, int],
        threads: int,
        preamble: str = "",
        **options: Any,
    ) -> Launch:
        """As `launch.launch`, after this call's `Options`, for a kernel that waits by itself."""
        preamble = f"using namespace attention;\n{self.options_source}{preamble}"
        headers, options = ("attention/policy.cuh", header), {"slow_to_compile": True, **options}
        return launch(
            kind, headers, call, arguments, grid, threads, preamble=preamble, waits=False, **options
        )


def tensor(view: Strided) -> Struct:
    """The value of `attention::Tensor` for a view [batch, row, head, channel]."""
    return Struct((view.pointer, *integers(*view.strides[:3], of="i64")))


def _table(view: Strided | None) -> Struct:
    return Struct((address(view), *integers(*(view.shape[:4] if view else (1,) * 4))))
