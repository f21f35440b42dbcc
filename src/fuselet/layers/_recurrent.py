"""Recurrent layers, with PyTorch's equations and parameter names."""

from __future__ import annotations

from typing import ClassVar, TypeAlias

from fuselet import lax, nn, random
from fuselet import numpy as jnp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array, as_array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._module import Module
from fuselet._primitives.promotion import like, widen
from fuselet.layers._parameters import check_sizes, in_compute_dtype
from fuselet.nn._linear import check_probability

Carry: TypeAlias = tuple[Array, ...]  # The output comes first.
_PARAMETERS = "weight_ih", "weight_hh", "bias_ih", "bias_hh"


def _lstm_cell(of_input: Array, of_hidden: Array, carry: Carry) -> Carry:
    admit, keep, new, emit = jnp.split(of_input + of_hidden, 4, -1)
    cell = nn.sigmoid(keep) * carry[1] + nn.sigmoid(admit) * jnp.tanh(new)
    return nn.sigmoid(emit) * jnp.tanh(cell), cell


def _gru_cell(of_input: Array, of_hidden: Array, carry: Carry) -> Carry:
    given, past = jnp.split(of_input, 3, -1), jnp.split(of_hidden, 3, -1)
    reset, keep = nn.sigmoid(given[0] + past[0]), nn.sigmoid(given[1] + past[1])
    return ((1 - keep) * jnp.tanh(given[2] + reset * past[2]) + keep * carry[0],)


@eager_jit
def _scanned(
    x: Array,
    start: Carry,
    valid: Array | None,
    parameters: tuple[Array, Array, Array | None, Array | None],
    gates: int,
    reverse: bool,
) -> tuple[Carry, Array]:
    """One layer in one direction over `x[time, batch, in]`. The carry has at least 32 bits."""
    weight_ih, weight_hh, bias_ih, bias_hh = parameters
    cell, weight_hh = _lstm_cell if gates == 4 else _gru_cell, weight_hh.astype(x.dtype)

    def step(carry: Carry, given: tuple[Array, Array | None]) -> tuple[Carry, Array]:
        of_input, valid = given
        of_hidden = nn.linear(like(carry[0], x), weight_hh, bias_hh)
        after = cell(widen(of_input), widen(of_hidden), carry)
        if valid is None:
            return after, like(after[0], x)
        kept = tuple(jnp.where(valid, new, old) for new, old in zip(after, carry, strict=True))
        return kept, like(jnp.where(valid, after[0], 0), x)

    of_inputs = nn.linear(x if valid is None else jnp.where(valid, x, 0), weight_ih, bias_ih)
    return lax.scan(step, start, (of_inputs, valid), reverse=reverse)


class _Recurrent(Module):
    _GATES: ClassVar[int]
    _sets_precision = True

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        use_bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: DTypeLike = jnp.float32,
        key: Array,
    ) -> None:
        check_sizes(input_size=input_size, hidden_size=hidden_size, num_layers=num_layers)
        check_probability(dropout)
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.batch_first, self.dropout, self.bidirectional = batch_first, dropout, bidirectional
        rows, bound, directions = self._GATES * hidden_size, hidden_size**-0.5, 1 + bidirectional
        for run in range(num_layers * directions):
            width = input_size if run < directions else directions * hidden_size
            shapes = (rows, width), (rows, hidden_size), (rows,), (rows,)
            keys = random.split(random.fold_in(key, run), len(shapes))
            for name, shape, own in zip(self._names(run), shapes, keys, strict=True):
                exists = use_bias or len(shape) == 2
                value = random.uniform(own, shape, dtype, -bound, bound) if exists else None
                setattr(self, name, value)

    def _names(self, run: int) -> list[str]:
        """A run is one layer in one direction."""
        layer, is_reverse = divmod(run, 1 + self.bidirectional)
        return [f"{name}_l{layer}{'_reverse' * is_reverse}" for name in _PARAMETERS]

    def _run(
        self,
        x: ArrayLike,
        starts: tuple[ArrayLike | None, ...],
        lengths: ArrayLike | None,
        key: Array | None,
    ) -> tuple[Array, Carry]:
        x, name, directions = in_compute_dtype(self, x), type(self).__name__, 1 + self.bidirectional
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size:
            axes = "batch, time" if self.batch_first else "time, batch"
            raise ValueError(located(f"{name} needs x[{axes}, {self.input_size}], not {x.type}."))
        swapped = self.batch_first and x.ndim == 3
        y = x.swapaxes(0, 1) if swapped else x
        batch = y.shape[1:-1]
        shape = self.num_layers * directions, *batch, self.hidden_size
        hidden = [jnp.zeros(shape, x.dtype) if h is None else as_array(h) for h in starts]
        if wrong := [h.shape for h in hidden if h.shape != shape]:
            raise ValueError(located(f"{name} needs hidden states of {shape}, not {wrong[0]}."))
        valid, ends = None, []
        if lengths is not None:
            if (found := jnp.shape(lengths)) != batch:
                raise ValueError(located(f"`lengths` must have shape {batch}, not {found}."))
            valid = lax.broadcasted_iota(jnp.int32, (len(y), *batch), 0) < jnp.asarray(lengths)
            valid = valid[..., None]
        for layer in range(self.num_layers):
            if layer:
                own = None if key is None else random.fold_in(key, layer)
                y = nn.dropout(y, self.dropout, key=own, training=self.training)
            outputs: list[Array] = []
            for run in range(layer * directions, (layer + 1) * directions):
                start = tuple(h[run].astype(widen(x).dtype) for h in hidden)
                parameters = tuple(getattr(self, name) for name in self._names(run))
                end, output = _scanned(y, start, valid, parameters, self._GATES, bool(outputs))
                ends.append(end)
                outputs.append(output)
            y = jnp.concatenate(outputs, -1)
        finals = tuple(like(jnp.stack(each), x) for each in zip(*ends, strict=True))
        return y.swapaxes(0, 1) if swapped else y, finals


class LSTM(_Recurrent):
    """Long short-term memory: `outputs, (h, c) = lstm(x, hidden=None, lengths=None, key=None)`.

    `x` is `[time, batch, input_size]`, or has no batch axis. `h` and `c` are
    `[layers * directions, batch, hidden_size]`, and start at zero unless `hidden` gives them.
    Steps from `lengths[batch]` on are padding, which gives zeros and leaves the state alone.
    `dropout` acts between layers.
    """

    _GATES = 4
    __init__ = _Recurrent.__init__  # Otherwise type checkers would derive one from the fields.

    def __call__(
        self,
        x: ArrayLike,
        hidden: tuple[ArrayLike, ArrayLike] | None = None,
        *,
        lengths: ArrayLike | None = None,
        key: Array | None = None,
    ) -> tuple[Array, tuple[Array, Array]]:
        if hidden is not None and not (isinstance(hidden, tuple | list) and len(hidden) == 2):
            raise TypeError(located("an LSTM's `hidden` is a pair `(h, c)`."))
        y, (h, c) = self._run(x, hidden or (None, None), lengths, key)
        return y, (h, c)


class GRU(_Recurrent):
    """Gated recurrent units: `outputs, h = gru(x, hidden=None)`. The rest is as in `LSTM`."""

    _GATES = 3
    __init__ = _Recurrent.__init__

    def __call__(
        self,
        x: ArrayLike,
        hidden: ArrayLike | None = None,
        *,
        lengths: ArrayLike | None = None,
        key: Array | None = None,
    ) -> tuple[Array, Array]:
        y, (h,) = self._run(x, (hidden,), lengths, key)
        return y, h
