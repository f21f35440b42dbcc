"""The kernel IR: scalar expressions and symbolic indices, which generated kernels are made of."""
