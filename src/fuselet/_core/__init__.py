"""Arrays, types, programs and interpreters: the vocabulary that every other layer shares.

Start with `primitive` and `program`, which define the IR, and `interpreter`, which decides what
applying a primitive does. `device` is the interface of a backend. `mesh` and `job` describe ranks.
"""

import time

IMPORTED_AT = time.time_ns()  # A source file modified after this may differ from what is running.
