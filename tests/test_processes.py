"""What only a fresh process shows: imports, the choice of a device, and standing in for JAX."""

import itertools
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fuselet import config
from fuselet._api import devices
from fuselet._core import environment

OPTAX_SCRIPT = str(Path(__file__).with_name("optax_script.py"))


def python(*arguments, **variables):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def output(*arguments):
    process = python(*arguments)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_import_loads_nothing_heavy():
    code = "import sys, fuselet.numpy, fuselet.nn, fuselet.random; print(*sys.modules)"
    heavy = "cuda", "scipy", "opt_einsum", "jax", "fuselet._cuda", "fuselet._compiler.pipeline"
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


def test_every_setting_starts_from_its_variable():
    others = "read", "update", "default_device", "compilation_cache_max_size"
    names = [name for name in dir(config) if name not in others]
    values = dict(zip(names, itertools.cycle(["1", "True", "yes", "on"])))
    texts = {
        "compilation_cache_dir": "folder",
        "default_matmul_precision": "highest",
        "legacy_prng_key": "warn",
        "numpy_dtype_promotion": "strict",
        "numpy_rank_promotion": "raise",
    }
    values |= texts | {"debug_infs": "0", "deterministic": ""}
    code = f"from fuselet import config; print([getattr(config, name) for name in {names}])"
    variables = {f"JAX_{name.upper()}": text for name, text in values.items()}
    process = python("-c", code, FUSELET_CACHE_DIR="", **variables)
    wanted = dict.fromkeys(names, True) | texts
    wanted |= {"debug_infs": False, "deterministic": False}
    assert (process.stdout, process.stderr) == (f"{list(wanted.values())}\n", "")


def test_a_variable_that_cannot_be_followed_is_named(monkeypatch):
    monkeypatch.setenv("JAX_THREEFRY_PARTITIONABLE", "0")
    with pytest.warns(UserWarning, match="ignores JAX_THREEFRY_PARTITIONABLE"):
        environment.settings()
    monkeypatch.setenv("JAX_THREEFRY_PARTITIONABLE", "1")
    monkeypatch.setenv("JAX_DEBUG_NANS", "maybe")
    with pytest.raises(ValueError, match="JAX_DEBUG_NANS is 'maybe'"):
        environment.settings()


@pytest.mark.parametrize(
    ("variables", "has_gpu", "backend"),
    [
        ({}, True, "gpu"),
        ({"JAX_PLATFORMS": "cpu"}, True, "cpu"),
        ({"JAX_PLATFORM_NAME": "cpu", "JAX_PLATFORMS": "cuda,cpu"}, True, "cpu"),
        ({"JAX_DEFAULT_DEVICE": "cpu"}, True, "cpu"),
        ({"JAX_PLATFORMS": "tpu,cuda,cpu"}, True, "gpu"),
        ({"JAX_PLATFORMS": "cuda,cpu"}, False, "cpu"),
        ({"JAX_PLATFORMS": "cuda"}, False, "gpu"),
        ({"JAX_PLATFORMS": "cpu", "FUSELET_DEVICE": "gpu"}, True, "gpu"),
        ({"JAX_PLATFORMS": "cpu", "FUSELET_DEVICE": ""}, True, "gpu"),
    ],
)
def test_the_variables_that_choose_a_backend(monkeypatch, variables, has_gpu, backend):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(environment, "PLATFORMS", environment._platforms())
    monkeypatch.setattr(devices, "_gpus", lambda: has_gpu)
    monkeypatch.setattr(devices, "machine_devices", lambda name: [name])
    chosen = devices._default.__wrapped__()
    monkeypatch.undo()
    assert chosen == backend


def test_self_test():
    assert "self-test passed" in output("-m", "fuselet")


def test_script_sees_fuselet_as_jax(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""
import sys, jax, jax.scipy.special, fuselet
from jax.numpy import linalg
assert jax.grad is fuselet.grad and jax.scipy.special.erf is fuselet.scipy.special.erf
assert linalg.__spec__.name == "fuselet.numpy.linalg" and "jaxlib" not in sys.modules
try:
    import jax.experimental.pallas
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


def test_only_the_alias_loads_the_adapter():
    code = "import sys, fuselet.compat; print(any('fuselet._jax' in name for name in sys.modules))"
    assert output("-c", code) == "False\n"


def test_a_name_that_exists_only_to_be_imported_refuses_to_be_used():
    code = """
import pytest
from fuselet.compat import alias_jax
alias_jax()
import jax
from jax.experimental.sparse import BCOO
assert not isinstance(jax.numpy.ones(1), BCOO | jax.Ref) and not hasattr(jax.core, "anything")
pytest.raises(NotImplementedError, BCOO, 1).match("does not support BCOO. Use dense arrays")
pytest.raises(NotImplementedError, jax.new_ref, 1).match("does not support new_ref")
with pytest.raises(NotImplementedError, match="new rules for exp"):
    jax.interpreters.ad.primitive_jvps[jax.lax.exp_p] = None
bare = jax.extend.core.Primitive("bare")
bare.def_abstract_eval(lambda x: x)
pytest.raises(NotImplementedError, jax.jit(bare.bind), 1.0).match("bare has no lowering")
pytest.raises(NotImplementedError, jax.grad(bare.bind), 1.0).match("ad.primitive_jvps")
print("refused")
"""
    assert output("-c", code) == "refused\n"


def test_checkify_finds_errors_in_loops_indices_and_custom_rules():
    code = """
from fuselet.compat import alias_jax
alias_jax()
import jax, jax.numpy as jnp
from jax.experimental import checkify

def count(limit):
    def goes_on(n):
        checkify.check(n != limit, "reached {}", n)
        return n < 3
    return jax.lax.while_loop(goes_on, lambda n: n + 1, 0)

def message(f, *args):
    return jax.jit(checkify.checkify(f, checkify.all_checks))(*args)[0].get() or "none"

assert [message(count, n)[:9] for n in (0, 3, 4)] == ["reached 0", "reached 3", "none"]
assert "index 5 is out" in message(lambda i: jnp.ones(3)[i], 5)
assert message(lambda i: jnp.ones(3)[i], -3) == "none"
assert "division by zero" in message(lambda x: 1 / x, 0.0)
nested = lambda n: checkify.check_error(checkify.checkify(count)(n)[0])
assert message(nested, 2).startswith("reached 2")
halved = jax.custom_jvp(lambda x: x)
halved.defjvps(lambda dx, y, x: dx / 2)
print(jax.grad(lambda x: checkify.checkify(halved, checkify.nan_checks)(x)[1])(1.0))
"""
    assert output("-c", code) == "0.5\n"
