"""The order of the kernels, their streams and their memory."""
