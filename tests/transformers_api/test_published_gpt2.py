"""The published GPT-2 against what `tools/record_gpt2.py` recorded of `transformers`."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fuselet as fl
from fuselet import io, layers

EXAMPLE = Path(__file__).parents[2] / "examples" / "generate.py"
RECORDED = np.load(Path(__file__).with_name("gpt2_recording.npz"))
TOKENS, NEW = RECORDED["tokens"][None], int(RECORDED["new_tokens"])


@pytest.fixture(scope="module")
def folder(pytestconfig):
    if pytestconfig.option.simulate:
        pytest.skip("GPT-2 is too large for the simulator")
    hub = pytest.importorskip("huggingface_hub")
    try:
        for name in "config.json", "tokenizer.json", "model.safetensors":
            path = hub.hf_hub_download("openai-community/gpt2", name)
    except OSError as error:
        pytest.skip(f"the model hub cannot be reached: {error}")
    return Path(path).parent


@pytest.fixture(scope="module")
def model(folder):
    return io.load_gpt2(folder)


def test_logits_and_greedy_tokens_without_a_cache(model):
    logits = np.asarray(fl.jit(layers.GPT.__call__)(model, TOKENS))[0]
    strided = logits[:, :: RECORDED["stride"]]
    np.testing.assert_allclose(strided, RECORDED["strided_logits"], rtol=0, atol=1e-3)
    np.testing.assert_allclose(logits[-1], RECORDED["last_logits"], rtol=0, atol=1e-3)
    # The model is causal, so one pass gives each step of a greedy loop that has no cache.
    np.testing.assert_array_equal(logits.argmax(-1)[-NEW - 1 : -1], TOKENS[0, -NEW:])


@pytest.mark.parametrize("page_size", [None, 16], ids=["dense", "paged"])
def test_greedy_tokens_with_a_cache(model, page_size):
    tokens = model.generate(TOKENS[:, :-NEW], NEW, temperature=0, page_size=page_size)
    np.testing.assert_array_equal(tokens, TOKENS)


def run_example(*arguments):
    pytest.importorskip("tokenizers")
    command = [sys.executable, EXAMPLE, *map(str, arguments)]
    environment = os.environ | {"PYTHONIOENCODING": "utf-8"}
    return subprocess.run(command, capture_output=True, text=True, env=environment)


def test_the_example_writes_the_recorded_text(folder):
    done = run_example(RECORDED["prompt"], "--model", folder, "--tokens", 5, "--temperature", 0)
    assert done.stdout == f"{RECORDED['prompt']} then climbed back down.\n", done.stderr
    assert str(RECORDED["text"]).startswith(done.stdout)


def test_the_example_names_a_missing_file(tmp_path):
    done = run_example("--model", tmp_path)
    assert done.returncode == 1 and "config.json" in done.stderr and "Traceback" not in done.stderr
