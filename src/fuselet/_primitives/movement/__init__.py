"""Data movement: reshapes, slices, pads, joins and broadcasts, with `Sum`, which undoes one."""

# ruff: noqa: F401
from fuselet._primitives.movement.broadcasting import (
    SHORT_AXIS,
    Broadcast,
    Iota,
    Reduction,
    Sum,
    all_mapped,
    broadcast_in_dim,
    broadcast_to,
    full,
    iota,
    or_zeros,
    reduce_sum,
    stacked,
    zeros,
)
from fuselet._primitives.movement.joining import Concatenate, Split, concatenate, split
from fuselet._primitives.movement.slicing import Pad, Slice, dilated, pad, slice_axis, take_slice
from fuselet._primitives.movement.views import (
    Position,
    Reshape,
    Reverse,
    Transpose,
    View,
    merge_into,
    move_axis,
    replaced,
    reshape,
    reverse,
    shifted,
    split_axis,
    transpose,
    without,
)
