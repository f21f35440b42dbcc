"""What the attention benchmarks share: their cases, their clock, and PyTorch as the peer.

PyTorch draws the operands, runs cuDNN's kernels on them, and computes the float32 reference.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel


class Case(NamedTuple):
    batch: int
    length: int
    heads: int
    size: int
    causal: bool = True
    key_heads: int | None = None

    def __str__(self) -> str:
        grouped = f"/{self.key_heads}" if self.key_heads else ""
        mask = "causal" if self.causal else "full"
        return f"B{self.batch} T{self.length} H{self.heads}{grouped} D{self.size} {mask}"

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Of q, k, v and the output's cotangent."""
        key_heads = self.key_heads or self.heads
        counts = (self.heads, key_heads, key_heads, self.heads)
        return [(self.batch, self.length, count, self.size) for count in counts]


def microseconds(call: Callable[[], object], wait: Callable[[], object], seconds: float) -> float:
    """The time of one call among many that are queued back to back for about so many seconds."""

    def mean(calls: int) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
        return (time.perf_counter() - start) / calls

    mean(3)
    return 1e6 * mean(max(3, int(seconds / mean(5))))


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    tensor = tensor.detach().contiguous().cpu()
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def relative_error(actual: np.ndarray, expected: torch.Tensor) -> float:
    """The largest over all heads of the error's norm relative to the head's. NaN stays NaN."""
    if actual.dtype == ml_dtypes.bfloat16:
        tensor = torch.from_numpy(actual.view(np.int16).copy()).view(torch.bfloat16)
    else:
        tensor = torch.from_numpy(actual.copy())
    difference = tensor.to(expected.device).float() - expected
    axes = (1, 3) if expected.ndim == 4 else 2
    return (difference.square().sum(axes) / expected.square().sum(axes)).max().sqrt().item()


class Peer:
    """The bfloat16 operands of one case, each [batch, length, head, size]."""

    def __init__(self, case: Case) -> None:
        self.case = case
        torch.manual_seed(0)
        self.tensors = [torch.randn(s, device="cuda", dtype=torch.bfloat16) for s in case.shapes]
        *operands, self._cotangent = (tensor.transpose(1, 2) for tensor in self.tensors)
        self._operands = [operand.detach().requires_grad_() for operand in operands]

    def _attend(self) -> torch.Tensor:
        return torch.nn.functional.scaled_dot_product_attention(
            *self._operands, is_causal=self.case.causal, enable_gqa=bool(self.case.key_heads)
        )

    def cudnn_microseconds(self, backward: bool, seconds: float) -> float:
        """The time of cuDNN's forward or backward pass alone, or NaN if it refuses the case."""
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION), torch.set_grad_enabled(backward):
            try:
                out = self._attend()

                def gradients() -> object:
                    return torch.autograd.grad(
                        out, self._operands, self._cotangent, retain_graph=True
                    )

                call = gradients if backward else self._attend
                return microseconds(call, torch.cuda.synchronize, seconds)
            except RuntimeError:
                return float("nan")

    def fused_results(self) -> list[torch.Tensor]:
        """The output and the gradients, from whichever fused kernels PyTorch picks."""
        out = self._attend()
        gradients = torch.autograd.grad(out, self._operands, self._cotangent)
        return [tensor.detach().transpose(1, 2).float() for tensor in (out, *gradients)]

    def reference(self) -> dict[str, torch.Tensor]:
        """The output, the log-sum-exp and the gradients, computed head by head in float32."""
        case = self.case
        q, k, v, dout = (tensor.float() for tensor in self.tensors)
        out, dq, dk, dv = map(torch.zeros_like, (q, q, k, v))
        lse = q.new_zeros((case.batch, case.heads, case.length))
        scale, group = case.size**-0.5, case.heads // k.shape[2]
        hidden = (
            q.new_ones((case.length, case.length)).triu(1 if case.causal else case.length).bool()
        )
        for head in range(case.heads):
            own, shared = np.s_[:, :, head], np.s_[:, :, head // group]
            scores = (scale * q[own] @ k[shared].mT).masked_fill_(hidden, -torch.inf)
            lse[:, head], p = scores.logsumexp(-1), scores.softmax(-1)
            out[own] = p @ v[shared]
            dscores = p * (dout[own] @ v[shared].mT - (dout[own] * out[own]).sum(-1, keepdim=True))
            dq[own] = scale * dscores @ k[shared]
            dk[shared] += scale * dscores.mT @ q[own]
            dv[shared] += p.mT @ dout[own]
        return {"out": out, "lse": lse, "dq": dq, "dk": dk, "dv": dv}
