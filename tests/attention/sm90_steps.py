"""Running hand-made steps on a GPU, real or simulated."""

import numpy as np
import pytest

from fuselet._compiler.plan import Plan, pointers
from fuselet._core.array import Concrete


def run(device, steps, given, wanted):
    """The values of the `wanted` views' buffers, after steps that read the `given` views' ones."""
    if not device.target.is_hopper:
        pytest.skip("needs a Hopper GPU")
    inputs = {view.pointer.buffer: values for view, values in given.items()}
    used = dict.fromkeys(pointer.buffer for pointer in pointers(tuple(steps)))
    outputs = tuple(buffer for buffer in used if buffer not in inputs)
    plan = Plan(tuple(inputs), outputs, tuple(buffer.type for buffer in outputs), tuple(steps))
    arrays = [
        Concrete(
            buffer.type, device._upload(np.ascontiguousarray(values, buffer.type.dtype)), device
        )
        for buffer, values in inputs.items()
    ]
    results = dict(zip(outputs, device.load(plan)(arrays), strict=True))
    chosen = (results[view.pointer.buffer] for view in wanted)
    return [device._download(array._data, array.type).astype(np.float64) for array in chosen]
