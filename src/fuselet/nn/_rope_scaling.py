"""Ways to stretch RoPE beyond the length that a model was first trained at.

Each slows the slow pairs of channels by a factor, and all but the linear one spare the fast pairs.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from fuselet._core.source import located


@dataclass(frozen=True)
class RopeScaling:
    """Slows every pair by `factor`. It is also the base of the other scalings."""

    factor: float

    def __post_init__(self) -> None:
        if not 0 < self.factor < math.inf:
            raise ValueError(located(f"RoPE's `factor` must be positive, not {self.factor}."))

    def _slowed(self, base: float, channels: int) -> np.ndarray:
        """For each pair, the share of its frequency that is divided by the factor."""
        return np.ones(channels // 2)

    def _speeds(self, base: float, channels: int) -> np.ndarray:
        share = self._slowed(base, channels)
        return 1 - share + share / self.factor

    @property
    def _gain(self) -> float:
        return 1.0


@dataclass(frozen=True)
class Llama3Scaling(RopeScaling):
    """Llama 3.1's scaling, which goes by how often a pair turns within `original_length`.

    Under `low_freq_factor` turns it is slowed, over `high_freq_factor` spared, and else blended.
    """

    original_length: int = 8192
    low_freq_factor: float = 1.0
    high_freq_factor: float = 4.0

    def _slowed(self, base: float, channels: int) -> np.ndarray:
        frequencies = base ** (-2 * np.arange(channels // 2) / channels)
        turns = self.original_length * frequencies / (2 * math.pi)
        return np.interp(turns, [self.low_freq_factor, self.high_freq_factor], [1, 0])


@dataclass(frozen=True)
class YarnScaling(RopeScaling):
    """YaRN. The blend is linear in the pair's number, from `beta_fast` turns down to `beta_slow`.

    Results are multiplied by `attention_factor`, by default `1 + 0.1 * log(factor)`. `truncate`
    widens the blend to whole pairs.
    """

    original_length: int
    beta_fast: float = 32.0
    beta_slow: float = 1.0
    attention_factor: float | None = None
    truncate: bool = True

    def _slowed(self, base: float, channels: int) -> np.ndarray:
        first, last = (
            channels / 2 * math.log(self.original_length / (2 * math.pi * turns), base)
            for turns in (self.beta_fast, self.beta_slow)
        )
        if self.truncate:
            first, last = math.floor(first), math.ceil(last)
        first, last = max(first, 0), min(last, channels - 1)
        return np.clip((np.arange(channels // 2) - first) / ((last - first) or 1e-3), 0, 1)

    @property
    def _gain(self) -> float:
        usual = 1 + 0.1 * math.log(max(self.factor, 1))
        return usual if self.attention_factor is None else self.attention_factor
