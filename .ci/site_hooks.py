"""MkDocs hooks that let the same pages read well both in a checkout and on the site.

MkDocs knows only docs/. So the pages at the repository's root join the site, and a link to any other file outside
docs/ becomes plain text there.
"""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent
ROOT_PAGES = ("CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md")
LINK_OUT_OF_DOCS = re.compile(r"\[(?P<text>[^\[\]]+)\]\(\.\./(?P<path>[^)#]+)(?P<anchor>#[^)]*)?\)")
TABLE_CELL = re.compile(r"<td>.*?</td>")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the root's pages, as if they were in docs/."""
    for name in ROOT_PAGES:
        text = (ROOT / name).read_text(encoding="utf-8")
        files.append(File.generated(config, name, content=text.replace("](docs/", "](")))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    """Rewrite a page's links that lead out of docs/."""
    return LINK_OUT_OF_DOCS.sub(_on_the_site, markdown)


def on_page_content(html: str, **_: object) -> str:
    """Drop the backslash that code hosts need before a `|` in a table, which MkDocs would show within code."""
    return TABLE_CELL.sub(lambda cell: cell[0].replace("\\|", "|"), html)


def _on_the_site(link: re.Match[str]) -> str:
    if link["path"] in ROOT_PAGES:
        return link[0].replace("](../", "](")
    if (ROOT / link["path"]).exists():
        return link["text"]
    return link[0]  # It is broken, which MkDocs will report.
