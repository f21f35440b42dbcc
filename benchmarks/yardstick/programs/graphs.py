"""A graph network, whose time goes to gathers and scatters."""

from jax_style import cross_entropy, dense, fl, lax, nn, trainer, xp

from programs.common import (
    affine,
    integers,
    kernel,
    linear,
    mlp,
    mlp_params,
    norm,
    normal,
    size,
    workload,
)


@workload()
def graph_net():
    """Two rounds of message passing over a million edges, with a softmax over each node's edges."""
    nodes, edges, width, classes = size((100_000, 1_000_000, 128, 40), (50, 400, 8, 5))

    def loss(p, x, senders, receivers, labels):
        total = lambda y: fl.ops.segment_sum(y, receivers, nodes)
        for b in p["blocks"]:
            messages = mlp(b["edge"], xp.concatenate([x[senders], x[receivers]], -1), nn.silu)
            scores = nn.leaky_relu(messages @ b["score"])
            top = lax.stop_gradient(fl.ops.segment_max(scores, receivers, nodes))
            weights = xp.exp(scores - top[receivers])
            received = total(messages * (weights / total(weights)[receivers]))
            x = norm(x + mlp(b["node"], xp.concatenate([x, received], -1), nn.silu), *b["norm"])
        return cross_entropy(dense(x, *p["head"]), labels)

    block = lambda: (
        {name: mlp_params(2 * width, width, width) for name in ("edge", "node")}
        | {"score": kernel(width, 1), "norm": affine(width)}
    )
    params = {"blocks": [block(), block()], "head": linear(width, classes)}
    graph = normal(nodes, width), integers(nodes, edges), integers(nodes, edges)
    return trainer(loss, params, *graph, integers(classes, nodes))
