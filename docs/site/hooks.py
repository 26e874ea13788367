"""Give the site the repository's layout, so that one relative link works in both."""

import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.plugins import event_priority
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[2]
SOURCES = ["README.md", "CHANGELOG.md", "docs/**/*.md", "docs/images/*", "notebooks/*.ipynb"]


@event_priority(100)  # before the notebook plugin looks for notebooks
def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the pages and notebooks, each at its path in the repository."""
    for pattern in SOURCES:
        for path in sorted(ROOT.glob(pattern)):
            name = path.relative_to(ROOT).as_posix()
            files.append(File(name, str(ROOT), config.site_dir, config.use_directory_urls))
    return files


def on_page_content(html: str, page: Page, **_: Any) -> str:
    """Point a notebook's links at the built pages, which the notebook plugin does not do."""
    if page.file.src_uri.endswith(".ipynb"):
        return re.sub(r'(href="\.\./docs/[^"]+)\.md', r"\1.html", html)
    return html
