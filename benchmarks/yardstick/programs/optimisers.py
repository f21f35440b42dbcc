"""Optimisers that do more than a pointwise update."""

from functools import partial
from itertools import pairwise

from jax_style import bf16, call, f32, fl, lax, nn, random, tree, xp

from programs.common import conv, integers, linear, mlp, mlp_params, normal, size, workload


def optimiser(update, init):
    """Apply `update(weight, gradient, state)` to the matrices of four transformer layers."""
    n = size(2048, 16)
    matrices = lambda: [
        normal(*shape, std=0.02) for shape in [(n, 3 * n), (n, n), (n, 4 * n), (4 * n, n)] * 4
    ]
    state, grads = [(w, init(w)) for w in matrices()], matrices()

    @partial(fl.jit, donate_argnums=0)
    def apply(state, grads):
        return [update(w, g, s) for (w, s), g in zip(state, grads, strict=True)]

    def step():
        nonlocal state
        state = apply(state, grads)
        return state

    return step


@workload(0.1)
def muon():
    """Muon's update of 200M weights: Nesterov momentum and five Newton-Schulz steps in bfloat16."""

    def orthogonalize(g):
        def iterate(_, x):
            gram = x @ x.T
            return 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x

        if g.shape[0] > g.shape[1]:
            return orthogonalize(g.T).T
        return lax.fori_loop(0, 5, iterate, (g / (xp.linalg.norm(g) + 1e-7)).astype(bf16))

    def update(w, g, momentum):
        momentum = 0.95 * momentum + g
        scale = max(1, w.shape[0] / w.shape[1]) ** 0.5
        return 0.99 * w - 0.2 * scale * orthogonalize(g + 0.95 * momentum).astype(f32), momentum

    return optimiser(update, xp.zeros_like)


@workload()
def dp_sgd():
    """Private gradients of a small CNN: `vmap(grad)` over 512 images, clipping and noise."""
    batch, side, width = size((512, 32, 32), (4, 8, 4))

    def loss(p, image, label):
        x = image[None]
        for layer in p["convs"]:
            x = xp.tanh(conv(x, *layer))
            x = lax.reduce_window(x, 0.0, lax.add, (1, 2, 2, 1), (1, 2, 2, 1), "VALID") / 4
        return -nn.log_softmax(mlp(p["head"], x.ravel(), xp.tanh))[label]

    def private(p, images, labels, key):
        losses, grads = fl.vmap(fl.value_and_grad(loss), (None, 0, 0))(p, images, labels)
        grads = tree.leaves(grads)
        norms = xp.sqrt(sum(xp.square(g).reshape(batch, -1).sum(1) for g in grads))
        sums = [xp.tensordot(1 / xp.maximum(norms, 1.0), g, 1) for g in grads]
        keys = random.split(key, len(sums))
        noisy = [
            (g + 0.01 * random.normal(k, g.shape)) / batch for g, k in zip(sums, keys, strict=True)
        ]
        return losses, norms, noisy

    params = {
        "convs": [linear(3, 3, n, m) for n, m in pairwise([3, width, 2 * width, 4 * width])],
        "head": mlp_params(4 * width * (side // 8) ** 2, 4 * width, 10),
    }
    return call(private, params, normal(batch, side, side, 3), integers(10, batch), random.key(0))
