"""Markdown tables, as docs/performance.md has them."""

from __future__ import annotations


def line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def head(*names: str) -> str:
    """Return the head of a table whose first column holds words, and whose others hold numbers."""
    return f"{line(*names)}\n{line('---', *['---:'] * (len(names) - 1))}"


def figure(value: float) -> str:
    """Return a number with three digits, or with all those before the point."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def milliseconds(*seconds: float) -> list[str]:
    return [figure(1e3 * each) for each in seconds]
