"""The GEMV kernel: a prologue such as a norm, a vector times a matrix, and pointwise epilogues."""
