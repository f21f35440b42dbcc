"""The benchmarks reach into the compiler, so check that they still work as far as a CPU shows."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from compiler.planning import workload_plan
from fuselet._compiler.plan import Target
from fuselet._core import config

ROOT = Path(__file__).parents[1] / "benchmarks"
SCRIPTS = sorted(ROOT.glob("*/*.py"))

# One process imports them all. Each sees only its own folder, as it does when run as a script.
IMPORT_EACH = """
import os, runpy, sys
root, *scripts = sys.argv[1:]
path, environment = sys.path[:], dict(os.environ)
for script in scripts:
    sys.path[:] = [os.path.dirname(script), *path]
    runpy.run_path(script)
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(root):
            del sys.modules[name]
    os.environ.update(environment)
"""


def python(*arguments):
    environment = os.environ | {"FUSELET_DEVICE": "cpu", "LIB": "fuselet", "SIZE": "tiny"}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def tuning_script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tuning")
    return lambda name: runpy.run_path(str(ROOT / "tuning" / name))


def test_every_script_imports():
    """The environment with Flax is that of `tests/libraries`."""
    python("-c", IMPORT_EACH, ROOT, *(x for x in SCRIPTS if not x.name.startswith("flax_")))


def test_the_readme_lists_every_script():
    readme = (ROOT / "README.md").read_text()
    runnable = [path for path in SCRIPTS if '"__main__"' in path.read_text()]
    assert [path for path in runnable if f"`{path.relative_to(ROOT)}`" not in readme] == []


@pytest.mark.parametrize(
    ("suite", "name"),
    [("operations", "sum_middle"), ("programs", "newton"), ("models", "gru_train")],
)
@pytest.mark.table
def test_a_suite_runs_and_agrees_with_jax(suite, name, tmp_path):
    options = "--suite", suite, "--libs", "fuselet,jax", "--json", tmp_path / "rows.json"
    python(ROOT / "yardstick" / "run.py", *options, name)
    rows = json.loads((tmp_path / "rows.json").read_text())
    assert [(row["lib"], row["name"]) for row in rows] == [("fuselet", name), ("jax", name)]


def test_each_gemv_variant_changes_the_plan(tuning_script):
    script = tuning_script("gemv.py")

    def launches(changes):
        with script["changed"](Target(), changes) as target:
            steps = workload_plan("gpt2_decode", target).steps
        return [(s.kernel.name, s.grid, s.dependent_launch) for s in steps if hasattr(s, "kernel")]

    default, *others = map(launches, script["VARIANTS"].values())
    names = list(script["VARIANTS"])[1:]
    assert [name for name, other in zip(names, others, strict=True) if other == default] == []


def test_each_scatter_variant_changes_a_plan(tuning_script):
    script = tuning_script("scatters.py")
    labels = {label for case in script["CASES"] for label in script["plans"](case, Target())}
    assert labels == set(script["VARIANTS"])


def test_the_float32_layouts_differ_by_a_copy(tuning_script):
    script = tuning_script("float32_layouts.py")
    with config.override(default_matmul_precision=None):
        plans = script["plans"](script["SIZES"][0], Target())
        assert [len(plan.steps) for _, plan in plans] == [1, 2]


def test_the_attention_variants_are_planned(tuning_script):
    script = tuning_script("attention.py")
    from attention_peer import Case

    for name, (case, variants) in script["GROUPS"].items():
        for variant in [{}, *variants]:
            plan = script["make_plan"](Case(*case), name.startswith("backward"), variant, Target())
            assert plan.kernels


def test_the_gemm_variants_are_planned(tuning_script):
    script, groups = tuning_script("gemm.py"), tuning_script("gemm_cases.py")["GROUPS"]
    assert script["NAMES"] == tuple(groups)
    for case in (case for cases in groups.values() for case in cases):
        assert any("*" in label for label in script["plans"](case, Target()))


@pytest.mark.parametrize("epilogue", ["plain", "residual", "gelu", "dgelu", "swiglu", "dswiglu"])
@pytest.mark.table
def test_the_gemm_epilogues_compile(tuning_script, epilogue):
    nvrtc = pytest.importorskip("fuselet._cuda.libraries.nvrtc")
    case = tuning_script("gemm_cases.py")["Gemm"](epilogue, 8192, 768, 3072)
    (launch,) = case.steps(Target(), None)
    assert nvrtc.Compiler().compile([launch.kernel], "sm_90a")
