"""Updates a stack in place of a layer that is taken out of it, updated, and put back.

    k = cache[3].at[:, t].set(new)                 cache = cache.at[3, :, t].set(new)
    y = attend(q, k)                       =>      y = attend(q, cache[3])
    cache = cache.at[3].set(k)

The same goes for a `stack` of all the updated layers. Either would copy the whole of a KV cache.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from fuselet._compiler.rewrites.recipes import Reader, Recipe, replacing
from fuselet._core.array import Array, Literal
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._primitives.indexing import DynamicUpdateSlice, Scatter
from fuselet._primitives.movement import (
    Concatenate,
    Reshape,
    Slice,
    full,
    iota,
    reshape,
    slice_axis,
)


class _Layer(NamedTuple):
    """An update of `stack[number]`."""

    update: Equation
    stack: Atom
    number: int


def _made_by(program: Program, x: Atom, *kinds: type) -> Equation | None:
    producer = program.producers.get(x) if isinstance(x, Variable) else None
    return producer if producer and isinstance(producer.primitive, kinds) else None


def _updated_layer(program: Program, piece: Atom) -> _Layer | None:
    raised = _made_by(program, piece, Reshape)
    update = raised and _made_by(program, raised.inputs[0], DynamicUpdateSlice, Scatter)
    lowered = update and _made_by(program, update.inputs[0], Reshape)
    taken = lowered and _made_by(program, lowered.inputs[0], Slice)
    if not (update and taken and isinstance(taken.primitive, Slice)):
        return None
    (stack,), (first, *others) = taken.inputs, taken.primitive.spans
    shape = stack.type.shape[1:]
    is_whole = others == [(0, size, 1) for size in shape] and update.outputs[0].type.shape == shape
    is_alike = piece.type is taken.outputs[0].type and piece.type.shape == (1, *shape)
    return _Layer(update, stack, first[0]) if is_whole and is_alike else None


def _layers(program: Program, equation: Equation) -> list[_Layer]:
    """The updated layers that are all that an equation changes in a stack."""
    match equation:
        case Equation(DynamicUpdateSlice(), [stack, piece, Literal() as start, *_]):
            layer = _updated_layer(program, piece)
            return [layer] if layer and layer[1:] == (stack, int(start._data)) else []
        case Equation(Concatenate(axis=0), pieces):
            layers = list(filter(None, map(partial(_updated_layer, program), pieces)))
            if layers and layers[0].stack.type is equation.outputs[0].type:
                wanted = [(layers[0].stack, number) for number in range(len(pieces))]
                return layers if [layer[1:] for layer in layers] == wanted else []
    return []


def _recipes(layers: list[_Layer]) -> Iterator[Recipe]:
    """One for each layer's update, and the last for the stack."""
    latest: list[Array] = []

    def update(layer: _Layer, read: Reader) -> list[Array]:
        primitive, (values, *places) = layer.update.primitive, map(read, layer.update.inputs[1:])
        stack, number = latest.pop() if latest else read(layer.stack), layer.number
        first = [full(places[0].type, number)]
        if isinstance(primitive, Scatter):
            first += [
                iota(places[0].dtype, places[0].shape, n) for n in range(primitive.batch_axes)
            ]
            primitive = primitive.replace(batch_axes=0)
        else:
            values = reshape(values, (1, *values.shape))
        latest.extend(primitive.bind(stack, values, *first, *places))
        return [reshape(slice_axis(latest[0], 0, number, number + 1), stack.shape[1:])]

    yield from (partial(update, layer) for layer in layers)
    yield lambda read: latest


def update_stacks_in_place(program: Program) -> Program:
    recipes: dict[int, Recipe] = {}
    positions = {id(equation): n for n, equation in enumerate(program.equations)}
    for equation in program.equations:
        layers = _layers(program, equation)
        places = [positions[id(x)] for x in (*(layer.update for layer in layers), equation)]
        is_indexed = all(x.type.dtype.itemsize >= 4 for y in layers for x in y.update.inputs[2:])
        if layers and is_indexed and recipes.keys().isdisjoint(places):
            recipes.update(zip(places, _recipes(layers), strict=True))
    return replacing(program, recipes)
