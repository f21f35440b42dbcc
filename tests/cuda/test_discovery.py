"""What is said about a GPU that cannot be used."""

import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

from fuselet._compiler.plan import Kernel, Target
from fuselet._cuda import discovery
from fuselet._cuda.libraries.errors import CompilationError, UnusableGpuError
from fuselet._cuda.libraries.older import planned_target


def missing_library():
    raise RuntimeError("no such library")


def discover(
    monkeypatch, status=0, version=13000, capabilities=((9, 0),), maps=True, plan_for="", **modules
):
    def write_version(reference):
        reference._obj.value = version

    def write_count(reference):
        reference._obj.value = len(capabilities)

    library = SimpleNamespace(
        cuInit=lambda flags: status, cuDriverGetVersion=write_version, cuDeviceGetCount=write_count
    )
    monkeypatch.setenv("FUSELET_PLAN_FOR", plan_for)
    monkeypatch.setattr(discovery, "_driver_library", lambda: library)
    card = lambda n: SimpleNamespace(
        ordinal=n,
        name="Old Card",
        hardware=Target(capabilities[n]),
        target=planned_target(Target(capabilities[n])),
        maps_memory=maps,
    )
    working = {
        "driver": SimpleNamespace(Driver=card),
        "nvrtc": SimpleNamespace(Compiler=object),
    }
    for name, module in (working | modules).items():
        monkeypatch.setitem(sys.modules, f"fuselet._cuda.libraries.{name}", module)
    return discovery._open.__wrapped__()


def test_no_gpu_is_no_error(monkeypatch):
    assert discover(monkeypatch, status=100) == []


def test_every_gpu_that_is_new_enough_is_listed_but_not_started(monkeypatch):
    cards = (7, 5), (9, 0), (8, 0)
    found = discover(monkeypatch, capabilities=cards, cublaslt=SimpleNamespace(Blas=object))
    assert [(device.id, device.started) for device in found] == [(1, False), (2, False)]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"status": 803}, "would not start .CUDA error 803"),
        ({"version": 12040}, "only supports CUDA 12.4.*580"),
        ({"capabilities": [(7, 5)]}, "Old Card has compute capability 7.5"),
        ({"maps": False}, "Old Card has no virtual memory management.*vGPU"),
        ({"driver": None}, r"cuda-bindings.*clone.*pip install '\.\[cuda\]'"),
        ({"nvrtc": SimpleNamespace(Compiler=missing_library)}, "NVRTC.*pip install"),
        ({"cublaslt": None}, "cuBLAS.*pip install"),
        ({"cublaslt": SimpleNamespace(Blas=missing_library)}, "cuBLAS.*pip install"),
    ],
)
def test_the_missing_piece_is_named(monkeypatch, fault, message):
    with pytest.raises(UnusableGpuError, match=f"(?s){message}.*FUSELET_DEVICE=cpu"):
        discover(monkeypatch, **fault)


def test_a_hopper_gpu_acts_as_an_older_one(monkeypatch):
    nvrtc = pytest.importorskip("fuselet._cuda.libraries.nvrtc")
    blas = SimpleNamespace(Blas=object)
    (device,) = discover(monkeypatch, plan_for="sm_86", nvrtc=nvrtc, cublaslt=blas)
    assert device.target == Target((8, 6), 82, 99 * 1024)
    assert device.compiler.options != nvrtc.Compiler().options  # They are in the cache's keys.

    def log_of(body):
        kernel = Kernel("probe", f'extern "C" __global__ void probe() {{ {body} }}')
        return device.compiler._run([kernel], device.target.architecture, "--ptxas-options=-v")[1]

    assert "for 'sm_90'" in log_of("static_assert(__CUDA_ARCH__ == 860);")
    with pytest.raises(CompilationError, match="requires .target sm_90"):
        log_of('asm volatile("griddepcontrol.wait;");')


@pytest.mark.parametrize(("capability", "name"), [((9, 0), "ampere"), ((8, 0), "sm_86")])
def test_a_gpu_acts_only_as_a_known_and_older_one(monkeypatch, capability, name):
    with pytest.raises(ValueError, match=f"FUSELET_PLAN_FOR={name} .*Choose from sm_80"):
        discover(monkeypatch, capabilities=[capability], plan_for=name)


def test_importing_loads_no_cuda_library():
    script = "import sys, fuselet._cuda.device; print({*sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert not re.search(r"cuda\.(bindings|nvrtc|blas)", loaded)


def test_windows_is_refused_only_where_there_is_a_gpu(monkeypatch):
    monkeypatch.setattr(discovery, "sys", SimpleNamespace(platform="win32"))
    assert discover(monkeypatch, status=100) == []
    with pytest.raises(UnusableGpuError, match="(?s)only under Linux.*WSL 2.*FUSELET_DEVICE=cpu"):
        discover(monkeypatch)


# For each library: the class that uses it, and the functions by which version 12 would answer.
OLD_LIBRARIES = {
    "nvrtc": (
        "from fuselet._cuda.libraries.nvrtc import Compiler; print(Compiler().version[0])",
        "int nvrtcVersion(int* major, int* minor) { *major = 12, *minor = 8; return 0; }"
        "void nvrtcGetErrorString() {}",
    ),
    "cublasLt": (
        "from fuselet._cuda.libraries.cublaslt import Blas; print(Blas().version // 10_000)",
        "long cublasLtGetVersion() { return 120804; } void cublasLtGetStatusString() {}",
    ),
}


def with_old_library(name, file, before):
    """What a process prints of a library's version, when one of version 12 is built at `file`."""
    script, source = OLD_LIBRARIES[name]
    file.parent.mkdir(parents=True, exist_ok=True)
    build = ["g++", "-xc", "-shared", "-fPIC", f"-Wl,-soname,lib{name}.so.12", "-o", file, "-"]
    subprocess.run(build, input=source, text=True, check=True)
    command = [sys.executable, "-c", f"import ctypes, sys; {before}; {script}"]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(("name", "module"), [("nvrtc", "nvrtc"), ("cublasLt", "cublaslt")])
def test_a_cuda_12_library_that_is_already_loaded_is_not_used(tmp_path, name, module):
    pytest.importorskip(f"fuselet._cuda.libraries.{module}")
    file = tmp_path / f"lib{name}.so.12"
    ran = with_old_library(name, file, f"ctypes.CDLL('{file}', ctypes.RTLD_GLOBAL)")
    assert ran.stdout == "13\n", ran.stderr


@pytest.mark.parametrize("name", OLD_LIBRARIES)
def test_an_old_library_under_a_new_name_is_refused(tmp_path, name):
    file = tmp_path / "nvidia" / "cu13" / "lib" / f"lib{name}.so.13"
    ran = with_old_library(name, file, f"sys.path.insert(0, '{tmp_path}')")
    assert f"{file} is from CUDA 12, and fuselet needs 13" in ran.stderr


@pytest.mark.gpu
def test_the_real_gpu_is_found_once():
    device, *others = discovery.find_devices()
    assert discovery.find_devices() == [device, *others]
    assert device.device_kind.isprintable() and device.target.shared_bytes >= 99 * 1024
