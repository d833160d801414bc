"""Self-contained HTML reports."""

from snnkit.report.page import HeatMap, Page, Picture, Section, Strip, Table

__all__ = ["HeatMap", "Page", "Picture", "Section", "Strip", "Table"]
