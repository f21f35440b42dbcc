"""Epilogues like those that the compiler generates, each with its formula in PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_SOURCE = """
struct Epilogue {{
  const bf16* in;
  const f32* bias;
  bf16 *first, *second;
  u32 width;

  struct Loaded {{ {loaded} }};

  Loaded fetch(u32 row, u32 vector) const {{
    const u32 at = row * width + 8 * vector, wide = at + row * width;
    return {{{fetch}}};
  }}

  void finish(u32 row, u32 vector, Vector<bf16, 8> product, {other}const Loaded& loaded,
              f32 (&sums)[1][8]) const {{
    const u32 at = row * width + 8 * vector, wide = at + row * width;
    f32 y[8], z[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {{
      const f32 p = product.get(i);
      {compute}
    }}
    {stores}
  }}
}};
"""
_BIASED = "const f32 x = rounded<bf16>({} + rounded<bf16>(loaded.bias.get(i)));"
_TANH = "const f32 t = approximate::tanh(x * fmaf(x * x, 0.0356774081f, 0.797884561f));"
_Y, _Z = "Vector<bf16, 8>::of(y)", "Vector<bf16, 8>::of(z)"


@dataclass(frozen=True)
class Sample:
    """`formula(product, input, bias)` gives `first`, then `second` and the column sums, if any."""

    formula: Callable[[Any, Any, Any], tuple[Any, ...]]
    stores: str
    compute: str = ""
    loaded: str = ""
    fetch: str = ""
    widths: tuple[int, int, int] = (1, 1, 1)  # Of `in`, `first` and `second`, in units of `width`.
    sums: int = 0
    paired: bool = False

    @property
    def source(self) -> str:
        return _SOURCE.format(other="Vector<bf16, 8> other, " * self.paired, **vars(self))


def _gelu(x: Any) -> Any:
    return 0.5 * x * (1 + (0.797884561 * (x + 0.044715 * x**3)).tanh())


def _swiglu(x: Any) -> Any:
    gate, value = x.chunk(2, -1)
    return gate * gate.sigmoid() * value


def _pullback(function: Callable[[Any], Any], x: Any, cotangent: Any) -> Any:
    x = x.detach().requires_grad_()
    function(x).backward(cotangent)
    return x.grad


def _gelu_backward(product: Any, u: Any, bias: Any) -> tuple[Any, ...]:
    gradient = _pullback(_gelu, u + bias, product)
    return gradient, None, gradient.sum(0)


_INPUT_AND_BIAS: dict[str, Any] = {
    "loaded": "Vector<bf16, 8> in; Vector<f32, 8> bias;",
    "fetch": "load<8>(in + at), load<8>(bias + 8 * vector)",
}
SAMPLES = {
    "plain": Sample(lambda p, x, bias: (p,), "store(first + at, product);"),
    "residual": Sample(
        lambda p, x, bias: (p + bias + x,),
        f"store(first + at, {_Y});",
        _BIASED.format("p") + "y[i] = x + loaded.in.get(i);",
        **_INPUT_AND_BIAS,
    ),
    "gelu": Sample(
        lambda p, x, bias: (p, _gelu(p + bias)),
        f"store(first + at, product), store(second + at, {_Y});",
        _BIASED.format("p") + _TANH + "y[i] = x * fmaf(t, 0.5f, 0.5f);",
        "Vector<f32, 8> bias;",
        "load<8>(bias + 8 * vector)",
    ),
    "dgelu": Sample(
        _gelu_backward,
        f"store(first + at, {_Y});",
        _BIASED.format("loaded.in.get(i)")
        + _TANH
        + """const f32 outer = p * x * 0.5f * (1 - t), inner = (outer + outer * t) * 0.797884561f;
        y[i] = rounded<bf16>(p * (0.5f * (1 + t)) + inner + inner * 0.044715f * (3 * (x * x)));
        sums[0][i] += y[i];""",
        sums=1,
        **_INPUT_AND_BIAS,
    ),
    "swiglu": Sample(
        lambda p, x, bias: (p, _swiglu(p)),
        "store(first + wide, product), store(first + wide + width, other);"
        f"store(second + at, {_Y});",
        "y[i] = rounded<bf16>(p * approximate::logistic(p)) * other.get(i);",
        widths=(1, 2, 1),
        paired=True,
    ),
    "dswiglu": Sample(
        lambda p, x, bias: (_pullback(_swiglu, x, p),),
        f"store(first + wide, {_Y}), store(first + wide + width, {_Z});",
        """const f32 gate = loaded.gate.get(i), s = approximate::logistic(gate);
        y[i] = rounded<bf16>(p * loaded.value.get(i)) * (s + gate * s * (1 - s));
        z[i] = p * rounded<bf16>(gate * s);""",
        "Vector<bf16, 8> gate, value;",
        "load<8>(in + wide), load<8>(in + wide + width)",
        widths=(2, 2, 1),
    ),
}
