# Generated from the source by `make stubs`. Do not edit.
def alias_jax() -> None:
    """Make `import jax` give fuselet, here and in the children that `multiprocessing` starts."""

__all__ = ["alias_jax"]
