"""`examples/finetune.py`, on a small random Llama whose tokens are letters."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from fuselet import io
from transformers_api.hub_models import write_folder

tokenizers = pytest.importorskip("tokenizers")
EXAMPLES = Path(__file__).parents[2] / "examples"
TEXT = "abcdefghijklmno"
LINE = json.dumps({"text": TEXT})


@pytest.fixture
def finetune(tmp_path, monkeypatch, capsys):
    write_folder(tmp_path, "llama3")
    letters = {letter: n for n, letter in enumerate("WXYZ" + TEXT)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(letters, []))
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)

    def run(options, content=f"{LINE}\n" * 4, name="data.jsonl"):
        Path(name).write_bytes(content.encode())
        words = f"finetune.py . {name} --length 16 --batch 2 --prompt abc --sample 5 {options}"
        monkeypatch.setattr(sys, "argv", words.split())
        runpy.run_path(str(EXAMPLES / "finetune.py"), run_name="__main__")
        return capsys.readouterr().out.replace(" ", "")

    return run


def weights(folder):
    return {name: np.float32(x) for name, x in io.load(f"{folder}/model.safetensors").items()}


@pytest.mark.parametrize("options", ["--method lora", "--method full --precision fp8"])
def test_it_learns_the_file_and_exports_the_model(finetune, options):
    printed = finetune(f"{options} --steps 30 --rate 0.01")
    assert "Before:abcdefgh" not in printed and "After:abcdefgh" in printed
    tokens = io.load_pretrained("finetuned").generate([[4, 5, 6]], 5, 0)
    assert tokens.tolist() == [list(range(4, 12))] and Path("finetuned/tokenizer.json").is_file()


def test_a_resumed_run_on_an_untidy_file_equals_a_plain_one(finetune, monkeypatch):
    finetune("--steps 4 --out plain")
    save = io.save_checkpoint
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="--resume goes on"):

        def interrupted(*arguments, **options):
            save(*arguments, **options)
            raise KeyboardInterrupt

        patch.setattr(io, "save_checkpoint", interrupted)
        finetune("--steps 4 --save-every 3")
    with pytest.raises(SystemExit, match="is not empty"):
        finetune("--steps 4")
    finetune("--steps 4 --resume", "\ufeff" + f"{LINE}\r\n \r\n" * 4)
    np.testing.assert_equal(weights("finetuned"), weights("plain"))


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (f"{LINE}\n\n{{oops", "data.jsonl", "line 3 of data.jsonl is not JSON"),
        ('{"prompt": "a"}', "data.jsonl", 'line 1 of data.jsonl must be .* "text"'),
        ("\n\n", "data.txt", "too few"),
    ],
)
def test_a_bad_file_is_explained(finetune, content, name, message):
    with pytest.raises(SystemExit, match=message):
        finetune("", content, name)
