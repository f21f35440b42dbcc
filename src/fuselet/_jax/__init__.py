"""The internals of JAX that libraries such as Flax and Equinox import, on top of fuselet's own.

Only the import alias in `compat` loads this package. `modules` lists every name, under the module
of JAX that holds it. Whatever a user might call belongs in fuselet's public modules instead.
"""
