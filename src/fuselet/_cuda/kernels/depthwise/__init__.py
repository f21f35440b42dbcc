"""Depthwise convolutions, and grouped ones whose groups are too narrow for a GEMM."""
