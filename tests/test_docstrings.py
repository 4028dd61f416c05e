"""The examples in the package's docstrings run."""

import doctest
from importlib import import_module
from pathlib import Path

import pytest

import surrogate_uq as suq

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
