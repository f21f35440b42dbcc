"""GEMMs. Dense, grouped and convolution kernels share one mainloop for Hopper."""
