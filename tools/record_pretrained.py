"""Record what `transformers` computes with SmolLM2 and with small random models, for the tests.

It also checks that `transformers` gives the same logits for what `io.save_pretrained` writes.
Needs `pip install transformers`, which the tests themselves then do without.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

from fuselet import io

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "transformers_api"))
import hub_models

PROMPTS = "The lighthouse keeper climbed the stairs, lit the lamp, and", "Bread needs"
NEW_TOKENS = 6
STRIDE = 101  # Of the vocabulary.


def loaded(name: str) -> torch.nn.Module:
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()


def small(name: str) -> np.ndarray:
    tokens = torch.tensor(hub_models.TOKENS)
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as exported:
        hub_models.write_folder(folder, name)
        io.save_pretrained(exported, io.load_pretrained(folder))
        logits = loaded(folder)(tokens).logits.numpy()
        np.testing.assert_array_equal(loaded(exported)(tokens).logits.numpy(), logits)
    return logits


@torch.no_grad()
def main() -> None:
    recorded = {name: small(name) for name in hub_models.SETTINGS}
    tokenizer = transformers.AutoTokenizer.from_pretrained(hub_models.SMOL, padding_side="left")
    model, batch = loaded(hub_models.SMOL), tokenizer(PROMPTS, padding=True, return_tensors="pt")
    tokens = model.generate(**batch, max_new_tokens=NEW_TOKENS, do_sample=False)
    print(tokenizer.batch_decode(tokens))
    np.savez_compressed(
        hub_models.RECORDING,
        version=transformers.__version__,
        smol_tokens=tokens.numpy().astype(np.int32),  # Padded at the start.
        smol_lengths=batch["attention_mask"].sum(1).numpy(),
        smol_logits=model(tokens[:1]).logits[0, :, ::STRIDE].numpy(),
        stride=STRIDE,
        **recorded,
    )


if __name__ == "__main__":
    main()
