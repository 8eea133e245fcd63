"""The pieces that every printed reply is made of: a block, a list of rows, a counted noun and a table.

None lets a row span several lines, so nothing that a user wrote can pass for another row.
"""

from collections.abc import Iterable, Sequence

from sourcekeep.amounts import plain_number


class Verbatim(str):
    """Text that is printed as it is. It shows what users wrote, so a command in it is no suggestion of ours."""


def block(headline: str, *lines: object) -> str:
    """Return a headline with the lines indented under it. A line that is empty or None is left out."""
    indented = [f"  {line}" for line in lines if line]
    return one_per_line([headline, *indented])


def one_per_line(lines: Iterable[str]) -> str:
    """Return the rows, one to a line. A line break or a tab within a row becomes a space."""
    return "\n".join(" ".join(line.splitlines()).replace("\t", " ") for line in lines)


def count(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 history" or "1,200 events"."""
    return f"{number:,} {noun_for(number, noun)}"


def noun_for(number: int, noun: str) -> str:
    """Return a noun in the form that goes with a number."""
    if number == 1:
        return noun
    if noun.endswith("ry"):
        return f"{noun.removesuffix('y')}ies"
    return f"{noun}s"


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
    return Verbatim("\n".join(lines))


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
