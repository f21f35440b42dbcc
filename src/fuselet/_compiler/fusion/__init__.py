"""Merging fusion nodes into kernels."""
