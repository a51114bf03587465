"""A report of paragraphs and tables, as text and as notebook HTML."""

import html
import textwrap
from dataclasses import dataclass

import pandas as pd

WIDTH = 100


def number(value: float) -> str:
    return f"{value:.4g}" if abs(value) < 1e4 or abs(value) >= 1e9 else f"{value:.0f}"


@dataclass(frozen=True, repr=False)
class Summary:
    """A title and headed sections, each a list of paragraphs and tables."""

    title: str
    sections: dict[str, list[str | pd.DataFrame]]

    def __repr__(self) -> str:
        lines = [self.title]
        for heading, parts in self.sections.items():
            lines += ["", heading]
            for part in parts:
                text = textwrap.fill(part, WIDTH - 2) if isinstance(part, str) else _table_text(part)
                lines.append(textwrap.indent(text, "  "))
        return "\n".join(lines)

    def __contains__(self, text: str) -> bool:
        return text in " ".join(repr(self).split())

    def _repr_html_(self) -> str:
        parts = [f"<h3>{html.escape(self.title)}</h3>"]
        for heading, section in self.sections.items():
            parts.append(f"<h4>{html.escape(heading)}</h4>")
            for part in section:
                is_text = isinstance(part, str)
                parts.append(f"<p>{html.escape(part)}</p>" if is_text else _cells(part).to_html(index=False, border=0))
        # Notebooks typeset text between dollar signs, but not across elements.
        body = "\n".join(parts).replace("$", "<span>$</span>")
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _cells(table: pd.DataFrame) -> pd.DataFrame:
    return table.astype(object).map(lambda cell: number(cell) if isinstance(cell, float) else str(cell))


def _table_text(table: pd.DataFrame) -> str:
    cells = _cells(table)
    columns = []
    for name in table:
        width = max(map(len, [name, *cells[name]]))
        align = str.rjust if pd.api.types.is_numeric_dtype(table[name]) else str.ljust
        columns.append([align(cell, width) for cell in [name, *cells[name]]])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))
