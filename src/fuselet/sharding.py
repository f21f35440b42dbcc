"""Where arrays live: whole on one device, or in blocks on the ranks of a mesh."""

from fuselet._api.constraints import (
    auto_axes,
    get_abstract_mesh,
    get_mesh,
    reshard,
    set_mesh,
    use_abstract_mesh,
)
from fuselet._core.mesh import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec
from fuselet._core.sharding import Sharding, SingleDeviceSharding, make_single_device_sharding

__all__ = [
    "AbstractMesh", "AxisType", "Mesh", "NamedSharding", "PartitionSpec", "Sharding",
    "SingleDeviceSharding", "auto_axes", "get_abstract_mesh", "get_mesh",
    "make_single_device_sharding", "reshard", "set_mesh", "use_abstract_mesh",
]  # fmt: skip
