"""Fine-tune a published language model on a text or JSON Lines file, and export it.

Needs `pip install '.[examples]'`. In a .jsonl file, each line is an object with a "text".
"""

import argparse
import itertools
import json
import shutil
import sys
from collections.abc import Generator
from contextlib import closing
from pathlib import Path

import numpy as np
from hub import TOKENIZER_FILES, folder_of, read_tokenizer
from tqdm import tqdm

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import data, io, layers, optim, quant, random

Model = layers.GPT | layers.Llama
CHECKPOINT = "training-state.safetensors"


def read_documents(path: Path) -> list[str]:
    """A text file is one document, and JSON Lines has one a line. Blank lines are dropped."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise ValueError(f"line {line} of {path} is not UTF-8. Save the file as UTF-8.") from None
    lines = {number: x for number, x in enumerate(text.split("\n"), 1) if x.strip()}
    if path.suffix.lower() not in (".jsonl", ".ndjson"):
        return ["\n".join(lines.values())]
    return [text_of(line, f"line {number} of {path}") for number, line in lines.items()]


def text_of(line: str, place: str) -> str:
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(f"{place} is not JSON: {error.msg} at column {error.colno}.") from None
    if not (isinstance(record, dict) and isinstance(record.get("text"), str)):
        raise ValueError(f'{place} must be an object with a string "text".')
    return record["text"]


def windows_of(documents: list[list[int]], end: list[int], length: int) -> np.ndarray:
    """All the tokens in rows of `length + 1`. The last row overlaps the one before it."""
    tokens = np.array([token for document in documents for token in document + end], np.int32)
    if (length := min(length, len(tokens) - 1)) < 2:
        raise ValueError(f"the file has {len(tokens)} tokens, which is too few to train on.")
    starts = np.minimum(np.arange(0, len(tokens) - 1, length), len(tokens) - 1 - length)
    return tokens[starts[:, None] + np.arange(length + 1)]


def batches_after(steps: int, loader: data.DataLoader) -> Generator[tuple[fl.Array], None, None]:
    first, skipped = divmod(steps, len(loader))
    for epoch in itertools.count(first):
        yield from loader.epoch(epoch, skipped if epoch == first else 0)


def loss_of(model: Model, batch: fl.Array, key: fl.Array) -> fl.Array:
    return model.compute_loss(batch[:, :-1], batch[:, 1:], key=key)


def train(model: Model, windows: np.ndarray, args: argparse.Namespace) -> Model:
    rate = args.rate or (2e-4 if args.method == "lora" else 2e-5)
    schedule = optim.warmup_cosine_decay_schedule(0.0, rate, args.steps // 20, args.steps)
    optimizer = optim.chain(optim.clip_by_global_norm(1.0), optim.adamw(schedule))
    state, done, checkpoint = optimizer.init(model), 0, args.out / CHECKPOINT
    learns = layers.trainable(model)
    if args.resume:
        own, frozen = layers.partition(model, learns)
        own, state, place = io.load_checkpoint(checkpoint, own, state)
        model, done = layers.combine(own, frozen), place["extra"]["steps"]

    @fl.jit(donate_argnums=(0, 1))
    def step(model: Model, state: optim.OptState, batch: fl.Array, key: fl.Array) -> tuple:
        with quant.autocast(quant.Float8CurrentScaling(), enabled=args.precision == "fp8"):
            loss, grads = fl.value_and_grad(loss_of)(model, batch, key)
        updates, state = optimizer.update(grads, state, model)
        return optim.apply_updates(model, updates), state, loss

    key, size = random.key(args.seed), min(args.batch, len(windows))
    loader = data.DataLoader(data.TensorDataset(windows), size, drop_last=True, key=key)
    bar = tqdm(range(done + 1, args.steps + 1), initial=done, total=args.steps, unit="step")
    with bar, closing(batches_after(done, loader)) as batches:
        for count, (batch,) in zip(bar, batches, strict=False):
            model, state, loss = step(model, state, batch, random.fold_in(key, count))
            saves = count % args.save_every == 0 or count == args.steps
            if saves or count % 10 == 1:
                if not np.isfinite(loss := float(loss)):
                    raise ValueError(f"the loss is {loss} at step {count}. Try a lower --rate.")
                bar.set_postfix(loss=f"{loss:.3f}")
            if saves:
                own = layers.partition(model, learns)[0]
                io.save_checkpoint(checkpoint, own, state, extra={"steps": count})
    return model


def parse_arguments() -> argparse.Namespace:
    def positive(text: str) -> int:
        if (number := int(text)) < 1:
            raise ValueError(text)
        return number

    shows_defaults = argparse.ArgumentDefaultsHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=shows_defaults)
    option = parser.add_argument
    option("model", help="a name on the hub, or a folder")
    option("file", type=Path, help="text, or JSON Lines")
    option("--out", type=Path, default=Path("finetuned"), help="a new folder for the result")
    option("--resume", action="store_true", help="go on from the checkpoint in that folder")
    option("--method", choices=["lora", "full"], default="lora", help="what is trained")
    option("--precision", choices=["bfloat16", "fp8"], default="bfloat16", help="of the matmuls")
    option("--rank", type=positive, default=16, help="of the adapters")
    option("--rate", type=float, help="the learning rate: 2e-4 for lora and 2e-5 for full if None")
    option("--steps", type=positive, default=200, help="in all")
    option("--batch", type=positive, default=8, help="windows in a step")
    option("--length", type=positive, default=512, help="tokens in a window")
    option("--save-every", type=positive, default=100, help="steps between checkpoints")
    option("--prompt", help="for the samples: the start of the file if None")
    option("--sample", type=positive, default=40, help="tokens in a sample")
    option("--seed", type=int, default=0, help="of the adapters and the shuffle")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    if args.resume and not (args.out / CHECKPOINT).is_file():
        raise FileNotFoundError(f"{args.out} has no checkpoint. Leave --resume out.")
    if not args.resume and args.out.exists() and any(args.out.iterdir()):
        raise FileExistsError(f"{args.out} is not empty. Pass --resume, or another --out.")
    documents, folder = read_documents(args.file), folder_of(args.model)
    tokenizer, is_lora = read_tokenizer(folder), args.method == "lora"
    model = io.load_pretrained(folder, dtype=jnp.bfloat16 if is_lora else jnp.float32)
    ends = json.loads((folder / "config.json").read_bytes()).get("eos_token_id")
    ends = [] if ends is None else np.ravel(ends).tolist()
    encoded = [each.ids for each in tokenizer.encode_batch(documents)]
    windows = windows_of(encoded, ends[:1], min(args.length, model.config.max_seq_len))
    prompt = tokenizer.encode(args.prompt).ids if args.prompt else windows[0, :8].tolist()

    def show(when: str, model: Model) -> None:
        (row,) = model.generate([prompt], args.sample, 0, stop_tokens=ends)
        print(f"{when}: {tokenizer.decode(row.tolist())}", flush=True)

    if is_lora:
        model = layers.add_lora(model, "blocks", rank=args.rank, key=random.key(args.seed))
    model = layers.mixed_precision(model)
    show("Before", model)
    model = train(model.train(), windows, args)
    io.save_pretrained(args.out, model, dtype=jnp.bfloat16)
    for path in itertools.chain.from_iterable(map(folder.glob, TOKENIZER_FILES)):
        shutil.copyfile(path, args.out / path.name)
    show("After", model)
    print(f"The model is in {args.out}.")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("\nStopped. If a checkpoint was saved, --resume goes on from there.")
