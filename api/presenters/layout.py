"""The pieces that every printed reply is made of: a block, a counted noun and a table."""

from collections.abc import Iterable, Sequence

from sourcekeep.amounts import plain_number


def block(headline: str, *lines: object) -> str:
    """Return a headline with the lines indented under it. A line that is empty or None is left out."""
    indented = [f"  {line}" for line in lines if line]
    return "\n".join([headline, *indented])


def count(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 history" or "1,200 events"."""
    if number == 1:
        return f"1 {noun}"
    if noun.endswith("ry"):
        return f"{number:,} {noun.removesuffix('y')}ies"
    return f"{number:,} {noun}s"


def table(header: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> str:
    """Return the rows in aligned columns under the header, or the text `empty` if there are none."""
    from rich.cells import cell_len  # A character may take two cells of a terminal, or none.

    body = [list(map(_cell, row)) for row in rows]
    if not body:
        return empty
    grid = [list(header), *body]
    columns = zip(*grid, strict=True)
    widths = [max(map(cell_len, column)) for column in columns]

    lines = []
    for row in grid:
        padded = [cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        lines.append("  ".join(padded).rstrip())
    return "\n".join(lines)


def one_line(text: str) -> str:
    """Return the text with each run of spaces and line breaks made one space."""
    return " ".join(text.split())


def nonzero_counts(counts: dict[str, int | None]) -> list[str]:
    """Return a phrase such as "3 unreadable" for each description whose count is not zero or None."""
    return [f"{number:,} {description}" for description, number in counts.items() if number]


def _cell(value: object) -> str:
    if value in (None, ""):
        return "-"
    return one_line(str(value))


def setting(name: str, value: object) -> str:
    """Return an option or a threshold after its name, such as "max_usd 0.00005"."""
    if isinstance(value, float):
        return f"{name} {plain_number(value)}"
    return f"{name} {value}"
