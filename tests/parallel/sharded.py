"""Scenarios in JAX's words, for `python -m fuselet --nproc N sharded.py FOLDER SCENARIO...`.

Each compares what the ranks compute together with what one of them computes alone.
"""

import random as pyrandom
import sys
import time
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, random
from jax.experimental import mesh_utils, multihost_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from ranks import assert_close, line, normal, simulate, square

from fuselet import io, layers, nn, optim, parallel, quant
from fuselet._spmd import recomputing
from fuselet._spmd.collectives import Prefetch

sys.path.insert(0, str(Path(__file__).parents[1]))

VOCABULARY, WIDTH, HEADS, HIDDEN, DEPTH = 32, 16, 4, 32, 2


def weights(key):
    shapes = dict.fromkeys("qkv", (DEPTH, WIDTH, HEADS, WIDTH // HEADS))
    shapes |= {"o": (DEPTH, HEADS, WIDTH // HEADS, WIDTH), "gain": (DEPTH, WIDTH)}
    shapes |= {"up": (DEPTH, WIDTH, HIDDEN), "down": (DEPTH, HIDDEN, WIDTH)}
    first, *keys = random.split(key, 1 + len(shapes))
    blocks = {
        name: random.normal(k, shapes[name]) / 4 for name, k in zip(shapes, keys, strict=True)
    }
    return {"table": random.normal(first, (VOCABULARY, WIDTH)), "blocks": blocks}


def weight_specs(fsdp, model):
    blocks = dict.fromkeys("qkv", P(None, fsdp, model)) | {"o": P(None, model, None, fsdp)}
    blocks |= {"gain": P(None, fsdp), "up": P(None, fsdp, model), "down": P(None, model, fsdp)}
    return {"table": P(model, fsdp), "blocks": blocks}


def transformer_loss(params, tokens, key, scans=False, stream=None):
    def block(x, w):
        w, key = w
        x = x if stream is None else lax.with_sharding_constraint(x, stream)
        h = x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * (1 + w["gain"])
        q, k, v = (jnp.einsum("btd,dhe->bthe", h, w[name]) for name in "qkv")
        if scans:
            mixed = jax.nn.dot_product_attention(q, k, v, is_causal=True)
        else:
            scores = jnp.einsum("bthe,bshe->bhts", q, k) / 2
            scores = jnp.where(jnp.tri(x.shape[1], dtype=bool), scores, -jnp.inf)
            mixed = jnp.einsum("bhts,bshe->bthe", jax.nn.softmax(scores), v)
        x = x + jnp.einsum("bthe,hed->btd", mixed, w["o"])
        return x + jax.nn.gelu(x @ w["up"]) @ w["down"] * random.bernoulli(key, 0.9, x.shape), None

    x, stacks = params["table"][tokens], (params["blocks"], random.split(key, DEPTH))
    if scans:
        x, _ = lax.scan(jax.checkpoint(block), x, stacks)
    for n in range(DEPTH * (not scans)):
        x, _ = block(x, jax.tree.map(lambda w, n=n: w[n], stacks))
    logp = jax.nn.log_softmax(x @ params["table"].T / 4)
    return -jnp.take_along_axis(logp, jnp.roll(tokens, -1, 1)[..., None], -1).mean()


def transformer():
    tokens, key = random.randint(random.key(1), (4, 8), 0, VOCABULARY), random.key(2)
    count, whole = jax.device_count(), weights(random.key(0))
    kinds = [
        ((count, 1), None, None, P("data"), None),  # Data parallelism.
        ((count, 1), "data", None, P("data"), None),  # FSDP.
        ((1, count), None, "model", P(), None),  # Tensor parallelism.
        ((1, count), None, None, P(None, "model"), None),  # Context parallelism.
        ((count // 2, 2), "data", "model", P("data"), None),
        ((count // 2, 2), "data", "model", P("data"), P("data", "model")),  # With sequences too.
    ]
    for scans in False, True:
        wanted = jax.jit(jax.value_and_grad(partial(transformer_loss, scans=scans)))(
            whole, tokens, key
        )
        for shape, fsdp, model, rows, stream in kinds:
            specs = weight_specs(fsdp, model)
            loss = partial(transformer_loss, scans=scans, stream=stream)
            with Mesh(mesh_utils.create_device_mesh(shape), ("data", "model")):
                params = jax.jit(weights, out_shardings=specs)(random.key(0))
                step = jax.jit(
                    jax.value_and_grad(loss),
                    in_shardings=(specs, rows, None),
                    out_shardings=(None, specs),
                    inline=True,
                )
                for _ in range(
                    3 if jax.default_backend() == "gpu" else 1
                ):  # There, later calls replay a graph.
                    got = step(params, tokens, key)
            assert_close(params, whole, tolerance=1e-7)
            assert_close(got, wanted)
            assert got[1]["table"].sharding == params["table"].sharding


def operations():
    """Those that the fuzzer seldom gives sizes that divide, with their gradients."""
    from fuzzing.sharded import randomly_sharded

    def conv(groups, x, w):
        numbers = "NHWC", "HWIO", "NHWC"
        y = lax.conv_general_dilated(x, w, (2, 1), "SAME", None, None, numbers, groups)
        return lax.reduce_window(y, -jnp.inf, lax.max, (1, 2, 3, 1), (1, 1, 2, 1), "SAME")

    def attend(q, k, v, bias):
        options = {"alibi_slopes": nn.alibi_slopes(8), "kv_lengths": jnp.array([4, 3, 2, 4])}
        return nn.attention(q, k, v, bias=bias, dropout=0.3, key=random.key(0), **options)

    def recur(w, xs):
        h, ys = lax.scan(lambda h, x: (jnp.tanh(h @ w + x), h.sum(0)), xs[0], xs, reverse=True)
        return lax.cond(h.sum() > 0, lambda: h @ w, lambda: -h) + ys.max(0)

    def iterate(w, x):
        test, body = (lambda c: c[0] < 3), (lambda c: (c[0] + 1, jnp.tanh(c[1] @ c[2]), c[2]))
        return x * lax.while_loop(test, body, lax.stop_gradient((0, x, w)))[1]

    def look_up(table, updates):
        at = jnp.arange(16).reshape(4, 4) * 5 % 11 - 2
        added = table.at[at].add(updates, mode="drop")
        return added.at[at[0]].max(updates[0])[at] + table.at[at].set(updates).sum(0)

    sizes, recipe = jnp.array([3, 0, 4, 1]), quant.Float8CurrentScaling()
    cases = [
        (partial(conv, 1), (4, 6, 4, 4), (3, 3, 4, 8)),
        (partial(conv, 2), (4, 6, 4, 8), (3, 3, 4, 8)),
        (partial(conv, 8), (4, 6, 4, 8), (3, 3, 1, 8)),
        (attend, (4, 4, 8, 8), (4, 4, 4, 8), (4, 4, 4, 8), (1, 8, 4, 4)),
        (attend, (4, 4, 8, 8), (4, 4, 1, 8), (4, 4, 1, 8), (4, 1, 4, 4)),
        (recur, (8, 8), (4, 4, 8)),
        (iterate, (8, 8), (4, 8)),
        (lambda x: abs(jnp.fft.rfft(x)) + jnp.linalg.slogdet(x)[1][:, None, None], (4, 4, 4)),
        (lambda x: jnp.concatenate(jnp.split(x, [16, 20], 1)[::-1], 1), (4, 24)),
        (lambda x: x[4:, 8:16] * x[:4, :8] + x.reshape(8, 3, 8)[4:, 1], (8, 24)),
        (look_up, (8, 4), (4, 4, 4)),
        (lambda x, w: lax.ragged_dot(x, w, sizes), (12, 8), (4, 8, 4)),
        (lambda x: jnp.sort(x, 0).cumsum(1) * random.normal(random.key(0), x.shape), (4, 8, 4)),
        (
            lambda x: jax.image.resize(jnp.pad(x, ((0, 0), (2, 2)), "reflect"), (4, 6), "linear"),
            (4, 8),
        ),
        (lambda a, b: jnp.linalg.solve(a + 9 * jnp.eye(4), b), (4, 4, 4), (4, 4, 4)),
        (
            lambda x, w: quant.autocast(recipe)(quant.linear)(jnp.round(x), jnp.round(w)),
            (16, 16),
            (16, 16),
        ),
    ]
    for number, (function, *shapes) in enumerate(cases):
        args = [normal(*shape, seed=n) for n, shape in enumerate(shapes)]

        def both(*args, function=function):
            y, pull_back = jax.vjp(function, *args)
            return [y, *pull_back(jnp.round(2 * normal(*y.shape, seed=9)))]

        wanted = jax.jit(both)(*args)
        for seed in range(TRIES):
            got = randomly_sharded(pyrandom.Random(100 * number + seed), both, *args)
            assert_close(got, wanted, tolerance=1e-4)


def fuzz():
    from fuzzing.sharded import check

    for number in range(jax.device_count(), 40 * TRIES, 3):
        check(number)


def eager():
    x, mesh = normal(8, 4), line("data")
    rows = jax.device_put(x, NamedSharding(mesh, P("data")))
    for y in rows @ x[:4], jnp.zeros_like(rows), jnp.ones((8, 4), device=rows.sharding):
        assert y.sharding == rows.sharding
    with jax.set_mesh(mesh):
        columns = jax.reshard(rows, P(None, "data"))
        slope = jax.grad(lambda x: jnp.sin(lax.with_sharding_constraint(x, P("data"))).sum())(x)
        stack = jax.vmap(lambda x: lax.with_sharding_constraint(x, P("data")))(rows)
        assert jax.sharding.get_mesh() == mesh
        for make in (
            partial(random.normal, random.key(0), (8, 4)),
            partial(jax.nn.initializers.he_normal(), random.key(0), (8, 4)),
            partial(jnp.einsum, "ij,kj->ik", x, x),
            partial(rows.reshape, 4, 8),
            x.at[jnp.arange(4)].get,
            partial(jnp.asarray, np.ones((4, 4))),
        ):
            y = make(out_sharding=P(None, "data"))
            assert y.sharding == columns.sharding
            assert_close(y, make())
        assert jax.shard_map(jnp.sum, in_specs=P(), out_specs=P())(jnp.ones(2)) == 2
        assert jax.jit(lambda x: lax.with_sharding_constraint(x, P("data")))(x[:3]).shape == (3, 4)
    assert jax.sharding.get_mesh().empty
    assert columns.sharding.spec == P(None, "data") and slope.sharding == rows.sharding
    assert_close((columns, slope, stack), (x, jnp.cos(x), x))
    seen = []
    jax.jit(lambda x: jax.debug.inspect_array_sharding(x.T * 2, callback=seen.append))(rows)
    assert [sharding.spec for sharding in seen] == [P(None, "data")]
    with redirect_stdout(StringIO()) as drawn:
        jax.debug.visualize_array_sharding(columns)
    assert drawn.getvalue().splitlines()[1].count("|") == mesh.size + 1
    np.testing.assert_raises_regex(RuntimeError, "set_mesh", jax.reshard, x, P("data"))


def shards():
    count, rank, x = jax.device_count(), jax.process_index(), np.arange(32.0).reshape(8, 4)
    assert [(d.id, d.process_index) for d in jax.devices()] == [(n, n) for n in range(count)]
    assert jax.local_devices() == [jax.devices()[rank]] and jax.process_indices()[-1] == count - 1
    assert jax.device_put(x, jax.devices()[0]).devices() == set(jax.local_devices())
    sharding = NamedSharding(square("a", "b"), P("b", "a"))
    made = jax.make_array_from_callback(x.shape, sharding, lambda index: x[index])
    (own,) = made.addressable_shards
    assert own.device is jax.local_devices()[0] and not made.is_fully_addressable
    np.testing.assert_array_equal(own.data, x[own.index])
    for y in (
        made,
        jax.make_array_from_single_device_arrays(x.shape, sharding, [made.addressable_data(0)]),
        jax.make_array_from_process_local_data(sharding, x[own.index]),
        jax.make_array_from_process_local_data(sharding, x, x.shape),
    ):
        np.testing.assert_array_equal(multihost_utils.process_allgather(y, tiled=True), x)
    assert multihost_utils.process_allgather(2**40 + rank).tolist()[-1] == 2**40 + count - 1
    assert multihost_utils.broadcast_one_to_all({"n": rank}, rank == 1) == {"n": 1}
    multihost_utils.sync_global_devices("here")
    np.testing.assert_raises(AssertionError, multihost_utils.assert_equal, rank)


def mapped():
    count, rank = jax.device_count(), jax.process_index()
    x, w = normal(count, count, 3), normal(3)

    def step(w, x, scale):
        slope = lax.pmean(jax.grad(lambda w: jnp.sin(x @ w).sum())(w), "i")
        turned = lax.pshuffle(x, "i", [*range(1, count), 0])
        return slope * scale, lax.pswapaxes(turned, "i", 0) + lax.axis_index("i")

    spread = jax.pmap(step, "i", in_axes=(None, 0, None), static_broadcasted_argnums=2)
    wanted = jax.vmap(partial(step, scale=2), (None, 0), axis_name="i")(w, x)
    assert_close(got := spread(w, x, 2), wanted)
    assert got[1].addressable_data(0).shape == (1, count, 3)
    assert_close(spread(w, x[rank, None], 2), tuple(y[rank, None] for y in wanted))
    assert_close(jax.pmap(jnp.sin, in_axes=1, out_axes=-1)(x), jnp.sin(x).swapaxes(1, 2))
    np.testing.assert_raises_regex(ValueError, "mapped axes of size", jax.pmap(jnp.sin), w)


def toolkit():
    """A model is created, trained, saved and loaded in shards."""
    config = layers.LlamaConfig(32, 8, 16, num_heads=4, num_layers=2, d_ff=32, num_kv_heads=2)
    optimizer, mesh = optim.adamw(1e-2, eps=1e-3), line("data")
    tokens = random.randint(random.key(1), (4, 8), 0, 32)
    create = lambda: layers.Llama(config, key=random.key(0))

    @partial(jax.jit, donate_argnums=(0, 1))
    def step(model, state, tokens):
        loss, grads = jax.value_and_grad(layers.Llama.compute_loss)(model, tokens, tokens[:, ::-1])
        updates, state = optimizer.update(grads, state, model)
        return optim.apply_updates(model, updates), state, loss

    def trained(model, tokens):
        state = optimizer.init(model)
        for _ in range(2):
            assert all(
                x.is_fully_replicated == tokens.is_fully_replicated
                for x in jax.tree.leaves(state)
                if x.ndim
            )
            model, state, loss = step(model, state, tokens)
        return model, state, loss

    sharded = jax.jit(create, out_shardings=parallel.fsdp_shardings(jax.eval_shape(create), mesh))
    got = trained(sharded(), jax.device_put(tokens, NamedSharding(mesh, P("data"))))
    assert_close(got, trained(create(), tokens))
    io.save(FOLDER / "llama.safetensors", got[0])
    io.save_pretrained(FOLDER / "llama", got[0])
    loaded = io.load(FOLDER / "llama.safetensors", jax.eval_shape(sharded))
    published = io.load_pretrained(FOLDER / "llama", shardings=parallel.fsdp_shardings)
    for model in loaded, published:
        assert_close(jax.tree.leaves(model), jax.tree.leaves(got[0]), tolerance=0)
        assert all(x.addressable_data(0).size * mesh.size == x.size for x in jax.tree.leaves(model))


def large_paths():
    """As `toolkit`, with weights that count as large: they are gathered ahead, and twice."""
    jax.clear_caches()
    with patch.object(Prefetch, "large_bytes", 512), patch.object(recomputing, "LARGE_BYTES", 512):
        toolkit()


def printing_alone():
    rows = jax.device_put(jnp.ones(4), NamedSharding(line("i"), P("i")))
    for _ in range(2):
        rows = rows / rows.sum()
        if jax.process_index() == 0:
            print(rows)  # Alone.


def saving_alone():
    rows = jax.device_put(jnp.ones(4), NamedSharding(line("i"), P("i")))
    if jax.process_index() == 0:
        io.save(FOLDER / "alone.npz", {"rows": rows})  # Alone.


def crashing():
    if jax.process_index() == 1:
        raise KeyError("on rank 1")
    time.sleep(60)


if __name__ == "__main__":
    if "--simulate" in sys.argv:
        simulate()
    TRIES = next((int(word[8:]) for word in sys.argv if word.startswith("--tries=")), 3)
    folder, *scenarios = [word for word in sys.argv[1:] if not word.startswith("--")]
    FOLDER = Path(folder)
    jax.distributed.initialize()
    with jax.default_matmul_precision("highest"):
        for scenario in scenarios:
            globals()[scenario]()
            print("passed", scenario, flush=True)
