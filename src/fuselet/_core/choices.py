"""The values of options that are strings. Type checkers and `one_of` both read them from here."""

from typing import Literal

# Arrays.
Order = Literal["C", "F"]
Side = Literal["left", "right"]
Search = Literal["scan", "scan_unrolled", "sort", "compare_all"]
Membership = Literal["auto", "compare_all", "binary_search", "sort"]
Indexing = Literal["xy", "ij"]
Extent = Literal["full", "same", "valid"]
Interpolation = Literal["linear", "lower", "higher", "midpoint", "nearest", "inverted_cdf"]
OutOfRange = Literal["clip", "fill", "drop", "promise_in_bounds"]
TakeMode = Literal["fill", "clip", "wrap"]
ChooseMode = Literal["raise", "clip", "wrap"]
Scaling = Literal["backward", "ortho", "forward"]
Border = Literal["constant", "nearest", "wrap", "mirror", "reflect"]
PadMode = Literal[
    "constant", "edge", "empty", "linear_ramp", "reflect", "symmetric", "wrap",
    "maximum", "minimum", "mean", "median",
]  # fmt: skip

# Linear algebra.
Triangle = Literal["L", "U"]
QRMode = Literal["reduced", "complete", "full", "r", "raw"]
Structure = Literal["gen", "sym", "her", "pos"]

# Samplers.
Resolution = Literal["low", "high", "highest"]
MatrixRoot = Literal["cholesky", "svd", "eigh"]

# Networks.
Reduction = Literal["mean", "sum", "none"]
Padding = Literal["valid", "same", "VALID", "SAME"]
Normalization = Literal["layernorm", "rmsnorm"]
HeadNormalization = Literal[Normalization, "l2"]
Activation = Literal[
    "gelu", "qgelu", "relu", "srelu", "silu",
    "glu", "sigmoid_glu", "geglu", "qgeglu", "reglu", "sreglu", "swiglu", "clamped_swiglu",
]  # fmt: skip
SoftmaxType = Literal["vanilla", "off-by-one", "learnable"]
Layout = Literal["bshd", "sbhd", "thd"]
LayerType = Literal["encoder", "decoder"]
MapType = Literal["mask", "index"]
Variance = Literal["fast", "stable"]

# Several devices.
ContextExchange = Literal["p2p", "all_gather", "a2a", "a2a+p2p"]
WeightSplit = Literal["column", "row"]
OverlapMethod = Literal["ring_exchange", "pipeline"]
OverlapFormat = Literal["none", "fp8"]
