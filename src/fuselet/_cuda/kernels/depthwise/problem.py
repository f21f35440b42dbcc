"""A convolution's sizes, as both kinds of kernel take them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from fuselet._compiler.backend import Views
from fuselet._compiler.plan import Strided, Struct
from fuselet._composite.convolution import Convolution, FilterGradient
from fuselet._core.dtypes import DType
from fuselet._core.integers import ceiling
from fuselet._core.types import Type, dense_strides
from fuselet._cuda.codegen.scalar_ops import c_type
from fuselet._cuda.kernels.gemm.conv.output import storing
from fuselet._cuda.kernels.gemm.dense import Epilogue
from fuselet._cuda.launch import NULL, Arguments, constants
from fuselet._primitives.window import Window


class Axis(NamedTuple):
    """A window along an axis of the image. `number` counts the spatial axes, if this is one."""

    window: Window = Window()
    length: int = 1
    number: int | None = None

    @property
    def places(self) -> int:
        return self.window.places(self.length)

    @property
    def extent(self) -> int:
        """A bound on the positions that its windows cover, padding included."""
        return abs(self.window.before) + (self.places - 1) * self.window.stride + self.window.reach


class Problem(NamedTuple):
    """`inputs` and `outputs` are the channels of one group. There are always three axes."""

    is_forward: bool  # Otherwise it is the filter's gradient.
    dtype: DType
    result_dtype: DType
    batch: int
    axes: tuple[Axis, ...]
    groups: int
    inputs: int
    outputs: int

    @classmethod
    def of(cls, primitive: Convolution | FilterGradient, images: Type, other: Type) -> Problem:
        (batch, *lengths, channels), groups = images.shape, primitive.groups
        axes = tuple(map(Axis, primitive.windows, lengths, range(len(lengths))))
        return cls(
            isinstance(primitive, Convolution),
            images.dtype,
            primitive.dtype,
            batch,
            (Axis(),) * (3 - len(axes)) + axes,
            groups,
            channels // groups,
            other.shape[-1] // groups,
        )

    @property
    def taps(self) -> int:
        return math.prod(axis.window.size for axis in self.axes)

    def interface(
        self,
        axes: Mapping[str, tuple[Axis, int]],
        operands: Views,
        out: Strided,
        generated: Epilogue | None,
        **sizes: int,
    ) -> tuple[str, Arguments]:
        """A kernel's C++ types and first arguments. Each axis comes with the places of a tile."""
        images, element = operands[0].strides, c_type(self.dtype)
        filter = operands[1].strides if self.is_forward else out.strides[1:]
        places = dense_strides(tuple(x.places for x in self.axes if x.number is not None))

        def spelled(axis: Axis, tile: int) -> str:
            (size, stride, dilation, before, _, spread), length, n = axis
            steps = (0, 0, 0) if n is None else (images[n + 1], filter[n], places[n])
            numbers = size, stride, dilation, before, spread, length, axis.places, tile, *steps
            return f"depthwise::Axis<{', '.join(map(str, numbers))}>"

        epilogue = generated or storing(out, sizes["LANES"])
        source = constants(
            "Shape",
            Element=element,
            Result=c_type(out.dtype),
            **{name: spelled(*pair) for name, pair in axes.items()},
            GROUPS=self.groups,
            INPUTS=self.inputs,
            OUTPUTS=self.outputs,
            IMAGE_STEP=images[0],
            INPUT_STEP=filter[-2],
            OUTPUT_STEP=filter[-1],
            ROW_STEP=1 if generated else out.shape[-1],
            SUMS=len(epilogue.sums),
            **sizes,
        )
        given = {
            f"const {element}* images": operands[0].pointer,
            f"const {element}* other": operands[1].pointer,
        }
        if not self.is_forward:
            return source, {**given, "f32* partials": out.pointer}
        output = Struct((Struct(epilogue.arguments), *(epilogue.sums or [NULL])))
        source += f"{epilogue.source}\nusing Output = depthwise::Output<Shape, Epilogue>;\n"
        return source, {**given, "Output out": output}


def even_piece(size: int, most: int) -> int:
    """The smallest piece that covers a size in as few pieces as one of `most` would."""
    return ceiling(size, ceiling(size, max(most, 1)))
