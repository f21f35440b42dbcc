"""Times `nn.dot_product_attention` under `jit` beside cuDNN, over lengths, head sizes and masks.

    python benchmarks/kernels/attention.py [WORD ...]     only the groups with such a word

A row gives the microseconds and the speed relative to cuDNN of the forward pass, the same for both
passes together, and the worst head's difference from PyTorch in the output or any gradient.
"""

import sys
from functools import partial
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parents[1] / "common"))
from workers import expect_progress, main, wait_for_gpu

SECONDS = 0.05  # For each timing.
TOKENS, WIDTH = 16384, 2048
LENGTHS = (512, 1024, 3000, 8192, 16384)

GROUPS = {
    f"{size} {'causal' if causal else 'full'}": [
        (TOKENS // length, length, WIDTH // size, size, causal) for length in LENGTHS
    ]
    for size in (64, 80, 128, 256)
    for causal in (True, False)
} | {
    "models": [(16, 1024, 12, 64), (4, 4096, 16, 128), (4, 2048, 16, 128, True, 4)],
    "longest": [(1, 131072, 2, 128)],
    "window": [(1, 16384, 16, 128)],
}


class Ours:
    """Both directions of attention over a peer's operands, compiled."""

    def __init__(self, peer: Any, **options: Any) -> None:
        from attention_peer import to_numpy

        import fuselet.nn
        import fuselet.numpy

        attend = partial(fuselet.nn.dot_product_attention, is_causal=peer.case.causal, **options)

        def both(q: Any, k: Any, v: Any, cotangent: Any) -> Any:
            out, pullback = fuselet.vjp(attend, q, k, v)
            return out, *pullback(cotangent)

        arrays = [fuselet.numpy.asarray(to_numpy(tensor)) for tensor in peer.tensors]
        self.forward = partial(fuselet.jit(attend), *arrays[:3])
        self.both = partial(fuselet.jit(both), *arrays)
        self._wait = fuselet.cuda.synchronize
        self.forward()
        self.both()

    def microseconds(self) -> list[float]:
        from attention_peer import microseconds

        return [microseconds(call, self._wait, SECONDS) for call in (self.forward, self.both)]


def prepare(peer: Any) -> tuple[Ours, float]:
    """Compile both libraries' kernels, and compare their results."""
    import numpy as np
    from attention_peer import relative_error

    ours = Ours(peer)
    for backward in (False, True):
        peer.cudnn_microseconds(backward, 0)
    pairs = zip(ours.both(), peer.fused_results(), strict=True)
    return ours, np.max([relative_error(np.asarray(mine), theirs) for mine, theirs in pairs])


def run_group(name: str) -> None:
    from attention_peer import Case, Peer

    peers = [Peer(Case(*case)) for case in GROUPS[name]]
    prepared = list(map(prepare, peers))
    windowed = Ours(peers[0], local_window_size=(511, 0)) if name == "window" else None
    wait_for_gpu()
    for peer, (ours, error) in zip(peers, prepared, strict=True):
        expect_progress()
        forward, both = ours.microseconds()
        cudnn = [peer.cudnn_microseconds(backward, SECONDS) for backward in (False, True)]
        print(
            f"{peer.case!s:28} {forward:8.1f} {cudnn[0] / forward:.2f}x "
            f"{both:8.1f} {sum(cudnn) / both:.2f}x  {error:.4f}",
            flush=True,
        )
        if windowed:
            narrow = windowed.microseconds()
            print(f"A window of 512: {forward / narrow[0]:.1f}x and {both / narrow[1]:.1f}x faster")


if __name__ == "__main__":
    main(GROUPS, run_group)
