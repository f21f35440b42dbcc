"""The main example, run as `make train` runs it, on a model that suits any backend."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import fuselet.numpy as jnp
from fuselet import io, profiler
from fuselet._core import config

SCRIPT = str(Path(__file__).parents[2] / "examples" / "train_gpt.py")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*options, text=None):
        if text is not None:
            Path("text").write_bytes(text)
            options += "--text", "text"
        monkeypatch.setattr(sys, "argv", [SCRIPT, "--model", "small", *options])
        runpy.run_path(SCRIPT, run_name="__main__")
        return capsys.readouterr()

    return run


def held_out_loss(output):
    return float(re.search(r"Held-out loss: (\d+\.\d+)", output)[1])


def test_it_learns_a_text_and_writes_its_words(run):
    output, bar = run("--steps", "40", "--sample", "60", text=b"the quick brown fox jumps. " * 200)
    assert held_out_loss(output) < 0.5 and "quick brown" in output
    assert re.search(r"40/40 .*loss \d\.\d+, [\d,]+ tokens/s", bar)


@pytest.mark.parametrize(
    "precision",
    ["fp8", pytest.param("fp8-delayed", marks=pytest.mark.table)],
)
def test_it_learns_and_resumes_in_low_precision(run, precision):
    options, text = ("--precision", precision, "--sample", "1"), b"the quick brown fox. " * 200
    first = held_out_loss(run("--steps", "3", *options, text=text).out)
    assert held_out_loss(run("--steps", "4", "--resume", *options, text=text).out) < first < 5


def test_the_batch_is_halved_until_it_fits_the_card(cuda_device, monkeypatch, capsys):
    example = runpy.run_path(SCRIPT)
    small = example["CONFIGS"]["small"]
    step = lambda model, state, windows: jnp.tile(windows[:, :1], (1, 2**28))  # 0.25 GiB a row.
    for free, batch in (6, 16), (4, 8), (1, 2), (0, 1):
        stats = {"bytes_free": free * 2**30, "bytes_reserved": 0}
        monkeypatch.setattr(profiler, "gpu_stats", stats.copy)
        assert example["fitting"](small, step, None, None).batch == batch
        assert capsys.readouterr().out.startswith(f"A batch of {batch} needs {batch // 4}.")


def test_the_default_text_needs_no_file(run):
    assert held_out_loss(run("--steps", "3", "--sample", "1").out) < np.log(256)


def test_resuming_gives_the_same_bits_on_any_bytes(run, monkeypatch):
    options = "--steps", "5", "--save-every", "3", "--sample", "30"
    text, save = np.random.RandomState(0).bytes(100), io.save_checkpoint

    def save_and_stop(*args):
        save(*args)
        raise KeyboardInterrupt

    with config.override(deterministic=True):
        whole = run(*options, text=text).out
        saved = (checkpoint := Path("checkpoints", "small.safetensors")).read_bytes()
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(io, "save_checkpoint", save_and_stop)
            run(*options, "--overwrite", text=text)
        assert checkpoint.read_bytes() != saved
        ending = whole[whole.index("Held-out loss") :]  # The GPU's free memory comes before it.
        assert run(*options, "--resume", text=text).out.endswith(ending)
    assert checkpoint.read_bytes() == saved and not re.search("[\0-\b\x1b]", whole)


def test_an_earlier_runs_checkpoint_is_replaced_only_on_request(run):
    options, first = ("--steps", "1", "--sample", "1"), Path("checkpoints", "small.safetensors")
    first.parent.mkdir()
    first.write_bytes(b"weeks of work")
    with pytest.raises(SystemExit, match="exists. Pass --resume"):
        run(*options, "--checkpoint", str(first))
    for more in [], ["--resume", "--steps", "2"]:
        assert "small-2.safetensors" in run(*options, *more, text=bytes(range(200))).out
    assert first.read_bytes() == b"weeks of work" and len(list(first.parent.iterdir())) == 2


@pytest.mark.parametrize(
    ("options", "text", "message"),
    [
        (["--text", "absent.txt"], None, "No such file.*absent.txt"),
        ([], b"", "text is empty"),
        ([], b"short", "only 5 bytes.*at least 81"),
        (["--resume"], None, "No such file.*small.safetensors"),
    ],
)
def test_bad_input_is_explained(run, options, text, message):
    with pytest.raises(SystemExit, match=message):
        run(*options, text=text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_text_from_windows_is_read_as_utf8(encoding):
    as_utf8 = runpy.run_path(SCRIPT)["as_utf8"]
    assert as_utf8("\ufeffcafé".encode(encoding)) == "café".encode()
