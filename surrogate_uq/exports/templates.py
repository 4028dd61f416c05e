"""The fixed text of each target, which lies beside its writer."""

from importlib import resources
from typing import Any

import jinja2


def source(name: str) -> str:
    """The text of a file in this folder."""
    return (resources.files(__package__) / name).read_text("utf-8")


def render(name: str, /, **values: Any) -> str:
    """Fill a template. Values are escaped only for HTML and XML: other writers quote their own."""
    environment = jinja2.Environment(
        autoescape=name.endswith((".html", ".xml")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.from_string(source(f"{name}.jinja")).render(values)
