"""Thin wrappers of NVIDIA's libraries. The simulator replaces `driver`, `nvrtc` and `cublaslt`."""
