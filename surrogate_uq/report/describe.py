"""The page for any model or result.

Each module of `report.pages` registers its own types, and all of them are imported on first use:

    @page_for.register
    def gplvm_page(model: GPLVM) -> Page: ...
"""

import dataclasses
import pkgutil
from functools import singledispatch
from importlib import import_module

import numpy as np

from surrogate_uq.core.estimate import Estimate
from surrogate_uq.report.formats import estimate_table
from surrogate_uq.report.page import Block, DataTable, Page, Section


def describe(subject: object) -> Page:
    """Return the page about a model or a result.

    Parameters
    ----------
    subject
        A model, a study, or the result of an analysis. Any other object gets an outline.

    Returns
    -------
    Page
        Its `title`, its `sections`, and the `data` that `--json` prints.

    Examples
    --------
    >>> import surrogate_uq as suq
    >>> model = suq.ExactGP("rbf", hyperparameters="map").fit([[0], [1], [2]], [0, 1, 4])
    >>> page = describe(model)
    >>> page.title, page.data["runs"]
    ('ExactGP', 3)
    """
    _import_pages()
    return page_for(subject)


def has_page(subject: object) -> bool:
    """Whether `describe` gives more than an outline."""
    _import_pages()
    return page_for.dispatch(type(subject)) is not page_for.dispatch(object)


def _import_pages() -> None:
    pages = import_module(f"{__package__}.pages")
    for module in pkgutil.iter_modules(pages.__path__):
        import_module(f"{pages.__name__}.{module.name}")


@singledispatch
def page_for(subject: object) -> Page:
    """For a type with no page of its own: its estimates, and an outline of its other fields."""
    fields = _fields(subject)
    estimates = {name: value for name, value in fields.items() if isinstance(value, Estimate)}
    others = {name: _outline(value) for name, value in fields.items() if name not in estimates}
    blocks: list[Block] = [estimate_table(estimates)] if estimates else []
    if others:
        blocks.append(DataTable(["Field", "Value"], list(others.items()), text_columns=2))
    scalars = {
        name: value for name, value in fields.items() if isinstance(value, str | int | float)
    }
    data = {"type": type(subject).__name__} | others | scalars | estimates
    return Page(type(subject).__name__, "", [Section("Contents", blocks)], data)


def unfitted_page(model: object) -> Page:
    kind = type(model).__name__
    return Page(kind, "This model has not been fitted.", [], {"type": kind})


def _fields(subject: object) -> dict[str, object]:
    if isinstance(subject, dict):
        return {str(name): value for name, value in subject.items()}
    if dataclasses.is_dataclass(subject) and not isinstance(subject, Estimate):
        return {field.name: getattr(subject, field.name) for field in dataclasses.fields(subject)}
    return {"value": subject}


def _outline(value: object) -> str:
    if value is None or isinstance(value, str | int | float | np.generic):
        return str(value)
    if hasattr(value, "shape"):
        return f"{type(value).__name__} of shape {tuple(value.shape)}"
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        return ", ".join(value)
    return type(value).__name__
