"""Scripts that were written for JAX and its libraries print JAX's numbers, with no change.

`make test-libraries` runs this in an environment that has the libraries and no JAX. A script's last
line is JSON. To record it again, run the script with JAX 0.10.2 on a CPU.
"""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent
SCRIPTS = sorted(path.stem for path in HERE.glob("scripts/*.py"))
# All of them run on the simulator if this variable is "all". Most of that time goes to g++.
SIMULATED = os.environ.get("SIMULATED_SCRIPTS", "equinox_transforms plain_primitives")
ON_SIMULATOR = """
import runpy, simulator, fuselet
fuselet.config.update("default_device", simulator.device())
runpy.run_module("fuselet", run_name="__main__")
"""

pytestmark = pytest.mark.skipif(not find_spec("flax"), reason="run by `make test-libraries`")


def run(*arguments):
    path = os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"JAX_DEFAULT_MATMUL_PRECISION": "highest", "PYTHONPATH": path}
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert process.returncode == 0, process.stderr
    return process.stdout


def check(name, *runner):
    script = HERE / "scripts" / f"{name}.py"
    found = json.loads(run(*runner, script).splitlines()[-1])
    for key, wanted in json.loads(script.with_suffix(".json").read_text()).items():
        assert np.shape(found[key]) == np.shape(wanted), key
        np.testing.assert_allclose(found[key], wanted, 1e-3, 1e-6, err_msg=key)


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_prints_what_it_does_with_jax(name):
    check(name, "-m", "fuselet")


@pytest.mark.parametrize("count", [2, 4])
def test_a_sharded_model_prints_the_same_on_several_ranks(count, monkeypatch):
    monkeypatch.setenv("UCX_TLS", "self,sm")  # Shared memory only.
    monkeypatch.setenv("FI_PROVIDER", "shm")
    check("nnx_sharded", "-m", "fuselet", "--nproc", count)


@pytest.mark.parametrize("name", SCRIPTS if SIMULATED == "all" else SIMULATED.split())
def test_on_the_simulator(name):
    check(name, "-c", ON_SIMULATOR)


def test_the_stand_in_needs_no_runner():
    assert find_spec("jaxlib") is None
    code = "import flax.linen, fuselet; print(isinstance(flax.linen.relu(1.0), fuselet.Array))"
    assert run("-c", code).strip() == "True"


def test_the_example_of_the_readme(tmp_path):
    text = (HERE.parents[1] / "README.md").read_text("utf-8")
    script = tmp_path / "train.py"
    script.write_text(text.split("```python\n")[1].split("```")[0])
    assert float(run("-m", "fuselet", script).split()[-1]) < 0.01
