"""Models built from layers compile to what their hand-written forms in the yardstick do."""

import fuselet.numpy as jnp
from compiler.planning import census, plan_of, workload_plan, workloads
from fuselet import jit, layers, nn, random, value_and_grad
from fuselet._compiler.plan import peak_bytes, step_bytes, walk


class Block(layers.Module):
    def __init__(self, sizes, key):
        width, keys = sizes.width, random.split(key, 4)
        self.heads = sizes.heads
        self.norm = layers.LayerNorm(width)
        self.qkv = layers.Linear(width, 3 * width, key=keys[0])
        self.out = layers.Linear(width, width, key=keys[1])
        self.mlp = layers.Sequential(
            [
                layers.LayerNorm(width),
                layers.Linear(width, sizes.hidden, key=keys[2]),
                layers.GELU(),
                layers.Linear(sizes.hidden, width, key=keys[3]),
            ]
        )

    def __call__(self, x):
        qkv = jnp.split(self.qkv(self.norm(x)), 3, -1)
        q, k, v = (each.reshape(*x.shape[:2], self.heads, -1) for each in qkv)
        x = x + self.out(nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape))
        return x + self.mlp(x)


class Transformer(layers.Module):
    def __init__(self, sizes, key):
        self.tokens = layers.Embedding(sizes.vocab, sizes.width, key=key)
        self.places = layers.Embedding(sizes.seq, sizes.width, key=key)
        self.blocks = layers.Sequential(Block(sizes, key) for _ in range(sizes.layers))
        self.norm = layers.LayerNorm(sizes.width)

    def __call__(self, tokens):
        x = (self.tokens(tokens) + self.places.weight).astype(jnp.bfloat16)
        return nn.linear(self.norm(self.blocks(x)), self.tokens.weight)


def gpt2_step():
    yardstick = workloads()
    sizes = yardstick.GPT2
    batch = [yardstick.integers(sizes.vocab, sizes.batch, sizes.seq) for _ in range(2)]
    loss = lambda model, tokens, labels: nn.cross_entropy(model(tokens), labels)
    yardstick.trainer(loss, Transformer(sizes, random.key(0)), *batch)()


def cnn_step():
    yardstick, key = workloads(), random.key(0)
    batch, side, width = yardstick.CNN
    widths, chain = [3, *[width * 2 ** (n // 2) for n in range(8)]], []
    for n in range(8):
        chain += [
            layers.Conv2d(widths[n], widths[n + 1], 3, padding=1, use_bias=False, key=key),
            layers.BatchNorm2d(widths[n + 1], track_running_stats=False),
            layers.ReLU(),
            *[layers.MaxPool2d(2)] * (n % 2),
        ]
    head = layers.Linear(widths[-1], 10, False, key=key)
    model = layers.Sequential([*chain, layers.AdaptiveAvgPool2d(), layers.Flatten(), head])
    images = yardstick.normal(batch, 3, side, side, dtype=jnp.bfloat16)
    loss = lambda model, images, labels: nn.cross_entropy(model(images), labels)
    yardstick.trainer(loss, model, images, yardstick.integers(10, batch))()


def traffic(plan):
    return sum(map(step_bytes, walk(plan.steps)))


def test_gpt2_plans_like_the_hand_written_one():
    ours, theirs = plan_of(gpt2_step), workload_plan("gpt2_train")
    counting_the_targets = {"row_reduce": 1}
    assert dict(census(ours) - census(theirs)) == counting_the_targets
    assert traffic(ours) <= 1.001 * traffic(theirs)
    assert peak_bytes(ours) <= 1.001 * peak_bytes(theirs)


def test_cross_entropy_and_its_gradient_read_the_logits_once():
    def run():
        logits, labels = jnp.zeros((4096, 50304), jnp.bfloat16), jnp.zeros(4096, jnp.int32)
        loss = lambda logits, labels: nn.cross_entropy(logits, labels, label_smoothing=0.1)
        jit(value_and_grad(loss))(logits, labels)

    sizes = [step_bytes(step) for step in walk(plan_of(run).steps)]
    assert sum(size >= 4096 * 50304 * 2 for size in sizes) == 1


def test_channels_first_costs_a_cnn_little():
    ours, theirs = plan_of(cnn_step), workload_plan("cnn_train")
    for kind in "convolution", "filter_gradient":
        assert census(ours)[kind] == census(theirs)[kind]
    assert traffic(ours) <= 1.15 * traffic(theirs)
