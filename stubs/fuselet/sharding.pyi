# Generated from the source by `make stubs`. Do not edit.
from typing import Any

from fuselet._api.constraints import _Tree, set_mesh
from fuselet._core.device import Device
from fuselet._core.mesh import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec
from fuselet._core.sharding import Sharding, SingleDeviceSharding

def auto_axes(f: Any = None, /, *, axes: Any = None, out_sharding: Any = None) -> Any:
    """`f` with its results resharded by `out_sharding`, which a call may also give."""

def get_abstract_mesh() -> Any:
    """As `get_mesh`."""

def get_mesh() -> Any:
    """The current mesh, or one whose `empty` is true."""

def make_single_device_sharding(device: Device, *, memory_kind: str | None = None) -> Sharding:
    """A `SingleDeviceSharding`."""

def reshard(xs: _Tree, out_shardings: Any) -> _Tree:
    """As `with_sharding_constraint`, but every sharding must divide its array."""

def use_abstract_mesh(mesh: Mesh | None) -> set_mesh:
    """As `set_mesh`, since every mesh holds all the ranks of the job."""

__all__ = [
    "AbstractMesh",
    "AxisType",
    "Mesh",
    "NamedSharding",
    "PartitionSpec",
    "Sharding",
    "SingleDeviceSharding",
    "auto_axes",
    "get_abstract_mesh",
    "get_mesh",
    "make_single_device_sharding",
    "reshard",
    "set_mesh",
    "use_abstract_mesh",
]
