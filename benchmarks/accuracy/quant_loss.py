"""The GPT example's held-out loss under each recipe, beside bfloat16's, on 10 MB of Python's text.

    quant_loss.py --save loss.json --chart docs/loss.svg
    quant_loss.py --load loss.json --chart docs/loss.svg      Only draw, perhaps on another machine.

Every run has the same weights and batches. On a GPU each has its own process, so that all compile
at once. It fails if an FP8 recipe ends over 2% above bfloat16.
"""

import argparse
import json
import multiprocessing
import runpy
import sys
import sysconfig
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import optim, quant, random

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "train_gpt.py"))
RECIPES = EXAMPLE["RECIPES"]
TEXT_BYTES = 10_000_000
MOST_LAYERS = 6  # By their plans, six runs of GPT-2's twelve would take an H100 over two minutes.
POINTS = 10
LIMIT = 1.02


def corpus():
    """The example's own text, then the library's packages, and NumPy's if those are too short."""
    least = TEXT_BYTES + EXAMPLE["MOST_HELD_OUT"]
    text = bytearray(EXAMPLE["python_text"](least))
    library = sorted(Path(sysconfig.get_path("stdlib")).glob("*/*.py"))
    for source in chain(library, sorted(Path(np.__file__).parent.rglob("*.py"))):
        if len(text) < least and source.parent.name not in ("site-packages", "pydoc_data"):
            text += source.read_bytes()
    if len(text) < least:
        sys.exit(f"This Python has only {len(text):,} bytes of text, and {least:,} are needed.")
    return np.frombuffer(text, np.uint8)


def training(config, key):
    """A new model, its optimiser's state, and the function that updates both."""
    model = EXAMPLE["GPT"](config, key=key)
    optimizer = EXAMPLE["optimizer_for"](model, config)

    @fl.jit(donate_argnums=(0, 1))
    def update(model, state, batch):
        _, grads, model = quant.value_and_grad(EXAMPLE["loss"])(model, batch)
        updates, state = optimizer.update(grads, state, model)
        return optim.apply_updates(model, updates), state

    return model, optimizer.init(model), update


def curve(args, text, precision):
    """The held-out loss after each tenth of the steps."""
    warnings.filterwarnings("ignore", "jit has traced")  # Each case is a program of its own.
    config = replace(EXAMPLE["CONFIGS"][args.model], dtype="bfloat16", steps=args.steps)
    config = replace(config, layers=args.layers, recipe=RECIPES.get(precision))
    model_key, data_key = random.split(random.key(args.seed))
    model, state, update = training(config, model_key)
    evaluate, cut = fl.jit(EXAMPLE["loss"]), EXAMPLE["MOST_HELD_OUT"]
    held_out = jnp.asarray(EXAMPLE["windows_of"](text[:cut], config, config.context), jnp.int32)
    batches, losses = EXAMPLE["batches"](text[cut:], config, 0, data_key), []
    for _ in range(POINTS):
        for batch in islice(batches, config.steps // POINTS):
            model, state = update(model, state, batch)
        losses.append(float(evaluate(model, held_out)))
    print(f"{precision}: {losses[-1]:.3f}", file=sys.stderr, flush=True)
    return losses


def measure(args):
    on_gpu, names, text = fl.default_backend() == "gpu", ["bf16", *args.precision], corpus()
    args.model = args.model or ("gpt2" if on_gpu else "small")
    args.layers = args.layers or min(EXAMPLE["CONFIGS"][args.model].layers, MOST_LAYERS)
    jobs = args.jobs or (len(names) if on_gpu else 1)
    # A forked process could not use the GPU.
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        losses = dict(zip(names, pool.map(partial(curve, args, text), names), strict=True))
    model = f"{args.model}, {args.layers} layers, seed {args.seed}"
    return {
        "setting": f"{model}, {len(text) / 1e6:.1f} MB, {fl.devices()[0].device_kind}",
        "steps": [args.steps // POINTS * n for n in range(1, POINTS + 1)],
        "losses": losses,
    }


def table(steps, losses):
    titles = ["Precision", *(f"Step {step}" for step in steps[1::2]), "Against bf16"]
    rows = [titles, ["---"] * len(titles)]
    for name, values in losses.items():
        gap = values[-1] / losses["bf16"][-1] - 1
        rows.append([name, *(f"{loss:.3f}" for loss in values[1::2]), f"{gap:+.1%}"])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def draw(path, setting, steps, losses):
    import matplotlib.pyplot as plt

    figure, (absolute, relative) = plt.subplots(1, 2, figsize=(8, 3.2), layout="constrained")
    for name, values in losses.items():
        absolute.plot(steps, values, label=name)
        relative.plot(steps, 100 * (np.divide(values, losses["bf16"]) - 1))
    relative.axhline(100 * (LIMIT - 1), color="grey", linestyle=":")
    absolute.set(xlabel="Step", ylabel="Held-out loss, nats a byte")
    relative.set(xlabel="Step", ylabel="Above bf16, %")
    absolute.legend()
    figure.suptitle(setting, fontsize="medium")
    with plt.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    option = parser.add_argument
    option("--model", choices=EXAMPLE["CONFIGS"], help="default: gpt2 on a GPU")
    option("--layers", type=int, help=f"default: the model's, but at most {MOST_LAYERS}")
    option("--precision", nargs="+", choices=RECIPES, default=list(RECIPES))
    option("--steps", type=int, default=500)
    option("--seed", type=int, default=0)
    option("--jobs", type=int, help="processes; default: one for each precision on a GPU, else 1")
    option("--save", type=Path, metavar="FILE", help="write the losses as JSON")
    option("--load", type=Path, metavar="FILE", help="read them, in place of training")
    option("--chart", type=Path, metavar="FILE", help="draw them; this needs matplotlib")
    args = parser.parse_args()
    if args.steps < POINTS or args.steps % POINTS:
        parser.error(f"--steps must be a positive multiple of {POINTS}")
    results = json.loads(args.load.read_text()) if args.load else measure(args)
    losses = results["losses"]
    print(f"{results['setting']}\n\n{table(results['steps'], losses)}", flush=True)
    if args.save:
        args.save.write_text(json.dumps(results))
    if args.chart:
        draw(args.chart, **results)
    most = LIMIT * losses["bf16"][-1]
    return int(not all(values[-1] <= most for name, values in losses.items() if "fp8" in name))


if __name__ == "__main__":
    sys.exit(main())
