"""Passes from one program to another, which leave only what can be fused or has a kernel."""
