"""The C++ of a `ScoreMap` and of its derivative, which `Policy` calls for each pair."""

from __future__ import annotations

from functools import lru_cache

from fuselet._composite.attention.score_map import ScoreMap
from fuselet._core import dtypes
from fuselet._core.array import Literal
from fuselet._core.dtypes import DType
from fuselet._core.program import Atom
from fuselet._core.types import Type
from fuselet._cuda.codegen.scalar_ops import c_type, conversion, formula, literal
from fuselet._primitives.elementwise import Convert, Elementwise, Identity
from fuselet._primitives.functions import Tanh
from fuselet._transforms.stage import stage_closed


@lru_cache(64)
def map_source(function: ScoreMap | None, dtype: DType) -> str:
    """`struct ScoreMap`, which takes a score to its image and slope, for operands of `dtype`."""
    program = stage_closed((function or ScoreMap(())).with_slope, [Type((), dtypes.float32)])
    names: dict[Atom, str] = {program.inputs[0]: "x"}

    def name(atom: Atom) -> str:
        return literal(atom._data[()], atom.dtype) if isinstance(atom, Literal) else names[atom]

    lines = []
    for number, (primitive, inputs, (result,), _) in enumerate(program.equations):
        assert isinstance(primitive, Elementwise)
        operands, names[result] = list(map(name, inputs)), f"v{number}"
        if isinstance(primitive, Convert):
            text = conversion(operands[0], inputs[0].type.dtype, primitive.dtype)
        elif isinstance(primitive, Identity):
            text = operands[0]
        elif isinstance(primitive, Tanh) and dtype == dtypes.bfloat16:
            text = f"approximate::tanh({operands[0]})"  # Its error is an eighth of a rounding's.
        else:
            text = formula(primitive, operands)
        lines.append(f"    const {c_type(result.type.dtype)} v{number} = {text};\n")
    lines.append(f"    return {{{', '.join(map(name, program.outputs))}}};\n")
    return f"struct ScoreMap {{\n  static Sloped of(f32 x) {{\n{''.join(lines)}  }}\n}};\n"
