"""Other sequence models: a mixture of experts, Mamba and linear attention."""

from jax_style import bf16, dense, f32, lax, nn, rms_norm, trainer, tree, xp

from programs.common import conv, kernel, normal, size, squared_error, workload


@workload(0.2)  # Rounding sends a few tokens to another expert.
def moe():
    """Two dropless layers of 16 experts: top-2 routing, a sort by expert, and `ragged_dot`."""
    tokens, width, hidden, experts = size((8192, 1024, 2048, 16), (128, 16, 32, 4))

    def layer(b, x):
        odds = nn.softmax(x.astype(f32) @ b["router"])
        weights, chosen = lax.top_k(odds, 2)
        weights = weights / weights.sum(-1, keepdims=True)
        order = xp.argsort(chosen.ravel())
        counts = xp.bincount(chosen.ravel(), length=experts)
        product = lambda y, name: lax.ragged_dot(y, b[name].astype(bf16), counts)
        y = xp.take(x, order // 2, axis=0)
        y = product(nn.silu(product(y, "gate")) * product(y, "up"), "down")
        y = xp.take(y, xp.argsort(order), axis=0).reshape(tokens, 2, width)
        balance = experts * (odds.mean(0) * counts / (2 * tokens)).sum()
        return xp.einsum("tkd,tk->td", y, weights.astype(bf16)), balance

    def loss(blocks, x, target):
        penalty = 0.0
        for b in blocks:
            y, balance = layer(b, rms_norm(x, b["norm"]))
            x, penalty = x + y, penalty + 0.01 * balance
        return squared_error(x, target) + penalty

    w = lambda n, m: normal(experts, n, m, std=n**-0.5)
    block = lambda: {
        "router": kernel(width, experts),
        "gate": w(width, hidden),
        "up": w(width, hidden),
        "down": w(hidden, width),
        "norm": xp.ones(width),
    }
    return trainer(loss, [block(), block()], *(normal(tokens, width, dtype=bf16) for _ in "xy"))


@workload()
def mamba():
    """Two scanned Mamba blocks, with the selective scan by `associative_scan`."""
    batch, length, width, state, rank = size((4, 1024, 768, 16, 48), (2, 16, 16, 4, 2))
    inner = 2 * width

    def combine(left, right):
        return left[0] * right[0], right[0] * left[1] + right[1]

    def layer(x, b):
        u, gate = xp.split(rms_norm(x, b["norm"]) @ b["in"], 2, -1)
        u = nn.silu(conv(u, b["conv"], padding=[(3, 0)], feature_group_count=inner))
        dt, write, read = xp.split(u @ b["select"], [rank, rank + state], -1)
        dt = nn.softplus(dt @ b["dt"] - 4)
        decay = xp.exp(xp.einsum("bld,dn->bldn", dt, -xp.exp(b["a_log"])))
        drive = xp.einsum("bld,bln,bld->bldn", dt, write, u)
        _, states = lax.associative_scan(combine, (decay, drive), axis=1)
        y = xp.einsum("bldn,bln->bld", states, read) + u * b["skip"]
        return x + (y * nn.silu(gate)) @ b["out"], None

    w = lambda *shape: normal(2, *shape, std=shape[0] ** -0.5)
    params = {
        "norm": xp.ones((2, width)),
        "in": w(width, 2 * inner),
        "conv": w(4, 1, inner),
        "select": w(inner, rank + 2 * state),
        "dt": w(rank, inner),
        "skip": xp.ones((2, inner)),
        "a_log": normal(2, inner, state),
        "out": w(inner, width),
    }
    loss = lambda p, x, target: squared_error(lax.scan(layer, x, p)[0], target)
    return trainer(loss, params, *(normal(batch, length, width) for _ in "xy"))


@workload(0.1)
def linear_attn():
    """Two layers of gated linear attention: quadratic in chunks of 64, with a scan across them."""
    batch, length, width, heads, chunk = size((8, 4096, 1024, 8, 64), (2, 32, 32, 2, 8))
    depth = width // heads

    def advance(state, inputs):
        q, k, v, gate = inputs
        total = xp.cumsum(gate, -2)
        lower = xp.tril(xp.ones((chunk, chunk), bool))
        decay = xp.exp(xp.where(lower, total - total.swapaxes(-1, -2), -xp.inf))
        within = (xp.einsum("bhid,bhjd->bhij", q, k) * decay).astype(bf16) @ v
        before = (q * xp.exp(total)).astype(bf16) @ state.astype(bf16)
        last = total[..., -1:, :]
        k = (k * xp.exp(last - total)).astype(bf16)
        return state * xp.exp(last) + xp.einsum("bhjd,bhje->bhde", k, v), within + before

    def loss(blocks, x, target):
        chunks = lambda y: y.reshape(batch, -1, chunk, *y.shape[2:]).transpose(1, 0, 3, 2, 4)
        for b in blocks:
            y = rms_norm(x, b["norm"])
            q, k, v, gate = (dense(y, b[n]).reshape(batch, length, heads, -1) for n in "qkvg")
            inputs = q * depth**-0.5, k, v, nn.log_sigmoid(gate.astype(f32)) / 16
            empty = xp.zeros((batch, heads, depth, depth))
            _, y = lax.scan(advance, empty, tree.map(chunks, inputs))
            x = x + dense(nn.silu(y).transpose(1, 0, 3, 2, 4).reshape(x.shape), b["out"])
        return squared_error(x, target)

    block = lambda: (
        {name: kernel(width, width) for name in ("q", "k", "v", "out")}
        | {"g": kernel(width, heads), "norm": xp.ones(width)}
    )
    data = [normal(batch, length, width, dtype=bf16) for _ in "xy"]
    return trainer(loss, [block(), block()], *data)
