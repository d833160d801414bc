"""The manual's pages, and their blocks of code, links and headings.

A block that no test can run follows a line `<!-- not run: REASON -->`, which readers do not see.
"""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("snnkit/model/*/*.md")])


@dataclass(frozen=True)
class Block:
    language: str
    code: str
    line: int
    reason_not_run: str | None

    @property
    def commands(self):
        """The words of each command of a shell block."""
        lines = self.code.replace("\\\n", " ").splitlines()
        return [words for line in lines if (words := shlex.split(line, comments=True))]


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page):
    """Fenced and indented blocks. The latter have no language."""
    found, before = [], ""
    for token in tokens(page):
        if token.type in ("fence", "code_block"):
            mark = re.fullmatch(r"<!-- not run: (.+) -->\n", before)
            found.append(Block(token.info, token.content, token.map[0] + 1, mark and mark[1]))
        before = token.content
    return found


def links(page):
    spans = [span for token in tokens(page) for span in token.children or ()]
    return [target for span in spans if (target := span.attrGet("href") or span.attrGet("src"))]


def anchors(page):
    """Those of its headings, as GitHub spells them."""
    parsed = tokens(page)
    titles = [parsed[i + 1].content for i, t in enumerate(parsed) if t.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
