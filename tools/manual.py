"""MkDocs's hook. It adds the pages that are not in docs/.

The home page is README.md, the changelog is CHANGELOG.md, the API reference comes from the
docstrings, and a file of the repository that a page links to is shown under source/.
"""

from __future__ import annotations

import posixpath
import re
from typing import Any

import reference
from mkdocs.structure.files import File, Files
from surface import ROOT, public_modules

LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")  # The path of a relative link.
ROOT_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}


def on_config(config: Any) -> None:
    config.nav.append({"API reference": [f"api/{module}.md" for module in public_modules()]})


def on_files(files: Files, config: Any) -> Files:
    added = {f"api/{name}.md": text for name, text in reference.pages(public_modules()).items()}

    def relinked(text: str, folder: str) -> str:
        def place(link: re.Match[str]) -> str:
            path = posixpath.normpath(posixpath.join(folder, link[0]))
            if path in ROOT_PAGES:
                return ROOT_PAGES[path]
            if path.startswith("docs/") or not (ROOT / path).is_file():
                return path.removeprefix("docs/")  # MkDocs reports it if it is broken.
            language = "python" if path.endswith(".py") else "text"
            source = (ROOT / path).read_text("utf-8")
            added[f"source/{path}.md"] = f"# {path}\n\n````{language}\n{source}````\n"
            return f"source/{path}.md"

        return LINK.sub(place, text)

    for file in files.documentation_pages():
        file.content_string = relinked(file.content_string, "docs")
    for path, page in ROOT_PAGES.items():
        added[page] = relinked((ROOT / path).read_text("utf-8"), "")
    for path, text in added.items():
        files.append(File.generated(config, path, content=text))
    return files
