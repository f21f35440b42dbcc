"""Let a published model, by default GPT-2, go on from a prompt, and print its text as it comes.

Needs `pip install '.[examples]'`. The first run downloads 550 MB from the Hugging Face hub.
"""

import argparse
import sys
import time

import numpy as np
from hub import folder_of, read_tokenizer
from tokenizers.decoders import DecodeStream

import fuselet as fl
from fuselet import io, random

END_OF_TEXT = "<|endoftext|>"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("prompt", nargs="?", default="The lighthouse keeper climbed the stairs and")
    option("--model", default="openai-community/gpt2", help="a name on the hub, or a folder")
    option("--tokens", type=int, default=100, help="how many to add (default: %(default)s)")
    option("--temperature", type=float, default=0.8, help="0 takes the likeliest token")
    option("--top-k", type=int, default=40, help="draw from so many likeliest; 0 for all")
    option("--dtype", choices=["float32", "bfloat16"], default="float32")
    option("--seed", type=int, default=0)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    folder = folder_of(args.model)
    tokenizer = read_tokenizer(folder)
    model = io.load_pretrained(folder, dtype=args.dtype)
    prompt = np.array([tokenizer.encode(args.prompt or END_OF_TEXT).ids])

    # A character may take several tokens, so the stream holds text back until it is whole.
    stream = DecodeStream(skip_special_tokens=False)
    times: list[float] = []

    def show(tokens: np.ndarray) -> None:
        text = (stream.step(tokenizer, int(tokens[0])) or "").replace(END_OF_TEXT, "\n\n")
        print(text if times else args.prompt + text, end="", flush=True)
        times.append(time.perf_counter())

    key = random.key(args.seed)
    text = model.generate(
        prompt, args.tokens, args.temperature, args.top_k, key=key, on_tokens=show
    )
    text.block_until_ready()
    print("" if times else args.prompt)
    if len(times) > 1:
        speed = (len(times) - 1) / (times[-1] - times[0])
        print(f"{speed:,.1f} tokens/s ({fl.devices()[0].device_kind})", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("\nStopped.")
