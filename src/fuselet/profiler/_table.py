"""Text in columns."""

from __future__ import annotations

from collections.abc import Sequence


def printable(text: str) -> str:
    """Escape control characters, so that a user's label or file name cannot garble the output."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def table(rows: Sequence[Sequence[str]], alignments: str) -> list[str]:
    """One line for each row. `alignments` has a "<" or a ">" for each column."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    layout = "  ".join(f"{{:{side}{n}}}" for side, n in zip(alignments, widths, strict=True))
    return [layout.format(*row).rstrip() for row in cells]
