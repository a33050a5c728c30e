"""Tables as Markdown, LaTeX and CSV. A user's text stays text in each."""

import csv
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from io import StringIO
from typing import Any


@dataclass(frozen=True)
class Number:
    """A figure, with its 95% interval if it has one. `form` is a format specification."""

    value: float
    interval: Sequence[float] | None = None
    form: str = ".1f"

    def __str__(self) -> str:
        bounds = f" ({self.interval[0]:{self.form}}, {self.interval[1]:{self.form}})" if self.interval else ""
        return f"{self.value:{self.form}}{bounds}"


Cell = str | int | Number | None
Row = dict[str, Cell]


def number(value: float | None, interval: Sequence[float] | None = None, form: str = ".1f") -> Number | None:
    return None if value is None else Number(value, interval, form)


@dataclass(frozen=True)
class Table:
    """`name` is for files. Columns come in the order in which rows first name them, and empty ones are left out."""

    name: str
    title: str
    rows: Sequence[Row]
    note: str = ""

    @property
    def columns(self) -> list[str]:
        named = dict.fromkeys(column for row in self.rows for column in row)
        return [column for column in named if any(row.get(column) is not None for row in self.rows)]

    def text_rows(self) -> list[list[str]]:
        """The header, then the cells."""
        columns = self.columns
        cells = [["-" if row.get(it) is None else str(row[it]) for it in columns] for row in self.rows]
        return [[" ".join(cell.split()) for cell in line] for line in (columns, *cells)]


_MARKDOWN_SPECIAL = re.compile(r"[\\|<*\[`$~&]|(?<![^\W_])_|_(?![^\W_])")
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}", "Δ": r"$\Delta$", "†": r"\dag{}"}
)


def markdown(tables: Sequence[Table]) -> str:
    def one(table: Table) -> str:
        cells = [[_MARKDOWN_SPECIAL.sub(r"\\\g<0>", cell) for cell in row] for row in table.text_rows()]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [cells[0], ["-" * width for width in widths], *cells[1:]]
        grid = "\n".join(f"| {' | '.join(map(str.ljust, line, widths, strict=True))} |" for line in lines)
        words = (_MARKDOWN_SPECIAL.sub(r"\\\g<0>", text) for text in (table.title, table.note))
        return "\n\n".join(filter(None, (f"### {next(words)}", grid, next(words))))

    return "\n\n".join(map(one, tables))


def latex(tables: Sequence[Table]) -> str:
    def one(table: Table) -> str:
        header, *body = (" & ".join(cell.translate(_LATEX) for cell in row) + r" \\" for row in table.text_rows())
        caption = f"{re.sub(r'^Table .: ', '', table.title)}. {table.note}".strip().translate(_LATEX)
        tabular = rf"\begin{{tabular}}{{{'l' * len(table.columns)}}}"
        return "\n".join(
            [
                r"\begin{table} % needs the packages booktabs and graphicx",
                rf"\centering\caption{{{caption}}}",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                *(tabular, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}}", r"\end{table}"),
            ]
        )

    return "\n\n".join(map(one, tables))


def comma_separated(tables: Sequence[Table]) -> str:
    """Numbers are not rounded, and an interval takes two more columns. Several tables come under their titles."""

    def text(value: Any) -> Any:
        # A spreadsheet would run it as a formula.
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value

    output = StringIO()
    writer = csv.writer(output, lineterminator="\n")
    for table in tables:
        ranged = {it for row in table.rows for it, cell in row.items() if isinstance(cell, Number) and cell.interval}
        parts = [(it, part) for it in table.columns for part in (("", " low", " high") if it in ranged else ("",))]
        writer.writerows([[text(table.title)]] if tables[1:] else [])
        writer.writerow(text(column + part) for column, part in parts)
        writer.writerows([text(_part(row.get(column), part)) for column, part in parts] for row in table.rows)
        writer.writerow([])
    return output.getvalue().rstrip("\n")


def _part(cell: Cell, part: str) -> str | float | None:
    if not isinstance(cell, Number):
        return None if part else cell
    return (cell.interval[part == " high"] if cell.interval else None) if part else cell.value


# For each format, its function and its files' suffix.
WRITERS: Mapping[str, tuple[Callable[[Sequence[Table]], str], str]] = {
    "markdown": (markdown, ".md"),
    "latex": (latex, ".tex"),
    "csv": (comma_separated, ".csv"),
}
