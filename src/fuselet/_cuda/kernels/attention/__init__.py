"""Flash attention kernels. `select.py` chooses among them."""
