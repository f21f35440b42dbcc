"""Rewrite rules that put a program into the forms that NVIDIA's GPUs run well."""
