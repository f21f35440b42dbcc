"""What the files in `released/` hold. Commit 751c588 wrote them, by running this script.

They stand for what users have stored, so they are never written again.
"""

import pickle
from pathlib import Path

import numpy as np

import fuselet as fl
import fuselet.numpy as xp
from fuselet import io, layers, optim, parallel, quant, random

FOLDER = Path(__file__).with_name("released")
SUFFIXES = ".npz", ".safetensors"
X = np.cos(np.arange(128, dtype=np.float32)).reshape(8, 16)
TOKENS = np.arange(8, dtype=np.int32).reshape(2, 4) * 3 % 11
DELAYED, CURRENT = quant.DelayedScaling(amax_history_len=4), quant.Float8CurrentScaling()
ADAM = optim.chain(optim.clip_by_global_norm(1.0), optim.adamw(optim.linear_schedule(0.1, 0, 9)))
OPTIMIZERS = {
    "adam": ADAM,
    "amsgrad": optim.amsgrad(0.1),
    "rmsprop": optim.rmsprop(0.1, centered=True, momentum=0.5),
    "injected": optim.inject_hyperparams(optim.sgd)(learning_rate=0.1, momentum=0.9),
    "accumulated": optim.MultiSteps(optim.adam(0.1), 2),
    "plateau": optim.chain(optim.sgd(0.1), optim.reduce_on_plateau()),
}


def arrays(key):
    kinds = "bool int8 uint16 int32 uint32 float16 bfloat16 float32 float8_e4m3fn float8_e5m2"
    x = random.normal(key, (2, 32))
    quantizers = {
        "fp8": quant.Float8CurrentScalingQuantizer(),
        "blocks": quant.Float8BlockQuantizer(),
        "mxfp8": quant.MXFP8Quantizer(),
        "nvfp4": quant.NVFP4Quantizer(),
    }
    return {
        "plain": {kind: abs(9 * x[0, :3]).astype(kind) for kind in kinds.split()},
        "keys": random.split(key, 2),
        "weak": xp.asarray(0.5),
        "quantised": {name: quant.quantize(x, each) for name, each in quantizers.items()},
    }


def use_arrays(tree):
    decoded = [each.dequantize() for _, each in sorted(tree["quantised"].items())]
    return random.uniform(tree["keys"][1], (3,)), *decoded


def plain_layers(key):
    keys = random.split(key, 4)
    convolution = [layers.Conv2d(1, 2, 3, key=keys[0]), layers.BatchNorm2d(2), layers.ReLU()]
    head = [layers.Flatten(), layers.Linear(8, 4, key=keys[1]), layers.Dropout(), layers.RMSNorm(4)]
    net = layers.Sequential([*convolution, *head])
    _, state = net(X.reshape(8, 1, 4, 4), state=layers.State(net), key=key)
    table = layers.Embedding(11, 4, 0, key=keys[2])
    return net.eval(), state, table, layers.GroupedLinear(2, 16, 4, key=keys[3])


def use_plain_layers(tree):
    net, state, table, experts = tree
    return net(X.reshape(8, 1, 4, 4), state=state)[0], table(TOKENS), experts(X, xp.array([3, 4]))


def gpt(key):
    config = layers.GPTConfig(11, 4, d_model=8, num_heads=2, num_layers=1, d_ff=8)
    return fl.tree.map(lambda w: 8 * w if w.ndim == 2 else w, layers.GPT(config, key=key))


def fp8_step(layer):
    with quant.autocast(DELAYED):
        return quant.value_and_grad(lambda layer: xp.sin(layer(3 * X)).sum())(layer)


def fp8_layers(key):
    layer = layers.Linear(16, 8, key=key)
    delayed = fp8_step(quant.init_state(layer, DELAYED))[2]
    frozen = quant.quantize_model(layer, CURRENT)
    mastered = quant.quantize_model(layer, CURRENT, keep_master=True)
    return delayed, frozen, mastered, quant.init_state(layer, quant.NVFP4BlockScaling(), key=key)


def use_fp8_layers(tree):
    delayed, frozen, mastered, stochastic = tree
    loss, grads, advanced = fp8_step(delayed)
    with quant.autocast(CURRENT):
        outputs = frozen(X), mastered(X)
    with quant.autocast(quant.NVFP4BlockScaling()):
        return loss, grads.weight, advanced.scaling.amax_history, *outputs, stochastic(X)


def step(name, model, state):
    loss, grads = fl.value_and_grad(lambda model: xp.sin(model(X[:, :4])).sum())(model)
    updates, state = OPTIMIZERS[name].update(grads, state, model, value=loss)
    return optim.apply_updates(model, updates), state


def runs(key, steps=3):
    """A model and its optimiser's state, for each optimiser in float32 and in bfloat16."""
    models, states = {}, {}
    for name, optimizer in OPTIMIZERS.items():
        for dtype in "float32", "bfloat16":
            model = layers.Linear(4, 2, False, dtype=dtype, key=key)
            state = optimizer.init(model)
            for _ in range(steps):
                model, state = step(name, model, state)
            models[f"{name} {dtype}"], states[f"{name} {dtype}"] = model, state
    return models, states


def use_runs(tree):
    models, states = tree
    return [step(name.split()[0], models[name], states[name])[0].weight for name in sorted(models)]


SAMPLES = {
    "arrays": (arrays, use_arrays),
    "layers": (plain_layers, use_plain_layers),
    "gpt": (gpt, lambda model: [model(TOKENS)]),
    "fp8": (fp8_layers, use_fp8_layers),
    "runs": (runs, use_runs),
}
EXTRA = {"tokens": np.int64(5 * 2**30), "best": np.float64(0.1), "note": "é"}


def values_of(tree):
    """Each leaf by its path, as float64, which holds all of these exactly."""

    def values(x):
        is_key = fl.dtypes.issubdtype(x.dtype, fl.dtypes.prng_key)
        return np.asarray(random.key_data(x) if is_key else x).astype(np.float64)

    leaves = fl.tree_util.tree_leaves_with_path(tree)
    return {fl.tree_util.keystr(path): values(x) for path, x in leaves}


def record():
    expected, trees = {}, {name: make(random.key(0)) for name, (make, _) in SAMPLES.items()}
    for name, tree in trees.items():
        (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(tree))
        outputs = list(SAMPLES[name][1](tree))
        types = {
            fl.tree_util.keystr(path): x.dtype.name for path, x in fl.tree.leaves_with_path(tree)
        }
        expected[name] = values_of(tree), types, list(values_of(outputs).values())
    (FOLDER / "expected.pickle").write_bytes(pickle.dumps(expected))
    models, states = trees.pop("runs")
    split = parallel.tensor_parallel(trees["gpt"], "model")[0]
    for suffix in SUFFIXES:
        io.save(FOLDER / f"trees{suffix}", trees)
        io.save_checkpoint(FOLDER / f"runs{suffix}", models, states, 3, EXTRA)
    io.save_checkpoint(FOLDER / "split.npz", split, optim.sgd(0.1, 0.9).init(split))


if __name__ == "__main__":
    record()
