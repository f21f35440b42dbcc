"""What each rank of a test job runs: `ranks.py [--simulate] [--at=ADDRESS] FOLDER SCENARIO...`.

A scenario computes the one-process result on its own, and compares the job's with that.
"""

import os
import signal
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import NamedSharding, P, data, io, lax, layers, nn, optim, parallel, quant, random
from fuselet._core import job
from fuselet._core.array import block_of
from fuselet._cuda.libraries import nccl
from fuselet._cuda.libraries.errors import CudaError
from fuselet._cuda.runtime import graphs


def assert_close(got, wanted, tolerance=2e-5):
    assert fl.tree.structure(got) == fl.tree.structure(wanted)
    for a, b in zip(fl.tree.leaves(got), fl.tree.leaves(wanted), strict=True):
        a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
        assert a.shape == b.shape
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * (1 + np.abs(b).max()))


def normal(*shape, seed=0):
    return jnp.asarray(np.random.default_rng(seed).normal(size=shape), jnp.float32)


def line(name):
    return fl.make_mesh([fl.process_count()], [name])


def square(*names):
    return fl.make_mesh([fl.process_count() // 2, 2], names)


def gpt():
    config = layers.GPTConfig(16, max_seq_len=16, d_model=16, num_heads=4, num_layers=1, d_ff=16)
    tokens = np.random.default_rng(0).integers(16, size=(2, 4, 16))
    return layers.GPT(config, key=random.key(0)), *map(jnp.asarray, tokens)


def collectives():
    n = fl.process_count()
    halves = [range(0, n, 2), range(1, n, 2)]

    def everything(x):
        return (
            lax.psum(x, "i") * lax.axis_index("i"),
            lax.pmean([x, x[0].astype(jnp.bfloat16), x[0].astype(jnp.int8)], "i"),
            lax.pmax(x, "i"),
            lax.all_gather(x, "i", axis=1),
            lax.psum_scatter(x, "i", tiled=True),
            lax.all_to_all(x, "i", 0, 1, tiled=True),
            lax.ppermute(x, "i", [(r, r + 1) for r in range(n - 1)]),
            lax.psum(x, "i", axis_index_groups=halves),
            lax.all_to_all(x, "i", 0, 1, axis_index_groups=halves, tiled=True),
        )

    def total(function, x):
        return sum((y.astype(jnp.float32) ** 2).sum() for y in fl.tree.leaves(function(x)))

    x, specs = jnp.round(4 * normal(n, 2 * n, 3)) + jnp.arange(n)[:, None, None] / 4, P("i")
    spread = fl.shard_map(fl.vmap(everything), mesh=line("i"), in_specs=specs, out_specs=specs)
    reference = fl.jit(fl.vmap(everything, axis_name="i"))
    for _ in range(3):  # On a GPU, later calls replay a graph.
        assert_close(spread(x), reference(x))
    slopes = [fl.jit(fl.grad(partial(total, function)))(x) for function in (spread, reference)]
    assert_close(*slopes, tolerance=1e-2)  # One of the terms is in bfloat16.


def arrays():
    x, mesh = normal(8, 4), square("a", "b")
    rows = fl.device_put(x, NamedSharding(mesh, P(("a", "b"))))
    grid = fl.device_put(rows, NamedSharding(mesh, P("b", "a")))
    doubled, halved = 2 * grid + x, fl.jit(lambda x: x / 2)
    assert_close([halved(y) for y in (x, x, x, grid, rows, grid)], [x / 2] * 6)
    assert doubled.shape == x.shape and doubled.sharding == grid.sharding
    np.testing.assert_raises_regex(BufferError, "sharded array", np.from_dlpack, grid)
    assert block_of(doubled).size * mesh.size == x.size
    assert_close((rows, doubled, doubled.sum(), grid @ rows.T), (x, 3 * x, 3 * x.sum(), x @ x.T))

    def everything(x):
        axes = "a", "b"
        return lax.psum_scatter(x, axes, tiled=True), lax.all_to_all(x, axes, 0, 1, tiled=True)

    n, y, both = mesh.size, normal(mesh.size, mesh.size, 2), P(("a", "b"))
    summed, traded = fl.shard_map(fl.vmap(everything), mesh=mesh, in_specs=both, out_specs=both)(y)
    assert_close((summed, traded), (y.sum(0)[:, None], y.swapaxes(0, 1).reshape(n, 1, -1)))

    def loss(w, x):  # The gradient of a shared value is summed inside loops and calls too.
        def add(total, row):
            return total + fl.grad(lambda w: lax.psum(jnp.sin(row * w).sum(), ("a", "b")))(w), None

        return lax.scan(fl.jit(add), jnp.zeros_like(w), x)[0]

    slope = fl.shard_map(loss, mesh=mesh, in_specs=(P(), both), out_specs=P())(x[0], rows)
    assert_close(slope, fl.grad(lambda w: jnp.sin(x * w).sum())(x[0]))


def derivatives():
    """Of second order, through checkpoints and branches, and by a rule that has a collective."""
    w, x = normal(4), normal(8, 4, seed=1)

    def loss(w, x, total=lambda y: lax.psum(y, "i")):
        @fl.custom_vjp
        def summed(y):
            return total(y)

        summed.defvjp(lambda y: (total(y), None), lambda _, dy: (total(dy),))
        hidden = fl.checkpoint(lambda w: jnp.tanh(x * w) * total((x * w).sum()))(w)
        return summed(lax.cond(w[0] > 0, jnp.sin, jnp.cos, hidden).sum()) + (w**3).sum()

    def curvature(w, x, **options):
        return fl.grad(lambda w: (fl.grad(loss)(w, x, **options) ** 2).sum())(w)

    mapped = partial(fl.shard_map, mesh=line("i"), in_specs=(P(), P("i")), out_specs=P())
    alone = {"total": lambda y: y}
    for slope in mapped(fl.grad(loss)), fl.jit(fl.grad(mapped(loss))):
        assert_close(slope(w, x), fl.grad(loss)(w, x, **alone))
    stack = fl.vmap(mapped(loss), (None, 0))(w, jnp.stack([x, 2 * x]))
    assert_close(stack, jnp.stack([loss(w, y, **alone) for y in (x, 2 * x)]))
    assert_close(mapped(curvature)(w, x), curvature(w, x, **alone))


def trainer():
    optimizer = optim.chain(optim.clip_by_global_norm(0.1), optim.adamw(1e-2, eps=1e-3))

    def step(model, state, batch, average=lambda x: lax.pmean(x, "data")):
        loss, grads = average(fl.value_and_grad(layers.GPT.compute_loss)(model, *batch))
        updates, state = optimizer.update(grads, state, model)
        return optim.apply_updates(model, updates), state, loss

    return optimizer, step


def trained(step, steps=3):
    model, *batch = gpt()
    state, loss = trainer()[0].init(model), None
    for _ in range(steps):
        model, state, loss = step(model, state, batch)
    return model, state, loss


def data_parallel():
    step = trainer()[1]
    wanted = trained(fl.jit(partial(step, average=lambda x: x)))
    assert_close(trained(parallel.data_parallel(step, donate_argnums=(0, 1))), wanted)
    sharded = trained(parallel.data_parallel(step, shard_state=True, donate_argnums=(0, 1)))
    assert_close(sharded, wanted)
    for leaf in fl.tree.leaves(sharded):
        assert not leaf.ndim or block_of(leaf).size * fl.process_count() == leaf.size
    halved = fl.custom_vjp(lambda w: w)
    halved.defvjp(lambda w: (w, None), lambda _, dw: (dw / 2,))
    total = lambda w, rows: lax.psum((halved(w) * rows).sum(), "data")
    slope = fl.grad(parallel.data_parallel(total, shard_state=True))(normal(4), normal(8, 4))
    assert_close(slope, normal(8, 4).sum(0) / 2)
    io.save_checkpoint(FOLDER / "sharded.safetensors", *sharded[:2])
    io.save(FOLDER / "sharded.npz", sharded)
    assert_close(io.load(FOLDER / "sharded.npz", wanted), wanted)


def resuming():
    """From what `data_parallel` saved, on any number of ranks."""
    plain = fl.jit(partial(trainer()[1], average=lambda x: x))
    step = parallel.data_parallel(trainer()[1], shard_state=True)
    like = trained(step, 1)[:2]
    model, state, _ = io.load_checkpoint(FOLDER / "sharded.safetensors", *like)
    assert model.tokens.weight.sharding == like[0].tokens.weight.sharding
    assert_close(step(model, state, list(gpt()[1:])), trained(plain, 4))


def loading():
    read = []

    class Numbers:
        def __len__(self):
            return 16

        def __getitem__(self, index):
            read.append(index)
            return np.full(3, index)

    loader = partial(data.DataLoader, Numbers(), 8, key=random.key(0))
    batches = list(loader(device=NamedSharding(line("data"), P("data"))))
    assert len(read) * fl.process_count() == 16
    assert_close(batches, list(loader()))


def tensor_parallel():
    """With data parallelism, if there are four ranks."""
    mesh, x = square("data", "model"), normal(2, 8, 16)
    block = layers.TransformerLayer(
        16, 8, 4, num_kv_heads=2, activation="swiglu", qk_norm="rmsnorm", softmax_type="learnable",
        rope=layers.RotaryEmbedding(), weight_init=nn.initializers.normal(0.3), key=random.key(0),
    ).eval()  # fmt: skip
    block = fl.tree.map(lambda w: w + 0.1 * normal(*w.shape), block)
    loss, grads = fl.jit(fl.value_and_grad(lambda m: jnp.mean(m(x) ** 2)))(block)
    overlaps = None, parallel.Overlap(), parallel.Overlap("pipeline", 2)
    for options in {}, *({"sequence_parallel": True, "overlap": each} for each in overlaps):
        split = partial(parallel.tensor_parallel, axis_name="model", **options)
        model, specs = split(block)
        axes = ("data", "model") if options else ("data",)

        def own_loss(model, x, axes=axes):
            return lax.pmean(jnp.mean(model(x) ** 2), axes)

        mapped = partial(fl.shard_map, mesh=mesh, in_specs=(specs, P(*axes)))
        placed = fl.device_put(model, fl.tree.map(partial(NamedSharding, mesh), specs))
        inside = mapped(fl.value_and_grad(own_loss), out_specs=(P(), specs))
        assert_close(inside(placed, x), (loss, split(grads)[0]))
        if not options:
            outside = fl.value_and_grad(mapped(own_loss, out_specs=P()))
            assert_close(outside(placed, x), (loss, split(grads)[0]))


def context_parallel():
    n, (q, k, v) = fl.process_count(), (normal(2, 16, h, 8, seed=h) for h in (8, 4, 4))

    def loss(qkv, **options):
        out, lse = nn.attention(*qkv, sinks=normal(8), return_lse=True, **options)
        return jnp.sin(out).sum() + jnp.sin(lse).sum()

    for causal in True, False:
        wanted = fl.jit(fl.value_and_grad(partial(loss, causal=causal)))((q, k, v))
        for comm in "p2p", "all_gather", "a2a", "a2a+p2p":
            mesh, axis = (square("a", "b"), ("a", "b")) if "+" in comm else (line("c"), "c")

            def own(qkv, options={"causal": causal, "context_comm": comm}, axis=axis):  # noqa: B006
                return lax.psum(loss(qkv, context_axis=axis, **options), axis)

            specs = P(None, axis)
            both = fl.value_and_grad(own)
            spread = fl.shard_map(both, mesh=mesh, in_specs=specs, out_specs=(P(), specs))
            value, grads = spread([parallel.shard_sequence(x, n) for x in (q, k, v * 1)])
            assert_close((value, tuple(parallel.unshard_sequence(g, n) for g in grads)), wanted)


def attention_options():
    n, x = fl.process_count(), normal(16, 2, 4, 8)
    specs = {"mesh": line("c"), "in_specs": P("c"), "out_specs": P("c")}

    def spread(x, comm, **options):
        def own(x):
            return nn.attention(
                x, x, x, layout="sbhd", context_axis="c", context_comm=comm, **options
            )

        y = fl.shard_map(own, **specs)(parallel.shard_sequence(x, n, 0))
        return parallel.unshard_sequence(y, n, 0)

    lengths = jnp.asarray([16, 9])
    options = {"window": (5, 2), "alibi_slopes": nn.alibi_slopes(4), "kv_lengths": lengths}
    assert_close(spread(x, "a2a", **options), nn.attention(x, x, x, layout="sbhd", **options))
    narrow, options = x.astype(jnp.bfloat16), {"causal": True, "scale": 0.1}
    wanted = nn.attention(narrow, narrow, narrow, layout="sbhd", **options)
    assert_close(spread(narrow, "p2p", **options), wanted, tolerance=2**-7)
    dropped = np.asarray(spread(jnp.ones_like(x), "p2p", dropout=0.5, key=random.key(0)))
    assert abs(dropped.mean() - 1) < 0.1 and not np.allclose(*np.split(dropped, 4)[:2])


def long_gpt():
    """Context and sequence parallelism together."""
    (model, tokens, targets), mesh = gpt(), square("context", "model")
    loss, grads = fl.jit(fl.value_and_grad(layers.GPT.compute_loss))(model, tokens, targets)

    def split(model):
        model = parallel.context_parallel(model, "context")
        return parallel.tensor_parallel(model, "model", sequence_parallel=True)

    (model, specs), by_token = split(model), P(None, mesh.axis_names)
    own = fl.value_and_grad(lambda m, *batch: lax.pmean(m.compute_loss(*batch), mesh.axis_names))
    step = fl.shard_map(
        own, mesh=mesh, in_specs=(specs, by_token, by_token), out_specs=(P(), specs)
    )
    batch = (parallel.shard_sequence(x, mesh.shape["context"]) for x in (tokens, targets))
    assert_close(step(model, *batch), (loss, split(grads)[0]))


def vocabulary():
    logits, targets = 5 * normal(6, 8), jnp.asarray([0, 7, -100, 3, 4, 1])
    wanted = fl.value_and_grad(nn.cross_entropy)(logits, targets, 0.1)
    own = fl.value_and_grad(lambda x: parallel.cross_entropy(x, targets, 0.1, True, "v"))
    specs = P(None, "v")
    spread = fl.shard_map(own, mesh=line("v"), in_specs=specs, out_specs=(P(), specs))
    assert_close(spread(logits), wanted)


def experts():
    x, w, scores = normal(8, 4), normal(4, 4, 5, seed=1), normal(8, 4, seed=2)
    probs, ids = lax.top_k(nn.softmax(scores), 2)

    def dense(given):
        x, w, probs = given
        return jnp.sin(
            (jnp.tanh(x[:, None, None] @ w[ids])[:, :, 0] * probs[..., None]).sum(1)
        ).sum()

    def own(given, ids):
        x, w, probs = given
        y = parallel.expert_parallel(lambda rows: jnp.tanh(rows @ w), x, ids, probs, 4, "e")
        return lax.psum(jnp.sin(y).sum(), "e")

    both = fl.value_and_grad(own)
    spread = fl.shard_map(both, mesh=line("e"), in_specs=P("e"), out_specs=(P(), P("e")))
    assert_close(spread((x, w, probs), ids), fl.value_and_grad(dense)((x, w, probs)))


def grouped():
    x, sizes, scale = normal(12, 8), jnp.asarray([5, 0, 4, 2]), normal(12, seed=1)

    def mlp(sequence_parallel=None):
        def layer(mode, *features):
            how = sequence_parallel is not None and parallel.TensorParallel(
                "t", mode, sequence_parallel
            )
            made = layers.GroupedLinear(4, *features, parallel=how or None, key=random.key(0))
            return fl.tree.map(lambda w: normal(*w.shape), made)

        return layer("column", 8, 32), layer("row", 32, 8)

    def loss(model, x):
        return jnp.sin(model[1](jnp.tanh(model[0](x, sizes)), sizes, scale)).sum()

    wanted = fl.tree.leaves(fl.value_and_grad(loss, (0, 1))(mlp(), x))
    for by_rows, own in (False, loss), (True, lambda *args: lax.psum(loss(*args), "t")):
        specs = parallel.partition_specs(model := mlp(by_rows)), P("t") if by_rows else P()
        both = fl.value_and_grad(own, (0, 1))
        got = fl.shard_map(both, mesh=line("t"), in_specs=specs, out_specs=(P(), specs))(model, x)
        assert_close(fl.tree.leaves(got), wanted)


def fp8():
    # FP8 tensor cores add in few bits. Sums of small whole numbers are exact in any order.
    recipe, x = quant.DelayedScaling(amax_history_len=2), normal(64, 16)
    rows = jnp.round(2 * x), jnp.round(normal(64, 16, seed=3))
    model = quant.init_state(layers.Linear(16, 16, key=random.key(0)), recipe)

    def step(model, rows, name=None):
        def loss(model):
            with quant.autocast(recipe, amax_axis_name=name):
                total = (model(rows[0]) * rows[1]).sum()
            return lax.psum(total, name) if name else total

        return quant.value_and_grad(loss)(model)

    own, specs = partial(step, name="data"), (P(), P("data"))
    spread = fl.shard_map(own, mesh=line("data"), in_specs=specs, out_specs=P())
    assert_close(spread(model, rows), fl.jit(step)(model, rows))

    # A plain gradient takes the greatest amax of all ranks, inside `shard_map` or around it.
    total = quant.autocast(recipe)(lambda model, x: lax.psum(model(x).sum(), "data"))
    on_ranks = partial(fl.shard_map, mesh=line("data"), in_specs=specs, out_specs=P())
    for gradient in on_ranks(fl.grad(total)), fl.grad(on_ranks(total)):
        after = quant.update_state(model, gradient(model, x))
        assert after.scaling.amax_history[0, 0] == abs(x).max()

    up, down = normal(32, 16, seed=1), normal(16, 32, seed=2)
    wanted = fl.value_and_grad(lambda x: ((x @ up.T @ down.T) ** 2).sum())(x)
    for method in "ring_exchange", "pipeline":

        def mlp(x, up, down, overlap=parallel.Overlap(method, quantization="fp8")):  # noqa: B008
            hidden = parallel.all_gather_matmul(x, up, "t", overlap)
            y = parallel.matmul_reduce_scatter(hidden, down, "t", overlap)
            return lax.psum((y**2).sum(), "t")

        specs = {"in_specs": (P("t"), P("t"), P(None, "t")), "out_specs": (P(), P("t"))}
        got = fl.shard_map(fl.value_and_grad(mlp), mesh=line("t"), **specs)(x, up, down)
        assert_close(got, wanted, tolerance=2**-4)  # The precision of FP8.


def counting():
    """Were work without collectives counted, a rank doing it alone would seem to be deserted."""
    rows = fl.device_put(jnp.ones(4), NamedSharding(line("i"), P("i")))
    before = job.current.started
    doubled = 2 * rows
    assert job.current.started == before
    assert doubled.sum() == 8
    assert job.current.started > before


def uneven_memory():
    """Each rank's arrays move at other times, so each records its graphs in other calls."""

    def step(w, rows):
        for _ in range(5):
            rows = jnp.sort(rows - rows.mean())
        return w + lax.pmean(rows.max() + lax.ppermute(rows, "data", [(0, 1), (1, 0)]), "data")

    step, w, kept = parallel.data_parallel(step), jnp.zeros((1, 9)), []
    rows = NamedSharding(line("data"), P("data"))
    batches = np.tile(np.arange(9, dtype=np.float32), (20 * fl.process_count(), 1))
    loader = data.DataLoader(batches, fl.process_count(), shuffle=False, device=rows)
    for batch in loader:
        w = step(w, batch)
        kept += [w, batch] * fl.process_index()
    assert_close(w, 20 * batches[:1])


def control_flow():
    def own(x):
        grow = lambda x: lax.cond(total(x) < 20, lambda: x + total(x), lambda: x + 1)
        return lax.while_loop(lambda x: total(x) < 100, grow, x)

    total, x = lambda x: lax.psum(x.sum(), "i"), jnp.arange(2.0 * fl.process_count())
    spread = fl.shard_map(own, mesh=line("i"), in_specs=P("i"), out_specs=P("i"))
    with warnings.catch_warnings(action="error"):  # A failed capture would only warn.
        found = [spread(x) for _ in range(3)]
    total = jnp.sum
    assert_close(found, [own(x)] * 3)


def capturing_alone():
    """The simulator objects to what would hang NCCL."""
    device, library = fl.local_devices()[0], nccl.bindings()
    gpu, comm = device.runtime.gpu, library.comm_init_rank(2, b"", fl.process_index())
    at = (x := jnp.ones(1))._data.address
    add = partial(library.all_reduce, at, at, x.size, 7, 0, comm)
    if fl.process_index():
        add = partial(gpu.driver.launch_graph, graphs.record(gpu, add))
    np.testing.assert_raises_regex(CudaError, "did not capture this call together", add, gpu.stream)


def in_pieces():
    from fuselet._cpu import mpi

    before, mpi._MESSAGE_BYTES = mpi._MESSAGE_BYTES, 32
    collectives()
    mpi._MESSAGE_BYTES = before


def copies():
    rank, batch = fl.process_index(), jnp.ones(4)
    step = lambda w, rows: (w, lax.pmean(rows.sum(), "data"))
    refused = partial(np.testing.assert_raises_regex, ValueError, "differs between ranks")
    for w in (
        normal(5, 7, seed=rank),
        normal(5, 7, seed=rank).astype(jnp.bfloat16),
        jnp.roll(normal(5, 7), rank, 0),
        [normal(50, 70), normal(5, 7).at[3, 3].add(0.01 * rank)],
        jnp.asarray([2**30 + rank]),
        random.key(rank),
    ):
        for shard_state in False, True:
            refused(parallel.data_parallel(step, shard_state=shard_state), w, batch)
    rows = fl.device_put(batch, NamedSharding(line("data"), P("data")))
    refused(fl.jit(lambda w, rows: (w * rows).sum()), jnp.full(4, 1.0 + rank), rows)
    mesh = square("data", "model")
    split = fl.device_put(normal(6, 7, seed=rank), NamedSharding(mesh, P("model")))
    if mesh.shape["data"] > 1:
        refused(fl.jit(jnp.sum), split)

    own_loss = lambda w, x: lax.psum(jnp.sin(x @ w).sum(), "data")
    loss = fl.shard_map(own_loss, mesh=line("data"), in_specs=(P(), P("data")), out_specs=P())
    w, whole = normal(3, 9), normal(8, 3, seed=1)
    for x in whole, fl.device_put(whole, rows.sharding):
        refused(fl.grad(loss), normal(3, 9, seed=rank), x)
        # A pullback holds each rank's own values, which are no copies.
        slope, _ = fl.jit(lambda pullback: pullback(1.0))(fl.vjp(loss, w, x)[1])
        assert_close(slope, fl.grad(loss)(w, x))
        curvature = fl.grad(lambda w, x: (fl.grad(loss)(w, x) ** 2).sum())
        assert_close(curvature(w, x), fl.jit(curvature)(w, x))

    rounded = normal(5, 7) * (1 + 1e-7 * rank), jnp.full(2, jnp.nan), random.key(0), jnp.ones(0)
    parallel.data_parallel(step)(rounded, batch)
    parallel.data_parallel(step)(normal(5, 7) + 1e-3 * normal(5, 7, seed=rank), batch)  # A drift.
    refused(parallel.data_parallel(step), normal(5, 7, seed=rank), batch)

    total = fl.jit(lambda w, rows, _: (w * rows).sum(), static_argnums=2)
    for flag in False, rank == 0:  # One rank compiles alone.
        assert total(batch, rows, flag) == 4


def lone_mesh():
    """A mesh of one device is each rank's own."""
    mesh, x = fl.sharding.Mesh(fl.local_devices(), "data"), jnp.full(2, fl.process_index())
    assert_close(parallel.data_parallel(lambda x: lax.psum(x, "data"), mesh)(x), x)


def exiting_first():
    if fl.process_index() == 1:
        sys.exit()
    fl.device_put(jnp.ones(4), NamedSharding(line("i"), P("i"))).sum()


def _failing(fault, timeout=120):
    total = fl.shard_map(lambda x: lax.psum(x, "i"), mesh=line("i"), in_specs=P("i"), out_specs=P())
    rows = fl.device_put(jnp.ones(4), NamedSharding(line("i"), P("i")))
    io.save(FOLDER / "last.npz", {"rows": rows, "total": total(rows)})
    job.current.timeout = timeout  # Only now, since NCCL may take longer than that to start.
    if fl.process_index() == 1:
        fault()
    io.save(FOLDER / "last.npz", {"rows": 2 * rows, "total": total(rows)})


raising = partial(_failing, lambda: 1 / 0)
exiting = partial(_failing, lambda: sys.exit("error: bad input"))
stalling = partial(_failing, lambda: time.sleep(60), timeout=2)
dying = partial(_failing, lambda: os.kill(os.getpid(), signal.SIGKILL))


def simulate():
    sys.path.insert(0, str(Path(__file__).parents[1]))
    import simulator
    from simulator.nccl import Nccl

    device = simulator.device()
    fl.config.update("jax_default_device", device)
    nccl.bindings = lambda: Nccl(device.driver)
    return device


if __name__ == "__main__":
    simulated = simulate() if "--simulate" in sys.argv else None
    folder, *scenarios = [word for word in sys.argv[1:] if not word.startswith("--")]
    address = next((word[5:] for word in sys.argv if word.startswith("--at=")), None)
    FOLDER = Path(folder)
    parallel.initialize(address, timeout=120)
    with fl.default_matmul_precision("highest"):
        for scenario in scenarios:
            globals()[scenario]()
            if fl.process_index() == 0:
                print("passed", scenario, flush=True)
    if simulated:
        assert fl.cuda.versions()["nccl"] == "2.28.9"
        assert simulated.driver.ran["nccl"] and simulated.graph_stats()["hits"]
