"""A table, and its forms as HTML, CSV and LaTeX. Whatever users named stays text."""

import csv
import dataclasses
import html
import io
from collections.abc import Sequence
from typing import TypeAlias

Cell: TypeAlias = str | int | float | None

_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "\n": " ",
}


@dataclasses.dataclass(frozen=True)
class Table:
    """`name` is that of its files."""

    name: str
    title: str
    about: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def html(self) -> str:
        """A `table` element, without empty columns, nor one that names the only task."""
        kept = [
            any(cells := {shown(row[index]) for row in self.rows})
            and not (title in ("task", "tasks") and len(cells) == 1)
            and cells != {"return"}
            for index, title in enumerate(self.columns)
        ]
        kinds = self._alignments()
        kinds[-1] = "note" if self.columns[-1] == "note" else kinds[-1]

        def row(cells: Sequence[Cell], tag: str) -> str:
            parts = (
                f"<{tag} class={kind}>{html.escape(shown(cell))}</{tag}>"
                for cell, kind, keep in zip(cells, kinds, kept, strict=True)
                if keep
            )
            return f"<tr>{''.join(parts)}</tr>"

        body = "\n".join(row(cells, "td") for cells in self.rows)
        return f"<table>{row(self.columns, 'th')}\n{body}</table>"

    def csv(self) -> str:
        """With all digits. Text that a spreadsheet would take for a formula follows a quote."""
        file = io.StringIO()
        csv.writer(file).writerows(
            [
                f"'{c}" if isinstance(c, str) and c.lstrip().startswith(tuple("=+-@")) else c
                for c in r
            ]
            for r in [self.columns, *self.rows]
        )
        return file.getvalue()

    def latex(self) -> str:
        """A `tabular` that needs no package."""
        escape = str.maketrans(_LATEX)
        head, *body = (
            " & ".join(shown(cell).translate(escape) for cell in row) + r" \\"
            for row in [self.columns, *self.rows]
        )
        begin = rf"\begin{{tabular}}{{{''.join(self._alignments())}}}"
        lines = [begin, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}"]
        return "\n".join(lines) + "\n"

    def _alignments(self) -> list[str]:
        columns = zip(*self.rows, strict=True) if self.rows else [()] * len(self.columns)
        return ["l" if any(isinstance(cell, str) for cell in each) else "r" for each in columns]


def shown(cell: Cell) -> str:
    """As a page has it, with four digits."""
    if isinstance(cell, float):
        return f"{cell:,.0f}" if abs(cell) >= 1000 else f"{cell:#.4g}".rstrip(".")
    return "" if cell is None else f"{cell:,}" if isinstance(cell, int) else cell
