"""`pmap`, for programs that were written for several devices in one process."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from fuselet._api import arguments
from fuselet._api.devices import local_device_count
from fuselet._api.jit import jit
from fuselet._api.vmap import vmap
from fuselet._core import job
from fuselet._core.device import Device
from fuselet._core.flags import merged, where_false, where_true
from fuselet._core.source import located, warn


def pmap(
    fun: Callable[..., Any],
    axis_name: Hashable | None = None,
    *,
    in_axes: Any = 0,
    out_axes: Any = 0,
    static_broadcasted_argnums: int | Iterable[int] = (),
    devices: Sequence[Device] | None = None,
    backend: str | None = None,
    axis_size: int | None = None,
    donate_argnums: int | Iterable[int] = (),
) -> Any:
    """`jit` of `vmap`: it gives the results of JAX's `pmap`, but runs all slices on one device.

    To use several GPUs, start a process for each and use `shard_map` or `fuselet.parallel`.
    """
    arguments.check_callable("pmap", fun)
    static = arguments.positions("static_broadcasted_argnums", static_broadcasted_argnums)

    @arguments.named_after(fun)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        if job.current.size > 1:
            raise NotImplementedError(located("pmap cannot span processes. Use shard_map."))
        if len(devices or range(local_device_count(backend))) > 1:
            warn("pmap runs on one GPU. To use several, see fuselet.parallel.", UserWarning)
        is_static = [n in static or n - len(args) in static for n in range(len(args))]
        axes = in_axes if isinstance(in_axes, tuple | list) else (in_axes,) * len(args)
        if len(axes) != len(args):
            counts = f"{len(axes)} entries for {len(args)} positional arguments"
            raise ValueError(located(f"pmap in_axes has {counts}."))

        def on_slices(*slices: Any, **named: Any) -> Any:
            return fun(*merged(is_static, where_true(args, is_static), slices), **named)

        over = vmap(on_slices, where_false(axes, is_static), out_axes, axis_name, axis_size)
        return over(*where_false(args, is_static), **kwargs)

    device = devices[0] if devices else None
    return jit(
        mapped, static_argnums=static, donate_argnums=donate_argnums, device=device, backend=backend
    )
