"""The Python samples of docs/. Those of a page run in order, as one script.

A block of text straight after a sample is what it prints, whatever the files and line numbers.
The sample of README.md needs Flax, so tests/libraries runs it.
"""

import re
import sys
import types
from contextlib import nullcontext
from pathlib import Path

import pytest

import fuselet as fl
import simulator
from fuselet._api import devices
from fuselet._cuda.device import LazyDevice

ROOT = Path(__file__).parents[2]
SAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.M | re.S)
PAGES = {
    path.name: path
    for path in sorted(ROOT.glob("docs/*.md"))
    if SAMPLE.search(path.read_text("utf-8"))
}
# The fixtures of the pages that need GPUs.
NEEDS = {"custom-kernels.md": "cuda_device", "memory.md": "cuda_device", "profiling.md": "two_gpus"}


@pytest.fixture
def two_gpus(monkeypatch):
    drivers = [simulator.Driver(simulator.SMALL, ordinal=ordinal) for ordinal in range(2)]
    found = tuple(LazyDevice(x, simulator.Compiler(), simulator.Blas(x)) for x in drivers)
    monkeypatch.setattr(devices, "_gpus", lambda: found)
    with fl.default_device(found[0]):
        yield


def without_places(text):
    return re.sub(r"[\w-]+\.(py|md):\d+", "PLACE", text)


@pytest.fixture
def run(request, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    script = types.ModuleType("sample")
    monkeypatch.setitem(sys.modules, "sample", script)  # Dataclasses look their module up.

    def run(page):
        if page in NEEDS:
            request.getfixturevalue(NEEDS[page])
        text = PAGES[page].read_text("utf-8")
        for sample in SAMPLE.finditer(text):
            lines_before = "\n" * text.count("\n", 0, sample.start(1))  # For tracebacks.
            capsys.readouterr()
            # What a sample prints or explains is that of a user's settings.
            shows = sample[2] or "explain(" in sample[1]
            with fl.default_matmul_precision("default") if shows else nullcontext():
                exec(compile(lines_before + sample[1], str(PAGES[page]), "exec"), vars(script))
            if sample[2]:
                assert without_places(capsys.readouterr().out) == without_places(sample[2])
        return script

    return run


@pytest.mark.parametrize("page", [page for page in PAGES if page != "quick-start.md"])
def test_the_samples_of_a_page_run(run, page):
    run(page)


def test_the_quick_start_trains_and_saves_its_model(run):
    assert run("quick-start.md").accuracy > 0.95 and Path("circle.safetensors").exists()


def test_no_sample_escapes_by_its_fence():
    for path in ROOT / "README.md", *ROOT.glob("docs/*.md"):
        text = path.read_text("utf-8")
        assert len(re.findall(r"``` *py", text, re.I)) == len(SAMPLE.findall(text)), path
