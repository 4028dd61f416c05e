"""Public names have complete docstrings, and the examples in all docstrings run."""

import dataclasses
import doctest
import inspect
import re
import typing
from importlib import import_module
from pathlib import Path

import pytest

import surrogate_uq as suq
from surrogate_uq.io.runs import select_runs
from surrogate_uq.io.tables import read_table
from surrogate_uq.report.describe import describe
from surrogate_uq.report.render import write_html

PACKAGE = Path(suq.__file__).parent
# Found in the text, so that collecting the tests imports nothing.
WITH_EXAMPLES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PACKAGE.rglob("*.py"))
    if b">>> " in path.read_bytes()
]


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_examples_run(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = doctest.testmod(import_module(module), verbose=False, optionflags=doctest.ELLIPSIS)
    assert results.attempted and not results.failed


PUBLIC = {name: getattr(suq, name) for name in suq.__all__}
PUBLIC |= {f"eos.{name}": getattr(suq.eos, name) for name in suq.eos.__all__}
PUBLIC |= {each.__name__: each for each in (read_table, select_runs, describe, write_html)}


def sections(thing):
    """The text under each numpydoc heading of the object's own docstring."""
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(thing.__doc__ or ""), flags=re.M)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def entries(section):
    """The names in lines such as `above, below : float`."""
    heads = re.findall(r"^[^\s:][^:\n]*", section, re.MULTILINE)
    return {name.strip(" *\\") for head in heads for name in head.split(",")}


# The others are a module and a dict, which have no parameters and no result.
@pytest.mark.parametrize("name", [name for name, thing in PUBLIC.items() if callable(thing)])
def test_a_public_name_documents_its_parameters_its_result_and_an_example(name):
    thing = PUBLIC[name]
    found, is_class = sections(thing), inspect.isclass(thing)
    documented = entries(found.get("Parameters", ""))
    if dataclasses.is_dataclass(thing) or typing.is_typeddict(thing):  # fields go under either
        documented |= entries(found.get("Attributes", ""))
    if is_class and issubclass(thing, Exception) and "__init__" not in vars(thing):
        parameters = set()
    elif typing.is_typeddict(thing):
        parameters = set(thing.__annotations__)
    else:
        parameters = set(inspect.signature(thing).parameters)
    missing = sorted(parameters - documented)
    if is_class and hasattr(thing, "fit") and "Attributes" not in found:
        missing.append("Attributes")
    returns = not is_class and inspect.signature(thing).return_annotation not in (None, "None")
    if returns and "Returns" not in found:
        missing.append("Returns")
    if ">>> " not in found.get("Examples", ""):
        missing.append("Examples")
    assert not missing, f"{name} lacks {missing}"
