"""Stores attention's masks and biases in the order in which the kernels' threads read them.

    attention(q, k, v, mask)    =>    tabled_attention(q, k, v, bits of mask, needed tiles)

A table `[B, H, rows, columns]` is cut into blocks of 16 rows by 128 columns. The tensor cores
give a lane two rows of a block, and the columns 2t and 2t + 1 of every eight. So for each of those
rows a lane has one word of a mask, or eight runs of four numbers of a bias.
The backward pass has keys as rows too, and takes each table both ways. All this is ordinary array
code, so it fuses with whatever computes a mask, and layers that share a mask share its tables.
"""

from __future__ import annotations

from collections.abc import Sequence

from fuselet._compiler.rewrites.rewriter import Rules
from fuselet._composite.attention.decomposition import Decomposition, summed_to
from fuselet._composite.attention.options import TABLES
from fuselet._composite.attention.paged import PagedAttention, gather_pages
from fuselet._composite.attention.primitives import Attention, AttentionBackward, FusedAttention
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.integers import ceiling, rounded_up
from fuselet._core.types import Shape
from fuselet._cuda.kernels.attention.select import Fp8Attention, TabledAttention
from fuselet._primitives.bits import bit_and, shift_left, shift_right_logical
from fuselet._primitives.elementwise import convert, not_equal
from fuselet._primitives.matmul import swap_last
from fuselet._primitives.movement import broadcast_to, iota, reduce_sum, reshape, transpose
from fuselet._primitives.packing import cropped, padded
from fuselet._primitives.reduction import reduce_max

_BLOCK = 16, 128
_TILE = 64  # The queries and keys of one entry of `Parameters::needed`.


def _blocks(shape: Shape) -> Shape:
    """How many blocks a table has along each of its four axes."""
    return (*shape[:2], *map(ceiling, shape[2:], _BLOCK))


def _filled_out(x: Array) -> Array:
    """Grown to whole blocks. An axis of size 1 is repeated, and the others are padded."""
    whole = list(map(rounded_up, x.shape[2:], _BLOCK))
    x = padded(x, [size if old > 1 else 1 for old, size in zip(x.shape[2:], whole, strict=True)])
    return broadcast_to(x, (*x.shape[:2], *whole))


def _as_bits(mask: Array) -> Array:
    *slots, rows, columns = blocks = _blocks(mask.shape)
    split = reshape(_filled_out(mask), (*slots, rows, 16, columns, 16, 4, 2))
    lanes = reshape(transpose(split, (0, 1, 2, 4, 3, 6, 5, 7)), (*blocks, 64, 32))
    return reduce_sum(shift_left(convert(lanes, dtypes.uint32), iota(dtypes.uint32, (32,))), (5,))


def _from_bits(bits: Array, shape: Shape) -> Array:
    *slots, rows, columns = blocks = bits.shape[:4]
    shifted = shift_right_logical(reshape(bits, (*bits.shape, 1)), iota(dtypes.uint32, (32,)))
    lanes = reshape(not_equal(bit_and(shifted, 1), 0), (*blocks, 16, 4, 16, 2))
    split = transpose(lanes, (0, 1, 2, 4, 3, 6, 5, 7))
    return cropped(reshape(split, (*slots, 16 * rows, 128 * columns)), shape[2:])


def _as_runs(bias: Array) -> Array:
    *slots, rows, columns = blocks = _blocks(bias.shape)
    split = reshape(_filled_out(bias), (*slots, rows, 2, 8, columns, 8, 2, 4, 2))
    return reshape(transpose(split, (0, 1, 2, 5, 3, 6, 4, 8, 7, 9)), (*blocks, 2048))


def bias_gradient_shape(shape: Shape) -> Shape:
    """The shape in which the kernels sum the gradient of a bias, with keys as rows."""
    return (*_blocks((*shape[:2], shape[3], shape[2])), 2048)


def bias_gradient(runs: Array, shape: Shape) -> Array:
    """The gradient of a bias, from the kernels' sums."""
    *slots, rows, columns = blocks = runs.shape[:4]
    split = transpose(reshape(runs, (*blocks, 2, 8, 8, 4, 2, 2)), (0, 1, 3, 5, 8, 7, 9, 2, 4, 6))
    whole = reshape(split, (*slots, 128 * columns, 16 * rows))
    sizes = zip(shape[2:], whole.shape[2:], strict=True)
    return summed_to(cropped(whole, [size if size > 1 else full for size, full in sizes]), shape)


def _needed_tiles(plain: Decomposition) -> Array:
    """For each head, whether a tile may have any weight in that head's group."""
    needed = plain.needed()
    batches, heads, *sizes = needed.shape
    counts = [ceiling(size, _TILE) for size in sizes]
    steps = [_TILE if size > 1 else 1 for size in sizes]
    group = plain.heads // plain.key_heads if heads > 1 else 1
    whole = padded(needed, [count * step for count, step in zip(counts, steps, strict=True)])
    tiles = reshape(
        whole, (batches, heads // group, group, counts[0], steps[0], counts[1], steps[1])
    )
    found = reshape(reduce_max(tiles, (2, 4, 6)), (batches, heads // group, 1, *counts))
    shared = broadcast_to(found, (batches, heads // group, group, *counts))
    return reshape(shared, (batches, heads, *counts))


def tables_of(plain: Decomposition, by_key: bool) -> dict[str, Array]:
    """What `Problem.tables` holds."""
    tables = {"needed": _needed_tiles(plain)} if plain.options.skips else {}
    for name in TABLES:
        if (table := getattr(plain.operands, name)) is None:
            continue
        arrange = _as_runs if name == "bias" else _as_bits
        tables[name] = arrange(table)
        if by_key:  # Bits are read back, so that random ones are neither drawn again nor stored.
            table = table if name == "bias" else _from_bits(tables[name], table.shape)
            tables[f"{name}_by_key"] = arrange(swap_last(table))
    return tables


def with_tables(
    call: FusedAttention | Fp8Attention, plain: Decomposition, operands: Sequence[Array]
) -> Sequence[Array]:
    """Apply an attention primitive, whose kernels take the tables of `plain` in their own order."""
    tables = tables_of(plain, isinstance(call, AttentionBackward))
    shape = getattr(call, "bias_shape", None)
    if not (tables or shape):
        return call.bind(*operands)
    results = list(call.types(*(x.type for x in operands)))
    if shape:
        results[3] = results[3].with_shape(bias_gradient_shape(shape))
    names = ("q", "k", "v", *call.options.extras, *[""] * len(operands))
    given = [tables.get(name, x) for name, x in zip(names, operands, strict=False)]
    tabled = TabledAttention(call, tuple(tables), tuple(results))
    found = tabled.bind(*given, *tables.values())
    return [*found[:3], bias_gradient(found[3], shape)] if shape else found


def _lower(rewriter: object, call: FusedAttention, *operands: Array) -> Sequence[Array] | None:
    options = call.options
    reads_tables = options.skips or set(TABLES) & set(options.extras)
    # The gradient of ALiBi's slopes comes from that of a bias, which is a table too.
    if not options.fused or not (reads_tables or getattr(call, "bias_shape", None)):
        return None
    plain = list(operands)
    if isinstance(call, PagedAttention):  # Only the shape of the keys matters.
        plain[1] = gather_pages(plain[1], plain[-1])
    return with_tables(call, call.plain(plain), operands)


RULES: Rules = (((Attention, PagedAttention, AttentionBackward), _lower),)
