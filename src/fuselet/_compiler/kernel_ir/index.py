"""Symbolic integers for addresses: weighted sums of loop counters, quotients and remainders.

Every index knows its bounds, and they remove most divisions: `(8 * k + lane) // 64` is `k // 8` if
`lane` is below 8. Indices are interned, so two are equal exactly when they are the same object.
"""

from __future__ import annotations

import hashlib
import math
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, ClassVar, Literal, TypeVar
from weakref import WeakValueDictionary

from fuselet._core.types import Shape, dense_strides

_Value = TypeVar("_Value")
_CACHE_SIZE = 1 << 14  # Index arithmetic is cached, so that a repeated layer costs only look-ups.
_LONGEST_ORDER = 400
_HALF = "quotient", 2, 1  # A term's kind, size and weight.

_interning = threading.RLock()


def intern(known: WeakValueDictionary[Any, _Value], key: Any, value: _Value) -> _Value:
    """The one value for a key, even if another thread has just made its own."""
    with _interning:
        return known.setdefault(key, value)


class Term:
    """A loop `counter`, the `quotient` or `remainder` of a non-negative index, or a `loaded` value.

    `base` is the counter's name, the index that is divided, or the expression that is loaded.
    `size` is the divisor, or else the number of values that the term can take.

    A quotient and a remainder share their base, so a chain of transposes has exponentially many
    paths to its counters. A term keeps what is known of all below it, to spare walks along them.
    """

    __slots__ = (
        *("__weakref__", "base", "counters", "has_quotient", "high", "kind", "leaves", "order"),
        *("reach", "size"),
    )
    _known: ClassVar[WeakValueDictionary[Any, Term]] = WeakValueDictionary()

    kind: str
    base: Any
    size: int
    high: int
    counters: frozenset[str]
    leaves: tuple[Term, ...]  # The counters and loaded values in the index that it divides.
    reach: int  # The `max_magnitude` of that index.
    has_quotient: bool
    order: str  # This sorts terms alike in every process, so that cached kernels are found.

    def __new__(
        cls, kind: Literal["counter", "quotient", "remainder", "loaded"], base: Any, size: int
    ) -> Term:
        self = cls._known.get((kind, base, size))
        if self is None:
            self = object.__new__(cls)
            self.kind, self.base, self.size = kind, base, size
            self.high = base.high // size if kind == "quotient" else size - 1
            self.counters = frozenset([base]) if kind == "counter" else base.counters
            self.leaves, self.reach, self.has_quotient = (), 0, kind == "quotient"
            self.order = base if kind == "counter" else kind
            if isinstance(base, Index):
                self.leaves, self.reach = tuple(base.leaves()), base.max_magnitude
                self.has_quotient |= any(term.has_quotient for term, _ in base.terms)
                self.order = f"({base}){'//' if kind == 'quotient' else '%'}{size}"
                if len(self.order) > _LONGEST_ORDER:
                    self.order = hashlib.blake2b(self.order.encode(), digest_size=8).hexdigest()
            self = intern(cls._known, (kind, base, size), self)
        return self


class Index:
    """`constant + sum(weight * term)`, which lies between `low` and `high`."""

    __slots__ = ("__weakref__", "constant", "counters", "high", "low", "terms")
    _known: ClassVar[WeakValueDictionary[Any, Index]] = WeakValueDictionary()

    terms: tuple[tuple[Term, int], ...]  # The largest weight comes first.
    constant: int
    low: int
    high: int
    counters: frozenset[str]

    def __new__(cls, terms: Iterable[tuple[Term, int]] = (), constant: int = 0) -> Index:
        kept = frozenset(pair for pair in terms if pair[1] and pair[0].high)
        self = cls._known.get((kept, constant))
        if self is None:
            self = object.__new__(cls)
            self.terms = tuple(sorted(kept, key=lambda pair: (-abs(pair[1]), pair[0].order)))
            self.constant = constant
            self.low = constant + sum(min(weight, 0) * term.high for term, weight in kept)
            self.high = constant + sum(max(weight, 0) * term.high for term, weight in kept)
            self.counters = frozenset().union(*(term.counters for term, _ in kept))
            self = intern(cls._known, (kept, constant), self)
        return self

    def __add__(self, other: Index | int) -> Index:
        return _add(self, other)

    def __mul__(self, factor: int) -> Index:
        return _scale(self, factor)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __rsub__(self, other: int) -> Index:
        return self * -1 + other

    def __floordiv__(self, divisor: int) -> Index:
        return _divide(self, divisor)[0]

    def __mod__(self, divisor: int) -> Index:
        return _divide(self, divisor)[1]

    @property
    def sole_term(self) -> Term | None:
        """The term, if the index is nothing else."""
        alone = len(self.terms) == 1 and self.terms[0][1] == 1 and not self.constant
        return self.terms[0][0] if alone else None

    def is_contiguous_in(self, name: str) -> bool:
        """Whether it rises by one with a counter, at least until a remainder wraps around."""
        plain = (term for term, weight in self.terms if weight == 1 and not term.has_quotient)
        return any(term.counters == {name} and term.kind != "loaded" for term in plain)

    def is_packed_in(self, name: str) -> bool:
        """Whether it rises by one at every other value of a counter, as a nibble's byte does."""
        halves = {x.base for x, weight in self.terms if (x.kind, x.size, weight) == _HALF}
        halves -= {x.base for x, _ in self.terms if (x.kind, x.size) == ("remainder", 2)}
        return any(base.is_contiguous_in(name) for base in halves)

    def is_multiple_of(self, factor: int) -> bool:
        return math.gcd(self.constant, *(weight for _, weight in self.terms)) % factor == 0

    def never_equals(self, other: Index) -> bool:
        """Whether no value of one is a value of the other, as for two rows or two columns."""
        step = math.gcd(*(weight for _, weight in (*self.terms, *other.terms)))
        interleaved = step > 1 and (self.constant - other.constant) % step != 0
        return interleaved or self.high < other.low or other.high < self.low

    def rebuilt(
        self, leaf: Callable[[Term], Index], done: dict[Index, Index] | None = None
    ) -> Index:
        """The index with each counter and loaded value replaced by `leaf(term)`."""
        done = {} if done is None else done
        if self not in done:
            result = Index((), self.constant)
            for term, weight in self.terms:
                if term.kind == "quotient":
                    result += term.base.rebuilt(leaf, done) // term.size * weight
                elif term.kind == "remainder":
                    result += term.base.rebuilt(leaf, done) % term.size * weight
                else:
                    result += leaf(term) * weight
            done[self] = result
        return done[self]

    @property
    def max_magnitude(self) -> int:
        """The largest magnitude of the index, or of any dividend within it."""
        return max(self.high, -self.low, *(term.reach for term, _ in self.terms))

    def leaves(self) -> Iterable[Term]:
        """Its counters and loaded values."""
        return dict.fromkeys(leaf for term, _ in self.terms for leaf in term.leaves or (term,))

    def __repr__(self) -> str:
        return "+".join([*(f"{w}*{term.order}" for term, w in self.terms), str(self.constant)])


ZERO = Index()


def alone(term: Term) -> Index:
    return Index([(term, 1)])


@lru_cache(_CACHE_SIZE)
def counter(name: str, size: int) -> Index:
    """A loop counter that runs from 0 up to `size`."""
    return alone(Term("counter", name, size))


def as_index(value: Index | int) -> Index:
    return value if isinstance(value, Index) else Index((), int(value))


@lru_cache(_CACHE_SIZE)
def _scale(index: Index, factor: int) -> Index:
    return Index([(term, weight * factor) for term, weight in index.terms], index.constant * factor)


@lru_cache(_CACHE_SIZE)
def _add(first: Index, second: Index | int) -> Index:
    second = as_index(second)
    weights, constant = dict(first.terms), first.constant + second.constant
    for term, weight in second.terms:
        weights[term] = weights.get(term, 0) + weight
    for low, weight in weights.items():
        joined = _join_digits(low, weight, weights) if low.kind == "remainder" and weight else None
        if joined:
            high, whole = joined
            others = [pair for pair in weights.items() if pair[0] not in (low, high)]
            return Index(others, constant) + whole * weight
    return Index(weights.items(), constant)


def _join_digits(low: Term, weight: int, weights: dict[Term, int]) -> tuple[Term, Index] | None:
    """Find `n * (x // n)` or `n * (x // n % m)` beside `x % n`. They add up to x or x % nm."""
    above = low.base // low.size
    for term, other in weights.items():
        if other == weight * low.size:
            if term is above.sole_term:
                return term, low.base
            if term.kind == "remainder" and term is (above % term.size).sole_term:
                whole = low.base % (low.size * term.size)
                if whole.sole_term or whole is low.base:
                    return term, whole
    return None


@lru_cache(_CACHE_SIZE)
def _divide(index: Index, divisor: int) -> tuple[Index, Index]:
    """The quotient, rounded down, and the remainder."""
    whole, rest = _separate(index, divisor)
    if rest.high < divisor:
        return whole, rest
    factor = divisor
    for _, weight in rest.terms:  # (f * a + b) // (f * d) is a // d, if 0 <= b < f.
        factor = math.gcd(factor, weight)
        if factor == 1:
            break
        coarse, fine = _separate(rest, factor)
        if fine.high < factor:
            quotient, remainder = _divide(coarse, divisor // factor)
            # Adding the indices with `+` would join the digits that were just separated.
            low = remainder * factor
            return whole + quotient, Index([*low.terms, *fine.terms], low.constant + fine.constant)
    quotient, remainder = (alone(Term(kind, rest, divisor)) for kind in ("quotient", "remainder"))
    if term := rest.sole_term:
        if term.kind == "quotient":
            quotient = term.base // (term.size * divisor)
        elif term.kind == "remainder" and term.size % divisor == 0:
            quotient, remainder = term.base // divisor % (term.size // divisor), term.base % divisor
    return whole + quotient, remainder


def _separate(index: Index, factor: int) -> tuple[Index, Index]:
    """Write the index as `factor * whole + rest`, where the least `rest` is in [0, factor)."""
    rest = Index([pair for pair in index.terms if pair[1] % factor], index.constant)
    carry = rest.low // factor
    multiples = [(term, weight // factor) for term, weight in index.terms if weight % factor == 0]
    return Index(multiples, carry), Index(rest.terms, rest.constant - carry * factor)


def flatten(position: Sequence[Index | int], shape: Shape) -> Index:
    """The row-major offset of a position."""
    return _flattened(tuple(position), tuple(shape))


@lru_cache(_CACHE_SIZE)
def _flattened(position: tuple[Index | int, ...], shape: Shape) -> Index:
    pairs = zip(position, dense_strides(shape), strict=True)
    return sum((as_index(i) * stride for i, stride in pairs), ZERO)


@lru_cache(_CACHE_SIZE)
def unflatten(offset: Index, shape: Shape) -> tuple[Index, ...]:
    return tuple(offset // s % size for s, size in zip(dense_strides(shape), shape, strict=True))


def axis_counters(shape: Shape) -> tuple[Index, ...]:
    """A position with a counter of its own for each axis, for `affine`."""
    return tuple(counter(str(axis), size) for axis, size in enumerate(shape))


@lru_cache(1024)
def affine(offset: Index, shape: Shape) -> tuple[int, tuple[int, ...]] | None:
    """The start and the strides of an offset over `axis_counters(shape)`, if it has any.

    An axis of size 1 gets the stride that it would have if it were dense over the next one.
    """
    if any(term.kind != "counter" for term, _ in offset.terms):
        return None
    weights = {int(term.base): weight for term, weight in offset.terms}
    strides, dense = [], 1
    for axis, size in reversed(list(enumerate(shape))):
        strides.append(dense if size == 1 else weights.get(axis, 0))
        dense = strides[-1] * size
    return offset.constant, tuple(reversed(strides))
