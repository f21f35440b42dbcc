"""The transformations as users call them, on pytrees. Importing it registers the backends.

`jit` builds on `tracing` and `fast_path`, and `gradients` on `autodiff`. `bodies` traces the
functions given to control flow. Users' pickles name these files, so they cannot move.
"""

from fuselet._api import devices as devices
