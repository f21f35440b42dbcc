"""The GEMMs and convolutions that `gemm.py` times, each beside PyTorch's."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from gemm_epilogues import SAMPLES

from fuselet._compiler.plan import Scalar, Step, Strided, Target
from fuselet._core import dtypes
from fuselet._cuda.kernels.gemm import dense
from fuselet._cuda.kernels.gemm.conv import implicit
from fuselet._cuda.kernels.gemm.conv.axes import Axis
from fuselet._cuda.kernels.gemm.mainloop import TileConfig
from fuselet._cuda.launch import scratch


def _matrix(*shape: int) -> Strided:
    return scratch(shape, dtypes.bfloat16)


def _swapped(view: Strided) -> Strided:
    """With its last two axes exchanged."""
    shape, strides = ((*x[:-2], x[-1], x[-2]) for x in (view.shape, view.strides))
    return replace(view, shape=shape, strides=strides)


@dataclass
class Gemm:
    """A GEMM with an epilogue. Its peer is cuBLAS's GEMM without one."""

    epilogue: str
    rows: int
    k: int
    columns: int
    transposed: bool = False  # Whether `b` is stored as [columns, k].

    def __post_init__(self) -> None:
        self.sample = sample = SAMPLES[self.epilogue]
        self.width = self.columns // (1 + sample.paired)
        b = (self.columns, self.k) if self.transposed else (self.k, self.columns)
        extra, first, second = (_matrix(self.rows, n * self.width) for n in sample.widths)
        self.given = [_matrix(self.rows, self.k), _matrix(*b), extra, scratch((self.width,))]
        self.made = [first, second, scratch((dense.parts(self.rows, sample.paired), self.width))]

    def __str__(self) -> str:
        return f"{self.epilogue} {self.rows}x{self.k}x{self.columns}" + "T" * self.transposed

    def variants(self, target: Target) -> list[TileConfig]:
        shapes = [(3, 2), (2, 2)] if self.sample.paired else [(2, 3), (2, 2)]
        grouped = [TileConfig(*shapes[0], 2, group_rows=rows) for rows in (4, 32)]
        return [TileConfig(*shape, cluster) for cluster in (1, 2) for shape in shapes] + grouped

    def steps(self, target: Target, tiles: TileConfig | None) -> list[Step]:
        (a, b, extra, bias), (first, second, sums), sample = self.given, self.made, self.sample
        pointers = (view.pointer for view in (extra, bias, first, second))
        arguments, parts = (*pointers, Scalar("I", self.width)), (sums.pointer,) * sample.sums
        epilogue = dense.Epilogue(sample.source, arguments, parts, sample.paired)
        return dense.steps(a, _swapped(b) if self.transposed else b, epilogue, target, tiles)

    def peer(self, a: Any, b: Any, *others: Any) -> Any:
        return a @ (b.T if self.transposed else b)

    def expected(self, a: Any, b: Any, extra: Any, bias: Any) -> tuple[Any, ...]:
        return self.sample.formula(self.peer(a, b).float(), extra.float(), bias)


@dataclass
class Convolution:
    """One direction of a square convolution with "SAME" padding: "out", "images" or "filter"."""

    result: str
    batch: int
    side: int
    inputs: int
    outputs: int
    size: int = 3
    stride: int = 1

    def __post_init__(self) -> None:
        side = -(-self.side // self.stride)
        self.views = {
            "images": _matrix(self.batch, self.side, self.side, self.inputs),
            "filter": _matrix(self.size, self.size, self.inputs, self.outputs),
            "out": _matrix(self.batch, side, side, self.outputs),
        }
        self.given, self.made = list(self.views.values()), [_matrix(*self.views[self.result].shape)]

    def __str__(self) -> str:
        window = f"{self.size}/{self.stride}"
        return f"{self.result} {self.batch}x{self.side}^2 {self.inputs}>{self.outputs} {window}"

    def variants(self, target: Target) -> list[TileConfig]:
        columns = -(-(self.inputs if self.result == "images" else self.outputs) // 64)
        shapes = [(4, 1), (3, 1), (2, 1)] if columns == 1 else [(3, 2), (2, 2), (4, 1)]
        shapes += [(1, 4), (2, 3)] * (columns > 2)
        choices = [TileConfig(*shape, cluster) for cluster in (1, 2) for shape in shapes]
        if self.result != "filter":
            return choices
        rows = self.size**2 * -(-self.inputs // 64)
        counts = (
            -(-rows // (t.row_blocks * t.cluster)) * t.cluster * -(-columns // t.column_blocks)
            for t in choices
        )
        splits = (max(target.sm_count // count, 1) for count in counts)
        return [replace(tiles, splits=n) for tiles, n in zip(choices, splits, strict=True)]

    def steps(self, target: Target, tiles: TileConfig | None) -> list[Step]:
        (images, filter, out), (made,) = self.given, self.made
        axes = (Axis(self.stride, self.size // 2),) * 2
        if self.result == "out":
            return implicit.convolve(images, filter, made, axes, target, tiles)
        if self.result == "filter":
            return implicit.filter_gradient(images, out, made, axes, target, tiles)
        axes = (Axis(padding=-(self.size // 2), dilation=-1, spread=self.stride),) * 2
        return implicit.convolve(out, _swapped(filter), made, axes, target, tiles)

    def peer(self, images: Any, filter: Any, out: Any) -> Any:
        if not hasattr(self, "weight"):  # cuDNN gets the filter in the layout that it prefers.
            self.weight = filter.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
        images, out = (x.permute(0, 3, 1, 2) for x in (images, out))
        window = ([self.stride] * 2, [self.size // 2] * 2, [1, 1], False, [0, 0], 1)
        if self.result == "out":
            return torch.convolution(images, self.weight, None, *window)
        wanted = [self.result == "images", self.result == "filter", False]
        both = torch.ops.aten.convolution_backward(out, images, self.weight, None, *window, wanted)
        return both[wanted.index(True)]

    def expected(self, *tensors: Any) -> tuple[Any, ...]:
        order = (2, 3, 1, 0) if self.result == "filter" else (0, 2, 3, 1)
        return (self.peer(*tensors).permute(order).float(),)


def _directions(*layers: tuple[int, ...]) -> list[Any]:
    return [Convolution(name, *layer) for layer in layers for name in ("out", "images", "filter")]


GROUPS: dict[str, list[Any]] = {
    "gpt2": [
        Gemm("plain", 16384, 768, 3072),
        Gemm("gelu", 16384, 768, 3072),
        Gemm("dgelu", 16384, 768, 3072, transposed=True),
    ],
    "residual": [Gemm("residual", 16384, k, 768) for k in (768, 3072)],
    "llama": [
        Gemm("plain", 8192, 2048, 8192, transposed=True),
        Gemm("dswiglu", 8192, 2048, 8192, transposed=True),
        Gemm("swiglu", 8192, 2048, 16384),
    ],
    "cnn wide": _directions((256, 32, 64, 64), (256, 16, 128, 128)),
    "cnn middle": _directions((256, 8, 256, 256)),
    "cnn deep": _directions((256, 4, 512, 512)),
    "strided": _directions((128, 56, 128, 128, 3, 2)),
    "odd": _directions((128, 7, 512, 512)),
}
