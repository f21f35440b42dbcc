"""Attention: its options, its decomposition, and the primitives that the fused kernels run."""
