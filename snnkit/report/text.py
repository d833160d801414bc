"""Spelling out figures, for the terminal and the page alike. It loads no library."""

from __future__ import annotations


def cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "" if value is None else printable(str(value))


def printable(text: str) -> str:
    """Spell out line breaks and terminal escapes, which a file's name or content may hold."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def duration(time_us: float) -> str:
    unit, name = (1e6, "s") if abs(time_us) >= 1e6 else (1e3, "ms")
    return f"{cell(time_us / unit)} {name}"
