"""Context parallelism: attention over sequences whose tokens are sharded over ranks.

Of 2n chunks, rank r has chunks r and 2n - 1 - r, so a causal mask leaves all ranks equal work.
Arrays here are `[batch, length, heads, channels]`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

import fuselet.numpy as xp
from fuselet import lax, random
from fuselet._core.array import Array, as_array
from fuselet._core.axes import as_axis
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.promotion import like, widen
from fuselet.nn._attention_call import complaint

Attended = tuple[Array, Array]  # The output, and the log-sum-exp of the scores.
Attend = Callable[..., Attended]

_EVERYWHERE = {"scale", "softcap", "causal", "sinks", "dropout", "key"}
_OPTIONS = {
    "p2p": _EVERYWHERE,
    "all_gather": _EVERYWHERE,
    "a2a": _EVERYWHERE | {"window", "alibi_slopes", "q_lengths", "kv_lengths"},
    "a2a+p2p": _EVERYWHERE,
}


def _reordered(x: ArrayLike, order: Sequence[int], axis: int) -> Array:
    x = as_array(x)
    if x.shape[as_axis(axis, x.ndim)] % len(order):
        problem = f"axis {axis} of {x.type} does not divide into {len(order)} chunks"
        raise ValueError(located(f"{problem}, two for each rank."))
    chunks = xp.split(x, len(order), axis)
    return xp.concatenate([chunks[n] for n in order], axis)


def _zigzag(ranks: int) -> list[int]:
    return [chunk for rank in range(ranks) for chunk in (rank, 2 * ranks - 1 - rank)]


def shard_sequence(x: ArrayLike, n: int, axis: int = 1) -> Array:
    """Reorder a sequence so that, of n equal blocks, block r holds chunks r and 2n - 1 - r."""
    return _reordered(x, _zigzag(n), axis)


def unshard_sequence(x: ArrayLike, n: int, axis: int = 1) -> Array:
    """Undo `shard_sequence`."""
    return _reordered(x, np.argsort(_zigzag(n)).tolist(), axis)


def sequence_positions(length: int, axis_name: Hashable) -> Array:
    """Where this rank's `length` tokens were before `shard_sequence`."""
    rank, ranks, token = lax.axis_index(axis_name), lax.axis_size(axis_name), xp.arange(length)
    return token + length // 2 * xp.where(token < length // 2, rank, 2 * ranks - 2 - rank)


def check_context(axis_name: Hashable, comm: str) -> None:
    if comm not in _OPTIONS:
        raise complaint(f"context_comm must be one of {list(_OPTIONS)}, not {comm!r}.")
    names = axis_name if isinstance(axis_name, tuple) else (axis_name,)
    if len(names) != 1 + (comm == "a2a+p2p"):
        rule = "'a2a+p2p' takes two axes, the ring's first, and the other modes one"
        raise complaint(f"{rule}; found {comm!r} and {axis_name!r}.")


def _merged(parts: Sequence[Attended]) -> Attended:
    """Combine the attention over several parts of the keys, by their log-sum-exps."""
    top = lax.stop_gradient(xp.stack([lse for _, lse in parts]).max(0))
    weights = [xp.exp(lse - top) for _, lse in parts]
    total = sum(weights[1:], weights[0])
    terms = [widen(y) * (w / total)[..., None] for (y, _), w in zip(parts, weights, strict=True)]
    return like(sum(terms[1:], terms[0]), parts[0][0]), top + xp.log(total)


def _joined(early: Attended, late: Attended) -> Attended:
    return xp.concatenate([early[0], late[0]], 1), xp.concatenate([early[1], late[1]], 1)


def _folded(options: dict[str, Any], number: ArrayLike) -> dict[str, Any]:
    """The options, with `number` folded into the dropout key."""
    key = {"key": random.fold_in(options["key"], number)} if "key" in options else {}
    return options | key


def _ring(attend: Attend, q: Array, k: Array, v: Array, name: Hashable, **options: Any) -> Attended:
    rank, ranks = lax.axis_index(name), lax.axis_size(name)
    blocks = [(k, v)]
    for _ in range(ranks - 1):
        blocks.append(lax.ppermute(blocks[-1], name, [(n, n + 1) for n in range(ranks)]))
    own = attend(q, k, v, **options)
    causal, _ = options.pop("causal", False), options.pop("sinks", None)
    foreign = list(enumerate(blocks))[1:]
    if not causal:
        return _merged([own, *(attend(q, *kv, **_folded(options, hop)) for hop, kv in foreign)])
    q_early, q_late = xp.split(q, 2, 1)
    early, late = ([(y, lse)] for y, lse in zip(*(xp.split(x, 2, 1) for x in own), strict=True))
    for hop, kv in foreign:
        kv_early, kv_late = zip(*(xp.split(x, 2, 1) for x in kv), strict=True)
        late.append(attend(q_late, *kv_early, **_folded(options, 2 * hop)))
        # A lower rank's early chunk comes before ours, and a higher rank's late chunk does.
        is_lower = hop <= rank
        pairs = zip((q_early, *kv_early), (q_late, *kv_late), strict=True)
        y, lse = attend(*(xp.where(is_lower, *p) for p in pairs), **_folded(options, 2 * hop + 1))
        early.append((y, xp.where(is_lower, lse, -math.inf)))
        late.append((y, xp.where(is_lower, -math.inf, lse)))
    return _joined(_merged(early), _merged(late))


def _gathering(
    attend: Attend, q: Array, k: Array, v: Array, name: Hashable, **options: Any
) -> Attended:
    rank, ranks = lax.axis_index(name), lax.axis_size(name)
    k, v = (unshard_sequence(lax.all_gather(x, name, axis=1, tiled=True), ranks) for x in (k, v))
    if not options.get("causal"):
        return attend(q, k, v, **options)

    def chunk(queries: Array, number: Array) -> Attended:
        seen = xp.full(len(q), (number + 1) * queries.shape[1])
        return attend(
            queries, k, v, align="bottom_right", kv_lengths=seen, **_folded(options, number)
        )

    return _joined(*map(chunk, xp.split(q, 2, 1), (rank, 2 * ranks - 1 - rank)))


def _by_head(
    attend: Attend, q: Array, k: Array, v: Array, name: Hashable, **options: Any
) -> Attended:
    """Reshard from sequence to heads by an all-to-all, attend, and reshard back."""
    rank, ranks = lax.axis_index(name), lax.axis_size(name)
    traded = lax.all_to_all((q, k, v), name, 2, 1, tiled=True)
    for option in {"sinks", "alibi_slopes"} & set(options):
        options[option] = xp.reshape(options[option], (ranks, -1))[rank]
    results = attend(*(unshard_sequence(x, ranks) for x in traded), **options)
    y, lse = lax.all_to_all([shard_sequence(x, ranks) for x in results], name, 1, 2, tiled=True)
    return y, lse


def across_ranks(
    attend: Attend, q: Array, k: Array, v: Array, axis_name: Any, comm: str, **options: Any
) -> Attended:
    """`attend` takes `nn.attention`'s options, of which those that are None are left out."""
    check_context(axis_name, comm)
    options = {name: value for name, value in options.items() if value is not None}
    if refused := sorted(set(options) - _OPTIONS[comm]):
        problem = f"attention: context_comm={comm!r} does not support {', '.join(refused)}."
        raise NotImplementedError(located(problem))
    if q.shape[1] % 2 or q.shape[1] != k.shape[1]:
        raise complaint(f"each rank needs two equal chunks of q and k, not {q.type} and {k.type}.")
    options = _folded(options, lax.axis_index(axis_name))
    if comm != "a2a+p2p":
        method = {"p2p": _ring, "all_gather": _gathering, "a2a": _by_head}[comm]
        return method(attend, q, k, v, axis_name, **options)
    outer, inner = axis_name
    return _by_head(partial(_ring, attend, name=outer), q, k, v, inner, **options)
