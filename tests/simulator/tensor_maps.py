"""Tensor maps, checked as the driver checks them and laid out as `sim::TensorMap`."""

import struct

from simulator.errors import require


def encode(layout, address):
    sizes, strides, box, swizzle = layout.sizes, layout.strides, layout.box, layout.swizzle
    rank, itemsize = len(sizes), layout.dtype.itemsize
    rules = {
        "1 to 5 axes": 0 < rank <= 5 and len(box) == len(strides) + 1 == rank,
        "an address that is a multiple of 16": address % 16 == 0,
        "sizes from 1 to 2**32": all(0 < size <= 2**32 for size in sizes),
        "strides that are multiples of 16": all(0 <= s < 2**40 and s % 16 == 0 for s in strides),
        "box sides from 1 to 256": all(0 < side <= 256 for side in box),
        "box rows of a multiple of 16 bytes": box[0] * itemsize % 16 == 0,
        "box rows no wider than the swizzle": not swizzle or box[0] * itemsize <= swizzle,
    }
    for rule, holds in rules.items():
        require(holds, f"a tensor map needs {rule}: {layout}")
    ones = (1,) * (5 - rank)
    axes = (*sizes, *ones, itemsize, *strides, *ones, *box, *ones)
    return struct.pack("Q5Q5Q5IIII8x", address, *axes, rank, swizzle, layout.tf32)
