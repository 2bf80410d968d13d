"""For MkDocs: the site gets its own copy of each file that a page links to outside docs/."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
OUTSIDE = re.compile(r"\]\(\.\./([^)#]+)\)")


def on_files(files, config):
    pages = (page.content_string for page in files.documentation_pages())
    for path in {path for text in pages for path in OUTSIDE.findall(text)}:
        files.append(File.generated(config, f"source/{path}.txt", abs_src_path=str(ROOT / path)))


def on_page_markdown(markdown, **_):
    return OUTSIDE.sub(r"](source/\1.txt)", markdown)
