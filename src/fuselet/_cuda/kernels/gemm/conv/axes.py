"""Which places of an image a convolution's outputs see, along one axis."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Axis:
    """Output o multiplies `filter[t]` by place `o * stride + t * dilation - padding` of the image,
    after that has been spread out with `spread - 1` zeros between its elements."""

    stride: int = 1
    padding: int = 0
    dilation: int = 1
    spread: int = 1

    @property
    def period(self) -> int:
        """Outputs so far apart use the same taps."""
        return self.spread // math.gcd(self.stride, self.spread)

    @property
    def step(self) -> int:
        """How far the image moves in one period."""
        return self.period * self.stride // self.spread

    @property
    def tap_period(self) -> int:
        """The taps that one output uses are so far apart."""
        return self.spread // math.gcd(self.dilation, self.spread)

    def seen(self, filter_size: int, output: int) -> list[tuple[int, int]]:
        """The taps that an output uses, each with its place in the image."""
        places = (
            output * self.stride + t * self.dilation - self.padding for t in range(filter_size)
        )
        return [(t, at // self.spread) for t, at in enumerate(places) if at % self.spread == 0]
