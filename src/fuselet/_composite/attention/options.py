"""What one call of attention computes, as pure data shared by its primitives and its kernels.

With B batch rows, T queries, S keys, H query heads and K key heads, the operands are
`q[B,T,H,D]`, `k[B,S,K,D]` and `v[B,S,K,E]`, followed by whichever extras the options name:

    bias        float[B,H,T,S]  added to the scaled scores; any axis may have size 1
    mask        bool[B,H,T,S]   True means visible; any axis may have size 1
    row_mask    bool[B,H,T,1]   a second mask, which keeps padded queries out of the first
    keep        bool[B,H,T,S]   the probabilities that are kept; any axis may have size 1
    slopes      f32[B,H]        ALiBi adds `-slope * |position - key|`
    sinks       f32[B,H]        `exp(sink)` joins the softmax's denominator
    q_lengths   i32[B]          later queries see nothing
    kv_lengths  i32[B]          later keys are seen by nothing
    spans       i32[B,T,3]      each query's first key, end key and position
    seeds       u32[B,H]        the seeds of dropout
    scales      f32[B,3]        powers of two, of which q, k and v are e4m3 multiples

Spans describe packed sequences. They take the place of the lengths and the window, and neither
the first nor the end keys may fall from one query to the next.

    forward   (q, k, v, *extras)                         -> out[B,T,H,E], lse f32[B,H,T], [peak]
    backward  (q, k, v, *extras, *results, dout, [dlse]) -> dq, dk, dv, [dbias f32]

A bias or a fill may be so large that the log of the row's sum is rounded off a log-sum-exp. So then
it comes in two terms: `peak`, a finite number near the row's highest score or else 0 if that is
small, and `lse`, the rest. The peak counts as a constant, and the rest has all of the derivative.

With `scales`, which exclude a bias, the matmuls may run in FP8. A row's weights are then
`2 ** (score - shift)` in base 2, where the shift is the row's highest score, rounded up, less
`FP8_HEADROOM`. They are rounded to e4m3 to weigh the values, and summed as they are.

A query that sees no key has an output of zero, and a log-sum-exp of `-inf` (or its sink). A pair
that is hidden, also by a bias of `-inf`, adds nothing to any result, whatever its operands hold.

Attention that was `handwritten` makes no such promise about NaN and infinity, since its source did
not. Its hidden pairs may have the finite scores of a `Fill`, and its products are taken to be small
beside `FAINT`, so that a bias can empty a tile as a mask does.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from fuselet._composite.attention.score_map import ScoreMap
from fuselet._core import dtypes

T = TypeVar("T")

HEAD_MULTIPLE = 8  # The kernels move head vectors 16 bytes at a time.
LARGEST_HEAD = 256
FUSED_DTYPES = (dtypes.bfloat16, dtypes.float16, dtypes.float32)
LARGEST_FP8_VALUE = 128  # The largest E in FP8, where a thread holds two output accumulators.
FP8_HEADROOM = 8  # Bits. The largest e4m3 value is 1.75 * 2**8.
SMALL_PEAK = 32.0  # A peak below this is left in the log-sum-exp.
FAINT = 4096.0  # A pair whose bias or fill is this far below its row's highest has no weight.
TABLES = ("bias", "mask", "row_mask", "keep")  # The operands that broadcast to the scores.


class Operands(NamedTuple, Generic[T]):
    """The forward operands by name: arrays, types or views of memory."""

    q: T
    k: T
    v: T
    bias: T | None = None
    mask: T | None = None
    row_mask: T | None = None
    keep: T | None = None
    slopes: T | None = None
    sinks: T | None = None
    q_lengths: T | None = None
    kv_lengths: T | None = None
    spans: T | None = None
    seeds: T | None = None
    scales: T | None = None

    @property
    def extras(self) -> tuple[str, ...]:
        """The names of the optional operands that are present."""
        return tuple(name for name in self._fields[3:] if getattr(self, name) is not None)

    @property
    def present(self) -> list[T]:
        """The operands in the order in which the primitives take them."""
        return [operand for operand in self if operand is not None]


class Fill(NamedTuple):
    """A hidden pair's score is `value`, plus what it keeps of its own."""

    value: float
    keeps_bias: bool = False
    keeps_product: bool = False  # If so, it keeps the bias too.


@dataclass(frozen=True)
class Options:
    """Query i sits at position p, and sees the keys j with `p - left <= j <= p + right`."""

    scale: float
    left: int | None = None
    right: int | None = None  # Causal attention has 0 here.
    bottom_right: bool = False  # Whether p is `i + key count - query count`, and not i.
    dropout: float = 0.0
    extras: tuple[str, ...] = ()
    exact: bool = False  # Whether float32 matmuls must not use TF32.
    deterministic: bool = False
    fused: bool = True  # If False, the decomposition is compiled, which materialises the scores.
    score_map: ScoreMap | None = None  # It takes the scaled products.
    maps_bias: bool = False  # Whether the bias is added before that map, and not after it.
    handwritten: bool = False
    fill: Fill | None = None
    empty_is_nan: bool = False  # Whether the output of a query that sees no key is NaN, and not 0.
    keep_scale: float = 1.0  # What multiplies the probabilities that the operand `keep` keeps.

    @property
    def has_peak(self) -> bool:
        return "bias" in self.extras or self.fill is not None

    @property
    def isolates(self) -> bool:
        """Whether there are hidden pairs, from which NaN and infinity must not spread."""
        hiding = {"bias", "mask", "spans", "q_lengths", "kv_lengths"}.intersection(self.extras)
        has_window = self.left is not None or self.right is not None
        return not self.handwritten and (has_window or bool(hiding))

    @property
    def has_faint_pairs(self) -> bool:
        has_bias = "bias" in self.extras and not self.maps_bias
        return self.handwritten and (has_bias or self.fill is not None)

    @property
    def skips(self) -> bool:
        """Whether it takes the operands' values to tell which tiles have no weight."""
        return self.has_faint_pairs or "mask" in self.extras

    @property
    def arity(self) -> int:
        """How many operands the forward pass takes."""
        return 3 + len(self.extras)

    @property
    def results(self) -> tuple[str, ...]:
        """The names of the forward pass's results."""
        return ("out", "lse", "peak") if self.has_peak else ("out", "lse")

    @property
    def saved(self) -> int:
        """How many operands of a derivative are the forward pass's operands and results."""
        return self.arity + len(self.results)

    @property
    def drop_below(self) -> int:
        """A probability is dropped if its 32 random bits, as a number, are less than this."""
        return min(round(self.dropout * 2**32), 2**32 - 1)

    @property
    def kept_scale(self) -> float:
        """What the probabilities that dropout keeps are multiplied by."""
        return self.keep_scale / (1 - self.dropout) if self.dropout < 1 else 0.0

    def named(self, operands: Sequence[T]) -> Operands[T]:
        """Name the leading operands of any of the attention primitives."""
        q, k, v, *extras = operands[: self.arity]
        return Operands(q, k, v, **dict(zip(self.extras, extras, strict=True)))
