"""The caches of compiled kernels and of plans, in memory and on disk."""
