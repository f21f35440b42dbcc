"""Train a GPT on the bytes of a text, and let it write some of its own.

With a GPU this trains GPT-2's twelve layers in bfloat16; without one, a small model. Under
`mpiexec -n 4`, the ranks share each batch.
"""

import argparse
import codecs
import re
import sys
import sysconfig
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from io import StringIO
from itertools import count, islice
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from tqdm import tqdm

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import Array, data, io, lax, layers, nn, optim, parallel, profiler, quant, random
from fuselet.optim import OptState

BYTES = 256  # Every byte is a token.
MOST_HELD_OUT = 2**15
USABLE_SHARE = 0.85  # Of a GPU's free memory. Kernels, graphs and rounded sizes take the rest.

Place = Callable[[], Path]  # Where a run's checkpoint goes.


@dataclass(frozen=True)
class Config:
    layers: int
    width: int
    heads: int
    context: int
    dtype: str  # Of the activations. Weights and the optimiser's moments are always float32.
    batch: int
    steps: int
    learning_rate: float
    save_every: int = 500
    fits_batch: bool = True  # Whether a GPU with too little memory gets a smaller batch.
    recipe: quant.Recipe | None = None  # For the blocks' products.


CONFIGS = {
    "gpt2": Config(12, 768, 12, 1024, "bfloat16", batch=16, steps=800, learning_rate=6e-4),
    "small": Config(2, 96, 3, 32, "float32", batch=16, steps=1000, learning_rate=5e-3),
}

RECIPES = {
    "fp8": quant.Float8CurrentScaling(),
    "fp8-delayed": quant.DelayedScaling(),
    "fp8-block": quant.Float8BlockScaling(),
    "mxfp8": quant.MXFP8BlockScaling(),
    "nvfp4": quant.NVFP4BlockScaling(),
}


class Block(layers.Module):
    """Causal self-attention and then an MLP. Each reads a normalised copy of x, and adds to x."""

    def __init__(self, width: int, heads: int, *, key: Array) -> None:
        keys = random.split(key, 4)
        self.heads = heads
        self.attention_norm = layers.LayerNorm(width)
        self.qkv = layers.Linear(width, 3 * width, key=keys[0])
        self.out = layers.Linear(width, width, key=keys[1])
        self.mlp_norm = layers.LayerNorm(width)
        self.up = layers.Linear(width, 4 * width, key=keys[2])
        self.down = layers.Linear(4 * width, width, key=keys[3])

    def __call__(self, x: Array) -> Array:
        qkv = jnp.split(self.qkv(self.attention_norm(x)), 3, axis=-1)
        q, k, v = (part.reshape(*x.shape[:2], self.heads, -1) for part in qkv)
        # Rotary positions learn to look at nearby bytes far sooner than a table of positions.
        attended = nn.dot_product_attention(nn.rope(q), nn.rope(k), v, is_causal=True)
        x = x + self.out(attended.reshape(x.shape))
        return x + self.down(nn.gelu(self.up(self.mlp_norm(x))))


class GPT(layers.Module):
    """Maps tokens `[batch, context]` to the logits of the token that follows each."""

    def __init__(self, config: Config, *, key: Array) -> None:
        first, last, *keys = random.split(key, 2 + config.layers)
        self.dtype, self.recipe = config.dtype, config.recipe
        self.embedding = layers.Embedding(BYTES, config.width, key=first)
        self.blocks = [Block(config.width, config.heads, key=key) for key in keys]
        if config.recipe:  # Some recipes remember amaxes, or draw random numbers.
            self.blocks = quant.init_state(self.blocks, config.recipe, key=random.fold_in(last, 1))
        self.norm = layers.LayerNorm(config.width)
        self.head = layers.Linear(config.width, BYTES, key=last)

    def __call__(self, tokens: Array) -> Array:
        x = self.embedding(tokens).astype(self.dtype)
        with quant.autocast(self.recipe, enabled=self.recipe is not None):
            for block in self.blocks:
                x = block(x)
        return self.head(self.norm(x))


def loss(model: GPT, windows: Array) -> Array:
    """How surprised the model is by each byte, given those before it, in nats."""
    return nn.cross_entropy(model(windows[:, :-1]), windows[:, 1:])


def optimizer_for(model: GPT, config: Config) -> optim.GradientTransformation:
    peak, steps = config.learning_rate, config.steps
    rate = optim.warmup_cosine_decay_schedule(0.0, peak, steps // 10, steps, peak / 10)
    is_matrix = fl.tree.map(lambda weight: weight.ndim == 2, model)
    adamw = optim.adamw(rate, b2=0.95, weight_decay=0.1, mask=is_matrix)
    return optim.chain(optim.clip_by_global_norm(1.0), adamw)


def by_rank() -> fl.NamedSharding:
    return fl.NamedSharding(fl.make_mesh([fl.process_count()], ["data"]), fl.P("data"))


def usable_bytes() -> float:
    """What a step may take on the fullest of the ranks' GPUs, the model and its state included."""
    stats = profiler.gpu_stats()
    own = np.full(fl.process_count(), stats["bytes_free"] + stats["bytes_reserved"], np.float32)
    of_all = np.asarray(fl.device_put(own, by_rank()))  # Each rank gives only its own element.
    return USABLE_SHARE * float(of_all.min())


def fitting(config: Config, update: Callable[..., object], model: GPT, state: OptState) -> Config:
    """The same, with the batch halved until the plan of a step fits the card."""
    usable, batch, ranks = usable_bytes(), config.batch, fl.process_count()
    while True:
        windows = fl.ShapeDtypeStruct((batch, config.context + 1), jnp.uint8)
        with redirect_stdout(StringIO()):
            peak = profiler.explain(update, model, state, windows).peak_bytes
        if peak <= usable or batch % (2 * ranks):
            break
        batch //= 2
    if fl.process_index() == 0:
        print(f"A batch of {batch} needs {peak / 2**30:.1f} of {usable / 2**30:.1f} usable GiB.")
    return replace(config, batch=batch)


def train(
    model: GPT, text: np.ndarray, config: Config, checkpoint: Place, resume: bool, key: Array
) -> GPT:
    optimizer, steps = optimizer_for(model, config), config.steps

    @partial(parallel.data_parallel, donate_argnums=(0, 1))
    def update(model: GPT, state: OptState, batch: Array) -> tuple[GPT, OptState, Array]:
        value, grads, model = quant.value_and_grad(loss, axis_name="data")(model, batch)
        updates, state = optimizer.update(grads, state, model)
        return optim.apply_updates(model, updates), state, value

    state = optimizer.init(model)
    if resume:
        model, state, _ = io.load_checkpoint(checkpoint(), model, state)
    if config.fits_batch and fl.default_backend() == "gpu":
        config = fitting(config, update, model, state)
    done = int(optim.num_steps(state))
    progress = Progress(done, config)
    remaining = islice(batches(text, config, done, key), max(steps - done, 0))
    for step, batch in enumerate(remaining, done + 1):
        model, state, value = update(model, state, batch)
        progress.show(step, value)
        if fl.process_index() == 0 and (step % config.save_every == 0 or step == steps):
            io.save_checkpoint(checkpoint(), model, state)
    progress.bar.close()
    return model


@fl.jit(static_argnames="length")
def generate(model: GPT, prompt: Array, key: Array, length: int) -> Array:
    """Draw one byte after another, each from the model's guess after the latest window."""

    def draw(window: Array, key: Array) -> tuple[Array, Array]:
        logits = model(window[None])[0, -1].astype(jnp.float32)
        token = random.categorical(key, logits / 0.7)  # Cooled, to favour the likely bytes.
        return jnp.append(window[1:], token), token

    return lax.scan(draw, prompt, random.split(key, length))[1]


def windows_of(text: np.ndarray, config: Config, stride: int) -> np.ndarray:
    """Rows of one byte more than the context, since the last byte is only a target."""
    return np.lib.stride_tricks.sliding_window_view(text, config.context + 1)[::stride]


def batches(text: np.ndarray, config: Config, done: int, key: Array) -> Iterator[Array]:
    """Shuffled windows without end, after the first `done` batches."""
    stride = max((len(text) - config.context) // (config.steps * config.batch), 1)
    dataset = data.TensorDataset(windows_of(text, config, stride))
    loader = data.DataLoader(dataset, config.batch, drop_last=True, key=key, device=by_rank())
    first, start = divmod(done, len(loader))
    for epoch in count(first):
        for (batch,) in loader.epoch(epoch, start if epoch == first else 0):
            yield batch


class Progress:
    """A bar with the loss and the speed. Reading a loss waits for the device, so that is rare."""

    def __init__(self, done: int, config: Config) -> None:
        total, silent = max(config.steps, done), fl.process_index() > 0
        self.bar = tqdm(total=total, initial=done, unit="step", disable=silent)
        self.config, self.since = config, time.perf_counter()

    def show(self, step: int, loss: Array) -> None:
        if step % 10 and step < self.config.steps:
            return
        value, now, steps = float(loss), time.perf_counter(), step - self.bar.n
        speed = steps * self.config.batch * self.config.context / (now - self.since)
        self.bar.set_postfix_str(f"loss {value:.3f}, {speed:,.0f} tokens/s", refresh=False)
        self.bar.update(steps)
        self.since = now


def python_text(size: int) -> bytes:
    """Python's reference manual, and then its library's sources, until there are `size` bytes."""
    paragraphs = map(textwrap.dedent, "\n\n".join(topics.values()).split("\n\n"))
    # Topics repeat each other, and the rules and padding of their tables would swamp a sample.
    prose = dict.fromkeys(part for part in paragraphs if not re.search(r"([-=*~ ])\1{7}", part))
    text = bytearray("\n\n".join(prose).encode())
    for source in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        if len(text) < size:
            text += source.read_bytes()
    return bytes(text)


def as_utf8(content: bytes) -> bytes:
    """Windows saves text with a mark in front, and often as UTF-16. Other bytes are kept."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        with suppress(UnicodeDecodeError):
            return content.decode("utf-16").encode()
    return content.removeprefix(codecs.BOM_UTF8)


def read_text(path: Path | None, config: Config) -> tuple[np.ndarray, np.ndarray]:
    """The part of a text that is held out, which is its beginning, and the part to train on."""
    two_epochs = config.steps * config.batch * config.context // 2
    content = as_utf8(path.read_bytes()) if path else python_text(size=two_epochs)
    least = 2 * config.context + config.batch + 1
    if len(content) < least:
        fault = f"has only {len(content)} bytes" if content else "is empty"
        raise ValueError(f"{path} {fault}, and this model needs a text of at least {least} bytes.")
    text = np.frombuffer(content, np.uint8)
    cut = max(min((len(text) - least) // 10, MOST_HELD_OUT), config.context + 1)
    return text[:cut], text[cut:]


def printable(tokens: Array) -> str:
    """Bytes as text, without what a terminal cannot show or would take as a command."""
    text = bytes(tokens.tolist()).decode(errors="replace").replace("\r\n", "\n")
    text = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)
    return text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding)


def place_of(given: Path | None, name: str, replaces: bool) -> Place:
    """The given file, or else the latest run's if that is to be replaced, or else a new one."""
    if given:
        if given.exists() and not replaces:
            advice = "Pass --resume to go on from it, --overwrite to replace it, or another name."
            raise FileExistsError(f"{given} exists. {advice}")
        return lambda: given

    @cache  # It is chosen at the first save, since another run may have saved by then.
    def numbered() -> Path:
        pattern, folder = rf"{name}(?:-(\d+))?\.safetensors", Path("checkpoints")
        runs = [re.fullmatch(pattern, path.name) for path in folder.glob("*")]
        number = max((int(run[1] or 1) for run in runs if run), default=0) + (not replaces)
        return folder / (f"{name}-{number}.safetensors" if number > 1 else f"{name}.safetensors")

    return numbered


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("--text", type=Path, metavar="FILE", help="default: Python's manual and library")
    option("--model", choices=CONFIGS, help="default: gpt2 on a GPU, small on a CPU")
    option("--precision", choices=RECIPES, help="of the blocks' products; default: unquantised")
    option("--steps", type=positive, help="how many to have taken in the end")
    option("--batch", type=positive, help="default: 16, or fewer if the GPU needs that")
    option("--sample", type=positive, default=500, metavar="BYTES", help="default: %(default)s")
    option("--checkpoint", type=Path, metavar="FILE", help="default: a new one in checkpoints/")
    option("--save-every", type=positive, default=Config.save_every, metavar="STEPS")
    option("--resume", action="store_true", help="go on from the checkpoint, or the latest one")
    option("--overwrite", action="store_true", help="start afresh, and replace that checkpoint")
    option("--seed", type=int, default=0)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    parallel.initialize()
    name = args.model or ("gpt2" if fl.default_backend() == "gpu" else "small")
    config = replace(
        CONFIGS[name], steps=args.steps or CONFIGS[name].steps, save_every=args.save_every
    )
    config = replace(config, recipe=RECIPES.get(args.precision))
    config = replace(config, batch=args.batch or config.batch, fits_batch=not args.batch)
    checkpoint = place_of(args.checkpoint, name, replaces=args.resume or args.overwrite)
    model_key, data_key, sample_key = random.split(random.key(args.seed), 3)

    held_out, text = read_text(args.text, config)
    model = GPT(config, key=model_key)
    size, device = model.num_parameters(), fl.devices()[0].device_kind
    if fl.process_index() == 0:
        print(f"Training {size:,} parameters on {len(text):,} bytes ({device}).", flush=True)
    model = train(model, text, config, checkpoint, args.resume, data_key)
    if fl.process_index() > 0:
        return

    windows = jnp.asarray(windows_of(held_out, config, config.context), jnp.int32)
    print(f"Held-out loss: {fl.jit(loss)(model, windows):.3f}. The model is in {checkpoint()}.\n")
    print(printable(generate(model, windows[0, :-1], sample_key, args.sample)))


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("\nStopped. If a checkpoint was saved, --resume goes on from there.")
