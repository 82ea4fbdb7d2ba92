"""For MkDocs: the README is the site's first page, and links to the code become plain text."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]


def on_files(files: Files, config: Any) -> Files:
    for source, name in (('README.md', 'index.md'), ('CHANGELOG.md', 'CHANGELOG.md')):
        text = (ROOT / source).read_text('utf-8').replace('](docs/', '](')
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    markdown = markdown.replace('](../CHANGELOG.md', '](CHANGELOG.md')
    return re.sub(r'\[([^\]]+)\]\(\.\./(?:configs|mmhcl)/[^)]*\)', r'\1', markdown)
