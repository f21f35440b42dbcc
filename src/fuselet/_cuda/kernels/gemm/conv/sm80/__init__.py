"""Convolutions on `mma.sync`: all of them before and after Hopper, and its narrow ones."""
