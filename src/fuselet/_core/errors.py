"""The errors that tracing can raise, under JAX's names, and a warning."""


class JAXTypeError(TypeError):
    """The base of errors about traced values."""


class ConcretizationTypeError(JAXTypeError):
    """Python asked for the value of an array that has none yet."""


class TracerBoolConversionError(ConcretizationTypeError):
    """Python branched on a traced value."""


class TracerArrayConversionError(JAXTypeError):
    """A traced value was handed to NumPy."""


class TracerIntegerConversionError(JAXTypeError):
    """A traced value was used where Python needs an `int`."""


class UnexpectedTracerError(JAXTypeError):
    """A traced value was used after its transformation had ended."""


class JaxRuntimeError(RuntimeError):
    """A program failed as it ran, because one of its callbacks raised."""


class JAXIndexError(IndexError):
    """The base of errors about traced indices."""


class NonConcreteBooleanIndexError(JAXIndexError):
    """A traced mask was used as an index, so the result would have no static shape."""


class OutOfBoundsWarning(UserWarning):
    """A constant index is out of range."""
