"""Not JAX. Importing this package puts fuselet's alias in its place."""

import importlib
import sys

from fuselet.compat import alias_jax

del sys.modules[__name__]
alias_jax()
importlib.import_module(__name__)
