"""Self-contained HTML reports."""

from snnkit.report.page import Page, Picture, Section, Table

__all__ = ["Page", "Picture", "Section", "Table"]
