"""Caches of compiled kernels and of finished plans, which processes share through the disk."""
