"""`FUSELET_PLAN_FOR`, with which a developer tests an older GPU's kernels on a newer one."""

from __future__ import annotations

import os
from dataclasses import replace

from fuselet._compiler.plan import Target

_A100 = Target((8, 0), 108, 163 * 1024)
_RTX_3090 = Target((8, 6), 82, 99 * 1024)
_RTX_4090 = Target((8, 9), 128, 99 * 1024)
_OLDER = {target.architecture: target for target in (_A100, _RTX_3090, _RTX_4090)}


def planned_target(hardware: Target) -> Target:
    """The GPU that plans are made for, which is the real one unless the variable names another."""
    name = os.environ.get("FUSELET_PLAN_FOR")
    if not name:
        return hardware
    fitting = [
        each
        for each, older in _OLDER.items()
        if older.capability <= hardware.capability and older.shared_bytes <= hardware.shared_bytes
    ]
    if name not in fitting:
        choices = f"Choose from {', '.join(fitting)}, or unset it." if fitting else "Unset it."
        raise ValueError(
            f"FUSELET_PLAN_FOR={name} names no GPU that this one can act as. {choices}"
        )
    return replace(_OLDER[name], sm_count=min(_OLDER[name].sm_count, hardware.sm_count))
