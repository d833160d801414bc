"""The one HTML report: a self-contained page of tables and pictures, in which text stays text."""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from snnkit.files import PathLike, atomic_path
from snnkit.report.text import cell


@dataclass(frozen=True)
class Table:
    """Rows of cells. With no `header`, they are names and values."""

    rows: Sequence[Sequence[object]]
    header: Sequence[str] = ()


@dataclass(frozen=True)
class Picture:
    """An image file's bytes, to be shown `width` CSS pixels wide."""

    data: bytes
    media_type: str
    width: int
    caption: str = ""

    @property
    def uri(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.data).decode()}"


@dataclass(frozen=True)
class Strip:
    """Pictures that stay side by side, under a title of their own."""

    title: str
    pictures: Sequence[Picture]
    text: str = ""


@dataclass(frozen=True)
class Tile:
    """A figure, a smaller one under it, and the CSS colours of their ground and ink."""

    figure: str
    detail: str
    ground: str
    ink: str


@dataclass(frozen=True)
class HeatMap:
    """Named rows of tiles."""

    tiles: Mapping[str, Sequence[Tile]]
    header: Sequence[str]


@dataclass(frozen=True)
class Section:
    """Tables and pictures that flow side by side, under a title and a line of explanation."""

    title: str
    blocks: Sequence[Table | Picture | Strip | HeatMap]
    text: str = ""


@dataclass(frozen=True)
class Page:
    title: str
    sections: Sequence[Section]
    notes: Sequence[str] = ()

    def html(self) -> str:
        from importlib import metadata

        import jinja2  # every command loads this package, for `text`

        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("snnkit.report", "."),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        template = environment.get_template("page.html")
        return template.render(page=self, spelt=cell, version=metadata.version("snnkit"))

    def save(self, path: PathLike) -> None:
        html = self.html()
        with atomic_path(path) as scratch:
            scratch.write_text(html, "utf-8", errors="backslashreplace")
