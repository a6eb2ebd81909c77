"""A report as sections of plain strings, laid out for a terminal or for a notebook."""

from __future__ import annotations

import html
import io
import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


@dataclass(frozen=True)
class Section:
    title: str
    #: The first line is the head. The first two columns hold words, and the rest numbers.
    table: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()


class Page:
    """What shows itself as its sections."""

    def _sections(self) -> list[Section]:
        raise NotImplementedError

    def __str__(self) -> str:
        width = max(shutil.get_terminal_size().columns, 80)
        return "\n\n".join(_as_text(section, width) for section in self._sections())

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_as_html, self._sections()))}</div>'


def _as_text(section: Section, width: int) -> str:
    file = io.StringIO()
    console = Console(file=file, width=width, color_system=None, force_jupyter=False, force_terminal=False)
    if section.title:
        console.print(Text(section.title))
    if section.table:
        head, *lines = section.table
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1))
        for index, name in enumerate(head):  # only the names give way when the table is too wide
            table.add_column(
                name, justify="left" if index < 2 else "right", overflow="fold", no_wrap=index > 0
            )
        for line in lines:
            table.add_row(*map(Text, line))
        console.print(table)
    for note in section.notes:
        indent = " " * bool(section.title)
        first, *rest = Text(note).wrap(console, width - 4, overflow="fold")
        file.write(f"{indent}{first}\n" + "".join(f"{indent}  {line}\n" for line in rest))
    return "\n".join(line.rstrip() for line in file.getvalue().splitlines())


def _as_html(section: Section) -> str:
    lines = [
        "".join(
            f'<{tag} style="text-align:{"left" if column < 2 else "right"}">{html.escape(cell)}</{tag}>'
            for column, cell in enumerate(line)
        )
        for line, tag in zip(section.table, ["th"] + ["td"] * len(section.table))
    ]
    table = f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>" if lines else ""
    notes = "".join(f"<p>{html.escape(note)}</p>" for note in section.notes)
    return (f"<h4>{html.escape(section.title)}</h4>" if section.title else "") + table + notes
