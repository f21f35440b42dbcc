"""What only a fresh process shows: imports, the choice of a device, and standing in for JAX."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

OPTAX_SCRIPT = str(Path(__file__).with_name("optax_script.py"))


def python(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def output(*arguments):
    process = python(*arguments)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_import_loads_nothing_heavy():
    code = "import sys, fuselet.numpy, fuselet.nn, fuselet.random; print(*sys.modules)"
    heavy = "cuda", "scipy", "opt_einsum", "jax", "fuselet._cuda", "fuselet._codegen"
    assert [name for name in output("-c", code).split() if name.startswith(heavy)] == []


def test_unknown_device_is_refused():
    process = python("-m", "fuselet", FUSELET_DEVICE="tpu")
    assert process.returncode == 1 and "set it to 'cpu' or 'gpu'" in process.stderr


def test_unusable_gpu_is_an_error_and_no_reason_to_use_the_cpu():
    code = """
import fuselet, fuselet._cuda.discovery as discovery
def broken(): raise discovery.UnusableGpuError("no NVRTC")
discovery.find_devices = broken
fuselet.numpy.ones(2)
"""
    assert "UnusableGpuError: no NVRTC" in python("-c", code, FUSELET_DEVICE="").stderr


def test_self_test():
    assert "self-test passed" in output("-m", "fuselet")


def test_script_sees_fuselet_as_jax(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""
import sys, jax, jax.scipy.special, fuselet
from jax.numpy import linalg
assert jax.jit is fuselet.jit and jax.scipy.special is fuselet.scipy.special
assert linalg.__spec__.name == "fuselet.numpy.linalg" and "jaxlib" not in sys.modules
try:
    import jax._src
except ModuleNotFoundError:
    print(__name__, sys.argv[1:], jax.__version__)
""")
    assert output("-m", "fuselet", script, "--flag") == "__main__ ['--flag'] 0.10.2\n"


def test_alias_refuses_to_replace_a_loaded_jax():
    import jax

    from fuselet.compat import alias_jax

    with pytest.raises(RuntimeError, match="already"):
        alias_jax()
    assert sys.modules["jax"] is jax


def test_optax_gives_the_updates_that_it_gives_on_jax():
    code = f"""
import json, runpy, sys
sys.modules["jax"] = sys.modules["jaxlib"] = None
from fuselet.compat import alias_jax
alias_jax()
print(json.dumps(runpy.run_path({OPTAX_SCRIPT!r})["run"]()))
"""
    got, expected = json.loads(output("-c", code)), runpy.run_path(OPTAX_SCRIPT)["run"]()
    assert got.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(got[name], values, rtol=1e-4, atol=1e-6, err_msg=name)
