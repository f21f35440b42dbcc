"""Rounding sizes up."""


def ceiling(size: int, piece: int) -> int:
    """`size / piece`, rounded up."""
    return -(-size // piece)


def rounded_up(size: int, multiple: int) -> int:
    """The smallest multiple of `multiple` that is at least `size`."""
    return ceiling(size, multiple) * multiple


def power_of_two(least: int) -> int:
    """The smallest power of two that is at least `least`, which must be positive."""
    return 1 << (least - 1).bit_length()
