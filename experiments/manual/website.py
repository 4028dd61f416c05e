"""MkDocs hooks. The site is docs/, with the README in front and a page for each public name."""

import os
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

import surrogate_uq as suq
from surrogate_uq.core.result import Result
from surrogate_uq.io.nodes import import_records

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
_LINK = re.compile(r"(?<=\]\()(?!http|#)[^)#]+")
_FROM_ROOT = {"index.md": ROOT / "README.md", "changelog.md": ROOT / "CHANGELOG.md"}


def _reference() -> dict[str, Any]:
    """The public functions and classes, and then the results that only they construct."""
    import_records()
    public = {name: getattr(suq, name) for name in sorted(suq.__all__, key=str.lower)}
    eos = {f"eos.{name}": getattr(suq.eos, name) for name in suq.eos.__all__}
    results = sorted(Result.__subclasses__(), key=lambda kind: kind.__name__)
    first_names: dict[Any, str] = {}
    for name, each in [*public.items(), *eos.items(), *((kind.__name__, kind) for kind in results)]:
        if callable(each):
            first_names.setdefault(each, name)
    return {name: each for each, name in first_names.items()}


def _place(file: Path) -> str:
    """Where in the site a file of the repository goes."""
    if file.is_relative_to(DOCS):
        return file.relative_to(DOCS).as_posix()
    moved = {source: place for place, source in _FROM_ROOT.items()}
    return moved.get(file, f"repository/{file.relative_to(ROOT).as_posix()}")


def _linked(page: Path) -> list[Path]:
    return [(page.parent / to).resolve() for to in _LINK.findall(page.read_text("utf-8"))]


def on_config(config: Any) -> None:
    """The manual's pages come in the order of the README's table."""
    listed = _LINK.findall(_FROM_ROOT["index.md"].read_text("utf-8").partition("## Manual")[2])
    pages = [*(ROOT / to for to in listed), *sorted(DOCS.glob("*.md"))]
    manual = [page.name for page in dict.fromkeys(pages) if page.parent == DOCS]
    figures = sorted(map(_place, DOCS.glob("figures/*.md")))
    config.nav = [
        {"Home": "index.md"},
        "gallery.md",
        {"Manual": [name for name in manual if name != "gallery.md"]},
        {"API reference": [{name: f"reference/{name}.md"} for name in _reference()]},
        {"Measurements": figures},
        "changelog.md",
    ]


def on_files(files: Files, config: Any) -> None:
    pages = [*_FROM_ROOT.values(), *DOCS.rglob("*.md")]
    outside = {file for page in pages for file in _linked(page) if not file.is_relative_to(DOCS)}
    for file in outside | set(_FROM_ROOT.values()):
        files.append(File.generated(config, _place(file), abs_src_path=str(file)))
    for name, each in _reference().items():
        content = f"::: {each.__module__}.{each.__qualname__}"
        files.append(File.generated(config, f"reference/{name}.md", content=content))


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Links are written to work in the repository, and are turned to the files' new places."""
    if page.file.abs_src_path is None:
        return markdown
    source, here = Path(page.file.abs_src_path).parent, Path(page.file.src_uri).parent

    def moved(link: re.Match[str]) -> str:
        return Path(os.path.relpath(_place((source / link[0]).resolve()), here)).as_posix()

    return _LINK.sub(moved, markdown)
