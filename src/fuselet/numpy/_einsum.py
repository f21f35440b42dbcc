"""Einstein notation: parsing it into labels, and asking opt_einsum in which order to multiply."""

from __future__ import annotations

import string
from collections import Counter
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from fuselet._api.constraints import takes_out_sharding
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array, as_array
from fuselet._core.options import unsupported
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives.precision import PrecisionLike
from fuselet.numpy._contraction import Labels, Term, contract, label_sizes


def _spelled(sublist: Sequence[Any]) -> str:
    letters = string.ascii_uppercase + string.ascii_lowercase
    if any(item is not ... and item not in range(len(letters)) for item in sublist):
        raise ValueError(located(f"einsum's numbered axes lie from 0 to 51, unlike {sublist}."))
    return "".join("..." if item is ... else letters[item] for item in sublist)


def _from_sublists(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and operands of a call like `einsum(a, [0, 1], b, [1, 2], [0, 2])`."""
    inputs = ",".join(map(_spelled, arguments[1::2]))
    output = f"->{_spelled(arguments[-1])}" if len(arguments) % 2 else ""
    return inputs + output, arguments[:-1:2]


def _labels(text: str, covered: int) -> Labels:
    """Letters as they are, and the axes under an ellipsis as integers counted from the end."""
    before, ellipsis, after = text.partition("...")
    if not all(letter.isalnum() for letter in before + after):
        raise ValueError(located(f"einsum subscripts are letters and one '...', not {text!r}."))
    return (*before, *range(-covered if ellipsis else 0, 0), *after)


def _parse(subscripts: str, arrays: Sequence[Array]) -> tuple[list[Labels], Labels]:
    inputs, arrow, result = subscripts.replace(" ", "").partition("->")
    texts = inputs.split(",")
    if len(texts) != len(arrays):
        raise ValueError(located(f"{subscripts!r} names {len(texts)} operands, not {len(arrays)}."))
    spare = [x.ndim - len(text.replace("...", "")) for text, x in zip(texts, arrays, strict=True)]
    labels = list(map(_labels, texts, spare))
    for text, own, x in zip(texts, labels, arrays, strict=True):
        if len(own) != x.ndim:
            raise ValueError(located(f"the subscripts {text!r} do not fit the axes of {x.type}."))
    counts = Counter(letter for letter in inputs if letter.isalnum())
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in counts if counts[letter] == 1))
    output = _labels(result, max(spare))
    if len(set(output)) < len(output) or not set(result) <= {*counts, "."}:
        raise ValueError(
            located(f"each result letter of {subscripts!r} must come once, from an input.")
        )
    return labels, output


def _given_path(optimize: Sequence[Any], count: int) -> list[Sequence[int]]:
    """The steps of a path, which must leave one of `count` operands."""
    steps, left = [step for step in optimize if step != "einsum_path"], count
    for step in steps:
        if not step or len(set(step) & set(range(left))) < len(step):
            raise ValueError(located(f"the step {step} of a path does not fit {left} operands."))
        left -= len(step) - 1
    if left > 1:
        raise ValueError(located(f"the path {steps} leaves {left} of einsum's {count} operands."))
    return steps


def _path(terms: Sequence[Term], output: Labels, optimize: Any) -> Sequence[Sequence[int]]:
    if len(terms) < 3 or optimize is False or optimize is None:
        return ()
    if not isinstance(optimize, str | bool):
        return _given_path(optimize, len(terms))
    opt_einsum, sizes = import_module("opt_einsum"), label_sizes(terms)
    symbols = {label: opt_einsum.get_symbol(k) for k, label in enumerate(sizes)}
    inputs = ["".join(symbols[label] for label in term.labels) for term in terms]
    result = "".join(symbols[label] for label in output)
    shapes = [tuple(sizes[label] for label in term.labels) for term in terms]
    method = "optimal" if optimize is True else optimize
    formula = f"{','.join(inputs)}->{result}"
    return list(opt_einsum.contract_path(formula, *shapes, shapes=True, optimize=method)[0])


def _einsum(
    subscripts: str,
    operands: Sequence[ArrayLike],
    optimize: Any,
    precision: PrecisionLike,
    dtype: DTypeLike | None,
    dot: Callable[..., Any] | None = None,
) -> Array:
    arrays = list(map(as_array, operands))
    labels, output = _parse(subscripts, arrays)
    path = _path(list(map(Term, arrays, labels)), output, optimize)
    return contract(arrays, labels, output, precision, dtype, path, dot)


_cached_einsum = eager_jit(_einsum)


@takes_out_sharding
def einsum(
    subscripts: Any,
    /,
    *operands: Any,
    out: None = None,
    optimize: Any = "auto",
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    _dot_general: Callable[..., Any] | None = None,
    out_sharding: Any = None,
) -> Array:
    """Sums of products in Einstein notation, as in `einsum("bij,bjk->bik", a, b)`.

    `_dot_general`, if given, computes each product of two operands in place of `lax.dot_general`.
    """
    unsupported("einsum", out=out)
    arrays: Sequence[Any] = operands
    if not isinstance(subscripts, str):
        subscripts, arrays = _from_sublists((subscripts, *operands))
    # Flax passes `lax.dot_general`, which is known by its name since `lax` is imported on demand.
    own = [getattr(_dot_general, name, None) for name in ("__module__", "__name__")]
    if _dot_general is None or own == ["fuselet.lax._products", "dot_general"]:
        return _cached_einsum(subscripts, arrays, optimize, precision, preferred_element_type)
    return _einsum(subscripts, arrays, optimize, precision, preferred_element_type, _dot_general)


def einsum_path(
    subscripts: Any, /, *operands: Any, optimize: Any = "auto"
) -> tuple[list[tuple[int, ...]], Any]:
    """An order of contractions, which `einsum` takes as `optimize`, and a report on its cost."""
    method = "optimal" if optimize is True else optimize
    path, report = import_module("opt_einsum").contract_path(subscripts, *operands, optimize=method)
    return path, report
